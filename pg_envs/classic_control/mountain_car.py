"""MountainCar: an underpowered car in a valley, which accelerates left, coasts or accelerates right."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from pg_envs.classic_control.base import PortedDynamics, clip, create_box, read_parameter, read_state

OBSERVATION_SPACE = create_box([-1.2, -0.07], [0.6, 0.07])


class MountainCarDynamics(PortedDynamics):
    """A port of `MountainCarEnv`."""

    ids = ("MountainCar-v0",)
    reset_draws = 1

    def __init__(self, env: Any) -> None:
        super().__init__(env, OBSERVATION_SPACE, spaces.Discrete(3))
        self.force_magnitude = read_parameter(env, "force")
        self.gravity = read_parameter(env, "gravity")
        self.max_speed = read_parameter(env, "max_speed")
        self.min_position = read_parameter(env, "min_position")
        self.max_position = read_parameter(env, "max_position")
        self.goal_position = read_parameter(env, "goal_position")
        self.goal_velocity = read_parameter(env, "goal_velocity")
        self.position, self.velocity = read_state(env, 2).tolist()
        self.is_initial_state = not isinstance(env.state, tuple)

    def write_to(self, env: Any) -> None:
        state = np.array([self.position, self.velocity])
        env.state = state if self.is_initial_state else tuple(state)

    def reset(self, rng: np.random.Generator) -> None:
        self.position = rng.uniform(-0.6, -0.4)
        self.velocity = 0.0
        self.is_initial_state = True

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        acceleration = (action - 1) * self.force_magnitude - self.gravity * math.cos(3 * self.position)
        velocity = clip(self.velocity + acceleration, -self.max_speed, self.max_speed)
        self.position = clip(self.position + velocity, self.min_position, self.max_position)
        self.velocity = 0.0 if self.position == self.min_position and velocity < 0 else velocity
        self.is_initial_state = False
        return -1.0, self.position >= self.goal_position and self.velocity >= self.goal_velocity

    def observe(self, out: np.ndarray) -> None:
        out[0] = self.position
        out[1] = self.velocity
