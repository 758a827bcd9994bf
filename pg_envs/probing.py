"""Checks that a user's env behaves as its table `P` says, by stepping a copy of it.

`step` may shape rewards, keep hidden state or enforce a time limit, none of which `P` shows.
"""

import copy
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from pg_envs.finite import FiniteMDP
from pg_envs.streams import Stream, create_generator

RESET_COUNT = 256
STEP_COUNT = 2048  # in each of the random walk, the sweep and the long episode
# A correct env exceeds this log-likelihood ratio with a probability below 2·exp(−30) for each outcome.
MAX_LOG_LIKELIHOOD_RATIO = 30.0
REWARD_TOLERANCE = 1e-6

type Outcome = tuple[int, float, bool]


class EnvProbe:
    """A private copy of an unwrapped env, and the transitions observed in it.

    Attributes:
        start_counts: The number of resets that returned each state.
        state_attributes: The env's integer attributes that have always equalled the observation.
    """

    def __init__(self, env: gym.Env) -> None:
        try:
            self._env: Any = copy.deepcopy(env)
        except Exception as error:
            raise ValueError(f"the env cannot be copied to check P against step() ({error!r})") from error
        self._env.render_mode = None
        self._rng = create_generator(0, Stream.EVALUATION)
        self._outcome_counts: defaultdict[tuple[int, int], Counter[Outcome]] = defaultdict(Counter)
        self._truncation_steps: set[int] = set()
        self._longest_episode = 0
        self._call("reset", seed=0)
        self.state_attributes = list(vars(self._env))
        self.start_counts = Counter(self._reset() for _ in range(RESET_COUNT))

    def validate_table(self, mdp: FiniteMDP) -> FiniteMDP:
        """Raise a ValueError if the env contradicts `mdp`. Return `mdp` with the env's own time limit."""
        _validate_frequencies(
            "reset()", "initial_state_distrib", self.start_counts, dict(enumerate(mdp.start))
        )
        masks = np.ones(mdp.policy_shape, bool) if mdp.action_masks is None else mdp.action_masks
        self._walk_randomly(masks)
        self._validate_outcomes(mdp)
        if self.state_attributes:
            is_used = (masks & mdp.find_reachable_states()[:, None]).ravel()
            may_terminate = np.logical_or.reduceat(mdp.ends, mdp.offsets[:-1])
            # A long episode reveals a step counter, and the sweep reaches what a random walk does not.
            self._visit_rows(np.flatnonzero(is_used & ~may_terminate), STEP_COUNT, mdp.n_actions)
            self._visit_rows(np.flatnonzero(is_used), max(STEP_COUNT, is_used.sum()), mdp.n_actions)
            self._validate_outcomes(mdp)
        if self._truncation_steps - {self._longest_episode}:
            raise ValueError("step() returns truncated=True at varying steps, which P does not describe")
        return replace(mdp, truncation_step=min(self._truncation_steps, default=None))

    def _walk_randomly(self, masks: np.ndarray) -> None:
        self._reset()
        for uniform in self._rng.random(STEP_COUNT):
            if hasattr(self._env, "action_masks"):
                is_valid = np.ravel(self._call("action_masks")).astype(bool)
                if not np.array_equal(is_valid, masks[self._state]):
                    raise ValueError("action_masks() does not depend on the state alone")
            actions = np.flatnonzero(masks[self._state])
            self._step(int(actions[int(uniform * len(actions))]))

    def _visit_rows(self, rows: np.ndarray, step_count: int, n_actions: int) -> None:
        self._reset()
        for row in np.resize(rows, step_count if len(rows) else 0).tolist():
            self._state, action = divmod(row, n_actions)
            for name in self.state_attributes:
                setattr(self._env, name, self._state)
            self._step(action)

    def _reset(self) -> int:
        self._observe(self._call("reset")[0])
        self._episode_length = 0
        return self._state

    def _step(self, action: int) -> None:
        counts = self._outcome_counts[self._state, action]
        observation, reward, terminated, truncated, _ = self._call("step", action)
        self._observe(observation)
        counts[self._state, float(reward), bool(terminated)] += 1
        self._episode_length += 1
        self._longest_episode = max(self._longest_episode, self._episode_length)
        if truncated and not terminated:
            self._truncation_steps.add(self._episode_length)
        if terminated or truncated:
            self._reset()

    def _observe(self, observation: Any) -> None:
        if observation not in self._env.observation_space:
            raise ValueError(f"the observation {observation!r} is not in {self._env.observation_space}")
        self._state = int(observation)
        attributes = vars(self._env)
        self.state_attributes = [
            name
            for name in self.state_attributes
            if isinstance(attributes.get(name), int | np.integer) and attributes[name] == self._state
        ]

    def _call(self, method: str, *arguments: int, **keywords: int) -> Any:
        try:
            return getattr(self._env, method)(*arguments, **keywords)
        except Exception as error:
            raise ValueError(f"{method}() raised {error!r} while P was checked against it") from error

    def _validate_outcomes(self, mdp: FiniteMDP) -> None:
        for (state, action), counts in self._outcome_counts.items():
            row = state * mdp.n_actions + action
            expected: defaultdict[Outcome, float] = defaultdict(float)
            for i in range(mdp.offsets[row], mdp.offsets[row + 1]):
                outcome = int(mdp.next_states[i]), float(mdp.rewards[i]), bool(mdp.ends[i])
                expected[outcome] += mdp.probabilities[i]
            observed: Counter[Outcome] = Counter()
            for outcome, count in counts.items():
                observed[_match_outcome(outcome, expected)] += count
            _validate_frequencies(
                f"step({action}) in state {state}", f"P[{state}][{action}]", observed, expected
            )


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the global generators on exit, because a user's env may draw from them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _match_outcome(outcome: Outcome, expected: Mapping[Outcome, float]) -> Outcome:
    """Return the listed outcome that equals `outcome` up to the rounding of its reward, or else `outcome`."""
    if outcome not in expected:
        for listed in expected:
            if listed[::2] == outcome[::2] and abs(listed[1] - outcome[1]) <= REWARD_TOLERANCE * abs(
                listed[1]
            ):
                return listed
    return outcome


def _validate_frequencies[Key: Hashable](
    call: str, table: str, counts: Counter[Key], probabilities: Mapping[Key, float]
) -> None:
    """Apply the Chernoff bound to each observed frequency. An unlisted outcome always fails it."""
    total = counts.total()
    for key, count in counts.items():
        frequency, probability = count / total, probabilities.get(key, 0.0)
        if frequency <= probability:
            continue
        divergence = np.inf
        if probability > 0:
            divergence = frequency * np.log(frequency / probability)
            if frequency < 1:
                divergence += (1 - frequency) * np.log((1 - frequency) / (1 - probability))
        if total * divergence > MAX_LOG_LIKELIHOOD_RATIO:
            raise ValueError(
                f"{call} returned {key} in {count} of {total} calls, but {table} gives that the probability "
                f"{probability:.3g}"
            )
