"""Records the generations of a search agent as it trains."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback


class PopulationRecorder(BaseCallback):
    """Copies `model.population` at the end of each generation."""

    def __init__(self) -> None:
        super().__init__()
        self.populations: list[np.ndarray] = []

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        model: Any = self.model
        self.populations.append(np.array(model.population, float))


def record_populations(model: BaseAlgorithm, timesteps: int) -> list[np.ndarray]:
    """Train `model`, and return each finished generation. A restart may change the population size."""
    recorder = PopulationRecorder()
    model.learn(timesteps, callback=recorder)
    return recorder.populations
