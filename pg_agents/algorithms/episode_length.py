"""Determines whether an env's episodes are known to end, for `discount_updates="auto"`."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pg_agents.engine.sb3.env_attributes import get_env_attributes
from pg_envs.finite import FiniteDynamics, FiniteMDP

# With a longer time limit, γ^t would stop learning for most of a run, as it does with none.
MAX_TIME_LIMIT = 10_000


def has_finite_episodes(vec_env: VecEnv) -> bool:
    """Whether each env has a time limit, or is a finite MDP that terminates under any softmax policy."""
    limits = get_env_attributes(vec_env, "_max_episode_steps")
    if all(limit is not None and limit <= MAX_TIME_LIMIT for limit in limits):
        return True
    return all(
        isinstance(dynamics, FiniteDynamics) and _can_always_terminate(dynamics.mdp)
        for dynamics in get_env_attributes(vec_env, "dynamics")
    )


def _can_always_terminate(mdp: FiniteMDP) -> bool:
    """Whether a terminating outcome is reachable from every state."""
    outcome_states = np.repeat(np.arange(mdp.n_states), np.diff(mdp.offsets[:: mdp.n_actions]))
    can_terminate = np.zeros(mdp.n_states, bool)
    while True:
        leads_to_end = (mdp.probabilities > 0) & (mdp.ends | can_terminate[mdp.next_states])
        new_states = outcome_states[leads_to_end & ~can_terminate[outcome_states]]
        if not len(new_states):
            return bool(can_terminate.all())
        can_terminate[new_states] = True
