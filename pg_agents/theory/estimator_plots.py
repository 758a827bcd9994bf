"""Plots of the spread, bias and variance of gradient estimators."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Unpack

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pg_agents.theory.arguments import EnvLike, ModelLike
from pg_agents.theory.estimators.settings import EstimatorOptions, EstimatorSettings
from pg_agents.theory.plots.figures import (
    add_legend,
    get_figure,
    resolve_axes,
    show_literally,
)
from pg_agents.theory.report import DEFAULT_TRACE_DECAYS, create_context, estimator_report, gae_report
from pg_envs import checks
lazy from pg_agents.theory.estimators.registry import StepWeightFunction, create_estimators

MAX_PLOTTED_EPISODES = 10**7
# Each interval's coverage, line width relative to `lines.linewidth`, and opacity.
INTERVALS = ((0.9, 1.3, 1.0), (0.5, 6.0, 0.4))


def plot_estimator_spread(
    model: ModelLike,
    env: EnvLike,
    gamma: float = 1.0,
    episodes: int | None = None,
    seed: int = 0,
    *,
    estimators: Sequence[str] | None = None,
    custom: Mapping[str, StepWeightFunction] | None = None,
    ax: Axes | None = None,
    **settings: Unpack[EstimatorOptions],
) -> Figure:
    """Plot the distribution of each estimator's batch means, projected on the true gradient.

    `ax` is the axes to draw on. The other arguments are those of `estimator_report`.
    """
    if episodes is not None:
        checks.validate_integer("episodes", episodes, 1, MAX_PLOTTED_EPISODES)
    context = create_context(model, env, EstimatorSettings(gamma, episodes, seed, **settings))
    norm = float(np.linalg.norm(context.gradient))
    if norm == 0:
        raise ValueError("model's true gradient is 0, so there is no direction to project the estimates on")
    selected = create_estimators(context, estimators, custom)
    axes = resolve_axes(ax, 7.5, 1.6 + 0.35 * len(selected))
    projections: dict[str, list[np.ndarray]] = {name: [] for name in selected}
    for name, estimates in context.generate_estimates(selected):
        projections[name].append(estimates @ context.gradient / norm)
    samples = np.array([np.concatenate(parts) for parts in projections.values()])

    foreground, line_width = mpl.rcParams["text.color"], mpl.rcParams["lines.linewidth"]
    reference = "true gradient" if context.has_exact_gradient else "sampled gradient"
    axes.axvline(0, color=foreground, linewidth=0.5 * line_width, linestyle=":")
    entries: list[tuple[Artist, str]] = [(axes.axvline(norm, color="C3"), reference)]
    rows = np.arange(len(samples))
    for coverage, width, alpha in INTERVALS:
        low, high = np.quantile(samples, [(1 - coverage) / 2, (1 + coverage) / 2], axis=1)
        lines = axes.hlines(rows, low, high, "C0", linewidth=width * line_width, alpha=alpha, zorder=1)
        entries.append((lines, f"{coverage:.0%} of batches"))
    entries.append((axes.plot(samples.mean(axis=1), rows, ".", color=foreground)[0], "mean"))
    axes.set_yticks(rows, list(selected))
    show_literally(axes.get_yticklabels())
    axes.set_xlabel(f"Mean of {context.settings.batch_size} episodes,\nalong the {reference}")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    add_legend(axes, entries)
    return get_figure(axes)


def plot_reward_shift(
    model: ModelLike,
    env: EnvLike,
    gamma: float = 1.0,
    episodes: int = 20_000,
    seed: int = 0,
    *,
    shifts: Sequence[float] = tuple(range(-10, 11)),
    estimators: Sequence[str] = ("reward_to_go", "mean_baseline", "optimal_baseline"),
    custom: Mapping[str, StepWeightFunction] | None = None,
    ax: Axes | None = None,
    **settings: Unpack[EstimatorOptions],
) -> Figure:
    """Plot each estimator's variance against a constant, from `shifts`, that is added to every reward.

    `ax` is the axes to draw on. The other arguments are those of `estimator_report`.
    """
    constants = np.sort(checks.validate_array("shifts", shifts, (None,)))
    if "reward_shift" in settings:
        raise ValueError("reward_shift must not be given, because shifts sets it")
    axes = resolve_axes(ax, 6.5, 4.4)
    reports = []
    for constant in constants:
        settings["reward_shift"] = constant
        reports.append(
            estimator_report(
                model, env, gamma, episodes, seed, estimators=estimators, custom=custom, **settings
            )
        )
    entries = []
    for name, style in zip(reports[0].index, cycle(["-", "-", "--", ":"])):
        variances, errors = np.array([report.loc[name, ["variance", "variance_se"]] for report in reports]).T
        (line,) = axes.plot(constants, variances, style)
        band = variances - 2 * errors, variances + 2 * errors
        axes.fill_between(constants, *band, color=line.get_color(), alpha=0.2)
        entries.append((line, name))
    if all(report["variance"].min() > 1e-20 for report in reports):
        axes.set_yscale("log")
    axes.set(xlabel="Constant added to every reward", ylabel="Variance")
    add_legend(axes, entries)
    return get_figure(axes)


def plot_gae_tradeoff(
    model: ModelLike,
    env: EnvLike,
    gamma: float = 1.0,
    *,
    trace_decay: Sequence[float] = DEFAULT_TRACE_DECAYS,
    critic: str | ArrayLike = "observation",
    horizon: int | None = None,
    batch_size: int = 8,
    ax: Axes | None = None,
) -> Figure:
    """Plot the exact squared bias, variance and mean squared error of GAE against λ.

    `ax` is the axes to draw on. The other arguments are those of `gae_report`.
    """
    axes = resolve_axes(ax, 6.5, 4.4)
    report = gae_report(
        model, env, gamma, trace_decay=trace_decay, critic=critic, horizon=horizon, batch_size=batch_size
    ).sort_index()
    curves = {"bias²": report["bias"] ** 2, "variance": report["variance"], "MSE": report["mse"]}
    entries = [(axes.plot(report.index, values)[0], label) for label, values in curves.items()]
    axes.plot(report["mse"].idxmin(), report["mse"].min(), "o", color=entries[-1][0].get_color())
    axes.set(xlabel="λ", ylabel=f"Error with {batch_size:,} episodes", ylim=(0, None))
    add_legend(axes, entries)
    return get_figure(axes)
