"""Point estimates with 95% confidence intervals that keep their coverage with few seeds.

A function that takes `*samples` takes one array of scores for each env. The envs have equal weights and are
fixed, so the interval reflects only the variation between seeds. A bound that cannot be computed is NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize, special

CONFIDENCE = 0.95
MIN_RUNS_FOR_INTERVAL = 3
MIN_RUNS_FOR_IQM = 5
MIN_RUNS_FOR_MEDIAN = 6  # the range of five values excludes the median with probability 1/16
MIN_RUNS_FOR_CLIPPING = 5
RECOMMENDED_SEED_COUNT = 10
_TAIL = (1 - CONFIDENCE) / 2


class Estimate(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def to_columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def estimate_mean(*samples: np.ndarray) -> Estimate:
    """The mean, with Student's t interval (Welch's for several envs), clipped to the range of the scores."""
    if _has_empty_sample(samples):
        return Estimate()
    mean = float(np.mean([sample.mean() for sample in samples]))
    if not (_has_enough_runs(samples, MIN_RUNS_FOR_INTERVAL) and math.isfinite(mean)):
        return Estimate(mean)
    return _build_t_interval(mean, *_compute_variance_of_mean(samples), np.concatenate(samples))


def estimate_column_means(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vectorized `estimate_mean` of each column of `table`, ignoring NaN."""
    counts = (~np.isnan(table)).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.nansum(table, axis=0) / counts
        variances = np.nansum((table - means) ** 2, axis=0) / (counts * (counts - 1))
        has_interval = (counts >= MIN_RUNS_FOR_INTERVAL) & np.isfinite(means)
        variances = np.where(has_interval, variances, np.nan)
    return means, *_compute_t_bounds(means, variances, counts - 1, table)


