"""Estimators on a finite MDP, where the reference gradient and the critics are exact."""

from dataclasses import replace
from functools import cached_property
from itertools import chain

import gymnasium as gym
import numpy as np

from pg_agents.theory.analysis import analyze
from pg_agents.theory.arguments import ModelLike
from pg_agents.theory.estimators.context import EstimatorContext
from pg_agents.theory.estimators.episodes import OBSERVATION, STATE, SampledEpisode
from pg_agents.theory.estimators.finite_sampler import BanditDynamics, FiniteSampler
from pg_agents.theory.estimators.settings import DEFAULT_HORIZON, EstimatorSettings
from pg_agents.theory.exact.finite_horizon import FiniteHorizonEvaluation
from pg_agents.theory.exact.optimal_baseline import compute_optimal_baseline, is_optimal_baseline_feasible
from pg_agents.theory.memory import validate_matrix_size
from pg_agents.theory.policies.softmax import TabularSoftmax
from pg_envs import checks
from pg_envs.finite import FiniteMDP
from pg_envs.tables import get_horizon
lazy from pg_agents.jit.program import Program

DEFAULT_EPISODES = 100_000
MAX_TABLE_ENTRIES = 10**5
WEIGHT_ENTRIES = 2**18


class FiniteContext(EstimatorContext):
    """The weights of a batch are summed by observation and action.

    A network has far more parameters than its scores have directions, so it needs few coordinates.
    """

    def __init__(self, model: ModelLike, env: gym.Env, mdp: FiniteMDP, settings: EstimatorSettings) -> None:
        self.settings = settings
        self.mdp = replace(mdp, rewards=mdp.rewards + settings.reward_shift)
        self.horizon = 1 if mdp.ends.all() else settings.horizon or get_horizon(env, mdp) or DEFAULT_HORIZON
        self.n_batches = settings.count_batches(settings.episodes or DEFAULT_EPISODES)
        self.has_random_start = bool(np.count_nonzero(mdp.start) > 1)
        self._validate_size()
        self._critic = (
            checks.validate_choice("critic", settings.critic, ["auto", "exact", "observation"])
            if isinstance(settings.critic, str)
            else checks.validate_array("critic", settings.critic, (mdp.n_states,))
        )
        self.analysis = analyze(model, self.mdp, settings.gamma, self.horizon)
        self.probabilities = self.analysis.probabilities
        self.n_parameters = self.analysis.policy.parameters.size
        self.gradient, self._scores = self._choose_coordinates()
        self._sampler = FiniteSampler(env, mdp, self.probabilities, self.horizon, settings)
        self.buffer = self._sampler.buffer
        self._batch_weights = np.zeros((WEIGHT_ENTRIES // self.probabilities.size, *mdp.policy_shape))
        self.weights = self._batch_weights.reshape(-1, mdp.n_actions)
        self.unavailable_estimators = {}
        if not is_optimal_baseline_feasible(self.analysis.process, self.horizon, len(self.gradient)):
            reason = f"costs too much for {mdp.n_states:,} states and horizon={self.horizon}"
            self.unavailable_estimators["optimal_baseline"] = reason

    def get_critic_table(self, name: str) -> np.ndarray:
        return getattr(self, name).reshape(self.horizon * self.mdp.n_states, -1)

    def get_episode(self, start: int, stop: int) -> SampledEpisode:
        rows, actions = self.buffer.rows[start:stop].copy(), self.buffer.actions[start:stop, 0].copy()
        return SampledEpisode(
            rows[:, STATE], rows[:, OBSERVATION], actions, self.buffer.rewards[start:stop].copy()
        )

    @cached_property
    def action_values(self) -> np.ndarray:
        """The critic's q, of shape (time, states, actions)."""
        process = self.analysis.process
        if isinstance(self._critic, np.ndarray):
            values = process.backup_values(self._critic)
        elif self._critic == "observation":
            visits = process.sum_by_observation(self.analysis.visitation)[:, None]
            totals = process.sum_by_observation(self.analysis.evaluation.visited_action_values)
            values = (totals / np.where(visits > 0, visits, np.inf))[self.mdp.observations]
        else:
            return self._exact_action_values
        return np.tile(values, (self.horizon, 1, 1))

    @cached_property
    def values(self) -> np.ndarray:
        """The critic's v, of shape (time, states)."""
        if isinstance(self._critic, np.ndarray):
            return np.tile(self._critic, (self.horizon, 1))
        return np.einsum("tsa,sa->ts", self.action_values, self.probabilities[self.mdp.observations])

    @cached_property
    def optimal_baseline(self) -> np.ndarray:
        """The minimum-variance baseline, of shape (time, states)."""
        probabilities = self.probabilities[self.mdp.observations]
        scores = self.compute_state_scores()
        return compute_optimal_baseline(
            self.analysis.process, probabilities, scores, self._exact_action_values
        )

    def compute_state_scores(self) -> np.ndarray:
        """Return ∇ln π(a|s), of shape (states, actions, coordinates)."""
        observations = self.mdp.observations
        return (
            self.analysis.policy.compute_scores(observations)
            if self._scores is None
            else self._scores[observations]
        )

    def compute_reward_variances(self) -> np.ndarray:
        """Return the variance of each outcome's reward, which only a bandit has."""
        arms = self._sampler.dynamics
        if not isinstance(arms, BanditDynamics):
            return np.zeros(len(self.mdp.rewards))
        return arms.means * (1 - arms.means) if arms.binary else np.full(len(arms.means), arms.noise**2)

    @cached_property
    def _exact_action_values(self) -> np.ndarray:
        process = self.analysis.process
        evaluation = FiniteHorizonEvaluation(process, self.probabilities, self.horizon)
        table = np.empty((self.horizon, *process.shape))
        for remaining_steps, values in enumerate(chain.from_iterable(evaluation.iterate_value_blocks())):
            table[-1 - remaining_steps] = process.backup_values(values)
        return table

    @cached_property
    def _program(self) -> Program:
        return Program(self._sampler)

    def _fill_buffer(self, max_batches: int, shares_start: bool) -> int:
        return self._program.run(min(max_batches, len(self._batch_weights)), int(shares_start))

    def _sum_scores(self, batch_count: int) -> np.ndarray:
        weights = self._batch_weights[:batch_count]
        if self._scores is not None:
            sums = np.tensordot(weights, self._scores, 2)
        else:
            sums = (weights - self.probabilities * weights.sum(axis=2, keepdims=True)).reshape(
                batch_count, -1
            )
        weights[:] = 0
        return sums

    def _choose_coordinates(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the exact gradient and ∇ln π(a|o). A tabular policy needs no array of scores."""
        policy, gradient = self.analysis.policy, self.analysis.flat_gradient
        if isinstance(policy, TabularSoftmax):
            return gradient, None
        scores = policy.compute_scores(np.arange(self.mdp.n_observations))
        if gradient.size <= policy.probabilities.size:
            return gradient, scores
        basis = np.linalg.qr(scores.reshape(-1, gradient.size).T).Q
        return gradient @ basis, scores @ basis

    def _validate_size(self) -> None:
        entries = max(self.mdp.n_states, self.mdp.n_observations) * self.mdp.n_actions
        if entries > MAX_TABLE_ENTRIES:
            raise ValueError(
                f"env must have at most {MAX_TABLE_ENTRIES:,} state-action pairs, not {entries:,}"
            )
        validate_matrix_size("The exact critic", self.horizon, entries, "Give a shorter horizon.")
        self.settings.validate_batch_steps(self.horizon)
