"""REINFORCE: the Monte Carlo policy gradient (Sutton & Barto, §13.3)."""

from typing import Any, ClassVar

import numpy as np

from pg_agents.algorithms.agent import Agent, Auto, Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.engine.episode import MAX_STEPS, Episode, EpisodeRule
from pg_agents.engine.episode_batch import EpisodeBatch, EpisodeBatchRule, standardize_values
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule
from pg_agents.policies.compiled.approximators import NullApproximator
from pg_agents.policies.protocols import Actor, Critic
from pg_agents.policies.state import State, select_prefix
from pg_envs import checks
from pg_envs.compilable import ConstantInt

# The default `episodes_per_update` where an advantage is relative to the other episodes of its batch.
RELATIVE_BATCH_SIZE = 8


class Reinforce(EpisodeRule):
    """θ += α γ^t G_t ∇ln π(A_t|S_t), for each step of a finished episode in order (eq. 13.8).

    With `episodes_per_update`, the terms of that many episodes are summed at one θ. To subtract a baseline,
    override `advantage`.
    """

    lasting: ClassVar[tuple[str, ...]] = ("batched",)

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
        super().__init__(actor, critic, episodes)
        self.gamma = gamma
        self.update_discount = gamma if discount_updates and reward_to_go else 1.0
        self.reward_to_go = reward_to_go
        self.episodes_per_update = episodes_per_update or 0
        self.sums_episodes = ConstantInt(self.episodes_per_update > 0)
        self.batched = 0  # the episodes whose terms are in the accumulated gradient

    def learn_from_episode(self, episode: Episode) -> None:
        """The pseudocode of §13.3."""
        self.compute_returns(episode)  # G_t
        self.begin(episode)
        discount = 1.0  # γ^t
        for t in range(episode.length):
            self.prefetch_policy(episode.states, t, episode.length)
            state, action = episode.states[t], episode.actions[t]
            advantage = self.advantage(state, episode.returns[t])
            self.actor.ascend(state, action, advantage, discount)  # γ^t G_t ∇ln π(A_t|S_t)
            if not self.sums_episodes:
                self.update()  # θ += α times that
            discount *= self.update_discount
        self.batched += 1
        if not self.sums_episodes or self.batched >= self.episodes_per_update:
            if self.sums_episodes:
                self.update()
            self.batched = 0
            self.rollouts += 1

    def compute_returns(self, episode: Episode) -> None:
        episode.compute_returns(self.gamma, self.reward_to_go)

    def begin(self, episode: Episode) -> None:
        """A hook for baselines, called once the episode's returns are known and before `advantage`."""

    def advantage(self, state: np.ndarray, sampled_return: float) -> float:
        """G_t, minus any baseline."""
        return sampled_return


class BatchReinforce(EpisodeBatchRule):
    """θ += α Σ γ^t A_t ∇ln π(A_t|S_t) over a stored batch, for advantages that depend on the whole batch.

    Args:
        estimator: Supplies the approximators, and the advantages before they are adjusted.
        min_steps: The fewest steps in a batch. The fewest episodes is the estimator's `episodes_per_update`.
        leave_one_out: Subtract from an episode's advantages the mean G_0 of the other episodes.
        normalize_advantage: Standardize the advantages over the batch's steps.
    """

    def __init__(
        self,
        estimator: Reinforce,
        min_steps: int = 0,
        leave_one_out: bool = False,
        normalize_advantage: bool = False,
    ) -> None:
        super().__init__(
            estimator.actor,
            estimator.critic,
            estimator.episodes,
            estimator.episodes_per_update,
            min_steps,
            estimator.update_discount,
        )
        self.estimator = estimator
        self.has_critic = not isinstance(estimator.critic, NullApproximator)
        self.leave_one_out = leave_one_out
        self.normalize_advantage = normalize_advantage

    def learn_from_batch(self, batch: EpisodeBatch) -> None:
        self.accumulate_policy_gradient(batch)
        self.update()

    def accumulate_policy_gradient(self, batch: EpisodeBatch) -> None:
        if self.leave_one_out:
            self.subtract_leave_one_out_baselines(batch)
        if self.normalize_advantage:
            standardize_values(batch.advantages, batch.length)
        for i in range(batch.length):
            self.prefetch_policy(batch.states, i, batch.length)
            self.actor.ascend(batch.states[i], batch.actions[i], batch.advantages[i], batch.discounts[i])

    def compute_advantages(self, episode: Episode) -> None:
        self.estimator.compute_returns(episode)
        self.estimator.begin(episode)
        for t in range(episode.length):
            advantage = self.estimator.advantage(episode.states[t], episode.returns[t])
            if self.has_critic:
                self.diagnostics.record_value_error(episode.returns[t] - advantage, advantage)
            episode.returns[t] = advantage

    def subtract_leave_one_out_baselines(self, batch: EpisodeBatch) -> None:
        return_sum = 0.0
        for episode in range(batch.episode_count):
            return_sum += batch.advantages[batch.offsets[episode]]
        for episode in range(batch.episode_count):
            start = batch.offsets[episode]
            baseline = (return_sum - batch.advantages[start]) / (batch.episode_count - 1)
            for i in range(start, batch.offsets[episode + 1]):
                batch.advantages[i] -= baseline

    def get_state(self, episodic: bool) -> State:
        # The estimator's keys have no prefix, so that a model can switch between this rule and that one.
        batch_state = {f"batch/{name}": array for name, array in self.batch.get_state(episodic).items()}
        return self.estimator.get_state(episodic) | batch_state

    def set_state(self, state: State) -> None:
        self.estimator.set_state(state)
        self.batch.set_state(select_prefix(state, "batch/"))
        # Version 0.1.0 saved a leave-one-out batch as separate episodes.
        while steps := select_prefix(state, f"held/{self.batch.episode_count}/"):
            episode = Episode(self.batch.observation_codec, self.batch.action_codec)
            episode.set_state(steps)
            self.estimator.compute_returns(episode)
            self.batch.reserve_space(episode.length)
            self.batch.append(episode, self.update_discount)


