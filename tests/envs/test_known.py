"""Mirrors match the installed Gymnasium, as plain Python and compiled."""

import copy
import functools
import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from pg_agents.engine.envs.env import get_observation_dtype, get_observation_size
from pg_agents.jit.program import Program
from pg_envs.classic_control.angles import (
    compute_float32_cos_sin,
    compute_numpy_float32_cos_sin,
    normalize_angle,
)
from pg_envs.classic_control.squares import square_float32, square_float64
from pg_envs.compilable import Compilable
from pg_envs.known import mirror
from pg_envs.mdps.corridor import ShortCorridor

TAXI = next(env_id for env_id in gym.registry if env_id.startswith("Taxi-"))
CONTROL_IDS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
STATE_ATTRIBUTES = (
    "state",
    "last_u",
    "steps_beyond_terminated",
    "s",
    "lastaction",
    "player",
    "dealer",
    "dealer_top_card_suit",
    "dealer_top_card_value_str",
)

# An id, arguments for its constructor, and attributes to change afterwards.
CASES = [(env_id, {}, {}) for env_id in [*CONTROL_IDS, "FrozenLake-v1", "CliffWalking-v1", TAXI]] + [
    ("CartPole-v1", {"sutton_barto_reward": True}, {"kinematics_integrator": "semi-implicit", "tau": 0.03}),
    ("CartPole-v1", {}, {"gravity": np.float64(3.7), "masspole": 0.3, "length": 0.7, "x_threshold": 0.1}),
    ("Pendulum-v1", {"g": 9.81}, {"m": 1.3, "l": 0.7, "max_torque": 1.1, "max_speed": 5, "dt": 0.04}),
    ("Acrobot-v1", {}, {"book_or_nips": "nips", "torque_noise_max": 0.5, "AVAIL_TORQUE": [-4, 0.3, 5]}),
    ("Acrobot-v1", {}, {"LINK_MASS_1": 0.7, "LINK_MASS_2": 1.3, "LINK_LENGTH_1": 1.1, "MAX_VEL_2": 2}),
    ("Acrobot-v1", {}, {"LINK_COM_POS_1": 0.3, "LINK_COM_POS_2": 0.6, "LINK_MOI": 0.9, "MAX_VEL_1": 1}),
    ("MountainCar-v0", {"goal_velocity": 0.06}, {"force": 0.003, "gravity": 0.002}),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.06}, {"power": 0.004, "max_speed": 0.05}),
    ("MountainCarContinuous-v0", {}, {"min_action": -0.7, "max_action": 0.9}),
    ("Blackjack-v1", {}, {}),
    ("Blackjack-v1", {"sab": False, "natural": True}, {}),
    ("FrozenLake-v1", {"map_name": "8x8", "is_slippery": False}, {}),
    ("CliffWalking-v1", {"is_slippery": True}, {}),
    (TAXI, {"is_rainy": True}, {}),
]


class Driver(Compilable):
    """Runs one reset or step of a Dynamics object."""

    def __init__(self, dynamics, rng):
        self.dynamics, self.rng = dynamics, rng
        space = dynamics.observation_space
        self.observation = np.zeros(get_observation_size(space), get_observation_dtype(space))
        self.action = np.zeros(dynamics.action_space.shape, np.float32) if dynamics.action_space.shape else 0
        self.reward, self.terminated, self.regret = 0.0, False, 0.0

    def run(self, is_reset):
        if is_reset:
            self.dynamics.reset(self.rng)
        else:
            self.reward, self.terminated = self.dynamics.step(self.action, self.rng)
            self.regret = self.dynamics.regret()
        self.dynamics.observe(self.observation)
        return 0

    def set_action(self, action):
        if isinstance(self.action, np.ndarray):
            self.action[:] = action
        else:
            self.action = int(action)


def make_reset_env(env_id, kwargs=None, changes=None):
    env = gym.make(env_id, **kwargs or {}).unwrapped
    vars(env).update(changes or {})
    env.reset(seed=0)
    env.action_space.seed(0)
    return env


def sample_pumping_action(env, observation):
    """Mostly accelerate along the velocity, to reach the bounds and goals that random actions miss."""
    space, action = env.action_space, env.action_space.sample()
    if not isinstance(observation, np.ndarray) or space.np_random.random() < 0.2:
        return action
    forward = observation[-1] > 0
    return np.sign(observation[-1:]) * abs(action) ** 0.1 if space.shape else (space.n - 1) * forward


