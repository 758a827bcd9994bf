"""Every agent, policy and mode, small and large, and the calls around training: for finding what is slow."""

import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

import pg_agents
from benchmarks.tables import format_number, print_header, print_row
from benchmarks.timing import (
    FIRST_SEED,
    measure_seconds,
    measure_seconds_per_call,
    run_python,
)
from pg_agents import GradientBandit, QLearning, REINFORCEBaseline, compare
from pg_agents.experiments.config.catalog import OUR_AGENTS, get_zoo_name, load_agent_class
from pg_agents.theory import analyze

COLUMNS = [("compiled", 1), ("compiled", 16), ("stepwise", 1), ("torch", 1)]
LINEAR_ONLY = (QLearning, pg_agents.UCB)
CONTINUOUS_ONLY = (pg_agents.DDPG, pg_agents.TD3, pg_agents.SAC)
WARM_UP_STEPS = 112  # the off-policy agents start to learn at step 100


def measure_steps_per_second(model: Any) -> str:
    """Doubles the budget until a call takes a tenth of a second."""
    model.learn(WARM_UP_STEPS)
    steps = 16 * model.n_envs
    while True:
        start = model.num_timesteps
        elapsed = measure_seconds(partial(model.learn, steps, reset_num_timesteps=False))
        if elapsed >= 0.1:
            return format_number((model.num_timesteps - start) / elapsed)
        steps = 2 * (model.num_timesteps - start)


def create_model(
    agent: Any, policy: str, env: Callable[[], gym.Env], n_envs: int, mode: str, **settings: Any
) -> Any:
    wrap = gym.Wrapper if mode == "stepwise" else lambda env: env
    envs = wrap(env()) if n_envs == 1 else make_vec_env(env, n_envs, wrapper_class=wrap)
    model = agent(policy, envs, seed=FIRST_SEED, **settings)
    if mode == "torch":
        model.policy.register_forward_hook(lambda *_: None)
    return model


def list_agent_cases() -> Iterator[tuple[Any, str, str]]:
    for name in OUR_AGENTS:
        if not get_zoo_name(name):
            yield load_agent_class(name), "LinearPolicy", "FrozenLake8x8-v1"
    for agent in map(load_agent_class, OUR_AGENTS):
        if agent not in (*LINEAR_ONLY, GradientBandit):
            yield agent, "MlpPolicy", "Pendulum-v1" if agent in CONTINUOUS_ONLY else "Acrobot-v1"


def report_agents() -> None:
    print_header("Steps/s", *(mode if count == 1 else f"{mode}, {count} envs" for mode, count in COLUMNS))
    for agent, policy, env_id in list_agent_cases():
        models = (create_model(agent, policy, partial(gym.make, env_id), n, mode) for mode, n in COLUMNS)
        print_row(f"`{agent.__name__}`, `{policy}`, {env_id}", *map(measure_steps_per_second, models))


def report_sizes() -> None:
    print_header("Steps/s, compiled", "Small", "Medium", "Large")
    for agent in (GradientBandit, *LINEAR_ONLY):
        bandits = [partial(gym.make, "GaussianBandit-v0", n_arms=arms) for arms in (2, 50, 1000)]
        cells = [
            measure_steps_per_second(create_model(agent, "LinearPolicy", env, 1, "compiled"))
            for env in bandits
        ]
        print_row(f"`{agent.__name__}`, 2 / 50 / 1,000 arms", *cells)
    random_mdp = partial(gym.make, "RandomMDP-v0", n_actions=4, branching=4)
    # Its episodes visit the same few states at any length, which shows what a table's size alone costs.
    corridor = partial(gym.make, "ShortCorridor-v0", observable=True, max_episode_steps=3)
    for visited, make in (("all", lambda n: random_mdp(n_states=n)), ("4", lambda n: corridor(length=n))):
        for agent, settings in (
            (REINFORCEBaseline, {}),
            (pg_agents.ActorCritic, {"trace_decay": 0.5}),
            (QLearning, {}),
        ):
            envs = [partial(make, n) for n in (4, 1000, 100_000)]
            models = (create_model(agent, "LinearPolicy", env, 1, "compiled", **settings) for env in envs)
            name = f"`{agent.__name__}`{' with traces' * bool(settings)}"
            print_row(
                f"{name}, 4 / 1,000 / 100,000 states, {visited} visited",
                *map(measure_steps_per_second, models),
            )
    for agent, n_envs, settings in (
        (REINFORCEBaseline, 16, {}),
        (pg_agents.ActorCritic, 1, {}),
        (pg_agents.ActorCritic, 1, {"trace_decay": 0.5}),
    ):
        create = partial(
            create_model, agent, "MlpPolicy", partial(gym.make, "Acrobot-v1"), n_envs, "compiled"
        )
        models = (create(policy_kwargs={"net_arch": [units] * 2}, **settings) for units in (16, 64, 256))
        name = f"`{agent.__name__}`{' with traces' * bool(settings)}"
        print_row(
            f"{name}, Acrobot, {n_envs} env(s), two layers of 16 / 64 / 256",
            *map(measure_steps_per_second, models),
        )


