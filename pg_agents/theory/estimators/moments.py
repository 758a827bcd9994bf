"""Bias, variance and their standard errors, from a stream of gradient estimates."""

import numpy as np

BLOCK_COUNT = 100
STATISTICS = ("bias", "variance", "mse", "cosine", "batch_cosine")


class GradientMoments:
    """Keeps sums over a fixed number of blocks, so that memory is constant, and jackknifes over the blocks.

    Each estimate is the mean of `batch_size` episodes. Squares are averaged over `n_parameters`.
    """

    def __init__(self, gradient: np.ndarray, n_parameters: int, n_batches: int, batch_size: int) -> None:
        self.gradient = gradient
        self.n_parameters = n_parameters
        self.n_batches = n_batches
        self.batch_size = batch_size
        self._estimate_count = 0
        # A row holds a block's count, and then its sums of squared errors, cosines and errors.
        self._sums = np.zeros((min(BLOCK_COUNT, n_batches), 3 + len(gradient)))

    def add_estimates(self, estimates: np.ndarray) -> None:
        errors = estimates - self.gradient
        cosines = compute_cosines(estimates, self.gradient)
        terms = np.column_stack([np.ones(len(errors)), _sum_squares(errors), cosines, errors])
        blocks = (self._estimate_count + np.arange(len(errors))) * len(self._sums) // self.n_batches
        block_starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        self._sums[blocks[block_starts]] += np.add.reduceat(terms, block_starts)
        self._estimate_count += len(errors)

    def compute_mean(self) -> np.ndarray:
        return self.gradient + self._sums[:, 3:].sum(axis=0) / self._estimate_count

    def summarize(self, gradient_se: float = 0.0) -> dict[str, float]:
        """Return each of `STATISTICS` and its standard error. `gradient_se` is that of the reference."""
        total = self._sums.sum(axis=0, keepdims=True)
        values = self._compute_statistics(total)[:, 0]
        errors = np.sqrt(len(self._sums) - 1) * self._compute_statistics(total - self._sums).std(axis=1)
        # The jackknife is invalid for a norm near 0. This is the expected `bias` of an unbiased estimator.
        errors[0] = np.sqrt(values[1] / (self.n_batches * self.batch_size) + gradient_se**2)
        summary = {}
        for name, value, error in zip(STATISTICS, values, errors, strict=True):
            summary[name], summary[f"{name}_se"] = value, error
        return summary

    def _compute_statistics(self, sums: np.ndarray) -> np.ndarray:
        counts = sums[:, 0]
        means = sums / counts[:, None]
        squared_bias = _sum_squares(means[:, 3:]) / self.n_parameters
        batch_variance = (means[:, 1] / self.n_parameters - squared_bias).clip(0) * counts / (counts - 1)
        variance = self.batch_size * batch_variance
        cosine = compute_cosines(self.gradient + means[:, 3:], self.gradient)
        return np.array([np.sqrt(squared_bias), variance, squared_bias + variance, cosine, means[:, 2]])


def compute_cosines(vectors: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return each row's cosine with `gradient`: 0 for a zero row, and NaN if `gradient` is zero."""
    if not gradient.any():
        return np.full(len(vectors), np.nan)
    norms = np.sqrt(_sum_squares(vectors)) * np.linalg.norm(gradient)
    return (vectors @ gradient / np.where(norms > 0, norms, 1)).clip(-1, 1)


def _sum_squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)
