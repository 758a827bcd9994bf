"""Curves of the statistics that an algorithm logs during training, and of the elapsed time."""

import math

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.algorithms.base import BaseAgent
from pg_agents.experiments.execution.recording import compute_bin_means
from pg_agents.experiments.storage.records import Budget

# For each metric, its sign and its logger keys. The first key that the algorithm logs is used.
_LOGGED_METRICS = {
    "entropy": (-1, ("train/entropy_loss",)),
    "value_loss": (1, ("train/value_loss", "train/critic_loss", "train/loss")),
    "explained_variance": (1, ("train/explained_variance",)),
    "approx_kl": (1, ("train/approx_kl", "train/kl_divergence_loss")),
    "grad_norm": (1, ("train/grad_norm",)),
}


class DiagnosticsRecorder:
    """Each point of a curve is the mean of the values logged in its interval of the budget."""

    def __init__(self, model: BaseAlgorithm, budget: Budget) -> None:
        self._model = model
        self._budget = budget
        self._sums = np.zeros((len(_LOGGED_METRICS), budget.points))
        self._counts = np.zeros_like(self._sums)
        self._update_count = model._n_updates
        self._seconds_by_position = {0: 0.0}
        self._timed_point = 0

    def record_progress(self, position: int, seconds: float) -> None:
        """Call this after each update, with the steps or episodes used so far."""
        point = self._budget.find_point(position)
        if position >= self._budget.positions[self._timed_point]:
            self._seconds_by_position[position] = seconds
            self._timed_point = min(point + 1, self._budget.points - 1)
        if self._model._n_updates == self._update_count:
            return
        self._update_count = self._model._n_updates
        model = self._model
        logged = model.compute_diagnostics() if isinstance(model, BaseAgent) else model.logger.name_to_value
        for row, (sign, keys) in enumerate(_LOGGED_METRICS.values()):
            value = next((float(logged[key]) for key in keys if key in logged), math.nan)
            if not math.isnan(value):
                self._sums[row, point] += sign * value
                self._counts[row, point] += 1

    def compute_curves(self, final_position: int, final_seconds: float) -> dict[str, np.ndarray]:
        self.record_progress(final_position, final_seconds)
        self._seconds_by_position[final_position] = final_seconds
        curves = {
            metric: compute_bin_means(sums, counts)
            for metric, sums, counts in zip(_LOGGED_METRICS, self._sums, self._counts, strict=True)
            if counts.any()
        }
        positions, seconds = zip(*self._seconds_by_position.items(), strict=True)
        return curves | {"seconds": np.interp(self._budget.positions, positions, seconds)}
