import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from scipy.special import softmax
from stable_baselines3 import A2C
from theory.oracles import (
    compute_finite_differences,
    create_policy,
    create_random_tables,
    make_tabular_env,
    randomize_parameters,
    solve_value,
)

from pg_agents import DQN, REINFORCE, LinearPolicy, QLearning
from pg_agents.theory import analyze, best_policy, estimator_report, exact_return

TABLES = create_random_tables(0, n_states=5)
MASKS = np.array([[0, 1, 1], [1, 0, 0], [1, 1, 1], [1, 1, 0], [1, 1, 1]], bool)


def make_masked_env():
    return ActionMasker(make_tabular_env(**TABLES), lambda env: MASKS[env.unwrapped.state])


def solve_masked_value(theta):
    return solve_value(TABLES, softmax(np.where(MASKS, theta, -np.inf), axis=1), 0.9)


def test_masked_gradient_matches_finite_differences():
    env = make_masked_env()
    policy = randomize_parameters(create_policy(LinearPolicy, env), 0)
    theta = policy.theta.detach().double().numpy()
    for model in (policy, softmax(theta, axis=1)):
        analysis = analyze(model, env, 0.9)
        assert (analysis.probabilities[~MASKS] == 0).all()
        assert_allclose(analysis.value, solve_masked_value(theta))
        assert_allclose(
            analysis.gradient["theta"], compute_finite_differences(solve_masked_value, theta), atol=1e-8
        )


def test_maskable_ppo_is_scored_with_its_masks():
    env = make_masked_env()
    model = MaskablePPO("MlpPolicy", env, seed=0)
    randomize_parameters(model.policy, 0)
    probabilities = model.policy.get_distribution(torch.arange(5), MASKS).distribution.probs.detach().numpy()
    actions = model.predict(np.arange(5), deterministic=True, action_masks=MASKS)[0]
    assert_allclose(exact_return(model, env), solve_value(TABLES, probabilities, 1.0, 1000), rtol=1e-4)
    assert_allclose(exact_return(model, env, greedy=True), solve_value(TABLES, np.eye(3)[actions], 1.0, 1000))


def test_epsilon_is_spread_over_valid_actions():
    policy = QLearning("LinearPolicy", make_tabular_env(**TABLES), epsilon=0.2).policy
    with torch.no_grad():
        policy.theta[0] = torch.tensor([9.0, 1.0, 0.0])
    assert_allclose(analyze(policy, make_masked_env()).probabilities[:2], [[0, 0.9, 0.1], [1, 0, 0]])


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(
    ("algorithm", "policy"), [(REINFORCE, "MlpPolicy"), (QLearning, "LinearPolicy"), (DQN, "MlpPolicy")]
)
def test_analysis_matches_masked_predictions(algorithm, policy):
    env = make_masked_env()
    model = algorithm(policy, env, seed=0).learn(20)
    randomize_parameters(model.policy, 0)
    expected = model.action_probabilities(np.arange(5), MASKS)
    assert_allclose(analyze(model, env).probabilities, expected, atol=1e-5)


def test_best_policy_matches_enumeration_of_valid_policies():
    policies = itertools.product(*map(np.flatnonzero, MASKS))
    expected = max(solve_value(TABLES, np.eye(3)[list(actions)], 0.9) for actions in policies)
    best = best_policy(make_masked_env(), 0.9)
    assert expected < best_policy(make_tabular_env(**TABLES), 0.9).value
    assert_allclose([best.value, solve_value(TABLES, best.probabilities, 0.9)], expected)
    assert not best.probabilities[~MASKS].any()


def test_masked_estimators_are_unbiased():
    report = estimator_report(np.full((5, 3), 1 / 3), make_masked_env(), estimators=["reward_to_go"])
    assert (report["bias"] < 4 * report["bias_se"]).all()


def test_unsupported_masking_is_rejected():
    with pytest.raises(ValueError, match="A2C ignores them"):
        exact_return(A2C("MlpPolicy", make_masked_env()), make_masked_env())
    with pytest.raises(ValueError, match=r"model\[0\] must give the unmasked actions"):
        analyze(np.eye(3)[[0] * 5], make_masked_env())
    aliased = ActionMasker(gym.make("ShortCorridor-v0"), lambda env: [env.unwrapped.state != 2, True])
    with pytest.raises(ValueError, match="same observation"):
        analyze([[0.5, 0.5]], aliased)
    no_repeats = ActionMasker(gym.make("FrozenLake-v1"), lambda env: np.arange(4) != env.unwrapped.lastaction)
    with pytest.raises(ValueError, match="state alone"):
        best_policy(no_repeats)
