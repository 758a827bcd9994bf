import numpy as np
import pytest
from synthetic_results import build_results

RETURNS = {
    "A": {"good": [60, 80, 100, 100], "bad": [0, 0, 20, 70]},
    "B": {"good": [-4, -3, -2, 0], "bad": [-10, -9, -8, -3]},
}


def test_aggregate_normalizes_by_observed_range():
    # The scores of "good" are .6, .8, 1, 1 on A, and .6, .7, .8, 1 on B.
    row = build_results(RETURNS).aggregate().set_index("agent").loc["good"]
    assert row[["envs", "runs"]].tolist() == [2, 8]
    assert row[["iqm", "median", "optimality_gap"]].tolist() == pytest.approx([0.825, 0.8125, 0.1875])
    assert 0.6 <= row["iqm_low"] < row["iqm"] < row["iqm_high"] <= 1


def test_aggregate_with_explicit_range_caps_gap_at_one():
    row = build_results({"A": RETURNS["A"]}).aggregate({"A": (0, 80)}).iloc[0]
    assert row[["mean", "optimality_gap"]].tolist() == pytest.approx([85 / 80, 0.25 / 4])


@pytest.mark.parametrize(
    ("ranges", "message"), [({"C": (0, 1)}, "'C'"), ({"A": (1, 1)}, "low < high"), ({"A": 5}, "shape")]
)
def test_aggregate_rejects_invalid_ranges(ranges, message):
    with pytest.raises(ValueError, match=message):
        build_results(RETURNS).aggregate(ranges)


def test_aggregate_omits_env_with_constant_return():
    results = build_results(RETURNS | {"C": {"good": [-200] * 4, "bad": [-200] * 4}})
    assert results.aggregate().equals(build_results(RETURNS).aggregate())
    assert "different returns: C" in repr(results)


def test_agent_without_runs_on_one_env_has_no_aggregate():
    results = build_results(RETURNS | {"C": {"good": [None] * 4, "bad": [1, 2, 3, 4]}})
    assert results.aggregate()["iqm"].isna().tolist() == [True, False]


def test_performance_profiles_count_scores_above_threshold():
    profiles = build_results(RETURNS).performance_profiles(thresholds=[0, 0.75])
    assert profiles["fraction"].tolist() == [1, 5 / 8, 5 / 8, 0]


def test_improvement_averages_envs():
    results = build_results(RETURNS)
    assert results.improvement(env="A")["probability"][0] == 15 / 16
    assert results.improvement()["probability"][0] == (15 / 16 + 14.5 / 16) / 2


def test_several_envs_require_env_argument():
    results = build_results(RETURNS)
    assert results.curve("good", env="B")[:, -1].tolist() == RETURNS["B"]["good"]
    assert results.summary()[["env", "mean"]].to_numpy().tolist() == [
        ["A", 85],
        ["A", 22.5],
        ["B", -2.25],
        ["B", -7.5],
    ]
    with pytest.raises(ValueError, match="pass env="):
        results.curve("good")


def test_binning_averages_each_run_and_skips_missing_samples():
    curves = build_results({"A": {"agent": [4, 8, 40]}}).curves(["return", "entropy"], points=2)
    assert curves["timesteps"].tolist() == [20_000, 40_000] * 2
    assert curves["median"].tolist() == [3, 7, 2, 1]


def test_smoothing_is_trailing_moving_average():
    curves = build_results({"A": {"agent": [4]}}).curves(["return", "entropy"], smoothing=3)
    assert curves["mean"].tolist() == pytest.approx([1, 1.5, 2, 3, np.nan, 2, np.nan, 1.5], nan_ok=True)


def test_curves_against_seconds_use_median_time():
    assert build_results({"A": {"agent": [4, 8, 40]}}).curves(x="seconds")["seconds"].tolist() == [2, 4, 6, 8]
