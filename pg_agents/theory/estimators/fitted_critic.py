"""A state-value function for any env: ridge regression of returns on random features."""

import numpy as np

FEATURE_COUNT = 128
RIDGE_PENALTY = 1e-4


class FittedCritic:
    """v(x) = w·[1, tanh(xW + b)], where x holds the flattened observation and the time step.

    The first batch of inputs fixes their standardization. Memory does not grow with the number of samples.
    """

    def __init__(self, inputs: np.ndarray, rng: np.random.Generator) -> None:
        self._mean = inputs.mean(axis=0)
        deviations = inputs.std(axis=0)
        self._scale = np.where(deviations > 1e-6, deviations, np.inf)
        self._projection = rng.normal(0, inputs.shape[1] ** -0.5, (inputs.shape[1], FEATURE_COUNT))
        self._offsets = rng.normal(size=FEATURE_COUNT)
        self._gram = np.zeros((FEATURE_COUNT + 1, FEATURE_COUNT + 1))
        self._moments = np.zeros(FEATURE_COUNT + 1)
        self._weights = np.zeros(FEATURE_COUNT + 1)

    def add_samples(self, inputs: np.ndarray, returns: np.ndarray) -> None:
        features = self._compute_features(inputs)
        self._gram += features.T @ features
        self._moments += returns @ features
        penalties = np.full(FEATURE_COUNT + 1, RIDGE_PENALTY * self._gram[0, 0])
        penalties[0] = 0  # A constant shift of the returns then shifts only the intercept.
        self._weights = np.linalg.solve(self._gram + np.diag(penalties), self._moments)

    def predict_values(self, inputs: np.ndarray) -> np.ndarray:
        return self._compute_features(inputs) @ self._weights

    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        hidden = np.tanh((inputs - self._mean) / self._scale @ self._projection + self._offsets)
        return np.column_stack([np.ones(len(inputs)), hidden])
