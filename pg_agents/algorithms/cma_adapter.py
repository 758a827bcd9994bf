"""The only module that uses private attributes of `cmaes`.

Its public interface cannot save or restore a run, and draws one sample per call from its own generator,
which takes as long as evaluating the sample.
"""

import cmaes
import numpy as np

from pg_agents.policies.state import State, load_array

# A full covariance matrix costs the cube of the dimension in each generation.
MAX_FULL_COVARIANCE_DIMENSION = 150
# The keys of the saved state, and the library's attribute for each.
_STATE_ATTRIBUTES = {
    "mean": "_mean",
    "sigma": "_sigma",
    "covariance": "_C",
    "sigma_path": "_p_sigma",
    "covariance_path": "_pc",
    "generation": "_g",
}


class CMAOptimizer:
    """One CMA-ES run that maximizes. Above 150 dimensions, its covariance is diagonal."""

    def __init__(self, mean: np.ndarray, sigma: float, population_size: int) -> None:
        optimizer_class = cmaes.CMA if len(mean) <= MAX_FULL_COVARIANCE_DIMENSION else cmaes.SepCMA
        with np.errstate(divide="ignore"):  # with one parent, it takes the minimum of some infinite bounds
            self._optimizer = optimizer_class(mean.copy(), sigma, population_size=population_size)

    @property
    def mean(self) -> np.ndarray:
        return self._optimizer._mean.copy()

    @property
    def sigma(self) -> float:
        return self._optimizer._sigma

    @sigma.setter
    def sigma(self, sigma: float) -> None:
        self._optimizer._sigma = sigma

    @property
    def generation(self) -> int:
        return self._optimizer.generation

    def sample_population(self, rng: np.random.Generator) -> np.ndarray:
        """Samples of N(mean, sigma² C), shaped (population_size, dimension)."""
        optimizer = self._optimizer
        noise = rng.standard_normal((optimizer.population_size, optimizer.dim))
        if isinstance(optimizer, cmaes.CMA):
            # C's symmetric square root, because the signs of its eigenvectors differ between LAPACK builds.
            eigenvectors, stds = optimizer._eigen_decomposition()
            steps = (noise @ eigenvectors * stds) @ eigenvectors.T
        else:
            steps = noise * optimizer._eigen_decomposition()
        return optimizer._mean + optimizer._sigma * steps

    def update_distribution(self, samples: np.ndarray, scores: np.ndarray) -> None:
        self._optimizer.tell(list(zip(samples, -scores, strict=True)))

    def get_state(self) -> State:
        return {key: np.array(getattr(self._optimizer, name)) for key, name in _STATE_ATTRIBUTES.items()}

    def set_state(self, state: State) -> None:
        for key, current in self.get_state().items():
            setattr(self._optimizer, _STATE_ATTRIBUTES[key], load_array(current, state, key)[()])
        self._optimizer._D = None  # invalidates the cached eigendecomposition
