"""Compilable access to the arrays of SB3's `ReplayBuffer`."""

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.policies.action_masks import get_base_codec
from pg_agents.policies.compiled.kernels import copy_elements
from pg_agents.policies.row_codecs import IndexRowCodec, RowCodec
from pg_envs.compilable import Compilable, ConstantInt, NotCompilableError, compiled_as

_ARRAY_NAMES = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_POSITION, _IS_FULL = 0, 1


def check_array_buffer(buffer: ReplayBuffer) -> None:
    """Raise `NotCompilableError` unless `ArrayBuffer` behaves as the methods of `buffer` do."""
    if type(buffer) not in (ReplayBuffer, NStepReplayBuffer):
        raise NotCompilableError(f"the replay buffer is a {type(buffer).__name__}")
    if buffer.optimize_memory_usage:
        raise NotCompilableError("the replay buffer has optimize_memory_usage=True")
    if not vars(buffer).keys().isdisjoint(("add", "sample", "_get_samples")):
        raise NotCompilableError("the replay buffer has a replaced method")
    for name in _ARRAY_NAMES:
        array = getattr(buffer, name)
        if not (array.flags.c_contiguous and array.flags.writeable) or array.dtype == np.float16:
            raise NotCompilableError(f"replay_buffer.{name} is non-contiguous, read-only or float16")


def _gather_rows(out: np.ndarray, source: np.ndarray, indices: np.ndarray, width: int) -> None:
    for i in range(len(indices)):
        copy_elements(out[i], source[indices[i]], 0, width)


@compiled_as(_gather_rows)
def gather_rows(out: np.ndarray, source: np.ndarray, indices: np.ndarray, width: int) -> None:
    out[:, :width] = source[indices]


