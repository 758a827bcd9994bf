"""Tables and the report as HTML."""

from collections.abc import Iterable

import jinja2

from pg_agents.experiments.reporting.formatting import FormattedTable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pg_agents.experiments.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_html(tables: Iterable[FormattedTable]) -> str:
    return "\n".join(render_template("table", table=table) for table in tables)


def render_template(name: str, **variables: object) -> str:
    return _TEMPLATES.get_template(f"{name}.html.jinja").render(variables)
