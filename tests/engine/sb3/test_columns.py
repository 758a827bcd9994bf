import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BANDIT

from pg_agents import GradientBandit
from pg_agents.engine.sb3.columns import MIN_DEFERRED_BATCH_SIZE, Column, EvenlySpacedTimes

BATCH_SIZES = [1, MIN_DEFERRED_BATCH_SIZE - 1, MIN_DEFERRED_BATCH_SIZE, 3000]


@settings(derandomize=True, deadline=None, database=None)
@given(
    typecode=st.sampled_from("dq"),
    operations=st.lists(st.sampled_from(["append", "read", "copy", *BATCH_SIZES]), max_size=12),
)
def test_column_matches_list(typecode, operations):
    rng, column, expected = np.random.default_rng(0), Column(typecode), []
    for operation in operations:
        if operation == "append":
            expected.append(len(expected))
            column.append(expected[-1])
        elif operation == "read":
            assert list(column[-3:]) == expected[-3:]
        elif operation == "copy":
            column = copy.deepcopy(column)
        else:
            batch = rng.uniform(1, 10.0 ** rng.integers(1, 12), operation).astype(typecode)
            expected += batch.tolist()
            column.extend(batch)
            batch[:] = 0  # the engine reuses it
        assert len(column) == len(expected)
    assert column.tolist() == list(column) == expected


@pytest.mark.parametrize(("max_count", "expected"), [(2, [11.5, 12]), (9, [10.5, 11, 11.5, 12])])
def test_get_last_times(max_count, expected):
    assert np.asarray(EvenlySpacedTimes(10.0, 0.5, 4).get_last(max_count)).tolist() == expected


def test_monitor_keeps_all_episodes_in_order():
    model = GradientBandit("LinearPolicy", BANDIT, seed=0).learn(200_000)
    monitor = model.env.envs[0]
    times, returns = monitor.get_episode_times(), monitor.get_episode_rewards()
    assert monitor.get_episode_lengths() == [1] * 200_000
    assert len(times) == len(returns) == 200_000
    assert np.diff(times).min() > -1e-6  # a clock's own rounding
    latest = [(info["r"], info["t"]) for info in model.ep_info_buffer]
    np.testing.assert_allclose(latest, np.transpose([returns, times])[-100:], atol=2e-6)
