"""A2C and PPO beside SB3's classes of the same name, and A3C's threads."""

import statistics
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

import pg_agents
from benchmarks.tables import print_header, print_ratio_row, print_row
from benchmarks.timing import measure_paired_rates, measure_rates, measure_sgemm_rate, pin_to_cores

PENDULUM_SETTINGS = {
    "n_steps": 1024,
    "batch_size": 256,
    "n_epochs": 2,
    "policy_kwargs": {"activation_fn": torch.nn.ReLU},
}


class ImageEnv(gym.Env):
    """Frames of the size of Atari's, at almost no cost."""

    observation_space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = spaces.Discrete(4)
    frames = np.random.default_rng(0).integers(256, size=(101, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.step_count = 0
        return self.frames[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.step_count += 1
        return self.frames[self.step_count], float(action == 0), self.step_count == 100, False, {}


def create_wrapped_cartpole() -> gym.Env:
    return gym.Wrapper(gym.make("CartPole-v1"))


# The description, the class's name, the env, the number of envs, the settings, and the two step budgets.
WORKLOADS: list[tuple[str, str, Any, int, dict[str, Any], int, int]] = [
    ("CartPole, defaults", "PPO", "CartPole-v1", 1, {}, 100_000, 2048),
    (
        "Pendulum, 4 envs x 1,024 steps, batch 256, 2 epochs, ReLU",
        "PPO",
        "Pendulum-v1",
        4,
        PENDULUM_SETTINGS,
        400_000,
        8192,
    ),
    ("CartPole, defaults", "A2C", "CartPole-v1", 1, {}, 300_000, 1500),
    ("stepwise on CartPole", "PPO", create_wrapped_cartpole, 1, {}, 20_000, 2048),
    ("stepwise on CartPole", "A2C", create_wrapped_cartpole, 1, {}, 20_000, 1500),
    (
        "on torch, `CnnPolicy`, 4 envs x 32 steps, 4 epochs",
        "PPO",
        ImageEnv,
        4,
        {"n_steps": 32, "n_epochs": 4},
        256,
        256,
    ),
    ("on torch, `CnnPolicy`, 4 envs", "A2C", ImageEnv, 4, {}, 400, 400),
]


def create_model(algorithm: Any, env: Any, n_envs: int, settings: dict[str, Any], seed: int) -> Any:
    policy = "CnnPolicy" if env is ImageEnv else "MlpPolicy"
    return algorithm(policy, make_vec_env(env, n_envs), seed=seed, device="cpu", **settings)


def report_speed() -> None:
    print_header("Workload", "Ours", "SB3", "Ratio")
    for description, name, env, n_envs, settings, our_steps, peer_steps in WORKLOADS:
        ours, peer = (
            partial(create_model, getattr(each, name), env, n_envs, settings) for each in (pg_agents, sb3)
        )
        print_ratio_row(
            f"`{name}`, {description}", *measure_paired_rates(ours, our_steps, peer, peer_steps), "/s"
        )


def report_flop_rate() -> None:
    """With 40 epochs, the update is nearly all of the time."""
    sgemm_rate = measure_sgemm_rate()
    print_header("PPO's update on Pendulum", "GFLOP/s", "Best sgemm", "Share")
    for units, batch_size, activation, steps in (
        (64, 64, "Tanh", 16_384),
        (64, 256, "ReLU", 16_384),
        (256, 256, "ReLU", 2048),
    ):
        policy_kwargs = {"net_arch": [units] * 2, "activation_fn": getattr(torch.nn, activation)}
        settings = {"n_steps": 512, "batch_size": batch_size, "n_epochs": 40, "policy_kwargs": policy_kwargs}
        rates = measure_rates(partial(create_model, pg_agents.PPO, "Pendulum-v1", 4, settings), steps)
        # Three products for each layer, except that the first needs no input gradient.
        multiply_adds = 3 * sum(a * b for a, b in pairwise([3, units, units, 1])) - 3 * units
        flop_rate = statistics.median(rates) * 40 * 2 * 2 * multiply_adds
        print_row(
            f"{units}x{units} {activation}, batch {batch_size}",
            *(f"{rate / 1e9:.0f}" for rate in (flop_rate, sgemm_rate)),
            f"{flop_rate / sgemm_rate:.0%}",
        )


def report_threads() -> None:
    print_header("Two cores", "Two threads", "One thread", "Ratio")
    two, one = (
        partial(create_model, pg_agents.A3C, "CartPole-v1", 2, {"n_steps": 20, "n_threads": count})
        for count in (2, 1)
    )
    with pin_to_cores(2):
        one(0).learn(1)
        print_ratio_row(
            "`A3C`, CartPole, 2 envs, `n_steps=20`", *measure_paired_rates(two, 500_000, one, 500_000), "/s"
        )


def main() -> None:
    report_speed()
    report_flop_rate()
    report_threads()
