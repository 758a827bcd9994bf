"""Training on users' dynamics and rules."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import DummyVecEnv
from support import CORRIDOR, UnknownWrapper, get_weights

from pg_agents import REINFORCE
from pg_agents.algorithms.reinforce import Reinforce
from pg_envs import Dynamics, DynamicsEnv

GOAL_REWARD = 1.0


def get_goal_reward():
    return GOAL_REWARD


class Walk(Dynamics):
    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(2)
    slip = 0.2

    def __init__(self):
        self.position = 0

    def reset(self, rng):
        self.position = 0

    def step(self, action, rng):
        moves = np.array([-1, 1])  # users' code may allocate
        if rng.random() > self.slip:
            self.position = max(0, self.position + moves[action])
        return get_goal_reward() * (self.position == 4), self.position == 4

    def observe(self, out):
        out[0] = self.position


def train_agent(dynamics, wrap=lambda env: env):
    return REINFORCE("LinearPolicy", wrap(TimeLimit(DynamicsEnv(dynamics), 20)), 0.1, seed=0).learn(2000)


def test_changed_constant_recompiles_dynamics(monkeypatch):
    for value in (1.0, -1.0):
        monkeypatch.setitem(globals(), "GOAL_REWARD", value)
        compiled = train_agent(Walk())
        assert compiled.execution.mode == "compiled"
        np.testing.assert_array_equal(get_weights(compiled), get_weights(train_agent(Walk(), UnknownWrapper)))
        assert np.sign(compiled.action_probabilities(2)[1] - 0.5) == value


class Particle(Dynamics):
    """Uses a list, a tuple, rebound arrays, `rng.choice` and `np.clip` of a scalar."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self):
        self.position, self.previous_action = np.zeros(2), np.zeros(2, np.float32)
        self.goal, self.costs = (0.0, 0.0), []

    def reset(self, rng):
        self.position = rng.uniform(-1.0, 1.0, size=2)
        self.goal = (rng.choice([-0.5, 0.5]), rng.uniform(-1.0, 1.0))
        self.costs = []

    def step(self, action, rng):
        self.position = self.position + 0.1 * (action + self.previous_action)
        self.previous_action = action
        self.costs.append(np.clip(abs(self.position[0] - self.goal[0]), 0.0, 1.0))
        return -max(self.costs[-3:]), len(self.costs) > 5 and self.costs[-1] < 0.2

    def observe(self, out):
        out[:] = self.position - np.array(self.goal)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_containers_and_rebound_arrays_train_as_in_stepwise_mode(n_envs):
    def train_particles(wrap):
        env = DummyVecEnv([lambda: wrap(TimeLimit(DynamicsEnv(Particle()), 20))] * n_envs)
        model = REINFORCE("LinearPolicy", env, 1e-4, seed=0).learn(501)
        return model.learn(300, reset_num_timesteps=False), env.envs[-1].unwrapped.dynamics

    (compiled, dynamics), (stepwise, expected) = (
        train_particles(lambda env: env),
        train_particles(UnknownWrapper),
    )
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    np.testing.assert_array_equal(get_weights(compiled), get_weights(stepwise))
    np.testing.assert_equal(vars(dynamics), vars(expected))


class Uncompilable(Walk):
    def reset(self, rng):
        self.position = self.action_space.n


class ExtraReturnValue(Walk):
    def step(self, action, rng):
        return 0.0, True, False


def test_wrong_signature_is_reported_at_user_method():
    line = ExtraReturnValue.step.__code__.co_firstlineno
    with (
        pytest.warns(UserWarning, match=rf"return type.*test_user_code\.py, line {line}\)"),
        pytest.raises(ValueError, match="unpack"),
    ):
        train_agent(ExtraReturnValue())


class GlobalGenerator(Walk):
    def reset(self, rng):
        self.position = np.random.randint(4)


class FloatAssignedToInt(Walk):
    def __init__(self):
        self.position, self.speed = 0, 0

    def step(self, action, rng):
        self.speed += 0.5
        return 0.0, True


@pytest.mark.parametrize(
    ("dynamics", "cause"),
    [
        (Uncompilable, "Uncompilable.action_space is not a number"),
        (FloatAssignedToInt, "write 0.0, not 0"),
        (GlobalGenerator, "use rng"),
    ],
)
def test_uncompilable_dynamics_warn_and_run_stepwise(dynamics, cause):
    with pytest.warns(UserWarning, match=rf"{cause}.*test_user_code\.py, line \d+") as caught:
        assert train_agent(dynamics()).execution.mode == "stepwise"
    assert len(str(caught[0].message)) < 400


class OneHot(Walk):
    observation_space = spaces.Box(0, 1, (5,))

    def observe(self, out):
        out[self.position] = 1


def test_observation_starts_as_zeros_in_both_modes():
    np.testing.assert_array_equal(
        get_weights(train_agent(OneHot())), get_weights(train_agent(OneHot(), UnknownWrapper))
    )


class ReturnedObservation(Walk):
    def observe(self, out):
        return self.position


class SwappedStepResult(Walk):
    def step(self, action, rng):
        return False, -1.0


@pytest.mark.filterwarnings("ignore:Numba cannot compile")
@pytest.mark.parametrize(
    ("dynamics", "message"), [(ReturnedObservation, "write into"), (SwappedStepResult, "reward, terminated")]
)
def test_wrong_return_value_raises_value_error(dynamics, message):
    with pytest.raises(ValueError, match=message):
        train_agent(dynamics())


class ObservationOutOfRange(Walk):
    def observe(self, out):
        out[0] = 10**9 * self.position


class IndexOutOfRange(Walk):
    def observe(self, out):
        out[self.position] = 0


@pytest.mark.parametrize(
    ("dynamics", "error"), [(ObservationOutOfRange, ValueError), (IndexOutOfRange, IndexError)]
)
def test_out_of_range_value_or_index_raises(dynamics, error):
    with pytest.raises(error):
        train_agent(dynamics())


class WeightReadingRule(Reinforce):
    def begin(self, episode):
        self.last_weight[0] = self.theta[0, 0]


class WeightReadingAgent(REINFORCE):
    def _make_rule(self, parts):
        rule = self._build(WeightReadingRule, parts)
        rule.theta, rule.last_weight = self.policy.theta.detach().numpy(), np.zeros(1)
        return rule


def test_user_rule_reads_updated_weights_through_view():
    def train_agent(episodes):
        return WeightReadingAgent("LinearPolicy", CORRIDOR, seed=0).learn(total_episodes=episodes)

    assert train_agent(20)._learner.rule.last_weight[0] == train_agent(19).policy.theta[0, 0].item() != 0
