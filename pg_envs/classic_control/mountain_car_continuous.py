"""MountainCarContinuous: an underpowered car in a valley, with a force from −1 to 1."""

import math
from typing import Any

import numpy as np

from pg_envs.classic_control.base import (
    PortedDynamics,
    clip,
    create_box,
    read_parameter,
    read_state,
    round_to_float32,
)
from pg_envs.classic_control.mountain_car import OBSERVATION_SPACE

GRAVITY = 0.0025
_ACTION_SPACE = create_box([-1], [1])


class ContinuousMountainCarDynamics(PortedDynamics):
    """A port of `Continuous_MountainCarEnv`, whose state is float64 after a reset and then float32."""

    ids = ("MountainCarContinuous-v0",)
    reset_draws = 1

    def __init__(self, env: Any) -> None:
        super().__init__(env, OBSERVATION_SPACE, _ACTION_SPACE)
        self.min_action = read_parameter(env, "min_action", used_with_float32=True)
        self.max_action = read_parameter(env, "max_action", used_with_float32=True)
        self.power = read_parameter(env, "power", used_with_float32=True)
        self.max_speed = read_parameter(env, "max_speed", used_with_float32=True)
        self.min_position = read_parameter(env, "min_position", used_with_float32=True)
        self.max_position = read_parameter(env, "max_position", used_with_float32=True)
        self.goal_position = read_parameter(env, "goal_position", used_with_float32=True)
        self.goal_velocity = read_parameter(env, "goal_velocity", used_with_float32=True)
        state = read_state(env, 2, allow_float32=True)
        self.position, self.velocity = state.tolist()
        self.is_initial_state = bool(state.dtype == np.float64)

    def write_to(self, env: Any) -> None:
        env.state = np.array(
            [self.position, self.velocity], np.float64 if self.is_initial_state else np.float32
        )

    def reset(self, rng: np.random.Generator) -> None:
        self.position = rng.uniform(-0.6, -0.4)
        self.velocity = 0.0
        self.is_initial_state = True

    def step(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        force = np.float64(action[0])
        acceleration = self._compute_acceleration(force)
        velocity = self._round_like_state(clip(self.velocity + acceleration, -self.max_speed, self.max_speed))
        position = self._round_like_state(
            clip(self.position + velocity, self.min_position, self.max_position)
        )
        if position == self._round_like_state(self.min_position) and velocity < 0:
            velocity = 0.0
        is_at_goal = position >= self._round_like_state(self.goal_position)
        terminated = is_at_goal and velocity >= self._round_like_state(self.goal_velocity)

        self.position = round_to_float32(position)
        self.velocity = round_to_float32(velocity)
        self.is_initial_state = False
        return (100.0 if terminated else 0.0) - force * force * 0.1, terminated

    def observe(self, out: np.ndarray) -> None:
        out[0] = self.position
        out[1] = self.velocity

    def _compute_acceleration(self, force: float) -> float:
        gravity_term = GRAVITY * math.cos(self._round_like_state(3 * self.position))
        if round_to_float32(self.min_action) <= force <= round_to_float32(self.max_action):
            force_term = round_to_float32(force * round_to_float32(self.power))
            return round_to_float32(force_term - round_to_float32(gravity_term))
        # Clipping replaces the float32 action with a Python float.
        force_term = clip(force, self.min_action, self.max_action) * self.power
        return self._round_like_state(force_term - gravity_term)

    def _round_like_state(self, value: float) -> float:
        """Round `value` to the precision of the state."""
        return value if self.is_initial_state else round_to_float32(value)
