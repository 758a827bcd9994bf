"""Records the parameters of the lecture's agents as they train, without leaving compiled mode."""

import numpy as np

from pg_agents.algorithms.base import BaseAgent
from pg_agents.engine.budget import TrainingProgress
from pg_agents.engine.sb3.callbacks import IntervalCallback


def record_preferences(model: BaseAgent, interval: int, interval_count: int) -> np.ndarray:
    """Train an agent that has a `LinearPolicy`, and return θ at the start and every `interval` timesteps.

    At the end of a rollout, the snapshot precedes the update from that rollout.
    """
    theta = model.policy.theta
    snapshots: dict[int, np.ndarray] = {}

    def take_snapshot() -> None:
        snapshots.setdefault(model.num_timesteps, theta.numpy(force=True).copy())

    take_snapshot()
    model.learn(interval * interval_count, IntervalCallback(take_snapshot, TrainingProgress(interval)))
    take_snapshot()
    return np.array(list(snapshots.values()), np.float64)
