"""The gradient estimators, by name. Most replay the sampled episodes through an agent's own update rule."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from pg_agents.algorithms.actor_critic import OneStepActorCritic, TracedActorCritic
from pg_agents.algorithms.all_actions import AllActionsRule
from pg_agents.algorithms.reinforce import BatchReinforce, Reinforce
from pg_agents.algorithms.reinforce_baseline import MeanBaseline, ValueBaseline
from pg_agents.engine.episode import Episode
from pg_agents.engine.episode_batch import NORMALIZATION_EPSILON
from pg_agents.engine.rule import Rule, StepRule
from pg_agents.jit.program import Program
from pg_agents.policies.row_codecs import create_codec
from pg_agents.theory.estimators.context import Estimator, EstimatorContext
from pg_agents.theory.estimators.episodes import ROW_WIDTH, TIME, WEIGHT_INDEX, SampledEpisode
from pg_agents.theory.estimators.recording import FrozenCritic, RecordingActor, ReplayLoop
from pg_envs import checks

type StepWeightFunction = Callable[[SampledEpisode], ArrayLike]


def _create_reinforce_rule(
    context: EstimatorContext, rule: type[Reinforce], critic: str | None = None, **options: bool
) -> Reinforce:
    actor, frozen_critic = _create_approximators(context, critic)
    episodes, settings = [_allocate_episode(context)], context.settings
    return rule(
        actor, frozen_critic, episodes, settings.gamma, episodes_per_update=settings.batch_size, **options
    )


def _create_monte_carlo(
    context: EstimatorContext, rule: type[Reinforce], critic: str | None = None, **options: bool
) -> Estimator:
    return _create_replay(context, _create_reinforce_rule(context, rule, critic, **options))


def _create_leave_one_out(context: EstimatorContext) -> Estimator:
    rule = BatchReinforce(_create_reinforce_rule(context, Reinforce), leave_one_out=True)
    rule.batch.reserve_space(context.settings.batch_size * context.horizon)
    return _create_replay(context, rule)


def _create_bootstrapped(
    context: EstimatorContext, rule: Callable[..., StepRule], critic: str = "values", **options: float
) -> Estimator:
    n_envs, discount_updates, n_steps = 1, True, None
    approximators = _create_approximators(context, critic)
    instance = rule(*approximators, n_envs, context.settings.gamma, discount_updates, n_steps, **options)
    return _create_replay(context, instance)


def _create_gae(context: EstimatorContext, index: int = 0) -> Estimator:
    """Summed over an episode at one θ, eligibility traces give GAE's estimate."""
    return _create_bootstrapped(context, TracedActorCritic, trace_decay=context.settings.trace_decays[index])


def _create_all_actions(context: EstimatorContext) -> Estimator:
    return _create_bootstrapped(context, AllActionsRule, "action_values", n_actions=context.weights.shape[1])


def _create_group_normalized(context: EstimatorContext, shares_start: bool = False) -> Estimator:
    """Weight every step by its episode's G_0, standardized within the batch."""

    def accumulate_weights() -> None:
        buffer, bounds = context.buffer, context.buffer.find_episode_bounds()
        discounted = (
            context.settings.gamma ** buffer.rows[: buffer.length, TIME] * buffer.rewards[: buffer.length]
        )
        returns = np.add.reduceat(discounted, bounds[:-1]).reshape(-1, context.settings.batch_size)
        deviations = returns.std(axis=1, ddof=1, keepdims=True) + NORMALIZATION_EPSILON
        advantages = (returns - returns.mean(axis=1, keepdims=True)) / deviations
        _add_step_weights(context, np.repeat(advantages, np.diff(bounds)))

    return Estimator(accumulate_weights, shares_start and context.has_random_start)


