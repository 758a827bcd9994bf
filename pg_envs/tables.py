"""The exact transition table and the time limit of an environment."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import gymnasium as gym
import numpy as np

from pg_envs.arrays import view_read_only
from pg_envs.bandits.arms import ArmDynamics
from pg_envs.compilable import NotCompilableError
from pg_envs.dynamics import DynamicsEnv
from pg_envs.finite import FiniteDynamics, FiniteMDP
from pg_envs.identity import STANDARD_WRAPPERS, get_class_path, validate_dynamics_env
from pg_envs.probing import EnvProbe, preserve_global_generators
from pg_envs.toy_text import TOY_TEXT_IDS, get_table_shape, read_transition_table, toy_text_mdp

# Any other wrapper may change the observations, rewards or transitions.
_TRANSPARENT_WRAPPERS = STANDARD_WRAPPERS | {
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.rendering.RenderCollection",
    "sb3_contrib.common.wrappers.action_masker.ActionMasker",
}


def finite_mdp(env: gym.Env) -> FiniteMDP:
    """Return the finite MDP that `env` samples, with read-only arrays. `TimeLimit` wrappers are ignored.

    Raises:
        ValueError: `env` has no exact table. The message gives the cause.
    """
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be a Gymnasium environment, not {env!r}")
    try:
        return _read_mdp(env).view_read_only()
    except (ValueError, NotCompilableError) as error:
        core = env.unwrapped
        name = core.spec.id if core.spec else type(core).__name__
        raise ValueError(f"{name} has no exact table: {error}") from error


def get_arm_means(env: gym.Env) -> np.ndarray | None:
    """Return the expected rewards of a stationary, unmasked bandit, or None. It is faster than a table."""
    core = env.unwrapped
    arms = core.dynamics if isinstance(core, DynamicsEnv) else None
    if type(arms) is not ArmDynamics or arms.drift or env.has_wrapper_attr("action_masks"):
        return None
    with suppress(ValueError, NotCompilableError):
        _validate_wrappers(env)
        validate_dynamics_env(cast(DynamicsEnv, core))
        return view_read_only(arms.means)
    return None


def time_limit(env: gym.Env) -> int | None:
    """Return the number of steps at which the `TimeLimit` wrappers of `env` truncate, or None."""
    limits = [limit for layer in _iterate_wrappers(env) if (limit := vars(layer).get("_max_episode_steps"))]
    return int(min(limits)) if limits else None


def get_horizon(env: gym.Env, mdp: FiniteMDP) -> int | None:
    """Return the step at which either a wrapper or the unwrapped env truncates, given the env's table."""
    return min(filter(None, (time_limit(env), mdp.truncation_step)), default=None)


def _validate_wrappers(env: gym.Env) -> None:
    for wrapper in _iterate_wrappers(env):
        if get_class_path(wrapper) not in _TRANSPARENT_WRAPPERS:
            raise ValueError(f"the wrapper {type(wrapper).__name__} may change the problem")


def _read_mdp(env: gym.Env) -> FiniteMDP:
    _validate_wrappers(env)
    core = env.unwrapped
    if hasattr(core, "P"):
        return _reset_terminal_rows(_read_toy_text_mdp(env))
    if isinstance(core, DynamicsEnv):
        validate_dynamics_env(core)
        dynamics = core.dynamics
        if type(dynamics) is FiniteDynamics:
            return _attach_action_masks(dynamics.mdp, env, dynamics, "state", "last_action")
        if type(dynamics) is ArmDynamics:
            return _attach_action_masks(dynamics.build_mdp(), env, dynamics, "state", "last_action")
    raise ValueError(f"{type(core).__name__} is not a built-in finite MDP, and has no transition table P")


def _read_toy_text_mdp(env: gym.Env) -> FiniteMDP:
    core = env.unwrapped
    if get_class_path(core) in TOY_TEXT_IDS:
        with suppress(NotCompilableError):  # A modified instance is probed like a user's env.
            return _attach_action_masks(toy_text_mdp(core), env, core, "s", "lastaction")
    n_states, n_actions = get_table_shape(core)
    start = getattr(core, "initial_state_distrib", getattr(core, "isd", None))
    with preserve_global_generators():
        probe = EnvProbe(core)
        if start is None:
            if len(probe.start_counts) > 1:
                raise ValueError("reset() is random, so the env must have an array initial_state_distrib")
            start = np.isin(np.arange(n_states), list(probe.start_counts))
        masks = None
        if env.has_wrapper_attr("action_masks"):
            # So far the probe's candidates include any constant that equals the initial state.
            names = [name for name in ("s", "state") if name in probe.state_attributes]
            if not names:
                raise ValueError("action_masks() needs the state's index in an attribute named s or state")
            masks = _read_action_masks(env, core, names, (n_states, n_actions))
        mdp = read_transition_table(core, start, masks)
        return probe.validate_table(mdp if masks is None else _merge_action_masks(mdp, masks))


def _attach_action_masks(
    mdp: FiniteMDP, env: gym.Env, owner: object, state_name: str, action_name: str
) -> FiniteMDP:
    """Add the masks of a known env, whose state and last action are the named attributes of `owner`."""
    if not env.has_wrapper_attr("action_masks"):
        return mdp
    shape = mdp.n_states, mdp.n_actions
    first, second = (
        _read_action_masks(env, owner, [state_name], shape, **{action_name: action})
        for action in (0, mdp.n_actions - 1)
    )
    if not np.array_equal(first, second):
        raise ValueError("action_masks() does not depend on the state alone")
    return _merge_action_masks(mdp, first)


def _read_action_masks(
    env: gym.Env, owner: object, state_names: Sequence[str], shape: tuple[int, int], **constants: int
) -> np.ndarray:
    """Call `action_masks()` with attributes of `owner` set to each state in turn, then restore them."""
    get_masks, attributes = env.get_wrapper_attr("action_masks"), vars(owner)
    saved = attributes.copy()
    masks = np.empty(shape, bool)
    try:
        for state in range(len(masks)):
            attributes.update(dict.fromkeys(state_names, state), **constants)
            masks[state] = np.reshape(get_masks(), shape[1])
    except Exception as error:
        raise ValueError(f"action_masks() failed in state {state}: {error!r}") from error
    finally:
        attributes.clear()
        attributes.update(saved)
    return masks


def _merge_action_masks(mdp: FiniteMDP, state_masks: np.ndarray) -> FiniteMDP:
    """Convert masks by state to masks by observation. An unreachable observation allows every action."""
    states = np.flatnonzero(replace(mdp.reveal_states(), action_masks=state_masks).find_reachable_states())
    masks = np.ones(mdp.policy_shape, bool)
    masks[mdp.observations[states]] = state_masks[states]
    if (masks[mdp.observations[states]] != state_masks[states]).any():
        raise ValueError("action_masks() differs between states that have the same observation")
    if not masks.any(axis=1).all():
        raise ValueError(f"action_masks() allows no action for observation {masks.any(axis=1).argmin()}")
    return replace(mdp, action_masks=None if masks.all() else masks)


def _iterate_wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _reset_terminal_rows(mdp: FiniteMDP) -> FiniteMDP:
    """Give terminal states zero-reward self-loops. Gymnasium lists transitions out of some of them."""
    states = mdp.outcome_rows // mdp.n_actions
    is_terminal = np.isin(states, mdp.next_states[mdp.ends]) & ~mdp.find_reachable_states()[states]
    return replace(
        mdp,
        next_states=np.where(is_terminal, states, mdp.next_states),
        rewards=np.where(is_terminal, 0.0, mdp.rewards),
        ends=mdp.ends | is_terminal,
    )
