"""The actors of TD3 and SAC, by autograd."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from stable_baselines3.common.distributions import (
    SquashedDiagGaussianDistribution,
    StateDependentNoiseDistribution,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3

from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.torch_backend.contexts import seed_torch
from pg_agents.policies.torch_backend.off_policy.networks import TorchNetwork


class TorchDeterministicActor(TorchNetwork[td3.Actor]):
    """A `DeterministicActor`."""

    def compute_action(self, observation: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._get_output(observation)

    @torch.enable_grad()
    def compute_actions(self, observations: np.ndarray, out: np.ndarray) -> None:
        with self._training_mode:
            self._actions = self._online(self._decode(observations))
        out[:] = self._actions.numpy(force=True)

    @torch.no_grad()
    def compute_target_actions(self, observations: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._target(self._decode(observations)).numpy(force=True)

    def accumulate_gradient(self, action_gradients: np.ndarray) -> None:
        self._ascend([(self._actions, action_gradients)])


class TorchReparameterizedActor(TorchNetwork[sac.Actor]):
    """A `ReparameterizedActor`.

    SB3's own actor is given the noise, so that a seed gives the same run in every mode. An actor with custom
    sampling cannot be given it, so the noise seeds torch's generator instead.
    """

    def __init__(self, actor: sac.Actor, observation_codec: RowCodec) -> None:
        super().__init__(actor, actor, actor.optimizer, observation_codec)  # it has no target
        self.sde_feature_count = len(actor.get_std()) if actor.use_sde else 0
        distribution_class = (
            StateDependentNoiseDistribution if actor.use_sde else SquashedDiagGaussianDistribution
        )
        self._has_custom_sampling = type(actor.action_dist) is not distribution_class or any(
            name in vars(actor) or getattr(type(actor), name) is not getattr(sac.Actor, name)
            for name in ("forward", "action_log_prob")
        )

    def compute_action(self, observation: np.ndarray, noise: np.ndarray, out: np.ndarray) -> None:
        if self._has_custom_sampling:
            with torch.no_grad(), self._use_noise(noise):
                out[:] = self._online(self._decode(observation[None])).numpy(force=True)[0]
        else:
            mean, rest = np.split(self._get_output(observation), [len(out)])
            if self.sde_feature_count:
                out[:] = np.tanh(mean + rest @ (self._online.get_std().numpy(force=True) * noise))
            else:
                out[:] = np.tanh(mean + np.exp(rest) * noise[0])

    @torch.enable_grad()
    def compute_actions(
        self, observations: np.ndarray, noise: np.ndarray, out: np.ndarray, log_probs: np.ndarray
    ) -> None:
        actor, inputs = self._online, self._decode(observations)
        with self._training_mode:
            if self._has_custom_sampling or self.sde_feature_count:
                with self._use_noise(noise):
                    self._actions, self._log_probs = actor.action_log_prob(inputs)
            else:
                mean, log_std, _ = actor.get_action_dist_params(inputs)
                pre_actions = mean + log_std.exp() * mean.new_tensor(noise)
                self._actions = pre_actions.tanh()
                distribution = actor.action_dist.proba_distribution(mean, log_std)  # type: ignore[call-arg]
                self._log_probs = distribution.log_prob(self._actions, pre_actions)  # type: ignore[call-arg]
        out[:], log_probs[:] = self._actions.numpy(force=True), self._log_probs.numpy(force=True).ravel()

    def accumulate_gradient(self, action_gradients: np.ndarray, log_prob_weight: float) -> None:
        log_prob_weights = np.full(self._log_probs.shape, log_prob_weight)
        self._ascend([(self._actions, action_gradients), (self._log_probs, log_prob_weights)])

    def _compute_acting_outputs(self, observations: PyTorchObs) -> torch.Tensor:
        """Return the mean, followed by ln σ or, under gSDE, by the features."""
        mean, log_std, extras = self._online.get_action_dist_params(observations)
        return torch.cat([mean, extras["latent_sde"] if self.sde_feature_count else log_std], dim=1)

    @contextmanager
    def _use_noise(self, noise: np.ndarray) -> Iterator[None]:
        """Make the actor's own sampling a function of `noise`."""
        distribution = self._online.action_dist
        if self.sde_feature_count:
            std = self._online.get_std()
            distribution.exploration_mat = std * std.new_tensor(noise)
            distribution.exploration_matrices = distribution.exploration_mat[None]
        seed = noise.view(np.uint32).ravel()[:4]
        with (
            seed_torch(self._device, np.random.default_rng(seed))
            if self._has_custom_sampling
            else nullcontext()
        ):
            yield
