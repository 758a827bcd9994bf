"""Applies the action mask at the end of an observation's row to the outputs of a function."""

import numpy as np

from pg_agents.policies.action_masks import MaskedRowCodec
from pg_agents.policies.compiled.functions import Function, Table
from pg_envs.compilable import Compilable, ConstantInt


class NullMask(Compilable):
    """For envs without `action_masks()`."""

    def evaluate(self, function: Function, weights: np.ndarray, observation: np.ndarray) -> bool:
        """`Function.evaluate`, with the masked outputs overwritten."""
        return function.evaluate(weights, observation)

    def apply(self, observation: np.ndarray, outputs: np.ndarray) -> None:
        pass


class OutputMask(NullMask):
    def __init__(self, codec: MaskedRowCodec, function: Function) -> None:
        self.codec = codec
        self.reuses_outputs = ConstantInt(isinstance(function, Table))

    def evaluate(self, function: Function, weights: np.ndarray, observation: np.ndarray) -> bool:
        function.evaluate(weights, observation)
        self.apply(observation, function.outputs)
        if self.reuses_outputs:  # the same observation can come with another mask
            function.invalidate_cache()
        return True

    def apply(self, observation: np.ndarray, outputs: np.ndarray) -> None:
        self.codec.mask_outputs(observation, outputs)
