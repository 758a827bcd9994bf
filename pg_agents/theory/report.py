"""The bias and variance of policy gradient estimators."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pg_agents.theory.arguments import EnvLike, ModelLike, read_common_mdp, resolve_envs
from pg_agents.theory.estimators.context import EstimatorContext
from pg_agents.theory.estimators.finite_context import FiniteContext
from pg_agents.theory.estimators.moments import GradientMoments, compute_cosines
from pg_agents.theory.estimators.settings import EstimatorSettings
from pg_agents.theory.exact.gae_moments import compute_gae_moments
from pg_envs import checks
from pg_envs.tables import finite_mdp
lazy from pg_agents.theory.estimators.registry import (
    StepWeightFunction,
    create_estimators,
    validate_estimator_names,
)
lazy from pg_agents.theory.estimators.sampled_context import SampledContext

DEFAULT_TRACE_DECAYS = tuple(step / 20 for step in range(21))
MAX_GAE_ENTRIES = 10**7
MAX_GAE_FLOPS = 10**10


def estimator_report(
    model: ModelLike,
    env: EnvLike,
    gamma: float = 1.0,
    episodes: int | None = None,
    seed: int = 0,
    *,
    estimators: Sequence[str] | None = None,
    custom: Mapping[str, StepWeightFunction] | None = None,
    horizon: int | None = None,
    critic: str | ArrayLike = "auto",
    batch_size: int = 8,
    trace_decay: float | Sequence[float] = 0.9,
    reward_shift: float = 0.0,
    reference_episodes: int | None = None,
) -> pd.DataFrame:
    """Compare gradient estimators with the true gradient, on the same episodes of a fixed policy.

    Each row is an estimator. `bias` (a root mean square), `variance` and `mse` are those of one episode's
    estimate, averaged over the actor's parameters. `cosine` is between the mean estimate and the true
    gradient, and `batch_cosine` is the mean over batches. Each has its standard error in a column `*_se`.

    On a finite MDP the true gradient is exact. On any other env it is estimated from further episodes: the
    report is then headed "sampled reference", and the column `reference_se` has its standard error.

    Args:
        model: As for `analyze`. It must have a policy gradient.
        env: An environment or its id.
        gamma: The discount.
        episodes: How many to sample, rounded up to whole batches. The default is 100,000 on a finite MDP,
            and otherwise enough for about 100,000 steps.
        seed: The seed of those episodes.
        estimators: Names from `ESTIMATORS`. The default is all that apply.
        custom: Further rows: functions from a `SampledEpisode` to the weight of each step's ∇ln π.
        horizon: The step at which episodes, and J, stop. The default is the env's time limit, or else 1,000.
        critic: On a finite MDP: `"exact"` (the default); `"observation"`, its best fit by a function of the
            observation; or an array of state values. Otherwise: `"fitted"` (the default), a regression on
            separate episodes; or `"model"`, the model's own critic.
        batch_size: The number of episodes in a group of the leave-one-out and group-normalized estimators.
        trace_decay: GAE's λ. A sequence gives a row such as `gae(0.5)` for each value.
        reward_shift: A constant to add to every reward.
        reference_episodes: The number of episodes for a sampled reference. The default is 5 × `episodes`.
    """
    settings = EstimatorSettings(
        gamma,
        episodes,
        seed,
        horizon=horizon,
        critic=critic,
        batch_size=batch_size,
        trace_decay=trace_decay,
        reward_shift=reward_shift,
        reference_episodes=reference_episodes,
    )
    validate_estimator_names(estimators, custom)
    context = create_context(model, env, settings)
    selected = create_estimators(context, estimators, custom)
    moments = {
        name: GradientMoments(context.gradient, context.n_parameters, context.n_batches, settings.batch_size)
        for name in selected
    }
    for name, estimates in context.generate_estimates(selected):
        moments[name].add_estimates(estimates)
    rows = [each.summarize(context.gradient_se) for each in moments.values()]
    report = pd.DataFrame(rows, pd.Index(moments, name="estimator"))
    if not context.has_exact_gradient:
        report["reference_se"] = context.gradient_se
        report.columns.name = "sampled reference"
    report.attrs = context.get_metadata()
    return report


def gae_report(
    model: ModelLike,
    env: EnvLike,
    gamma: float = 1.0,
    *,
    trace_decay: float | Sequence[float] = DEFAULT_TRACE_DECAYS,
    critic: str | ArrayLike = "observation",
    horizon: int | None = None,
    batch_size: int = 1,
) -> pd.DataFrame:
    """Compute the exact bias and variance of GAE(λ) on a finite MDP, with no sampling.

    Each row is a value of λ. The columns `bias`, `variance`, `mse` and `cosine` and the other arguments are
    those of `estimator_report`.

    Args:
        trace_decay: The values of λ. The default runs from 0 to 1 in steps of 0.05.
        critic: `"observation"`, `"exact"` or an array of state values. An exact critic gives no bias.
        batch_size: `variance` and `mse` are those of the mean of this many episodes.
    """
    batch_size = checks.validate_integer("batch_size", batch_size, 1)
    settings = EstimatorSettings(gamma, horizon=horizon, critic=critic, batch_size=2, trace_decay=trace_decay)
    envs = resolve_envs(env)
    context = FiniteContext(model, envs[0], read_common_mdp(envs), settings)
    mdp, trace_decays = context.mdp, np.array(settings.trace_decays)
    entries = len(mdp.rewards) * len(trace_decays) * len(context.gradient)
    if entries > MAX_GAE_ENTRIES or entries * context.horizon > MAX_GAE_FLOPS:
        raise ValueError(
            f"The exact variance is too costly for {len(mdp.rewards):,} outcomes, "
            f"{len(trace_decays)} values of trace_decay and horizon={context.horizon}. "
            "Use estimator_report(trace_decay=[...]), which samples."
        )
    means, second_moments = compute_gae_moments(
        mdp,
        settings.gamma,
        trace_decays,
        context.probabilities[mdp.observations],
        context.compute_state_scores(),
        context.values,
        context.compute_reward_variances(),
    )
    squared_bias = np.square(means - context.gradient).sum(axis=1) / context.n_parameters
    variance = (second_moments - np.square(means).sum(axis=1)).clip(0) / (context.n_parameters * batch_size)
    columns = {"bias": np.sqrt(squared_bias), "variance": variance, "mse": squared_bias + variance}
    columns["cosine"] = compute_cosines(means, context.gradient)
    return pd.DataFrame(columns, pd.Index(trace_decays, name="trace_decay"))


def create_context(model: ModelLike, env: EnvLike, settings: EstimatorSettings) -> EstimatorContext:
    """Create the exact context if `env` is a finite MDP, and otherwise the sampled one."""
    envs = resolve_envs(env)
    try:
        mdp = finite_mdp(envs[0])
    except ValueError as error:
        return SampledContext(model, envs[0], settings, str(error))
    return FiniteContext(model, envs[0], read_common_mdp(envs) if len(envs) > 1 else mdp, settings)
