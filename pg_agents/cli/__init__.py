"""The `pg-agents` command. Slow imports are lazy, so that `--help` does not load torch."""

import io
import sys
from collections.abc import Sequence

import typer

from pg_agents.cli.comparing import run_comparison
from pg_agents.cli.explore import open_lecture
from pg_agents.cli.figures import reproduce_figures
from pg_agents.cli.listing import list_names
from pg_agents.cli.models import estimators, evaluate, train

app = typer.Typer(
    help="Policy gradient methods beside Stable-Baselines3: compare, train and analyze them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("compare")(run_comparison)
app.command("figure")(reproduce_figures)
app.command("train")(train)
app.command("evaluate")(evaluate)
app.command("estimators")(estimators)
app.command("explore")(open_lecture)
app.command("list")(list_names)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Invalid input exits with status 2 and a one-line message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page cannot encode γ or ε
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="pg-agents")
    except (ValueError, OSError, FloatingPointError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
