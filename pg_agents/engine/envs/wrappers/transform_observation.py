"""Gymnasium's `TransformObservation`, for a function that compiles."""

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from pg_agents.engine.envs.env import CompiledEnv, get_observation_dtype, get_observation_size
from pg_agents.engine.envs.function_probe import ArrayFunction, verify_function
from pg_agents.engine.envs.wrappers.base import CompiledObservationWrapper
from pg_envs.compilable import NotCompilableError

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class CompiledTransformObservation(CompiledObservationWrapper):
    def __init__(self, wrapper: TransformObservation, env: CompiledEnv) -> None:
        super().__init__(wrapper, env, env.observation_dtype)
        input_space, space = wrapper.env.observation_space, wrapper.observation_space
        self.output_size = get_observation_size(space)
        self.transform = ArrayFunction(wrapper.func)
        try:
            dtype = verify_function(self.transform, input_space, env.observation_dtype, self.output_size)
        except NotCompilableError as error:
            raise NotCompilableError(f"TransformObservation's func {error}") from None
        if not np.can_cast(dtype, get_observation_dtype(space), "same_kind"):
            raise NotCompilableError(f"TransformObservation's func returns {dtype}, but its space is {space}")
        self.observation_dtype = dtype
        self.arguments = self.inputs.reshape(1, *input_space.shape or ())  # a view
        self.outputs = np.zeros(self.output_size, dtype)
        self._arrays_in_registers = ("outputs",)

    @classmethod
    def validate(cls, wrapper: TransformObservation) -> None:
        for space in (wrapper.env.observation_space, wrapper.observation_space):
            if not isinstance(space, _ARRAY_SPACES):
                raise NotCompilableError(f"TransformObservation has {type(space).__name__} observations")

    def observe(self, out: np.ndarray) -> None:
        self.env.observe(self.inputs)
        self.transform.apply(self.arguments, self.outputs)
        for i in range(self.output_size):
            out[i] = self.outputs[i]
