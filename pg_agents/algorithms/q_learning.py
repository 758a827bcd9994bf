"""Q-learning (Sutton & Barto, §6.5), which on a bandit is the action-value method of §2.2-2.6."""

from collections.abc import Mapping
from typing import Any, ClassVar, Final, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule

from pg_agents.algorithms.agent import Agent, Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule, StepRule
from pg_agents.policies.action_values import GreedyPolicy
from pg_agents.policies.compiled.kernels import find_max
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.protocols import Actor, Critic
from pg_envs import checks

SAMPLE_AVERAGE: Final = "sample_average"


class QLearningRule(StepRule):
    """q(S,A) += α (R + γ max_a q(S′,a) − q(S,A)). With `uses_sample_average`, α is 1 / N(S,A).

    `counts` is N, or empty where the observations are not Discrete.
    """

    lasting = ("counts",)

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        n_envs: int,
        gamma: float,
        counts: np.ndarray,
        uses_sample_average: bool,
    ) -> None:
        super().__init__(actor, critic, n_envs, gamma, discount_updates=False, n_steps=None)
        self.counts = counts
        self.uses_sample_average = uses_sample_average
        self.action_values = np.zeros(counts.shape[1])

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
            target += self.gamma * find_max(self.action_values, 0, len(self.action_values))
        self.critic.action_values(state, self.action_values)
        error = target - self.action_values[action[0]]
        if len(self.counts):
            self.counts[np.int64(state[0]), action[0]] += 1
            if self.uses_sample_average:
                error /= self.counts[np.int64(state[0]), action[0]]
        self.critic.ascend_action(state, action[0], error)
        self.update()

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        super().set_hyperparameters(values)
        if "epsilon" in values:
            self.actor.set_epsilon(values["epsilon"])


class ActionValueAgent(Agent):
    """An agent with only a critic: `policy.theta` holds q."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"LinearPolicy": GreedyPolicy}
    policy_substitutes: ClassVar[dict[type, str]] = {LinearPolicy: "LinearPolicy"}
    needs_discrete_actions = True
    logs_diagnostics = False

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate | Literal["sample_average"] = SAMPLE_AVERAGE,
        *,
        initial_value: float = 0.0,
        **common: Any,
    ) -> None:
        self.initial_value = initial_value
        super().__init__(policy, env, learning_rate, **common)  # type: ignore[arg-type]

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.initial_value = checks.validate_float("initial_value", self.initial_value)
        if self.ent_coef:
            raise ValueError(f"ent_coef must be 0 for {type(self).__name__}, not {self.ent_coef}")
        if self.learning_rate == SAMPLE_AVERAGE:
            self._require_tabular(f"learning_rate={SAMPLE_AVERAGE!r}")

    def _require_tabular(self, feature: str) -> None:
        if not isinstance(self.policy_observation_space, spaces.Discrete):
            raise ValueError(f"{feature} needs a Discrete observation_space, not {self.observation_space}")
        if self.policy_kwargs.get("features") is not None:
            raise ValueError(f"{feature} counts the visits to each observation, so features must be None")

    def _get_policy_defaults(self) -> dict[str, Any]:
        return {**super()._get_policy_defaults(), "initial_value": self.initial_value}

    def _get_learning_rate_settings(self) -> tuple[Any, Any]:
        rate = 1.0 if self.learning_rate == SAMPLE_AVERAGE else self.learning_rate
        return rate, rate

    def _create_visit_counts(self) -> np.ndarray:
        """N(s,a), with no rows unless the observations are Discrete."""
        space = self.policy_observation_space
        state_count = int(space.n) if isinstance(space, spaces.Discrete) else 0
        return np.zeros((state_count, spaces.flatdim(self.policy_action_space)), np.int64)


class QLearning(ActionValueAgent):
    """ε-greedy Q-learning with `"LinearPolicy"`. It also takes the arguments of `Agent`.

    Args:
        learning_rate: A number, a schedule, or `"sample_average"`.
        epsilon: The probability of a uniformly random action: a number, or a function of the progress
            remaining. Prediction uses its latest value.
        initial_value: The initial value of every q. An optimistic one causes exploration.
    """

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate | Literal["sample_average"] = 0.1,
        *,
        epsilon: float | Schedule = 0.1,
        **common: Any,
    ) -> None:
        self.epsilon = epsilon
        super().__init__(policy, env, learning_rate, **common)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "epsilon" and "policy" in vars(self):  # prediction must not wait for the next `learn`
            self._set_policy_epsilon(value)
        super().__setattr__(name, value)

    def evaluate_schedules(self) -> dict[str, float]:
        values = super().evaluate_schedules()
        self._set_policy_epsilon(values["epsilon"])
        return values

    def _set_policy_epsilon(self, epsilon: float | Schedule) -> None:
        policy, value = self.get_eager_policy(), self._evaluate_epsilon(epsilon)
        if policy.epsilon != value:
            policy.epsilon = value
            self._predictor.invalidate_cache()

    def _evaluate_epsilon(self, epsilon: float | Schedule) -> float:
        value = epsilon(self._current_progress_remaining) if callable(epsilon) else epsilon
        return checks.validate_float("epsilon", value, 0, 1)

    def _get_schedules(self) -> dict[str, float | Schedule]:
        return super()._get_schedules() | {"epsilon": self.epsilon}

    def _get_policy_defaults(self) -> dict[str, Any]:
        return {**super()._get_policy_defaults(), "epsilon": self._evaluate_epsilon(self.epsilon)}

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        actor, critic = parts.actor(every_step=True), parts.critic(every_step=True)
        counts, uses_sample_average = self._create_visit_counts(), self.learning_rate == SAMPLE_AVERAGE
        return QLearningRule(actor, critic, parts.n_envs, self.gamma, counts, uses_sample_average)
