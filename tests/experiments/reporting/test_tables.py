import io
import math
import re

import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from synthetic_results import build_results

from pg_agents.experiments.reporting.formatting import Cell
from pg_agents.experiments.reporting.latex import escape_latex
from pg_agents.experiments.reporting.tables import build_result_tables
from pg_agents.experiments.reporting.terminal import print_tables
from pg_agents.experiments.storage.records import AgentMetadata

RETURNS = {"A": {"dqn": [100, 200, 300, 400, 500, 500], "pg-ppo": [-1000] * 6}}
METADATA = {"dqn": AgentMetadata("", "rl-zoo3", "SB3"), "pg-ppo": AgentMetadata("", "shipped", "pg-agents")}


def get_column(results, header):
    [table] = build_result_tables(results)
    return [row[table.headers.index(header)] for row in table.rows] if header in table.headers else None


def test_rows_show_implementation_and_settings_source():
    assert get_column(build_results(RETURNS, METADATA), "Agent") == [
        Cell("dqn", "SB3, settings: rl-zoo3"),
        Cell("pg-ppo", "pg-agents, settings: shipped"),
    ]


def test_greedy_return_is_shown_only_where_it_differs():
    assert get_column(build_results(RETURNS, greedy_return=lambda run: run.final_return), "Greedy") is None
    results = build_results(
        RETURNS, greedy_return=lambda run: 500 if run.agent == "dqn" else run.final_return
    )
    assert [cell.text for cell in get_column(results, "Greedy")] == ["500.0", "same"]


def test_collapse_denominator_counts_only_checked_runs():
    results = build_results(RETURNS, collapsed=lambda run: [1, 0][run.seed] if run.seed < 2 else math.nan)
    assert get_column(results, "Collapsed")[0] == Cell("1/2", "[1%, 99%]")


def test_mode_reason_is_printed_once():
    results = build_results(
        RETURNS, mode=lambda run: "stepwise", mode_reason=lambda run: "Wrapper is unknown"
    )
    assert [cell.detail for cell in get_column(results, "Seconds")] == ["stepwise"] * 2
    assert re.findall(".*Wrapper.*", repr(results)) == [
        "dqn, pg-ppo ran in stepwise mode: Wrapper is unknown."
    ]


def test_table_fits_80_columns_without_truncation():
    results = build_results(
        RETURNS, METADATA, greedy_return=lambda run: -run.final_return, mode=lambda run: "compiled"
    )
    output = io.StringIO()
    print_tables(build_result_tables(results), Console(file=output, width=80))
    assert "…" not in output.getvalue()
    assert "pg-agents," in output.getvalue().split()


def test_markdown_renders_labels_literally():
    labels = ["a|b", "*x*", "_y_", "[a](b)", "<b>&amp;", "`c`", "d\\", "learning_rate=1", "~~e~~"]
    markdown = build_results({"A": {label: [1.0] for label in labels}}).to_markdown()
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    first_cells = [tokens[index + 2] for index, token in enumerate(tokens) if token.type == "tr_open"][1:]
    assert [[(child.type, child.content) for child in cell.children] for cell in first_cells] == [
        [("text", label)] for label in labels
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("a_b & 5% #1 $x^2$", r"a\_b \& 5\% \#1 \$x\textasciicircum{}2\$"),
        ("α = 2⁻¹", r"\ensuremath{\alpha} = 2\textsuperscript{\ensuremath{-}}\textsuperscript{1}"),
        ("--x", "-{}-x"),
    ],
)
def test_escape_latex(text, expected):
    assert escape_latex(text) == expected


def test_latex_rows_keep_column_count():
    latex = build_results({"A": {"[a] & b": [-1.0, -2.0, -3.0]}}).to_latex()
    rows = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert [row.count(" & ") for row in rows] == [7] * 3
    assert rows[1].startswith(r"\raggedright [a] \& b & 3/3 & \ensuremath{-}2.000 &")
