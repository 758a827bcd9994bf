"""Builds the compiled actor and critic of an SB3 policy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from pg_agents.policies.action_masks import MaskedRowCodec, get_base_codec
from pg_agents.policies.action_values import GreedyPolicy
from pg_agents.policies.compiled.approximators import Actor, Components, Critic, StateDependentActor
from pg_agents.policies.compiled.argument_checks import ArgumentChecks, NullChecks
from pg_agents.policies.compiled.distributions import EpsilonGreedy, create_distribution
from pg_agents.policies.compiled.encoders import Encoder, Lookup, OneHot
from pg_agents.policies.compiled.functions import ActionFeatures, Function, Linear, LinearBatch, Table
from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.gsde import StateDependentGaussian
from pg_agents.policies.compiled.masks import NullMask, OutputMask
from pg_agents.policies.compiled.network import Network, TrainableNetwork
from pg_agents.policies.compiled.optimizers import SGD, ImmediateSGD, create_optimizer, is_plain_sgd
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_agents.policies.compiled.support import ModuleSnapshot, get_modules, has_optimizer
from pg_agents.policies.compiled.traces import QueuedTraces, Traces
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.roles import Role, UpdateConfig, get_role_parameters
from pg_agents.policies.row_codecs import IndexRowCodec, RowCodec, create_codec
from pg_envs.compilable import ConstantInt, specialize_size

_MIN_VECTORIZED_ENVS = 4
_NO_CHECKS, _NO_MASK, _NO_TRACES = NullChecks(), NullMask(), Traces([])


def create_encoder(codec: RowCodec, size_type: Callable[[int], int] = ConstantInt) -> Encoder:
    """The encoder that does what SB3's `preprocess_obs` and `FlattenExtractor` do."""
    codec = get_base_codec(codec)
    encoder = OneHot(codec.sizes) if isinstance(codec, IndexRowCodec) else Encoder(codec.width)
    encoder.size = size_type(encoder.size)
    return encoder


