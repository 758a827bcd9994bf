import math

import numpy as np
import pytest

from pg_agents.engine.sb3.episode_return import ReturnAccumulator, accumulate_rewards


@pytest.mark.parametrize("seed", range(20))
def test_accumulator_matches_builtin_sum(seed):
    rng = np.random.default_rng(seed)
    rewards = (rng.normal(size=200) * 10.0 ** rng.integers(-12, 12, 200)).tolist()
    split = int(rng.integers(200))
    accumulator = accumulate_rewards(rewards[:split])
    for count, reward in enumerate(rewards[split:], split + 1):
        accumulator.append(reward)
        assert (sum(accumulator), len(accumulator)) == (sum(rewards[:count]), count)


@pytest.mark.parametrize(
    ("rewards", "expected"), [([1e100, 1.0, -1e100], 1.0), ([0.1] * 10, 1.0), ([1.0, math.inf], math.inf)]
)
def test_accumulator_compensates_rounding(rewards, expected):
    accumulator = ReturnAccumulator()
    for reward in rewards:
        accumulator.append(reward)
    assert accumulator.get_return() == expected
