"""The wrappers that have compiled implementations, and the check of a VecEnv against them."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

from pg_agents.engine.envs.vec_wrappers.base import CompiledVecWrapper
from pg_agents.engine.envs.vec_wrappers.vec_check_nan import CompiledVecCheckNan
from pg_agents.engine.envs.vec_wrappers.vec_frame_stack import CompiledVecFrameStack
from pg_agents.engine.envs.vec_wrappers.vec_monitor import CompiledVecMonitor
from pg_agents.engine.envs.vec_wrappers.vec_normalize import CompiledVecNormalize
from pg_agents.engine.envs.wrappers.base import CompiledWrapper
from pg_agents.engine.envs.wrappers.clip_action import CompiledClipAction
from pg_agents.engine.envs.wrappers.clip_reward import CompiledClipReward
from pg_agents.engine.envs.wrappers.flatten_observation import CompiledFlattenObservation
from pg_agents.engine.envs.wrappers.frame_stack_observation import CompiledFrameStackObservation
from pg_agents.engine.envs.wrappers.monitor import CompiledMonitor
from pg_agents.engine.envs.wrappers.normalize_observation import CompiledNormalizeObservation
from pg_agents.engine.envs.wrappers.normalize_reward import CompiledNormalizeReward
from pg_agents.engine.envs.wrappers.record_episode_statistics import CompiledRecordEpisodeStatistics
from pg_agents.engine.envs.wrappers.rescale_action import CompiledRescaleAction
from pg_agents.engine.envs.wrappers.time_aware_observation import CompiledTimeAwareObservation
from pg_agents.engine.envs.wrappers.time_limit import CompiledTimeLimit
from pg_agents.engine.envs.wrappers.transform_observation import CompiledTransformObservation
from pg_agents.engine.envs.wrappers.transform_reward import CompiledTransformReward
from pg_agents.engine.sb3.monitor import CompactMonitor
from pg_envs.compilable import NotCompilableError
from pg_envs.identity import TIME_LIMITS, get_class_path

# Classes are matched exactly, because a subclass may change anything.
# `CompiledWrapper` itself marks those that only check the env's API and need no compiled layer.
COMPILED_WRAPPERS: dict[type, type[CompiledWrapper]] = {
    wrappers.OrderEnforcing: CompiledWrapper,
    wrappers.PassiveEnvChecker: CompiledWrapper,
    Monitor: CompiledMonitor,
    CompactMonitor: CompiledMonitor,
    wrappers.ClipAction: CompiledClipAction,
    wrappers.ClipReward: CompiledClipReward,
    wrappers.FlattenObservation: CompiledFlattenObservation,
    wrappers.FrameStackObservation: CompiledFrameStackObservation,
    wrappers.NormalizeObservation: CompiledNormalizeObservation,
    wrappers.NormalizeReward: CompiledNormalizeReward,
    wrappers.RecordEpisodeStatistics: CompiledRecordEpisodeStatistics,
    wrappers.RescaleAction: CompiledRescaleAction,
    wrappers.TimeAwareObservation: CompiledTimeAwareObservation,
    wrappers.TransformObservation: CompiledTransformObservation,
    wrappers.TransformReward: CompiledTransformReward,
}
COMPILED_VEC_WRAPPERS: dict[type, type[CompiledVecWrapper]] = {
    vec_env.VecCheckNan: CompiledVecCheckNan,
    vec_env.VecFrameStack: CompiledVecFrameStack,
    vec_env.VecMonitor: CompiledVecMonitor,
    vec_env.VecNormalize: CompiledVecNormalize,
}
_STATISTICS_NAMES = frozenset({"obs_rms", "ret_rms", "return_rms"})

type Layer = tuple[type[CompiledWrapper], Any]  # a compiled class, and the wrapper that it stands for
type VecLayer = tuple[type[CompiledVecWrapper], Any]


class ReasonCollector:
    """Runs checks that raise `NotCompilableError`, and then raises one error with all their reasons."""

    def __init__(self) -> None:
        self.reasons: list[str] = []

    def call[**Parameters, Result](
        self, function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result | None:
        try:
            return function(*args, **kwargs)
        except NotCompilableError as error:
            self.reasons += error.reasons
            return None

    def raise_if_any(self) -> None:
        if self.reasons:
            raise NotCompilableError(*dict.fromkeys(self.reasons))


def find_vec_layers(venv: vec_env.VecEnv, collector: ReasonCollector) -> list[VecLayer]:
    """Return the supported wrappers of `venv`, innermost first, and collect the reasons against the rest."""
    layers: list[VecLayer] = []
    while isinstance(venv, vec_env.VecEnvWrapper):
        if compiled_class := COMPILED_VEC_WRAPPERS.get(type(venv)):
            collector.reasons += _find_replaced_methods(venv)
            collector.call(compiled_class.validate, venv)
            layers.insert(0, (compiled_class, venv))
        else:
            collector.reasons.append(f"the wrapper {type(venv).__name__} has no compiled implementation")
        venv = venv.venv
    if type(venv) is vec_env.DummyVecEnv:
        collector.reasons += _find_replaced_methods(venv)
    else:
        collector.reasons.append(f"the envs are in a {type(venv).__name__}, not a DummyVecEnv")
    return layers


def find_layers(env: gym.Env, collector: ReasonCollector) -> list[Layer]:
    """Return the supported wrappers of `env`, innermost first, and collect the reasons against the rest."""
    layers: list[Layer] = []
    while isinstance(env, gym.Wrapper):
        compiled_class = COMPILED_WRAPPERS.get(type(env))
        if compiled_class is None and get_class_path(env) in TIME_LIMITS:
            compiled_class = CompiledTimeLimit
        if compiled_class is None:
            collector.reasons.append(f"the wrapper {type(env).__name__} has no compiled implementation")
        else:
            collector.reasons += _find_modifications(env, compiled_class)
            if compiled_class is not CompiledWrapper:
                collector.call(compiled_class.validate, env)
                layers.insert(0, (compiled_class, env))
        env = env.env
    collector.reasons += _find_conflicts(layers)
    return layers


def _find_modifications(wrapper: gym.Wrapper, compiled_class: type[CompiledWrapper]) -> Iterator[str]:
    name = type(wrapper).__name__
    yield from _find_replaced_methods(wrapper)
    if not vars(wrapper).get("_has_reset", True):
        yield "the env has not been reset"
    if wrapper._observation_space is not None and not compiled_class.changes_observation_space:
        yield f"{name}'s observation_space was replaced"
    if (space := wrapper._action_space) is not None:
        inner_space = wrapper.env.action_space
        has_same_layout = (space.shape, space.dtype) == (inner_space.shape, inner_space.dtype)
        if not (compiled_class.changes_action_space and has_same_layout):
            yield f"{name}'s action_space was replaced"


def _find_replaced_methods(wrapper: gym.Wrapper | vec_env.VecEnv) -> list[str]:
    cls: type = type(wrapper)
    names = _get_method_names(cls).intersection(vars(wrapper))
    return [f"{name}() was replaced on this {cls.__name__}" for name in sorted(names)]


@cache
def _get_method_names(cls: type) -> frozenset[str]:
    return frozenset(name for name in dir(cls) if callable(getattr(cls, name, None)))


def _find_conflicts(layers: list[Layer]) -> Iterator[str]:
    """Find combinations for which the Python wrappers raise an error, so that stepping them reports it."""
    info_keys, forbids_early_resets = set(), False
    for compiled_class, wrapper in layers:
        if compiled_class is CompiledMonitor:
            info_keys.add("episode")
            forbids_early_resets |= not wrapper.allow_early_resets
        elif compiled_class is CompiledRecordEpisodeStatistics:
            if wrapper._stats_key in info_keys:
                yield f"a wrapper inside RecordEpisodeStatistics also sets info[{wrapper._stats_key!r}]"
            info_keys.add(wrapper._stats_key)
        elif compiled_class is CompiledTimeLimit and forbids_early_resets:
            yield "a Monitor with allow_early_resets=False is inside a TimeLimit"


def find_shared_statistics(all_wrappers: list[gym.Wrapper | vec_env.VecEnvWrapper]) -> Iterator[str]:
    """Each compiled layer updates its own copy of its statistics."""
    identities = [
        id(vars(wrapper)[name])
        for wrapper in all_wrappers
        for name in _STATISTICS_NAMES & vars(wrapper).keys()
    ]
    if len(set(identities)) < len(identities):
        yield "several wrappers share one RunningMeanStd"
