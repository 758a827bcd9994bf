"""What the off-policy rules share: warm-up, replay, and the timing of updates."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from pg_agents.engine.replay.array_buffer import ArrayBuffer
from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.engine.replay.python_buffer import PythonBuffer
from pg_agents.engine.rule import Rule
from pg_agents.policies.protocols import Trainable
from pg_envs.compilable import Compilable


class ReplayConfig(NamedTuple):
    """The components and settings of every off-policy rule."""

    buffer: ArrayBuffer | PythonBuffer
    batch: Minibatch
    n_envs: int
    learning_starts: int
    rollout_length: int  # the number in `train_freq`
    counts_episodes: bool  # whether its unit is episodes, not vector steps
    gradient_steps: int  # per rollout; −1 means one for each timestep
    tau: float
    timesteps: int  # the model's counters
    update_count: int
    max_updates_per_call: int  # after this many, compiled code returns to Python
    is_current: Callable[
        [OffPolicyRule], bool
    ]  # whether the model still has the objects that these were made from


class OffPolicyRule[ActorType: Trainable, CriticType: Trainable](Rule[ActorType, CriticType]):
    """Stores every transition and, after each rollout, updates from minibatches of the replay buffer."""

    trains_on_rollouts = True
    lasting: ClassVar[tuple[str, ...]] = ("timesteps", "update_count")
    episodic: ClassVar[tuple[str, ...]] = ("rollout_steps", "rollout_episodes", "pending_updates")
    statistic_names: ClassVar[tuple[str, ...]] = ()  # the train/ keys, in the order of their indices

    def __init__(self, actor: ActorType, critic: CriticType, config: ReplayConfig) -> None:
        super().__init__(actor, critic)
        self.buffer, self.batch, self.n_envs = config.buffer, config.batch, config.n_envs
        self.needs_infos = isinstance(config.buffer, PythonBuffer)
        self.learning_starts, self.tau = config.learning_starts, config.tau
        self.rollout_length, self.counts_episodes = config.rollout_length, config.counts_episodes
        self.gradient_steps, self.max_updates_per_call = config.gradient_steps, config.max_updates_per_call
        self.timesteps, self.update_count = config.timesteps, config.update_count
        self.rollout_steps = self.rollout_episodes = self.pending_updates = 0
        self.statistic_sums = np.zeros(len(self.statistic_names))
        self.statistic_counts = np.zeros(len(self.statistic_names))
        self.statistics = np.full(len(self.statistic_names), np.nan)  # means over the last call of `train`
        self._is_current = config.is_current

    def update_from_minibatch(self, batch: Minibatch, step_index: int, rng: np.random.Generator) -> None:
        """Take one gradient step. `step_index` counts from 0 in each call of `train`."""
        raise NotImplementedError

    def train(self, gradient_steps: int, rng: np.random.Generator) -> None:
        for step_index in range(gradient_steps):
            self.update_count += 1
            self.updates += 1
            self.buffer.sample(self.batch, rng)
            self.update_from_minibatch(self.batch, step_index, rng)
        for index in range(len(self.statistics)):
            if self.statistic_counts[index]:
                self.statistics[index] = self.statistic_sums[index] / self.statistic_counts[index]
                self.statistic_sums[index] = self.statistic_counts[index] = 0

    def record_statistic(self, index: int, value: float) -> None:
        self.statistic_sums[index] += value
        self.statistic_counts[index] += 1

    def after_step(self) -> None:
        """Called once the transitions of a vector step are stored and counted."""

    def end_step(self) -> None:
        self.buffer.end_step()
        self.timesteps += self.n_envs
        self.rollout_steps += 1
        self.after_step()
        if (self.rollout_episodes if self.counts_episodes else self.rollout_steps) >= self.rollout_length:
            if self.timesteps > self.learning_starts:
                is_fixed = self.gradient_steps >= 0
                self.pending_updates = self.gradient_steps if is_fixed else self.rollout_steps * self.n_envs
            self.rollout_steps = self.rollout_episodes = 0
            self.rollouts += 1
        # The engine sizes a chunk by the time of the last one, and warm-up steps take almost none.
        self.paused = self.updates >= self.max_updates_per_call

    def train_on_rollout(self, rng: np.random.Generator) -> None:
        gradient_steps, self.pending_updates = self.pending_updates, 0
        self.train(gradient_steps, rng)

    # The methods below are never compiled.

    def start_learning(self, timesteps: int, episodes: int, goal: tuple[float, float]) -> None:
        """Take the model's counters at the start of `learn`, and the timesteps and episodes at its end."""
        self.timesteps = timesteps

    def is_current(self) -> bool:
        return self._is_current(self)


class GradientStepLoop(Compilable):
    """The entry point for updates with no env steps."""

    def __init__(self, rule: OffPolicyRule, rng: np.random.Generator) -> None:
        self.rule = rule
        self.rng = rng

    def run(self, gradient_steps: int) -> int:
        self.rule.train(gradient_steps, self.rng)
        return 0
