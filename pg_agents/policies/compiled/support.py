"""Decides whether an SB3 policy and its optimizer can run as compiled code."""

import operator
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from torch import nn

from pg_agents.policies.action_masks import get_base_codec
from pg_agents.policies.action_values import ActionValueLinearPolicy, ActionValueMlpPolicy, GreedyPolicy
from pg_agents.policies.compiled import optimizers
from pg_agents.policies.compiled.network import check_modules, flatten_modules
from pg_agents.policies.features import FeatureFunction
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.roles import get_all_modules, get_all_parameters
from pg_agents.policies.row_codecs import DictRowCodec, RowCodec
from pg_envs.compilable import NotCompilableError

LINEAR_POLICIES = (LinearPolicy, GreedyPolicy, ActionValueLinearPolicy)
_NETWORK_POLICIES = (ActorCriticPolicy, ActionValueMlpPolicy)
_POLICY_METHODS = ("forward", "get_distribution", "predict_values", "evaluate_actions")


def check_policy(policy: Any, observation_codec: RowCodec) -> None:
    """Raise `NotCompilableError` unless `CompiledPolicy` supports `policy`."""
    if type(policy) not in LINEAR_POLICIES + _NETWORK_POLICIES:
        raise NotCompilableError(f"{type(policy).__name__} is neither LinearPolicy nor SB3's MlpPolicy")
    dtype = torch.float64 if type(policy) is GreedyPolicy else torch.float32
    reasons = [*find_unsupported_module_features(policy, observation_codec, dtype)]
    if isinstance(policy, LinearPolicy):
        reasons += _find_unsupported_linear_features(policy)
    elif not reasons:
        reasons += _find_unsupported_network_features(policy)
    if reasons:
        raise NotCompilableError(*dict.fromkeys(reasons))


def find_unsupported_module_features(
    policy: nn.Module, observation_codec: RowCodec, dtype: torch.dtype = torch.float32
) -> Iterator[str]:
    """The reasons that apply to a policy of any class."""
    if isinstance(get_base_codec(observation_codec), DictRowCodec) or observation_codec.dtype is np.uint8:
        yield "the observations are images or a Dict"
    for module in get_all_modules(policy):
        hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
        if any(hooks) or not vars(module).keys().isdisjoint(_POLICY_METHODS):
            yield f"{type(module).__name__} has a hook or a replaced method"
    for name, parameter in get_all_parameters(policy).items():
        if not parameter.is_cpu:
            yield f"the policy is on the device {parameter.device}"
        elif parameter.dtype != dtype or not parameter.requires_grad or parameter._backward_hooks:
            yield f"the parameter {name} is frozen, has a hook, or is not {dtype}"
            break


def _find_unsupported_linear_features(policy: LinearPolicy) -> Iterator[str]:
    if policy.shapes() != policy.built_shapes:
        raise ValueError(
            f"LinearPolicy's arrays must keep the shapes {policy.built_shapes}, not {policy.shapes()}"
        )
    if any(isinstance(features, FeatureFunction) for features in (policy.features, policy.value_features)):
        yield "a Python function computes the features"


def _find_unsupported_network_features(policy: Any) -> Iterator[str]:
    for extractor in (policy.pi_features_extractor, policy.vf_features_extractor):
        if type(extractor) is not FlattenExtractor:
            yield f"the policy has the features extractor {type(extractor).__name__}"
            return
    if type(policy.mlp_extractor) is not MlpExtractor:
        yield f"the policy has the network {type(policy.mlp_extractor).__name__}"
        return
    action_size = spaces.flatdim(policy.action_space)
    value_count = action_size if isinstance(policy, ActionValueMlpPolicy) else 1
    for role, output_count in (("actor", action_size), ("critic", value_count)):
        try:
            check_modules(get_modules(policy, role), spaces.flatdim(policy.observation_space), output_count)
        except NotCompilableError as error:
            yield from error.reasons
    if policy.use_sde:
        gsde = policy.action_dist
        if gsde.bijector or gsde.use_expln or gsde.learn_features or not gsde.full_std:
            yield "gSDE has squash_output, use_expln or learn_features on, or full_std off"
        elif type(policy.action_net) is not nn.Linear:
            yield "gSDE's action_net is not a Linear layer"
    if isinstance(policy.action_space, spaces.Box):
        shape = (policy.mlp_extractor.latent_dim_pi, action_size) if policy.use_sde else (action_size,)
        if policy.log_std.shape != shape:
            yield f"log_std does not have the shape {shape}"


def get_modules(policy: Any, role: str) -> list[nn.Module]:
    """The layers of an MlpPolicy's "actor" or "critic"."""
    if role == "actor":
        return flatten_modules([policy.mlp_extractor.policy_net, policy.action_net])
    return flatten_modules([policy.mlp_extractor.value_net, policy.value_net])


def check_optimizer(policy: BasePolicy) -> None:
    """Raise `NotCompilableError` unless the optimizer of `policy` has a compiled equivalent."""
    if has_optimizer(policy):
        optimizers.check_optimizer(policy.optimizer, set(policy.parameters()))


def uses_plain_sgd(policy: BasePolicy) -> bool:
    """Whether `policy` is a LinearPolicy whose optimizer has no state, and so need not be built."""
    is_plain = policy.optimizer_class is torch.optim.SGD and not policy.optimizer_kwargs
    return is_plain and isinstance(policy, LinearPolicy)


def has_optimizer(policy: BasePolicy) -> bool:
    return "optimizer" in vars(policy) or not uses_plain_sgd(policy)


class ModuleSnapshot:
    """The submodules, parameters and hooks of a policy, for a fast check that they are unchanged."""

    def __init__(self, policy: nn.Module) -> None:
        tables: list[Any] = []
        for module in get_all_modules(policy):
            tables += module._modules, module._parameters, module._forward_hooks, module._forward_pre_hooks
        self._empty_tables = [table for table in tables if not table]
        self._live_members = [table.values() for table in tables if table]
        self._members = [*chain(*self._live_members)]

    def is_current(self) -> bool:
        return (
            not any(self._empty_tables)
            and sum(map(len, self._live_members)) == len(self._members)
            and all(map(operator.is_, chain(*self._live_members), self._members))  # noqa: B912 (it is slower)
        )
