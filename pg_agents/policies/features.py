"""User-defined feature vectors for a LinearPolicy: x(s,a) for the actor and x(s) for the critic."""

import copy
from collections.abc import Callable, Iterable

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.type_aliases import PyTorchObs

from pg_envs import checks

type FeatureCallable = Callable[..., ArrayLike]  # of (observation, action), or of the observation alone
type Features = FeatureTable | FeatureFunction


class FeatureTable:
    """The features of every `Discrete` observation. `source` is the array."""

    def __init__(self, table: np.ndarray) -> None:
        self.source = table.astype(np.float32)
        self.size = table.shape[-1]

    def compute_batch(self, obs: PyTorchObs, weights: torch.Tensor) -> torch.Tensor:
        """Return the features of `obs`, with the dtype and device of `weights`."""
        assert isinstance(obs, torch.Tensor)
        return torch.from_numpy(self.source)[obs.long().reshape(-1).cpu()].to(weights)

    def solve_weights(self, name: str, outputs: ArrayLike, up_to_shift: bool) -> np.ndarray:
        """Return the least-norm θ with θ·x(s,a) = `outputs`, optionally up to a constant per observation."""
        table = self.source.astype(np.float64)
        if up_to_shift:
            table -= table.mean(axis=1, keepdims=True)
        inputs, targets = table.reshape(-1, self.size), np.broadcast_to(outputs, table.shape[:2]).ravel()
        theta = np.linalg.lstsq(inputs, targets)[0]
        if not np.allclose(inputs @ theta, targets, atol=1e-5):
            raise ValueError(f"no weights on these features give {name}")
        return theta


class FeatureFunction:
    """Features that Python computes for each observation. `source` is the callable."""

    def __init__(
        self, name: str, source: FeatureCallable, space: spaces.Space, action_count: int | None
    ) -> None:
        self.name, self.source, self.action_count = name, source, action_count
        space = copy.deepcopy(space)  # sampling the original would advance its generator
        space.seed(0)
        self.size = _evaluate_features(name, source, [space.sample()], action_count, None).shape[-1]

    def compute_batch(self, obs: PyTorchObs, weights: torch.Tensor) -> torch.Tensor:
        """Return the features of `obs`, with the dtype and device of `weights`."""
        observations: Iterable[object]
        if isinstance(obs, dict):
            value_tuples = zip(*(tensor.cpu().numpy() for tensor in obs.values()), strict=True)
            observations = [dict(zip(obs, values, strict=True)) for values in value_tuples]
        else:
            observations = obs.cpu().numpy()
        vectors = _evaluate_features(self.name, self.source, observations, self.action_count, self.size)
        return torch.from_numpy(vectors).to(weights)

    def solve_weights(self, name: str, outputs: ArrayLike, up_to_shift: bool) -> np.ndarray:
        raise ValueError(f"{name} cannot be combined with features unless the observations are Discrete")


def create_features(
    name: str,
    source: ArrayLike | FeatureCallable | None,
    observation_space: spaces.Space,
    action_space: spaces.Space | None = None,
) -> Features | None:
    """Validate the argument `name`. With an `action_space`, the features also depend on the action."""
    if source is None:
        return None
    if action_space is not None and not isinstance(action_space, spaces.Discrete):
        raise ValueError(f"{name} needs Discrete actions, not {action_space}")
    action_count = None if action_space is None else int(action_space.n)
    if not isinstance(observation_space, spaces.Discrete):
        if not callable(source):
            raise ValueError(f"{name} must be a callable, not an array, to observe {observation_space}")
        return FeatureFunction(name, source, observation_space, action_count)
    observation_count = int(observation_space.n)
    if callable(source):
        return FeatureTable(_evaluate_features(name, source, range(observation_count), action_count, None))
    return FeatureTable(
        checks.validate_array(name, source, _get_shape(observation_count, action_count, None))
    )


def _evaluate_features(
    name: str,
    source: FeatureCallable,
    observations: Iterable[object],
    action_count: int | None,
    size: int | None,
) -> np.ndarray:
    vectors = [
        source(observation)
        if action_count is None
        else [source(observation, action) for action in range(action_count)]
        for observation in observations
    ]
    return checks.validate_array(name, vectors, _get_shape(len(vectors), action_count, size))


def _get_shape(observation_count: int, action_count: int | None, size: int | None) -> tuple[int | None, ...]:
    return (observation_count, size) if action_count is None else (observation_count, action_count, size)
