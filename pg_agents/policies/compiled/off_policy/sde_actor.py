"""SAC's actor with generalized state-dependent exploration (Raffin et al. 2021), as SB3 parameterizes it."""

import math

import numpy as np
import torch

from pg_agents.policies.compiled.kernels import ONE, TWO, compute_dot
from pg_agents.policies.compiled.network import TrainableNetwork
from pg_agents.policies.compiled.off_policy.actors import (
    EPSILON,
    HALF,
    LOG_SQRT_TWO_PI,
    clamp,
    compute_squash_log_prob,
    compute_squash_slope,
)
from pg_agents.policies.compiled.off_policy.networks import OnlineNetwork
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_envs.compilable import ConstantInt, not_inlined

# SB3 recovers u from a = tanh u, after clamping a to this.
_MAX_ACTION = np.float32(1 - np.finfo(np.float32).eps)
_MAX_PRE_ACTION = np.float32(math.atanh(_MAX_ACTION))


class StateDependentActor(OnlineNetwork):
    """A `ReparameterizedActor`: a = tanh u, with u_j = clip(W_j·x + b_j) + Σ_k x_k s_kj ε_kj.

    The network computes the features x. W, b and ln s are the last of the weights, in that order. Marginally,
    u_j is normal with the variance V_j = Σ_k x_k² s_kj² + 1e-6.
    """

    def __init__(
        self,
        network: TrainableNetwork,
        batch_size: int,
        weights: FlatParameters,
        torch_optimizer: torch.optim.Optimizer | None,
        action_size: int,
        mean_bound: float,
        uses_expln: bool,
    ) -> None:
        super().__init__(network, batch_size, weights, weights, torch_optimizer)  # it has no target
        self.sde_feature_count = feature_count = network.n_outputs
        self.action_size = ConstantInt(action_size)
        self.mean_bound, self.uses_expln = mean_bound, uses_expln
        self.log_std_offset = len(weights.values) - feature_count * action_size
        self.bias_offset = self.log_std_offset - action_size
        self.weight_offset = self.bias_offset - feature_count * action_size
        # Each is transposed to (axes, features): s, s², ε, s ε, and the gradient by s.
        self.scales, self.squared_scales, self.noise, self.scaled_noise, self.scale_gradients = np.zeros(
            (5, action_size, feature_count), np.float32
        )
        self.are_scales_valid = False
        self.squared_features = np.zeros(feature_count, np.float32)
        self.means, self.pre_actions, self.actions, self.variances = np.zeros(
            (4, batch_size, action_size), np.float32
        )

    def invalidate_cache(self) -> None:
        self.network.invalidate_cache()
        self.are_scales_valid = False

    @not_inlined
    def set_noise(self, noise: np.ndarray) -> None:
        log_stds = self.weights.values[self.log_std_offset :]
        for j in range(self.action_size):
            for k in range(self.sde_feature_count):
                if not self.are_scales_valid:
                    log_std = log_stds[k * self.action_size + j]
                    is_logarithmic = self.uses_expln and log_std > 0
                    scale = np.log1p(log_std + EPSILON) + ONE if is_logarithmic else np.exp(log_std)
                    self.scales[j, k], self.squared_scales[j, k] = scale, scale * scale
                self.noise[j, k] = noise[k, j]
                self.scaled_noise[j, k] = self.scales[j, k] * noise[k, j]
        self.are_scales_valid = True

    def compute_raw_mean(self, features: np.ndarray, axis: int) -> np.float32:
        weights, count = self.weights.values, self.sde_feature_count
        product = compute_dot(features, weights[self.weight_offset + axis * count :], count)
        return np.float32(product) + weights[self.bias_offset + axis]

    def clip_mean(self, mean: np.float32) -> np.float32:
        return _clamp_magnitude(mean, np.float32(self.mean_bound))

    def compute_pre_action(self, features: np.ndarray, raw_mean: np.float32, axis: int) -> np.float32:
        deviation = compute_dot(features, self.scaled_noise[axis], self.sde_feature_count)
        return self.clip_mean(raw_mean) + np.float32(deviation)

    def compute_action(self, observation: np.ndarray, noise: np.ndarray, out: np.ndarray) -> None:
        self.set_noise(noise)
        self.evaluate_observation(observation)
        features = self.network.outputs
        for j in range(self.action_size):
            out[j] = np.tanh(self.compute_pre_action(features, self.compute_raw_mean(features, j), j))

    @not_inlined
    def compute_actions(
        self, observations: np.ndarray, noise: np.ndarray, out: np.ndarray, log_probs: np.ndarray
    ) -> None:
        self.set_noise(noise)
        self.encode_observations(observations)
        self.run_forward(False)
        count, squares = self.sde_feature_count, self.squared_features
        for i in range(self.batch_size):
            features, log_prob = self.network.batch_outputs[i], np.float32(0)
            for k in range(count):
                squares[k] = features[k] * features[k]
            for j in range(self.action_size):
                self.means[i, j] = mean = self.compute_raw_mean(features, j)
                self.pre_actions[i, j] = pre_action = self.compute_pre_action(features, mean, j)
                self.actions[i, j] = out[i, j] = action = np.tanh(pre_action)
                variance = np.float32(compute_dot(squares, self.squared_scales[j], count)) + EPSILON
                self.variances[i, j] = variance
                deviation = _clamp_magnitude(pre_action, _MAX_PRE_ACTION) - self.clip_mean(mean)
                log_prob -= HALF * (deviation * deviation / variance + np.log(variance)) + LOG_SQRT_TWO_PI
                log_prob += compute_squash_log_prob(_clamp_magnitude(action, _MAX_ACTION))
            log_probs[i] = log_prob

    @not_inlined
    def accumulate_gradient(self, action_gradients: np.ndarray, log_prob_weight: float) -> None:
        count, weight, gradient = self.sde_feature_count, np.float32(log_prob_weight), self.optimizer.values
        for i in range(self.batch_size):
            features, feature_gradients = self.network.batch_outputs[i], self.network.batch_gradients[i]
            for k in range(count):
                feature_gradients[k] = 0
            for j in range(self.action_size):
                action, pre_action, variance = (
                    self.actions[i, j],
                    self.pre_actions[i, j],
                    self.variances[i, j],
                )
                mean = self.clip_mean(self.means[i, j])
                score = (_clamp_magnitude(pre_action, _MAX_PRE_ACTION) - mean) / variance
                by_pre_action = action_gradients[i, j] * (ONE - action * action)
                by_mean = by_pre_action + weight * score
                if abs(pre_action) < _MAX_PRE_ACTION:  # ln π depends on u, and the two scores cancel
                    by_mean = by_pre_action + weight * compute_squash_slope(action)
                    by_pre_action = by_mean - weight * score
                by_mean = by_mean if mean == self.means[i, j] else np.float32(0)
                by_variance = weight * HALF * (score * score - ONE / variance)
                offset = self.weight_offset + j * count
                mean_weights, mean_weight_gradients = self.weights.values[offset:], gradient[offset:]
                scales, noise, scale_gradients = self.scales[j], self.noise[j], self.scale_gradients[j]
                gradient[self.bias_offset + j] += by_mean
                for k in range(count):
                    # u and V depend on x_k and s_kj through their product.
                    by_product = by_pre_action * noise[k] + TWO * by_variance * features[k] * scales[k]
                    feature_gradients[k] += by_mean * mean_weights[k] + by_product * scales[k]
                    mean_weight_gradients[k] += by_mean * features[k]
                    scale_gradients[k] += by_product * features[k]
        self.accumulate_log_std_gradient()
        self.run_backward()

    def accumulate_log_std_gradient(self) -> None:
        for j in range(self.action_size):
            for k in range(self.sde_feature_count):
                index = self.log_std_offset + k * self.action_size + j
                log_std = self.weights.values[index]
                slope = (
                    ONE / (ONE + log_std + EPSILON) if self.uses_expln and log_std > 0 else self.scales[j, k]
                )
                self.optimizer.values[index] += slope * self.scale_gradients[j, k]
                self.scale_gradients[j, k] = 0


def _clamp_magnitude(value: np.float32, bound: np.float32) -> np.float32:
    return clamp(value, -bound, bound)
