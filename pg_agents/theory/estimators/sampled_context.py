"""Estimators on any env, where the reference gradient is itself estimated from many more episodes."""

from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from scipy.signal import lfilter
from stable_baselines3.common.preprocessing import preprocess_obs
from torch.utils._pytree import tree_leaves, tree_map

from pg_agents.policies.linear import LinearPolicy
from pg_agents.theory.arguments import ModelLike
from pg_agents.theory.estimators.context import EstimatorContext
from pg_agents.theory.estimators.env_sampler import MAX_ENV_COPIES, EnvSampler, compute_distribution
from pg_agents.theory.estimators.episodes import (
    CRITIC_INDEX,
    TIME,
    WEIGHT_INDEX,
    EpisodeBuffer,
    SampledEpisode,
)
from pg_agents.theory.estimators.fitted_critic import FittedCritic
from pg_agents.theory.estimators.moments import BLOCK_COUNT, GradientMoments
from pg_agents.theory.estimators.settings import DEFAULT_HORIZON, EstimatorSettings
from pg_agents.theory.memory import MAX_MATRIX_ENTRIES, validate_matrix_size
from pg_agents.theory.policies.models import get_policy, is_table, supports_action_masks
from pg_agents.theory.policies.torch_policies import copy_policy, is_value_based, validate_parameters
from pg_envs import checks
from pg_envs.streams import Stream, create_generator
from pg_envs.tables import time_limit

# By default there are enough episodes for `DEFAULT_STEPS` steps, within these bounds.
DEFAULT_STEPS = 100_000
MIN_DEFAULT_EPISODES, MAX_DEFAULT_EPISODES = 200, 4000
REFERENCE_FACTOR = 5


