"""Progress bars that count finished runs."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

lazy from tqdm import tqdm

_MAX_BARS = 10
_BAR_FORMAT = "{desc} {bar} {n_fmt}/{total_fmt} runs [{elapsed}<{remaining}]"


@contextmanager
def show_progress_bars(
    finished_counts: Mapping[str, int], runs_per_agent: int, enabled: bool
) -> Iterator[Callable[[str, int], object]]:
    """Yield `advance(label, run_count)`. A terminal has a bar per agent, a notebook one, a log file none."""
    is_terminal = sys.stderr.isatty()
    if not (enabled and (is_terminal or "ipykernel" in sys.modules)):
        yield lambda label, run_count: None
        return
    with ExitStack() as stack:

        def open_bar(title: str, initial: int, total: int) -> tqdm:
            return stack.enter_context(
                tqdm(desc=title, initial=initial, total=total, bar_format=_BAR_FORMAT, leave=False)
            )

        if is_terminal and len(finished_counts) <= _MAX_BARS:
            width = max(map(len, finished_counts))
            bars = {
                label: open_bar(label.ljust(width), count, runs_per_agent)
                for label, count in finished_counts.items()
            }
        else:
            total = runs_per_agent * len(finished_counts)
            bars = dict.fromkeys(
                finished_counts, open_bar("All agents", sum(finished_counts.values()), total)
            )
        yield lambda label, run_count: bars[label].update(run_count)
