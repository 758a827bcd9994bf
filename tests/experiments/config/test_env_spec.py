import random

import gymnasium as gym
import numpy as np
import pytest
import torch

from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.execution.evaluation import compute_optimum


@pytest.mark.parametrize(
    "env_spec",
    [EnvSpec("FrozenLake-v1", {"map_name": None}), EnvSpec(lambda: gym.make("FrozenLake-v1", map_name=None))],
    ids=["id", "function"],
)
def test_random_frozen_lake_map_follows_seed(env_spec):
    first, repeated, other = (env_spec.make(seed).unwrapped.desc.tobytes() for seed in (1, 1, 2))
    assert first == repeated != other
    assert compute_optimum(env_spec) is None


@pytest.mark.parametrize("draw", [np.random.rand, random.random, lambda: torch.rand(1).item()])
def test_global_generators_in_constructor_follow_seed(draw):
    env_spec = EnvSpec(lambda: gym.make("GaussianBandit-v0", means=[0.0, draw()]))
    first, repeated, other = (env_spec.make(seed).unwrapped.means[1] for seed in (1, 1, 2))
    assert first == repeated != other


def test_gymnasium_seeding_is_restored_after_error():
    original = gym.utils.seeding.np_random
    with pytest.raises(ValueError, match="Cannot make"):
        EnvSpec("FrozenLake-v1", {"map_name": "5x5"}).make(0)
    assert gym.utils.seeding.np_random is original


@pytest.mark.parametrize("env_kwargs", [{"is_slippery": "no"}, lambda seed: {"is_slippery": "False"}])
def test_boolean_string_is_not_true(env_kwargs):
    transitions = EnvSpec("FrozenLake-v1", env_kwargs).make(0).unwrapped.P
    assert len(transitions[0][0]) == 1


def test_other_string_for_boolean_is_rejected():
    with pytest.raises(ValueError, match="is_slippery must be true or false"):
        EnvSpec("FrozenLake-v1", {"is_slippery": "never"})
