"""Creating, saving and loading SB3's replay buffers."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl

from pg_agents.engine.files import atomic_write

type BufferPath = str | Path | io.BufferedIOBase


class BufferSizeError(ValueError, MemoryError):
    """A full replay buffer would not fit in the machine's memory."""


def select_buffer_class(
    requested: type[ReplayBuffer] | None, observation_space: spaces.Space, n_steps: int
) -> type[ReplayBuffer]:
    """Return `requested`, or the class that SB3 would choose."""
    is_dict = isinstance(observation_space, spaces.Dict)
    if not (requested is None or (isinstance(requested, type) and issubclass(requested, ReplayBuffer))):
        raise ValueError(f"replay_buffer_class must be a subclass of SB3's ReplayBuffer, not {requested!r}")
    if n_steps == 1:
        return requested or (DictReplayBuffer if is_dict else ReplayBuffer)
    if requested in (None, ReplayBuffer) and not is_dict:
        return NStepReplayBuffer
    if requested is None or not issubclass(requested, NStepReplayBuffer):
        raise ValueError(f"n_steps must be 1 with {(requested or DictReplayBuffer).__name__}, not {n_steps}")
    return requested


def check_buffer_size(
    buffer_size: int, observation_space: spaces.Space, action_space: spaces.Space, shares_observations: bool
) -> None:
    """Raise `BufferSizeError` now, and not hours later: the operating system allocates pages as they fill."""
    parts: Any = (
        observation_space.values() if isinstance(observation_space, spaces.Dict) else [observation_space]
    )
    observation_bytes = sum(int(np.prod(part.shape)) * part.dtype.itemsize for part in parts)
    action_bytes = get_action_dim(action_space) * (4 if isinstance(action_space, spaces.Box) else 8)
    transition_bytes = (1 if shares_observations else 2) * observation_bytes + action_bytes + 3 * 4
    required, available = buffer_size * transition_bytes, psutil.virtual_memory().total
    if required > available:
        raise BufferSizeError(
            f"buffer_size={buffer_size:,} needs {required / 1e9:,.1f} GB, but this machine has "
            f"{available / 1e9:,.1f} GB of memory. It must be below {available // transition_bytes:,}."
        )


def truncate_last_episodes(buffer: ReplayBuffer) -> None:
    """Keep what is stored next from being read as the continuation of the newest transitions."""
    if buffer.size():
        newest = buffer.pos - 1
        if buffer.optimize_memory_usage:  # the next observation is about to be overwritten, as in SB3
            buffer.dones[newest] = True
        else:
            buffer.timeouts[newest, buffer.dones[newest] == 0] = True


def save_buffer(buffer: ReplayBuffer, path: BufferPath) -> None:
    """Pickle `buffer` as SB3 does. If that fails, an existing file at `path` is left intact."""
    if not isinstance(path, str | Path):
        save_to_pkl(path, buffer)
        return
    with atomic_write(Path(path) if Path(path).suffix else Path(f"{path}.pkl")) as temporary_path:
        save_to_pkl(temporary_path, buffer)


def load_buffer(path: BufferPath) -> ReplayBuffer:
    buffer = load_from_pkl(path)
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"{path} holds a {type(buffer).__name__}, not a replay buffer")
    return buffer
