"""The interfaces that off-policy rules are written against. They follow the conventions of `protocols.py`.

A batch has the `batch_size` rows that the network was built for. Continuous actions are scaled to [−1, 1].
`accumulate_gradient` and `compute_action_gradients` refer to the online network's last batch.
"""

from typing import Protocol

import numpy as np
import torch

from pg_agents.policies.protocols import Trainable


class DiscreteCritic(Trainable, Protocol):
    """q(s, a) with an output for each action, and its target network."""

    def compute_action_values(self, observation: np.ndarray, out: np.ndarray) -> None:
        """out[a] = q(observation, a)."""

    def compute_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        """out[i] = q(observations[i], actions[i])."""

    def compute_target_values(self, observations: np.ndarray, out: np.ndarray) -> None:
        """out[i, a] = q_target(observations[i], a)."""

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        """Accumulate Σ_i weights[i] ∇q(observations[i], actions[i])."""

    def update_target(self, tau: float) -> None:
        """target ← (1 − tau) · target + tau · online."""


class CriticEnsemble(Trainable, Protocol):
    """Several networks q_j(s, a) for continuous actions, and their target networks."""

    count: int

    def compute_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        """out[j, i] = q_j(observations[i], actions[i]), for the first `len(out)` networks."""

    def compute_target_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        """`compute_values` with the target networks."""

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        """Accumulate Σ_j,i weights[j, i] ∇q_j(observations[i], actions[i])."""

    def compute_action_gradients(self, weights: np.ndarray, out: np.ndarray) -> None:
        """out[i] = Σ_j weights[j, i] ∇_a q_j(observations[i], a) at a = actions[i]."""

    def update_target(self, tau: float) -> None:
        """target ← (1 − tau) · target + tau · online."""


class DeterministicActor(Trainable, Protocol):
    """μ(s), and its target network."""

    def compute_action(self, observation: np.ndarray, out: np.ndarray) -> None:
        """out = μ(observation)."""

    def compute_actions(self, observations: np.ndarray, out: np.ndarray) -> None:
        """out[i] = μ(observations[i])."""

    def compute_target_actions(self, observations: np.ndarray, out: np.ndarray) -> None:
        """`compute_actions` with the target network."""

    def accumulate_gradient(self, action_gradients: np.ndarray) -> None:
        """Accumulate Σ_i action_gradients[i] · ∇μ(observations[i])."""

    def update_target(self, tau: float) -> None:
        """target ← (1 − tau) · target + tau · online."""


class ReparameterizedActor(Trainable, Protocol):
    """A squashed Gaussian policy, as a function a = f(s, ε) of standard normal noise.

    The noise has a column for each action axis. It has a row for each observation or, under gSDE, a row for
    each of the `sde_feature_count` features, and is then shared by all the observations.
    """

    sde_feature_count: int  # 0 without gSDE

    def compute_action(self, observation: np.ndarray, noise: np.ndarray, out: np.ndarray) -> None:
        """out = f(observation, noise)."""

    def compute_actions(
        self, observations: np.ndarray, noise: np.ndarray, out: np.ndarray, log_probs: np.ndarray
    ) -> None:
        """out[i] = f(observations[i], noise), and log_probs[i] = ln π(out[i]|observations[i])."""

    def accumulate_gradient(self, action_gradients: np.ndarray, log_prob_weight: float) -> None:
        """Accumulate Σ_i action_gradients[i] · ∇out[i] + log_prob_weight ∇log_probs[i], at fixed noise."""


class ScalarParameter(Trainable, Protocol):
    """One trainable number, such as the logarithm of SAC's temperature."""

    def get_value(self) -> float: ...

    def accumulate_gradient(self, gradient: float) -> None: ...


class OffPolicyBackend(Protocol):
    """Creates the networks of one SB3 policy, on that policy's own parameters and optimizers."""

    def create_discrete_critic(self, batch_size: int, max_grad_norm: float) -> DiscreteCritic: ...

    def create_critic_ensemble(self, batch_size: int) -> CriticEnsemble: ...

    def create_deterministic_actor(self, batch_size: int) -> DeterministicActor: ...

    def create_reparameterized_actor(self, batch_size: int) -> ReparameterizedActor: ...

    def create_scalar(self, tensor: torch.Tensor, optimizer: torch.optim.Optimizer) -> ScalarParameter: ...