def estimate_median(scores: np.ndarray) -> Estimate:
    """The median, with a distribution-free interval between two order statistics."""
    count = len(scores)
    if count == 0:
        return Estimate()
    median = float(np.median(scores))
    if count < MIN_RUNS_FOR_MEDIAN:
        return Estimate(median)
    rank = int((special.bdtr(np.arange(count // 2), count, 0.5) <= _TAIL).sum())
    ordered = np.sort(scores)
    return Estimate(median, float(ordered[rank - 1]), float(ordered[-rank]))


def estimate_median_of_means(*samples: np.ndarray) -> Estimate:
    """The median over envs of the mean score, as Agarwal et al. (2021) define the aggregate median.

    The median is monotone in each env's mean, so each bound is the median of the envs' bounds.
    """
    if _has_empty_sample(samples):
        return Estimate()
    return Estimate(*np.median([estimate_mean(sample) for sample in samples], axis=0).tolist())


def estimate_iqm(*samples: np.ndarray) -> Estimate:
    """The interquartile mean of the pooled scores, with the Tukey-McLaughlin interval.

    The standard error is Yuen's, from the variance of the winsorized scores within each env.
    """
    if _has_empty_sample(samples):
        return Estimate()
    pooled = np.concatenate(samples)
    count, trimmed_count = len(pooled), len(pooled) // 4
    kept_count = count - 2 * trimmed_count
    # The weights sum to `count`, and are all 1 unless failed runs left the envs with unequal sample sizes.
    weights = np.concatenate([np.full(len(sample), count / len(samples) / len(sample)) for sample in samples])
    order = np.argsort(pooled)
    cumulative_weights = np.concatenate([[0], weights[order].cumsum()])
    kept_weights = np.diff(cumulative_weights.clip(trimmed_count, count - trimmed_count))
    is_kept = kept_weights > 1e-9
    middle = pooled[order][is_kept]
    iqm = float(np.average(middle, weights=kept_weights[is_kept]))
    if not (_has_enough_runs(samples, MIN_RUNS_FOR_IQM) and math.isfinite(iqm)):
        return Estimate(iqm)
    variance, degrees = _compute_variance_of_mean([sample.clip(middle[0], middle[-1]) for sample in samples])
    variance *= count * (count - 1) / (kept_count * (kept_count - 1))
    return _build_t_interval(iqm, variance, min(degrees, kept_count - 1), pooled)


def estimate_optimality_gap(*samples: np.ndarray) -> Estimate:
    """The mean amount by which a normalized score is below 1."""
    return estimate_mean(*(np.maximum(1 - sample, 0) for sample in samples))


def estimate_proportion(*samples: np.ndarray) -> Estimate:
    """The proportion of true values, with the Clopper-Pearson interval."""
    if _has_empty_sample(samples):
        return Estimate()
    proportion = float(np.mean([sample.mean() for sample in samples]))
    effective_count = len(samples) ** 2 / sum(1 / len(sample) for sample in samples)
    successes, failures = proportion * effective_count, (1 - proportion) * effective_count
    low = special.betaincinv(successes, failures + 1, _TAIL) if successes else 0.0
    high = special.betaincinv(successes + 1, failures, 1 - _TAIL) if failures else 1.0
    return Estimate(proportion, float(low), float(high))


def estimate_improvement(samples: Sequence[np.ndarray], other_samples: Sequence[np.ndarray]) -> Estimate:
    """P(a score of `samples` exceeds one of `other_samples` on the same env), with ties counted as half.

    The interval is Newcombe's score interval. A bootstrap interval has zero width for disjoint samples.
    """
    if _has_empty_sample([*samples, *other_samples]):
        return Estimate()
    pairs = list(zip(samples, other_samples, strict=True))
    observed = sum(_compute_win_rate(scores, other_scores) for scores, other_scores in pairs) / len(pairs)
    if not all(_has_enough_runs(side, MIN_RUNS_FOR_INTERVAL) for side in (samples, other_samples)):
        return Estimate(observed)
    sizes = [(len(scores), len(other_scores)) for scores, other_scores in pairs]
    pair_term = sum(1 / (m * n) for m, n in sizes) / len(sizes) ** 2
    covariance_term = sum(((m + n) / 2 - 1) / (m * n) for m, n in sizes) / len(sizes) ** 2
    z = special.ndtri(1 - _TAIL)

    def compute_excess(p: float) -> float:
        variance = p * (1 - p) * (pair_term + covariance_term * ((1 - p) / (2 - p) + p / (1 + p)))
        return abs(observed - p) - z * math.sqrt(variance)

    interior = min(max(observed, 1e-12), 1 - 1e-12)
    low = optimize.brentq(compute_excess, 0, interior) if observed > 0 else 0.0
    high = optimize.brentq(compute_excess, interior, 1) if observed < 1 else 1.0
    return Estimate(observed, low, high)


def _compute_win_rate(scores: np.ndarray, other_scores: np.ndarray) -> float:
    """The Mann-Whitney statistic, divided by the number of pairs."""
    ordered = np.sort(other_scores)
    doubled_wins = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return float(doubled_wins.sum() / (2 * len(scores) * len(ordered)))


def _compute_variance_of_mean(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """The variance of the mean of the envs' means, and its Welch-Satterthwaite degrees of freedom."""
    counts = np.array([len(sample) for sample in samples])
    terms = np.array([sample.var(ddof=1) for sample in samples]) / counts / len(samples) ** 2
    variance = float(terms.sum())
    return variance, 1 / float(((terms / variance) ** 2 / (counts - 1)).sum()) if variance else 1.0


def _build_t_interval(center: float, variance: float, degrees: float, scores: np.ndarray) -> Estimate:
    return Estimate(center, *map(float, _compute_t_bounds(center, variance, degrees, scores)))


def _compute_t_bounds(
    center: float | np.ndarray, variance: float | np.ndarray, degrees: float | np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A t interval, clipped to the range of `scores` along axis 0 so that it holds no impossible return.

    The range of fewer than `MIN_RUNS_FOR_CLIPPING` scores excludes the true value too often to be a limit.
    """
    margin = special.stdtrit(degrees, 1 - _TAIL) * np.sqrt(variance)
    can_clip = (~np.isnan(scores)).sum(axis=0) >= MIN_RUNS_FOR_CLIPPING
    lowest = np.where(can_clip, np.fmin(np.fmin.reduce(scores), center), -np.inf)
    highest = np.where(can_clip, np.fmax(np.fmax.reduce(scores), center), np.inf)
    return np.maximum(center - margin, lowest), np.minimum(center + margin, highest)


def _has_empty_sample(samples: Sequence[np.ndarray]) -> bool:
    return min(map(len, samples), default=0) == 0


def _has_enough_runs(samples: Sequence[np.ndarray], minimum_total: int) -> bool:
    return min(map(len, samples)) >= 2 and sum(map(len, samples)) >= minimum_total
