"""Observations and actions as flat rows of numbers, the form in which rules receive them in every mode."""

import math
from itertools import accumulate, pairwise, starmap
from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import PyTorchObs

from pg_envs.compilable import Compilable, compiled_as, specialize_size

type SpaceBatch = ArrayLike | dict[str, np.ndarray]  # one or more elements of a space


def _are_all_finite(values: np.ndarray, size: int) -> bool:
    finite = True
    for i in range(size):
        finite &= abs(values[i]) < math.inf
    return finite


@compiled_as(_are_all_finite)
def are_all_finite(values: np.ndarray, size: int) -> bool:
    return np.count_nonzero(np.isfinite(values[:size])) == size


class RowCodec(Compilable):
    """Rows of real numbers, for a Box or MultiBinary."""

    def __init__(self, space: spaces.Space, width: int, dtype: type = np.float32) -> None:
        self.space = space
        self.width = specialize_size(width)
        self.dtype = dtype

    def allocate(self, count: int) -> np.ndarray:
        return np.zeros((count, self.width), self.dtype)

    def encode(self, batch: SpaceBatch) -> np.ndarray:
        return np.asarray(batch).reshape(-1, self.width)

    def decode(self, rows: np.ndarray, device: torch.device) -> PyTorchObs:
        """Convert rows to the batch that an SB3 policy takes. It may share their memory."""
        return torch.as_tensor(rows.reshape(len(rows), *self.space.shape or ()), device=device)

    def is_valid(self, row: np.ndarray) -> bool:
        return are_all_finite(row, self.width)

    def are_valid(self, rows: np.ndarray) -> bool:
        return bool(np.isfinite(rows).all())

    def check_bounds(self, rows: np.ndarray, name: str) -> None:
        """Raise IndexError unless `rows`, one row or several, can index the policy's arrays."""
        if rows.shape[-1:] != (self.width,):
            raise IndexError(f"{name} must be a row of length {self.width}, not of shape {rows.shape}")

    def copy_checked(self, rows: np.ndarray, name: str) -> np.ndarray:
        """Return a copy of `rows` in the codec's dtype, after `check_bounds`."""
        self.check_bounds(rows, name)
        return np.array(rows, self.dtype)


class IndexRowCodec(RowCodec):
    """Rows of indices, for a Discrete or MultiDiscrete. Compiled code indexes arrays with them."""

    def __init__(self, space: spaces.Space, sizes: ArrayLike) -> None:
        self.sizes = np.array(sizes, np.int64, ndmin=1)
        super().__init__(space, len(self.sizes), np.int64)

    def is_valid(self, row: np.ndarray) -> bool:
        valid = True
        for i in range(self.width):
            valid &= bool(np.uint64(row[i]) < np.uint64(self.sizes[i]))  # a negative index wraps around
        return valid

    def are_valid(self, rows: np.ndarray) -> bool:
        if rows.size == 1:  # the usual case, and ten times as fast
            return 0 <= rows.item() < self.sizes.item()
        return not np.count_nonzero((rows < 0) | (rows >= self.sizes))

    def check_bounds(self, rows: np.ndarray, name: str) -> None:
        super().check_bounds(rows, name)
        if not self.are_valid(rows):
            raise IndexError(f"{name} must be in {self.space}, not {rows.squeeze()}")


class DictRowCodec(RowCodec):
    """Rows that concatenate the subspaces of a Dict."""

    def __init__(self, space: spaces.Dict) -> None:
        self.parts = {key: create_codec(part) for key, part in space.items()}
        offsets = [0, *accumulate(int(part.width) for part in self.parts.values())]
        self.columns = dict(zip(self.parts, starmap(slice, pairwise(offsets)), strict=True))
        super().__init__(space, offsets[-1])

    def encode(self, batch: SpaceBatch) -> np.ndarray:
        assert isinstance(batch, dict)
        return np.concatenate([part.encode(batch[key]) for key, part in self.parts.items()], axis=1)

    def decode(self, rows: np.ndarray, device: torch.device) -> PyTorchObs:
        tensors = {key: part.decode(rows[:, self.columns[key]], device) for key, part in self.parts.items()}
        return cast(dict[str, torch.Tensor], tensors)  # a Dict is never nested

    def is_valid(self, row: np.ndarray) -> bool:
        return self.are_valid(row[None])

    def are_valid(self, rows: np.ndarray) -> bool:
        return all(part.are_valid(rows[:, self.columns[key]]) for key, part in self.parts.items())

    def check_bounds(self, rows: np.ndarray, name: str) -> None:
        super().check_bounds(rows, name)
        for key, part in self.parts.items():
            part.check_bounds(rows[..., self.columns[key]], f"{name}[{key!r}]")


def validate_space(space: spaces.Space, name: str) -> None:
    """Raise ValueError if agents do not support `space`. `name` is used in the message."""
    if isinstance(space, spaces.Discrete):
        return
    if isinstance(space, spaces.Tuple) and name == "observation_space" and len(space):
        for index, part in enumerate(space.spaces):
            validate_space(part, f"observation_space[{index}]")
        return
    if isinstance(space, spaces.Dict) and name == "observation_space" and len(space):
        for key, part in space.items():
            validate_space(part, f"observation_space[{key!r}]")
        return
    is_flat = isinstance(space, spaces.MultiDiscrete) and len(space.shape) <= 1
    if not (is_flat or isinstance(space, spaces.Box | spaces.MultiBinary)):
        raise ValueError(f"{name} must be a Box, Discrete, flat MultiDiscrete or MultiBinary, not {space}")


def create_codec(space: spaces.Space) -> RowCodec:
    """Return the codec for a policy's space, which is not a `Tuple` and counts from 0."""
    if isinstance(space, spaces.Discrete):
        return IndexRowCodec(space, space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return IndexRowCodec(space, space.nvec)
    if isinstance(space, spaces.Dict):
        return DictRowCodec(space)
    return RowCodec(space, math.prod(space.shape or ()), np.uint8 if is_image_space(space) else np.float32)
