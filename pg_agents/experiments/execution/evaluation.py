"""Scores a policy as it acts, in the env that it trained in, by that env's own undiscounted reward."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import astuple
from functools import partial
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from pg_agents.engine.sb3.monitor import EpisodeBatch
from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.execution.acting import iterate_steps
from pg_agents.experiments.execution.env_stack import find_monitors, freeze_statistics, insert_monitor
from pg_agents.experiments.execution.episode_limit import EpisodeLimit, EpisodeLimitError
from pg_agents.theory.scoring import compute_exact_returns
from pg_envs.streams import Stream, create_generator
from pg_envs.tables import finite_mdp, get_horizon
lazy from pg_agents.theory.best import best_policy

_MAX_ENV_COPIES = 20  # copies that step together share each call of `predict`
_MAX_STATES_FOR_OPTIMUM = 2_000


class Score(NamedTuple):
    final_return: float
    greedy_return: float  # NaN if a greedy episode never ends
    evaluation: str  # "exact" or "sampled"


def score_policy(model: BaseAlgorithm, vec_env: VecEnv, seed: int, episode_count: int) -> Score:
    if (score := compute_exact_score(model, vec_env)) is not None:
        return score
    final_return = float(play_episodes(model, vec_env, seed, episode_count).mean())
    greedy_return = math.nan
    with suppress(EpisodeLimitError):
        greedy_return = float(play_episodes(model, vec_env, seed, episode_count, deterministic=True).mean())
    return Score(final_return, greedy_return, "sampled")


def compute_exact_score(model: BaseAlgorithm, vec_env: VecEnv) -> Score | None:
    """Return None unless the env is a finite MDP that no wrapper changes, and the policy is a table."""
    if type(vec_env) is DummyVecEnv:
        with suppress(ValueError):
            return Score(*compute_exact_returns(model, vec_env.envs[0]), "exact")
    return None


def play_episodes(
    model: BaseAlgorithm, vec_env: VecEnv, seed: int, episode_count: int, deterministic: bool = False
) -> np.ndarray:
    """Return the returns of new episodes. This reseeds `model` and freezes the statistics of `vec_env`."""
    prepare_evaluation(model, vec_env, seed)
    # Each env has a quota, since the first episodes to finish would be biased toward short ones.
    quotas = [(episode_count + index) // vec_env.num_envs for index in range(vec_env.num_envs)]
    returns: list[list[float]] = [[] for _ in quotas]
    limit = EpisodeLimit(vec_env)
    for dones in _record_returns(iterate_steps(model, vec_env, deterministic), vec_env, returns):
        limit.count_step(dones)
        if dones.any() and all(len(done) >= quota for done, quota in zip(returns, quotas, strict=True)):
            break
    return np.concatenate([done[:quota] for done, quota in zip(returns, quotas, strict=True)])


def prepare_evaluation(model: BaseAlgorithm, vec_env: VecEnv, seed: int) -> None:
    """Give the model and the envs random streams that training with `seed` has not used."""
    freeze_statistics(vec_env)
    vec_env.reset()  # ends the episodes in progress, and consumes any pending seed
    rng = create_generator(seed, Stream.EVALUATION)
    # A seeded reset would undo what outlasts an episode, such as a bandit's drift, so replace the generators.
    for index, env_rng in enumerate(rng.spawn(vec_env.num_envs)):
        vec_env.set_attr("np_random", env_rng, index)
    training_env, model.env = model.env, None
    try:
        model.set_random_seed(int(rng.integers(2**31)))
    finally:
        model.env = training_env


def create_evaluation_env(env_spec: EnvSpec, seed: int, episode_count: int) -> VecEnv:
    """Create a VecEnv for a model that was trained without wrappers."""
    return DummyVecEnv([lambda: insert_monitor(env_spec.make(seed))] * min(episode_count, _MAX_ENV_COPIES))


def compute_optimum(env_spec: EnvSpec) -> float | None:
    """Return the return of the best memoryless policy, if all seeds share one small finite MDP."""
    if callable(env_spec.kwargs):
        return None
    with closing(env_spec.make(0)) as env, closing(env_spec.make(1)) as other_env, suppress(ValueError):
        mdp = finite_mdp(env)
        if mdp.n_states <= _MAX_STATES_FOR_OPTIMUM and all(
            map(np.array_equal, astuple(mdp), astuple(finite_mdp(other_env)), strict=True)
        ):
            return float(best_policy(env, gamma=1.0, horizon=get_horizon(env, mdp)).value)
    return None


def _record_returns(
    steps: Iterator[tuple[np.ndarray, np.ndarray]], vec_env: VecEnv, returns: list[list[float]]
) -> Iterator[np.ndarray]:
    """Append each env's episode returns to its list in `returns`, and yield the dones of each step."""
    monitors = find_monitors(vec_env)
    for monitor, env_returns in zip(monitors, returns, strict=False):
        monitor.sink = partial(_append_returns, env_returns)
    totals = np.zeros(vec_env.num_envs)
    for rewards, dones in steps:
        if not monitors:  # the factory created its own envs, or moved them to other processes
            totals += rewards
            for index in np.flatnonzero(dones):
                returns[index].append(totals[index])
            totals[dones] = 0
        yield dones


def _append_returns(returns: list[float], episodes: EpisodeBatch) -> None:
    returns.extend(episodes.returns.tolist())
