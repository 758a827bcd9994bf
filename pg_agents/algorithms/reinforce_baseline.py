"""REINFORCE with a baseline (Sutton & Barto, §13.4): a value, a running mean, or the other episodes."""

import math
from typing import Any, ClassVar, cast

import numpy as np

from pg_agents.algorithms.agent import Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.reinforce import REINFORCE, RELATIVE_BATCH_SIZE, Reinforce
from pg_agents.engine.episode import Episode
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.protocols import Actor, Critic
from pg_envs import checks

MAX_LEAVE_ONE_OUT_EPISODES = 10_000


class ValueBaseline(Reinforce):
    """δ = G_t − v(S_t);  w += α_w δ ∇v(S_t);  θ += α γ^t δ ∇ln π(A_t|S_t)."""

    def advantage(self, state: np.ndarray, sampled_return: float) -> float:
        delta = sampled_return - self.critic.value(state)
        self.diagnostics.record_value_error(sampled_return - delta, delta)
        self.critic.ascend(state, delta)
        return delta

    def begin(self, episode: Episode) -> None:
        if self.sums_episodes:
            self.critic.prefetch_outputs(episode.states, episode.length)


class GeneralizedAdvantage(ValueBaseline):
    """GAE (Schulman et al. 2016): `ValueBaseline` with the λ-return G^λ_t in place of G_t.

    G^λ_t − v(S_t) = Σ_k (γλ)^k δ_(t+k), where δ_t = R_(t+1) + γ v(S_(t+1)) − v(S_t).
    """

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        episodes: list[Episode],
        gamma: float,
        discount_updates: bool = True,
        reward_to_go: bool = True,
        episodes_per_update: int | None = None,
        *,
        gae_lambda: float,
    ) -> None:
        super().__init__(actor, critic, episodes, gamma, discount_updates, reward_to_go, episodes_per_update)
        self.gae_lambda = gae_lambda

    def compute_returns(self, episode: Episode) -> None:
        """G^λ_t = R_(t+1) + γ ((1 − λ) v(S_(t+1)) + λ G^λ_(t+1)). A time limit bootstraps from v(S_T)."""
        self.critic.prefetch_outputs(episode.states, episode.length + episode.truncated)
        target = self.critic.value(episode.states[episode.length]) if episode.truncated else 0.0
        for t in range(episode.length - 1, -1, -1):
            episode.returns[t] = episode.rewards[t] + self.gamma * target
            value = self.critic.value(episode.states[t])
            target = value + self.gae_lambda * (episode.returns[t] - value)


class MeanBaseline(Reinforce):
    """θ += α γ^t (G_t − B) ∇ln π(A_t|S_t), where B is the mean G_0 of the previous episodes."""

    lasting = ("batched", "mean_return", "n_returns")

    def __init__(
        self,
        actor: Actor,
        critic: Critic | None,
        episodes: list[Episode],
        gamma: float,
        discount_updates: bool = True,
        reward_to_go: bool = True,
        episodes_per_update: int | None = None,
    ) -> None:
        super().__init__(actor, critic, episodes, gamma, discount_updates, reward_to_go, episodes_per_update)
        self.baseline = 0.0
        self.mean_return = 0.0
        self.n_returns = 0

    def advantage(self, state: np.ndarray, sampled_return: float) -> float:
        return sampled_return - self.baseline

    def begin(self, episode: Episode) -> None:
        self.update_baseline(episode.returns[0])

    def update_baseline(self, episode_return: float) -> None:
        """Set B for this episode, and add its return to the mean. The first episode's B is its own return."""
        self.baseline = self.mean_return if self.n_returns else episode_return
        self.n_returns += 1
        self.mean_return += (episode_return - self.mean_return) / self.n_returns


class REINFORCEBaseline(REINFORCE):
    """REINFORCE with a baseline. It also takes the arguments of `REINFORCE` and `Agent`.

    Args:
        baseline: `"value"`, a learned v(s); `"mean"`, the mean G_0 of the previous episodes; or
            `"leave_one_out"`, that of the batch's other episodes, with 8 episodes per update by default.
        gae_lambda: The λ of generalized advantage estimation, with `baseline="value"`. 1 is the Monte Carlo
            rule. Lower values bootstrap from the critic, at time limits too.
    """

    linear_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 2**-12,
        "value_learning_rate": 2**-6,
        "episodes_per_update": None,
    }
    network_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 2e-3,
        "value_learning_rate": 2e-2,
        "episodes_per_update": 2,
    }

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = "auto",
        *,
        baseline: str = "value",
        gae_lambda: float = 1.0,
        **common: Any,
    ) -> None:
        self.baseline = baseline
        self.gae_lambda = gae_lambda
        super().__init__(policy, env, learning_rate, **common)

    def _validate_settings(self) -> None:
        checks.validate_choice("baseline", self.baseline, ["value", "mean", "leave_one_out"])
        if self.baseline == "leave_one_out":
            episode_count = self.episodes_per_update
            if episode_count in ("auto", None):
                episode_count = RELATIVE_BATCH_SIZE if self.steps_per_update is None else 2
            self.episodes_per_update = checks.validate_integer(
                "episodes_per_update", episode_count, 2, MAX_LEAVE_ONE_OUT_EPISODES
            )
        has_auto_value_rate = isinstance(self.value_learning_rate, str)
        super()._validate_settings()
        if has_auto_value_rate:
            self.value_learning_rate = min(
                cast(float, self.value_learning_rate), self._get_max_auto_value_rate()
            )
        self.gae_lambda = checks.validate_float("gae_lambda", self.gae_lambda, 0, 1)
        if self.gae_lambda < 1 and not (self.baseline == "value" and self.reward_to_go):
            raise ValueError(
                f"gae_lambda={self.gae_lambda} needs baseline='value' and reward_to_go=True, "
                f"not baseline={self.baseline!r} and reward_to_go={self.reward_to_go}"
            )

    def _get_max_auto_value_rate(self) -> float:
        """SGD sums the batch, so a table diverges once the rate times a state's visit count exceeds 2."""
        if self.steps_per_update and issubclass(self.policy_class, LinearPolicy):
            return 0.5 / self.steps_per_update
        return math.inf

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        if self.baseline == "leave_one_out":
            return self._build(Reinforce, parts, leave_one_out=True)
        if self.baseline == "mean":
            return self._build(MeanBaseline, parts)
        if self.gae_lambda < 1:
            return self._build(GeneralizedAdvantage, parts, critic=True, gae_lambda=self.gae_lambda)
        return self._build(ValueBaseline, parts, critic=True)