def assert_same_state(env, copied_env):
    for name in STATE_ATTRIBUTES:
        actual, expected = getattr(copied_env, name, None), getattr(env, name, None)
        assert np.array_equal(actual, expected), name
        assert np.asarray(actual).dtype == np.asarray(expected).dtype, name
        assert isinstance(actual, tuple) == isinstance(expected, tuple)
    assert copied_env.np_random.bit_generator.state == env.np_random.bit_generator.state


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("env_id", "kwargs", "changes"), CASES)
def test_mirror_matches_gymnasium_at_every_step(env_id, kwargs, changes, compiled):
    env = make_reset_env(env_id, kwargs, changes)
    observation, _, terminated, _, _ = env.step(env.action_space.sample())
    if terminated:
        observation, _ = env.reset()
    copied_env = copy.deepcopy(env)
    env_mirror = mirror(copied_env)
    driver = Driver(env_mirror.dynamics, copied_env.np_random)
    program = Program(driver, compile=compiled)

    for step in range(1, 601):
        action = sample_pumping_action(env, observation)
        observation, reward, terminated, _, _ = env.step(action)
        driver.set_action(action)
        program.run(0)
        env_mirror.write_back()
        assert_same_state(env, copied_env)
        assert (driver.observation == observation).all()
        assert (driver.reward, driver.terminated) == (reward, terminated)
        if terminated or step % 300 == 0:
            observation, _ = env.reset()
            program.run(1)
            env_mirror.write_back()
            assert_same_state(env, copied_env)
            assert (driver.observation == observation).all()


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("GaussianBandit-v0", {"drift": 0.3}),
        ("BernoulliBandit-v0", {}),
        ("ContextualBandit-v0", {}),
        ("ContinuousBandit-v0", {"target": [0.1, -0.7]}),
        ("RandomMDP-v0", {}),
    ],
)
def test_compiled_dynamics_match_python(env_id, kwargs):
    env = make_reset_env(env_id, kwargs)
    copied_env = copy.deepcopy(env)
    driver = Driver(mirror(copied_env).dynamics, copied_env.np_random)
    program = Program(driver)
    for _ in range(200):
        action = env.action_space.sample()
        _, reward, terminated, _, info = env.step(action)
        driver.set_action(action)
        program.run(0)
        assert (driver.reward, driver.terminated) == (reward, terminated)
        assert np.array_equal(driver.regret, info.get("regret", np.nan), equal_nan=True)
        program.run(1)
        assert (driver.observation == env.reset()[0]).all()


class AngleEvaluator(Compilable):
    def __init__(self, angles):
        self.angles = angles
        self.results = np.zeros((len(angles), 3))

    def run(self):
        for i, angle in enumerate(self.angles):
            self.results[i, 0], self.results[i, 1] = compute_float32_cos_sin(angle)
            self.results[i, 2] = normalize_angle(angle)


def test_angle_functions_match_math_library():
    rng = np.random.default_rng(0)
    near_quarter_turns = rng.integers(-50, 50, 20_000) * np.pi / 2 + 10 ** rng.uniform(-12, 0, 20_000)
    angles = np.concatenate([[0], near_quarter_turns, *(rng.uniform(-r, r, 100_000) for r in (4, 900, 1e6))])
    evaluator = AngleEvaluator(angles)
    Program(evaluator).run()
    expected = np.float32([(math.cos(angle), math.sin(angle)) for angle in angles])
    np.testing.assert_array_equal(evaluator.results[:, :2], expected)
    np.testing.assert_array_equal(evaluator.results[:, 2], (angles + np.pi) % (2 * np.pi) - np.pi)


@pytest.mark.parametrize("env_id", [*CONTROL_IDS, "FrozenLake-v1"])
def test_immediate_write_back_preserves_state(env_id):
    env = make_reset_env(env_id)
    for _ in range(2):
        copied_env = copy.deepcopy(env)
        mirror(copied_env).write_back()
        assert_same_state(env, copied_env)
        env.step(env.action_space.sample())


@pytest.mark.parametrize("env_id", CONTROL_IDS)
def test_reset_draws_matches_generator_advance(env_id):
    env = make_reset_env(env_id)
    env.step(env.action_space.sample())
    assert env.np_random.bit_generator.state == np.random.PCG64(0).advance(mirror(env).reset_draws).state


