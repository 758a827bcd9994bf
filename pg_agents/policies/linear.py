"""The linear softmax policy and linear value function of Sutton & Barto, as an SB3 policy."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.distributions import Distribution, make_proba_distribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from pg_agents.policies.features import FeatureCallable, create_features
from pg_envs import checks

MAX_WEIGHTS = 10**9
_REGISTERED_TYPES = (torch.Tensor, nn.Module)


class LinearPolicy(ActorCriticPolicy):
    """π(a|s) ∝ exp(θ·x(s,a)) and v(s) = w·x(s), from zero weights. A `Box` action has a Gaussian.

    A `Discrete` observation is one-hot with no bias, so `theta` is a table, (observations, actions).
    Any other is flattened and has a bias: `theta` is (actions, inputs), beside `theta_bias`.

    Args:
        initial_probs: The starting probabilities of `Discrete` actions: one row, or one an observation.
        features: x(s,a), as an (observations, actions, d) array or a callable
            `(observation, action) -> vector`. `theta` is then (d,).
        value_features: x(s), as an (observations, d) array or a callable `observation -> vector`.
        log_std_init: The log of a Gaussian's starting standard deviation.
        optimizer_class: Adam by default, as SB3's algorithms expect. The textbook agents pass plain SGD.
    """

    weight_dtype: type = np.float32
    theta: nn.Parameter
    w: nn.Parameter

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        initial_probs: ArrayLike | None = None,
        features: ArrayLike | FeatureCallable | None = None,
        value_features: ArrayLike | FeatureCallable | None = None,
        log_std_init: float = 0.0,
        use_sde: bool = False,
        normalize_images: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if use_sde:
            raise ValueError("use_sde must be False with LinearPolicy, not True")
        if optimizer_kwargs is None and optimizer_class is torch.optim.Adam:
            optimizer_kwargs = {"eps": 1e-5}  # as in SB3's own policies
        # ActorCriticPolicy's constructor would spend a millisecond building networks that are not used.
        BasePolicy.__init__(
            self,
            observation_space,
            action_space,
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
        self.use_sde = False
        self._initial_learning_rate = lr_schedule(1)
        self.features = create_features("features", features, observation_space, action_space)
        self.value_features = create_features("value_features", value_features, observation_space)
        self._add_actor_parameters(log_std_init)
        self._add_critic_parameters()
        self.built_shapes = self.shapes()
        if initial_probs is not None:
            self._set_initial_probabilities(initial_probs)

    def __setattr__(self, name: str, value: Any) -> None:
        # nn.Module's checks for parameters and buffers would be a third of the construction time.
        is_plain = not issubclass(type(value), _REGISTERED_TYPES) and name not in self._parameters
        (object if is_plain else nn.Module).__setattr__(self, name, value)

    def shapes(self) -> list[tuple[int, ...] | None]:
        """The shapes of the parameters and the feature tables. Compiled code needs them to stay fixed."""
        tables = getattr(self.features, "source", None), getattr(self.value_features, "source", None)
        return [getattr(array, "shape", None) for array in (*self._parameters.values(), *tables)]

    @property
    def n_values(self) -> int:
        """The number of critic outputs."""
        return 1

    @cached_property
    def action_dist(self) -> Distribution:  # type: ignore[override]
        return make_proba_distribution(self.action_space)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:  # type: ignore[override]
        """Built on first use: a process's first torch optimizer takes a second, and plain SGD needs none."""
        settings = {"lr": self._initial_learning_rate, **self.optimizer_kwargs}
        return self.optimizer_class(self.parameters(), **settings)

    def _add_actor_parameters(self, log_std_init: float) -> None:
        output_count = int(spaces.flatdim(self.action_space))
        if self.features is not None:
            self._add_parameter("theta", (self.features.size,))
        else:
            self._add_linear_map("theta", output_count)
        if isinstance(self.action_space, spaces.Box):
            self._add_parameter("log_std", (output_count,))
            self._set_parameter("log_std", checks.validate_float("log_std_init", log_std_init, -80, 80))

    def _add_critic_parameters(self) -> None:
        if self.value_features is not None:
            self._add_parameter("w", (self.n_values, self.value_features.size))
        else:
            self._add_linear_map("w", self.n_values)

    def _add_linear_map(self, name: str, output_count: int) -> None:
        if isinstance(self.observation_space, spaces.Discrete):
            self._add_parameter(name, (int(self.observation_space.n), output_count))
        else:
            self._add_parameter(name, (output_count, spaces.flatdim(self.observation_space)))
            self._add_parameter(f"{name}_bias", (output_count,))

    def _add_parameter(self, name: str, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > MAX_WEIGHTS:
            raise ValueError(f"LinearPolicy holds at most {MAX_WEIGHTS:,} weights, but {name} is {shape}")
        self._parameters[name] = nn.Parameter(torch.from_numpy(np.zeros(shape, self.weight_dtype)))

    def _set_initial_probabilities(self, initial_probs: ArrayLike) -> None:
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"initial_probs needs Discrete actions, not {self.action_space}")
        shapes: list[tuple[int, ...]] = [(int(self.action_space.n),)]
        if isinstance(self.observation_space, spaces.Discrete):
            shapes.append((int(self.observation_space.n), *shapes[0]))
        probabilities = checks.validate_probabilities("initial_probs", initial_probs, *shapes)
        checks.reject_where(
            "initial_probs", probabilities, probabilities == 0, "must be above 0 in a softmax"
        )
        preferences = np.log(probabilities)
        preferences -= preferences.mean(axis=-1, keepdims=True)
        self._initialize_preferences("initial_probs", preferences, up_to_shift=True)

    def _initialize_preferences(self, argument_name: str, preferences: ArrayLike, up_to_shift: bool) -> None:
        if self.features is not None:
            self._set_parameter("theta", self.features.solve_weights(argument_name, preferences, up_to_shift))
        elif isinstance(self.observation_space, spaces.Discrete):
            self._set_parameter("theta", preferences)
        else:
            self._set_parameter("theta_bias", preferences)

    def _set_parameter(self, name: str, values: ArrayLike) -> None:
        self.get_parameter(name).detach().numpy()[...] = values

    def _flatten_observations(self, obs: PyTorchObs) -> torch.Tensor:
        inputs = preprocess_obs(obs, self.observation_space, self.normalize_images)
        parts = inputs.values() if isinstance(inputs, dict) else [inputs]
        return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)

    def _apply_linear_map(self, name: str, obs: PyTorchObs) -> torch.Tensor:
        weight = getattr(self, name)
        if isinstance(self.observation_space, spaces.Discrete):
            assert isinstance(obs, torch.Tensor)
            return weight[obs.long().reshape(-1)]
        inputs = self._flatten_observations(obs).to(weight.dtype)
        return nn.functional.linear(inputs, weight, getattr(self, f"{name}_bias"))

    def preferences(self, obs: PyTorchObs) -> torch.Tensor:
        """θ·x(s,a) for a batch: the softmax's preferences, or the Gaussian's mean."""
        if self.features is None:
            return self._apply_linear_map("theta", obs)
        return self.features.compute_batch(obs, self.theta) @ self.theta

    def critic_outputs(self, obs: PyTorchObs) -> torch.Tensor:
        """w·x(s) for a batch, shaped (observations, `n_values`)."""
        if self.value_features is None:
            return self._apply_linear_map("w", obs)
        return self.value_features.compute_batch(obs, self.w) @ self.w.T

    def _compute_preference_array(self, obs: PyTorchObs | np.ndarray) -> np.ndarray:
        """`obs` may also be an array of indices, which a table looks up without torch."""
        if isinstance(obs, np.ndarray):
            if self.features is None:
                return self.theta.numpy(force=True)[obs]
            obs = torch.as_tensor(obs, device=self.device)
        return self.preferences(obs).numpy(force=True)

    def probabilities(self, obs: PyTorchObs | np.ndarray) -> np.ndarray:
        """π(a|s) in float64, for a batch of observations and `Discrete` actions."""
        preferences = self._compute_preference_array(obs).astype(np.float64)
        weights = np.exp(preferences - np.maximum.reduce(preferences, 1, keepdims=True))
        return weights / np.add.reduce(weights, 1, keepdims=True)

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        log_std = [self.log_std] if isinstance(self.action_space, spaces.Box) else []
        return self.action_dist.proba_distribution(self.preferences(obs), *log_std)

    def predict_values(self, obs: PyTorchObs) -> torch.Tensor:
        return self.critic_outputs(obs)

    def forward(
        self, obs: PyTorchObs, deterministic: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        distribution = self.get_distribution(obs)
        actions = distribution.get_actions(deterministic=deterministic)
        log_probs = distribution.log_prob(actions)
        return actions.reshape(-1, *self.action_space.shape or ()), self.predict_values(obs), log_probs

    def evaluate_actions(
        self, obs: PyTorchObs, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        distribution = self.get_distribution(obs)
        return self.predict_values(obs), distribution.log_prob(actions), distribution.entropy()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **BasePolicy._get_constructor_parameters(self),
            "lr_schedule": self._dummy_schedule,
            "features": self.features and self.features.source,
            "value_features": self.value_features and self.value_features.source,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
        }
