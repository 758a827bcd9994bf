"""The `explore` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
lazy from importlib.metadata import distribution

from typer import Argument, Option

PACKAGED_NOTEBOOK = Path(__file__).parents[1] / "lecture" / "notebook.py"


def open_lecture(
    notebook: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Your own copy of the lecture (default: the packaged one)."),
    ] = None,
    edit: Annotated[
        bool,
        Option(
            "--edit", help="Open FILE in marimo's editor. If FILE does not exist, copy the lecture there."
        ),
    ] = False,
    port: Annotated[
        int | None, Option(min=1, max=65535, metavar="N", help="The port on 127.0.0.1 (default: a free one).")
    ] = None,
    headless: Annotated[bool, Option("--headless", help="Print the address, and open no browser.")] = False,
) -> None:
    """Open the interactive lecture in a browser."""
    if find_spec("marimo") is None:
        raise ValueError(
            'explore needs marimo: run pip install marimo, or install with the extra ".[explore]"'
        )
    if notebook is None and edit:
        raise ValueError("--edit needs a FILE for your copy, as in: pg-agents explore my_lecture.py --edit")
    # marimo would download a relative path that looks like a URL.
    path = (notebook or PACKAGED_NOTEBOOK).absolute()
    if path.suffix != ".py":
        raise ValueError(f"FILE must end with .py, not be {str(notebook)!r}")
    if not path.is_file():
        if not edit:
            raise ValueError(f"{notebook} does not exist. Add --edit to create it as a copy of the lecture.")
        with path.open("xb") as file:
            file.write(PACKAGED_NOTEBOOK.read_bytes())

    arguments = ["edit", "--skip-update-check", "--token"] if edit else ["run"]
    arguments += [str(path), "--host", "127.0.0.1", "--no-sandbox"]
    arguments += ["--headless"] if headless else []
    arguments += ["--port", str(port)] if port else []
    # In this process, so that stopping the command stops the server.
    distribution("marimo").entry_points["marimo"].load()(arguments, prog_name="marimo")
