import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_agents.engine.sb3.monitor import EpisodeBatch
from pg_agents.experiments.execution.recording import EpisodeRecorder
from pg_agents.experiments.storage.records import Budget


def create_batch(returns, lengths=None):
    returns = np.array(returns, float)
    lengths = np.ones(len(returns), int) if lengths is None else np.array(lengths, int)
    return EpisodeBatch(returns, lengths, *np.full((2, len(returns)), np.nan))


@settings(derandomize=True, deadline=None, database=None)
@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=40),
    points=st.integers(1, 50),
    batch_size=st.integers(1, 9),
    unit=st.sampled_from(["timesteps", "episodes"]),
)
def test_points_are_bin_means_for_any_batch_size(lengths, points, batch_size, unit):
    returns = np.sin(np.arange(len(lengths)))
    ends = np.cumsum(lengths) if unit == "timesteps" else np.arange(1, len(lengths) + 1)
    budget = Budget(unit, int(ends[-1]), min(points, int(ends[-1])))
    recorder = EpisodeRecorder(budget)
    for start in range(0, len(lengths), batch_size):
        recorder.add_episodes(
            0, create_batch(returns[start : start + batch_size], lengths[start : start + batch_size])
        )

    edges, expected = [0, *budget.positions], []
    for point in reversed(range(budget.points)):
        bin_returns = returns[(edges[point] < ends) & (ends <= edges[point + 1])]
        expected.insert(0, bin_returns.mean() if len(bin_returns) else expected[0])
    assert recorder.compute_curves()[0] == pytest.approx(expected)


def test_position_counts_steps_of_all_envs():
    recorder = EpisodeRecorder(Budget("timesteps", 40, 2), n_envs=2)
    recorder.add_episodes(0, create_batch([1, 10], [10, 10]))
    recorder.add_episodes(1, create_batch([3, 30], [5, 15]))
    assert recorder.compute_curves().tolist() == [[2, 20]]


def test_memory_does_not_grow_with_episodes():
    recorder, batch = EpisodeRecorder(Budget("timesteps", 10**7, 100)), create_batch(np.zeros(10_000))
    tracemalloc.start()
    for _ in range(1000):
        recorder.add_episodes(0, batch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize(
    ("returns", "final_return", "expected"),
    [
        ([-80] + [-1000] * 9, -1000, 1),  # the corridor, stuck at its limit
        ([-300, -5] * 5, -80, 0),  # the corridor, learning slowly
        ([20, 500, 9] * 4, 9.3, 1),  # CartPole, after losing its best policy
        ([-200] * 10, -200, 0),  # MountainCar, whose return never varied
        ([-4, -5], -12, np.nan),
        ([-4, -20], -1000, 1),
    ],
)
def test_detect_collapse(returns, final_return, expected):
    recorder = EpisodeRecorder(Budget("episodes", len(returns), 1))
    recorder.add_episodes(0, create_batch(returns))
    assert recorder.detect_collapse(final_return) == pytest.approx(expected, nan_ok=True)
