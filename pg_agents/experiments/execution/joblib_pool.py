"""Executes batches through joblib: by default, in local worker processes that later calls reuse."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from pathlib import Path

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError
from joblib.parallel import LokyBackend, get_active_backend

lazy from pg_agents.experiments.execution.worker import Batch, BatchResult, execute_batch
lazy from pg_agents.jit.sources import is_library_module

_PARENT_POLL_SECONDS = 0.5


def execute_with_joblib(batches: Iterable[Batch], n_jobs: int) -> Generator[BatchResult]:
    """Yield results as they arrive. If a worker dies, the batches in progress yield none."""
    # joblib restarts its workers whenever `initargs` differs from the last call's.
    loky_options = {"initializer": _initialize_worker, "initargs": (os.getpid(), _describe_user_modules())}
    parallel = joblib.Parallel(
        n_jobs,
        return_as="generator_unordered",
        batch_size=1,
        max_nbytes=None,
        **(loky_options if isinstance(get_active_backend()[0], LokyBackend) else {}),
    )
    # After Ctrl-C or a full disk, joblib would add advice about the tasks that it cancels.
    warnings.filterwarnings("ignore", ".*adjusting the input task iterator", module="joblib")
    tasks = (joblib.delayed(execute_batch)(batch) for batch in batches)
    with suppress(TerminatedWorkerError), closing(parallel(tasks)) as results:
        yield from results


def _initialize_worker(parent_pid: int, user_modules: object) -> None:
    """Exit when the parent does. After a SIGKILL of the parent, nothing else stops a worker."""

    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()


def _describe_user_modules() -> object:
    """Describe what a running worker would not notice: an edited module, a new directory or sys.path."""
    modification_times = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not is_library_module(name):
            with suppress(OSError):
                modification_times[file] = Path(file).stat().st_mtime_ns
    return modification_times, Path.cwd(), list(sys.path)