class SampledContext(EstimatorContext):
    """Each step has its own weight, and autograd sums the weighted scores of each batch.

    The critic is fitted, the reference gradient is estimated and the estimators are measured on three
    independent sets of episodes. The reference is REINFORCE with the fitted baseline, so it is unbiased.
    """

    has_exact_gradient = False

    def __init__(self, model: ModelLike, env: gym.Env, settings: EstimatorSettings, reason: str) -> None:
        self._reason = reason
        self.settings = settings
        self._critic_name = checks.validate_choice("critic", settings.critic, ["auto", "fitted", "model"])
        self.horizon = min(filter(None, (settings.horizon, time_limit(env))), default=DEFAULT_HORIZON)
        settings.validate_batch_steps(self.horizon)
        self._policy = _copy_stochastic_policy(model, env)
        self._sampler = _create_sampler(model, self._policy, env, self.horizon)
        self._allocate_buffer()
        self.unavailable_estimators = dict.fromkeys(["optimal_baseline", "all_actions"], "needs a finite MDP")

        self._rng, self._shared_start_rng, critic_rng, reference_rng = create_generator(
            settings.seed, Stream.EVALUATION
        ).spawn(4)
        self._sample_batches(self._batch_capacity, False, critic_rng)
        mean_length = self.buffer.length / (self._batch_capacity * settings.batch_size)
        default_episodes = int(
            np.clip(DEFAULT_STEPS / mean_length, MIN_DEFAULT_EPISODES, MAX_DEFAULT_EPISODES)
        )
        self.n_batches = settings.count_batches(settings.episodes or default_episodes)
        self.n_reference_batches = settings.count_batches(
            settings.reference_episodes or REFERENCE_FACTOR * self.n_batches * settings.batch_size
        )
        self._find_actor_parameters()
        self._fit_critic(critic_rng)
        self._estimate_reference(reference_rng)

    def get_critic_table(self, name: str) -> np.ndarray:
        return self._values

    def get_episode(self, start: int, stop: int) -> SampledEpisode:
        steps = tree_map(lambda array: array[start:stop].copy(), self._trajectory)
        return SampledEpisode(steps.observations, steps.observations, steps.actions, steps.rewards)

    def get_metadata(self) -> dict[str, object]:
        return super().get_metadata() | {
            "reference": "sampled",
            "reference_reason": self._reason,
            "reference_episodes": self.n_reference_batches * self.settings.batch_size,
            "reference_rms": float(np.sqrt(np.mean(self.gradient**2))),
            "reference_se": float(self.gradient_se),
        }

    def _allocate_buffer(self) -> None:
        batch_steps = self.settings.batch_size * self.horizon
        width = spaces.flatdim(self._policy.observation_space)
        validate_matrix_size("A batch of observations", batch_steps, width, "Lower horizon or batch_size.")
        self._batch_capacity = max(
            1, min(MAX_ENV_COPIES // self.settings.batch_size, MAX_MATRIX_ENTRIES // (batch_steps * width))
        )
        capacity = self._batch_capacity * batch_steps
        self.buffer = EpisodeBuffer(capacity)
        self.buffer.rows[:, WEIGHT_INDEX] = self.buffer.rows[:, CRITIC_INDEX] = np.arange(capacity + 1)
        # The rules see one observation and one action, because only the weight of each step is recorded.
        self.probabilities = np.ones((1, 1))
        self.weights, self._values = np.zeros((capacity, 1)), np.zeros((capacity + 1, 1))

    def _find_actor_parameters(self) -> None:
        parameters = list(self._policy.parameters())
        gradients = torch.autograd.grad(self._compute_log_probs(0, 1).sum(), parameters, allow_unused=True)
        self._parameters = [
            each for each, part in zip(parameters, gradients, strict=True) if part is not None
        ]
        self.n_parameters = sum(each.numel() for each in self._parameters)
        validate_matrix_size("The jackknife sums of each estimator", 10 * BLOCK_COUNT, self.n_parameters)

    def _fit_critic(self, rng: np.random.Generator) -> None:
        """Fit to the episodes in the buffer, and to more until they are as many as are measured."""
        self._critic = FittedCritic(self._compute_critic_inputs(), rng)
        self._critic.add_samples(self._compute_critic_inputs(), self._compute_returns())
        for _ in range(self.n_batches // self._batch_capacity):
            self._sample_batches(self._batch_capacity, False, rng)
            self._critic.add_samples(self._compute_critic_inputs(), self._compute_returns())

    def _estimate_reference(self, rng: np.random.Generator) -> None:
        batch_size, remaining = self.settings.batch_size, self.n_reference_batches
        moments = GradientMoments(np.zeros(self.n_parameters), self.n_parameters, remaining, batch_size)
        while remaining:
            batch_count = self._sample_batches(remaining, False, rng)
            remaining -= batch_count
            advantages = self._compute_returns() - self._critic.predict_values(self._compute_critic_inputs())
            self.weights[: self.buffer.length, 0] = self.settings.gamma**self._trajectory.times * advantages
            moments.add_estimates(self._sum_scores(batch_count) / batch_size)
        self.gradient, self.gradient_se = moments.compute_mean(), moments.summarize()["bias_se"]

    def _sample_batches(self, max_batches: int, shares_start: bool, rng: np.random.Generator) -> int:
        batch_count, batch_size = min(max_batches, self._batch_capacity), self.settings.batch_size
        groups = (batch_count, batch_size) if shares_start else (batch_count * batch_size, 1)
        self._trajectory = trajectory = self._sampler.sample_episodes(*groups, rng)
        rewards = trajectory.rewards
        checks.reject_where("env's reward", rewards, ~np.isfinite(rewards), "must be finite")
        rewards += self.settings.reward_shift
        buffer = self.buffer
        buffer.length = length = len(rewards)
        buffer.rows[:length, TIME] = trajectory.times
        buffer.rewards[:length] = rewards
        buffer.dones[:length] = np.append(trajectory.times[1:], 0) == 0
        self._log_probs: list[torch.Tensor] = []
        return batch_count

    def _fill_buffer(self, max_batches: int, shares_start: bool) -> int:
        rng = self._shared_start_rng if shares_start else self._rng
        batch_count = self._sample_batches(max_batches, shares_start, rng)
        if self._critic_name == "model":
            with torch.no_grad():
                observations = self._policy.obs_to_tensor(self._trajectory.observations)[0]
                values = self._policy.predict_values(observations).numpy()[:, 0]
        else:
            values = self._critic.predict_values(self._compute_critic_inputs())
        self._values[: self.buffer.length, 0] = values
        return batch_count

    def _sum_scores(self, batch_count: int) -> np.ndarray:
        bounds = list(pairwise(self.buffer.find_episode_bounds()[:: self.settings.batch_size].tolist()))
        # The estimators share one forward pass.
        self._log_probs = self._log_probs or [self._compute_log_probs(start, stop) for start, stop in bounds]
        sums = np.empty((batch_count, self.n_parameters))
        for batch, (log_probs, (start, stop)) in enumerate(zip(self._log_probs, bounds, strict=True)):
            weights = torch.from_numpy(self.weights[start:stop, 0]).to(log_probs.dtype)
            gradients = torch.autograd.grad(log_probs, self._parameters, weights, retain_graph=True)
            sums[batch] = torch.cat([gradient.reshape(-1) for gradient in gradients]).numpy()
        self.weights[: self.buffer.length] = 0
        return sums

    @torch.enable_grad()
    def _compute_log_probs(self, start: int, stop: int) -> torch.Tensor:
        steps = tree_map(lambda array: array[start:stop], self._trajectory)
        distribution = compute_distribution(self._policy, steps.observations, steps.action_masks)
        return distribution.log_prob(torch.from_numpy(steps.actions))

    def _compute_returns(self) -> np.ndarray:
        episodes = np.split(self._trajectory.rewards, self.buffer.find_episode_bounds()[1:-1])
        return np.concatenate(
            [lfilter([1], [1, -self.settings.gamma], each[::-1])[::-1] for each in episodes]
        )

    def _compute_critic_inputs(self) -> np.ndarray:
        observations = self._policy.obs_to_tensor(self._trajectory.observations)[0]
        parts = tree_leaves(preprocess_obs(observations, self._policy.observation_space))
        return np.column_stack(
            [*(part.reshape(len(part), -1).numpy() for part in parts), self._trajectory.times]
        )


def _copy_stochastic_policy(model: ModelLike, env: gym.Env) -> Any:
    if is_table(model):
        return _convert_table(model, env)
    policy = get_policy(model)
    if is_value_based(policy) or not hasattr(policy, "get_distribution"):
        raise ValueError(f"model has no policy gradient to estimate: its policy is a {type(policy).__name__}")
    if getattr(policy, "use_sde", False):
        raise ValueError("use_sde must be False, because gSDE may correlate the actions of an episode")
    validate_parameters(policy)
    return copy_policy(policy)


def _convert_table(table: object, env: gym.Env) -> LinearPolicy:
    if not (
        isinstance(env.observation_space, spaces.Discrete) and isinstance(env.action_space, spaces.Discrete)
    ):
        raise ValueError(
            "model can be a table only for Discrete spaces, "
            f"not {env.observation_space} and {env.action_space}"
        )
    shape = int(env.observation_space.n), int(env.action_space.n)
    policy = LinearPolicy(spaces.Discrete(shape[0]), spaces.Discrete(shape[1]), lambda _: 0.0)
    with torch.no_grad():
        policy.theta.copy_(torch.from_numpy(checks.validate_probabilities("model", table, shape)).log())
    return policy


def _create_sampler(model: Any, policy: Any, env: gym.Env, horizon: int) -> EnvSampler:
    uses_masks = env.has_wrapper_attr("action_masks") and supports_action_masks(model)
    if uses_masks and not isinstance(env.action_space, spaces.Discrete):
        raise ValueError(f"action masks need a Discrete action_space here, not {env.action_space}")
    normalizer = model.get_vec_normalize_env() if hasattr(model, "policy") else None
    return EnvSampler(policy, env, horizon, uses_masks, normalizer)
