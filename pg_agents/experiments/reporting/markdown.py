"""Tables as GitHub-flavored Markdown."""

import re
from collections.abc import Iterable

from pg_agents.experiments.reporting.formatting import Cell, FormattedTable

# An underscore between two alphanumeric characters is literal in CommonMark, so it needs no escape.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render_markdown(tables: Iterable[FormattedTable]) -> str:
    return "\n\n".join(map(_render_table, tables)) + "\n"


def escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.splitlines())).translate(_HTML_ENTITIES)


def _render_table(table: FormattedTable) -> str:
    rows = [
        map(escape_markdown, table.headers),
        [":--", *["--:"] * (len(table.headers) - 1)],
        *(map(_render_cell, row) for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([f"**{escape_markdown(table.title)}**", body, escape_markdown(" ".join(table.notes))])


def _render_cell(cell: Cell) -> str:
    if cell.detail.startswith("["):
        return f"{escape_markdown(cell.text)} {cell.detail}"
    return escape_markdown(f"{cell.text} ({cell.detail})" if cell.detail else cell.text)
