"""Independent random streams from one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The spawn key of each consumer. Gymnasium reserves `default_rng(seed)` itself for the environment."""

    PROBLEM = 1
    TRAINING = 2
    PREDICTION = 3
    EVALUATION = 4
    DIAGNOSTICS = 5


def create_generator(seed: int, stream: Stream) -> np.random.Generator:
    """Create the generator of one stream."""
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(stream),))))
