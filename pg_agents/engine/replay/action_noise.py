"""SB3's `ActionNoise` objects, as noise that a rule adds to its actions."""

import copy

import numpy as np
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
    VectorizedActionNoise,
)

from pg_agents.engine.replay.python_buffer import seed_numpy
from pg_agents.policies.state import Stateful
from pg_envs.compilable import NotCompilableError

_MEAN, _RATE, _SCALE, _INITIAL = range(4)


def check_action_noise(noise: ActionNoise | None) -> None:
    """Raise `NotCompilableError` unless `GaussianProcessNoise` behaves as `noise` does."""
    for part in _split_noise(noise):
        if type(part) not in (NormalActionNoise, OrnsteinUhlenbeckActionNoise):
            raise NotCompilableError(f"the action noise is a {type(part).__name__}")


def _split_noise(noise: ActionNoise | None) -> list[ActionNoise]:
    """Return the noise of each env, or a single noise that describes them all."""
    if noise is None:
        return []
    return noise.noises if type(noise) is VectorizedActionNoise else [noise]


def _read_parameters(noise: ActionNoise | None, shape: tuple[int, ...]) -> np.ndarray:
    """Return the coefficients of `GaussianProcessNoise`, shaped (noises, 4, action axes)."""
    parts = _split_noise(noise)
    parameters = np.zeros((len(parts), 4, *shape))
    for coefficients, part in zip(parameters, parts, strict=True):
        if isinstance(part, OrnsteinUhlenbeckActionNoise):
            initial = 0.0 if part.initial_noise is None else part.initial_noise
            values = part._mu, part._theta * part._dt, part._sigma * np.sqrt(part._dt), initial
        else:
            assert isinstance(part, NormalActionNoise)
            values = part._mu, 1.0, part._sigma, 0.0
        try:
            for index, value in enumerate(values):
                coefficients[index] = value
        except ValueError:
            raise ValueError(f"action_noise must have the actions' shape, {shape}, not be {part}") from None
    if not np.isfinite(parameters).all():
        raise ValueError(f"action_noise must have finite parameters, not be {noise}")
    return parameters.reshape(len(parts), 4, int(np.prod(shape)))


class GaussianProcessNoise(Stateful):
    """x ← x + rate · (mean − x) + scale · ε, for each env and action axis.

    This is SB3's Ornstein-Uhlenbeck noise with rate θ·dt and scale σ√dt, and its normal noise with rate 1.
    """

    episodic = ("values",)

    def __init__(self, source: ActionNoise | None, n_envs: int, action_shape: tuple[int, ...]) -> None:
        self._shape = action_shape
        self._source_parameters = parameters = _read_parameters(source, action_shape)
        if len(parameters) not in (0, 1, n_envs):
            raise ValueError(f"action_noise must be for {n_envs} envs, not for {len(parameters)}")
        self.is_enabled = source is not None
        self.parameters = np.zeros((n_envs, *parameters.shape[1:]))
        if self.is_enabled:
            self.parameters[:] = parameters
        self.values = self.parameters[:, _INITIAL].copy()

    def add_to(self, env: int, action: np.ndarray, rng: np.random.Generator) -> None:
        if self.is_enabled:
            values, parameters = self.values[env], self.parameters[env]
            for axis in range(len(values)):
                drift = parameters[_RATE, axis] * (parameters[_MEAN, axis] - values[axis])
                values[axis] += drift + parameters[_SCALE, axis] * rng.standard_normal()
                action[axis] += values[axis]

    def reset(self, env: int) -> None:
        for axis in range(self.values.shape[1]):
            self.values[env, axis] = self.parameters[env, _INITIAL, axis]

    def is_view_of(self, source: ActionNoise | None) -> bool:
        """False once a callback has changed the noise, for example to decay it. This is never compiled."""
        return np.array_equal(_read_parameters(source, self._shape), self._source_parameters)


class PythonNoise:
    """The interface of `GaussianProcessNoise`, on the methods of any `ActionNoise`, for torch mode."""

    def __init__(self, source: ActionNoise, n_envs: int) -> None:
        self._source = source
        self._noises = _split_noise(source)
        if len(self._noises) != n_envs:
            self._noises = [copy.deepcopy(self._noises[0]) for _ in range(n_envs)]

    def add_to(self, env: int, action: np.ndarray, rng: np.random.Generator) -> None:
        with seed_numpy(rng):
            action += np.ravel(self._noises[env]())

    def reset(self, env: int) -> None:
        self._noises[env].reset()

    def is_view_of(self, source: ActionNoise | None) -> bool:
        return source is self._source
