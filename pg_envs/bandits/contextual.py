"""A bandit whose best arm depends on the observation (associative search)."""

import numpy as np
from gymnasium import spaces
lazy from matplotlib.axes import Axes

from pg_envs import checks
from pg_envs.arrays import view_read_only
from pg_envs.bandits.arms import MAX_ARMS
from pg_envs.dynamics import Dynamics
from pg_envs.rendering import RenderedEnv
from pg_envs.streams import Stream, create_generator
from pg_envs.views.bandits import draw_arms, format_arms, format_vector


class ContextualDynamics(Dynamics):
    """Arm a pays `weights[a] · context` plus Gaussian noise."""

    def __init__(self, weights: np.ndarray, noise: float) -> None:
        n_arms, n_features = weights.shape
        self.observation_space = spaces.Box(-1.0, 1.0, (n_features,), np.float32)
        self.action_space = spaces.Discrete(n_arms)
        self.weights = weights
        self.noise = noise
        self.context = np.zeros(n_features, np.float32)
        self.last_action = -1
        self.last_reward = 0.0
        self.last_regret = 0.0

    def reset(self, rng: np.random.Generator) -> None:
        for feature in range(len(self.context)):
            self.context[feature] = rng.uniform(-1.0, 1.0)
        self.last_action = -1

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        chosen_mean, best_mean = 0.0, -np.inf
        for arm in range(len(self.weights)):
            mean = self._compute_mean(arm)
            best_mean = max(best_mean, mean)
            if arm == action:
                chosen_mean = mean
        self.last_action = action
        self.last_reward = chosen_mean + self.noise * rng.standard_normal()
        self.last_regret = best_mean - chosen_mean
        return self.last_reward, True

    def observe(self, out: np.ndarray) -> None:
        for feature in range(len(self.context)):
            out[feature] = self.context[feature]

    def regret(self) -> float:
        return self.last_regret

    def _compute_mean(self, arm: int) -> float:
        total = 0.0
        for feature in range(len(self.context)):
            total += self.weights[arm, feature] * np.float64(self.context[feature])
        return total


class ContextualBandit(RenderedEnv):
    """Each episode shows a context x, uniform on [−1, 1]^n_features, and arm a pays N(weights[a]·x, noise²).

    `problem_seed` draws the weights, scaled so that an arm's mean has variance 1, as in the testbed.
    """

    dynamics: ContextualDynamics

    def __init__(
        self,
        n_arms: int = 4,
        n_features: int = 3,
        noise: float = 1.0,
        problem_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        n_arms = checks.validate_integer("n_arms", n_arms, 1, MAX_ARMS)
        n_features = checks.validate_integer("n_features", n_features, 1, MAX_ARMS // n_arms)
        rng = create_generator(checks.validate_integer("problem_seed", problem_seed), Stream.PROBLEM)
        weights = rng.normal(0.0, np.sqrt(3 / n_features), (n_arms, n_features))
        super().__init__(ContextualDynamics(weights, checks.validate_float("noise", noise, 0)), render_mode)

    @property
    def weights(self) -> np.ndarray:
        """The read-only (arms, features) weights."""
        return view_read_only(self.dynamics.weights)

    def render_text(self) -> str:
        arms = self.dynamics
        table = format_arms(arms.weights @ arms.context, arms.last_action, arms.last_reward)
        return f"context {format_vector(arms.context)}\n{table}"

    def draw_state(self, axes: Axes) -> None:
        arms = self.dynamics
        # The axis limits are the same for every context, so that video frames are comparable.
        axis_limit = np.abs(arms.weights).sum(axis=1).max() + 2 * arms.noise
        draw_arms(axes, arms.weights @ arms.context, arms.noise, arms.last_action, arms.last_reward)
        axes.set(title=f"Context {format_vector(arms.context)}", ylim=(-axis_limit, axis_limit))
