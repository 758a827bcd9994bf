"""DQN, TD3 and SAC beside SB3's classes of the same name."""

import statistics
from functools import partial
from itertools import pairwise
from typing import Any

import stable_baselines3 as sb3

import pg_agents
from benchmarks.tables import print_header, print_ratio_row
from benchmarks.timing import measure_paired_rates, measure_sgemm_rate

NO_WARM_UP = {"learning_starts": 0}  # steps with no update would be a large part of SB3's short runs
SMALL_SAC = {"batch_size": 100, "policy_kwargs": {"net_arch": [64, 64]}, **NO_WARM_UP}
# The description, the class's name, the env, the settings, and the two step budgets.
WORKLOADS: list[tuple[str, str, str, dict[str, Any], int, int]] = [
    ("CartPole, defaults", "DQN", "CartPole-v1", {}, 100_000, 5000),
    ("Pendulum, 64x64, batch 100", "SAC", "Pendulum-v1", SMALL_SAC, 8000, 300),
    ("Pendulum, default networks", "SAC", "Pendulum-v1", NO_WARM_UP, 400, 100),
    ("Pendulum, default networks", "TD3", "Pendulum-v1", NO_WARM_UP, 300, 100),
]
# The hidden-layer products of one env step, in forward passes of one network. A backward pass is one for the
# gradient of the activations, and another if it also gives that of the weights.
PASS_COUNTS = {"DQN": 4 / 4, "SAC": 16, "TD3": 9 + 5 / 2}


def create_model(algorithm: Any, env_id: str, settings: dict[str, Any], seed: int) -> Any:
    return algorithm("MlpPolicy", env_id, seed=seed, device="cpu", **settings)


def count_flops_per_step(name: str, model: Any) -> float:
    weight_count = sum(n_in * n_out for n_in, n_out in pairwise(model.policy.net_arch))
    return 2 * weight_count * model.batch_size * PASS_COUNTS[name]


def main() -> None:
    sgemm_rate = measure_sgemm_rate()
    print_header(
        "Steps per second", "pg-agents", "SB3", "Ratio", f"Of sgemm's {sgemm_rate / 1e9:.0f} GFLOP/s"
    )
    for description, name, env_id, settings, our_timesteps, peer_timesteps in WORKLOADS:
        ours, peer = (
            partial(create_model, getattr(each, name), env_id, settings) for each in (pg_agents, sb3)
        )
        our_rates, peer_rates = measure_paired_rates(ours, our_timesteps, peer, peer_timesteps)
        flop_rate = statistics.median(our_rates) * count_flops_per_step(name, ours(0))
        print_ratio_row(
            f"{name}, {description}", our_rates, peer_rates, "/s", f"{flop_rate / sgemm_rate:.0%}"
        )
