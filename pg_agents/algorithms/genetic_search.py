"""Genetic search: selection, crossover, mutation and elites."""

from typing import Any, ClassVar

import numpy as np

from pg_agents.algorithms.search import ArrayStrategy, SearchAgent
from pg_agents.engine.population import Strategy
from pg_agents.policies.state import State


class GeneticStrategy(ArrayStrategy):
    """The best quarter are parents. A child takes each weight from either of two, and is then mutated.

    The better half of the parents are also kept unchanged, as elites, and re-evaluated.
    """

    remembered = ("best", "parents")

    def __init__(
        self, initial_weights: np.ndarray, sigma: float, population_size: int, rng: np.random.Generator
    ) -> None:
        self.best = initial_weights
        self.parents = np.tile(initial_weights, (max(population_size // 4, 1), 1))  # the fittest first
        self.sigma = sigma
        self.population_size = population_size
        self.rng = rng

    def ask(self) -> np.ndarray:
        elites = self.parents[: max(len(self.parents) // 2, 1)]
        shape = self.population_size - len(elites), len(self.best)
        mothers, fathers = self.parents[self.rng.integers(len(self.parents), size=(2, shape[0]))]
        children = np.where(self.rng.random(shape) < 0.5, mothers, fathers)
        # Log-uniform from sigma / 10 to sigma, so that some mutations explore and others refine.
        mutation_stds = self.sigma * 10 ** -self.rng.random((shape[0], 1))
        return np.concatenate([elites, children + mutation_stds * self.rng.standard_normal(shape)])

    def tell(self, candidates: np.ndarray, scores: np.ndarray) -> None:
        self.parents = candidates[np.argsort(-scores, kind="stable")[: len(self.parents)]]
        self.best = self.parents[0]

    def set_state(self, state: State) -> None:
        # population_size may have changed, and with it the number of parents.
        super().set_state(
            state | {"parents": state["parents"][np.arange(len(self.parents)) % len(state["parents"])]}
        )


class GeneticSearch(SearchAgent):
    """Genetic search. It takes the arguments of `SearchAgent`; the policy is the fittest candidate."""

    linear_defaults: ClassVar[dict[str, Any]] = {"sigma": 1.0, "population_size": 16}
    network_defaults = linear_defaults

    def _make_strategy(self, initial_weights: np.ndarray, rng: np.random.Generator) -> Strategy:
        return GeneticStrategy(initial_weights, self.sigma, self.population_size, rng)