ESTIMATORS: dict[str, Callable[[EstimatorContext], Estimator]] = {
    "whole_return": partial(_create_monte_carlo, rule=Reinforce, reward_to_go=False),
    "reward_to_go": partial(_create_monte_carlo, rule=Reinforce),
    "no_discount": partial(_create_monte_carlo, rule=Reinforce, discount_updates=False),
    "mean_baseline": partial(_create_monte_carlo, rule=MeanBaseline),
    "value_baseline": partial(_create_monte_carlo, rule=ValueBaseline, critic="values"),
    "optimal_baseline": partial(_create_monte_carlo, rule=ValueBaseline, critic="optimal_baseline"),
    "leave_one_out": _create_leave_one_out,
    "group_normalised": _create_group_normalized,
    "grpo": partial(_create_group_normalized, shares_start=True),
    "td_error": partial(_create_bootstrapped, rule=OneStepActorCritic),
    "gae": _create_gae,
    "all_actions": _create_all_actions,
}


def validate_estimator_names(
    names: Sequence[str] | None, custom: Mapping[str, StepWeightFunction] | None
) -> list[str]:
    """Validate the arguments `estimators` and `custom`, and return the built-in names that they select."""
    custom = {} if custom is None else custom
    if not isinstance(custom, Mapping) or not all(map(callable, custom.values())):
        raise ValueError(f"custom must map names to functions, not {custom!r}")
    if duplicates := [name for name in custom if name in ESTIMATORS]:
        raise ValueError(f"custom must have new names, not {duplicates[0]!r}")
    selected = list(ESTIMATORS) if names is None else [names] if isinstance(names, str) else list(names)
    if not selected and not custom:
        raise ValueError(f"estimators must name at least one, not {names!r}")
    return [checks.validate_choice("estimators", name, ESTIMATORS) for name in selected]


def create_estimators(
    context: EstimatorContext, names: Sequence[str] | None, custom: Mapping[str, StepWeightFunction] | None
) -> dict[str, Estimator]:
    """Create the estimators that the arguments `estimators` and `custom` select."""
    estimators = {}
    for name in validate_estimator_names(names, custom):
        if reason := context.unavailable_estimators.get(name):
            if names is not None:
                raise ValueError(f"{name!r} {reason}")
            if context.has_exact_gradient:
                warnings.warn(f"{name!r} {reason}, so it is left out", stacklevel=3)
        elif name == "gae" and context.settings.sweeps_trace_decay:
            for index, trace_decay in enumerate(context.settings.trace_decays):
                estimators[f"gae({trace_decay:g})"] = _create_gae(context, index)
        else:
            estimators[name] = ESTIMATORS[name](context)
    return estimators | {name: _create_custom(context, name, each) for name, each in (custom or {}).items()}


def _create_custom(context: EstimatorContext, name: str, function: StepWeightFunction) -> Estimator:
    """Σ_t w_t ∇ln π(A_t|S_t), where `function` returns each episode's w."""

    def accumulate_weights() -> None:
        label = f"custom[{name!r}]'s result"
        weights = [
            checks.validate_array(label, function(context.get_episode(start, stop)), (stop - start,))
            for start, stop in pairwise(context.buffer.find_episode_bounds().tolist())
        ]
        _add_step_weights(context, np.concatenate(weights))

    return Estimator(accumulate_weights)


def _add_step_weights(context: EstimatorContext, weights: np.ndarray) -> None:
    rows, actions = context.buffer.rows[: len(weights)], context.buffer.actions[: len(weights), 0]
    np.add.at(
        context.weights.reshape(-1), rows[:, WEIGHT_INDEX] * context.weights.shape[1] + actions, weights
    )


def _create_approximators(context: EstimatorContext, critic: str | None) -> tuple[Any, Any]:
    actor = RecordingActor(context.probabilities, context.weights, context.horizon)
    return actor, None if critic is None else FrozenCritic(context.get_critic_table(critic))


def _create_replay(context: EstimatorContext, rule: Rule) -> Estimator:
    program = Program(ReplayLoop(rule, context.buffer))
    program.push()
    return Estimator(lambda: program.call(context.buffer.length))


def _allocate_episode(context: EstimatorContext) -> Episode:
    """Allocate more than the longest episode needs, so that the rule never pauses to grow the buffer."""
    row_codec = create_codec(spaces.MultiDiscrete([np.iinfo(np.int32).max] * ROW_WIDTH))
    return Episode(row_codec, create_codec(spaces.Discrete(context.weights.shape[1])), context.horizon + 1)
