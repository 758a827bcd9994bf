"""Decides whether one of SB3's off-policy policies can run as compiled code, and reads its layers."""

from collections.abc import Iterator
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.distributions import (
    SquashedDiagGaussianDistribution,
    StateDependentNoiseDistribution,
)
from stable_baselines3.common.policies import BaseModel, BasePolicy, ContinuousCritic
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import nn

from pg_agents.policies.compiled.network import check_modules, flatten_modules
from pg_agents.policies.compiled.support import find_unsupported_module_features
from pg_agents.policies.row_codecs import RowCodec
from pg_envs.compilable import NotCompilableError

# The attribute and the class of each of a policy's networks. A `_target` has the class of its online network.
_NETWORK_CLASSES: dict[type, dict[str, type[BaseModel]]] = {
    DQNPolicy: {"q_net": QNetwork, "q_net_target": QNetwork},
    td3.TD3Policy: {
        "actor": td3.Actor,
        "actor_target": td3.Actor,
        "critic": ContinuousCritic,
        "critic_target": ContinuousCritic,
    },
    sac.SACPolicy: {"actor": sac.Actor, "critic": ContinuousCritic, "critic_target": ContinuousCritic},
}
_NETWORK_METHODS = ("_predict", "action_log_prob", "extract_features", "get_action_dist_params", "q1_forward")


def check_policy(policy: BasePolicy, observation_codec: RowCodec) -> None:
    """Raise `NotCompilableError` unless `CompiledOffPolicyBackend` supports `policy`."""
    if type(policy) not in _NETWORK_CLASSES:
        raise NotCompilableError(f"{type(policy).__name__} is not SB3's MlpPolicy")
    reasons = [*find_unsupported_module_features(policy, observation_codec)]
    for name, network_class in _NETWORK_CLASSES[type(policy)].items():
        network = getattr(policy, name)
        if type(network) is not network_class or not vars(network).keys().isdisjoint(_NETWORK_METHODS):
            reasons.append(f"policy.{name} has a custom class or a replaced method")
        elif type(network.features_extractor) is not FlattenExtractor:
            reasons.append(
                f"the policy has the features extractor {type(network.features_extractor).__name__}"
            )
    reasons = reasons or [*_find_unsupported_layers(policy)]
    if reasons:
        raise NotCompilableError(*dict.fromkeys(reasons))


def get_layer_lists(network: BaseModel) -> list[list[nn.Module]]:
    """Return the layers of each multilayer perceptron in `network`. SAC's heads are left out."""
    if isinstance(network, ContinuousCritic):
        return [flatten_modules([member]) for member in network.q_networks]
    name = (
        "q_net" if isinstance(network, QNetwork) else "mu" if isinstance(network, td3.Actor) else "latent_pi"
    )
    return [flatten_modules([getattr(network, name)])]


def get_sde_mean_layers(actor: sac.Actor) -> tuple[nn.Module, nn.Module | None]:
    """Return the layer that computes the mean under gSDE, and the one that clips it, if any."""
    layers = flatten_modules([actor.mu])
    return (layers[0], layers[1]) if len(layers) == 2 else (actor.mu, None)


def _find_unsupported_layers(policy: Any) -> Iterator[str]:
    observation_size, action_size = (
        spaces.flatdim(policy.observation_space),
        spaces.flatdim(policy.action_space),
    )
    try:
        for name in _NETWORK_CLASSES[type(policy)]:
            network = getattr(policy, name)
            layer_lists = get_layer_lists(network)
            if isinstance(network, sac.Actor):
                _check_sac_actor(network, layer_lists[0], observation_size, action_size)
                continue
            is_critic = isinstance(network, ContinuousCritic)
            for layers in layer_lists:
                check_modules(
                    layers, observation_size + is_critic * action_size, 1 if is_critic else action_size
                )
            online_lists = get_layer_lists(getattr(policy, name.removesuffix("_target")))
            if (
                len(layer_lists) != len(online_lists)
                or len({repr(each) for each in layer_lists + online_lists}) > 1
            ):
                yield f"the networks of policy.{name} differ from each other or from the online networks"
    except NotCompilableError as error:
        yield from error.reasons


def _check_sac_actor(actor: Any, trunk: list[nn.Module], observation_size: int, action_size: int) -> None:
    distribution = actor.action_dist
    if actor.use_sde:
        head, clipping = get_sde_mean_layers(actor)
        heads = [head]
        is_standard = (
            type(distribution) is StateDependentNoiseDistribution
            and distribution.learn_features
            and distribution.bijector is not None
            and (
                clipping is None or (type(clipping) is nn.Hardtanh and clipping.min_val == -clipping.max_val)
            )
            and bool(trunk)
            and actor.log_std.shape == (getattr(head, "in_features", None), action_size)
        )
    else:
        heads = [actor.mu, actor.log_std]
        is_standard = type(distribution) is SquashedDiagGaussianDistribution
    if not (is_standard and distribution.epsilon == 1e-6 and all(type(head) is nn.Linear for head in heads)):
        raise NotCompilableError("the actor has a custom distribution or head, or gSDE with no hidden layer")
    for head in heads:
        check_modules([*trunk, head], observation_size, action_size)
