"""Random numbers, scaling and action selection, which the off-policy rules and `predict` share."""

import numpy as np
from gymnasium import spaces

from pg_agents.policies.action_masks import MaskedRowCodec, get_base_codec
from pg_agents.policies.off_policy_protocols import DeterministicActor, DiscreteCritic, ReparameterizedActor
from pg_agents.policies.row_codecs import RowCodec
from pg_envs.compilable import Compilable, ConstantInt, compiled_as, specialize_size


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def fill_uniform(out: np.ndarray, rng: np.random.Generator) -> None:
    """Fill a row with samples from [−1, 1)."""
    for axis in range(len(out)):
        out[axis] = 2 * rng.random() - 1


def _fill_normal(out: np.ndarray, rng: np.random.Generator) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = rng.standard_normal()


@compiled_as(_fill_normal)
def fill_normal(out: np.ndarray, rng: np.random.Generator) -> None:
    """Fill a matrix with standard normal samples."""
    out[:] = rng.standard_normal(out.shape)


class AllowedActions(Compilable):
    """Chooses among `Discrete` actions, except those that the mask at the end of a state's row excludes."""

    def __init__(self, count: int, observation_codec: RowCodec) -> None:
        self.count = specialize_size(count)
        self.has_masks = ConstantInt(isinstance(observation_codec, MaskedRowCodec))
        self.mask_offset = get_base_codec(observation_codec).width

    def is_allowed(self, state: np.ndarray, action: int) -> bool:
        return state[self.mask_offset + action] != 0 if self.has_masks else True

    def find_best(self, state: np.ndarray, values: np.ndarray) -> int:
        """Return the first action with the highest value, as torch's argmax does."""
        best_action, best_value = 0, np.float32(-np.inf)
        for action in range(self.count):
            if values[action] > best_value and self.is_allowed(state, action):
                best_action, best_value = action, values[action]
        return best_action

    def sample_uniform(self, state: np.ndarray, rng: np.random.Generator) -> int:
        while True:  # the engine checks that a mask allows some action
            action = int(rng.random() * self.count)
            if self.is_allowed(state, action):
                return action


class ActionScaler(Compilable):
    """Maps actions from [−1, 1] to the bounds of a Box."""

    def __init__(self, space: spaces.Box) -> None:
        self.low, self.high = space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel()
        self.size = specialize_size(len(self.low))

    def unscale(self, scaled: np.ndarray, out: np.ndarray) -> None:
        for axis in range(self.size):
            low, high = np.float64(self.low[axis]), np.float64(self.high[axis])
            out[axis] = low + 0.5 * (np.float64(scaled[axis]) + 1) * (high - low)


class GreedySelector(Compilable):
    """The `predict` of SB3's DQNPolicy."""

    def __init__(self, critic: DiscreteCritic, allowed_actions: AllowedActions) -> None:
        self.critic = critic
        self.allowed_actions = allowed_actions
        self.values = np.zeros(allowed_actions.count, np.float32)

    def invalidate_cache(self) -> None:
        self.critic.invalidate_cache()

    def predict_action(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator, deterministic: bool
    ) -> None:
        self.critic.compute_action_values(observation, self.values)
        action[0] = self.allowed_actions.find_best(observation, self.values)


class DeterministicSelector(Compilable):
    """The `predict` of SB3's TD3Policy."""

    def __init__(self, actor: DeterministicActor, action_space: spaces.Box) -> None:
        self.actor = actor
        self.scaler = ActionScaler(action_space)

    def invalidate_cache(self) -> None:
        self.actor.invalidate_cache()

    def predict_action(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator, deterministic: bool
    ) -> None:
        self.actor.compute_action(observation, action)
        self.scaler.unscale(action, action)


class StochasticSelector(Compilable):
    """The `predict` of SB3's SACPolicy, with new gSDE noise for each action."""

    def __init__(self, actor: ReparameterizedActor, action_space: spaces.Box) -> None:
        self.actor = actor
        self.scaler = ActionScaler(action_space)
        self.noise, self.zero_noise = np.zeros(
            (2, actor.sde_feature_count or 1, self.scaler.size), np.float32
        )

    def invalidate_cache(self) -> None:
        self.actor.invalidate_cache()

    def predict_action(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator, deterministic: bool
    ) -> None:
        if not deterministic:
            fill_normal(self.noise, rng)
        self.actor.compute_action(observation, self.zero_noise if deterministic else self.noise, action)
        self.scaler.unscale(action, action)
