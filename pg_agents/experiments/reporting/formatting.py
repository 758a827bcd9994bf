"""Numbers, estimates and agent labels as text, for tables and plots."""

import math
from typing import NamedTuple

from pg_agents.experiments.storage.records import EnvMetadata

MISSING = "–"


class Cell(NamedTuple):
    text: str
    detail: str = ""  # a second, smaller line, such as a confidence interval


class FormattedTable(NamedTuple):
    """A table that is independent of the output format. The first column holds the rows' labels."""

    title: str
    headers: list[str]
    rows: list[list[Cell]]
    notes: list[str]


def format_number(value: float, digits: int = 4) -> str:
    """Round to `digits` significant digits, but keep every digit before the decimal point."""
    if math.isnan(value):
        return MISSING
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{max(0, digits - 1 - exponent)}f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_estimate(value: float, low: float, high: float, digits: int = 4) -> Cell:
    interval = "" if math.isnan(low) else f"[{format_number(low, digits)}, {format_number(high, digits)}]"
    return Cell(format_number(value, digits), interval)


def format_proportion(value: float, low: float, high: float) -> Cell:
    if math.isnan(value):
        return Cell(MISSING)
    text = f"{value:.1%}" if 0 < min(value, 1 - value) < 0.01 else f"{value:.0%}"
    return Cell(text, "" if math.isnan(low) else f"[{low:.0%}, {high:.0%}]")


def build_display_labels(env: EnvMetadata) -> dict[str, str]:
    """Each agent's label, followed by its library if that is not pg-agents and the label does not name it."""
    return {
        label: label
        if agent.implementation in label or agent.implementation == "pg-agents"
        else f"{label} [{agent.implementation}]"
        for label, agent in env.agents.items()
    }
