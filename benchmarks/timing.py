"""Measures times and rates."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.jit.simd import HAS_AVX512

type ModelFactory = Callable[[int], BaseAlgorithm]  # from a seed

FIRST_SEED = 1000  # no hyperparameter was tuned on these seeds
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)
_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
_SGEMM_SCRIPT = """
import timeit, numpy as np, torch
matrix = np.ones((1024, 1024), np.float32)
times = [min(timeit.repeat(lambda: m @ m, number=1, repeat=30)) for m in (matrix, torch.from_numpy(matrix))]
print(2 * 1024**3 / min(times))
"""


@contextmanager
def pin_to_cores(count: int) -> Iterator[None]:
    """Set the CPU affinity of this process and its children, where the system supports that."""
    if not _CORES:
        yield
        return
    previous = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _CORES[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous)


def measure_seconds(function: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_seconds_per_call(function: Callable[[], Any], min_seconds: float = 0.2) -> float:
    """For a fast function, after one warm-up call."""
    function()
    call_count, start_time = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < min_seconds:
        for _ in range(call_count + 1):
            function()
        call_count += call_count + 1
    return elapsed / call_count


def measure_rate(create_model: ModelFactory, timesteps: int, seed: int, **options: Any) -> float:
    """Steps per second of `learn`, on a new model."""
    model = create_model(seed)
    seconds = measure_seconds(lambda: model.learn(timesteps, **options))
    return model.num_timesteps / seconds


def measure_rates(create_model: ModelFactory, timesteps: int) -> list[float]:
    """`measure_rate` for each seed, after a warm-up run."""
    create_model(0).learn(1)
    return [measure_rate(create_model, timesteps, seed) for seed in SEEDS]


def measure_paired_rates(
    ours: ModelFactory, our_timesteps: int, peer: ModelFactory, peer_timesteps: int
) -> tuple[list[float], list[float]]:
    """The two sides alternate, so that a change in the machine's speed affects both."""
    ours(0).learn(1)
    pairs = [
        (measure_rate(ours, our_timesteps, seed), measure_rate(peer, peer_timesteps, seed)) for seed in SEEDS
    ]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def run_python(*arguments: str, **environment: str) -> tuple[float, str]:
    """The seconds that a new interpreter takes, and its output."""
    start_time = time.perf_counter()
    result = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start_time, result.stdout


def measure_sgemm_rate() -> float:
    """The best FLOP/s of NumPy's and torch's float32 matrix products. OpenBLAS may need a kernel named."""
    environments = [{}, {"OPENBLAS_CORETYPE": "SkylakeX"}] if HAS_AVX512 else [{}]
    return max(float(run_python("-c", _SGEMM_SCRIPT, **environment)[1]) for environment in environments)
