"""Appends the result of `Dynamics.action_masks()` to each observation row, as `MaskedRowCodec` expects."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pg_agents.engine.envs.env import CompiledEnv, StepResult
from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vec_wrappers.base import BufferedVecWrapper
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.envs.wrappers.base import CompiledWrapper
from pg_envs.compilable import allocates, specialize_size
from pg_envs.dynamics import Dynamics, DynamicsEnv


def find_unsupported_masks(env: gym.Env) -> Iterator[str]:
    """Yield a reason unless the env's `action_masks()` is that of its `Dynamics`."""
    while isinstance(env, gym.Wrapper) and not hasattr(env, "action_masks"):
        env = env.env
    if not (isinstance(env, DynamicsEnv) and env.has_dynamics_masks()):
        yield f"{type(env).__name__}.action_masks() is not a method of a Dynamics class"


class ActionMaskReader(CompiledWrapper):
    """An env's outermost layer. It writes the mask of each observation to `mask` or to `terminal_mask`."""

    def __init__(
        self, env: CompiledEnv, dynamics: Dynamics, mask: np.ndarray, terminal_mask: np.ndarray
    ) -> None:
        super().__init__(None, env)
        self.dynamics = dynamics
        self.mask, self.terminal_mask = mask, terminal_mask
        self.terminated = self.truncated = False

    def step(self, action: np.ndarray) -> StepResult:
        reward, self.terminated, self.truncated = self.env.step(action)
        return reward, self.terminated, self.truncated

    def reset(self, repeat_start: bool) -> None:
        self.terminated = self.truncated = False
        self.env.reset(repeat_start)

    def observe(self, out: np.ndarray) -> None:
        self.env.observe(out)
        done = self.terminated | self.truncated
        if self.terminated or not self.read_mask(self.terminal_mask if done else self.mask):
            if not done:
                raise ValueError("action_masks must allow at least one action")
            for i in range(len(self.terminal_mask)):  # no action is taken in a terminal state
                self.terminal_mask[i] = True

    @allocates
    def read_mask(self, out: np.ndarray) -> bool:
        """Return whether the mask allows any action."""
        mask = np.asarray(self.dynamics.action_masks()).ravel()  # type: ignore[attr-defined]
        if len(mask) != len(out):
            raise ValueError("action_masks must have one entry for each action")
        has_action = False
        for i in range(len(out)):
            if mask[i] != 0 and mask[i] != 1:
                raise ValueError("action_masks must be booleans, or 0 and 1")
            out[i] = mask[i]
            has_action |= out[i]
        return has_action


class MaskedVecEnv(BufferedVecWrapper):
    """The outermost layer. `masks[0]` and `masks[1]` hold each env's `mask` and `terminal_mask`."""

    def __init__(self, source: VecEnv, venv: CompiledVecEnv, masks: np.ndarray) -> None:
        super().__init__(None, venv, source.num_envs, source.observation_space)
        self.masks = masks
        self.action_count = specialize_size(masks.shape[-1])

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        is_due = self.venv.step_into(step, self.inputs, self.terminal_inputs, repeat_start)
        self.copy_inputs(step, observations, terminal_observations)
        for env in range(step.n_envs):
            for i in range(self.action_count):
                observations[env, self.input_size + i] = self.masks[0, env, i]
                terminal_observations[env, self.input_size + i] = self.masks[1, env, i]
        return is_due
