"""Training diagnostics of the gradient agents. One implementation serves every mode, and alters no run.

During training, `Diagnostics` sums the critic's errors, and samples some observations and updates. When the
logger needs values, `PolicyProbe` evaluates the policy on those observations, before and after an update.
"""

import math

import numpy as np

from pg_agents.policies.compiled.kernels import copy_elements
from pg_agents.policies.protocols import Actor
from pg_agents.policies.row_codecs import RowCodec
from pg_envs.compilable import Compilable

WINDOW_SIZE = 64  # the most observations on which the policy is evaluated
_MIN_WINDOW_SIZE = 8
_STEPS_PER_OBSERVATION = 256  # keeps the evaluation to about 1% of the training time
_MAX_SAMPLED_UPDATES = 8  # between two logs
_MAX_COPIED_PARAMETERS = 10**6  # between two logs, unless the actor alone has more


class NullDiagnostics(Compilable):
    """What a rule has while no logger would write the diagnostics."""

    def record_value_error(self, value: float, error: float) -> None:
        """Record a prediction of the critic, whose target was `value + error`."""

    def record_observations(self, observations: np.ndarray, count: int) -> None:
        pass

    def before_update(self, actor: Actor) -> None:
        pass

    def after_update(self, actor: Actor) -> None:
        pass


class EventSampler(Compilable):
    """Selects about `target_count` of the events between two calls of `restart`, without a generator."""

    def __init__(self, target_count: int) -> None:
        self.target_count = target_count
        self.period = self.countdown = 1
        self.event_count = self.selected_count = 0

    def select(self) -> bool:
        self.event_count += 1
        self.countdown -= 1
        if self.countdown > 0:
            return False
        self.selected_count += 1
        if self.selected_count % (2 * self.target_count) == 0:
            self.period *= 2
        # Irregular gaps, so that a period cannot coincide with the episode length.
        self.countdown = 1 + self.period // 2 + self.selected_count * 7919 % self.period
        return True

    def restart(self) -> None:
        self.period = max(1, self.event_count // self.target_count)
        self.countdown = min(self.countdown, self.period)
        self.event_count = self.selected_count = 0


class Diagnostics(NullDiagnostics):
    """The sums and samples since the last call of `pop_values`."""

    def __init__(self, actor: Actor, observation_codec: RowCodec) -> None:
        self.learning_rate = 0.0
        self.value_count = 0
        self.error_sum = self.squared_error_sum = self.target_sum = self.squared_target_sum = 0.0
        self.observation_sampler = EventSampler(WINDOW_SIZE)
        self.observations = observation_codec.allocate(WINDOW_SIZE)  # a ring buffer
        self.observation_count = 0
        size = actor.count_parameters()
        self.update_sampler = EventSampler(
            max(1, min(_MAX_SAMPLED_UPDATES, _MAX_COPIED_PARAMETERS // (size + 1)))
        )
        self.is_update_sampled = True  # the next one
        self.pending_parameters = np.zeros(size, np.float32)  # before the next update
        self.old_parameters = np.zeros(size, np.float32)  # before the last sampled update
        self.new_parameters = np.zeros(size, np.float32)  # after it
        actor.read_parameters(self.pending_parameters)
        self.squared_norm = self.norm_sum = 0.0
        self.update_count = self.norm_count = 0

    def record_value_error(self, value: float, error: float) -> None:
        self.value_count += 1
        self.error_sum += error
        self.squared_error_sum += error * error
        self.target_sum += value + error
        self.squared_target_sum += (value + error) * (value + error)

    def record_observations(self, observations: np.ndarray, count: int) -> None:
        if self.observation_sampler.select():
            row = self.observations[self.observation_count % WINDOW_SIZE]
            copy_elements(row, observations[self.observation_count % count], 0, len(row))
            self.observation_count += 1

    def before_update(self, actor: Actor) -> None:
        if self.is_update_sampled:
            self.squared_norm = actor.compute_squared_gradient_norm()
            if not math.isnan(self.squared_norm):  # NaN: plain SGD has already applied the gradient
                actor.read_parameters(self.pending_parameters)

    def after_update(self, actor: Actor) -> None:
        if self.is_update_sampled:
            self.update_count += 1
            copy_elements(self.old_parameters, self.pending_parameters, 0, len(self.old_parameters))
            actor.read_parameters(self.new_parameters)
            if math.isnan(self.squared_norm) and self.learning_rate > 0:
                self.squared_norm = self.compute_squared_step() / self.learning_rate**2
            if not math.isnan(self.squared_norm):
                self.norm_sum += math.sqrt(self.squared_norm)
                self.norm_count += 1
        self.is_update_sampled = self.update_sampler.select()
        if self.is_update_sampled:
            actor.read_parameters(self.pending_parameters)

    def compute_squared_step(self) -> float:
        squared_step = 0.0
        for i in range(len(self.new_parameters)):
            difference = np.float64(self.new_parameters[i]) - np.float64(self.old_parameters[i])
            squared_step += difference * difference
        return squared_step

    def get_recent_observations(self) -> np.ndarray:
        """The latest sampled observations: fewer after a short interval, and none after an empty one."""
        step_count = self.observation_sampler.event_count
        count = min(max(_MIN_WINDOW_SIZE, step_count // _STEPS_PER_OBSERVATION), WINDOW_SIZE)
        start = max(0, self.observation_count - count) if step_count else self.observation_count
        return self.observations[np.arange(start, self.observation_count) % WINDOW_SIZE]

    def pop_values(self) -> dict[str, float]:
        """Return the diagnostics that need no evaluation of the policy, and start a new interval."""
        values = {}
        if self.norm_count:
            values["train/grad_norm"] = self.norm_sum / self.norm_count
        if count := self.value_count:
            values["train/value_loss"] = mean_squared_error = self.squared_error_sum / count
            error_variance = mean_squared_error - (self.error_sum / count) ** 2
            target_variance = self.squared_target_sum / count - (self.target_sum / count) ** 2
            is_constant = target_variance <= 1e-12 * self.squared_target_sum / count  # zero up to rounding
            values["train/explained_variance"] = (
                math.nan if is_constant else 1 - error_variance / target_variance
            )
        self.value_count = self.update_count = self.norm_count = 0
        self.error_sum = self.squared_error_sum = self.target_sum = self.squared_target_sum = (
            self.norm_sum
        ) = 0.0
        self.observation_sampler.restart()
        self.update_sampler.restart()
        return values


class PolicyProbe(Compilable):
    """Evaluates the policy on a window of observations. `actor` has a `batch_size` of `WINDOW_SIZE`."""

    def __init__(
        self, actor: Actor, observation_codec: RowCodec, action_codec: RowCodec, rng: np.random.Generator
    ) -> None:
        self.actor = actor
        self.observations = observation_codec.allocate(WINDOW_SIZE)
        self.actions = action_codec.allocate(WINDOW_SIZE)
        self.log_probs = np.zeros(WINDOW_SIZE, np.float32)
        self.entropy = np.zeros(1)
        self.rng = rng

    def run(self, count: int, samples_actions: int) -> int:
        self.actor.invalidate_cache()
        if samples_actions:
            self.actor.prefetch_outputs(self.observations, count)
            for i in range(count):
                self.actor.sample(self.observations[i], self.actions[i], self.rng)
        self.actor.compute_log_probs(self.observations, self.actions, count, self.log_probs)
        self.entropy[0] = self.actor.compute_mean_entropy()
        return 0
