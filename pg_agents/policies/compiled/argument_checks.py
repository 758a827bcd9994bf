"""Bounds checks on what a user's rule passes to an actor or a critic, whose own code checks no index."""

import numpy as np

from pg_agents.policies.action_masks import get_base_codec
from pg_agents.policies.row_codecs import IndexRowCodec, RowCodec
from pg_envs.compilable import Compilable, ConstantInt


class NullChecks(Compilable):
    """For the rules of this package, which pass only what the engine has validated."""

    def check_observation(self, observation: np.ndarray) -> None:
        pass

    def check_action(self, action: np.ndarray) -> None:
        pass

    def check_action_length(self, action: np.ndarray) -> None:
        pass

    def check_index(self, index: int, size: int) -> None:
        pass

    def check_length(self, array: np.ndarray, min_length: int) -> None:
        pass

    def check_batch(self, observations: np.ndarray, count: int, batch_size: int, out: np.ndarray) -> None:
        pass


class ArgumentChecks(NullChecks):
    def __init__(self, observation_codec: RowCodec, action_codec: RowCodec) -> None:
        self.observations, self.actions = observation_codec, action_codec
        self.has_index_observations = ConstantInt(
            isinstance(get_base_codec(observation_codec), IndexRowCodec)
        )
        self.has_index_actions = ConstantInt(isinstance(action_codec, IndexRowCodec))

    def check_observation(self, observation: np.ndarray) -> None:
        codec = self.observations
        if len(observation) < codec.width or (
            self.has_index_observations and not codec.is_valid(observation)
        ):
            raise IndexError("the rule passed a state that is not in the observation space")

    def check_action(self, action: np.ndarray) -> None:
        if len(action) < self.actions.width or (self.has_index_actions and not self.actions.is_valid(action)):
            raise IndexError("the rule passed an action that is not in the action space")

    def check_action_length(self, action: np.ndarray) -> None:
        self.check_length(action, self.actions.width)

    def check_index(self, index: int, size: int) -> None:
        if not 0 <= index < size:
            raise IndexError("the rule passed an env or action index that is out of range")

    def check_length(self, array: np.ndarray, min_length: int) -> None:
        if len(array) < min_length:
            raise IndexError("the rule passed an array that is too short for the values that it must hold")

    def check_batch(self, observations: np.ndarray, count: int, batch_size: int, out: np.ndarray) -> None:
        if not 0 <= count <= batch_size:
            raise IndexError("the rule passed a count above the batch_size of its actor or critic")
        self.check_length(observations, count)
        self.check_length(out, count)
        for row in range(count):
            self.check_observation(observations[row])
