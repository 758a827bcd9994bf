"""Bad input is refused with the argument's name and its value."""

import re

import gymnasium as gym
import numpy as np
import pytest

import pg_envs  # noqa: F401

TABLES = {"transitions": [[[0.5, 0.5]], [[0, 1]]], "rewards": [[1], [0]], "start": [1, 0]}


@pytest.mark.parametrize(
    ("env_id", "name", "value", "shown"),
    [
        ("ShortCorridor-v0", "length", 0, "0"),
        ("ShortCorridor-v0", "length", 10**12, "1000000000000"),
        ("ShortCorridor-v0", "reversed_states", [3], "3"),
        ("ShortCorridor-v0", "reversed_states", 1, "1"),
        ("ShortCorridor-v0", "observable", "false", "'false'"),
        ("AliasedGridworld-v0", "observable", 2, "2"),
        ("Chain-v0", "n_actions", 1, "1"),
        ("Chain-v0", "length", 2.5, "2.5"),
        ("RandomMDP-v0", "branching", 11, "11"),
        ("RandomMDP-v0", "n_states", 10**10, "10,000,000,000"),
        ("RandomMDP-v0", "problem_seed", -1, "-1"),
        ("GaussianBandit-v0", "n_arms", 10**10, "10000000000"),
        ("GaussianBandit-v0", "means", [0, np.nan], "nan"),
        ("GaussianBandit-v0", "means", [], "(0,)"),
        ("GaussianBandit-v0", "noise", -1, "-1"),
        ("GaussianBandit-v0", "drift", np.inf, "inf"),
        ("GaussianBandit-v0", "mean_offset", "4", "'4'"),
        ("BernoulliBandit-v0", "probabilities", [0.5, 1.5], "1.5"),
        ("ContextualBandit-v0", "n_features", 10**9, "1000000000"),
        ("ContinuousBandit-v0", "target", [0, 2], "2"),
        ("TabularMDP-v0", "transitions", [[[0.5, 0.4]], [[0, 1]]], "0.9"),
        ("TabularMDP-v0", "transitions", [[[1.5, -0.5]], [[0, 1]]], "-0.5"),
        ("TabularMDP-v0", "transitions", [[[1, 0, 0]], [[0, 1, 0]]], "(2, 1, 3)"),
        ("TabularMDP-v0", "transitions", [[[1]], [[0, 1]]], "[[[1]], [[0, 1]]]"),
        ("TabularMDP-v0", "rewards", [1, 0], "(2,)"),
        ("TabularMDP-v0", "rewards", None, "None"),
        ("TabularMDP-v0", "start", [1, 1], "2"),
        ("TabularMDP-v0", "terminal", [2], "2"),
        ("TabularMDP-v0", "terminal", [False, True], "False"),
        ("TabularMDP-v0", "observations", [0, 0.5], "0.5"),
        ("TabularMDP-v0", "observations", [0, -1], "-1"),
    ],
)
def test_invalid_argument_is_rejected(env_id, name, value, shown):
    others = TABLES if env_id == "TabularMDP-v0" else {}
    with pytest.raises(ValueError, match=f"^{name}.*, not {re.escape(shown)}"):
        gym.make(env_id, **{**others, name: value})


def test_contradictory_arm_count_is_rejected():
    with pytest.raises(ValueError, match="n_arms=3 contradicts means"):
        gym.make("GaussianBandit-v0", n_arms=3, means=[0, 1])
