import itertools

import numpy as np
import pytest
from scipy import stats

from pg_agents.experiments.summaries import statistics

SIMULATION_COUNT = 500
# Four standard errors of a simulated coverage of 95%. A percentile bootstrap's 82% is outside it.
TOLERANCE = 4 * np.sqrt(0.95 * 0.05 / SIMULATION_COUNT)
ENV_MEANS = np.array([0.2, 0.4, 0.5, 0.6, 0.8])
ENV_STD = 0.15


def simulate_coverage(estimate, true_value):
    rng = np.random.default_rng(0)
    return np.mean(
        [low <= true_value <= high for _, low, high in (estimate(rng) for _ in range(SIMULATION_COUNT))]
    )


def sample_envs(rng, seed_count, shift=0.0):
    return list(rng.normal(ENV_MEANS[:, None] + shift, ENV_STD, (len(ENV_MEANS), seed_count)))


@pytest.mark.parametrize(
    ("estimator", "seed_count"),
    [(statistics.estimate_mean, 5), (statistics.estimate_median, 6), (statistics.estimate_iqm, 10)],
)
def test_coverage_on_one_env(estimator, seed_count):
    coverage = simulate_coverage(lambda rng: estimator(rng.normal(3, 2, seed_count)), 3)
    assert coverage == pytest.approx(0.95, abs=TOLERANCE)


def test_median_coverage_with_collapsed_runs():
    def estimate(rng):
        return statistics.estimate_median(np.where(rng.random(10) < 0.1, -1000, rng.random(10)))

    assert simulate_coverage(estimate, 0.4 / 0.9) > 0.95 - TOLERANCE


@pytest.mark.parametrize("shift", [0, 2])
def test_improvement_coverage_on_one_env(shift):
    def estimate(rng):
        return statistics.estimate_improvement([rng.normal(shift, 1, 5)], [rng.normal(0, 1, 5)])

    assert simulate_coverage(estimate, stats.norm.cdf(shift / np.sqrt(2))) > 0.95 - TOLERANCE


@pytest.mark.parametrize("seed_count", [3, 10])
def test_aggregate_coverage(seed_count):
    def simulate(estimator, true_value):
        return simulate_coverage(lambda rng: estimator(*sample_envs(rng, seed_count)), true_value)

    def estimate_profile(*samples):
        return statistics.estimate_proportion(*(sample > 0.5 for sample in samples))

    z = (1 - ENV_MEANS) / ENV_STD
    true_gap = np.mean(ENV_STD * (z * stats.norm.cdf(z) + stats.norm.pdf(z)))
    assert simulate(statistics.estimate_iqm, 0.5) == pytest.approx(0.95, abs=TOLERANCE)
    assert simulate(statistics.estimate_optimality_gap, true_gap) == pytest.approx(0.95, abs=TOLERANCE)
    assert simulate(statistics.estimate_median_of_means, 0.5) > 0.95 - TOLERANCE
    assert simulate(estimate_profile, 0.5) > 0.95 - TOLERANCE


def test_improvement_coverage_on_several_envs():
    def estimate(rng):
        return statistics.estimate_improvement(sample_envs(rng, 5, ENV_STD), sample_envs(rng, 5))

    assert simulate_coverage(estimate, stats.norm.cdf(1 / np.sqrt(2))) == pytest.approx(0.95, abs=TOLERANCE)


@pytest.mark.parametrize("count", [6, 9, 12, 50])
def test_estimates_match_scipy(count):
    scores, others = np.random.default_rng(1).normal(size=(2, count)).round(1)
    win_rate = np.mean([(a > b) + (a == b) / 2 for a, b in itertools.product(scores, others)])
    t_interval = stats.ttest_1samp(scores, 0).confidence_interval()
    successes = int((scores > 0).sum())
    assert statistics.estimate_improvement([scores], [others]).value == pytest.approx(win_rate)
    assert statistics.estimate_iqm(scores).value == pytest.approx(stats.trim_mean(scores, 0.25))
    assert statistics.estimate_iqm(scores, others).value == pytest.approx(
        stats.trim_mean([*scores, *others], 0.25)
    )
    for estimate, interval in [
        (statistics.estimate_mean(scores), np.clip(t_interval, scores.min(), scores.max())),
        (statistics.estimate_median(scores), stats.quantile_test(scores).confidence_interval()),
        (statistics.estimate_proportion(scores > 0), stats.binomtest(successes, count).proportion_ci()),
    ]:
        assert estimate[1:] == pytest.approx(tuple(interval))


def test_column_means_ignore_nan():
    table = np.array([[1.0, 9], [2, 9], [4, 9], [np.nan, 9], [np.nan, 0]])
    expected = [statistics.estimate_mean(column[~np.isnan(column)]) for column in table.T]
    assert np.transpose(statistics.estimate_column_means(table)) == pytest.approx(np.array(expected))


def test_envs_have_equal_weight_with_unequal_run_counts():
    samples = np.zeros(2), np.ones(10)
    for estimator in (statistics.estimate_iqm, statistics.estimate_mean, statistics.estimate_proportion):
        assert estimator(*samples).value == pytest.approx(0.5)


@pytest.mark.parametrize("estimator", [statistics.estimate_iqm, statistics.estimate_mean])
def test_interval_stays_within_range_of_returns(estimator):
    _, low, high = estimator(np.array([9.0, 10, 480, 500, 500]))
    assert 9 <= low < high == 500


def test_disjoint_samples_give_uncertain_improvement():
    value, low, high = statistics.estimate_improvement([np.arange(5.0) + 10], [np.arange(5.0)])
    assert value == high == 1
    assert 0.5 < low < 0.7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "estimator", [statistics.estimate_mean, statistics.estimate_median, statistics.estimate_iqm]
)
def test_too_few_or_infinite_scores_give_no_interval(estimator):
    assert np.isnan(estimator(np.array([]))).all()
    assert estimator(np.array([1.0, 3.0])) == pytest.approx((2, np.nan, np.nan), nan_ok=True)
    assert estimator(np.full(8, -np.inf)).value == -np.inf
