import numpy as np
import pytest
from stable_baselines3.common.running_mean_std import RunningMeanStd

from pg_agents.engine.envs.numerics import CompiledRunningMeanStd, clip


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("shape", [(), (1,), (3,)])
@pytest.mark.parametrize("batch_size", [1, 7, 8, 21, 128, 129, 700])
def test_running_mean_std_matches_sb3(batch_size, shape, dtype):
    rng = np.random.default_rng(0)
    expected, actual = RunningMeanStd(shape=shape), RunningMeanStd(shape=shape)
    compiled = CompiledRunningMeanStd(actual, 1e-8, batch_size, np.dtype(dtype), is_updated=True)
    for _ in range(5):
        batch = rng.normal(3, 100, (batch_size, *shape)).astype(dtype)
        expected.update(batch)
        compiled.update(batch.reshape(batch_size, -1))
    compiled.write_back()
    np.testing.assert_equal(vars(actual), vars(expected))


@pytest.mark.parametrize("value", [-np.inf, -2.0, 0.5, 2.0, np.nan])
def test_clip_matches_numpy(value):
    np.testing.assert_equal(clip(value, -1.0, 1.0), np.clip(value, -1.0, 1.0))
