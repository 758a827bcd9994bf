import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from theory.oracles import (
    compute_corridor_gradient,
    compute_corridor_value,
    compute_finite_differences,
    create_policy,
    create_random_tables,
    make_tabular_env,
    randomize_parameters,
    solve_value,
)

from pg_agents import REINFORCE, UCB, LinearPolicy, QLearning
from pg_agents.theory import analyze, exact_return, memory

CORRIDOR = "ShortCorridor-v0"
FEATURES = np.random.default_rng(0).normal(size=(3, 3, 4)).astype(np.float32)


def compute_network_preferences(x):
    hidden = np.tanh(x["mlp_extractor.policy_net.0.weight"].T + x["mlp_extractor.policy_net.0.bias"])
    return hidden @ x["action_net.weight"].T + x["action_net.bias"]


# Each policy, beside its preferences in NumPy.
POLICIES = {
    "one-hot": (LinearPolicy, {}, lambda x: x["theta"]),
    "features": (LinearPolicy, {"features": FEATURES}, lambda x: FEATURES @ x["theta"]),
    "subclass": (type("Mine", (LinearPolicy,), {}), {"features": FEATURES}, lambda x: FEATURES @ x["theta"]),
    "network": (ActorCriticPolicy, {"net_arch": [3]}, compute_network_preferences),
}


def create_random_case(kind, seed):
    policy_class, arguments, preferences = POLICIES[kind]
    tables = create_random_tables(seed, aliased=True)
    env = make_tabular_env(**tables)
    policy = randomize_parameters(create_policy(policy_class, env, **arguments), seed)
    weights = {name: tensor.detach().double().numpy() for name, tensor in policy.named_parameters()}

    def derivatives(of_probabilities, name):
        return compute_finite_differences(
            lambda x: of_probabilities(softmax(preferences(weights | {name: x}), axis=1)), weights[name]
        )

    return tables, env, policy, derivatives


@pytest.mark.parametrize("kind", POLICIES)
@pytest.mark.parametrize(("seed", "gamma", "horizon"), [(0, 1.0, None), (1, 0.8, None), (2, 0.9, 5)])
def test_gradient_matches_finite_differences(monkeypatch, kind, seed, gamma, horizon):
    monkeypatch.setattr(memory, "BATCH_ENTRIES", 6)  # Two observations to a batch.
    tables, env, policy, derivatives = create_random_case(kind, seed)
    gradient = analyze(policy, env, gamma, horizon).gradient
    assert list(gradient) == list(dict(policy.named_parameters()))
    for name, part in gradient.items():
        assert_allclose(part, derivatives(lambda p: solve_value(tables, p, gamma, horizon), name), atol=1e-8)


@pytest.mark.parametrize("kind", POLICIES)
def test_fisher_matrix_and_natural_gradient(kind):
    tables, env, policy, derivatives = create_random_case(kind, 3)
    analysis = analyze(policy, env, gamma=0.9)
    scores = np.concatenate([derivatives(np.log, name).reshape(-1, 3, 3) for name in analysis.policy.shapes])
    weights = np.bincount(tables["observations"], analysis.visitation)[:, None] * analysis.probabilities
    fisher = np.einsum("oa,ioa,joa->ij", weights, scores, scores)
    assert_allclose(analysis.fisher, fisher, atol=1e-8)
    natural = np.linalg.pinv(fisher, rtol=1e-10) @ analysis.flat_gradient
    assert_allclose(analysis.flat_natural_gradient, natural, atol=1e-6)


@pytest.mark.parametrize("gap", [0.0, 0.3465, -3.0, 25.0, -120.0])
@pytest.mark.parametrize("policy_class", [LinearPolicy, ActorCriticPolicy])
def test_float32_weights_match_closed_form(policy_class, gap):
    policy = create_policy(policy_class, gym.make(CORRIDOR)).requires_grad_(False)
    name = "theta" if policy_class is LinearPolicy else "action_net.bias"
    for parameter in policy.parameters():
        parameter.zero_()
    policy.get_parameter(name).view(-1)[:] = torch.tensor([100, 100 + gap])
    not_p, p = softmax(policy.get_parameter(name).double().numpy().ravel())
    with torch.no_grad():
        analysis = analyze(policy, CORRIDOR)
        assert_allclose(analysis.value, -4 / p - 2 / not_p, rtol=1e-10)
        assert_allclose(analysis.gradient[name].ravel()[1], compute_corridor_gradient(p, not_p), rtol=1e-9)


@pytest.mark.parametrize("algorithm", [A2C, PPO, REINFORCE])
def test_analysis_is_independent_snapshot(algorithm):
    settings = {A2C: {}, PPO: {"n_steps": 64, "n_epochs": 1}, REINFORCE: {}}[algorithm]
    model = algorithm("MlpPolicy", CORRIDOR, seed=0, **settings)
    if algorithm is not REINFORCE:
        model.learn(10)
    p = model.policy.get_distribution(torch.zeros(1)).distribution.probs[0, 1].item()
    before = model.policy.parameters_to_vector(), model.policy.training
    analysis = analyze(model, model.get_env())
    assert (model.policy.parameters_to_vector() == before[0]).all()
    assert model.policy.training == before[1]
    assert_allclose([analysis.value, exact_return(model, CORRIDOR)], compute_corridor_value(p), rtol=1e-6)
    randomize_parameters(model.policy, 0)
    assert_allclose(analysis.gradient["action_net.bias"][1], compute_corridor_gradient(p), rtol=1e-6)


def test_float32_extractor_with_dropout():
    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 4)
            self.weight, self.dropout = torch.nn.Parameter(torch.ones(1, 4)), torch.nn.Dropout(0.5)

        def forward(self, observations):
            return self.dropout(observations.float() @ self.weight)

    policy = create_policy(
        ActorCriticPolicy, gym.make(CORRIDOR), features_extractor_class=Extractor, net_arch=[]
    )
    analysis = analyze(randomize_parameters(policy, 0), CORRIDOR)
    p = (policy.action_net(policy.features_extractor.weight).softmax(1))[0, 1].item()
    assert_allclose(analysis.gradient["action_net.bias"][1], compute_corridor_gradient(p), rtol=1e-5)


def test_value_based_agents_are_epsilon_greedy():
    q_learning, ucb = QLearning("LinearPolicy", CORRIDOR, epsilon=0.1), UCB("LinearPolicy", CORRIDOR)
    dqn = DQN("MlpPolicy", CORRIDOR, buffer_size=1, policy_kwargs={"net_arch": []})
    dqn.exploration_rate = 0.1
    with torch.no_grad():
        q_learning.policy.theta[0, 1] = ucb.policy.theta[0, 1] = 1
        dqn.q_net.q_net[0].bias[:] = torch.tensor([9.0, 0.0])
    for model, value in [(q_learning, -44.21), (q_learning.policy, -44.21), (dqn, -82.11), (ucb, -np.inf)]:
        analysis = analyze(model, CORRIDOR)
        assert_allclose(analysis.value, value, atol=0.005)
        with pytest.raises(ValueError, match="no policy gradient"):
            _ = analysis.gradient


def test_mismatched_or_non_finite_model_is_rejected():
    policy = create_policy(LinearPolicy, gym.make(CORRIDOR))
    with pytest.raises(ValueError, match=r"model.observation_space.*Discrete\(16\), not Discrete\(1\)"):
        analyze(policy, "FrozenLake-v1")
    policy.theta.data[0, 1] = np.nan
    with pytest.raises(ValueError, match=r"theta\[0, 1\] must be finite"):
        analyze(policy, CORRIDOR)
