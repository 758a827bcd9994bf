"""Gives each group of consecutive episodes of an env the same initial state, for GRPO.

Each episode of a group is reset with its own generator in place of the env's. The generators have the same
seed and each is used once per group, so they always draw the same numbers. Steps use the env's generator.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from pg_agents.policies.state import State, Stateful, load_array
from pg_envs.compilable import Compilable
from pg_envs.dynamics import Dynamics


class GeneratorSlot(Compilable):
    """Compiled code can index a list of objects, but not one of generators."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)


class GroupedStarts(Stateful):
    """The reset generators of one env."""

    def __init__(self, group_size: int) -> None:
        self.group_size = group_size
        self.slots = [GeneratorSlot() for _ in range(group_size)]
        self.next_index = np.zeros(1, np.int64)  # an array, so that Python and compiled code share it
        self.is_seeded = False

    def reset(self, dynamics: Dynamics, rng: np.random.Generator, repeat: bool) -> None:
        """The compiled reset."""
        dynamics.reset(self.slots[self.take_index()].rng)

    def take_index(self) -> int:
        index = self.next_index[0]
        self.next_index[0] = (index + 1) % self.group_size
        return index

    def take_generator(self) -> np.random.Generator:
        """The generator for a reset in Python."""
        index = self.take_index()
        if index == 0:  # an env may have kept a generator and drawn from it in `step`
            self._set_generator_states(self.slots[0].rng)
        return self.slots[index].rng

    def seed_generators(self, seed: int) -> None:
        self.is_seeded = True
        self._set_generator_states(np.random.default_rng(seed))

    def get_state(self, episodic: bool) -> State:
        if not (episodic and self.is_seeded):
            return {}
        generators = np.array([_encode_generator(slot.rng) for slot in self.slots], np.uint64)
        return {"next_index": self.next_index.copy(), "generators": generators}

    def set_state(self, state: State) -> None:
        if "generators" not in state:
            return
        self.is_seeded = True
        generators = load_array(np.zeros((self.group_size, 6), np.uint64), state, "generators")
        for slot, words in zip(self.slots, generators.tolist(), strict=True):
            _decode_generator(words, slot.rng)
        load_array(self.next_index, state, "next_index")
        if not 0 <= self.next_index[0] < self.group_size:
            raise ValueError(f"the saved 'next_index' must be below {self.group_size}, not {self.next_index}")

    def _set_generator_states(self, source: np.random.Generator) -> None:
        state = source.bit_generator.state
        for slot in self.slots:
            slot.rng.bit_generator.state = state


def reset_with_groups(venv: VecEnv, groups: Sequence[GroupedStarts]) -> VecEnvObs:
    """`venv.reset()`, with the generators of `groups`. `venv` must have no pending seeds."""
    with _redirect_resets(venv.unwrapped, groups):
        return venv.reset()


def step_with_groups(venv: VecEnv, groups: Sequence[GroupedStarts], actions: np.ndarray) -> VecEnvStepReturn:
    """`venv.step(actions)`, whose automatic resets use the generators of `groups`."""
    with _redirect_resets(venv.unwrapped, groups):
        return venv.step(actions)


def _redirect_resets(base: VecEnv, groups: Sequence[GroupedStarts]) -> ExitStack:
    stack = ExitStack()
    if isinstance(base, DummyVecEnv):
        for env, group in zip(base.envs, groups, strict=True):
            stack.enter_context(_override_method(env, "reset", partial(_reset_env, env, env.reset, group)))
        return stack
    # The reset in a subprocess cannot be intercepted, so a second one replaces its observation.
    reset, step_wait = base.reset, base.step_wait

    def reset_all() -> VecEnvObs:
        return _reset_remote_envs(base, groups, reset(), np.ones(len(groups), bool))

    def reset_done_envs() -> VecEnvStepReturn:
        observations, rewards, dones, infos = step_wait()
        return _reset_remote_envs(base, groups, observations, dones), rewards, dones, infos

    stack.enter_context(_override_method(base, "reset", reset_all))
    stack.enter_context(_override_method(base, "step_wait", reset_done_envs))
    return stack


@contextmanager
def _override_method(owner: object, name: str, replacement: Callable[..., object]) -> Iterator[None]:
    attributes = vars(owner)
    original = attributes.get(name)
    attributes[name] = replacement
    try:
        yield
    finally:
        del attributes[name]
        if original is not None:
            attributes[name] = original


def _reset_env[Result](
    env: gym.Env, reset: Callable[..., Result], group: GroupedStarts, **kwargs: Any
) -> Result:
    step_rng, env.np_random = env.np_random, group.take_generator()
    try:
        return reset(**kwargs)
    finally:
        env.np_random = step_rng


def _reset_remote_envs(
    base: VecEnv, groups: Sequence[GroupedStarts], observations: Any, dones: np.ndarray
) -> VecEnvObs:
    for index in np.flatnonzero(dones).tolist():
        reset_rng, (step_rng,) = groups[index].take_generator(), base.get_attr("np_random", index)
        base.set_attr("np_random", reset_rng, index)
        ((observation, _),) = base.env_method("reset", indices=index)
        reset_rng.bit_generator.state = base.get_attr("np_random", index)[0].bit_generator.state
        base.set_attr("np_random", step_rng, index)
        if isinstance(observations, np.ndarray):
            observations[index] = observation
        else:
            for key in observations if isinstance(observations, dict) else range(len(observations)):
                observations[key][index] = observation[key]
    return observations


def _encode_generator(rng: np.random.Generator) -> list[int]:
    """The state of a PCG64 as 64-bit words."""
    state = rng.bit_generator.state
    words = *divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)
    return [*words, state["has_uint32"], state["uinteger"]]


def _decode_generator(words: list[int], rng: np.random.Generator) -> None:
    rng.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": words[0] << 64 | words[1], "inc": words[2] << 64 | words[3]},
        "has_uint32": words[4],
        "uinteger": words[5],
    }
