"""CartPole: a pole hinged on a cart that is pushed left or right."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from pg_envs.classic_control.base import PortedDynamics, create_box, read_parameter, read_state

_BOUNDS = [4.8, math.inf, math.radians(24), math.inf]
_OBSERVATION_SPACE = create_box([-bound for bound in _BOUNDS], _BOUNDS)


class CartPoleDynamics(PortedDynamics):
    """A port of `CartPoleEnv`."""

    ids = ("CartPole-v0", "CartPole-v1")
    reset_draws = 4

    def __init__(self, env: Any) -> None:
        super().__init__(env, _OBSERVATION_SPACE, spaces.Discrete(2))
        self.gravity = read_parameter(env, "gravity")
        self.pole_mass = read_parameter(env, "masspole")
        self.total_mass = read_parameter(env, "total_mass")
        self.half_length = read_parameter(env, "length")
        self.pole_moment = read_parameter(env, "polemass_length")
        self.force_magnitude = read_parameter(env, "force_mag")
        self.dt = read_parameter(env, "tau")
        self.max_position = read_parameter(env, "x_threshold")
        self.max_angle = read_parameter(env, "theta_threshold_radians")
        self.semi_implicit = bool(env.kinematics_integrator != "euler")
        self.sutton_barto_reward = bool(env._sutton_barto_reward)
        self.position, self.velocity, self.angle, self.angular_velocity = read_state(env, 4).tolist()
        self.terminal_step_count = (
            0 if env.steps_beyond_terminated is None else int(env.steps_beyond_terminated) + 1
        )

    def write_to(self, env: Any) -> None:
        env.state = np.array([self.position, self.velocity, self.angle, self.angular_velocity])
        env.steps_beyond_terminated = int(self.terminal_step_count) - 1 if self.terminal_step_count else None

    def reset(self, rng: np.random.Generator) -> None:
        self.position = rng.uniform(-0.05, 0.05)
        self.velocity = rng.uniform(-0.05, 0.05)
        self.angle = rng.uniform(-0.05, 0.05)
        self.angular_velocity = rng.uniform(-0.05, 0.05)
        self.terminal_step_count = 0

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        acceleration, angular_acceleration = self._compute_accelerations(
            self.force_magnitude if action == 1 else -self.force_magnitude
        )
        velocity = self.velocity + self.dt * acceleration
        angular_velocity = self.angular_velocity + self.dt * angular_acceleration
        self.position += self.dt * (velocity if self.semi_implicit else self.velocity)
        self.angle += self.dt * (angular_velocity if self.semi_implicit else self.angular_velocity)
        self.velocity = velocity
        self.angular_velocity = angular_velocity

        if not (abs(self.position) > self.max_position or abs(self.angle) > self.max_angle):
            return (0.0 if self.sutton_barto_reward else 1.0), False
        self.terminal_step_count += 1
        if self.sutton_barto_reward:
            return -1.0, True
        return (1.0 if self.terminal_step_count == 1 else 0.0), True

    def observe(self, out: np.ndarray) -> None:
        out[0] = self.position
        out[1] = self.velocity
        out[2] = self.angle
        out[3] = self.angular_velocity

    def _compute_accelerations(self, force: float) -> tuple[float, float]:
        sine, cosine = math.sin(self.angle), math.cos(self.angle)
        base_acceleration = (
            force + self.pole_moment * (self.angular_velocity * self.angular_velocity) * sine
        ) / self.total_mass
        inertia = self.half_length * (4.0 / 3.0 - self.pole_mass * (cosine * cosine) / self.total_mass)
        angular = (self.gravity * sine - cosine * base_acceleration) / inertia
        return base_acceleration - self.pole_moment * angular * cosine / self.total_mass, angular
