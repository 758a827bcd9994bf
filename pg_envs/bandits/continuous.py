"""A bandit with a continuous action, on which a Gaussian policy's gradient has a closed form."""

import math

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from pg_envs import checks
from pg_envs.arrays import view_read_only
from pg_envs.dynamics import Dynamics
from pg_envs.rendering import RenderedEnv
from pg_envs.views.bandits import draw_target, format_vector


class TargetDynamics(Dynamics):
    """An action pays minus its squared distance from the target, plus Gaussian noise."""

    def __init__(self, target: np.ndarray, noise: float) -> None:
        self.observation_space = spaces.Discrete(1)
        self.action_space = spaces.Box(-1.0, 1.0, target.shape, np.float32)
        # Actions are float32, so the optimal action must be representable in float32.
        self.target = target.astype(np.float32).astype(np.float64)
        self.noise = noise
        self.has_acted = False
        self.last_action = np.zeros(len(target))
        self.last_reward = 0.0
        self.last_regret = 0.0

    def restart(self) -> None:
        self.has_acted = False

    def reset(self, rng: np.random.Generator) -> None:
        pass

    def step(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        squared_distance = 0.0
        for axis in range(len(self.target)):
            self.last_action[axis] = action[axis]
            error = self.last_action[axis] - self.target[axis]
            squared_distance += error * error
        self.has_acted = True
        self.last_regret = squared_distance
        self.last_reward = self.noise * rng.standard_normal() - squared_distance
        return self.last_reward, True

    def observe(self, out: np.ndarray) -> None:
        out[0] = 0

    def regret(self) -> float:
        return self.last_regret


class ContinuousBandit(RenderedEnv):
    """An action a in [−1, 1]^d pays N(−‖a − target‖², noise²). `target` is a number or d numbers.

    `value` and `gradient` are exact for a Gaussian policy whose samples are clipped to the action space.
    Far from the edges they tend to J = −‖μ − target‖² − ‖σ‖², ∂J/∂μ = −2(μ − target) and ∂J/∂ln σ = −2σ².
    """

    dynamics: TargetDynamics

    def __init__(self, target: ArrayLike = 0.5, noise: float = 0.1, render_mode: str | None = None) -> None:
        target = np.atleast_1d(checks.validate_array("target", target, (), (None,)))
        checks.reject_where("target", target, abs(target) > 1, "must be in [-1, 1]")
        super().__init__(TargetDynamics(target, checks.validate_float("noise", noise, 0)), render_mode)

    @property
    def target(self) -> np.ndarray:
        """The optimal action, read-only."""
        return view_read_only(self.dynamics.target)

    def value(self, mean: ArrayLike, std: ArrayLike) -> float:
        """The expected reward J of actions drawn from N(mean, std²)."""
        return sum(terms[0] for terms in self._compute_terms_by_axis(mean, std))

    def gradient(self, mean: ArrayLike, std: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """∂J/∂mean and ∂J/∂ln std."""
        _, by_mean, by_log_std = np.array(self._compute_terms_by_axis(mean, std)).T
        return by_mean, by_log_std

    def render_text(self) -> str:
        bandit = self.dynamics
        text = f"target {format_vector(bandit.target)}"
        if bandit.has_acted:
            text += f"\naction {format_vector(bandit.last_action)} paid {bandit.last_reward:.2f}"
        return text

    def draw_state(self, axes: Axes) -> None:
        bandit = self.dynamics
        action = bandit.last_action if bandit.has_acted else None
        draw_target(axes, bandit.target, bandit.noise, action, bandit.last_reward)

    def _compute_terms_by_axis(self, mean: ArrayLike, std: ArrayLike) -> list[tuple[float, float, float]]:
        target = self.dynamics.target
        mean, std = (
            checks.validate_array("mean", mean, (), target.shape),
            checks.validate_array("std", std, (), target.shape),
        )
        checks.reject_where("std", std, std <= 0, "must be above 0")
        return [_compute_clipped_gaussian_terms(*axis) for axis in np.broadcast(mean, std, target)]


def _compute_clipped_gaussian_terms(mean: float, std: float, target: float) -> tuple[float, float, float]:
    """J, ∂J/∂μ and ∂J/∂ln σ along one axis, for the action clip(μ + σz)."""
    low, high = (-1 - mean) / std, (1 - mean) / std
    below, above = math.erfc(-low / math.sqrt(2)) / 2, math.erfc(high / math.sqrt(2)) / 2
    density_low, density_high = (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) for z in (low, high))
    # The moments of z over the unclipped interval, outside which the derivative is 0.
    m0 = 1 - below - above
    m1 = density_low - density_high
    m2 = m0 + low * density_low - high * density_high
    error = mean - target
    inside = error**2 * m0 + 2 * error * std * m1 + std**2 * m2
    value = -(below * (1 + target) ** 2 + inside + above * (1 - target) ** 2)
    return float(value), -2 * (error * m0 + std * m1), -2 * std * (error * m1 + std * m2)
