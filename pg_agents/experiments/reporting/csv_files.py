"""CSV output in which a spreadsheet reads every label as text."""

from pathlib import Path

lazy import pandas as pd

from pg_agents.engine.files import atomic_write


def write_csv(table: pd.DataFrame, path: Path) -> None:
    text_columns = table.select_dtypes(exclude="number").columns
    escaped = table.assign(**{column: table[column].map(_escape_formula) for column in text_columns})
    with atomic_write(path) as temporary_path:
        escaped.to_csv(temporary_path, index=False, float_format=_format_float)


def _escape_formula(cell: object) -> object:
    """A spreadsheet evaluates text that starts like a formula, unless an apostrophe precedes it."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _format_float(number: float) -> str:
    return repr(float(number)).removesuffix(".0")
