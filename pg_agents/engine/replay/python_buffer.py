"""Access to any SB3 replay buffer through its own methods, for torch mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.policies.row_codecs import RowCodec

type Observations = Any  # an array, or a dict of arrays


class ReplayContext(Protocol):
    """What a replay buffer needs of a vector step, besides the rows that a rule receives."""

    def get_last_infos(self) -> list[dict[str, Any]]: ...

    def get_vec_normalize_env(self) -> VecNormalize | None: ...

    def swap_original_observations(self, observations: Observations) -> Observations:
        """Store the current observations before normalization, and return the previous ones."""


@contextmanager
def seed_numpy(rng: np.random.Generator) -> Iterator[None]:
    """Derive the numbers of NumPy's global generator from `rng`, and restore its state on exit."""
    state = np.random.get_state()
    np.random.seed(rng.integers(2**32))
    try:
        yield
    finally:
        np.random.set_state(state)


class PythonBuffer:
    """The interface of `ArrayBuffer`, on the `add` and `sample` methods of `source`.

    As in SB3, a `VecNormalize` env's transitions are stored unnormalized, and normalized when sampled.
    """

    def __init__(
        self, source: ReplayBuffer, codecs: tuple[RowCodec, RowCodec], gamma: float, context: ReplayContext
    ) -> None:
        self._source, self._gamma, self._context = source, gamma, context
        self._codec = codecs[0]
        self._step = Minibatch(source.n_envs, *codecs)  # the current vector step
        self._dones = np.zeros(source.n_envs, bool)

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
        step = self._step
        step.observations[env], step.actions[env], step.rewards[env] = state, action, reward
        step.next_observations[env], self._dones[env] = next_state, terminated or truncated

    def end_step(self) -> None:
        step, context = self._step, self._context
        observations, next_observations = (
            self._decode(step.observations),
            self._decode(step.next_observations),
        )
        rewards = step.rewards.copy()
        if (normalizer := context.get_vec_normalize_env()) is not None:
            encode, current = self._codec.encode, normalizer.get_original_obs()
            observations, rewards = (
                context.swap_original_observations(current),
                normalizer.get_original_reward(),
            )
            terminal_rows = encode(normalizer.unnormalize_obs(next_observations))
            next_observations = self._decode(np.where(self._dones[:, None], terminal_rows, encode(current)))
        actions = step.actions.reshape(-1, *self._source.action_space.shape or ()).copy()
        self._source.add(
            observations, next_observations, actions, rewards, self._dones.copy(), context.get_last_infos()
        )

    def sample(self, batch: Minibatch, rng: np.random.Generator) -> None:
        with seed_numpy(rng):
            samples = self._source.sample(batch.size, env=self._context.get_vec_normalize_env())
        batch.observations[:] = self._codec.encode(_to_numpy(samples.observations))
        batch.next_observations[:] = self._codec.encode(_to_numpy(samples.next_observations))
        batch.actions[:] = _to_numpy(samples.actions)
        batch.rewards[:] = _to_numpy(samples.rewards).ravel()
        discounts = self._gamma if samples.discounts is None else samples.discounts
        batch.discounts[:] = _to_numpy((1 - samples.dones) * discounts).ravel()

    def write_back(self) -> None:
        pass

    def is_view_of(self, source: ReplayBuffer | None) -> bool:
        return source is self._source

    def _decode(self, rows: np.ndarray) -> Observations:
        return _to_numpy(self._codec.decode(rows.copy(), torch.device("cpu")))


def _to_numpy(tensors: torch.Tensor | dict[str, torch.Tensor]) -> Observations:
    if isinstance(tensors, dict):
        return {key: tensor.numpy(force=True) for key, tensor in tensors.items()}
    return tensors.numpy(force=True)
