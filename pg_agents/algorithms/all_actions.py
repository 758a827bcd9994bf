"""The all-actions policy gradient (Sutton & Barto, eq. 13.7), with a critic learned by expected Sarsa."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy

from pg_agents.algorithms.actor_critic import StepAgent
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule, StepRule
from pg_agents.policies.action_values import ActionValueLinearPolicy, ActionValueMlpPolicy
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.protocols import Actor, Critic


class AllActionsRule(StepRule):
    """δ = R + γ Σ_a π(a|S′) q(S′,a) − q(S,A);  w += α_w δ ∇q(S,A);  θ += α I Σ_a q(S,a) ∇π(a|S)."""

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        n_envs: int,
        gamma: float,
        discount_updates: bool,
        n_steps: int | None,
        n_actions: int,
    ) -> None:
        super().__init__(actor, critic, n_envs, gamma, discount_updates, n_steps)
        self.action_values = np.zeros(n_actions)

    def learn(
        self,
        env: int,
        state: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        target = reward
        if not terminated:
            self.critic.action_values(next_state, self.action_values)
            target += self.gamma * self.actor.expectation(next_state, self.action_values)
        self.critic.action_values(state, self.action_values)
        value = self.action_values[action[0]]
        self.diagnostics.record_value_error(value, target - value)
        self.critic.ascend_action(state, action[0], target - value)
        self.actor.ascend_expectation(state, self.action_values, self.discounts[env])
        self.end_transition(env, terminated or truncated)


class AllActions(StepAgent):
    """The all-actions method, for `Discrete` actions. It also takes the arguments of `Agent`.

    Its policy is `"LinearPolicy"` or `"MlpPolicy"`, whose critic here has an output for each action.

    Args:
        n_steps: As for `ActorCritic`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "LinearPolicy": ActionValueLinearPolicy,
        "MlpPolicy": ActionValueMlpPolicy,
    }
    policy_substitutes: ClassVar[dict[type, str]] = {
        LinearPolicy: "LinearPolicy",
        ActorCriticPolicy: "MlpPolicy",
    }
    linear_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 2**-9,
        "value_learning_rate": 2**-6,
        "n_steps": None,
    }
    network_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 1e-4,
        "value_learning_rate": 3e-3,
        "n_steps": 32,
    }
    needs_discrete_actions = True

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        every_step = self.n_steps is None
        actor, critic = parts.actor(every_step), parts.critic(every_step)
        settings = actor, critic, parts.n_envs, self.gamma, self.discount_updates, self.n_steps
        return AllActionsRule(*settings, n_actions=spaces.flatdim(self.policy_action_space))
