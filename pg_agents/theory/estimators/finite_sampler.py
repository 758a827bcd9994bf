"""Samples episodes of a fixed policy on a finite MDP, in compiled code."""

import gymnasium as gym
import numpy as np

from pg_agents.theory.estimators.episodes import (
    CRITIC_INDEX,
    OBSERVATION,
    STATE,
    TIME,
    WEIGHT_INDEX,
    EpisodeBuffer,
)
from pg_agents.theory.estimators.settings import EstimatorSettings
from pg_envs.bandits.arms import ArmDynamics
from pg_envs.compilable import Compilable
from pg_envs.finite import FiniteDynamics, FiniteMDP
from pg_envs.streams import Stream, create_generator

BUFFER_STEPS = 2**16


class BanditDynamics(ArmDynamics):
    """A copy of a bandit's arms, with the `state` attribute of `FiniteDynamics`."""

    def __init__(self, arms: ArmDynamics) -> None:
        super().__init__(arms.means, arms.noise, 0.0, arms.binary)
        self.state = 0


def create_dynamics(env: gym.Env, mdp: FiniteMDP) -> FiniteDynamics | BanditDynamics:
    """Create private dynamics for `env`. A bandit's table would omit the noise of its rewards."""
    dynamics = getattr(env.unwrapped, "dynamics", None)
    return BanditDynamics(dynamics) if isinstance(dynamics, ArmDynamics) else FiniteDynamics(mdp)


class FiniteSampler(Compilable):
    """Fills `buffer` with episodes, which end at `horizon` at the latest."""

    def __init__(
        self,
        env: gym.Env,
        mdp: FiniteMDP,
        probabilities: np.ndarray,
        horizon: int,
        settings: EstimatorSettings,
    ) -> None:
        self.dynamics = create_dynamics(env, mdp)
        self.observations = mdp.observations.copy()
        cumulative = probabilities.cumsum(axis=1)
        self.cumulative = np.ascontiguousarray(cumulative / cumulative[:, -1:])
        self.horizon = horizon
        self.batch_size = settings.batch_size
        self.reward_shift = settings.reward_shift
        self.rng = create_generator(settings.seed, Stream.EVALUATION)
        (self.shared_start_rng,) = self.rng.spawn(1)
        self.buffer = EpisodeBuffer(BUFFER_STEPS + self.batch_size * horizon)

    def run(self, max_batches: int, shares_start: int) -> int:
        """Sample from 1 to `max_batches` batches, and return how many."""
        self.buffer.length = 0
        rng = self.shared_start_rng if shares_start else self.rng
        batch, start = 0, 0
        last_offset = len(self.buffer.rewards) - self.batch_size * self.horizon
        while batch < max_batches and self.buffer.length <= last_offset:
            for episode in range(self.batch_size):
                if episode == 0 or not shares_start:
                    self.dynamics.reset(rng)
                    start = self.dynamics.state
                self.dynamics.state = start
                self.sample_episode(batch, rng)
            batch += 1
        return batch

    def sample_episode(self, batch: int, rng: np.random.Generator) -> None:
        buffer = self.buffer
        for time in range(self.horizon):
            state = self.dynamics.state
            observation = self.observations[state]
            action, uniform = 0, rng.random()
            while self.cumulative[observation, action] <= uniform:
                action += 1
            reward, terminated = self.dynamics.step(action, rng)

            step = buffer.length
            buffer.rows[step, WEIGHT_INDEX] = batch * len(self.cumulative) + observation
            buffer.rows[step, CRITIC_INDEX] = time * len(self.observations) + state
            buffer.rows[step, OBSERVATION] = observation
            buffer.rows[step, TIME] = time
            buffer.rows[step, STATE] = state
            buffer.actions[step, 0] = action
            buffer.rewards[step] = reward + self.reward_shift
            buffer.dones[step] = terminated or time == self.horizon - 1
            buffer.length += 1
            if terminated:
                break
