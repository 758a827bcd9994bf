"""Samples episodes of a fixed torch policy on any Gymnasium env, by stepping copies of it in lockstep."""

import copy
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize
from torch.utils._pytree import tree_map

from pg_agents.engine.spaces import SpaceAdapter, create_space_adapter
from pg_agents.policies.action_masks import MASKED_OUTPUT

MAX_ENV_COPIES = 64

type Observations = np.ndarray | dict[str, np.ndarray]


class Trajectory(NamedTuple):
    """One or more episodes, concatenated. `observations` are as the policy receives them."""

    observations: Observations
    actions: np.ndarray
    action_masks: np.ndarray  # of width 0 if the env has no masks
    rewards: np.ndarray
    times: np.ndarray


def compute_distribution(policy: Any, observations: Observations, action_masks: np.ndarray) -> Distribution:
    distribution = policy.get_distribution(policy.obs_to_tensor(observations)[0])
    if action_masks.size:
        logits = distribution.distribution.logits.masked_fill(~torch.from_numpy(action_masks), MASKED_OUTPUT)
        return distribution.proba_distribution(logits)
    return distribution


def concatenate_trajectories(trajectories: Sequence[Trajectory]) -> Trajectory:
    return tree_map(lambda *arrays: np.concatenate(arrays), *trajectories)


class EnvSampler:
    """Every episode starts with a seeded reset, so that episodes are independent."""

    def __init__(
        self, policy: Any, env: gym.Env, horizon: int, uses_masks: bool, normalizer: VecNormalize | None
    ) -> None:
        self._policy = policy
        self._observation_adapter = _create_adapter("observation_space", env, policy)
        self._action_adapter = _create_adapter("action_space", env, policy)
        self._horizon = horizon
        self._uses_masks = uses_masks
        self._normalizer = normalizer
        self._envs = [_copy_env(env)]

    def sample_episodes(self, group_count: int, group_size: int, rng: np.random.Generator) -> Trajectory:
        """Sample `group_count` groups of `group_size` episodes. A group shares its initial state."""
        seeds = rng.integers(2**31, size=group_count).repeat(group_size).tolist()
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            parts = [
                self._run_in_lockstep(part, rng) for part in batched(seeds, MAX_ENV_COPIES, strict=False)
            ]
        return concatenate_trajectories(parts)

    def _run_in_lockstep(self, seeds: Sequence[int], rng: np.random.Generator) -> Trajectory:
        while len(self._envs) < len(seeds):
            self._envs.append(_copy_env(self._envs[0]))
        observations = {}
        for index, seed in enumerate(seeds):
            observations[index] = self._envs[index].reset(seed=seed)[0]
            # Episodes with the same seed must share only their initial state.
            self._envs[index].unwrapped.np_random = np.random.default_rng(rng.integers(2**63))
        steps, env_indices = [], []
        for time in range(self._horizon):
            active = list(observations)
            batch = self._stack_observations(list(observations.values()))
            masks = np.array([self._read_masks(self._envs[index]) for index in active], bool)
            actions = compute_distribution(self._policy, batch, masks).get_actions().numpy()
            rewards = np.empty(len(active))
            for position, (index, action) in enumerate(
                zip(active, self._convert_actions(actions), strict=True)
            ):
                observations[index], rewards[position], terminated, truncated, _ = self._envs[index].step(
                    action
                )
                if terminated or truncated:
                    del observations[index]
            steps.append(Trajectory(batch, actions, masks, rewards, np.full(len(active), time)))
            env_indices += active
            if not observations:
                break
        order = np.argsort(env_indices, kind="stable")
        return tree_map(lambda array: array[order], concatenate_trajectories(steps))

    def _read_masks(self, env: gym.Env) -> np.ndarray | tuple[()]:
        return np.ravel(env.get_wrapper_attr("action_masks")()) if self._uses_masks else ()

    def _stack_observations(self, observations: list[Any]) -> Observations:
        space = self._observation_adapter.env_space
        batch: Any = create_empty_array(space, len(observations))
        batch = concatenate(space, observations, batch)
        if self._normalizer is not None:
            batch = self._normalizer.normalize_obs(batch)
        return self._observation_adapter.to_policy(batch)

    def _convert_actions(self, actions: np.ndarray) -> Iterator[Any]:
        space: Any = self._action_adapter.policy_space
        actions = actions.reshape(-1, *space.shape)
        if isinstance(space, spaces.Box):
            actions = actions.clip(space.low, space.high)
        return map(self._action_adapter.to_env, actions.astype(space.dtype))


def _create_adapter(name: str, env: gym.Env, policy: Any) -> SpaceAdapter:
    env_space, policy_space = getattr(env, name), getattr(policy, name)
    adapter = create_space_adapter(env_space, is_tabular=isinstance(policy_space, spaces.Discrete))
    # The spaces need not be equal, because SB3 transposes images.
    expected = adapter.policy_space
    if type(expected) is not type(policy_space) or spaces.flatdim(expected) != spaces.flatdim(policy_space):
        raise ValueError(f"model.{name} must be the env's, {env_space}, not {policy_space}")
    return adapter


def _copy_env(env: gym.Env) -> gym.Env:
    while isinstance(env, Monitor):  # It may hold an open file.
        env = env.env
    try:
        clone = copy.deepcopy(env)
    except Exception as error:
        raise ValueError(f"env must be copyable with copy.deepcopy to be sampled: {error!r}") from error
    # Running statistics are part of the fixed policy. `update_running_mean` is Gymnasium's switch for them.
    layer = clone
    while isinstance(layer, gym.Wrapper):
        if hasattr(layer, "update_running_mean"):
            layer.update_running_mean = False
        layer = layer.env
    return clone
