"""Evaluates the candidates of a search. This is a rule, so that it runs in every mode."""

from typing import Protocol

import numpy as np
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import VecEnv

from pg_agents.engine.rule import Rule
from pg_agents.policies.protocols import Actor
from pg_agents.policies.state import State, load_array, select_prefix

MAX_EPISODE_STEPS_WITHOUT_TIME_LIMIT = 100_000
MAX_AUTO_EPISODES = 1000
# Many long episodes would spend the budget on refining one run, and leave none for a restart.
LONG_EPISODE_STEPS, MAX_AUTO_LONG_EPISODES = 100, 6
# The variance between candidates' scores, as a multiple of that due to noise.
_MIN_VARIANCE_RATIO, _MAX_VARIANCE_RATIO = 3.0, 12.0
_IDLE, _UNASSIGNED = -1, -2


class Strategy(Protocol):
    """A search that maximizes."""

    best: np.ndarray  # the weights that the policy should hold

    def ask(self) -> np.ndarray:
        """The next generation, shaped (candidates, weights)."""

    def tell(self, candidates: np.ndarray, scores: np.ndarray) -> None: ...

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


class PopulationEvaluator(Rule):
    """Runs a generation's jobs, one episode each: every candidate's first, then every second, and so on.

    An env that finds no free job runs an episode that is not scored. If `episodes` is None, the number of
    episodes per candidate adapts to the noise in the scores.
    """

    uses_repeated_starts = True
    lasting = ("generation", "steps", "returns", "is_played", "units", "policy_weights")
    episodic = ("jobs", "earned", "discounts", "episode_lengths")

    def __init__(
        self,
        actor: Actor,
        strategy: Strategy,
        units: np.ndarray,
        n_envs: int,
        gamma: float,
        greedy: bool,
        episodes: int | None,
        venv: VecEnv | None,
    ) -> None:
        super().__init__(actor)
        self.strategy = strategy
        self.units = units  # a weight is the strategy's coordinate times its scale here
        self.gamma = gamma
        self.greedy = greedy
        self.adapts_episodes = episodes is None
        self.generation = 0
        self.acting_job = _UNASSIGNED  # the job whose candidate chose the last action
        self.jobs = np.full(n_envs, _UNASSIGNED)  # each env's job index
        self.earned = np.zeros(n_envs)  # the discounted return of each env's episode so far
        self.episode_lengths = np.zeros(n_envs, np.int64)
        self._venv = venv
        self.discounts = np.ones(n_envs)
        self.policy_weights = actor.get_weights()
        self._start_generation(strategy.ask() * units, episodes or 2)

    def act(self, env: int, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        if self.jobs[env] == _UNASSIGNED:
            self.jobs[env] = self.take_next_job()
        if self.jobs[env] != self.acting_job:
            self.acting_job = self.jobs[env]
            self.acting_candidate = max(self.acting_job, 0) % len(self.candidates)
            self.actor.invalidate_cache()
        self.actor.act_with(self.candidates[self.acting_candidate], state, action, rng, self.greedy)

    def take_next_job(self) -> int:
        while self.first_free_job < len(self.is_taken) and self.is_taken[self.first_free_job]:
            self.first_free_job += 1
        if self.first_free_job == len(self.is_taken):
            return _IDLE
        self.is_taken[self.first_free_job] = True
        return self.first_free_job

    def learn(
        self,
        env: int,
        state: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        self.steps += 1
        self.earned[env] += self.discounts[env] * reward
        self.discounts[env] *= self.gamma
        self.episode_lengths[env] += 1
        if terminated or truncated:
            self.episode_lengths[env] = 0
            if self.jobs[env] != _IDLE:
                self.returns[self.jobs[env]], self.is_played[self.jobs[env]] = self.earned[env], True
                self.remaining_job_count -= 1
                if self.remaining_job_count == 0:
                    self.rollouts += 1
                    self.paused = True
            self.jobs[env], self.earned[env], self.discounts[env] = _UNASSIGNED, 0.0, 1.0
        elif self.episode_lengths[env] == MAX_EPISODE_STEPS_WITHOUT_TIME_LIMIT:
            self.paused = True

    def prefetch_outputs(self, states: np.ndarray, count: int) -> None:
        pass  # the policy's own weights are not the ones that act

    def repeats_start(self) -> bool:
        return self.acting_candidate + 1 < len(self.candidates)

    def is_current(self) -> bool:
        return np.array_equal(self.policy_weights, self.actor.get_weights())

    def resume(self) -> None:
        for env in np.flatnonzero(self.episode_lengths == MAX_EPISODE_STEPS_WITHOUT_TIME_LIMIT).tolist():
            if self._venv is not None and not self._venv.env_is_wrapped(TimeLimit, env)[0]:
                raise RuntimeError(
                    f"An episode has run for {MAX_EPISODE_STEPS_WITHOUT_TIME_LIMIT:,} steps without a "
                    "TimeLimit. A search scores only finished episodes, and this candidate may never finish "
                    "one. Use gym.make(env_id, max_episode_steps=...), or wrap the env in TimeLimit."
                )
        if self.remaining_job_count == 0:
            self._end_generation()

    def _end_generation(self) -> None:
        returns = self.returns.reshape(-1, len(self.candidates))
        size = len(self.units)
        self.strategy.tell(self.candidates[:, :size] / self.units, returns.mean(axis=0))
        self.policy_weights[:size] = self.strategy.best * self.units
        self.actor.set_weights(self.policy_weights)
        self.generation += 1
        self.updates += 1
        max_episodes = (
            MAX_AUTO_LONG_EPISODES if self.steps >= LONG_EPISODE_STEPS * returns.size else MAX_AUTO_EPISODES
        )
        episodes = min(_adapt_episode_count(returns), max_episodes) if self.adapts_episodes else len(returns)
        self._start_generation(self.strategy.ask() * self.units, episodes)

    def _start_generation(self, candidates: np.ndarray, episodes: int) -> None:
        # Arrays that keep their shape are reused, so that the engine need not rebuild its struct.
        if getattr(self, "shape", None) != (episodes, len(candidates)):
            self.shape = episodes, len(candidates)
            self.candidates = np.tile(self.policy_weights, (len(candidates), 1))
            self.returns = np.zeros(episodes * len(candidates))
            self.is_played, self.is_taken = np.zeros((2, len(self.returns)), bool)
        self.candidates[:, : candidates.shape[1]] = candidates  # log_std, at the end, is not searched
        self.is_played[:] = self.is_taken[:] = False
        self.remaining_job_count = len(self.returns)
        self.steps = 0
        self.first_free_job = self.acting_candidate = 0
        self.acting_job = _UNASSIGNED

    def get_state(self, episodic: bool) -> State:
        strategy_state = {f"strategy/{name}": value for name, value in self.strategy.get_state().items()}
        return super().get_state(episodic) | strategy_state | {"candidates": self.candidates.copy()}

    def set_state(self, state: State) -> None:
        candidates = state["candidates"]
        episodes = state["returns"].size // len(candidates)
        has_same_size = candidates.shape == self.candidates.shape and (
            self.adapts_episodes or episodes == self.shape[0]
        )
        # If the policy's weights were modified externally, the search restarts from them.
        has_same_weights = np.array_equal(state["policy_weights"], self.policy_weights)
        if has_same_weights:
            self.strategy.set_state(select_prefix(state, "strategy/"))
            load_array(self.units, state, "units")
        if has_same_weights and has_same_size:
            self._start_generation(load_array(self.candidates, state, "candidates"), max(episodes, 1))
            super().set_state(state)
        else:  # a new generation, in which the unfinished episodes are not scored
            self._start_generation(self.strategy.ask() * self.units, self.shape[0])
            self.generation = int(state["generation"])
            self.jobs[:] = np.where(state.get("jobs", self.jobs) == _UNASSIGNED, _UNASSIGNED, _IDLE)
        running_jobs = self.jobs[self.jobs >= 0]
        if self.jobs.min() < _UNASSIGNED or self.jobs.max() >= len(self.returns):
            raise ValueError(
                f"the saved search has job indices {self.jobs}, but only {len(self.returns)} jobs"
            )
        self.is_taken[:] = self.is_played
        self.is_taken[running_jobs] = True
        self.acting_candidate = int(running_jobs[0]) % len(self.candidates) if len(running_jobs) else 0
        self.remaining_job_count = int((~self.is_played).sum())
        self.paused = self.remaining_job_count == 0


def _adapt_episode_count(returns: np.ndarray) -> int:
    """The next episodes per candidate, from the F ratio of the variance between candidates to the noise."""
    episodes, candidates = returns.shape
    scores = returns.mean(axis=0)
    residuals = returns - scores - returns.mean(axis=1, keepdims=True) + scores.mean()
    noise_variance = np.square(residuals).sum() / ((episodes - 1) * (candidates - 1) * episodes)
    score_variance = scores.var(ddof=1)
    if score_variance < _MIN_VARIANCE_RATIO * noise_variance:
        return episodes + max(1, episodes // 4)
    return (
        max(2, episodes - max(1, episodes // 5))
        if score_variance >= _MAX_VARIANCE_RATIO * noise_variance
        else episodes
    )
