"""Tables as LaTeX `table` environments, which need the packages booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Iterable

from pg_agents.experiments.reporting.formatting import FormattedTable

_COMMANDS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "−": r"\ensuremath{-}",
    "λ": r"\ensuremath{\lambda}",
    "ε": r"\ensuremath{\varepsilon}",
    "\n": " ",
}
# pdfLaTeX rejects Greek letters in text mode. It has a command for each of these, by its Unicode name.
_GREEK_LETTERS = "αβγδζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
_SCRIPT_COMMANDS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


def render_latex(tables: Iterable[FormattedTable]) -> str:
    return "\n\n".join(map(_render_table, tables)) + "\n"


def escape_latex(text: str) -> str:
    # Two hyphens would form a dash.
    return re.sub(r"-(?=-)", "-{}", "".join(map(_escape_character, text)))


def _escape_character(character: str) -> str:
    if character in _GREEK_LETTERS:
        name = unicodedata.name(character).split()[-1]
        return rf"\ensuremath{{\{name.lower() if character.islower() else name.title()}}}"
    if command := _SCRIPT_COMMANDS.get(unicodedata.decomposition(character).partition(" ")[0]):
        return f"{command}{{{escape_latex(unicodedata.normalize('NFKC', character))}}}"
    return _COMMANDS.get(character, character)


def _render_table(table: FormattedTable) -> str:
    lines = [
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape_latex(' '.join([f'{table.title}.', *table.notes]))}}}",
        r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{p{{13em}}{'r' * (len(table.headers) - 1)}}}",
        r"\toprule",
        _render_row(table.headers),
        r"\midrule",
    ]
    for row in table.rows:
        lines.append(_render_row([cell.text for cell in row]))
        if any(cell.detail for cell in row):
            lines.append(_render_row([cell.detail for cell in row], r"\scriptsize "))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}"])


def _render_row(texts: list[str], font_command: str = "") -> str:
    label, *values = texts
    values = [re.sub(r"(?<!\w)-(?=\d|inf)", "−", value) for value in values]
    cells = [f"{font_command}{escape_latex(text)}" for text in [label, *values]]
    return rf"\raggedright {' & '.join(cells)} \\"
