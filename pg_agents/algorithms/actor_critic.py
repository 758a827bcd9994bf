"""Actor-critic: one-step, with eligibility traces, and for average reward (Sutton & Barto, §13.5-13.6)."""

from typing import Any, ClassVar

import numpy as np

from pg_agents.algorithms.agent import Agent, Auto, Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule, StepRule
from pg_agents.policies.protocols import Actor, Critic
from pg_envs import checks


class OneStepActorCritic(StepRule):
    """δ = R − R̄ + γ v(S′) − v(S);  w += α_w δ ∇v(S);  θ += α I δ ∇ln π(A|S).

    R̄ stays 0 unless `reward_rate` is set, and then R̄ += α_R δ.
    """

    lasting = ("steps", "average_reward")

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        n_envs: int,
        gamma: float,
        discount_updates: bool,
        n_steps: int | None,
        reward_rate: float = 0.0,
    ) -> None:
        super().__init__(actor, critic, n_envs, gamma, discount_updates, n_steps)
        self.reward_rate = reward_rate
        self.average_reward = 0.0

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
        next_value = 0.0 if terminated else self.critic.value(next_state)
        value = self.critic.value(state)
        delta = reward - self.average_reward + self.gamma * next_value - value
        self.diagnostics.record_value_error(value, delta)
        self.average_reward += self.reward_rate * delta
        self.critic.ascend(state, delta)
        self.actor.ascend(state, action, delta, self.discounts[env])
        self.end_transition(env, terminated or truncated)  # applies both updates, then I ← γI


class TracedActorCritic(OneStepActorCritic):
    """z_w ← γλ z_w + ∇v(S);  z_θ ← γλ z_θ + I ∇ln π(A|S);  w += α_w δ z_w;  θ += α δ z_θ."""

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        n_envs: int,
        gamma: float,
        discount_updates: bool,
        n_steps: int | None,
        reward_rate: float = 0.0,
        *,
        trace_decay: float,
    ) -> None:
        super().__init__(actor, critic, n_envs, gamma, discount_updates, n_steps, reward_rate)
        self.decay = gamma * trace_decay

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
        next_value = 0.0 if terminated else self.critic.value(next_state)
        value = self.critic.value(state)
        delta = reward - self.average_reward + self.gamma * next_value - value
        self.diagnostics.record_value_error(value, delta)
        self.average_reward += self.reward_rate * delta
        self.critic.trace(env, self.decay, state)
        self.actor.trace(env, self.decay, state, action, self.discounts[env])
        self.critic.ascend_trace(env, delta)
        self.actor.ascend_trace(env, delta)
        if terminated or truncated:
            self.critic.clear_trace(env)
            self.actor.clear_trace(env)
        self.end_transition(env, terminated or truncated)  # applies both updates, then I ← γI


class StepAgent(Agent):
    """An agent whose rule is a `StepRule`."""

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = "auto",
        *,
        n_steps: int | Auto | None = "auto",
        **common: Any,
    ) -> None:
        self.n_steps: Any = n_steps  # "auto" until `_validate_settings` runs
        super().__init__(policy, env, learning_rate, **common)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        if self.n_steps is not None:
            self.n_steps = checks.validate_integer("n_steps", self.n_steps, 1, 10**9)


class ActorCritic(StepAgent):
    """Actor-critic. It also takes the arguments of `Agent`.

    Args:
        trace_decay: λ, for the actor and the critic. 0 is the one-step rule.
        average_reward: Maximize the reward per step of a continuing problem. `gamma` is then unused.
        reward_learning_rate: The step size of the average reward's estimate.
        n_steps: How many steps of each env to sum at one θ. None is the book's rule, an update for each
            transition, and the default with `LinearPolicy`.
    """

    linear_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 2**-9,
        "value_learning_rate": 2**-6,
        "n_steps": None,
    }
    network_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 3e-4,
        "value_learning_rate": 3e-3,
        "n_steps": 32,
    }

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = "auto",
        *,
        trace_decay: float = 0.0,
        average_reward: bool = False,
        reward_learning_rate: float = 0.01,
        **common: Any,
    ) -> None:
        self.trace_decay = trace_decay
        self.average_reward = average_reward
        self.reward_learning_rate = reward_learning_rate
        super().__init__(policy, env, learning_rate, **common)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.trace_decay = checks.validate_float("trace_decay", self.trace_decay, 0, 1)
        self.average_reward = checks.validate_bool("average_reward", self.average_reward)
        self.reward_learning_rate = checks.validate_float(
            "reward_learning_rate", self.reward_learning_rate, 0, 1
        )

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        every_step, traces = self.n_steps is None, self.trace_decay > 0
        gamma, reward_rate = (1.0, self.reward_learning_rate) if self.average_reward else (self.gamma, 0.0)
        actor, critic = parts.actor(every_step, traces), parts.critic(every_step, traces)
        settings = actor, critic, parts.n_envs, gamma, self.discount_updates, self.n_steps
        if traces:
            return TracedActorCritic(*settings, trace_decay=self.trace_decay, reward_rate=reward_rate)
        return OneStepActorCritic(*settings, reward_rate=reward_rate)
