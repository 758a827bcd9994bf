"""Acrobot: a double pendulum with torque at the second joint only."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from pg_envs import checks
from pg_envs.classic_control.angles import compute_numpy_float32_cos_sin
from pg_envs.classic_control.base import (
    SQUARE_EXPONENT,
    PortedDynamics,
    clip,
    create_box,
    read_parameter,
    read_state,
    round_to_float32,
)
from pg_envs.classic_control.squares import square_float64

GRAVITY = 9.8
_BOUNDS = [1, 1, 1, 1, 4 * math.pi, 9 * math.pi]
_OBSERVATION_SPACE = create_box([-bound for bound in _BOUNDS], _BOUNDS)

# The angles and angular velocities of the square_exponent joints, or the derivatives of those four.
type State = tuple[float, float, float, float]


class AcrobotDynamics(PortedDynamics):
    """A port of `AcrobotEnv`: one Runge-Kutta step of order 4 for each action."""

    ids = ("Acrobot-v1",)

    def __init__(self, env: Any) -> None:
        super().__init__(env, _OBSERVATION_SPACE, spaces.Discrete(3))
        mass_1, mass_2 = read_parameter(env, "LINK_MASS_1"), read_parameter(env, "LINK_MASS_2")
        center_1, center_2 = read_parameter(env, "LINK_COM_POS_1"), read_parameter(env, "LINK_COM_POS_2")
        length_1 = read_parameter(env, "LINK_LENGTH_1")
        self.mass_2 = mass_2
        self.link_inertia = read_parameter(env, "LINK_MOI")
        self.inertia_1 = mass_1 * center_1**2
        self.center_2_squared = center_2**2
        self.squared_length_sum = length_1**2 + center_2**2
        self.length_product = length_1 * center_2
        self.coupling = mass_2 * length_1 * center_2
        self.gravity_gain_1 = (mass_1 * center_1 + mass_2 * length_1) * GRAVITY
        self.gravity_gain_2 = mass_2 * center_2 * GRAVITY
        self.has_centrifugal_term = bool(env.book_or_nips != "nips")
        self.max_velocity_1 = read_parameter(env, "MAX_VEL_1")
        self.max_velocity_2 = read_parameter(env, "MAX_VEL_2")
        self.dt = read_parameter(env, "dt")
        self.torques = checks.validate_array("AVAIL_TORQUE", env.AVAIL_TORQUE, (3,))
        if not all(type(torque) in (int, float, np.int64, np.float64) for torque in env.AVAIL_TORQUE):
            raise ValueError(f"AVAIL_TORQUE is {env.AVAIL_TORQUE!r}, not plain Python numbers")
        self.torque_noise = read_parameter(env, "torque_noise_max")
        self.reset_draws = None if self.torque_noise > 0 else 4
        self.square_exponent = SQUARE_EXPONENT
        state = read_state(env, 4, allow_float32=True)
        self.angle_1, self.angle_2, self.velocity_1, self.velocity_2 = state.tolist()
        self.is_initial_state = bool(state.dtype == np.float32)

    def write_to(self, env: Any) -> None:
        state = [self.angle_1, self.angle_2, self.velocity_1, self.velocity_2]
        env.state = np.array(state, np.float32 if self.is_initial_state else np.float64)

    def reset(self, rng: np.random.Generator) -> None:
        self.angle_1 = round_to_float32(rng.uniform(-0.1, 0.1))
        self.angle_2 = round_to_float32(rng.uniform(-0.1, 0.1))
        self.velocity_1 = round_to_float32(rng.uniform(-0.1, 0.1))
        self.velocity_2 = round_to_float32(rng.uniform(-0.1, 0.1))
        self.is_initial_state = True

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        torque = self.torques[action]
        if self.torque_noise > 0:
            torque += rng.uniform(-self.torque_noise, self.torque_noise)

        state = (self.angle_1, self.angle_2, self.velocity_1, self.velocity_2)
        k1 = self._compute_derivatives(state, torque)
        k2 = self._compute_derivatives(_add_scaled(state, self.dt / 2.0, k1), torque)
        k3 = self._compute_derivatives(_add_scaled(state, self.dt / 2.0, k2), torque)
        k4 = self._compute_derivatives(_add_scaled(state, self.dt, k3), torque)
        state = _add_scaled(
            state, self.dt / 6.0, _add_scaled(_add_scaled(_add_scaled(k1, 2.0, k2), 2.0, k3), 1.0, k4)
        )

        self.angle_1 = _wrap_angle(state[0])
        self.angle_2 = _wrap_angle(state[1])
        self.velocity_1 = clip(state[2], -self.max_velocity_1, self.max_velocity_1)
        self.velocity_2 = clip(state[3], -self.max_velocity_2, self.max_velocity_2)
        self.is_initial_state = False
        tip_height = -math.cos(self.angle_1) - math.cos(self.angle_2 + self.angle_1)
        return (0.0, True) if tip_height > 1.0 else (-1.0, False)

    def observe(self, out: np.ndarray) -> None:
        if self.is_initial_state:  # the state is float32, for which NumPy has its own algorithm
            out[0], out[1] = compute_numpy_float32_cos_sin(self.angle_1)
            out[2], out[3] = compute_numpy_float32_cos_sin(self.angle_2)
        else:
            out[0], out[1] = math.cos(self.angle_1), math.sin(self.angle_1)
            out[2], out[3] = math.cos(self.angle_2), math.sin(self.angle_2)
        out[4] = self.velocity_1
        out[5] = self.velocity_2

    def _compute_derivatives(self, state: State, torque: float) -> State:
        angle_1, angle_2, velocity_1, velocity_2 = state
        sine, cosine = math.sin(angle_2), math.cos(angle_2)
        mass, inertia = self.mass_2, self.link_inertia

        # The symmetric mass matrix.
        m11 = (
            self.inertia_1
            + mass * (self.squared_length_sum + 2 * self.length_product * cosine)
            + inertia
            + inertia
        )
        m12 = mass * (self.center_2_squared + self.length_product * cosine) + inertia
        m22 = mass * self.center_2_squared + inertia

        bias_2 = self.gravity_gain_2 * math.cos(angle_1 + angle_2 - math.pi / 2)
        bias_1 = (
            -self.coupling * square_float64(velocity_2, self.square_exponent) * sine
            - 2 * self.coupling * velocity_2 * velocity_1 * sine
            + self.gravity_gain_1 * math.cos(angle_1 - math.pi / 2)
            + bias_2
        )
        net_torque = torque + m12 / m11 * bias_1
        if self.has_centrifugal_term:
            net_torque -= self.coupling * square_float64(velocity_1, self.square_exponent) * sine
        acceleration_2 = (net_torque - bias_2) / (m22 - square_float64(m12, self.square_exponent) / m11)
        acceleration_1 = -(m12 * acceleration_2 + bias_1) / m11
        return velocity_1, velocity_2, acceleration_1, acceleration_2


def _add_scaled(x: State, scale: float, y: State) -> State:
    return x[0] + scale * y[0], x[1] + scale * y[1], x[2] + scale * y[2], x[3] + scale * y[3]


def _wrap_angle(angle: float) -> float:
    """Wrap to [−π, π] by repeated subtraction, as Gymnasium does. A remainder would round differently."""
    if abs(angle) > 1e9:  # the integration has diverged, and the loop might never end
        return math.nan
    while abs(angle) > math.pi:
        angle -= math.copysign(2 * math.pi, angle)
    return angle
