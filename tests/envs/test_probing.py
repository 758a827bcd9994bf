"""`finite_mdp` on users' envs that have a toy-text table `P`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv

from pg_envs.tables import finite_mdp, get_horizon


class WalkEnv(gym.Env):
    """Four states. Action 0 stays, and action 1 advances with probability 0.75. State 3 has no rows."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def __init__(self):
        self.P = {
            s: {0: [(1.0, s, -1.0, False)], 1: [(0.75, s + 1, -2.0, s == 2), (0.25, s, -2.0, False)]}
            for s in range(3)
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.step_count = 0, 0
        return self.state, {}

    def step(self, action):
        outcomes = self.P[self.state][action]
        index = 0 if np.random.random() < outcomes[0][0] else 1
        _, self.state, reward, terminated = outcomes[index]
        self.step_count += 1
        return self.state, reward, terminated, False, {}


def create_variant(**methods):
    return type("Variant", (WalkEnv,), methods)()


def transform_step(function):
    return create_variant(step=lambda self, action: function(self, *WalkEnv.step(self, action)))


def reset_randomly(self, *, seed=None, options=None):
    WalkEnv.reset(self, seed=seed)
    self.state = int(self.np_random.integers(2))
    return self.state, {}


class GoalBonusLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 10 * reward, *rest


class StickyLake(FrozenLakeEnv):
    def step(self, action):
        return super().step(0 if self.np_random.random() < 0.05 else action)


def test_table_is_read_without_side_effects():
    env = WalkEnv()
    env.reset()
    env.state = 2
    np.random.seed(0)
    mdp = finite_mdp(env)
    assert mdp.start.tolist() == [1, 0, 0, 0]
    assert mdp.probabilities.tolist() == [1, 0.75, 0.25] * 3 + [1, 1]
    assert mdp.ends.tolist() == [False] * 7 + [True, False, True, True]
    assert (env.state, env.step_count, mdp.truncation_step) == (2, 0, None)
    assert np.random.random() == np.random.RandomState(0).random()


def test_unmodified_subclass_has_table_of_its_base():
    subclass, base = finite_mdp(type("Lake", (FrozenLakeEnv,), {})()), finite_mdp(FrozenLakeEnv())
    assert all(map(np.array_equal, vars(subclass).values(), vars(base).values(), strict=True))


def test_probe_actions_are_independent_of_env_noise():
    """Each step draws one uniform number, as does the probe's choice of action."""

    def step(self, action):
        self.state = int(self.np_random.random() < 0.5)
        return self.state, 0.0, False, False, {}

    env = create_variant(step=step)
    env.P = [[[(0.5, 0, 0.0, False), (0.5, 1, 0.0, False)]] * 2] * 2
    assert finite_mdp(env).probabilities[:8].tolist() == [0.5] * 8


def test_declared_start_distribution_is_used():
    env = create_variant(reset=reset_randomly, initial_state_distrib=[0.5, 0.5, 0, 0])
    assert finite_mdp(env).start.tolist() == [0.5, 0.5, 0, 0]


@pytest.mark.parametrize("limit", [3, 500])
def test_internal_time_limit_is_detected(limit):
    env = transform_step(lambda env, s, r, done, _, info: (s, r, done, env.step_count >= limit, info))
    assert get_horizon(gym.wrappers.TimeLimit(env, 1000), finite_mdp(env)) == limit


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (GoalBonusLake(map_name="8x8"), r"returned \(63, 10.0, True\).*probability 0"),
        (StickyLake(), "P.* gives that the probability 0"),
        (create_variant(reset=reset_randomly), "initial_state_distrib"),
        (create_variant(initial_state_distrib=[0.5, 0.5, 0, 0]), "reset.. returned 0 in 256 of 256"),
        (transform_step(lambda env, s, r, done, *rest: (s, r, done or env.step_count > 300, *rest)), "True"),
        (transform_step(lambda env, s, r, done, _, info: (s, r, done, s == 2, info)), "varying steps"),
        (create_variant(observation_space=spaces.Box(0, 3)), "observation_space must be a Discrete"),
        (create_variant(action_space=spaces.Discrete(3)), r"P\[0, 2\] must sum to 1, not 0"),
        (create_variant(action_masks=lambda env: [True, env.step_count % 2 == 0]), "Error|state alone"),
        (create_variant(action_masks=lambda env: [False, False]), "allows no action"),
    ],
)
def test_env_that_contradicts_its_table_is_rejected(env, message):
    with pytest.raises(ValueError, match=message):
        finite_mdp(env)


def test_wrong_transition_probability_is_rejected():
    def step(self, action):
        return WalkEnv.step(self, action) if action == 0 or self.np_random.random() < 0.5 else stay(self)

    def stay(env):
        return env.state, -2.0, False, False, {}

    with pytest.raises(ValueError, match=r"probability 0\.25"):
        finite_mdp(create_variant(step=step))


def test_masked_actions_need_no_outcomes():
    env = create_variant(action_masks=lambda env: [env.state != 1, True])
    del env.P[1][0]
    assert finite_mdp(env).action_masks.tolist() == [[True, True], [False, True], [True, True], [True, True]]
    assert not hasattr(env, "state")
