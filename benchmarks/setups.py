"""The speed of training with one wrapper, optimizer or activation, relative to training without it."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)
from torch import nn, optim

from benchmarks.tables import format_number, format_ratios, print_header, print_row
from benchmarks.timing import measure_paired_rates
from pg_agents import REINFORCEBaseline

TIMESTEPS = 100_000
# The policy barely changes, so that episodes have the same lengths with every setup.
LEARNING_RATE = 1e-9


class Setup(NamedTuple):
    env_id: str = "CartPole-v1"
    wrap_env: Callable[[gym.Env], gym.Env] | None = None
    wrap_venv: Callable[[VecEnv], VecEnv] | None = None
    policy_kwargs: dict[str, Any] | None = None

    def create_model(self, seed: int) -> REINFORCEBaseline:
        env = gym.make(self.env_id)
        env = self.wrap_env(env) if self.wrap_env else env
        venv = DummyVecEnv([lambda: env if self.wrap_venv is VecMonitor else Monitor(env)])
        return REINFORCEBaseline(
            "MlpPolicy",
            self.wrap_venv(venv) if self.wrap_venv else venv,
            LEARNING_RATE,
            value_learning_rate=LEARNING_RATE,
            policy_kwargs=self.policy_kwargs,
            seed=seed,
        )


def create_optimizer_setup(optimizer_class: type[optim.Optimizer], **kwargs: float) -> Setup:
    return Setup(policy_kwargs={"optimizer_class": optimizer_class, "optimizer_kwargs": kwargs})


SETUPS = {
    "`VecNormalize`": Setup(wrap_venv=VecNormalize),
    "`VecMonitor`": Setup(wrap_venv=VecMonitor),
    "`VecFrameStack`, 4 frames": Setup(wrap_venv=partial(VecFrameStack, n_stack=4)),
    "`VecCheckNan`": Setup(wrap_venv=VecCheckNan),
    "`RecordEpisodeStatistics`": Setup(wrap_env=wrappers.RecordEpisodeStatistics),
    "`NormalizeObservation`": Setup(wrap_env=wrappers.NormalizeObservation),
    "`NormalizeReward`": Setup(wrap_env=wrappers.NormalizeReward),
    "`ClipReward`": Setup(wrap_env=partial(wrappers.ClipReward, min_reward=0, max_reward=0.5)),
    "`FlattenObservation`": Setup(wrap_env=wrappers.FlattenObservation),
    "`FrameStackObservation`, 4 frames": Setup(
        wrap_env=partial(wrappers.FrameStackObservation, stack_size=4)
    ),
    "`TimeAwareObservation`": Setup(wrap_env=wrappers.TimeAwareObservation),
    "`TransformReward`": Setup(wrap_env=partial(wrappers.TransformReward, func=lambda reward: 0.1 * reward)),
    "`TransformObservation`": Setup(
        wrap_env=partial(
            wrappers.TransformObservation, func=lambda obs: 0.1 * obs + 1.0, observation_space=None
        )
    ),
    "`ClipAction`, Pendulum": Setup("Pendulum-v1", wrappers.ClipAction),
    "`RescaleAction`, Pendulum": Setup(
        "Pendulum-v1", partial(wrappers.RescaleAction, min_action=-1, max_action=1)
    ),
    "RMSprop": create_optimizer_setup(optim.RMSprop),
    "`RMSpropTFLike`": create_optimizer_setup(RMSpropTFLike),
    "AdamW": create_optimizer_setup(optim.AdamW),
    "SGD with momentum and weight decay": create_optimizer_setup(optim.SGD, momentum=0.9, weight_decay=0.01),
    **{
        activation.__name__: Setup(policy_kwargs={"activation_fn": activation})
        for activation in (nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Sigmoid)
    },
}


def main() -> None:
    print_header("`REINFORCEBaseline`, `MlpPolicy`, CartPole, with", "Mode", "Steps/s", "Relative to without")
    for name, setup in SETUPS.items():
        baseline = Setup(setup.env_id)
        baseline.create_model(0).learn(1)
        mode = setup.create_model(0).learn(1).execution.mode
        rates, baseline_rates = measure_paired_rates(
            setup.create_model, TIMESTEPS, baseline.create_model, TIMESTEPS
        )
        ratios = [rate / baseline_rate for rate, baseline_rate in zip(rates, baseline_rates, strict=True)]
        print_row(name, mode, format_number(statistics.median(rates)), format_ratios(ratios))
