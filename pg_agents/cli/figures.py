"""The `figure` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pg_agents.cli import options
from pg_agents.cli.workers import use_scheduler
from pg_agents.experiments.textbook.definitions import FIGURES
from pg_envs import checks
lazy from pg_agents.experiments.textbook.figures import write_figure


def reproduce_figures(
    names: Annotated[list[str], Argument(help=f"Any of {', '.join(FIGURES)}; or all.")],
    out: Annotated[Path, Option(metavar="DIR", help="The output directory.")] = Path("runs/figures"),
    seeds: Annotated[int | None, options.count_option("Runs for each setting (default: the book's).")] = None,
    image_format: options.ImageFormat = "png",
    dpi: options.Dpi = None,
    smoothing: options.Smoothing = None,
    n_jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
) -> None:
    """Reproduce figures of Sutton & Barto's book."""
    for name in names:
        checks.validate_choice("The figure", name, [*FIGURES, "all"])
    out.mkdir(parents=True, exist_ok=True)
    # The slowest figure is first: it starts the worker processes, which the others then reuse.
    selected = sorted(FIGURES if "all" in names else dict.fromkeys(names), key=lambda name: name != "2.6")
    with use_scheduler(scheduler):
        for name in selected:
            image_path = out / f"figure-{name}.{image_format}"
            csv_path = write_figure(
                name, image_path, seeds=seeds, dpi=dpi, smoothing=smoothing, n_jobs=n_jobs
            )
            print(image_path, csv_path, flush=True)
