"""Pendulum: swing-up with limited torque. The angle is 0 when it is upright."""

import math
from typing import Any

import numpy as np

from pg_envs.classic_control.angles import compute_float32_cos_sin, normalize_angle
from pg_envs.classic_control.base import (
    SQUARE_EXPONENT,
    PortedDynamics,
    clip,
    create_box,
    read_parameter,
    read_state,
    round_to_float32,
)
from pg_envs.classic_control.squares import square_float32, square_float64

_OBSERVATION_SPACE = create_box([-1, -1, -8], [1, 1, 8])
_ACTION_SPACE = create_box([-2], [2])


class PendulumDynamics(PortedDynamics):
    """A port of `PendulumEnv`, in which each product with the float32 torque is rounded to float32."""

    ids = ("Pendulum-v1",)
    reset_draws = 2

    def __init__(self, env: Any) -> None:
        super().__init__(env, _OBSERVATION_SPACE, _ACTION_SPACE)
        mass, length = (
            read_parameter(env, "m", used_with_float32=True),
            read_parameter(env, "l", used_with_float32=True),
        )
        if mass * length == 0:
            raise ValueError("PendulumEnv's m or l is 0")
        self.gravity_gain = 3 * read_parameter(env, "g") / (2 * length)
        self.torque_gain = round_to_float32(3.0 / (mass * length**2))
        self.max_torque = round_to_float32(read_parameter(env, "max_torque", used_with_float32=True))
        self.max_speed = read_parameter(env, "max_speed")
        self.dt = read_parameter(env, "dt")
        self.square_exponent = SQUARE_EXPONENT
        self.angle, self.angular_velocity = read_state(env, 2).tolist()
        torque = getattr(env, "last_u", None)
        self.torque = math.nan if torque is None else float(torque)

    def write_to(self, env: Any) -> None:
        env.state = np.array([self.angle, self.angular_velocity])
        env.last_u = None if math.isnan(self.torque) else np.float32(self.torque)

    def reset(self, rng: np.random.Generator) -> None:
        self.angle = rng.uniform(-math.pi, math.pi)
        self.angular_velocity = rng.uniform(-1.0, 1.0)
        self.torque = math.nan

    def step(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        torque = clip(np.float64(action[0]), -self.max_torque, self.max_torque)
        two = self.square_exponent
        torque_cost = np.float64(np.float32(0.001) * square_float32(torque, two))
        cost = (
            square_float64(normalize_angle(self.angle), two)
            + 0.1 * square_float64(self.angular_velocity, two)
            + torque_cost
        )

        acceleration = self.gravity_gain * math.sin(self.angle) + round_to_float32(self.torque_gain * torque)
        self.angular_velocity = clip(
            self.angular_velocity + acceleration * self.dt, -self.max_speed, self.max_speed
        )
        self.angle += self.angular_velocity * self.dt
        self.torque = torque
        return -cost, False

    def observe(self, out: np.ndarray) -> None:
        out[0], out[1] = compute_float32_cos_sin(self.angle)
        out[2] = self.angular_velocity
