import gymnasium as gym
import numpy as np
import pytest
from matplotlib import cycler, rc_context
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from theory.oracles import compute_corridor_value

from pg_agents import REINFORCE, GeneticSearch
from pg_agents.theory import (
    exact_ascent,
    plot_estimator_spread,
    plot_gae_tradeoff,
    plot_policy_landscape,
    plot_reward_shift,
    plot_search,
)

CORRIDOR = "ShortCorridor-v0"


def test_landscape_curve_and_path():
    path = exact_ascent([[0.95, 0.05]], CORRIDOR, learning_rate=0.002, steps=50)
    top, bottom = plot_policy_landscape(CORRIDOR, {"exact": path}).axes
    curve, marks = top.lines[0].get_xydata(), top.lines[1].get_xydata()
    assert np.isnan(curve[[0, -1], 1]).all()
    for points in (curve[1:-1], marks):
        assert_allclose(points[:, 1], compute_corridor_value(points[:, 0]))
    assert_allclose(bottom.lines[0].get_xdata(), path.probabilities[:, 0, 1])


def test_landscape_of_three_arms_is_simplex():
    env = gym.make("GaussianBandit-v0", means=[0, 3, 1])
    contours, star = plot_policy_landscape(env).axes[0].collections
    assert_allclose(star.get_offsets(), [[1, 0]])
    assert_allclose([contours.zmin, contours.zmax], [0, 3], atol=1e-9)
    corners = np.vstack([path.vertices for path in contours.get_paths()])
    assert corners.sum(axis=1).max() < 1 + 1e-9


def test_landscape_requires_at_most_two_probabilities():
    with pytest.raises(ValueError, match="observations must leave 1 or 2 probabilities free, not 3"):
        plot_policy_landscape("AliasedGridworld-v0")
    p, values = plot_policy_landscape("AliasedGridworld-v0", observations=[1]).axes[0].lines[0].get_data()
    assert_allclose(values[1:-1], -1 / (p * (1 - p))[1:-1])


def test_spread_is_projected_on_gradient():
    names = ["td_error", "group_normalised"]
    (axes,) = plot_estimator_spread([[0.5, 0.5]], CORRIDOR, estimators=names).axes
    _, truth, means = axes.lines
    assert [label.get_text() for label in axes.get_yticklabels()] == names
    assert_allclose(truth.get_xdata(), np.sqrt(8))
    assert_allclose(means.get_xdata()[0], np.sqrt(8), rtol=0.02)
    assert means.get_xdata()[1] < 1


def test_baselines_are_invariant_to_reward_shift():
    env = gym.make("GaussianBandit-v0", means=[1, -1])
    plain, *baselines = plot_reward_shift([[0.5, 0.5]], env, shifts=[-4, 0, 8]).axes[0].lines
    assert_allclose(plain.get_ydata(), (1 + np.array([-4, 0, 8]) ** 2) / 4, rtol=0.05)
    assert_allclose([line.get_ydata() for line in baselines], 1 / 4, rtol=0.05)


def test_search_plot_shows_generations():
    model = GeneticSearch("LinearPolicy", CORRIDOR, population_size=10, seed=0)
    *panels, _ = plot_search(model, CORRIDOR, timesteps=50_000, panels=3).axes
    populations = [axes.collections[-1].get_offsets() for axes in panels]
    assert [panels[i].get_title() for i in (0, -1)] == ["Generation 1", f"Generation {model.generation}"]
    assert np.shape(populations) == (3, 10, 2)
    assert not np.allclose(populations[0], populations[-1])
    assert_allclose(panels[0].collections[0].zmax, -6 - 4 * np.sqrt(2), rtol=0.02)


def test_search_plot_rejects_invalid_models():
    with pytest.raises(ValueError, match=r"search agent.*REINFORCE"):
        plot_search(REINFORCE("LinearPolicy", CORRIDOR), CORRIDOR, timesteps=100)
    with pytest.raises(ValueError, match="enough for one generation, not 5"):
        plot_search(GeneticSearch("LinearPolicy", CORRIDOR), CORRIDOR, timesteps=5)
    with pytest.raises(ValueError, match="2 parameters, not 64"):
        plot_search(GeneticSearch("LinearPolicy", "FrozenLake-v1"), "FrozenLake-v1", timesteps=100)


LABEL = r"_$\frac{a$ a long label of a user"


def plot_corridor_paths(**options):
    path = exact_ascent([[0.95, 0.05]], CORRIDOR, learning_rate=0.002, steps=5)
    return plot_policy_landscape(CORRIDOR, {LABEL: path, "second": path, "third": path}, **options)


def plot_plateau_path(**options):
    path = exact_ascent(np.full((2, 2), 0.5), "Plateau-v0", 0.9, learning_rate=0.1, steps=5)
    return plot_policy_landscape("Plateau-v0", {LABEL: path}, 0.9, **options)


SMALL_REPORT = {
    "episodes": 24,
    "estimators": ["reward_to_go"],
    "custom": {LABEL: lambda episode: episode.rewards},
}
PLOTS = {
    "curve": plot_corridor_paths,
    "map": plot_plateau_path,
    "search": lambda **options: plot_search(
        GeneticSearch("LinearPolicy", CORRIDOR, seed=0), CORRIDOR, timesteps=50_000, **options
    ),
    "spread": lambda **options: plot_estimator_spread([[0.5, 0.5]], CORRIDOR, **SMALL_REPORT, **options),
    "shift": lambda **options: plot_reward_shift(
        [[0.5, 0.5]], CORRIDOR, shifts=[0, 1], **SMALL_REPORT, **options
    ),
    "gae": lambda **options: plot_gae_tradeoff([[0.5, 0.5]], CORRIDOR, **options),
}


@pytest.fixture(params=PLOTS)
def plot(request, monkeypatch):
    monkeypatch.setattr("pg_agents.theory.landscapes.GRID_POINTS", 6)
    return PLOTS[request.param]


def test_plot_draws_on_given_axes(plot):
    figure = Figure()
    unused, axes = figure.subplots(1, 2)
    assert plot(ax=axes) is figure
    assert axes.has_data() and axes.get_xlabel() and not unused.has_data() and not figure.legends
    with pytest.raises(ValueError, match="ax must be a matplotlib Axes"):
        plot(ax=figure)


@pytest.mark.filterwarnings("error")
def test_plot_is_not_clipped_at_large_font_size(plot):
    with rc_context({"font.size": 18}):
        figure = plot()
        figure.draw_without_rendering()
        bounds = figure.get_tightbbox()
    assert figure.axes[0].yaxis.label.get_fontsize() == 18
    assert (bounds.min >= 0).all() and (bounds.max <= figure.get_size_inches()).all()


def test_plot_follows_rc_params_and_shows_labels_literally():
    settings = {
        "figure.figsize": (9, 5),
        "lines.linewidth": 4,
        "axes.prop_cycle": cycler(color=["red", "blue"]),
    }
    with rc_context(settings):
        figure = plot_plateau_path()
    axes = figure.axes[0]
    assert figure.get_size_inches().tolist() == [9, 5]
    assert (axes.lines[0].get_color(), axes.lines[0].get_linewidth()) == ("red", 4)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [LABEL, "best"]