class ArrayBuffer(Compilable):
    """Adds to and samples from a buffer that passes `check_array_buffer`, in the buffer's own memory.

    Row `position * n_envs + env` holds the transition of `env` at `position`.
    """

    def __init__(
        self,
        source: ReplayBuffer,
        codecs: tuple[RowCodec, RowCodec],
        batch_size: int,
        gamma: float,
        n_steps: int,
    ) -> None:
        observation_codec, action_codec = get_base_codec(codecs[0]), codecs[1]
        self.n_envs, self.capacity = source.n_envs, source.buffer_size
        self.observation_width, self.action_width = observation_codec.width, action_codec.width
        self.gamma, self.n_steps = gamma, n_steps
        self.records_timeouts = source.handle_timeout_termination
        self._source = source
        self._source_arrays = tuple(getattr(source, name) for name in _ARRAY_NAMES)
        self.observations = self._view_rows("observations", self.observation_width)
        self.next_observations = self._view_rows("next_observations", self.observation_width)
        self.actions = self._view_rows("actions", self.action_width)
        self.rewards, self.dones, self.timeouts = (
            self._view_rows(name, 1).reshape(-1) for name in ("rewards", "dones", "timeouts")
        )
        # SB3's buffer has no array for the action masks that end the rows of next states, so it is given one.
        self.mask_width = ConstantInt(codecs[0].width - observation_codec.width)
        mask_shape = (len(self.rewards), self.mask_width)
        if self.mask_width and np.shape(vars(source).get("next_action_masks", ())) != mask_shape:
            vars(source)["next_action_masks"] = np.ones(mask_shape, bool)
        self.next_masks = vars(source)["next_action_masks"] if self.mask_width else np.ones((0, 0), bool)
        self._source_cursor = [source.pos, source.full]  # as of the last `write_back`
        self.cursor = np.array(self._source_cursor, np.int64)
        self.first_rows, self.last_rows = np.zeros(batch_size, np.int64), np.zeros(batch_size, np.int64)
        self._validate_contents(observation_codec, action_codec)

    def add(
        self,
        env: int,
        state: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        row = self.cursor[_POSITION] * self.n_envs + env
        copy_elements(self.observations[row], state, 0, self.observation_width)
        copy_elements(self.next_observations[row], next_state, 0, self.observation_width)
        copy_elements(self.actions[row], action, 0, self.action_width)
        for k in range(self.mask_width):
            self.next_masks[row, k] = next_state[self.observation_width + k] != 0
        self.rewards[row] = reward
        self.dones[row] = terminated | truncated
        self.timeouts[row] = truncated & self.records_timeouts

    def end_step(self) -> None:
        """Complete a vector step, after `add` for each env."""
        self.cursor[_POSITION] += 1
        if self.cursor[_POSITION] == self.capacity:
            self.cursor[_POSITION], self.cursor[_IS_FULL] = 0, 1

    def sample(self, batch: Minibatch, rng: np.random.Generator) -> None:
        """Fill `batch` with transitions that are drawn uniformly, with replacement."""
        n_envs, total_rows = self.n_envs, self.capacity * self.n_envs
        end_row = self.cursor[_POSITION] * n_envs
        row_count = total_rows if self.cursor[_IS_FULL] else end_row
        newest_row = (end_row if end_row else total_rows) - n_envs  # that of env 0
        for i in range(batch.size):
            self.first_rows[i] = int(rng.random() * row_count)
        for i in range(batch.size):
            row = self.first_rows[i]
            reward, discount = np.float64(self.rewards[row]), self.gamma
            for _ in range(self.n_steps - 1):
                if self.dones[row] or self.timeouts[row] or newest_row <= row < newest_row + n_envs:
                    break
                row = (row + n_envs) % total_rows
                reward += discount * self.rewards[row]
                discount *= self.gamma
            self.last_rows[i], batch.rewards[i] = row, reward
            batch.discounts[i] = discount * (1 - self.dones[row] * (1 - self.timeouts[row]))
        gather_rows(batch.observations, self.observations, self.first_rows, self.observation_width)
        gather_rows(batch.actions, self.actions, self.first_rows, self.action_width)
        gather_rows(batch.next_observations, self.next_observations, self.last_rows, self.observation_width)
        for k in range(self.mask_width):
            for i in range(batch.size):
                batch.next_observations[i, self.observation_width + k] = self.next_masks[self.last_rows[i], k]

    # The methods below are never compiled.

    def write_back(self) -> None:
        """Update `pos` and `full` of the SB3 buffer."""
        position, is_full = self.cursor.tolist()
        if self._source_cursor != (cursor := [position, bool(is_full)]):
            self._source.pos, self._source.full = self._source_cursor = cursor

    def is_view_of(self, source: ReplayBuffer | None) -> bool:
        """False once `source` is another buffer, or Python has added to it or replaced one of its arrays."""
        return (
            source is self._source
            and [source.pos, source.full] == self._source_cursor
            and all(
                getattr(source, name) is array
                for name, array in zip(_ARRAY_NAMES, self._source_arrays, strict=True)
            )
        )

    def _view_rows(self, name: str, width: int) -> np.ndarray:
        array = getattr(self._source, name)
        if array.shape[:2] != (self.capacity, self.n_envs) or array[0, 0].size != width:
            raise ValueError(
                f"replay_buffer.{name} must have {width} numbers for each of {self.capacity:,} positions and "
                f"{self.n_envs} envs, not the shape {array.shape}"
            )
        return array.reshape(-1, width)

    def _validate_contents(self, observation_codec: RowCodec, action_codec: RowCodec) -> None:
        """Compiled code indexes arrays with these values."""
        if not 0 <= self._source.pos < self.capacity:
            raise ValueError(f"replay_buffer.pos must be below {self.capacity:,}, not {self._source.pos}")
        row_count = self._source.size() * self.n_envs
        codecs = {
            "observations": observation_codec,
            "next_observations": observation_codec,
            "actions": action_codec,
        }
        for name, codec in codecs.items():
            if isinstance(codec, IndexRowCodec) and not codec.are_valid(getattr(self, name)[:row_count]):
                raise ValueError(f"replay_buffer.{name} has a value that is not in {codec.space}")
