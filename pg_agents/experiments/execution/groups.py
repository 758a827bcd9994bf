"""Executes very short runs in groups, one stage at a time.

Such a run is mostly Python's setup, which is faster while its code stays in the CPU cache.
"""

import gc
import time
from collections.abc import Iterator
from itertools import zip_longest

from pg_agents.experiments.execution.job import Job, RunResult

GROUP_SIZE = 16  # more models would themselves evict that code
SHORT_RUN_SECONDS = 0.01


def execute_runs(job: Job, seeds: list[int]) -> Iterator[RunResult]:
    """Yield the result for each seed, in order."""
    start, group_size = 0, 1
    while group := seeds[start : start + group_size]:
        start_time = time.perf_counter()
        results = _execute_group(job, group) if group_size > 1 else [job.execute_run(group[0])]
        are_short = time.perf_counter() - start_time < SHORT_RUN_SECONDS * len(group)
        for result in results:
            # Python code may have drawn from the global generators, which the next model had reseeded.
            yield result if result.is_compiled or group_size == 1 else job.execute_run(result.run.seed)
        start += group_size
        is_faster = (
            are_short and len(seeds) > 2 * GROUP_SIZE and all(result.is_compiled for result in results)
        )
        group_size = GROUP_SIZE if is_faster and job.options.callback is None else 1


def _execute_group(job: Job, seeds: list[int]) -> list[RunResult]:
    # The models are freed with the group. The collector would count them as growth, and scan the whole heap.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        stages = list(zip_longest(*map(job.iterate_stages, seeds)))
    finally:
        if was_enabled:
            gc.enable()
    return [result for run_stages in zip(*stages, strict=True) for result in run_stages if result]
