"""Hill climbing: perturb, keep the better, adapt the noise."""

from typing import Any, ClassVar

import numpy as np

from pg_agents.algorithms.search import ArrayStrategy, SearchAgent
from pg_agents.engine.population import Strategy


class HillClimber(ArrayStrategy):
    """Candidate 0 is the incumbent. It is re-evaluated, or one lucky return would stop the search.

    The noise decreases when the incumbent beats every perturbation. Otherwise it increases: slowly, or
    quickly if all scores are equal.
    """

    remembered = ("best", "stretch")

    def __init__(
        self, initial_weights: np.ndarray, sigma: float, population_size: int, rng: np.random.Generator
    ) -> None:
        self.best = initial_weights
        self.sigma = sigma
        self.stretch = 1.0  # the noise's standard deviation, as a multiple of sigma
        self.population_size = population_size
        self.rng = rng

    def ask(self) -> np.ndarray:
        noise = self.sigma * self.stretch * self.rng.standard_normal((self.population_size, len(self.best)))
        noise[0] = 0
        return self.best + noise

    def tell(self, candidates: np.ndarray, scores: np.ndarray) -> None:
        self.best = candidates[scores.argmax()]
        if scores.min() == scores.max():
            factor = 1.3
        elif scores[0] > scores[1:].max():
            factor = 0.7
        else:
            factor = 1.03
        self.stretch = min(max(self.stretch * factor, 0.01), 10.0)


class HillClimbing(SearchAgent):
    """Hill climbing. It takes the arguments of `SearchAgent`; the policy is the incumbent."""

    linear_defaults: ClassVar[dict[str, Any]] = {"sigma": 2.0, "population_size": 16}
    network_defaults = linear_defaults

    def _make_strategy(self, initial_weights: np.ndarray, rng: np.random.Generator) -> Strategy:
        return HillClimber(initial_weights, self.sigma, self.population_size, rng)
