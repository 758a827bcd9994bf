"""The sample from which an off-policy rule makes one update."""

import numpy as np

from pg_agents.policies.row_codecs import RowCodec
from pg_envs.compilable import Compilable


class Minibatch(Compilable):
    """Transitions whose targets are rewards[i] + discounts[i] · (a value of next_observations[i]).

    With n-step returns, a reward is the discounted sum of k ≤ n rewards, and its discount is γ^k. The
    discount is 0 where the episode terminated. It is not 0 where a time limit truncated the episode.
    """

    def __init__(self, size: int, observation_codec: RowCodec, action_codec: RowCodec) -> None:
        self.size = size
        self.observations = observation_codec.allocate(size)
        self.actions = action_codec.allocate(size)
        self.rewards = np.zeros(size, np.float32)
        self.discounts = np.zeros(size, np.float32)
        self.next_observations = observation_codec.allocate(size)
