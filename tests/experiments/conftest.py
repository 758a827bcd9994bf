import math

import numpy as np
import pandas as pd
import pytest

from pg_agents.experiments.execution import scheduling
from pg_agents.experiments.execution.job import Job


@pytest.fixture(autouse=True)
def no_running_workers(monkeypatch):
    """Otherwise the workers of an earlier test would execute runs that a test observes in this process."""
    monkeypatch.setattr(scheduling, "_last_worker_use", -math.inf)


@pytest.fixture
def started_seeds(monkeypatch):
    """The seed of each run that starts in this process."""
    seeds, iterate_stages = [], Job.iterate_stages
    monkeypatch.setattr(
        Job, "iterate_stages", lambda job, seed: seeds.append(seed) or iterate_stages(job, seed)
    )
    return seeds


@pytest.fixture
def assert_same_runs():
    """Compares the runs and return curves of two results on one env, apart from their timings."""

    def assert_same(actual, expected):
        pd.testing.assert_frame_equal(
            actual.runs.drop(columns="seconds"), expected.runs.drop(columns="seconds")
        )
        for agent in expected.agents:
            np.testing.assert_array_equal(actual.curve(agent), expected.curve(agent))

    return assert_same
