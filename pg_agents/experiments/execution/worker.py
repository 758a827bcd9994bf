"""A batch of runs as it is sent to a worker process, and its execution there."""

import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

import cloudpickle
import gymnasium as gym
import torch
from threadpoolctl import threadpool_limits

from pg_agents.experiments.execution.groups import execute_runs
from pg_agents.experiments.execution.job import Job, RunResult

# SB3 draws from global generators, so runs in two threads of one worker would change each other.
_run_lock = threading.RLock()


class Batch(NamedTuple):
    """The job is pickled separately, so that a worker that cannot unpickle it can report why."""

    job_index: int
    seeds: list[int]
    pickled_job: bytes
    pickled_registry: tuple[bytes, ...]


class BatchResult(NamedTuple):
    job_index: int
    seeds: list[int]
    results: list[RunResult]
    seconds: float = 0.0
    error: str = ""  # why there are no results


def pickle_job(job: Job) -> bytes:
    try:
        return cloudpickle.dumps(job)
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(
            f"{job.agent.label!r} on {job.env_spec.name} cannot be sent to a worker: {error}. Pass n_jobs=1"
        ) from error


def pickle_registry() -> tuple[bytes, ...]:
    """Pickle Gymnasium's registrations, which an env function or a factory may look up in the worker."""
    pickles = []
    for registration in gym.registry.values():
        with suppress(Exception):  # most are unused, and a run that needs this one reports that it is missing
            pickles.append(cloudpickle.dumps(registration))
    return tuple(pickles)


def execute_batch(batch: Batch) -> BatchResult:
    with _run_lock, limit_threads():
        try:
            _install_registry(batch.pickled_registry)
            job = pickle.loads(batch.pickled_job)
        except Exception as error:
            message = f"A worker cannot load the agent or the env: {type(error).__name__}: {error}"
            return BatchResult(batch.job_index, batch.seeds, [], error=message)
        start_time = time.perf_counter()
        results = list(execute_runs(job, batch.seeds))
        return BatchResult(batch.job_index, batch.seeds, results, time.perf_counter() - start_time)


@contextmanager
def limit_threads() -> Iterator[None]:
    """Use one thread. The thread count changes the rounding of sums, and with it the course of a run."""
    thread_count = torch.get_num_threads()
    with threadpool_limits(1):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)


@lru_cache(maxsize=1)
def _install_registry(pickled_registry: tuple[bytes, ...]) -> None:
    for data in pickled_registry:
        with suppress(Exception):
            registration = pickle.loads(data)
            gym.registry[registration.id] = registration
