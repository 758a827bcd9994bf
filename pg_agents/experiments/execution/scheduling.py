"""Divides runs into batches, and executes them in this process, in local workers or on a Dask cluster."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import joblib
from joblib.parallel import LokyBackend, get_active_backend

from pg_agents.experiments.execution.groups import execute_runs
from pg_agents.experiments.execution.job import Job, RunResult
from pg_agents.experiments.execution.joblib_pool import execute_with_joblib
from pg_agents.experiments.execution.worker import Batch, BatchResult, pickle_job, pickle_registry
lazy from pg_agents.experiments.execution.dask_pool import execute_with_dask

WORKER_STARTUP_SECONDS = 5.0  # each worker imports torch and Numba
BATCH_SECONDS = 0.25
_WORKER_IDLE_TIMEOUT_SECONDS = 240  # joblib stops idle workers after 300
_CRASH_MESSAGE = "Its process crashed or ran out of memory"

_last_worker_use = -math.inf


@dataclass
class PendingRuns:
    """The seeds that a job has yet to run, and the estimated time of one run."""

    job: Job
    seeds: deque[int]
    seconds_per_run: float
    finished_count: int = 0

    def __post_init__(self) -> None:
        self._last_measurement = self.seconds_per_run

    @cached_property
    def pickled_job(self) -> bytes:
        return pickle_job(self.job)

    def update_estimate(self, run_count: int, seconds: float) -> None:
        """One slow batch may have included an import, so it takes two to raise the estimate."""
        previous, self._last_measurement = self._last_measurement, max(seconds / run_count, 1e-6)
        self.seconds_per_run = min(previous, self._last_measurement)
        self.finished_count += run_count

    def pop_batch(self) -> list[int]:
        # The size at most doubles, which limits the effect of an estimate that is too low.
        size = max(1, min(int(BATCH_SECONDS / self.seconds_per_run), self.finished_count))
        return [self.seeds.popleft() for _ in range(min(size, len(self.seeds)))]


class Scheduler:
    """Passes the results of each batch to `on_results`. A long run is a batch by itself."""

    def __init__(
        self, pending: list[PendingRuns], n_jobs: int, on_results: Callable[[list[RunResult]], None]
    ) -> None:
        self._pending = pending
        self._n_jobs = n_jobs
        self._on_results = on_results

    def execute_all(self) -> None:
        while any(runs.seeds for runs in self._pending):
            if self._should_use_workers():
                self._execute_in_workers()
            else:
                self._execute_round_locally()

    def _should_use_workers(self) -> bool:
        if not isinstance(get_active_backend()[0], LokyBackend):
            return True  # the user chose a backend
        run_count = sum(len(runs.seeds) for runs in self._pending)
        seconds = sum(len(runs.seeds) * runs.seconds_per_run for runs in self._pending)
        saved_seconds = seconds * (1 - 1 / min(run_count, joblib.effective_n_jobs(self._n_jobs)))
        are_running = time.monotonic() - _last_worker_use < _WORKER_IDLE_TIMEOUT_SECONDS
        return saved_seconds > min(WORKER_STARTUP_SECONDS, BATCH_SECONDS if are_running else math.inf)

    def _iterate_round(self) -> Iterator[tuple[int, list[int]]]:
        """Yield a batch for each job, slowest first, so that an interrupted experiment has runs of all."""
        for index, runs in sorted(enumerate(self._pending), key=lambda item: -item[1].seconds_per_run):
            if runs.seeds:
                yield index, runs.pop_batch()

    def _execute_round_locally(self) -> None:
        for index, seeds in self._iterate_round():
            results: list[RunResult] = []
            start_time = time.perf_counter()
            try:
                results.extend(execute_runs(self._pending[index].job, seeds))
            finally:  # Ctrl-C loses only the run or the group in progress
                if results:
                    self._deliver(BatchResult(index, seeds, results, time.perf_counter() - start_time))

    def _execute_in_workers(self) -> None:
        global _last_worker_use
        registry = pickle_registry()
        jobs = {index: runs.pickled_job for index, runs in enumerate(self._pending) if runs.seeds}
        unfinished: dict[tuple[int, int], Batch] = {}

        def iterate_batches() -> Iterator[Batch]:
            while any(runs.seeds for runs in self._pending):
                for index, seeds in self._iterate_round():
                    unfinished[index, seeds[0]] = batch = Batch(index, seeds, jobs[index], registry)
                    yield batch

        with closing(self._execute_batches(iterate_batches())) as results:
            for result in results:
                del unfinished[result.job_index, result.seeds[0]]
                self._deliver(result)
        # A worker that dies loses other runs too. Executing them one at a time finds the run that crashes.
        for batch in list(unfinished.values()):
            for seed in batch.seeds:
                retries = list(self._execute_batches(iter([batch._replace(seeds=[seed])])))
                self._deliver(
                    retries[0] if retries else BatchResult(batch.job_index, [seed], [], error=_CRASH_MESSAGE)
                )
        _last_worker_use = time.monotonic()

    def _execute_batches(self, batches: Iterator[Batch]) -> Generator[BatchResult]:
        backend = get_active_backend()[0]
        if type(backend).__name__ == "DaskDistributedBackend":  # importing the class would import Dask
            return execute_with_dask(batches, backend)
        return execute_with_joblib(batches, self._n_jobs)

    def _deliver(self, batch: BatchResult) -> None:
        runs = self._pending[batch.job_index]
        results = batch.results or [runs.job.create_failed_result(seed, batch.error) for seed in batch.seeds]
        if batch.results:
            runs.update_estimate(len(results), batch.seconds)
        self._on_results(results)
