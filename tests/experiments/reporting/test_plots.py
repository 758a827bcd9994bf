from pathlib import Path

import matplotlib as mpl
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from synthetic_results import build_results

from pg_agents.experiments.storage.records import AgentMetadata

LONG_LABEL = "REINFORCE with baseline (learning_rate=0.00195, value_learning_rate=0.0156)"
RETURNS = {"a": [10, 20, 30, 40, 50], LONG_LABEL: [-1000, 0, 100, 200, 500]}
SWEEPS = {
    label: {"family": LONG_LABEL, "parameters": {"x": value}}
    for label, value in zip(RETURNS, "$_", strict=True)
}
PLOT_METHODS = ["plot", "plot_study", "plot_aggregate", "plot_profiles"]


def get_texts(artist):
    return [text.get_text() for text in artist.findobj(Text)]


def test_plot_draws_mean_curve_and_marks_agent_without_results():
    figure = build_results({"A": {"a": [4, 8, 12], "b": [None] * 3}}).plot("plot.png", dpi=50)
    assert list(figure.axes[0].lines[0].get_ydata()) == [2, 4, 6, 8]
    assert "no results" in get_texts(figure)
    with Image.open("plot.png") as image:
        assert image.width == 50 * figure.get_figwidth()
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_plot_against_seconds_with_smoothing():
    line = build_results({"A": {"a": [4]}}).plot(metric="return", x="seconds", smoothing=2).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[1, 1], [2, 1.5], [3, 2.5], [4, 3.5]]


def test_plot_has_one_panel_for_each_env():
    figure = build_results({"A": RETURNS, "$B": RETURNS}).plot("plot.svg", metric="entropy")
    assert [axes.get_title() for axes in figure.axes] == ["A", "$B"]


def test_legend_names_implementations():
    metadata = {"ppo": AgentMetadata("", "", "SB3"), "pg-ppo": AgentMetadata("", "", "pg-agents")}
    [legend] = build_results({"A": {"ppo": [1], "pg-ppo": [2]}}, metadata).plot().legends
    assert {"ppo [SB3]", "pg-ppo"} <= set(get_texts(legend))


@pytest.mark.parametrize("method", PLOT_METHODS)
def test_plot_draws_only_on_given_axes(method):
    figure = Figure(figsize=(9, 3))
    other_axes, axes = figure.subplots(1, 2)
    assert getattr(build_results({"A": RETURNS}, sweeps=SWEEPS), method)(ax=axes) is figure
    assert axes.lines and not other_axes.lines
    assert (len(figure.axes), figure.legends, figure.get_suptitle(), figure.get_figheight()) == (2, [], "", 3)


def test_plot_follows_rc_params():
    style = {
        "axes.prop_cycle": mpl.cycler(color=["red", "green"]),
        "lines.linewidth": 4,
        "figure.figsize": (7, 5),
        "figure.dpi": 72,
    }
    with mpl.rc_context(style):
        figure = build_results({"A": RETURNS}).plot(metric="entropy")
    assert [(line.get_color(), line.get_linewidth()) for line in figure.axes[0].lines] == [
        ("red", 4),
        ("green", 4),
    ]
    assert (*figure.get_size_inches(), figure.dpi) == (7, 5, 72)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", PLOT_METHODS)
def test_large_font_stays_inside_figure(method):
    with mpl.rc_context({"font.size": 18}):
        figure = getattr(build_results({"A": RETURNS}, sweeps=SWEEPS), method)()
        figure.draw_without_rendering()
        bounds = figure.get_tightbbox(
            bbox_extra_artists=[
                *figure.legends,
                *figure.texts,
                *(label for axes in figure.axes for label in (axes.xaxis.label, axes.yaxis.label)),
            ]
        )
    assert 0 <= bounds.x0 < bounds.x1 <= figure.get_figwidth()
    assert 0 <= bounds.y0 < bounds.y1 <= figure.get_figheight()


def write_font(path, character):
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "glyph"])
    builder.setupCharacterMap({ord(character): "glyph"})
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in (".notdef", "glyph")})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "glyph": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Test Han", "styleName": "Regular", "psName": "TestHan"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


@pytest.mark.filterwarnings("error")  # matplotlib warns about each glyph that it draws as a box
def test_label_uses_installed_font_with_its_characters(monkeypatch):
    character = "\U0002b740"  # a rare Chinese character, which other installed fonts are unlikely to have
    path = str(Path("han.ttf").absolute())
    write_font(path, character)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    figure = build_results({f"env {character}": {f"agent {character}": [1, 2]}}).plot("plot.png")
    texts = [text for text in figure.findobj(Text) if character in text.get_text() and text.get_visible()]
    assert len(texts) == 3  # the title, the legend and the tick label
    assert all(len(text.get_fontfamily()) == 2 for text in texts)
