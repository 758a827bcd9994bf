"""An actor and a critic that never change, on which the agents' update rules become gradient estimators.

They implement the methods of the `Actor` and `Critic` protocols that those rules call.
"""

import numpy as np

from pg_agents.engine.rule import Rule
from pg_agents.theory.estimators.episodes import CRITIC_INDEX, OBSERVATION, WEIGHT_INDEX, EpisodeBuffer
from pg_envs.compilable import Compilable


class RecordingActor(Compilable):
    """Accumulates in `weights` the coefficient that a rule puts on each ∇ln π."""

    def __init__(self, probabilities: np.ndarray, weights: np.ndarray, horizon: int) -> None:
        self.probabilities = np.ascontiguousarray(probabilities)
        self.weights = weights
        self.trace_length = 0
        self.trace_indices = np.zeros((horizon, 2), np.int64)  # each traced step's index into `weights`
        self.decays, self.discounts, self.errors = np.zeros(horizon), np.zeros(horizon), np.zeros(horizon)

    def ascend(self, row: np.ndarray, action: np.ndarray, advantage: float, discount: float) -> None:
        self.weights[row[WEIGHT_INDEX], action[0]] += discount * advantage

    def expectation(self, row: np.ndarray, values: np.ndarray) -> float:
        total = 0.0
        for action in range(len(values)):
            total += self.probabilities[row[OBSERVATION], action] * values[action]
        return total

    def ascend_expectation(self, row: np.ndarray, values: np.ndarray, discount: float) -> None:
        for action in range(len(values)):
            probability = self.probabilities[row[OBSERVATION], action]  # ∇π = π ∇ln π
            self.weights[row[WEIGHT_INDEX], action] += discount * probability * values[action]

    def trace(self, env: int, decay: float, row: np.ndarray, action: np.ndarray, discount: float) -> None:
        t = self.trace_length
        self.trace_indices[t, 0], self.trace_indices[t, 1] = row[WEIGHT_INDEX], action[0]
        self.decays[t], self.discounts[t], self.errors[t] = decay, discount, 0.0
        self.trace_length += 1

    def ascend_trace(self, env: int, error: float) -> None:
        self.errors[self.trace_length - 1] += error

    def clear_trace(self, env: int) -> None:
        """Convert the trace to weights in one backward pass, at a cost independent of the policy."""
        advantage = 0.0
        for t in range(self.trace_length - 1, -1, -1):
            advantage += self.errors[t]
            self.weights[self.trace_indices[t, 0], self.trace_indices[t, 1]] += self.discounts[t] * advantage
            advantage *= self.decays[t]
        self.trace_length = 0

    def prefetch_outputs(self, rows: np.ndarray, count: int) -> None:
        pass

    def apply(self) -> None:
        pass


class FrozenCritic(Compilable):
    """Looks up `table[row[CRITIC_INDEX], output]`, and ignores every update."""

    def __init__(self, table: np.ndarray) -> None:
        self.table = np.ascontiguousarray(table)

    def value(self, row: np.ndarray) -> float:
        return self.table[row[CRITIC_INDEX], 0]

    def action_values(self, row: np.ndarray, out: np.ndarray) -> None:
        for action in range(len(out)):
            out[action] = self.table[row[CRITIC_INDEX], action]

    def prefetch_outputs(self, rows: np.ndarray, count: int) -> None:
        pass

    def ascend(self, row: np.ndarray, error: float) -> None:
        pass

    def ascend_action(self, row: np.ndarray, action: int, error: float) -> None:
        pass

    def trace(self, env: int, decay: float, row: np.ndarray) -> None:
        pass

    def ascend_trace(self, env: int, error: float) -> None:
        pass

    def clear_trace(self, env: int) -> None:
        pass

    def apply(self) -> None:
        pass


class ReplayLoop(Compilable):
    """Passes the steps of a buffer to a rule, as the training loop would."""

    def __init__(self, rule: Rule, buffer: EpisodeBuffer) -> None:
        self.rule = rule
        self.buffer = buffer

    def run(self, length: int) -> None:
        buffer, rows = self.buffer, self.buffer.rows
        for step in range(length):
            # J stops at the horizon, so reaching it counts as termination.
            self.rule.learn(
                0,
                rows[step],
                buffer.actions[step],
                buffer.rewards[step],
                rows[step + 1],
                buffer.dones[step],
                False,
            )
            self.rule.end_step()
