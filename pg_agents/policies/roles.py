"""The division of a policy's parameters between the actor and the critic, and how a rule updates them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from pg_agents.policies.row_codecs import create_codec

type Role = Literal["actor", "critic"]

ROLES: tuple[Role, Role] = ("actor", "critic")
_LINEAR_CRITIC_NAMES = ("w", "w_bias")
_CRITIC_PREFIXES = ("value_net.", "mlp_extractor.value_net.", "vf_features_extractor.")


class UpdateConfig(NamedTuple):
    """How a rule will use an actor or a critic."""

    every_step: bool  # the rule applies the gradient after each transition
    n_traces: int = 0
    ent_coef: float = 0.0
    max_grad_norm: float | None = None
    batch_size: int = 0  # the largest `count` of the batch methods
    noise_count: int = 0  # the number of envs whose gSDE noise persists between steps
    n_envs: int = 1  # the number of observations that are prefetched at each step


def unwrap_policy[Policy: BasePolicy](policy: Policy) -> Policy:
    """Return the SB3 policy itself, also from a wrapper such as the result of `torch.compile`."""
    if isinstance(policy, BasePolicy):
        return policy
    modules = policy.modules() if isinstance(policy, nn.Module) else ()
    for module in modules:
        if isinstance(module, BasePolicy):
            return module
    raise ValueError(f"policy must be an SB3 policy, not {type(policy).__name__}")


def get_all_modules(policy: nn.Module) -> Iterable[nn.Module]:
    """`policy.modules()`, without the traversal cost for a policy that has no submodules."""
    return policy.modules() if policy._modules else (policy,)


def get_all_parameters(policy: nn.Module) -> dict[str, nn.Parameter]:
    """`policy.named_parameters()`, without the traversal cost for a policy that has no submodules."""
    if policy._modules:
        return dict(policy.named_parameters())
    return cast(dict[str, nn.Parameter], policy._parameters)


def get_role_parameters(policy: ActorCriticPolicy, role: Role) -> dict[str, nn.Parameter]:
    """Return the parameters of `role`, with `log_std` last. Shared parameters belong to the actor."""
    policy = unwrap_policy(policy)
    parameters = get_all_parameters(policy)  # a shared extractor is listed once, as features_extractor
    extractor = policy._modules.get("mlp_extractor")
    if extractor is None or type(extractor) is MlpExtractor:
        critic_names = {
            name for name in parameters if name in _LINEAR_CRITIC_NAMES or name.startswith(_CRITIC_PREFIXES)
        }
    else:
        critic_names = _find_value_only_parameters(policy)
    is_critic = role == "critic"
    selected = {name: value for name, value in parameters.items() if (name in critic_names) == is_critic}
    if "log_std" in selected:
        selected["log_std"] = selected.pop("log_std")
    return selected


@torch.enable_grad()
def _find_value_only_parameters(policy: ActorCriticPolicy) -> set[str]:
    """Find by autograd the parameters that affect values but not ln π: a custom network has its own names."""
    trainable = {name: parameter for name, parameter in policy.named_parameters() if parameter.requires_grad}
    codec = create_codec(policy.observation_space)
    observations = codec.decode(codec.allocate(1), policy.device)
    actions = torch.as_tensor(create_codec(policy.action_space).allocate(1), device=policy.device)
    if isinstance(policy.action_space, spaces.Discrete):
        actions = actions.flatten()
    policy.set_training_mode(False)
    values, log_probs, _ = policy.evaluate_actions(observations, actions)

    def find_dependencies(output: torch.Tensor) -> set[str]:
        if not output.requires_grad:
            return set()
        parts = torch.autograd.grad(output.sum(), [*trainable.values()], retain_graph=True, allow_unused=True)
        return {name for name, part in zip(trainable, parts, strict=True) if part is not None}

    return find_dependencies(values) - find_dependencies(log_probs)
