"""Prints measurements as Markdown tables."""

import math
import statistics
from collections.abc import Sequence


def print_header(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def format_number(value: float) -> str:
    """Three significant figures."""
    if value == math.inf:
        return "never"
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def format_ratios(ratios: Sequence[float]) -> str:
    """The median, with the minimum and the maximum."""
    median, low, high = (
        f"{float(f'{value:.3g}'):,g}" for value in (statistics.median(ratios), min(ratios), max(ratios))
    )
    return f"{median}x ({low}–{high})"


def print_ratio_row(
    workload: str, ours: Sequence[float], peer: Sequence[float], unit: str, *extra: str
) -> None:
    """`unit` is "/s" for rates. Any other unit is a time, so that a ratio above 1 is always in our favor."""
    ratios = [a / b if unit == "/s" else b / a for a, b in zip(ours, peer, strict=True)]
    medians = (format_number(statistics.median(values)) + unit for values in (ours, peer))
    print_row(workload, *medians, format_ratios(ratios), *extra)
