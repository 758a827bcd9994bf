"""Plots of J over the policies of a small problem, with learning paths or a search's population."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.theory.analysis import Analysis, analyze, compute_policy_value
from pg_agents.theory.arguments import EnvLike, resolve_mdp, validate_objective
from pg_agents.theory.best import best_policy
from pg_agents.theory.exact.process import DiscountedMDP
from pg_agents.theory.paths import LearningPath
from pg_agents.theory.plots.contours import GRID_POINTS, draw_contours, evaluate_grid
from pg_agents.theory.plots.figures import (
    AxesLike,
    add_legend,
    create_figure,
    get_figure,
    validate_axes,
)
from pg_agents.theory.policies.softmax import compute_softmax
from pg_envs import checks
lazy from pg_agents.theory.plots.populations import record_populations

CURVE_POINTS = 200
MARKERS_PER_PATH = 21
MAX_PANELS = 36


class _Track(NamedTuple):
    """A learning path in the plot's coordinates."""

    label: str
    steps: np.ndarray
    points: np.ndarray


def plot_policy_landscape(
    env: EnvLike,
    paths: Mapping[str, LearningPath] | None = None,
    gamma: float = 1.0,
    horizon: int | None = None,
    *,
    observations: Sequence[int] | None = None,
    ax: AxesLike | None = None,
) -> Figure:
    """Plot J against the policy, with learning paths over it.

    The policy must have one or two free probabilities: those of every valid action but the first, in each of
    `observations`.

    Args:
        paths: The results of `learning_path` or `exact_ascent`, by label.
        observations: By default, all in which the agent acts. Any others keep the best policy.
        ax: The axes to draw on. With one free probability, a second `Axes` shows the paths against time.
    """
    gamma, horizon = validate_objective(gamma, horizon)
    process = DiscountedMDP(resolve_mdp(env), gamma)
    rows, columns, first_actions = _select_free_probabilities(process, observations)
    best = best_policy(process.mdp, gamma, horizon)

    def compute_value(point: np.ndarray) -> float:
        table = best.probabilities.copy()
        table[rows, columns] = point
        table[rows, first_actions] = 0
        table[rows, first_actions] = 1 - table[rows].sum(axis=1)
        return _compute_finite_value(process, table.clip(0), horizon) if table.min() > -1e-9 else np.nan

    labels = [f"π(action {a} | observation {o})" for o, a in zip(rows, columns, strict=True)]
    tracks = [
        _Track(label, path.steps, path.probabilities[:, rows, columns])
        for label, path in (paths or {}).items()
    ]
    panel_count = 2 if len(rows) == 1 and tracks else 1
    if ax is None:
        axes = create_figure(7, 6).subplots(panel_count, sharex=True, squeeze=False).ravel().tolist()
    else:
        axes = validate_axes(ax, panel_count)
    entries = (_draw_curve if len(rows) == 1 else _draw_map)(axes, compute_value, labels, tracks)
    x, y = [*best.probabilities[rows, columns], best.value][:2]
    size = 4.7 * mpl.rcParams["lines.markersize"] ** 2
    star = axes[0].scatter(x, y, size, "gold", marker="*", edgecolors="black", zorder=5, clip_on=False)
    add_legend(axes[0], [*entries, (star, "best")])
    return get_figure(axes[0])


def plot_search(
    model: BaseAlgorithm,
    env: EnvLike,
    gamma: float = 1.0,
    horizon: int | None = None,
    *,
    timesteps: int,
    panels: int = 6,
    ax: AxesLike | None = None,
) -> Figure:
    """Train a search agent whose policy has two parameters, and plot its generations over J.

    Args:
        panels: The number of generations to show.
        ax: The axes to draw on, one for each generation, in place of `panels`. A single one shows the last.
    """
    timesteps = checks.validate_integer("timesteps", timesteps, 1)
    given_axes = None if ax is None else validate_axes(ax, MAX_PANELS)
    panels = len(given_axes) if given_axes else checks.validate_integer("panels", panels, 1, MAX_PANELS)
    if not hasattr(model, "population"):
        raise ValueError(f"model must be a search agent, with a population, not {type(model).__name__}")
    start = analyze(model, env, gamma, horizon)
    if start.policy.parameters.size != 2:
        raise ValueError(f"model's policy must have 2 parameters, not {start.policy.parameters.size:,}")
    populations = record_populations(model, timesteps)
    if not populations:
        raise ValueError(f"timesteps must be enough for one generation, not {timesteps:,}")
    generations = _select_generations(len(populations), panels)

    def compute_value(theta: np.ndarray) -> float:
        probabilities = start.policy.replace_parameters(theta).probabilities
        return _compute_finite_value(start.process, probabilities, start.horizon)

    candidates = np.concatenate([populations[generation] for generation in generations])
    margin = 0.1 * np.ptp(candidates, axis=0) + 0.2
    xs, ys = np.linspace(candidates.min(axis=0) - margin, candidates.max(axis=0) + margin, GRID_POINTS).T
    values = evaluate_grid(compute_value, xs, ys)
    centers = np.array([population.mean(axis=0) for population in populations])
    all_axes = given_axes or _create_panels(len(generations))
    for axes, generation in zip(all_axes, generations, strict=False):
        contours = draw_contours(axes, xs, ys, values)
        axes.plot(*centers[: generation + 1].T, color="C1")
        x, y = populations[generation].T
        size = 0.45 * mpl.rcParams["lines.markersize"] ** 2
        axes.scatter(x, y, size, color="C3", edgecolors="white", linewidths=0.5, zorder=3)
        axes.set(
            title=f"Generation {generation + 1}", xlabel="θ₀", ylabel="θ₁", xlim=xs[[0, -1]], ylim=ys[[0, -1]]
        )
        if given_axes is None:
            axes.label_outer()
    all_axes[0].figure.colorbar(contours, ax=all_axes, label="J", format="%.4g")
    return get_figure(all_axes[0])