class REINFORCE(Agent):
    """The Monte Carlo policy gradient. It also takes the arguments of `Agent`.

    Args:
        reward_to_go: Weight step t by γ^t G_t. If false, weight every step by G_0.
        episodes_per_update: How many episodes to sum at one θ. None is the book's rule, an update for
            each time step, and the default with `LinearPolicy`.
        steps_per_update: Sum whole episodes until they have at least this many steps. If
            `episodes_per_update` is given too, a batch meets both minimums.
        normalize_advantage: Standardize the advantages over the steps of each batch.
    """

    linear_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 2**-13, "episodes_per_update": None}
    network_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 2e-3, "episodes_per_update": 4}

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = "auto",
        *,
        reward_to_go: bool = True,
        episodes_per_update: int | Auto | None = "auto",
        steps_per_update: int | None = None,
        normalize_advantage: bool = False,
        **common: Any,
    ) -> None:
        self.reward_to_go = reward_to_go
        self.episodes_per_update: Any = episodes_per_update  # "auto" until `_validate_settings` runs
        self.steps_per_update = steps_per_update
        self.normalize_advantage = normalize_advantage
        super().__init__(policy, env, learning_rate, **common)

    def _validate_settings(self) -> None:
        self.reward_to_go = checks.validate_bool("reward_to_go", self.reward_to_go)
        self.normalize_advantage = checks.validate_bool("normalize_advantage", self.normalize_advantage)
        is_auto = isinstance(self.episodes_per_update, str) and self.episodes_per_update == "auto"
        if self.steps_per_update is not None:
            self.steps_per_update = checks.validate_integer(
                "steps_per_update", self.steps_per_update, 1, MAX_STEPS
            )
            if is_auto:
                self.episodes_per_update = 1
        super()._validate_settings()
        if self.episodes_per_update is not None:
            self.episodes_per_update = checks.validate_integer(
                "episodes_per_update", self.episodes_per_update, 1, 10**9
            )
        elif is_auto and self.normalize_advantage:
            # Standardizing one episode would erase how its return compares with those of others.
            self.episodes_per_update = RELATIVE_BATCH_SIZE

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        return self._build(Reinforce, parts)

    def _build(
        self,
        rule_class: type[Reinforce],
        parts: ApproximatorFactory,
        critic: bool = False,
        leave_one_out: bool = False,
        **rule_settings: float,
    ) -> Rule:
        """Build `rule_class` from the model's settings, inside a `BatchReinforce` if they need one."""
        stores_batch = leave_one_out or self._needs_stored_batch()
        episodes_per_update = self.episodes_per_update or (1 if stores_batch else None)
        every_step = episodes_per_update is None
        rule = rule_class(
            self._create_actor(parts, every_step),
            parts.critic(every_step) if critic else None,
            create_episodes(parts),
            self.gamma,
            self.discount_updates,
            self.reward_to_go,
            episodes_per_update,
            **rule_settings,
        )
        return self._create_batch_rule(rule, leave_one_out) if stores_batch else rule

    def _needs_stored_batch(self) -> bool:
        return self.normalize_advantage or self.steps_per_update is not None

    def _create_actor(self, parts: ApproximatorFactory, every_step: bool) -> Actor:
        return parts.actor(every_step)

    def _create_batch_rule(self, estimator: Reinforce, leave_one_out: bool) -> Rule:
        return BatchReinforce(estimator, self.steps_per_update or 0, leave_one_out, self.normalize_advantage)


def create_episodes(parts: ApproximatorFactory) -> list[Episode]:
    """An empty buffer for each env."""
    return [Episode(parts.observation_codec, parts.action_codec) for _ in range(parts.n_envs)]
