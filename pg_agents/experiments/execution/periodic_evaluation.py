"""Evaluation at intervals of a run, which leaves the run itself unchanged."""

from collections import deque
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.experiments.execution.env_serialization import dump_pickle, load_pickle
from pg_agents.experiments.execution.evaluation import compute_exact_score, play_episodes
from pg_agents.experiments.storage.records import Budget


class Snapshot(NamedTuple):
    points: list[int]
    policy_state: dict[str, torch.Tensor]
    exploration_rate: float | None  # DQN keeps it outside its policy
    pickled_env: bytes


class PeriodicEvaluator:
    """Computes exact returns at once. Otherwise it takes snapshots, whose episodes are played after
    training, so that they draw from none of its random streams."""

    def __init__(self, model: BaseAlgorithm, budget: Budget, evaluation_count: int) -> None:
        self._model = model
        self._budget = budget
        self._curve = np.full(budget.points, np.nan)
        self._snapshots: list[Snapshot] = []
        self.evaluation_count = count = min(evaluation_count, budget.points)
        # The last evaluation is the run's final return.
        self._pending_positions = deque(-(-index * budget.size // count) for index in range(1, count))

    def record_progress(self, position: int) -> None:
        points = []
        while self._pending_positions and self._pending_positions[0] <= position:
            points.append(self._budget.find_point(self._pending_positions.popleft()))
        if not points:
            return
        model = self._model
        if (score := compute_exact_score(model, model.env)) is not None:  # type: ignore[arg-type]
            self._curve[points] = score.final_return
        else:
            policy_state = {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}
            exploration_rate = getattr(model, "exploration_rate", None)
            self._snapshots.append(
                Snapshot(points, policy_state, exploration_rate, dump_pickle(model.env)[0])
            )

    def compute_curve(self, final_return: float, seed: int, episode_count: int) -> np.ndarray:
        """Return the curve, which is NaN between evaluations. This overwrites the model's weights."""
        for snapshot in self._snapshots:
            self._model.policy.load_state_dict(snapshot.policy_state)
            if snapshot.exploration_rate is not None:
                self._model.exploration_rate = snapshot.exploration_rate  # type: ignore[attr-defined]
            with closing(load_pickle(snapshot.pickled_env)) as vec_env:
                self._curve[snapshot.points] = play_episodes(self._model, vec_env, seed, episode_count).mean()
        self._curve[-1] = final_return
        return self._curve
