"""`predict`: compiled where the policy supports it, and with a random stream separate from training."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike

from pg_agents.engine.factory import CompiledBackend
from pg_agents.engine.training.learner import Learner
from pg_agents.jit.program import Program
from pg_agents.policies.action_masks import MaskedRowCodec, get_base_codec
from pg_agents.policies.compiled import approximators
from pg_agents.policies.compiled.support import LINEAR_POLICIES
from pg_agents.policies.protocols import Actor
from pg_agents.policies.row_codecs import IndexRowCodec, RowCodec
from pg_agents.policies.torch_backend.contexts import seed_sampling
from pg_envs.compilable import Compilable, NotCompilableError
from pg_envs.streams import Stream, create_generator

_BATCH_SIZE = 256


class ActionSampler(Compilable):
    """Selects actions for a batch of up to `_BATCH_SIZE` observations."""

    def __init__(
        self,
        actor: approximators.Actor,
        observation_codec: RowCodec,
        action_codec: RowCodec,
        rng: np.random.Generator,
    ) -> None:
        self.actor = actor
        self.observation_codec = observation_codec
        self.observations = observation_codec.allocate(_BATCH_SIZE)
        self.actions = action_codec.allocate(_BATCH_SIZE)
        self.rng = rng

    def run(self, count: int, deterministic: int) -> bool:
        """Returns False if one of the first `count` observations is outside the observation space."""
        self.actor.invalidate_cache()
        for i in range(count):
            if not self.observation_codec.is_valid(self.observations[i]):
                return False
            self.actor.predict_action(self.observations[i], self.actions[i], self.rng, deterministic != 0)
        return True


class Predictor:
    """Implements `predict` and `action_probabilities` for the model of `learner`."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._backend: CompiledBackend | None = None  # the one that `_sampler` was built on

    @cached_property
    def rng(self) -> np.random.Generator:
        return create_generator(self._learner.seed, Stream.PREDICTION)

    def invalidate_cache(self) -> None:
        """Rebuild the sampler at its next use: a setting that its actor holds has changed."""
        self._backend = None

    def predict(
        self,
        observation: Any,
        state: Any,
        episode_start: Any,
        deterministic: bool,
        action_masks: ArrayLike | None,
    ) -> tuple[np.ndarray, Any]:
        learner = self._learner
        if not learner.observation_adapter.is_identity:
            observation = learner.observation_adapter.to_policy(observation)
        actions = self._predict_compiled(observation, deterministic, action_masks)
        if actions is None and action_masks is not None:
            actions = self._predict_masked(observation, deterministic, action_masks)
        if actions is None:
            self._check_indices(observation)
            policy = learner.model.get_eager_policy()
            with seed_sampling(policy, self.rng):
                actions, state = policy.predict(observation, state, episode_start, deterministic)
        return (
            actions if learner.action_adapter.is_identity else learner.action_adapter.to_env(actions)
        ), state

    def compute_probabilities(self, observation: Any, action_masks: ArrayLike | None) -> np.ndarray:
        """π(·|observation) in float64, for `Discrete` actions."""
        learner = self._learner
        observation = learner.observation_adapter.to_policy(observation)
        if action_masks is not None:
            actor, rows, is_batch = self._prepare_masked_actor(observation, action_masks)
            indicators = np.eye(spaces.flatdim(learner.action_codec.space))
            masked = np.array([[actor.expectation(row, values) for values in indicators] for row in rows])
            masked /= masked.sum(axis=1, keepdims=True)
            return masked if is_batch else masked[0]
        self._check_indices(observation)
        policy: Any = learner.model.get_eager_policy()
        is_linear = type(policy) in LINEAR_POLICIES
        if is_linear and isinstance(learner.observation_codec.space, spaces.Discrete):
            indices = np.asarray(observation, int)
            if indices.ndim < 2:
                return policy.probabilities(indices.reshape(-1)).reshape(*indices.shape, -1)
        tensor, is_batch = policy.obs_to_tensor(observation)
        if is_linear:
            probabilities = policy.probabilities(tensor)
        else:
            policy.set_training_mode(False)
            with torch.no_grad():
                logits = policy.get_distribution(tensor).distribution.logits
                probabilities = logits.double().softmax(1).cpu().numpy()
        return probabilities if is_batch else probabilities[0]

    def _check_indices(self, observation: Any) -> None:
        codec = get_base_codec(self._learner.observation_codec)
        if isinstance(codec, IndexRowCodec) and not isinstance(observation, (tuple, dict)):
            check_observations(codec, observation)

    def _predict_compiled(
        self, observation: Any, deterministic: bool, action_masks: ArrayLike | None
    ) -> np.ndarray | None:
        """Returns None unless the policy compiles and the observation has a standard shape and dtype."""
        codec = self._learner.observation_codec
        base = get_base_codec(codec)
        if isinstance(observation, (tuple, dict)) or (action_masks is not None and codec is base):
            return None
        batch, shape = np.asarray(observation), base.space.shape
        has_valid_dtype = batch.dtype.kind in ("iu" if isinstance(base, IndexRowCodec) else "iufb")
        if not (
            has_valid_dtype
            and batch.size
            and shape in (batch.shape, batch.shape[1:])
            and self._prepare_sampler()
        ):
            return None
        rows = codec.encode(batch) if action_masks is None else _encode_with_masks(codec, batch, action_masks)
        return self._convert_actions(self._sample_actions(rows, int(deterministic)), batch.shape != shape)

    def _predict_masked(self, observation: Any, deterministic: bool, action_masks: ArrayLike) -> np.ndarray:
        actor, rows, is_batch = self._prepare_masked_actor(observation, action_masks)
        actions = self._learner.action_codec.allocate(len(rows))
        for row, action in zip(rows, actions, strict=True):
            actor.predict_action(row, action, self.rng, deterministic)
        return self._convert_actions(actions, is_batch)

    def _prepare_masked_actor(
        self, observation: Any, action_masks: ArrayLike
    ) -> tuple[Actor, np.ndarray, bool]:
        """A torch actor that applies masks, its rows, and whether `observation` is a batch."""
        self._check_indices(observation)
        model, codec = self._learner.model, self._learner.create_observation_codec(has_masks=True)
        tensors, is_batch = model.get_eager_policy().obs_to_tensor(observation)  # it also transposes images
        batch = (
            {key: part.cpu() for key, part in tensors.items()} if isinstance(tensors, dict) else tensors.cpu()
        )
        rows: np.ndarray = _encode_with_masks(codec, batch, action_masks).astype(codec.dtype)
        actor = model.create_torch_backend(codec).actor(None)
        actor.prefetch_outputs(rows, len(rows))
        return actor, rows, is_batch

    def _prepare_sampler(self) -> bool:
        """Returns whether the policy has a compiled sampler."""
        learner = self._learner
        try:
            backend = learner.get_compiled_backend()
        except NotCompilableError:
            return False
        if backend is not self._backend:
            actor: Any = backend.actor(None)
            self._sampler = ActionSampler(actor, learner.observation_codec, learner.action_codec, self.rng)
            self._program = Program(self._sampler)
            self._program.push()
            self._backend = backend
        return True

    def _sample_actions(self, rows: np.ndarray, deterministic: int) -> np.ndarray:
        count, sampler = len(rows), self._sampler
        if count > _BATCH_SIZE:
            batches = (rows[start : start + _BATCH_SIZE] for start in range(0, count, _BATCH_SIZE))
            return np.concatenate([self._sample_actions(batch, deterministic) for batch in batches])
        sampler.observations[:count] = rows
        if not self._program.call(count, deterministic):
            codec = get_base_codec(sampler.observation_codec)
            check_observations(codec, sampler.observations[:count, : codec.width])
        return sampler.actions[:count].copy()

    def _convert_actions(self, actions: np.ndarray, is_batch: bool) -> np.ndarray:
        space: Any = self._learner.action_codec.space
        actions = actions.reshape((-1, *space.shape) if is_batch else space.shape)
        if isinstance(space, spaces.Box):
            return np.minimum(np.maximum(actions, space.low), space.high)
        return actions.astype(space.dtype, copy=False)


def _encode_with_masks(codec: RowCodec, batch: Any, action_masks: ArrayLike) -> np.ndarray:
    assert isinstance(codec, MaskedRowCodec)
    rows = codec.encode(batch)
    rows[:, codec.mask_offset :] = codec.validate_masks(action_masks, len(rows))
    return rows


def check_observations(codec: RowCodec, observations: Any) -> None:
    """Raise a ValueError that names the first observation outside the codec's space."""
    values = np.asarray(observations)
    if values.size % codec.width:
        return  # SB3 reports a wrong shape
    rows = values.reshape(-1, codec.width)
    is_fractional = isinstance(codec, IndexRowCodec) and rows.dtype.kind == "f" and (rows % 1).any()
    if is_fractional or not codec.are_valid(rows):
        invalid_row = next((row for row in rows if not codec.are_valid(row[None])), rows)
        raise ValueError(f"observation must be in {codec.space}, not {invalid_row.squeeze()}")
