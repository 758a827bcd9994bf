"""The base classes of update rules."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np

from pg_agents.engine.diagnostics import NullDiagnostics
from pg_agents.engine.start_groups import GroupedStarts
from pg_agents.policies.compiled.approximators import NullApproximator
from pg_agents.policies.protocols import Actor, Critic, Trainable
from pg_agents.policies.state import Stateful

NO_DIAGNOSTICS = NullDiagnostics()


class Rule[ActorType: Trainable = Actor, CriticType: Trainable = Critic](Stateful):
    """How an agent acts and learns. One rule serves every mode, so its methods must be compilable.

    A vector step calls `act` for each env, then `learn` for each env in index order, then `end_step`.
    States and actions are rows: flat arrays, with a `Discrete` value at index 0. The engine reuses them,
    so a rule must copy those that it keeps.
    """

    uses_repeated_starts = False  # whether `repeats_start` can be true
    start_groups: tuple[GroupedStarts, ...] = ()  # if set, the generators that each env's resets use
    # If true, the engine calls `train_on_rollout`, reads schedules only at the end of a rollout, and rounds
    # `total_timesteps` up to a whole rollout, as SB3 does.
    trains_on_rollouts = False
    unscales_actions = False  # whether `act` itself maps a squashing policy's actions to the env's bounds
    needs_infos = False  # whether the model's `record_infos` must be called at every step that Python takes
    thread_count = 1  # above 1, compiled mode runs that many rules from `select_envs` concurrently

    def __init__(self, actor: ActorType, critic: CriticType | None = None) -> None:
        self.actor = actor
        self.critic = cast(CriticType, NullApproximator()) if critic is None else critic
        self.diagnostics = NO_DIAGNOSTICS  # the engine replaces it while a logger needs values
        # The engine collects and zeroes these two counters between calls.
        self.updates = 0
        self.rollouts = 0  # add 1 to end a rollout
        self.paused = False  # set it to have `resume` called after this vector step

    def act(
        self: Rule[Actor, Any], env: int, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Write the action of `env` into `action`."""
        self.actor.sample(state, action, rng)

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
        """Learn from one transition. At the end of an episode, `next_state` is its terminal observation."""
        raise NotImplementedError

    def end_step(self) -> None:
        """Called after `learn` has been called for every env."""

    def train_on_rollout(self, rng: np.random.Generator) -> None:
        """With `trains_on_rollouts`, called after the callbacks' `on_rollout_end`, as SB3's `train` is."""

    def update(self: Rule[Actor, Any]) -> None:
        """Apply the accumulated gradients."""
        self.diagnostics.before_update(self.actor)
        self.critic.apply()
        self.actor.apply()
        self.diagnostics.after_update(self.actor)
        self.updates += 1

    def prefetch_outputs(self, states: np.ndarray, count: int) -> None:
        """Hint that `states` are about to be evaluated, so that they can share one forward pass."""
        self.actor.prefetch_outputs(states, count)

    def invalidate_cache(self) -> None:
        """Invalidate cached outputs: the parameters may have been modified externally."""
        self.actor.invalidate_cache()
        self.critic.invalidate_cache()

    def repeats_start(self) -> bool:
        """Whether the next episode should have the same initial state as the current one."""
        return False

    # The methods below are never compiled.

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        """Take the current values of the model's schedules. Extend it for further hyperparameters."""
        self.actor.set_learning_rate(values["learning_rate"])
        self.critic.set_learning_rate(values.get("value_learning_rate", values["learning_rate"]))
        if "ent_coef" in values:
            cast(Actor, self.actor).entropy_weight = values["ent_coef"]

    def is_current(self) -> bool:
        """Whether the rule can continue from the policy's current parameters. If not, it is rebuilt."""
        return True

    def select_envs(self, envs: Sequence[int]) -> Rule:
        """A rule for one thread, to which these envs are 0, 1 and so on. It must neither pause nor train."""
        raise NotImplementedError

    def merge_threads(self, rules: Sequence[Rule]) -> None:
        """Take over the counters of the rules from `select_envs`, which have taken equally many steps."""
        self.updates += sum(rule.updates for rule in rules)
        self.rollouts += rules[0].rollouts
        for rule in rules:
            rule.updates = rule.rollouts = 0

    def resume(self) -> None:
        """Do the work for which the rule set `paused`, such as growing a buffer."""


class StepRule(Rule):
    """A rule that bootstraps: it updates after each transition, or after `n_steps` vector steps."""

    lasting: ClassVar[tuple[str, ...]] = ("steps",)
    episodic: ClassVar[tuple[str, ...]] = ("discounts",)

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        n_envs: int,
        gamma: float,
        discount_updates: bool,
        n_steps: int | None,
    ) -> None:
        super().__init__(actor, critic)
        self.gamma = gamma
        self.update_discount = gamma if discount_updates else 1.0
        self.discounts = np.ones(n_envs)  # the book's I, for each env
        self.n_steps = n_steps or 0
        self.steps = 0

    def end_transition(self, env: int, ended: bool) -> None:
        """Advance the discount of `env`, and update unless transitions are batched by `n_steps`."""
        self.discounts[env] = 1.0 if ended else self.discounts[env] * self.update_discount
        if self.n_steps == 0:
            self.update()

    def end_step(self) -> None:
        self.steps += 1
        if self.steps >= self.n_steps:
            if self.n_steps > 0:
                self.update()
            self.steps = 0
            self.rollouts += 1

    def prefetch_outputs(self, states: np.ndarray, count: int) -> None:
        self.actor.prefetch_outputs(states, count)
        self.critic.prefetch_outputs(states, count)