def _select_generations(generation_count: int, panels: int) -> np.ndarray:
    """Space the generations geometrically where possible, because the population moves most at first."""
    if panels == 1:
        return np.array([generation_count - 1])
    generations = np.unique(np.geomspace(1, generation_count, panels).round().astype(int) - 1)
    if len(generations) < panels:
        return np.unique(np.linspace(0, generation_count - 1, panels).round().astype(int))
    return generations


def _create_panels(count: int) -> list[Axes]:
    n_columns = min(3, count)
    n_rows = math.ceil(count / n_columns)
    figure = create_figure(3 * n_columns + 1, 2.8 * n_rows)
    return [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]


def _select_free_probabilities(
    process: DiscountedMDP, observations: Sequence[int] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each free probability's observation and action, and that observation's first valid action."""
    mdp = process.mdp
    uniform = compute_softmax(np.zeros(mdp.policy_shape), mdp.action_masks)
    if observations is None:
        visits = process.sum_by_observation(Analysis(process, uniform, None).visitation)
        observations = np.flatnonzero(visits).tolist()
    selected = {checks.validate_integer("observations", o, 0, mdp.n_observations - 1) for o in observations}
    is_free = (uniform > 0) & np.isin(np.arange(mdp.n_observations), list(selected))[:, None]
    first_actions = is_free.argmax(axis=1)
    is_free[np.arange(mdp.n_observations), first_actions] = False
    rows, columns = np.nonzero(is_free)
    if len(rows) not in (1, 2):
        raise ValueError(
            f"observations must leave 1 or 2 probabilities free, not {len(rows):,}: "
            f"{len(selected):,} observations of {mdp.n_actions:,} actions each"
        )
    return rows, columns, first_actions[rows]


def _draw_curve(
    axes: list[Axes], compute_value: Callable[[Any], float], labels: list[str], tracks: list[_Track]
) -> list[tuple[Artist, str]]:
    """Paths overlap on the curve, so a second panel, if there is one, plots them against time."""
    probabilities = np.linspace(0, 1, CURVE_POINTS + 1)
    values = np.array([compute_value(p) for p in probabilities])
    axes[0].plot(probabilities, values, color=mpl.rcParams["text.color"])
    low, high = np.nanquantile(values, [0.06, 1])
    if high > low:
        axes[0].set_ylim(low - 0.05 * (high - low), high + 0.08 * (high - low))
    entries: list[tuple[Artist, str]] = []
    for index, (label, steps, points) in enumerate(tracks):
        marked = points[np.unique(np.linspace(0, len(points) - 1, MARKERS_PER_PATH).astype(int))]
        (markers,) = axes[0].plot(
            marked[:, 0], list(map(compute_value, marked)), "o", color=f"C{index}", alpha=0.8
        )
        entries.append((markers, label))
        for time_axes in axes[1:]:
            time_axes.plot(points[:, 0], steps / max(1, steps[-1]), color=f"C{index}")
            time_axes.set(ylabel="Progress", xlim=(0, 1), ylim=(1, 0))
    axes[0].set(ylabel="J", xlim=(0, 1))
    axes[-1].set_xlabel(labels[0])
    return entries


def _draw_map(
    all_axes: list[Axes], compute_value: Callable[[Any], float], labels: list[str], tracks: list[_Track]
) -> list[tuple[Artist, str]]:
    (axes,) = all_axes
    grid = np.linspace(0, 1, GRID_POINTS + 1)
    contours = draw_contours(axes, grid, grid, evaluate_grid(compute_value, grid, grid))
    axes.figure.colorbar(contours, ax=axes, label="J", format="%.4g")
    entries: list[tuple[Artist, str]] = []
    for label, _, points in tracks:
        (line,) = axes.plot(*points.T, clip_on=False)
        axes.plot(*points[-1], "o", color=line.get_color(), markeredgecolor="white", clip_on=False, zorder=6)
        entries.append((line, label))
    axes.set(xlabel=labels[0], ylabel=labels[1])
    return entries


def _compute_finite_value(process: DiscountedMDP, probabilities: np.ndarray, horizon: int | None) -> float:
    """Return J, or NaN, which is not drawn, if J is not finite."""
    value = compute_policy_value(process, probabilities, horizon)
    return value if np.isfinite(value) else np.nan