def test_reset_draws_is_none_where_steps_draw():
    assert mirror(make_reset_env("Acrobot-v1", changes={"torque_noise_max": 0.1})).reset_draws is None
    assert mirror(make_reset_env("FrozenLake-v1")).reset_draws is None


@pytest.mark.parametrize(
    ("env_id", "changes", "cause"),
    [
        ("CartPole-v1", {"render_mode": "human"}, "human"),
        ("CartPole-v1", {"step": print}, "step() was replaced"),
        ("CartPole-v1", {"gravity": np.float32(9.8)}, "gravity"),
        ("CartPole-v1", {"action_space": gym.spaces.Discrete(3)}, "action_space"),
        ("CartPole-v1", {"state": np.zeros(4, np.float32)}, "state"),
        ("CartPole-v1", {"spec": gym.envs.registration.EnvSpec("CartPole-v9")}, "CartPole-v9"),
        ("Acrobot-v1", {"_dsdt": print}, "_dsdt() was replaced"),
        ("Acrobot-v1", {"AVAIL_TORQUE": [0, 1]}, "AVAIL_TORQUE"),
        ("Pendulum-v1", {"m": np.float64(2)}, "m is"),
        ("MountainCarContinuous-v0", {"max_action": np.float64(0.5)}, "max_action"),
        ("FrozenLake-v1", {"s": 16}, "not 16"),
        ("FrozenLake-v1", {"observation_space": gym.spaces.Discrete(3)}, "spaces"),
        (TAXI, {"fickle_passenger": True}, "fickle"),
        ("Blackjack-v1", {"player": [10, 11]}, "outside the range"),
        ("ShortCorridor-v0", {"_get_observation": print}, "_get_observation()"),
        ("ShortCorridor-v0", {"action_space": gym.spaces.Discrete(3)}, "spaces"),
    ],
)
def test_mirror_returns_reason_for_modified_env(env_id, changes, cause):
    env = make_reset_env(env_id)
    vars(env).update(changes)
    assert cause in mirror(env)


@pytest.mark.parametrize("env_id", [*CONTROL_IDS, "FrozenLake-v1", "Blackjack-v1", TAXI])
def test_mirror_returns_reason_before_reset(env_id):
    assert "has not been reset" in mirror(gym.make(env_id).unwrapped)


def test_mirror_returns_reason_for_subclass_or_patched_class(monkeypatch):
    class CartPoleSubclass(CartPoleEnv):
        pass

    class CustomReset(ShortCorridor):
        def reset(self, **kwargs):
            return super().reset()

    assert "CartPoleSubclass" in mirror(CartPoleSubclass())
    assert "its own reset()" in mirror(CustomReset())
    env = make_reset_env("CartPole-v1")
    monkeypatch.setattr(CartPoleEnv, "step", functools.wraps(CartPoleEnv.step)(lambda self, action: None))
    assert "CartPoleEnv.step() was replaced" in mirror(env)


def test_mirror_returns_every_reason():
    env = make_reset_env("CartPole-v1")
    vars(env).update(render_mode="human", step=print, close=print)
    assert all(cause in mirror(env) for cause in ("human", "step()", "close()"))


def test_small_angle_functions_match_numpy():
    angles = np.random.default_rng(0).uniform(-0.1, 0.1, 10_000).astype(np.float32)
    actual = [compute_numpy_float32_cos_sin(angle) for angle in angles.tolist()]
    np.testing.assert_array_equal(actual, np.transpose([np.cos(angles), np.sin(angles)]))


def test_pendulum_reward_matches_gymnasium_to_the_last_bit():
    """Squaring by multiplication differs from Gymnasium's pow in about one step in a thousand."""
    env = make_reset_env("Pendulum-v1")
    dynamics = mirror(env).dynamics
    for action in np.random.default_rng(0).uniform(-2, 2, (10_000, 1)).astype(np.float32):
        assert dynamics.step(action, None)[0] == env.step(action)[1]


@pytest.mark.parametrize(("square", "dtype"), [(square_float32, np.float32), (square_float64, np.float64)])
def test_square_matches_numpy_scalar_power(square, dtype):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=50_000) * 10 ** rng.uniform(-6, 2, 50_000)).astype(dtype)
    assert [square(x, 2.0) for x in values.tolist()] == [x**2 for x in values]
