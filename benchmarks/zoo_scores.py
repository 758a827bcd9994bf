"""The greedy scores of PPO and the off-policy agents, with their default settings, beside rl-zoo3's."""

from benchmarks.tables import format_number, print_header, print_row
from benchmarks.timing import FIRST_SEED, pin_to_cores
from pg_agents import compare
from pg_agents.experiments.config.catalog import load_default_settings

SEEDS = range(FIRST_SEED, FIRST_SEED + 10)
# From benchmark.md in rl-baselines3-zoo: the mean greedy return of a single run.
PUBLISHED_SCORES = {
    "CartPole-v1": {"pg-ppo": 500.0, "pg-dqn": 500.0},
    "Acrobot-v1": {"pg-ppo": -73.5, "pg-dqn": -76.6},
    "MountainCar-v0": {"pg-ppo": -110.4, "pg-dqn": -100.8},
    "MountainCarContinuous-v0": {"pg-ppo": 88.3, "pg-ddpg": 93.5, "pg-td3": 93.5, "pg-sac": 94.7},
    "Pendulum-v1": {"pg-ppo": -172.2, "pg-ddpg": -152.1, "pg-td3": -151.9, "pg-sac": -157.0},
}
# More where the return depends more on the initial state.
EPISODE_COUNTS = {"CartPole-v1": 20, "MountainCarContinuous-v0": 20, "Pendulum-v1": 200}


def report_agent(name: str, env_id: str) -> None:
    settings, source = load_default_settings(name, env_id)
    budget, episode_count = settings["n_timesteps"], EPISODE_COUNTS.get(env_id, 100)
    results = compare(
        [name], env_id, seeds=SEEDS, timesteps=budget, eval_episodes=episode_count, progress=False
    )
    scores = results.runs.greedy_return
    summary = (f"{value:.1f}" for value in (scores.median(skipna=False), scores.min(), scores.max()))
    print_row(env_id, f"`{name}`", source, format_number(budget), *summary, PUBLISHED_SCORES[env_id][name])


def main() -> None:
    print_header("Env", "Agent", "Settings", "Steps", "Median of 10 seeds", "Worst", "Best", "rl-zoo3's run")
    with pin_to_cores(2):
        for env_id, scores in PUBLISHED_SCORES.items():
            for name in scores:
                report_agent(name, env_id)
