"""What an estimator needs: episodes of one policy, critics, and the gradient to compare with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pg_agents.theory.estimators.episodes import EpisodeBuffer, SampledEpisode
from pg_agents.theory.estimators.settings import EstimatorSettings


class Estimator(NamedTuple):
    """A gradient estimator of the form Σ weight · ∇ln π.

    Attributes:
        accumulate_weights: Adds to `context.weights` the weights for the episodes in `context.buffer`.
        shares_start: Whether the episodes of a batch must have the same initial state.
    """

    accumulate_weights: Callable[[], object]
    shares_start: bool = False


class EstimatorContext(ABC):
    """One fixed policy on one env.

    Gradients are expressed in orthonormal coordinates, which preserve lengths and angles in parameter space.

    Attributes:
        weights: `weights[row[WEIGHT_INDEX], action]` is the coefficient of a step's ∇ln π.
        probabilities: `probabilities[row[OBSERVATION]]` is a step's action distribution.
        gradient: The reference gradient.
        gradient_se: Its standard error, as a root mean square over the parameters. 0 if it is exact.
        unavailable_estimators: The names that cannot be computed here, each with the reason.
    """

    settings: EstimatorSettings
    horizon: int
    n_batches: int
    n_parameters: int
    buffer: EpisodeBuffer
    weights: np.ndarray
    probabilities: np.ndarray
    gradient: np.ndarray
    gradient_se: float = 0.0
    has_exact_gradient: bool = True
    has_random_start: bool = True
    unavailable_estimators: dict[str, str]

    @abstractmethod
    def get_critic_table(self, name: str) -> np.ndarray:
        """Return "values", "action_values" or "optimal_baseline", indexed by `row[CRITIC_INDEX]`."""

    @abstractmethod
    def get_episode(self, start: int, stop: int) -> SampledEpisode:
        """Return a copy of the buffer's steps from `start` to `stop`."""

    @abstractmethod
    def _fill_buffer(self, max_batches: int, shares_start: bool) -> int:
        """Sample from 1 to `max_batches` batches into the buffer, and return how many."""

    @abstractmethod
    def _sum_scores(self, batch_count: int) -> np.ndarray:
        """Return Σ weight · ∇ln π of each batch in the buffer, and clear the weights."""

    def get_metadata(self) -> dict[str, object]:
        """Return the `attrs` of the report."""
        return {"episodes": self.n_batches * self.settings.batch_size, "horizon": self.horizon}

    def generate_estimates(self, estimators: Mapping[str, Estimator]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each estimator's name and its (batches, coordinates) batch means, a buffer at a time."""
        for shares_start in (False, True):
            group = {name: each for name, each in estimators.items() if each.shares_start == shares_start}
            remaining = self.n_batches if group else 0
            while remaining:
                batch_count = self._fill_buffer(remaining, shares_start)
                remaining -= batch_count
                for name, estimator in group.items():
                    estimator.accumulate_weights()
                    yield name, self._sum_scores(batch_count) / self.settings.batch_size
