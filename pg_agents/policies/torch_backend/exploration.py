"""Sampling through a policy's own `forward`: for gSDE, and for policies that override that method."""

from contextlib import nullcontext

import numpy as np
import torch
from stable_baselines3.common.distributions import StateDependentNoiseDistribution

from pg_agents.policies.torch_backend.contexts import seed_torch
from pg_agents.policies.torch_backend.evaluator import PolicyEvaluator, inherits_methods
from pg_agents.policies.torch_backend.output_cache import OutputCache


def set_sde_noise(
    distribution: StateDependentNoiseDistribution, log_std: torch.Tensor, noise: np.ndarray
) -> None:
    """Set gSDE's exploration matrices from standard normal `noise`, shaped (envs, features, action axes)."""
    matrices = distribution.get_std(log_std.detach()) * log_std.new_tensor(noise)
    distribution.exploration_matrices, distribution.exploration_mat = matrices, matrices[0]


class ForwardSampler:
    """Samples the actions of all envs in one pass, and hands them out one env at a time."""

    def __init__(self, evaluator: PolicyEvaluator, cache: OutputCache, noise_count: int) -> None:
        self._evaluator, self._cache = evaluator, cache
        policy = evaluator.policy
        self.noise = np.zeros((0, 0, 0), np.float32)  # standard normal, for each env's gSDE matrix
        if isinstance(distribution := policy.action_dist, StateDependentNoiseDistribution):
            self.noise = np.zeros((noise_count, *distribution.get_std(policy.log_std).shape), np.float32)
        self._uses_torch_generator = not (self.noise.size and inherits_methods(policy, "forward"))
        self._observations = evaluator.observation_codec.allocate(0)  # of all envs, in index order
        self._samples: dict[int, tuple[np.ndarray, float]] = {}

    def prefetch(self, observations: np.ndarray) -> None:
        self._observations = observations.copy()
        self.invalidate()

    def invalidate(self) -> None:
        self._samples = {}

    def reset_noise(self, rng: np.random.Generator) -> None:
        self.noise[...] = rng.standard_normal(self.noise.shape)
        self.invalidate()

    def sample(self, env: int, observation: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Return an action row and its log-probability."""
        if not (env < len(self._observations) and np.array_equal(self._observations[env], observation)):
            return self._sample_envs(observation[None], env, rng)[env]
        if env not in self._samples:
            self._samples = self._sample_envs(self._observations, 0, rng)
        return self._samples.pop(env)

    def _sample_envs(
        self, observations: np.ndarray, first_env: int, rng: np.random.Generator
    ) -> dict[int, tuple[np.ndarray, float]]:
        evaluator, policy, count = self._evaluator, self._evaluator.policy, len(observations)
        with seed_torch(evaluator.device, rng) if self._uses_torch_generator else nullcontext():
            if isinstance(distribution := policy.action_dist, StateDependentNoiseDistribution):
                if self.noise.size:
                    set_sde_noise(distribution, policy.log_std, self.noise[first_env : first_env + count])
                else:
                    policy.reset_noise(count)
            actions, values, log_probs = evaluator.choose_actions(observations, deterministic=False)
        if evaluator.has_scalar_critic:
            self._cache.store_outputs("critic", observations, values)
        rows = actions.numpy(force=True).reshape(count, -1)
        return dict(enumerate(zip(rows, log_probs.tolist(), strict=True), first_env))
