"""CMA-ES, from the `cmaes` library, with restarts."""

from typing import Any, ClassVar

import numpy as np

from pg_agents.algorithms.cma_adapter import CMAOptimizer
from pg_agents.algorithms.search import ArrayStrategy, SearchAgent
from pg_agents.engine.population import Strategy
from pg_agents.policies.state import State, select_prefix
from pg_envs import checks

WINDOW_GENERATIONS = 20
MAX_STALE_WINDOWS = 3


class RestartingCMA(ArrayStrategy):
    """CMA-ES that restarts from the initial weights when a run stops improving.

    Returns are noisy, so progress is measured over windows of generations. The last two candidates of each
    generation are not samples: they are the champion, and a challenger that was the run's mean at the start
    of the window. The challenger replaces the champion if it scores higher. `best` is the run's mean while
    its challengers win, and the champion otherwise.
    """

    remembered = ("best", "start", "champion", "challenger", "leads", "window", "peak", "stale_windows")

    def __init__(
        self, initial_weights: np.ndarray, sigma: float, population_size: int, rng: np.random.Generator
    ) -> None:
        self.best = self.start = self.champion = initial_weights
        self.sigma = sigma
        self.sample_count = population_size - 2
        self.rng = rng
        # For each generation: the samples' median score, and the challenger's minus the champion's.
        self.window = np.zeros((WINDOW_GENERATIONS, 2))
        self._restart_run()
        self.leads = True

    def ask(self) -> np.ndarray:
        return np.vstack([self.run.sample_population(self.rng), self.champion, self.challenger])

    def tell(self, candidates: np.ndarray, scores: np.ndarray) -> None:
        run = self.run
        self.window[run.generation % WINDOW_GENERATIONS] = np.median(scores[:-2]), scores[-1] - scores[-2]
        run.update_distribution(candidates[:-2], scores[:-2])
        if run.generation % WINDOW_GENERATIONS == 0:
            self._end_window()
        if self.stale_windows >= MAX_STALE_WINDOWS or not 1e-9 < run.sigma / self.sigma < 1e9:
            self._restart_run()
        self.best = self.run.mean if self.leads else self.champion

    def get_state(self) -> State:
        run_state = {f"run/{name}": array for name, array in self.run.get_state().items()}
        return super().get_state() | run_state | {"first_sigma": np.array(self.sigma)}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.run.set_state(select_prefix(state, "run/"))
        self.run.sigma *= self.sigma / float(state["first_sigma"])  # the setting may have been changed

    def _restart_run(self) -> None:
        self.run = CMAOptimizer(self.start, self.sigma, self.sample_count)
        self.challenger = self.start
        self.leads = False  # whether this run's last challenger won
        self.peak = -np.inf  # this run's highest mean score over a window
        self.stale_windows = 0

    def _end_window(self) -> None:
        mean_score, challenger_margin = self.window.mean(axis=0)
        standard_error = self.window[:, 0].std() / np.sqrt(WINDOW_GENERATIONS)
        if not np.array_equal(self.challenger, self.champion):
            self.leads = bool(challenger_margin > 0)
        if self.leads:
            self.champion = self.challenger
        self.challenger = self.run.mean
        self.stale_windows = 0 if mean_score - standard_error > self.peak else self.stale_windows + 1
        self.peak = max(self.peak, mean_score)


class CMAES(SearchAgent):
    """CMA-ES. It takes the arguments of `SearchAgent`; the policy is the mean of the best run.

    Above 150 weights, the covariance is diagonal.
    """

    linear_defaults: ClassVar[dict[str, Any]] = {"sigma": 1.0, "population_size": 16}
    network_defaults: ClassVar[dict[str, Any]] = {"sigma": 1.0, "population_size": 24}

    def _validate_settings(self) -> None:
        super()._validate_settings()
        checks.validate_integer("population_size", self.population_size, 4, 10_000)

    def _make_strategy(self, initial_weights: np.ndarray, rng: np.random.Generator) -> Strategy:
        return RestartingCMA(initial_weights, self.sigma, self.population_size, rng)
