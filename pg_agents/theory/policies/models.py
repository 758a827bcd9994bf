"""Reads how a model acts, and refuses a model whose actions a table of probabilities cannot describe."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces
lazy from stable_baselines3.common.policies import BasePolicy

from pg_agents.theory.arguments import ModelLike
from pg_agents.theory.policies.softmax import Softmax, TabularSoftmax, encode_one_hot, mask_preferences
from pg_envs import checks
lazy from pg_agents.policies.action_values import GreedyPolicy
lazy from pg_agents.policies.linear import LinearPolicy
lazy from pg_agents.theory.policies.torch_policies import is_value_based, read_action_values, snapshot_softmax

# The `predict` methods of these packages keep no state, and sample the policy's distribution or are ε-greedy.
_MEMORYLESS_PACKAGES = (
    "pg_agents.",
    "stable_baselines3.",
    "sb3_contrib.common.maskable.",
    "sb3_contrib.ppo_mask.",
)


def is_table(model: ModelLike) -> bool:
    return not hasattr(model, "observation_space")


def get_policy(model: Any) -> Any:
    """Return the policy of a model, or a bare policy itself. It must be memoryless.

    Raises:
        ValueError: The model may act otherwise than by its policy's distribution or action values.
    """
    policy = getattr(model, "policy", model)
    policy = getattr(policy, "_orig_mod", policy)  # torch.compile
    if not isinstance(policy, BasePolicy):
        raise ValueError(
            f"model must be an SB3 algorithm, an SB3 policy or a table, not {type(model).__name__}"
        )
    for owner, name in ((model, "predict"), (policy, "predict"), (policy, "_predict")):
        # functools.wraps copies __module__ to a replacement, but not the globals.
        module = getattr(getattr(owner, name, None), "__globals__", {}).get("__name__", "")
        if not module.startswith(_MEMORYLESS_PACKAGES):
            raise ValueError(
                f"model must be memoryless, but {type(owner).__name__} has its own {name}(), "
                "which may keep state or change the actions"
            )
    return policy


def supports_action_masks(model: Any) -> bool:
    """Masks apply to an algorithm whose `predict` takes them, a bare policy or a table."""
    return not hasattr(model, "policy") or "action_masks" in inspect.signature(model.predict).parameters


def snapshot_policy(
    model: ModelLike, shape: tuple[int, int], action_masks: np.ndarray | None
) -> Softmax | np.ndarray:
    """Return a differentiable copy of the policy or, if it is value-based, its action probabilities."""
    if is_table(model):
        return TabularSoftmax.from_probabilities(_validate_table(model, shape, action_masks))
    policy = _validate_model(model, shape, action_masks)
    if is_value_based(policy):
        return _compute_epsilon_greedy(model, policy, action_masks)[0]
    return snapshot_softmax(policy, action_masks)


def read_probabilities(
    model: Any, shape: tuple[int, int], action_masks: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return π(a|o) of `predict`, and the action of `predict(deterministic=True)` for each observation."""
    if is_table(model):
        probabilities = _validate_table(model, shape, action_masks)
        return probabilities, probabilities.argmax(axis=1)
    policy = _validate_model(model, shape, action_masks)
    if is_value_based(policy):
        return _compute_epsilon_greedy(model, policy, action_masks)
    if type(policy) is LinearPolicy and action_masks is None:  # Faster than a snapshot, for short runs.
        probabilities = policy.probabilities(np.arange(shape[0]))
        checks.reject_where(
            "model's probabilities", probabilities, ~np.isfinite(probabilities), "must be finite"
        )
    else:
        probabilities = snapshot_softmax(policy, action_masks).probabilities
    return probabilities, probabilities.argmax(axis=1)


def _validate_table(table: object, shape: tuple[int, int], action_masks: np.ndarray | None) -> np.ndarray:
    probabilities = checks.validate_probabilities("model", table, shape)
    if action_masks is None:
        return probabilities
    probabilities *= action_masks
    totals = probabilities.sum(axis=1)
    checks.reject_where("model", totals, totals == 0, "must give the unmasked actions a probability above 0")
    return probabilities / totals[:, None]


def _validate_model(model: Any, shape: tuple[int, int], action_masks: np.ndarray | None) -> Any:
    for name, size in zip(("observation_space", "action_space"), shape, strict=True):
        space = getattr(model, name, None)
        if not (isinstance(space, spaces.Discrete) and space.n == size and space.start == 0):
            raise ValueError(f"model.{name} must be the env's, Discrete({size}), not {space}")
    policy = get_policy(model)
    if not (hasattr(policy, "get_distribution") or is_value_based(policy)):
        raise ValueError(
            f"model must have an action distribution or a Q-network, not {type(policy).__name__}"
        )
    if action_masks is not None and not supports_action_masks(model):
        raise ValueError(
            f"env has action masks, but {type(model).__name__} ignores them and takes masked actions"
        )
    return policy


def _compute_epsilon_greedy(
    model: Any, policy: Any, action_masks: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    values = read_action_values(policy)
    checks.reject_where("model's action values", values, ~np.isfinite(values), "must be finite")
    values = mask_preferences(values, action_masks)
    greedy_actions = values.argmax(axis=1)
    if isinstance(policy, GreedyPolicy):  # It breaks ties at random, whereas DQN takes the first maximum.
        epsilon, is_greedy = policy.epsilon, values == values.max(axis=1, keepdims=True)
    else:
        epsilon, is_greedy = (
            getattr(model, "exploration_rate", 0.0),
            encode_one_hot(greedy_actions, values.shape[1]),
        )
    is_valid = values > -np.inf
    exploitation = (1 - epsilon) * is_greedy / is_greedy.sum(axis=1, keepdims=True)
    return exploitation + epsilon * is_valid / is_valid.sum(axis=1, keepdims=True), greedy_actions
