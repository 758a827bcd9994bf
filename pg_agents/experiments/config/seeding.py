"""Seeding of env constructors, to which Gymnasium passes no seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from gymnasium.utils import seeding

from pg_envs.streams import Stream, create_generator

_SEED_LIMIT = 2**31


@contextmanager
def seed_env_construction(run_seed: int) -> Iterator[None]:
    """Derive from `run_seed` whatever a constructor draws, such as FrozenLake's map with `map_name=None`.

    This covers the global generators, and those that Gymnasium would seed from the operating system.
    """
    rng = create_generator(run_seed, Stream.PROBLEM)
    global_seed = int(rng.integers(_SEED_LIMIT))
    random.seed(global_seed)
    np.random.seed(global_seed)
    torch.default_generator.manual_seed(global_seed)
    create_gymnasium_generator = seeding.np_random

    def create_seeded_generator(seed: int | None = None) -> tuple[np.random.Generator, int]:
        return create_gymnasium_generator(int(rng.integers(_SEED_LIMIT)) if seed is None else seed)

    seeding.np_random = create_seeded_generator
    try:
        yield
    finally:
        seeding.np_random = create_gymnasium_generator
