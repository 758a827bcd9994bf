"""Builds a `CompiledVecEnv` from a VecEnv, and writes its state back to the Python objects."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.envs.action_masks import ActionMaskReader, MaskedVecEnv, find_unsupported_masks
from pg_agents.engine.envs.env import CompiledEnv, CompletedRun, UnwrappedBoxActionEnv, UnwrappedEnv
from pg_agents.engine.envs.episode_log import EpisodeLog
from pg_agents.engine.envs.snapshot import EnvSnapshot
from pg_agents.engine.envs.starts import IndependentStarts, RepeatedStarts
from pg_agents.engine.envs.support import (
    Layer,
    ReasonCollector,
    VecLayer,
    find_layers,
    find_shared_statistics,
    find_vec_layers,
)
from pg_agents.engine.envs.vec_env import CompiledDummyVecEnv, CompiledVecEnv
from pg_agents.engine.envs.vec_wrappers.base import BufferedVecWrapper
from pg_agents.engine.envs.vec_wrappers.vec_normalize import CompiledVecNormalize
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.envs.wrappers.clip_action import ActionClipper
from pg_agents.engine.sb3.monitor import RecentEpisodes
from pg_agents.engine.start_groups import GroupedStarts
from pg_envs.compilable import NotCompilableError
from pg_envs.dynamics import DynamicsEnv
from pg_envs.known import create_mirror

MAX_BUFFERED_EPISODES = 65_536


class VecEnvSynchronizer:
    """A VecEnv and its compiled equivalent, `compiled_vec_env`.

    The compiled layers hold copies of the Python objects' state. Create a new synchronizer after any
    other code may have changed those objects, unless `is_current` shows that it has not.

    Args:
        venv: A VecEnv that has been reset.
        max_episodes: An upper bound on the episodes between two write-backs, which sizes the episode logs.
        repeated_reset_draws: The result of `count_reset_draws`, if the rule repeats starts.
        start_groups: The rule's `start_groups`.
        uses_action_masks: Append each env's `action_masks()` to its observation rows.

    Raises:
        NotCompilableError: With every reason why only Python can step `venv`.
    """

    def __init__(
        self,
        venv: VecEnv,
        max_episodes: int,
        repeated_reset_draws: int | None,
        start_groups: Sequence[GroupedStarts] = (),
        uses_action_masks: bool = False,
    ) -> None:
        collector = ReasonCollector()
        vec_layers = find_vec_layers(venv, collector)
        base_venv = cast(DummyVecEnv, venv.unwrapped)
        envs = base_venv.envs if isinstance(base_venv, DummyVecEnv) else []
        stacks = [find_layers(env, collector) for env in envs]
        unwrapped_envs = []
        for index, env in enumerate(envs):
            group = start_groups[index] if start_groups else None
            if unwrapped := collector.call(_create_unwrapped_env, env.unwrapped, repeated_reset_draws, group):
                unwrapped_envs.append(unwrapped)
        collector.reasons += _find_differences(base_venv, envs, stacks, unwrapped_envs)
        collector.reasons += find_shared_statistics([wrapper for _, wrapper in chain(vec_layers, *stacks)])
        if uses_action_masks:
            collector.reasons += chain(*map(find_unsupported_masks, envs))
        collector.raise_if_any()

        self._max_episodes = min(max_episodes, MAX_BUFFERED_EPISODES)
        self._env_layers: list[CompiledEnv] = [*unwrapped_envs]
        self._logs: list[EpisodeLog] = []  # innermost first
        wrapped_envs = self._wrap_envs(base_venv, stacks, unwrapped_envs)
        if uses_action_masks:
            masks = np.ones((2, len(envs), spaces.flatdim(venv.action_space)), bool)
            wrapped_envs = [
                ActionMaskReader(env, unwrapped_envs[index].dynamics, masks[0, index], masks[1, index])
                for index, env in enumerate(wrapped_envs)
            ]
        self._base = CompiledDummyVecEnv(base_venv, wrapped_envs, self._max_episodes)
        self.compiled_vec_env = self._wrap_venv(venv, vec_layers)
        if uses_action_masks:
            self.compiled_vec_env = MaskedVecEnv(venv, self.compiled_vec_env, masks)
        self._venv = venv
        self._repeats_starts = bool(repeated_reset_draws)
        self._snapshot: EnvSnapshot | None = None
        self._info_log = next((log for log in reversed(self._logs) if log.sets_episode_info), None)

    @property
    def episode_count(self) -> int:
        """The number of episodes that have finished since the last write-back."""
        return self._base.episode_count

    def set_episode_limit(self, episodes: float) -> None:
        """Make the next compiled run return after the step in which `episodes` episodes have finished."""
        self._base.episode_limit = int(min(episodes, self._max_episodes))

    def write_back(
        self, step: VectorStep, step_count: int, start_time: float, recent: RecentEpisodes, window: int
    ) -> VecEnvObs:
        """Update the Python objects after `step_count` vector steps, and return the last observations.

        The last `window` episodes for which the VecEnv would set `info["episode"]` are added to `recent`.
        """
        run = CompletedRun(step_count, start_time, time.time() - start_time)
        for layer in self._env_layers:
            layer.write_back(run)
        for log in self._logs:
            if log.count:
                log.flush(run, recent if log is self._info_log else None, window)
                log.count = 0
        self._base.episode_count = 0
        return self.compiled_vec_env.write_back(run, step, step.observations, step.rewards)

    def take_snapshot(self) -> None:
        """Record the state of the Python objects for `is_current`. Call it after `write_back`."""
        self._snapshot = EnvSnapshot(self._venv)

    def is_current(self) -> bool:
        """Return whether the Python objects are unchanged since `take_snapshot`.

        A user's `Dynamics` is not copied, so `Program.is_current` covers that.
        """
        # Repeated starts cache the generator's last draws, which the snapshot does not include.
        return not self._repeats_starts and self._snapshot == EnvSnapshot(self._venv)

    def _wrap_envs(
        self, venv: DummyVecEnv, stacks: list[list[Layer]], envs: Sequence[CompiledEnv]
    ) -> Sequence[CompiledEnv]:
        changes_actions = any(compiled_class.changes_action_space for compiled_class, _ in stacks[0])
        if changes_actions and isinstance(venv.envs[0].unwrapped, DynamicsEnv):
            envs = _clip_actions(envs, [env.unwrapped.action_space for env in venv.envs])
        for layers in zip(*stacks, strict=True):
            envs = layers[0][0].wrap_envs([wrapper for _, wrapper in layers], envs, self._max_episodes)
            self._env_layers += envs
            if log := getattr(envs[0], "log", None):
                self._logs.append(log)
        return _clip_actions(envs, [venv.action_space] * len(envs))

    def _wrap_venv(self, venv: VecEnv, layers: list[VecLayer]) -> CompiledVecEnv:
        compiled: CompiledVecEnv = self._base
        for compiled_class, wrapper in layers:
            if compiled_class is CompiledVecNormalize and not self._base.keeps_precision():
                # SB3 rounds all but terminal observations to the dtype of the space before normalizing.
                raise NotCompilableError(
                    "VecNormalize receives observations with a wider dtype than their space"
                )
            compiled = compiled_class.wrap_venv(wrapper, compiled, self._max_episodes)
            if log := getattr(compiled, "log", None):
                self._logs.append(log)
        row_dtype = np.float32 if isinstance(venv.observation_space, spaces.Box) else np.int64
        if compiled.observation_dtype != row_dtype:
            return BufferedVecWrapper(None, compiled, venv.num_envs, venv.observation_space)
        return compiled


def _create_unwrapped_env(
    env: gym.Env, repeated_reset_draws: int | None, group: GroupedStarts | None
) -> UnwrappedEnv:
    mirror, rng = create_mirror(env), env.np_random
    starts = RepeatedStarts(rng, repeated_reset_draws) if repeated_reset_draws else IndependentStarts()
    env_class = UnwrappedBoxActionEnv if isinstance(env.action_space, spaces.Box) else UnwrappedEnv
    return env_class(mirror, rng, group or starts)


def _clip_actions(envs: Sequence[CompiledEnv], action_spaces: list[spaces.Space]) -> list[CompiledEnv]:
    return [
        ActionClipper(None, env, space) if isinstance(space, spaces.Box) else env
        for env, space in zip(envs, action_spaces, strict=True)
    ]


def _find_differences(
    venv: VecEnv, envs: list[gym.Env], stacks: list[list[Layer]], unwrapped_envs: list[UnwrappedEnv]
) -> Iterator[str]:
    """One compiled loop steps all the envs, and it checks no bounds."""
    for env in envs:
        for name in ("observation_space", "action_space"):
            space, expected = getattr(env, name), getattr(venv, name)
            if space is not expected and space != expected:
                yield f"an env's {name} is not that of the VecEnv"
    if len(envs) > 1:
        if len({type(env.dynamics) for env in unwrapped_envs}) > 1:
            yield "the envs differ in their dynamics"
        if len({tuple(compiled_class for compiled_class, _ in stack) for stack in stacks}) > 1:
            yield "the envs differ in their wrappers"
