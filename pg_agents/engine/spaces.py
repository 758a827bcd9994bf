"""Converts the spaces that SB3's policies do not support to equivalent spaces that they do.

A policy counts discrete values from 0 in int64, and takes no `Tuple`. The model and its env keep the
original spaces, so callbacks, `predict` and `set_env` work with the env's own values.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

MAX_TABLE_ROWS = 1_000_000


class SpaceAdapter:
    """Converts one value or a batch between `env_space` and `policy_space`. This class is the identity."""

    def __init__(self, env_space: spaces.Space, policy_space: spaces.Space) -> None:
        self.env_space = env_space
        self.policy_space = policy_space
        self.is_identity = policy_space is env_space

    def to_policy(self, values: Any) -> Any:
        return values

    def to_env(self, values: Any) -> Any:
        return values


class OffsetAdapter(SpaceAdapter):
    """A `Discrete` or `MultiDiscrete` with a nonzero `start`, or a dtype other than int64."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        self.sizes = _get_sizes(space)
        super().__init__(
            space,
            spaces.MultiDiscrete(self.sizes)
            if isinstance(space, spaces.MultiDiscrete)
            else spaces.Discrete(int(self.sizes)),
        )
        self.start = np.asarray(space.start, np.int64)

    def to_policy(self, values: Any) -> np.ndarray:
        return _subtract_start(self.env_space, np.asarray(values), self.start, self.sizes)

    def to_env(self, values: Any) -> np.ndarray:
        return np.asarray(values + self.start, self.env_space.dtype)


class DictAdapter(SpaceAdapter):
    """A `Dict` of which some part needs converting."""

    def __init__(self, space: spaces.Dict, parts: dict[str, SpaceAdapter]) -> None:
        super().__init__(space, spaces.Dict([(key, part.policy_space) for key, part in parts.items()]))
        self.parts = parts

    def to_policy(self, values: Any) -> dict[str, Any]:
        return {key: part.to_policy(values[key]) for key, part in self.parts.items()}

    def to_env(self, values: Any) -> dict[str, Any]:
        return {key: part.to_env(values[key]) for key, part in self.parts.items()}


class DiscreteTupleAdapter(SpaceAdapter):
    """A `Tuple` of `Discrete`s, as a `MultiDiscrete`; with `is_tabular`, as an index in row-major order."""

    def __init__(self, space: spaces.Tuple, is_tabular: bool) -> None:
        parts: Any = space.spaces
        self.sizes = np.array([part.n for part in parts], np.int64)
        self.starts = np.array([part.start for part in parts], np.int64)
        row_count = math.prod(self.sizes.tolist())
        self.is_tabular = is_tabular and row_count <= MAX_TABLE_ROWS
        super().__init__(
            space, spaces.Discrete(row_count) if self.is_tabular else spaces.MultiDiscrete(self.sizes)
        )

    def to_policy(self, values: Any) -> np.ndarray:
        _check_part_count(self.env_space, values)
        indices = _subtract_start(self.env_space, np.array(values).T, self.starts, self.sizes)
        return np.asarray(np.ravel_multi_index(tuple(indices.T), self.sizes)) if self.is_tabular else indices

    def to_env(self, values: Any) -> tuple[Any, ...]:
        indices = np.unravel_index(values, self.sizes) if self.is_tabular else np.asarray(values).T
        return tuple(index + start for index, start in zip(indices, self.starts, strict=True))


class FlattenedTupleAdapter(SpaceAdapter):
    """Any other `Tuple`, as the vector of Gymnasium's `flatten`, in which discrete parts are one-hot."""

    def __init__(self, space: spaces.Tuple) -> None:
        flat: Any = spaces.flatten_space(space)
        super().__init__(space, spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32)))
        self.parts = [create_space_adapter(part) for part in space.spaces]

    def to_policy(self, values: Any) -> np.ndarray:
        _check_part_count(self.env_space, values)
        is_batch = np.shape(values[0]) != self.parts[0].env_space.shape
        count = len(values[0]) if is_batch else 1
        columns = []
        for part, value in zip(self.parts, values, strict=True):
            column = np.reshape(value, (count, -1))
            if isinstance(space := part.env_space, spaces.Discrete | spaces.MultiDiscrete):
                sizes = np.ravel(_get_sizes(space))
                indices = _subtract_start(space, column, np.asarray(space.start, np.int64), sizes)
                column = np.zeros((count, sizes.sum()))
                np.put_along_axis(column, indices + np.cumsum(sizes) - sizes, 1, axis=1)
            columns.append(column)
        rows = np.concatenate(columns, axis=1, dtype=np.float32)
        return rows if is_batch else rows[0]

    def to_env(self, values: Any) -> Any:
        """Converts a single value only."""
        return spaces.unflatten(self.env_space, values)


def create_space_adapter(space: spaces.Space, is_tabular: bool = False) -> SpaceAdapter:
    """With `is_tabular`, a `Tuple` of `Discrete`s becomes one `Discrete` over their combinations."""
    if isinstance(space, spaces.Discrete):
        if space.start or space.dtype != np.int64:
            return OffsetAdapter(space)
    elif isinstance(space, spaces.MultiDiscrete):
        if space.start.any() or space.dtype != np.int64:
            return OffsetAdapter(space)
    elif isinstance(space, spaces.Dict):
        parts = {key: create_space_adapter(part) for key, part in space.items()}
        if not all(part.is_identity for part in parts.values()):
            return DictAdapter(space, parts)
    elif isinstance(space, spaces.Tuple) and len(space):
        if all(isinstance(part, spaces.Discrete) for part in space.spaces):
            return DiscreteTupleAdapter(space, is_tabular)
        return FlattenedTupleAdapter(space)
    return SpaceAdapter(space, space)


def call_with_env_values(function: Callable[..., Any], adapters: Sequence[SpaceAdapter], *values: Any) -> Any:
    """Call a user's feature function with the env's form of a policy's observation and, if given, action."""
    return function(
        *(_to_python(adapter.to_env(value)) for adapter, value in zip(adapters, values, strict=False))
    )


def _to_python(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_to_python, value))
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 else value


def _get_sizes(space: Any) -> np.ndarray:
    return np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64)


def _subtract_start(
    space: spaces.Space, values: np.ndarray, start: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Checked here, so that the error names the env's value and space."""
    indices = np.asarray(values - start)
    is_invalid = (indices < 0) | (indices >= sizes)
    if indices.dtype.kind != "i":
        is_invalid |= indices % 1 != 0
    if np.count_nonzero(is_invalid):
        raise ValueError(f"observation must be in {space}, not {values.squeeze()}")
    return indices.astype(np.int64, copy=False)


def _check_part_count(space: Any, values: Any) -> None:
    if not isinstance(values, tuple) or len(values) != len(space) or isinstance(values[-1], dict):
        raise ValueError(
            f"observation must be a tuple with a value or a batch for each part of {space}, not {values!r}"
        )
