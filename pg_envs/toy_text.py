"""Reads toy-text tables: `P[state][action]` lists (probability, next state, reward, terminated)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from pg_envs import checks
from pg_envs.finite import FiniteMDP
from pg_envs.identity import get_class_path, validate_gymnasium_env

TOY_TEXT_IDS = {
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv": ("FrozenLake-v1", "FrozenLake8x8-v1"),
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv": ("CliffWalking-v1", "CliffWalkingSlippery-v1"),
    "gymnasium.envs.toy_text.taxi.TaxiEnv": ("Taxi-v3", "Taxi-v4"),
}


def toy_text_mdp(env: Any) -> FiniteMDP:
    """Read the current table of one of Gymnasium's toy-text envs, keeping the order of the outcomes.

    Raises:
        NotCompilableError: A method of `env` was replaced, or its version is unknown.
        ValueError: The table is invalid, or does not describe `env`.
    """
    validate_gymnasium_env(env, TOY_TEXT_IDS[get_class_path(env)])
    return read_transition_table(env, env.initial_state_distrib)


def get_table_shape(env: Any) -> tuple[int, int]:
    """Return the numbers of states and actions of an env that has a table `P`."""
    for name in ("observation_space", "action_space"):
        space = getattr(env, name)
        if not (isinstance(space, spaces.Discrete) and space.start == 0):
            raise ValueError(f"{name} must be a Discrete that starts at 0 to index P, not {space}")
    return int(env.observation_space.n), int(env.action_space.n)


def read_transition_table(env: Any, start: object, action_masks: np.ndarray | None = None) -> FiniteMDP:
    """Validate `env.P` and the initial state distribution `start`, and convert them.

    Outcomes may be omitted where no episode can use them: in terminal states, and for masked actions.
    """
    if getattr(env, "fickle_passenger", False):
        raise ValueError("fickle_passenger=True changes the destination, which P does not describe")
    shape = n_states, n_actions = get_table_shape(env)
    start = checks.validate_array("initial_state_distrib", start, (None,))
    checks.validate_probabilities("initial_state_distrib", start, (None,))
    if len(start) != n_states or _count_entries(env.P) > n_states or _count_actions(env.P) > n_actions:
        raise ValueError(f"the spaces of this {type(env).__name__} do not match its table")

    rows = [_list_outcomes(env.P, state, action) for state in range(n_states) for action in range(n_actions)]
    omitted = np.reshape([not row for row in rows], shape)
    rows = [row or [(1.0, index // n_actions, 0.0, True)] for index, row in enumerate(rows)]
    outcomes = checks.validate_array("P", [outcome for row in rows for outcome in row], (None, 4))
    probabilities, next_states, rewards, ends = outcomes.T.copy()
    checks.reject_where("P's probabilities", probabilities, probabilities < 0, "must not be negative")
    is_unknown = ~np.isin(next_states, np.arange(n_states))
    checks.reject_where("P's next states", next_states, is_unknown, "must be a state")
    mdp = FiniteMDP(
        n_actions=n_actions,
        offsets=np.cumsum([0, *map(len, rows)], dtype=np.int64),
        probabilities=probabilities,
        next_states=next_states.astype(np.int64),
        rewards=rewards,
        ends=ends.astype(bool),
        start=start,
        observations=np.arange(n_states, dtype=np.int64),
        n_observations=n_states,
        action_masks=action_masks,
    )
    sums = np.add.reduceat(probabilities, mdp.offsets[:-1]).reshape(shape)
    if omitted.any():
        is_valid = True if action_masks is None else action_masks
        sums[omitted & is_valid & mdp.find_reachable_states()[:, None]] = 0
    checks.reject_where("P", sums, abs(sums - 1) > checks.SUM_TOLERANCE, "must sum to 1")
    return mdp


def _count_entries(table: Any) -> int:
    try:
        return len(table)
    except TypeError as error:
        raise ValueError(f"P must be a dict or list of dicts or lists, not {type(table).__name__}") from error


def _count_actions(table: Any) -> int:
    return max(map(_count_entries, table.values() if isinstance(table, dict) else table), default=0)


def _list_outcomes(table: Any, state: int, action: int) -> list[tuple[float, int, float, bool]]:
    try:
        outcomes = table[state][action]
    except LookupError:
        return []
    try:
        return [outcome for outcome in outcomes if outcome[0] != 0]
    except (LookupError, TypeError) as error:
        raise ValueError(
            f"P[{state}][{action}] must list (probability, next state, reward, terminated), not {outcomes!r}"
        ) from error
