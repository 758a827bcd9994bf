"""Whether our A2C and PPO score as SB3's do, with rl-zoo3's settings, over 20 seeds."""

from scipy import stats

from benchmarks.tables import print_header, print_row
from benchmarks.timing import FIRST_SEED, pin_to_cores
from pg_agents import compare
from pg_agents.experiments import named
from pg_agents.experiments.config.catalog import load_default_settings

# Short enough that learning is still under way, so that the scores can differ.
WORKLOADS = [
    ("ppo", "CartPole-v1", 10_240),
    ("ppo", "Pendulum-v1", 24_576),
    ("a2c", "CartPole-v1", 20_000),
    ("a2c", "Pendulum-v1", 48_000),
]
SEEDS = range(FIRST_SEED, FIRST_SEED + 20)


def main() -> None:
    print_header("Median return of 20 seeds", "Score", "Ours", "SB3", "Mann–Whitney p")
    with pin_to_cores(2):
        for name, env_id, timesteps in WORKLOADS:
            settings = dict(load_default_settings(name, env_id).settings)
            del settings["n_timesteps"]
            agents = {each: named(each, tuned=False, **settings) for each in (f"pg-{name}", name)}
            results = compare(
                agents, env_id, seeds=SEEDS, timesteps=timesteps, eval_episodes=10, progress=False
            )
            for score in ("training_return", "final_return"):
                ours, peer = (results.runs.loc[results.runs.agent == agent, score] for agent in agents)
                p_value = stats.mannwhitneyu(ours, peer).pvalue
                workload = f"{name.upper()}, {env_id}, {timesteps:,} steps"
                print_row(
                    workload, f"`{score}`", f"{ours.median():.0f}", f"{peer.median():.0f}", f"{p_value:.2f}"
                )
