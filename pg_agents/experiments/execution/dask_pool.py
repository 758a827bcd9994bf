"""Executes batches on the Dask cluster of joblib's Dask backend.

The backend itself never reports a task that failed in the scheduler, and counts the workers only once.
"""

import time
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from itertools import islice

from distributed import KilledWorker
from joblib._dask import DaskDistributedBackend

from pg_agents.experiments.execution.worker import Batch, BatchResult, execute_batch

MIN_WORKER_TIMEOUT_SECONDS = 30  # a worker that is being restarted must have time to import torch
_POLL_SECONDS = 0.5
_BATCHES_PER_THREAD = 2


def execute_with_dask(batches: Iterator[Batch], backend: DaskDistributedBackend) -> Generator[BatchResult]:
    """Yield results as they arrive. A batch whose worker died yields none."""
    client = backend.client
    executor = client.get_executor(**backend.submit_kwargs | {"pure": False})
    timeout = max(backend.wait_for_workers_timeout or 0, MIN_WORKER_TIMEOUT_SECONDS)
    deadline = time.monotonic() + timeout
    futures: set[Future[BatchResult]] = set()
    try:
        while True:
            if thread_count := sum(client.nthreads().values()):
                deadline = time.monotonic() + timeout
            elif time.monotonic() > deadline:
                raise TimeoutError(
                    f"The Dask cluster has had no worker for {timeout:g} s. To wait longer, pass "
                    "wait_for_workers_timeout to joblib.parallel_config"
                )
            # Submitting even without workers lets an adaptive cluster start some.
            free_slots = max(0, _BATCHES_PER_THREAD * max(thread_count, 1) - len(futures))
            futures |= {executor.submit(execute_batch, batch) for batch in islice(batches, free_slots)}
            if not futures:
                return
            done, futures = wait(futures, _POLL_SECONDS, FIRST_COMPLETED)
            for future in done:
                try:
                    result = future.result()
                except KilledWorker:
                    continue
                except CancelledError as error:
                    raise ConnectionError("The Dask scheduler cancelled a task, or has shut down") from error
                yield result
    finally:
        for future in futures:
            future.cancel()
