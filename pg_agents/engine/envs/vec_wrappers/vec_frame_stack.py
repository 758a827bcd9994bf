"""SB3's `VecFrameStack`."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.envs.env import CompletedRun
from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vec_wrappers.base import BufferedVecWrapper
from pg_agents.engine.envs.vector_step import VectorStep
from pg_envs.compilable import NotCompilableError, specialize_size


class CompiledVecFrameStack(BufferedVecWrapper):
    """A flat observation is a sequence of segments, each of which is stacked with its own earlier values.

    With `channels_order="first"` there is one segment, and otherwise one for each row along the last axis.
    """

    def __init__(self, wrapper: VecFrameStack, venv: CompiledVecEnv) -> None:
        stack = wrapper.stacked_obs
        super().__init__(wrapper, venv, wrapper.num_envs, wrapper.venv.observation_space)
        self.frames = stack.stacked_obs.reshape(wrapper.num_envs, -1).copy()
        self.observation_dtype = self.frames.dtype
        if not np.can_cast(venv.observation_dtype, self.observation_dtype):
            raise NotCompilableError(f"VecFrameStack converts observations to {self.observation_dtype}")
        segment_size = self.input_size if stack.channels_first else stack.stacked_shape[-1] // stack.n_stack
        self.segment_size = specialize_size(segment_size)
        self.segment_count = specialize_size(self.input_size // segment_size)
        self.older_count = specialize_size(stack.n_stack - 1)
        if wrapper.num_envs == 1:
            self._arrays_in_registers += ("frames",)

    @classmethod
    def validate(cls, wrapper: VecFrameStack) -> None:
        if not (isinstance(space := wrapper.venv.observation_space, spaces.Box) and space.shape):
            raise NotCompilableError(f"VecFrameStack has observations of {space}")

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        is_due = self.venv.step_into(step, self.inputs, self.terminal_inputs, repeat_start)
        for env in range(step.n_envs):
            frames = self.frames[env]
            if step.dones[env]:
                self.push_frame(frames, self.terminal_inputs[env], terminal_observations[env])
                for i in range(len(frames)):
                    frames[i] = 0
            self.push_frame(frames, self.inputs[env], observations[env])
        return is_due

    def push_frame(self, frames: np.ndarray, frame: np.ndarray, out: np.ndarray) -> None:
        """Drop the oldest frame, append `frame`, and copy the result to `out`."""
        size = self.segment_size
        older_size = self.older_count * size
        for segment in range(self.segment_count):
            start = segment * (older_size + size)
            for i in range(older_size):
                out[start + i] = frames[start + i] = frames[start + i + size]
            for i in range(size):
                out[start + older_size + i] = frames[start + older_size + i] = frame[segment * size + i]

    def write_back(
        self, run: CompletedRun, step: VectorStep, observations: np.ndarray, rewards: np.ndarray
    ) -> VecEnvObs:
        stack = self.wrapper.stacked_obs
        stack.stacked_obs = self.frames.reshape(stack.stacked_obs.shape).copy()
        self.venv.write_back(run, step, self.inputs, rewards)
        return stack.stacked_obs
