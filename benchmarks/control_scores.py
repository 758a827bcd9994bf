"""The textbook agents' scores on the five control tasks, with their shipped settings and budgets."""

from typing import Any

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.tables import format_number, print_header, print_row
from benchmarks.timing import SEEDS, pin_to_cores
from pg_agents import compare
from pg_agents.algorithms.tuned import load_tuned_settings
from pg_agents.experiments.config.catalog import OUR_AGENTS, get_zoo_name, load_agent_class

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


def create_tuned_model(name: str, env_id: str, seed: int) -> tuple[Any, int]:
    """An agent with the settings of tuned.toml, and its budget there."""
    settings = dict(load_tuned_settings(name, env_id))
    budget, n_envs = settings.pop("n_timesteps"), settings.pop("n_envs", 1)
    env = env_id if n_envs == 1 else make_vec_env(env_id, n_envs)
    return load_agent_class(name)(env=env, seed=seed, **settings), budget


def evaluate_model(model: Any, env_id: str, episode_count: int, deterministic: bool = False) -> float:
    """The mean return on new episodes of Gymnasium's own env."""
    env = make_vec_env(env_id, 20, seed=2**30 + model.num_timesteps)
    return float(evaluate_policy(model, env, episode_count, deterministic)[0])  # type: ignore[arg-type]


def format_scores(name: str, env_id: str) -> str:
    if (budget := load_tuned_settings(name, env_id).get("n_timesteps")) is None:
        return "–"
    results = compare([name], env_id, seeds=SEEDS, timesteps=budget, eval_episodes=20, progress=False)
    scores = results.runs.final_return
    return f"{scores.median(skipna=False):.0f} (worst {scores.min():.0f}; {format_number(budget)})"


def main() -> None:
    print_header("Agent", *TASKS)
    with pin_to_cores(2):
        for name in OUR_AGENTS:
            if not get_zoo_name(name) and load_tuned_settings(name, TASKS[0]):
                print_row(f"`{name}`", *(format_scores(name, env_id) for env_id in TASKS))
