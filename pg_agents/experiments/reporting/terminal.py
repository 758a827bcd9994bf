"""Tables as text for a terminal or a log file."""

import io
import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console, Group
from rich.table import Column, Table
from rich.text import Text

from pg_agents.experiments.reporting.formatting import Cell, FormattedTable

_FULL_WIDTH = 160
_MIN_LABEL_WIDTH = 22


def print_tables(tables: Iterable[FormattedTable], console: Console | None = None) -> None:
    console = console or Console(width=None if sys.stdout.isatty() else _FULL_WIDTH)
    for index, table in enumerate(tables):
        if index:
            console.print()
        console.print(Group(Text(table.title, "bold"), "", _build_rich_table(table, console.width), ""))
        for note in table.notes:
            console.print(Text(note), soft_wrap=not console.is_terminal)


def render_text(tables: Iterable[FormattedTable]) -> str:
    buffer = io.StringIO()
    print_tables(tables, Console(file=buffer, width=_FULL_WIDTH, color_system=None, force_jupyter=False))
    return buffer.getvalue().rstrip()


def _build_rich_table(table: FormattedTable, console_width: int) -> Table:
    """If the table is wider than the console, each bound of an interval gets its own line."""
    column_widths = [
        max(len(header), *(len(line) for row in table.rows for line in row[index]))
        for index, header in enumerate(table.headers)
    ]
    is_narrow = _MIN_LABEL_WIDTH + sum(width + 3 for width in column_widths[1:]) > console_width

    def build_text(cell: Cell) -> Text:
        detail = cell.detail.replace(", ", ",\n") if is_narrow else cell.detail
        return Text.assemble(cell.text, (detail and f"\n{detail}", "dim"))

    label_header, *value_headers = map(Text, table.headers)
    rich_table = Table(
        Column(label_header, overflow="fold"),
        *(Column(header, justify="right", no_wrap=True) for header in value_headers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0 if is_narrow else (0, 1),
    )
    for row in table.rows:
        rich_table.add_row(*map(build_text, row))
    return rich_table
