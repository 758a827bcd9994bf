"""Steps a VecEnv with a trained model, which selects its actions as it did in training."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from pg_agents.algorithms.agent import Agent
from pg_agents.algorithms.base import BaseAgent


def iterate_steps(
    model: BaseAlgorithm, vec_env: VecEnv, deterministic: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Reset `vec_env`, then yield the rewards and dones of each step without end.

    `predict` alone omits what SB3's training loops add: recurrent state, action masks, the resampling
    of gSDE's noise, and action noise. With `deterministic`, there is no noise.
    """
    uses_masks = "action_masks" in inspect.signature(model.predict).parameters and vec_env.has_attr(
        "action_masks"
    )
    sde_period = _get_sde_period(model) if model.use_sde and not deterministic else None
    predict: Callable[..., tuple[np.ndarray, Any]] = model.predict
    # The textbook agents resample gSDE's noise at every step of training too.
    if sde_period is not None and isinstance(model, BaseAgent) and not isinstance(model, Agent):
        predict = partial(_predict_with_current_noise, model)
    noise = None
    if model.action_noise is not None and not deterministic:
        noise = VectorizedActionNoise(
            getattr(model.action_noise, "base_noise", model.action_noise), vec_env.num_envs
        )
        noise.reset()
    observations: Any = vec_env.reset()
    state, dones = None, np.ones(vec_env.num_envs, dtype=bool)
    for step_index in itertools.count():
        if sde_period is not None and (step_index % sde_period == 0 if sde_period else dones.any()):
            model.policy.reset_noise(vec_env.num_envs)  # type: ignore[operator]
        masks = {"action_masks": np.stack(vec_env.env_method("action_masks"))} if uses_masks else {}
        actions, state = predict(
            observations, state=state, episode_start=dones, deterministic=deterministic, **masks
        )
        if noise is not None:
            actions = model.policy.unscale_action(
                np.clip(model.policy.scale_action(actions) + noise(), -1, 1)
            )
        observations, rewards, dones, _ = vec_env.step(actions)
        if noise is not None:
            noise.reset(np.flatnonzero(dones).tolist())
        yield rewards, dones


def _predict_with_current_noise(
    model: BaseAgent, observations: Any, **options: Any
) -> tuple[np.ndarray, Any]:
    """As SB3's `predict` does. Ours would sample new gSDE noise for each action."""
    observation_adapter, _ = model.get_space_adapters()
    return model.get_eager_policy().predict(observation_adapter.to_policy(observations), **options)


def _get_sde_period(model: BaseAlgorithm) -> int:
    """Return the steps between samples of gSDE's noise, or 0 for once an episode.

    SB3 resamples at the start of each rollout, and every `sde_sample_freq` steps within it.
    """
    if (train_freq := getattr(model, "train_freq", None)) is None:
        rollout_steps = getattr(model, "n_steps", None) or 1
    else:
        rollout_steps = train_freq.frequency if train_freq.unit == TrainFrequencyUnit.STEP else 0
    return min((period for period in (rollout_steps, model.sde_sample_freq) if period > 0), default=0)
