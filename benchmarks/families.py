"""Steps and seconds until actor-only, critic-only and actor-critic methods reach a target return."""

import math
import statistics

import numpy as np

from benchmarks.tables import format_number, print_header, print_row
from benchmarks.timing import SEEDS
from pg_agents import compare
from pg_agents.experiments.storage.records import Run

EVALUATION_COUNT = 20
TARGET_RETURNS = {"CartPole-v1": 450, "Pendulum-v1": -250}
# Each agent's family, and its budget on each task that it applies to. REINFORCEBaseline's settings
# for Pendulum bootstrap from its critic, so it is not actor-only there.
AGENTS = {
    "reinforce-baseline": ("Actor-only", {"CartPole-v1": 200_000}),
    "reinforce": ("Actor-only", {"CartPole-v1": 400_000, "Pendulum-v1": 1_000_000}),
    "cma-es": ("Actor-only", {"CartPole-v1": 400_000, "Pendulum-v1": 6_000_000}),
    "q-learning": ("Critic-only", {"CartPole-v1": 400_000}),
    "pg-dqn": ("Critic-only", {"CartPole-v1": 100_000}),
    "actor-critic": ("Actor-critic", {"CartPole-v1": 400_000, "Pendulum-v1": 1_000_000}),
    "pg-ppo": ("Actor-critic", {"CartPole-v1": 100_000, "Pendulum-v1": 100_000}),
    "pg-sac": ("Actor-critic", {"Pendulum-v1": 15_000}),
}


def find_first_success(run: Run, budget: int) -> tuple[float, float]:
    """The steps and seconds at the first evaluation that reaches the target; infinite if none does."""
    returns, seconds = run.get_curve("eval_return"), run.get_curve("seconds")
    if returns is None or seconds is None:
        raise RuntimeError(f"{run.agent} failed on {run.env} with seed {run.seed}: {run.error}")
    points = np.flatnonzero(returns >= TARGET_RETURNS[run.env])
    return (
        ((points[0] + 1) * budget / len(returns), seconds[points[0]]) if len(points) else (math.inf, math.inf)
    )


def measure_agent(name: str, env_id: str, budget: int, seeds: range = SEEDS[:3]) -> list[str]:
    """The median steps and seconds, as table cells."""
    runs: list[Run] = []
    compare(
        [name],
        env_id,
        seeds=seeds,
        timesteps=budget,
        points=EVALUATION_COUNT,
        eval_points=EVALUATION_COUNT,
        eval_episodes=10,
        n_jobs=1,
        progress=False,
        on_agent_done=lambda _env, _agent, finished_runs: runs.extend(finished_runs),
    )
    outcomes = [find_first_success(run, budget) for run in runs]
    steps, seconds = map(statistics.median, zip(*outcomes, strict=True))
    if steps == math.inf:
        return [f"over {format_number(budget)}", "–"]
    return [format_number(steps), format_number(seconds)]


def main() -> None:
    columns = [
        f"{env_id} to {target}, {unit}"
        for env_id, target in TARGET_RETURNS.items()
        for unit in ("steps", "seconds")
    ]
    print_header("Family", "Agent, median of 3 seeds", *columns)
    for name, (family, budgets) in AGENTS.items():
        cells = [
            measure_agent(name, env_id, budgets[env_id]) if env_id in budgets else ["–", "–"]
            for env_id in TARGET_RETURNS
        ]
        print_row(family, f"`{name}`", *(cell for pair in cells for cell in pair))
