"""Multi-armed bandits with a constant observation (Sutton & Barto, chapter 2)."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from pg_envs import checks
from pg_envs.arrays import view_read_only
from pg_envs.dynamics import Dynamics
from pg_envs.finite import FiniteMDP
from pg_envs.rendering import RenderedEnv
from pg_envs.streams import Stream, create_generator
from pg_envs.views.bandits import draw_arms, format_arms

DEFAULT_ARMS = 10
MAX_ARMS = 10_000_000


class ArmDynamics(Dynamics):
    """The reward is the arm's mean plus Gaussian noise or, if `binary`, a Bernoulli sample of that mean."""

    def __init__(
        self, means: np.ndarray, noise: float = 0.0, drift: float = 0.0, binary: bool = False
    ) -> None:
        self.observation_space = spaces.Discrete(1)
        self.action_space = spaces.Discrete(len(means))
        self.initial_means = means
        self.means = means.copy()
        self.best_mean = means.item(means.argmax())
        self.noise = noise
        self.drift = drift
        self.binary = binary
        self.last_action = -1
        self.last_reward = 0.0
        self.last_regret = 0.0

    def restart(self) -> None:
        if self.drift > 0.0:
            self.means[:] = self.initial_means
            self.best_mean = float(self.means.max())
        self.last_action = -1

    def reset(self, rng: np.random.Generator) -> None:
        pass

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        mean = self.means[action]
        if self.binary:
            reward = 1.0 if rng.random() < mean else 0.0
        else:
            reward = mean + self.noise * rng.standard_normal()
        self.last_action = action
        self.last_reward = reward
        self.last_regret = self.best_mean - mean
        if self.drift > 0.0:
            self._drift_means(rng)
        return reward, True

    def observe(self, out: np.ndarray) -> None:
        out[0] = 0

    def regret(self) -> float:
        return self.last_regret

    def _drift_means(self, rng: np.random.Generator) -> None:
        means = self.means
        best_mean = -np.inf
        for arm in range(len(means)):
            means[arm] += self.drift * rng.standard_normal()
            best_mean = max(best_mean, means[arm])
        self.best_mean = best_mean

    def build_mdp(self) -> FiniteMDP:
        """Build the one-state MDP in which each arm returns its mean reward and terminates."""
        if self.drift > 0.0:
            raise ValueError(f"drift={self.drift:g} makes the arms nonstationary")
        n_arms = len(self.means)
        ones = np.ones(n_arms)
        states = np.zeros(n_arms, np.int64)
        return FiniteMDP(
            n_actions=n_arms,
            offsets=np.arange(n_arms + 1, dtype=np.int64),
            probabilities=ones,
            next_states=states,
            rewards=self.means.copy(),
            ends=ones.astype(bool),
            start=ones[:1],
            observations=states[:1],
            n_observations=1,
        )


class ArmBandit(RenderedEnv):
    """An environment that runs `ArmDynamics`."""

    dynamics: ArmDynamics

    @property
    def means(self) -> np.ndarray:
        """A read-only snapshot of each arm's expected reward."""
        return view_read_only(self.dynamics.means.copy())

    def render_text(self) -> str:
        arms = self.dynamics
        return format_arms(arms.means, arms.last_action, arms.last_reward)

    def draw_state(self, axes: Axes) -> None:
        arms = self.dynamics
        draw_arms(axes, arms.means, arms.noise, arms.last_action, arms.last_reward)


class GaussianBandit(ArmBandit):
    """The testbed: arm a pays N(means[a] + mean_offset, noise²).

    Without `means`, `problem_seed` draws `n_arms` of them (10 by default) from N(0, 1). After each pull,
    every mean takes a Gaussian step of standard deviation `drift`.
    """

    def __init__(
        self,
        n_arms: int = DEFAULT_ARMS,
        means: ArrayLike | None = None,
        mean_offset: float = 0.0,
        noise: float = 1.0,
        drift: float = 0.0,
        problem_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        n_arms = checks.validate_integer("n_arms", n_arms, 1, MAX_ARMS)
        problem_seed = checks.validate_integer("problem_seed", problem_seed)
        if means is None:
            arm_means = create_generator(problem_seed, Stream.PROBLEM).standard_normal(n_arms)
        else:
            arm_means = _validate_arm_values("means", means, n_arms)
        arm_means += checks.validate_float("mean_offset", mean_offset)
        dynamics = ArmDynamics(
            arm_means, checks.validate_float("noise", noise, 0), checks.validate_float("drift", drift, 0)
        )
        super().__init__(dynamics, render_mode)


class BernoulliBandit(ArmBandit):
    """Arm a pays 1 with probability `probabilities[a]`, and otherwise 0.

    Without `probabilities`, `problem_seed` draws `n_arms` of them uniformly.
    """

    def __init__(
        self,
        n_arms: int = DEFAULT_ARMS,
        probabilities: ArrayLike | None = None,
        problem_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        n_arms = checks.validate_integer("n_arms", n_arms, 1, MAX_ARMS)
        problem_seed = checks.validate_integer("problem_seed", problem_seed)
        if probabilities is None:
            probabilities = create_generator(problem_seed, Stream.PROBLEM).random(n_arms)
        else:
            probabilities = _validate_arm_values("probabilities", probabilities, n_arms)
            outside = (probabilities < 0) | (probabilities > 1)
            checks.reject_where("probabilities", probabilities, outside, "must be in [0, 1]")
        super().__init__(ArmDynamics(probabilities, binary=True), render_mode)


class BaselineBandit(ArmBandit):
    """Three arms that pay exactly 1, 0.7 and 0. Ours, for the effect that Chung et al. (2021) render_text.

    Start from the uniform policy, and follow the sampled natural gradient θ[A] += α (R − b) / π(A) with
    α = 0.1. With the baseline b = 0.85 every run finds the best arm. With b = −1, every pull makes its own
    arm likelier, and about 4 runs in 10 commit to a worse one. The expected update of the policy is the same.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(ArmDynamics(np.array([1.0, 0.7, 0.0])), render_mode)


def _validate_arm_values(name: str, values: ArrayLike, n_arms: int) -> np.ndarray:
    values = checks.validate_array(name, values, (None,))
    if n_arms not in (DEFAULT_ARMS, len(values)):
        raise ValueError(f"n_arms={n_arms} contradicts {name}, which has {len(values)} entries")
    return values
