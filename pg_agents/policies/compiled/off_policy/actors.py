"""The compiled actors of TD3 and SAC, with hand-derived gradients."""

import math

import numpy as np
import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from pg_agents.policies.compiled.kernels import ONE, TWO, copy_elements
from pg_agents.policies.compiled.network import TrainableNetwork
from pg_agents.policies.compiled.off_policy.networks import OnlineNetwork
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_envs.compilable import ConstantInt, not_inlined

EPSILON = np.float32(1e-6)  # SB3 adds it to 1 − tanh², and to gSDE's variance
HALF, LOG_SQRT_TWO_PI = np.float32(0.5), np.float32(0.5 * math.log(2 * math.pi))
_MIN_LOG_STD, _MAX_LOG_STD = np.float32(LOG_STD_MIN), np.float32(LOG_STD_MAX)


def clamp(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    return low if value < low else high if value > high else value


def compute_squash_log_prob(action: np.float32) -> np.float32:
    """The term of ln π for the change of variables action = tanh u."""
    return -np.log(ONE - action * action + EPSILON)


def compute_squash_slope(action: np.float32) -> np.float32:
    """The derivative of `compute_squash_log_prob` by u."""
    slope = ONE - action * action
    return TWO * action * slope / (slope + EPSILON)


class CompiledDeterministicActor(OnlineNetwork):
    """A `DeterministicActor`. The network ends with its tanh."""

    def compute_action(self, observation: np.ndarray, out: np.ndarray) -> None:
        self.evaluate_observation(observation)
        copy_elements(out, self.network.outputs, 0, self.network.n_outputs)

    def compute_actions(self, observations: np.ndarray, out: np.ndarray) -> None:
        self.evaluate_actions(observations, out, False)

    def compute_target_actions(self, observations: np.ndarray, out: np.ndarray) -> None:
        self.evaluate_actions(observations, out, True)

    def evaluate_actions(self, observations: np.ndarray, out: np.ndarray, uses_target: bool) -> None:
        self.encode_observations(observations)
        self.run_forward(uses_target)
        for i in range(self.batch_size):
            copy_elements(out[i], self.network.batch_outputs[i], 0, self.network.n_outputs)

    def accumulate_gradient(self, action_gradients: np.ndarray) -> None:
        for i in range(self.batch_size):
            copy_elements(self.network.batch_gradients[i], action_gradients[i], 0, self.network.n_outputs)
        self.run_backward()


class SquashedGaussianActor(OnlineNetwork):
    """A `ReparameterizedActor`: a = tanh(mean + σ ε). The network outputs the means, then each ln σ."""

    def __init__(
        self,
        network: TrainableNetwork,
        batch_size: int,
        weights: FlatParameters,
        torch_optimizer: torch.optim.Optimizer | None,
    ) -> None:
        super().__init__(network, batch_size, weights, weights, torch_optimizer)  # it has no target
        self.sde_feature_count = 0
        self.action_size = ConstantInt(network.n_outputs // 2)
        self.actions = np.zeros((batch_size, self.action_size), np.float32)
        self.deviations = np.zeros_like(self.actions)  # σ ε

    def compute_action(self, observation: np.ndarray, noise: np.ndarray, out: np.ndarray) -> None:
        self.evaluate_observation(observation)
        outputs, size = self.network.outputs, self.action_size
        for axis in range(size):
            out[axis] = np.tanh(outputs[axis] + np.exp(_clamp_log_std(outputs[size + axis])) * noise[0, axis])

    @not_inlined
    def compute_actions(
        self, observations: np.ndarray, noise: np.ndarray, out: np.ndarray, log_probs: np.ndarray
    ) -> None:
        self.encode_observations(observations)
        self.run_forward(False)
        outputs, size = self.network.batch_outputs, self.action_size
        for i in range(self.batch_size):
            log_prob = np.float32(0)
            for axis in range(size):
                log_std = _clamp_log_std(outputs[i, size + axis])
                self.deviations[i, axis] = deviation = np.exp(log_std) * noise[i, axis]
                self.actions[i, axis] = out[i, axis] = action = np.tanh(outputs[i, axis] + deviation)
                log_prob -= HALF * noise[i, axis] * noise[i, axis] + log_std + LOG_SQRT_TWO_PI
                log_prob += compute_squash_log_prob(action)
            log_probs[i] = log_prob

    def accumulate_gradient(self, action_gradients: np.ndarray, log_prob_weight: float) -> None:
        outputs, gradients, size = self.network.batch_outputs, self.network.batch_gradients, self.action_size
        weight = np.float32(log_prob_weight)
        for i in range(self.batch_size):
            for axis in range(size):
                action, log_std = self.actions[i, axis], outputs[i, size + axis]
                by_mean = action_gradients[i, axis] * (ONE - action * action)
                by_mean += weight * compute_squash_slope(action)
                by_log_std = by_mean * self.deviations[i, axis] - weight
                gradients[i, axis] = by_mean
                gradients[i, size + axis] = (
                    by_log_std if _clamp_log_std(log_std) == log_std else np.float32(0)
                )
        self.run_backward()


def _clamp_log_std(log_std: np.float32) -> np.float32:
    return clamp(log_std, _MIN_LOG_STD, _MAX_LOG_STD)
