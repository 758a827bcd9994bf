"""The cost of stepwise mode, of users' callbacks and of the training diagnostics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.tables import print_header, print_ratio_row
from benchmarks.timing import SEEDS, measure_seconds
from pg_agents import A2C, PPO, REINFORCE, ActorCritic, GradientBandit, REINFORCEBaseline
from pg_agents.algorithms.base import BaseAgent

type RunFactory = Callable[[int], Callable[[int], object]]  # from a seed to a function that takes timesteps

CARTPOLE = "CartPole-v1"


class UnknownWrapper(gym.Wrapper):
    """Forces stepwise mode."""


class StepCallback(BaseCallback):
    total_reward = 0.0

    def _on_step(self) -> bool:
        self.total_reward += self.locals["rewards"][0]
        return True


class RolloutCallback(BaseCallback):
    rollout_count = 0

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self.rollout_count += 1


class NullWriter(KVWriter):
    def write(self, *args: Any, **kwargs: Any) -> None:
        pass


def make_stepwise_env(env_id: str, seed: int) -> VecEnv:
    return make_vec_env(env_id, seed=seed, wrapper_class=UnknownWrapper)


def create_bare_loop(env_id: str, has_callback: bool, seed: int) -> Callable[[int], None]:
    """Steps the VecEnv with actions that were sampled beforehand."""
    env, callback = make_stepwise_env(env_id, seed), StepCallback()
    callback.init_callback(REINFORCE("LinearPolicy", env, seed=seed))
    action_batches = [np.array([env.action_space.sample()]) for _ in range(1000)]
    env.reset()

    def run(timesteps: int) -> None:
        for index in range(timesteps):
            new_obs, rewards, dones, infos = env.step(action_batches[index % 1000])
            if has_callback:
                callback.update_locals(
                    {"new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
                )
                callback.on_step()

    return run


def create_stepwise_run(
    agent: Callable[..., BaseAgent], env_id: str, has_callback: bool, seed: int
) -> Callable[[int], object]:
    model = agent(make_stepwise_env(env_id, seed), seed=seed)
    return partial(model.learn, callback=StepCallback() if has_callback else None)


def create_compiled_run(
    agent: Callable[..., BaseAgent], has_callback: bool, seed: int
) -> Callable[[int], object]:
    return partial(
        agent("MlpPolicy", CARTPOLE, seed=seed).learn, callback=RolloutCallback() if has_callback else None
    )


def create_logged_run(
    agent: type[BaseAgent], policy: str, env_id: str, has_diagnostics: bool, seed: int
) -> Callable[[int], object]:
    model: Any = agent(policy, env_id, seed=seed)  # type: ignore[call-arg]
    model.set_logger(Logger(None, [NullWriter()]))
    model.logs_diagnostics = has_diagnostics
    return model.learn


def print_comparison(workload: str, timesteps: int, ours: RunFactory, reference: RunFactory) -> None:
    """The two sides alternate, after a warm-up run of each."""
    rates: tuple[list[float], list[float]] = [], []
    for create_run in (ours, reference):
        create_run(0)(100)
    for seed in SEEDS:
        for create_run, side in zip((ours, reference), rates, strict=True):
            side.append(timesteps / measure_seconds(partial(create_run(seed), timesteps)))
    print_ratio_row(workload, *rates, "/s")


def print_stepwise_table() -> None:
    agents = {
        "REINFORCE, LinearPolicy": partial(REINFORCE, "LinearPolicy", learning_rate=1e-9),
        "REINFORCE with a baseline, MlpPolicy": partial(REINFORCEBaseline, "MlpPolicy"),
    }
    print_header("Stepwise mode", "`learn`", "A bare loop", "Ratio")
    for env_id, timesteps in ((CARTPOLE, 20_000), ("HalfCheetah-v5", 6_000)):
        for has_callback in (False, True):
            for name, agent in agents.items():
                print_comparison(
                    f"{env_id}, {name}" + ", with an `_on_step`" * has_callback,
                    timesteps,
                    partial(create_stepwise_run, agent, env_id, has_callback),
                    partial(create_bare_loop, env_id, has_callback),
                )


def print_rollout_callback_table() -> None:
    print_header("An `_on_rollout_end` on CartPole", "With it", "Without", "Ratio")
    for agent, timesteps in (
        (PPO, 10_240),
        (REINFORCEBaseline, 200_000),
        (ActorCritic, 50_000),
        (A2C, 20_000),
    ):
        runs = (partial(create_compiled_run, agent, has_callback) for has_callback in (True, False))
        print_comparison(agent.__name__, timesteps, *runs)


def print_diagnostics_table() -> None:
    print_header("Diagnostics, in 100 logs", "With them", "Without", "Ratio")
    for agent, policy, env_id, timesteps in (
        (REINFORCEBaseline, "MlpPolicy", CARTPOLE, 500_000),
        (ActorCritic, "LinearPolicy", "ShortCorridor-v0", 10_000_000),
        (GradientBandit, "LinearPolicy", "GaussianBandit-v0", 15_000_000),
    ):
        runs = (partial(create_logged_run, agent, policy, env_id, is_enabled) for is_enabled in (True, False))
        print_comparison(f"{agent.__name__}, {env_id}, {timesteps:,} steps", timesteps, *runs)


def main() -> None:
    print_stepwise_table()
    print_rollout_callback_table()
    print_diagnostics_table()
