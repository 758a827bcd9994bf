"""A buffer of finished episodes, and the base of rules that need a whole batch of them before an update."""

import numpy as np

from pg_agents.engine.episode import Episode, EpisodeRule
from pg_agents.policies.compiled.kernels import copy_elements
from pg_agents.policies.protocols import Actor, Critic
from pg_agents.policies.state import State, Stateful, load_array

CHUNK_SIZE = 256  # the rows of a batch that rules pass to an actor's batch methods at once
NORMALIZATION_EPSILON = 1e-8
_STEP_ARRAYS = ("states", "actions", "advantages", "discounts")


class EpisodeBatch(Stateful):
    """The steps of finished episodes, concatenated. Episode i is rows `offsets[i]` to `offsets[i + 1]`."""

    def __init__(self, episodes: list[Episode]) -> None:
        self.observation_codec = episodes[0].observation_codec
        self.action_codec = episodes[0].action_codec
        self._sources = tuple(episodes)  # a tuple, which compiled code does not see
        self.length = 0
        self.episode_count = 0
        self.required_space = 0
        self._allocate(0)
        self.reserve_space()

    def append(self, episode: Episode, update_discount: float) -> None:
        """Add an episode, with its `returns` as `advantages` and update_discount^t as `discounts`."""
        discount = 1.0
        for t in range(episode.length):
            row = self.length + t
            copy_elements(self.states[row], episode.states[t], 0, self.observation_codec.width)
            copy_elements(self.actions[row], episode.actions[t], 0, self.action_codec.width)
            self.advantages[row] = episode.returns[t]
            self.discounts[row] = discount
            discount *= update_discount
        self.length += episode.length
        self.episode_count += 1
        self.offsets[self.episode_count] = self.length

    def clear(self) -> None:
        self.length = 0
        self.episode_count = 0

    def needs_space(self) -> bool:
        return self.length + self.required_space > len(self.advantages)

    def reserve_space(self, extra_steps: int = 0) -> None:
        """Grow, if necessary, to hold `extra_steps` and then a full episode buffer of every env."""
        self.required_space = extra_steps + sum(len(episode.rewards) for episode in self._sources)
        if self.needs_space():
            if self.length > (max_length := self._sources[0].get_max_length()):
                raise RuntimeError(
                    f"A batch has over {max_length:,} steps, the most that this agent can store. "
                    "Lower steps_per_update, episodes_per_update or group_size."
                )
            self._reallocate(self.get_state(episodic=False))

    def get_state(self, episodic: bool) -> State:
        if not self.length:
            return {}
        steps = {name: getattr(self, name)[: self.length].copy() for name in _STEP_ARRAYS}
        return steps | {"offsets": self.offsets[: self.episode_count + 1].copy()}

    def set_state(self, state: State) -> None:
        self.length = state["advantages"].size if state else 0
        self.episode_count = min(state["offsets"].size - 1, self.length) if state else 0
        self._reallocate(state)
        self._sources[0].validate_rows(self.states[: self.length], self.actions[: self.length])
        offsets = self.offsets[: self.episode_count + 1]
        if offsets[0] != 0 or offsets[-1] != self.length or (np.diff(offsets) <= 0).any():
            raise ValueError(f"the saved 'offsets' must increase from 0 to {self.length}, not be {offsets}")
        self.reserve_space()

    def _allocate(self, capacity: int) -> None:
        self.states = self.observation_codec.allocate(capacity)
        self.actions = self.action_codec.allocate(capacity)
        self.advantages = np.zeros(capacity)
        self.discounts = np.zeros(capacity)
        self.offsets = np.zeros(capacity + 1, np.int64)

    def _reallocate(self, state: State) -> None:
        self._allocate(2 * (self.length + self.required_space))
        for name in _STEP_ARRAYS:
            load_array(getattr(self, name)[: self.length], state, name)
        load_array(self.offsets[: self.episode_count + 1], state, "offsets")


class EpisodeBatchRule(EpisodeRule):
    """A rule that calls `learn_from_batch` once a batch has `min_episodes` episodes and `min_steps` steps.

    Args:
        update_discount: The base of the batch's `discounts`: γ, or 1.
    """

    def __init__(
        self,
        actor: Actor,
        critic: Critic | None,
        episodes: list[Episode],
        min_episodes: int,
        min_steps: int = 0,
        update_discount: float = 1.0,
    ) -> None:
        super().__init__(actor, critic, episodes)
        self.batch = EpisodeBatch(episodes)
        self.min_episodes = min_episodes
        self.min_steps = min_steps
        self.update_discount = update_discount

    def compute_advantages(self, episode: Episode) -> None:
        """Write into `episode.returns` what the batch will hold as the episode's `advantages`."""
        raise NotImplementedError

    def learn_from_batch(self, batch: EpisodeBatch) -> None:
        """Update from a complete batch. It is cleared afterwards."""
        raise NotImplementedError

    def learn_from_episode(self, episode: Episode) -> None:
        self.compute_advantages(episode)
        self.add_to_batch(episode)

    def add_to_batch(self, episode: Episode) -> None:
        """Add an episode whose `returns` are its advantages, and update if that completes the batch."""
        batch = self.batch
        batch.append(episode, self.update_discount)
        if batch.episode_count >= self.min_episodes and batch.length >= self.min_steps:
            self.learn_from_batch(batch)
            batch.clear()
            self.rollouts += 1
        elif batch.needs_space():
            self.paused = True

    def resume(self) -> None:
        super().resume()
        self.batch.reserve_space()


def standardize_values(values: np.ndarray, count: int) -> None:
    """Shift and scale the first `count` values to mean 0 and sample standard deviation 1, in place.

    Equal values become exactly 0. A single value is left unchanged, as in SB3's PPO.
    """
    if count < 2:
        return
    first, mean_difference, sum_of_squares = values[0], 0.0, 0.0
    for i in range(count):
        mean_difference += (values[i] - first) / count
    for i in range(count):
        values[i] = values[i] - first - mean_difference
        sum_of_squares += values[i] * values[i]
    scale = 1 / (np.sqrt(sum_of_squares / (count - 1)) + NORMALIZATION_EPSILON)
    for i in range(count):
        values[i] *= scale
