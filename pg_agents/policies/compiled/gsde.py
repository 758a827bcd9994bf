"""Generalized state-dependent exploration (Raffin et al. 2021), as SB3 parameterizes it."""

import numpy as np

from pg_agents.policies.compiled.distributions import Gaussian
from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.kernels import allocate_padded, compute_dot
from pg_agents.policies.state import Stateful
from pg_envs.compilable import ConstantInt


class StateDependentGaussian(Gaussian, Stateful):
    """action = mean + x · E, where x is the input of the last layer and E_kj ~ N(0, s_kj²).

    Each env keeps its E between calls of `reset_noise`. Marginally, σ_j² = Σ_k x_k² s_kj² + ε.
    ln s, shaped (features, axes), is at `weight_offset`. No gradient flows from σ into x.
    """

    episodic = ("noise",)

    def __init__(
        self, size: int, weight_offset: int, feature_count: int, n_envs: int, epsilon: float
    ) -> None:
        super().__init__(size, weight_offset, feature_count=feature_count)
        self.feature_count = ConstantInt(feature_count)
        self.epsilon = epsilon
        self.noise = np.zeros((n_envs, size, feature_count), np.float32)  # each Eᵀ
        self.variances = allocate_padded(size, feature_count)  # (s²)ᵀ
        self.are_variances_valid = False
        self.scratch = allocate_padded(feature_count * size)

    def invalidate_cache(self) -> None:
        self.are_variances_valid = False

    def update_variances(self, weights: np.ndarray) -> None:
        if not self.are_variances_valid:
            self.are_variances_valid = True
            for k in range(self.feature_count):
                for j in range(self.n_outputs):
                    self.variances[j, k] = np.exp(2 * weights[self.weight_offset + k * self.n_outputs + j])

    def compute_parameters(self, outputs: np.ndarray, weights: np.ndarray, parameters: np.ndarray) -> None:
        self.update_variances(weights)
        features, squares = parameters[2 * self.n_outputs :], self.scratch
        for k in range(self.feature_count):
            squares[k] = features[k] * features[k]
        for j in range(self.n_outputs):
            parameters[j] = outputs[j]
            variance = compute_dot(squares, self.variances[j], self.feature_count) + np.float32(self.epsilon)
            parameters[self.n_outputs + j] = np.sqrt(variance)

    def add_log_std_gradient(self, parameters: np.ndarray, scale: float, gradient: Gradient) -> None:
        """∂ln σ_j / ∂ln s_kj = x_k² s_kj² / σ_j²."""
        size, features, terms = self.n_outputs, parameters[2 * self.n_outputs :], self.scratch
        for j in range(size):
            factor = self.log_std_gradient[j] / (parameters[size + j] * parameters[size + j])
            variances = self.variances[j]
            for k in range(self.feature_count):
                terms[k * size + j] = factor * features[k] * features[k] * variances[k]
        gradient.add(0, self.weight_offset, terms, 0, scale, self.feature_count * size)

    def compute_log_std_tangent(self, parameters: np.ndarray, weight_tangent: np.ndarray, axis: int) -> float:
        size, features, tangent = self.n_outputs, parameters[2 * self.n_outputs :], 0.0
        for k in range(self.feature_count):
            weight = features[k] * features[k] * self.variances[axis, k]
            tangent += weight * weight_tangent[self.weight_offset + k * size + axis]
        return tangent / (parameters[size + axis] * parameters[size + axis])

    def reset_noise(self, weights: np.ndarray, rng: np.random.Generator) -> None:
        self.update_variances(weights)
        for env in range(len(self.noise)):
            for k in range(self.feature_count):
                for j in range(self.n_outputs):
                    self.noise[env, j, k] = np.sqrt(self.variances[j, k]) * np.float32(rng.standard_normal())

    def explore(self, env: int, parameters: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        features = parameters[2 * self.n_outputs :]
        for j in range(self.n_outputs):
            action[j] = parameters[j] + compute_dot(features, self.noise[env][j], self.feature_count)
