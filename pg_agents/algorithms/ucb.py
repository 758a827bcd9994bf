"""Upper-confidence-bound action selection (Sutton & Barto, §2.7)."""

import math
from typing import Any, Literal

import numpy as np

from pg_agents.algorithms.agent import Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.q_learning import SAMPLE_AVERAGE, ActionValueAgent, QLearningRule
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule
from pg_agents.policies.action_masks import MASKED_OUTPUT
from pg_agents.policies.protocols import Actor, Critic
from pg_envs import checks


class UpperConfidenceBound(QLearningRule):
    """A = argmax_a q(a) + c √(ln t / N(a)) (eq. 2.10), after trying every action. Ties are broken at random.

    t and N count the visits to the current observation, this one included in t.
    """

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        n_envs: int,
        gamma: float,
        counts: np.ndarray,
        uses_sample_average: bool,
        c: float,
    ) -> None:
        super().__init__(actor, critic, n_envs, gamma, counts, uses_sample_average)
        self.c = c

    def act(self, env: int, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        counts, bounds = self.counts[state[0]], self.action_values
        self.critic.action_values(state, bounds)
        t = 1
        for a in range(len(counts)):
            t += counts[a]
        log_t = math.log(t)
        for a in range(len(counts)):
            if bounds[a] > MASKED_OUTPUT:
                bounds[a] += self.c * math.sqrt(log_t / counts[a]) if counts[a] > 0 else math.inf
        max_bound, tie_count = -math.inf, 0
        for a in range(len(counts)):
            if bounds[a] > max_bound:
                max_bound, tie_count, action[0] = bounds[a], 1, a
            elif bounds[a] == max_bound:
                tie_count += 1
                if rng.random() * tie_count < 1:
                    action[0] = a


class UCB(ActionValueAgent):
    """UCB with `"LinearPolicy"`, for `Discrete` spaces. It also takes the arguments of `Agent`.

    The bonus is for training: `predict` and `action_probabilities` are greedy.

    Args:
        c: The weight of the bonus.
    """

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate | Literal["sample_average"] = SAMPLE_AVERAGE,
        *,
        c: float = 2.0,
        **common: Any,
    ) -> None:
        self.c = c
        super().__init__(policy, env, learning_rate, **common)

    def _validate_settings(self) -> None:
        self._require_tabular("UCB")
        super()._validate_settings()
        self.c = checks.validate_float("c", self.c, 0)

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        actor, critic = parts.actor(every_step=True), parts.critic(every_step=True)
        counts, uses_sample_average = self._create_visit_counts(), self.learning_rate == SAMPLE_AVERAGE
        return UpperConfidenceBound(
            actor, critic, parts.n_envs, self.gamma, counts, uses_sample_average, self.c
        )
