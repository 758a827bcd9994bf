"""The gradient bandit (Sutton & Barto, §2.8)."""

from typing import Any

import numpy as np

from pg_agents.algorithms.agent import Agent, Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.reinforce import create_episodes
from pg_agents.algorithms.reinforce_baseline import MeanBaseline
from pg_agents.engine.episode import Episode
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule
from pg_agents.policies.protocols import Actor
from pg_envs import checks
from pg_envs.compilable import ConstantInt


class GradientBanditRule(MeanBaseline):
    """H(a) += α (R − B)(1[a = A] − π(a)) (eq. 2.12).

    For a softmax over the preferences H, 1[a = A] − π(a) is ∇ln π(A). So this is REINFORCE with the mean
    baseline on a one-step episode, and longer episodes are passed to that rule.
    """

    def __init__(
        self, actor: Actor, episodes: list[Episode], gamma: float, discount_updates: bool, uses_baseline: bool
    ) -> None:
        super().__init__(actor, None, episodes, gamma, discount_updates)
        self.uses_baseline = ConstantInt(uses_baseline)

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
        if (terminated or truncated) and self.episodes[env].length == 0:
            if self.uses_baseline:
                self.update_baseline(reward)  # B, the mean of the previous rewards
            self.actor.ascend(state, action, reward - self.baseline, 1.0)  # (R − B) ∇ln π(A)
            self.update()  # H += α times that
            self.rollouts += 1
        else:
            self.store_transition(env, state, action, reward, next_state, terminated, truncated)

    def begin(self, episode: Episode) -> None:
        if self.uses_baseline:
            self.update_baseline(episode.returns[0])


class GradientBandit(Agent):
    """The gradient bandit algorithm. It also takes the arguments of `Agent`.

    On episodes of more than one step, it is REINFORCE with the mean baseline.

    Args:
        baseline: Whether B is the mean of the previous rewards, or 0.
    """

    needs_discrete_actions = True

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = 0.1,
        *,
        baseline: bool = True,
        **common: Any,
    ) -> None:
        self.baseline = baseline
        super().__init__(policy, env, learning_rate, **common)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.baseline = checks.validate_bool("baseline", self.baseline)

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        actor, episodes = parts.actor(every_step=True), create_episodes(parts)
        return GradientBanditRule(actor, episodes, self.gamma, self.discount_updates, self.baseline)