def measure_call_times(agent: Any, policy: str, env_id: str) -> list[str]:
    model, file = agent(policy, env_id).learn(10), io.BytesIO()
    model.save(file)
    calls = [
        lambda: agent(policy, env_id),
        partial(model.predict, model.observation_space.sample()),
        lambda: model.save(io.BytesIO()),
        lambda: agent.load(file),
    ]
    return [format_number(1e6 * measure_seconds_per_call(call)) for call in calls]


def report_calls() -> None:
    print_header("µs a call", "Construct", "`predict`", "`save`", "`load`")
    print_row(
        "`REINFORCEBaseline`, `LinearPolicy`",
        *measure_call_times(REINFORCEBaseline, "LinearPolicy", "ShortCorridor-v0"),
    )
    for agent in (REINFORCEBaseline, pg_agents.A2C, A2C):
        name = "SB3's " * (agent is A2C) + f"`{agent.__name__}`, `MlpPolicy`"
        print_row(name, *measure_call_times(agent, "MlpPolicy", "Acrobot-v1"))
    print_header("Call", "Time")
    for env_id in ("ShortCorridor-v0", "GaussianBandit-v0", "FrozenLake-v1"):
        env = gym.make(env_id).unwrapped
        env.reset()
        print_row(
            f"`env.step`, {env_id}",
            f"{format_number(1e6 * measure_seconds_per_call(partial(env.step, 0)))} µs",
        )
    model = REINFORCEBaseline("LinearPolicy", "ShortCorridor-v0")
    gradient = measure_seconds_per_call(lambda: analyze(model, "ShortCorridor-v0").gradient)
    print_row("`analyze` with the gradient, corridor", f"{format_number(1e3 * gradient)} ms")
    ten_runs = measure_seconds_per_call(
        lambda: compare(["reinforce"], "ShortCorridor-v0", episodes=1000, progress=False)
    )
    print_row("`compare`, 10 corridor runs of 1,000 episodes", f"{format_number(1e3 * ten_runs)} ms")


def report_commands(directory: str) -> None:
    print_header("Command, at its smallest", "Seconds")
    for command in (
        "--help",
        "list",
        "train ShortCorridor-v0 reinforce --timesteps 1 --overwrite --out {}/model.zip",
        "evaluate {}/model.zip --episodes 1",
        "compare ShortCorridor-v0 reinforce --timesteps 100 --seeds 1 --out {}/runs",
        "estimators ShortCorridor-v0 --episodes 1000",
        "figure example-13.1 --out {}",
    ):
        arguments = [word.format(directory) for word in command.split()]
        print_row(
            f"`{arguments[0]}`",
            format_number(min(run_python("-m", "pg_agents", *arguments)[0] for _ in range(2))),
        )


def main() -> None:
    report_agents()
    report_sizes()
    report_calls()
    with tempfile.TemporaryDirectory() as directory:
        report_commands(directory)
