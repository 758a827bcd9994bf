"""Softmax policies in float64, and the derivatives of their preferences by their parameters."""

import math
from abc import ABC, abstractmethod

import numpy as np

from pg_agents.theory.memory import iterate_batches, validate_matrix_size


class Softmax(ABC):
    """An immutable policy π(a|o) ∝ exp h(o,a), over the actions that `action_masks` allows.

    Attributes:
        parameters: The flat parameter vector.
        shapes: The name and shape of each consecutive part of `parameters`.
        probabilities: π, of shape (observations, actions).
    """

    parameters: np.ndarray
    shapes: dict[str, tuple[int, ...]]
    probabilities: np.ndarray
    action_masks: np.ndarray | None

    @abstractmethod
    def replace_parameters(self, parameters: np.ndarray) -> Softmax:
        """Return the same policy with other parameters."""

    @abstractmethod
    def backpropagate(self, preference_gradient: np.ndarray) -> np.ndarray:
        """Return Σ preference_gradient[o,a] ∇h(o,a)."""

    @abstractmethod
    def compute_jacobian(self, observations: np.ndarray) -> np.ndarray:
        """Return ∇h(o,a), of shape (observations, actions, parameters)."""

    def compute_scores(self, observations: np.ndarray) -> np.ndarray:
        """Return ∇ln π(a|o), of shape (observations, actions, parameters)."""
        validate_matrix_size("∇ln π", len(observations) * self.probabilities.shape[1], self.parameters.size)
        return subtract_expectation(self.compute_jacobian(observations), self.probabilities[observations])

    def compute_fisher(self, visits: np.ndarray) -> np.ndarray:
        """Return Σ_o visits(o) Σ_a π(a|o) ∇ln π ∇ln πᵀ."""
        size = self.parameters.size
        matrix = np.zeros((size, size))
        for batch in iterate_batches(np.flatnonzero(visits), size * self.probabilities.shape[1]):
            weighted_scores = self._compute_weighted_scores(batch, visits)
            matrix += weighted_scores.T @ weighted_scores
        return matrix

    def compute_natural_gradient(self, visits: np.ndarray, advantages: np.ndarray) -> np.ndarray:
        """Return F⁺∇J: the minimum-norm w for which w·∇ln π is the least-squares fit of the advantages.

        Least squares on the scores, unlike inverting F, does not square the condition number.
        """
        visited = np.flatnonzero(visits)
        targets = np.sqrt(visits[:, None] * self.probabilities) * advantages
        return np.linalg.lstsq(self._compute_weighted_scores(visited, visits), targets[visited].ravel())[0]

    def unflatten(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Split a flat vector into arrays with the names and shapes of the parameters."""
        parts = np.split(vector, np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1])
        return {name: part.reshape(self.shapes[name]) for name, part in zip(self.shapes, parts, strict=True)}

    def _compute_weighted_scores(self, observations: np.ndarray, visits: np.ndarray) -> np.ndarray:
        weights = np.sqrt(visits[observations, None] * self.probabilities[observations])
        return (self.compute_scores(observations) * weights[..., None]).reshape(-1, self.parameters.size)


class TabularSoftmax(Softmax):
    """h(o,a) = θ[o,a]."""

    def __init__(
        self,
        theta: np.ndarray,
        action_masks: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
    ) -> None:
        self.parameters = theta.ravel()
        self.shapes = {"theta": theta.shape}
        self.action_masks = action_masks
        self.probabilities = compute_softmax(theta, action_masks) if probabilities is None else probabilities

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray) -> TabularSoftmax:
        with np.errstate(divide="ignore"):
            return cls(np.log(probabilities), None, probabilities)

    def replace_parameters(self, parameters: np.ndarray) -> TabularSoftmax:
        return TabularSoftmax(parameters.reshape(self.probabilities.shape), self.action_masks)

    def backpropagate(self, preference_gradient: np.ndarray) -> np.ndarray:
        return preference_gradient.ravel()

    def compute_jacobian(self, observations: np.ndarray) -> np.ndarray:
        indices = np.arange(self.parameters.size).reshape(self.probabilities.shape)[observations]
        return (indices[..., None] == np.arange(self.parameters.size)).astype(float)

    def compute_natural_gradient(self, visits: np.ndarray, advantages: np.ndarray) -> np.ndarray:
        """Return the advantages, centered for minimum norm. This needs no matrix, however large θ is."""
        is_possible = self.probabilities > 0
        mean = advantages.mean(axis=1, keepdims=True, where=is_possible)
        return np.where(is_possible, advantages - mean, 0).ravel()


class FeatureSoftmax(Softmax):
    """h(o,a) = θ·x(o,a)."""

    def __init__(
        self, theta: np.ndarray, features: np.ndarray, action_masks: np.ndarray | None = None
    ) -> None:
        self.parameters = theta
        self.shapes = {"theta": theta.shape}
        self.features = features
        self.action_masks = action_masks
        self.probabilities = compute_softmax(features @ theta, action_masks)

    def replace_parameters(self, parameters: np.ndarray) -> FeatureSoftmax:
        return FeatureSoftmax(parameters, self.features, self.action_masks)

    def backpropagate(self, preference_gradient: np.ndarray) -> np.ndarray:
        return np.tensordot(preference_gradient, self.features, 2)

    def compute_jacobian(self, observations: np.ndarray) -> np.ndarray:
        return self.features[observations]


def mask_preferences(preferences: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
    return preferences if action_masks is None else np.where(action_masks, preferences, -np.inf)


def compute_softmax(preferences: np.ndarray, action_masks: np.ndarray | None = None) -> np.ndarray:
    preferences = mask_preferences(preferences, action_masks)
    weights = np.exp(preferences - preferences.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def subtract_expectation(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return values[o,a] − Σ_b π(b|o) values[o,b].

    Subtracting the most probable action's value first prevents cancellation in that action's small result.
    """
    modal_values = values[np.arange(len(values)), probabilities.argmax(axis=1)]
    differences = values - modal_values[:, None]
    return differences - np.einsum("oa,oa...->o...", probabilities, differences)[:, None]


def encode_one_hot(actions: np.ndarray, n_actions: int) -> np.ndarray:
    """Return the probabilities of the deterministic policy that takes `actions`."""
    return (actions[:, None] == np.arange(n_actions)).astype(float)
