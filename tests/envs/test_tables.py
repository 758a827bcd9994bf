from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor

from pg_agents.engine.sb3.monitor import CompactMonitor
from pg_envs import ENVIRONMENTS
from pg_envs.mdps.corridor import ShortCorridor
from pg_envs.tables import finite_mdp, time_limit

TAXI = next(env_id for env_id in gym.registry if env_id.startswith("Taxi-"))


def list_outcomes(mdp, state, action):
    row = state * mdp.n_actions + action
    columns = mdp.probabilities, mdp.next_states, mdp.rewards, mdp.ends
    return [tuple(column[i] for column in columns) for i in range(mdp.offsets[row], mdp.offsets[row + 1])]


def test_bandit_table_has_one_state():
    mdp = finite_mdp(gym.make("BernoulliBandit-v0", probabilities=[0.2, 0.9]))
    assert (mdp.n_states, mdp.n_actions, mdp.start.tolist()) == (1, 2, [1])
    assert [list_outcomes(mdp, 0, arm) for arm in (0, 1)] == [[(1, 0, 0.2, True)], [(1, 0, 0.9, True)]]


@pytest.mark.parametrize(
    ("env_id", "terminal"),
    [("FrozenLake-v1", {5, 7, 11, 12, 15}), ("CliffWalking-v1", {47}), (TAXI, {0, 85, 410, 475})],
)
def test_toy_text_tables_match_gymnasium(env_id, terminal):
    env = gym.make(env_id)
    mdp = finite_mdp(env)
    assert np.array_equal(mdp.start, env.unwrapped.initial_state_distrib)
    for state, by_action in env.unwrapped.P.items():
        for action, listed in by_action.items():
            assert list_outcomes(mdp, state, action) == (
                [(1, state, 0, True)] if state in terminal else listed
            )


def test_edited_table_is_read_and_validated():
    env = gym.make("FrozenLake-v1")
    env.unwrapped.P[0][0] = [(1.0, 3, 7.0, False)]
    assert list_outcomes(finite_mdp(env), 0, 0) == [(1, 3, 7, False)]
    for edit, cause in [([(1.0, 16, 0, False)], "must be a state, not 16"), ([], "must sum to 1, not 0")]:
        env.unwrapped.P[0][0] = edit
        with pytest.raises(ValueError, match=cause):
            finite_mdp(env)


@pytest.mark.parametrize(
    "wrapper", [Monitor, CompactMonitor, wrappers.RecordEpisodeStatistics, wrappers.RenderCollection]
)
def test_transparent_wrappers_are_accepted(wrapper):
    assert finite_mdp(wrapper(gym.make("ShortCorridor-v0", render_mode="ansi"))).n_states == 4


class MonitorSubclass(Monitor):
    pass


class OverridingCorridor(ShortCorridor):
    def step(self, action):
        return 0, 1.0, False, False, {}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Monitor(wrappers.TransformReward(gym.make("ShortCorridor-v0"), abs)), "TransformReward"),
        (lambda: MonitorSubclass(gym.make("ShortCorridor-v0")), "MonitorSubclass"),
        (lambda: gym.make("GaussianBandit-v0", drift=0.01), "drift=0.01"),
        (lambda: gym.make("ContextualBandit-v0"), "ContextualBandit-v0 has no exact table"),
        (lambda: gym.make("CartPole-v1"), "CartPole-v1 has no exact table"),
        (lambda: gym.make(TAXI, fickle_passenger=True), "fickle_passenger"),
        (OverridingCorridor, r"its own step\(\)"),
        (lambda: "Chain-v0", "env must be a Gymnasium environment"),
    ],
)
def test_env_without_exact_table_is_rejected(make, cause):
    with pytest.raises(ValueError, match=cause):
        finite_mdp(make())


def test_time_limit_is_minimum_of_wrappers():
    assert time_limit(gym.make("GaussianBandit-v0")) is None
    assert time_limit(Monitor(gym.make("ShortCorridor-v0"))) == 1000
    assert time_limit(wrappers.TimeLimit(gym.make("ShortCorridor-v0", max_episode_steps=7), 20)) == 7


@pytest.mark.parametrize("env_id", ENVIRONMENTS)
def test_array_properties_and_tables_are_read_only(env_id):
    env = gym.make(env_id).unwrapped
    values = [getattr(env, name) for name in ("means", "weights", "target") if hasattr(env, name)]
    with suppress(ValueError):
        values += vars(finite_mdp(env)).values()
    arrays = [value for value in values if isinstance(value, np.ndarray)]
    assert arrays
    for array in arrays:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize(
    ("env_id", "name"),
    [("ShortCorridor-v0", "reversed_states"), ("Chain-v0", "length"), ("AliasedGridworld-v0", "observable")],
)
def test_table_parameters_cannot_be_assigned(env_id, name):
    with pytest.raises(AttributeError, match=name):
        setattr(gym.make(env_id).unwrapped, name, 1)