class CompiledPolicy:
    """Builds actors and critics on the memory of a policy that passes `check_policy`.

    `is_trusted` says that the rule is one of this package's: it passes valid indices, keeps no view of the
    weights, and with `every_step` updates after each gradient. Any other rule gets no such optimization.
    """

    def __init__(self, policy: Any, observation_codec: RowCodec, is_trusted: bool) -> None:
        self.policy = policy
        self._is_trusted = is_trusted
        self._observation_codec = observation_codec
        self._parameters: dict[str, FlatParameters] = {}
        self._snapshot = ModuleSnapshot(policy)

    def is_current(self) -> bool:
        """Whether the policy still has the same modules, hooks, trainable parameters and memory."""
        return self._snapshot.is_current() and all(map(FlatParameters.is_shared, self._parameters.values()))

    def share_optimizer(self) -> None:
        """Share the optimizer's state again if `load_state_dict` has replaced it."""
        for parameters in self._parameters.values():
            parameters.refresh_state()

    def actor(self, config: UpdateConfig | None) -> Actor:
        """With no `config`, an actor that only acts."""
        policy, (components, row_count) = self.policy, self._create_components("actor", config)
        weight_count, entropy_weight = len(components.weights.values), config.ent_coef if config else 0.0
        action_codec = create_codec(policy.action_space) if components.batch else None
        if policy.use_sde:
            feature_count, size = policy.log_std.shape
            offset, noise_count = weight_count - feature_count * size, config.noise_count if config else 0
            gsde = StateDependentGaussian(
                size, offset, feature_count, noise_count, policy.action_dist.epsilon
            )
            return StateDependentActor(components, gsde, action_codec, entropy_weight)
        distribution = create_distribution(policy.action_space, weight_count, row_count)
        if isinstance(policy, GreedyPolicy):
            distribution = EpsilonGreedy(distribution.n_outputs, policy.epsilon)
        distribution.may_have_masks = ConstantInt(isinstance(self._observation_codec, MaskedRowCodec))
        return Actor(components, distribution, action_codec, entropy_weight)

    def critic(self, config: UpdateConfig) -> Critic:
        role: Role = "actor" if isinstance(self.policy, GreedyPolicy) else "critic"
        return Critic(self._create_components(role, config)[0])

    def _create_components(self, role: Role, config: UpdateConfig | None) -> tuple[Components, int]:
        """The components, and the number of rows of their gradient."""
        if role not in self._parameters:
            self._parameters[role] = FlatParameters(get_role_parameters(self.policy, role))
        weights = self._parameters[role]
        size, batch_size = len(weights.values), config.batch_size if config else 0
        function = self._create_function(role, weights.values.dtype, config)
        width = function.n_outputs if type(function) is Table else size
        if self._is_trusted and isinstance(width, ConstantInt) and width == size:
            weights._arrays_in_registers = ("values",)  # a table of one short row
        traces = self._create_traces(weights, width, config)
        optimizer = self._create_optimizer(weights, width, config) if config else ImmediateSGD(weights)
        checks = _NO_CHECKS
        if config and not self._is_trusted:
            checks = ArgumentChecks(self._observation_codec, create_codec(self.policy.action_space))
        batch: TrainableNetwork | LinearBatch | None = None
        if batch_size and isinstance(function, TrainableNetwork):
            batch = function
        elif batch_size:
            batch = LinearBatch(function, self._observation_codec.allocate(batch_size))
        codec = self._observation_codec
        mask = OutputMask(codec, function) if isinstance(codec, MaskedRowCodec) else _NO_MASK
        uses_prefetching = bool(config and not config.every_step)
        components = Components(
            weights, function, optimizer, traces, checks, mask, batch, batch_size, uses_prefetching
        )
        return components, size // width

    def _create_traces(self, weights: FlatParameters, width: int, config: UpdateConfig | None) -> Traces:
        if not (config and config.n_traces):
            return _NO_TRACES
        vectors = [Gradient(weights.values, width) for _ in range(config.n_traces)]
        if self._is_trusted and not config.every_step and not isinstance(self.policy, LinearPolicy):
            return QueuedTraces(vectors, self._observation_codec, create_codec(self.policy.action_space))
        return Traces(vectors)

    def _create_function(self, role: Role, dtype: np.dtype, config: UpdateConfig | None) -> Function:
        policy = self.policy
        if not isinstance(policy, LinearPolicy):
            encoder, modules = create_encoder(self._observation_codec), get_modules(policy, role)
            if config or policy.use_sde:
                is_vectorized = bool(
                    config and not config.every_step and config.n_envs >= _MIN_VECTORIZED_ENVS
                )
                return TrainableNetwork(
                    encoder, modules, config.batch_size if config else 0, 0, is_vectorized
                )
            return Network(encoder, modules)
        n_outputs = specialize_size(
            spaces.flatdim(policy.action_space) if role == "actor" else policy.n_values
        )
        features: Any = policy.features if role == "actor" else policy.value_features
        if features is not None and role == "actor":
            return ActionFeatures(features.source, dtype)
        if features is not None:
            return Linear(Lookup(features.source), n_outputs, dtype, has_bias=False)
        if isinstance(policy.observation_space, spaces.Discrete):
            return Table(int(policy.observation_space.n), n_outputs, dtype)
        return Linear(
            create_encoder(self._observation_codec, specialize_size), n_outputs, dtype, has_bias=True
        )

    def _create_optimizer(
        self, weights: FlatParameters, width: int, config: UpdateConfig
    ) -> SGD | ImmediateSGD:
        policy, max_norm = self.policy, config.max_grad_norm or math.inf
        if has_optimizer(policy) and not is_plain_sgd(policy.optimizer):
            return create_optimizer(weights, policy.optimizer, max_norm)
        is_immediate = (
            self._is_trusted and config.every_step and not config.batch_size and max_norm == math.inf
        )
        return (
            ImmediateSGD(weights)
            if is_immediate and isinstance(policy, LinearPolicy)
            else SGD(weights, width, max_norm)
        )
