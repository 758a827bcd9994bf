"""Gymnasium's `FrameStackObservation`."""

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun
from pg_agents.engine.envs.wrappers.base import CompiledObservationWrapper, validate_observation_size
from pg_envs.compilable import NotCompilableError, specialize_size


class CompiledFrameStackObservation(CompiledObservationWrapper):
    """`frames` is `obs_queue` as one flat array, with the oldest frame first."""

    def __init__(self, wrapper: FrameStackObservation, env: CompiledEnv) -> None:
        super().__init__(wrapper, env, env.observation_dtype)
        self.frames = np.array(wrapper.obs_queue, env.observation_dtype).ravel()
        self.padding = np.array(wrapper.padding_value, env.observation_dtype).ravel()
        self.stacked = np.array(wrapper.stacked_obs).ravel()  # `frames` in the dtype of the space
        self.pads_with_first_frame = wrapper.padding_type == "reset"
        self.older_count = specialize_size(wrapper.stack_size - 1)
        self.was_reset = False
        validate_observation_size(wrapper, len(self.frames))
        self._arrays_in_registers += ("frames", "padding", "stacked")

    @classmethod
    def validate(cls, wrapper: FrameStackObservation) -> None:
        if isinstance(wrapper.observation_space, spaces.Tuple | spaces.Dict):
            raise NotCompilableError("FrameStackObservation has Tuple or Dict observations")

    def reset(self, repeat_start: bool) -> None:
        self.was_reset = True
        self.env.reset(repeat_start)

    def observe(self, out: np.ndarray) -> None:
        frames, size = self.frames, self.input_size
        newest = self.older_count * size
        self.env.observe(self.inputs)
        if self.was_reset:
            self.was_reset = False
            self.fill_with_padding()
        else:
            for i in range(newest):
                frames[i] = frames[i + size]
        for i in range(size):
            frames[newest + i] = self.inputs[i]
        for i in range(newest + size):
            self.stacked[i] = frames[i]
            out[i] = self.stacked[i]

    def fill_with_padding(self) -> None:
        for i in range(self.input_size):
            if self.pads_with_first_frame:
                self.padding[i] = self.inputs[i]
            for frame in range(self.older_count):
                self.frames[frame * self.input_size + i] = self.padding[i]

    def write_back(self, run: CompletedRun) -> None:
        wrapper = self.wrapper
        shape = wrapper.stacked_obs.shape
        wrapper.obs_queue.extend(self.frames.reshape(shape).copy())
        wrapper.stacked_obs[...] = self.stacked.reshape(shape)
        if self.pads_with_first_frame:
            wrapper.padding_value = self.padding.reshape(shape[1:]).copy()[()]
