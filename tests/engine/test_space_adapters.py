"""`Tuple`, offset and narrow integer spaces train exactly as their plain equivalents do."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import ClipAction, FlattenObservation, TransformAction, TransformObservation
from stable_baselines3.common.evaluation import evaluate_policy
from support import (
    AGENTS,
    ScriptedEnv,
    TransitionRecorder,
    create_vec_env,
    force_torch_mode,
    get_weights,
    make_mdp,
)

from pg_agents import A2C, REINFORCE, ActorCritic, QLearning, REINFORCEBaseline


def make_offset_mdp():
    env = TransformObservation(make_mdp(), lambda observation: observation - 1, spaces.Discrete(3, start=-1))
    return TransformAction(env, lambda action: action - 5, spaces.Discrete(2, start=5))


@pytest.mark.parametrize("agent", [*AGENTS, A2C])
def test_offset_spaces_give_same_run(agent, tmp_path, uncompiled):
    expected, model = (
        agent("LinearPolicy", make(), seed=0).learn(60) for make in (make_mdp, make_offset_mdp)
    )
    np.testing.assert_array_equal(get_weights(model), get_weights(expected))
    model.save(tmp_path / "model")
    loaded = agent.load(tmp_path / "model", make_offset_mdp())
    np.testing.assert_array_equal(loaded.predict([-1, 0, 1])[0], expected.predict([0, 1, 2])[0] + 5)
    np.testing.assert_array_equal(loaded.action_probabilities(-1), expected.action_probabilities(0))


def test_offset_spaces_in_torch_mode():
    expected, model = (
        force_torch_mode(ActorCritic("MlpPolicy", make(), seed=0)).learn(70)
        for make in (make_mdp, make_offset_mdp)
    )
    np.testing.assert_array_equal(get_weights(model), get_weights(expected))
    assert model.predict(-1)[0] == expected.predict(0)[0] + 5


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_narrow_integer_spaces_give_same_run(dtype, uncompiled):
    def train(dtype):
        observations, actions = (spaces.MultiDiscrete([100, 100, 100], dtype) for _ in range(2))
        env = ScriptedEnv(observations, actions, lambda t, action: float(action[0] > 50))
        return REINFORCE("LinearPolicy", env, 0.1, seed=0).learn(20)

    model = train(dtype)
    np.testing.assert_array_equal(get_weights(model), get_weights(train(np.int64)))
    assert model.predict(np.array([99, 99, 99], dtype))[0].dtype == dtype


def test_dict_with_offset_part():
    space = spaces.Dict(position=spaces.Box(-1, 1, (2,)), side=spaces.Discrete(3, start=-1))
    model = REINFORCE("MultiInputPolicy", ScriptedEnv(space), seed=0).learn(30)
    observation = {"position": np.zeros(2, np.float32), "side": -1}
    expected = model.policy.predict(observation | {"side": 0}, deterministic=True)[0]
    assert model.predict(observation, deterministic=True)[0] == expected


@pytest.mark.parametrize("is_mixed", [False, True])
def test_network_observes_tuple_as_flattened_vector(is_mixed, uncompiled):
    parts = [spaces.Discrete(3, start=1), spaces.Discrete(2)]
    parts += [spaces.Box(-1, 1, (2, 2)), spaces.MultiDiscrete([2, 3])] * is_mixed
    space = spaces.Tuple(parts)
    expected, model = (
        REINFORCEBaseline(
            "MlpPolicy", create_vec_env(lambda wrap=wrap: wrap(ScriptedEnv(space)), 2), seed=0
        ).learn(40)
        for wrap in (FlattenObservation, lambda env: env)
    )
    np.testing.assert_array_equal(get_weights(model), get_weights(expected))
    observation = space.sample()
    expected_probabilities = expected.action_probabilities(spaces.flatten(space, observation))
    np.testing.assert_allclose(model.action_probabilities(observation), expected_probabilities)
    assert model.predict(observation)[0].shape == ()
    assert model.predict(model.env.reset())[0].shape == (2,)


def test_q_learning_learns_blackjack_table():
    model = QLearning("LinearPolicy", "Blackjack-v1", "sample_average", gamma=1.0, epsilon=0.5, seed=0)
    model.learn(20_000)
    assert model.policy.theta.shape == (32 * 11 * 2, 2)
    stick, hit = 0, 1
    assert model.predict((20, 10, 0), deterministic=True)[0] == stick
    assert model.predict((7, 10, 0), deterministic=True)[0] == hit
    assert model.policy.theta.view(32, 11, 2, 2)[21, 10, 0, hit] == -1  # hitting a hard 21 always busts
    assert -1 < evaluate_policy(model, model.get_env(), 50)[0] < 1


@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy"])
def test_blackjack_is_same_run_compiled_and_stepwise(policy, uncompiled):
    compiled, stepwise = (
        ActorCritic(policy, create_vec_env("Blackjack-v1", 2), seed=0).learn(200, callback)
        for callback in (None, TransitionRecorder())
    )
    assert compiled.execution == ("compiled", "")
    np.testing.assert_array_equal(get_weights(compiled), get_weights(stepwise))
    np.testing.assert_equal(compiled._last_obs, stepwise._last_obs)


def test_feature_functions_receive_env_values():
    calls = set()

    def compute_features(observation, action):
        calls.add((observation, action))
        return [observation[0] * action]

    env = ScriptedEnv(
        spaces.Tuple([spaces.Discrete(2, start=7), spaces.Discrete(1)]), spaces.Discrete(2, start=-1)
    )
    REINFORCE("LinearPolicy", env, policy_kwargs={"features": compute_features})
    assert calls == {((first, 0), action) for first in (7, 8) for action in (-1, 0)}


@pytest.mark.parametrize("observation", [(32, 1, 0), (5, -1, 0), (5.5, 1, 0), (5, 1), 5, ((5, 1, 0), {})])
def test_invalid_tuple_is_rejected(observation):
    with pytest.raises(ValueError, match="observation must be"):
        REINFORCE("LinearPolicy", "Blackjack-v1").predict(observation)


def test_unbounded_actions_of_clip_action_are_accepted(uncompiled):
    expected, model = (
        REINFORCE("LinearPolicy", wrap(gym.make("Pendulum-v1")), 1e-7, seed=0).learn(200)
        for wrap in (lambda env: env, ClipAction)
    )
    np.testing.assert_allclose(get_weights(model), get_weights(expected), rtol=1e-4)
