"""Averaging of curves with shape (runs, points). NaN marks a point at which a run has no sample."""

import warnings

import numpy as np
import pandas as pd


def average_bins(curves: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mean of each run's samples between consecutive `edges`, which are point indices."""
    has_sample = ~np.isnan(curves)
    sums = np.add.reduceat(np.where(has_sample, curves, 0), edges[:-1], axis=1)
    with np.errstate(invalid="ignore"):
        return sums / np.add.reduceat(has_sample, edges[:-1], axis=1, dtype=np.int64)


def smooth_curves(curves: np.ndarray, window: int) -> np.ndarray:
    """Replace each sample with the mean of the run's samples in the last `window` points."""
    if window == 1:
        return curves
    averages = pd.DataFrame(curves.T).rolling(window, min_periods=1).mean().to_numpy().T
    return np.where(np.isnan(curves), np.nan, averages)


def compute_median_curve(curves: np.ndarray) -> np.ndarray:
    """The median over runs at each point."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a point with no sample
        return np.nanmedian(curves, axis=0)
