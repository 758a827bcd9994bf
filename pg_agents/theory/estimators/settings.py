"""The validated arguments of `estimator_report`."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
lazy from numpy.typing import ArrayLike

from pg_agents.theory.arguments import validate_objective
from pg_envs import checks

DEFAULT_HORIZON = 1000
MAX_BATCH_STEPS = 10**7
MAX_EPISODES = 10**12


class EstimatorOptions(TypedDict, total=False):
    """The keyword arguments that the plot functions pass on."""

    horizon: int | None
    critic: str | ArrayLike
    batch_size: int
    trace_decay: float | Sequence[float]
    reward_shift: float
    reference_episodes: int | None


class EstimatorSettings:
    """See `estimator_report` for the meaning of each argument."""

    def __init__(
        self,
        gamma: float = 1.0,
        episodes: int | None = None,
        seed: int = 0,
        *,
        horizon: int | None = None,
        critic: str | ArrayLike = "auto",
        batch_size: int = 8,
        trace_decay: float | Sequence[float] = 0.9,
        reward_shift: float = 0.0,
        reference_episodes: int | None = None,
    ) -> None:
        self.gamma, self.horizon = validate_objective(gamma, horizon)
        self.batch_size = checks.validate_integer("batch_size", batch_size, 2, 10_000)
        self.episodes = self._validate_episode_count("episodes", episodes)
        self.reference_episodes = self._validate_episode_count("reference_episodes", reference_episodes)
        self.seed = checks.validate_integer("seed", seed)
        self.critic = critic
        self.reward_shift = checks.validate_float("reward_shift", reward_shift)
        self.sweeps_trace_decay = np.ndim(trace_decay) > 0
        self.trace_decays = [
            checks.validate_float("trace_decay", value, 0, 1) for value in np.ravel(trace_decay).tolist()
        ]
        if not self.trace_decays:
            raise ValueError(f"trace_decay must have at least one value, not {trace_decay!r}")

    def count_batches(self, episodes: int) -> int:
        """Return the number of batches that hold `episodes`. The jackknife needs at least three."""
        return max(3, -(-episodes // self.batch_size))

    def validate_batch_steps(self, horizon: int) -> None:
        if horizon * self.batch_size > MAX_BATCH_STEPS:
            raise ValueError(
                f"horizon x batch_size must be at most {MAX_BATCH_STEPS:,}, "
                f"not {horizon:,} x {self.batch_size:,}"
            )

    def _validate_episode_count(self, name: str, count: int | None) -> int | None:
        return (
            None if count is None else checks.validate_integer(name, count, 3 * self.batch_size, MAX_EPISODES)
        )
