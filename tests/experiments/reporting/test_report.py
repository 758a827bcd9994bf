import csv
import html
import re
from pathlib import Path

import pandas as pd
from synthetic_results import build_results

from pg_agents import Results, compare
from pg_agents.experiments import sweep

FIXTURE = Path(__file__).parents[2] / "fixtures" / "results-v1"
LABELS = ["<script>x</script>", "=1+1", "_hidden", r"$\bad{$", "../../up", "[red]a[/b]", 'a,"b" ε']


def test_labels_stay_text_everywhere(tmp_path):
    agents = dict.fromkeys(LABELS, "reinforce") | sweep("$^^$", "reinforce", gamma=[0.5, 1.0])
    results = compare(agents, "ShortCorridor-v0", seeds=1, episodes=3, out="a/b/out")

    assert {path.parent for path in tmp_path.rglob("*.*")} == {tmp_path / "a/b/out"}
    page = Path("a/b/out/report.html").read_text()
    for markup in (page, results._repr_html_()):
        assert "<script" not in markup
        assert all(label in html.unescape(markup) for label in LABELS)
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert all(label in repr(results) for label in LABELS)
    for name in ("runs", "summary", "curves", "improvement"):
        with Path(f"a/b/out/{name}.csv").open(encoding="utf-8", newline="") as file:
            cells = {row["agent"] for row in csv.DictReader(file)}
        assert {"'=1+1", 'a,"b" ε'} <= cells
    [legend] = results.plot().legends
    assert [text.get_text() for text in legend.get_texts()][: len(LABELS)] == LABELS


def test_report_shows_failures_settings_versions_and_seed_warning():
    Results.load(FIXTURE).export("out")
    page = html.unescape(Path("out/report.html").read_text())
    for expected in (
        "ZeroDivisionError",
        "never updated",
        "learning_rate=0.5",
        "stable-baselines3 2.",
        "Too few seeds",
    ):
        assert expected in page
    with Path("out/summary.csv").open() as file:
        assert [row["mean"] for row in csv.DictReader(file) if row["agent"] == "broken"] == [""]


def test_plot_draws_optimum():
    assert list(Results.load(FIXTURE).plot().axes[0].lines[-1].get_ydata()) == [1, 1]


def test_export_of_several_envs(tmp_path):
    returns = {"a": [1, 2, 3], "b": [3, 4, 5]}
    results = build_results(
        {"../A": returns, "..\\A": returns}, mode=lambda run: "torch", mode_reason=lambda run: "<reason>"
    )
    results.export("out", image_format="pdf", dpi=30)

    assert {path.parent for path in tmp_path.rglob("*.*")} == {tmp_path / "out"}
    assert {path.stem for path in Path("out").glob("*.pdf")} == {
        *("aggregate", "profiles", "curves"),
        *(f"{name}-{number}-___A" for name in ("curves", "diagnostics") for number in (1, 2)),
    }
    assert pd.read_csv("out/aggregate.csv")["mean"].tolist() == [0.25, 0.75]
    assert pd.read_csv("out/diagnostics.csv").query("metric == 'entropy'")["mean"].tolist() == [2, 1] * 4
    page = Path("out/report.html").read_text()
    assert "Normalized score over 2 envs" in page
    assert "&lt;reason&gt;" in page
