"""The torch side of the linear policies: export, and ε-greedy probabilities."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from pg_agents import LinearPolicy
from pg_agents.policies.action_values import ActionValueLinearPolicy, GreedyPolicy

FEATURES = np.random.default_rng(0).normal(size=(4, 3, 5))


class GreedyActionModule(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observations):
        return self.policy(observations, deterministic=True)[0]


@pytest.mark.parametrize(
    ("policy_class", "settings"),
    [
        (GreedyPolicy, {"epsilon": 1.0}),
        (GreedyPolicy, {"features": FEATURES}),
        (LinearPolicy, {"features": FEATURES, "value_features": FEATURES[:, 0]}),
        (ActionValueLinearPolicy, {}),
    ],
)
def test_exported_policy_returns_greedy_actions(policy_class, settings):
    policy = policy_class(spaces.Discrete(4), spaces.Discrete(3), lambda _: 0, **settings)
    theta = np.random.default_rng(1).normal(size=policy.theta.shape)
    policy.theta.data.copy_(torch.tensor(theta))
    program = torch.export.export(GreedyActionModule(policy), (torch.zeros(4, dtype=torch.int64),))
    preferences = FEATURES @ theta if "features" in settings else theta
    assert program.module()(torch.arange(4)).tolist() == preferences.argmax(axis=1).tolist()


def test_epsilon_greedy_shares_ties_equally():
    policy = GreedyPolicy(spaces.Discrete(2), spaces.Discrete(3), lambda _: 0, epsilon=0.3)
    policy.theta.data.copy_(torch.tensor([[1.0, 0.0, 1.0], [0.0, 2.0, 1.0]]))
    expected = [[0.45, 0.1, 0.45], [0.1, 0.8, 0.1]]
    np.testing.assert_allclose(policy.probabilities(np.arange(2)), expected)
    np.testing.assert_allclose(policy.get_distribution(torch.arange(2)).distribution.probs, expected)
    np.testing.assert_allclose(policy.predict_values(torch.arange(2)).detach(), [[0.9], [1.7]])
