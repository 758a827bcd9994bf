"""What DDPG, TD3 and SAC share: an actor, an ensemble of critics, scaled actions and action noise."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.policies import ContinuousCritic

from pg_agents.algorithms.off_policy.base import OffPolicyAgent
from pg_agents.algorithms.off_policy.rule import OffPolicyRule, ReplayConfig
from pg_agents.engine.replay.action_noise import GaussianProcessNoise, PythonNoise, check_action_noise
from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.policies.compiled.off_policy.sampling import ActionScaler, clip
from pg_agents.policies.off_policy_protocols import CriticEnsemble
from pg_agents.policies.protocols import Trainable
from pg_envs.compilable import NotCompilableError

type ExplorationNoise = GaussianProcessNoise | PythonNoise


class ContinuousControlRule[ActorType: Trainable](OffPolicyRule[ActorType, CriticEnsemble]):
    """An off-policy actor-critic for `Box` actions. The networks and the buffer use actions in [−1, 1]."""

    unscales_actions = True

    def __init__(
        self,
        actor: ActorType,
        critic: CriticEnsemble,
        config: ReplayConfig,
        action_space: spaces.Box,
        action_noise: ExplorationNoise,
    ) -> None:
        super().__init__(actor, critic, config)
        self.action_noise = action_noise
        self.action_scaler = ActionScaler(action_space)
        self.action_size = self.action_scaler.size
        self.scaled_actions = np.zeros((config.n_envs, self.action_size), np.float32)
        # Workspace for one minibatch.
        size = config.batch.size
        self.actions = np.zeros((size, self.action_size), np.float32)
        self.action_gradients = np.zeros_like(self.actions)
        self.values = np.zeros((critic.count, size), np.float32)
        self.weights = np.zeros_like(self.values)
        self.targets = np.zeros(size, np.float32)

    def select_action(self, env: int, state: np.ndarray, out: np.ndarray, rng: np.random.Generator) -> None:
        """Write the policy's action, or a random one during the warm-up, scaled to [−1, 1]."""
        raise NotImplementedError

    def act(self, env: int, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        scaled = self.scaled_actions[env]
        self.select_action(env, state, scaled, rng)
        self.action_noise.add_to(env, scaled, rng)
        for axis in range(self.action_size):
            scaled[axis] = clip(scaled[axis], -1.0, 1.0)
        self.action_scaler.unscale(scaled, action)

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
        self.buffer.add(env, state, self.scaled_actions[env], reward, next_state, terminated, truncated)
        if terminated or truncated:
            self.rollout_episodes += 1
            self.action_noise.reset(env)

    def regress_critics(self, batch: Minibatch, loss_scale: float) -> float:
        """Descend on loss_scale · Σ_j mean_i (targets[i] − q_j(s_i, a_i))², and return that loss."""
        values, weights, targets = self.values, self.weights, self.targets
        self.critic.compute_values(batch.observations, batch.actions, values)
        squared_error, factor = 0.0, 2 * loss_scale / batch.size
        for j in range(len(values)):
            for i in range(batch.size):
                error = targets[i] - values[j, i]
                squared_error += error * error
                weights[j, i] = factor * error
        self.critic.accumulate_gradient(weights)
        self.critic.apply()
        return loss_scale * squared_error / batch.size


def find_min_row(values: np.ndarray, column: int) -> int:
    """Return argmin_j values[j, column]."""
    min_row = 0
    for row in range(1, len(values)):
        min_row = row if values[row, column] < values[min_row, column] else min_row
    return min_row


class ContinuousControlAgent(OffPolicyAgent):
    """An off-policy agent whose SB3 policy has an `actor`, a `critic` and a `critic_target`."""

    @property
    def actor(self) -> Any:
        return self.policy.actor

    @property
    def critic(self) -> ContinuousCritic:
        return self.policy.critic

    @property
    def critic_target(self) -> ContinuousCritic:
        return self.policy.critic_target

    def _check_spaces(self, env: Any) -> None:
        super()._check_spaces(env)
        space = env.action_space
        # SB3's buffer stores scaled actions in the space's dtype, which would round them to integers.
        if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)):
            raise ValueError(f"{type(self).__name__} needs a Box action_space of floats, not {space}")

    def _get_action_space(self) -> spaces.Box:
        assert isinstance(self.action_space, spaces.Box)
        return self.action_space

    def _validate_settings(self) -> None:
        super()._validate_settings()
        noise = self.action_noise
        if not (noise is None or isinstance(noise, ActionNoise)):
            raise ValueError(
                f"action_noise must be an SB3 ActionNoise, such as NormalActionNoise, not {noise!r}"
            )
        if isinstance(noise, VectorizedActionNoise) and noise.n_envs != self.n_envs:  # loaded with other envs
            self.action_noise = noise.base_noise
        self._create_exploration_noise()  # checks its shape

    def _get_optimizers(self) -> list[tuple[torch.optim.Optimizer, set[Any]]]:
        return [(network.optimizer, set(network.parameters())) for network in (self.actor, self.critic)]

    def _check_compiled_exploration(self) -> None:
        check_action_noise(self.action_noise)

    def _create_exploration_noise(self) -> ExplorationNoise:
        try:
            check_action_noise(self.action_noise)
        except NotCompilableError:
            assert self.action_noise is not None
            return PythonNoise(self.action_noise, self.n_envs)
        return GaussianProcessNoise(self.action_noise, self.n_envs, self._get_action_space().shape)

    def _is_rule_current(self, rule: Any) -> bool:
        return super()._is_rule_current(rule) and rule.action_noise.is_view_of(self.action_noise)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []
