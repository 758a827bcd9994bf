"""The rollout buffer of the on-policy methods, with generalized advantage estimation."""

import numpy as np

from pg_agents.policies.compiled.kernels import copy_elements
from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.state import State, Stateful, load_array

_ROW_ARRAYS = (
    "observations",
    "actions",
    "rewards",
    "episode_starts",
    "values",
    "log_probs",
    "advantages",
    "returns",
)


class Rollout(Stateful):
    """`n_steps` steps of each env. The step t of an env is row `t * n_envs + env` of each array."""

    def __init__(
        self, n_steps: int, n_envs: int, observation_codec: RowCodec, action_codec: RowCodec
    ) -> None:
        self.n_steps, self.n_envs, self.size = n_steps, n_envs, n_steps * n_envs
        self.observation_width, self.action_width = observation_codec.width, action_codec.width
        self.observations = observation_codec.allocate(self.size)
        self.actions = action_codec.allocate(self.size)
        self.rewards, self.episode_starts, self.values, self.log_probs, self.advantages, self.returns = (
            np.zeros((6, self.size), np.float32)
        )
        self.last_values = np.zeros(n_envs, np.float32)  # of the observations after the last step
        self.last_dones = np.ones(n_envs, np.float32)
        # An array, so that Python sees it change while compiled code holds the scalars.
        self.step_count = np.zeros(1, np.int64)
        self.is_consumed = True  # training has used these steps, and the next step overwrites them
        self.indices = np.arange(self.size)

    def start_step(self) -> None:
        if self.is_consumed:
            self.step_count[0], self.is_consumed = 0, False

    def get_row(self, env: int) -> int:
        """The row of the current step."""
        return self.step_count[0] * self.n_envs + env

    def store_transition(
        self, env: int, observation: np.ndarray, action: np.ndarray, reward: float, done: bool
    ) -> None:
        row = self.get_row(env)
        copy_elements(self.observations[row], observation, 0, self.observation_width)
        copy_elements(self.actions[row], action, 0, self.action_width)
        self.rewards[row] = reward
        self.episode_starts[row], self.last_dones[env] = self.last_dones[env], done

    def compute_advantages(self, gamma: float, gae_lambda: float) -> None:
        """A_t = δ_t + γλ A_(t+1) within an episode (Schulman et al. 2016), and the λ-return A_t + v(S_t)."""
        for env in range(self.n_envs):
            next_value, continues = np.float64(self.last_values[env]), 1.0 - self.last_dones[env]
            advantage = 0.0
            for t in range(self.step_count[0] - 1, -1, -1):
                row = t * self.n_envs + env
                value = np.float64(self.values[row])
                delta = self.rewards[row] + gamma * continues * next_value - value
                advantage = delta + gamma * gae_lambda * continues * advantage
                self.advantages[row], self.returns[row] = advantage, advantage + value
                next_value, continues = value, 1.0 - self.episode_starts[row]

    def count_rows(self) -> int:
        return self.step_count[0] * self.n_envs

    def compute_explained_variance(self) -> float:
        """1 − Var(returns − values) / Var(returns), or NaN if the returns are all equal."""
        count, mean_return, mean_error = self.count_rows(), 0.0, 0.0
        for row in range(count):
            mean_return += np.float64(self.returns[row])
            mean_error += np.float64(self.returns[row] - self.values[row])
        return_variance = error_variance = 0.0
        for row in range(count):
            return_variance += (self.returns[row] - mean_return / count) ** 2
            error_variance += (self.returns[row] - self.values[row] - mean_error / count) ** 2
        return 1 - error_variance / return_variance if return_variance > 0 else np.nan

    def shuffle_indices(self, rng: np.random.Generator) -> None:
        """Make `indices` a uniformly random permutation of the rows (Fisher–Yates)."""
        for i in range(self.size):
            j = int(rng.random() * (i + 1))
            self.indices[i] = self.indices[j]
            self.indices[j] = i

    def reset(self) -> None:
        """Discard the stored steps, because the envs have been reset."""
        self.step_count[0], self.is_consumed = 0, True
        self.last_dones[:] = 1

    def get_state(self, episodic: bool) -> State:
        if not episodic:
            return {}
        state = {"last_dones": self.last_dones.copy(), "last_values": self.last_values.copy()}
        if not self.is_consumed:
            # The current step's `values` and `log_probs` are stored before the envs take it.
            row_count = min(self.count_rows() + self.n_envs, self.size)
            state |= {name: getattr(self, name)[:row_count].copy() for name in _ROW_ARRAYS}
            state |= {"step_count": self.step_count.copy(), "n_steps": np.array(self.n_steps)}
        return state

    def set_state(self, state: State) -> None:
        if "last_dones" not in state or len(state["last_dones"]) != self.n_envs:
            return
        load_array(self.last_dones, state, "last_dones")
        load_array(self.last_values, state, "last_values")
        if state.get("n_steps") == self.n_steps:  # with another n_steps, a new rollout starts
            load_array(self.step_count, state, "step_count")
            if not 0 <= self.step_count[0] <= self.n_steps:
                raise ValueError(f"the saved rollout has {self.step_count[0]} of {self.n_steps} steps")
            for name in _ROW_ARRAYS:
                load_array(getattr(self, name)[: self.count_rows() + self.n_envs], state, name)
            self.is_consumed = False


class Minibatch(Stateful):
    """A copy of some rows of a rollout, with space for what an update computes from them."""

    def __init__(self, capacity: int, observation_codec: RowCodec, action_codec: RowCodec) -> None:
        self.capacity, self.size = capacity, 0
        self.observations = observation_codec.allocate(capacity)
        self.actions = action_codec.allocate(capacity)
        self.old_log_probs, self.old_values, self.advantages, self.returns = np.zeros(
            (4, capacity), np.float32
        )
        # Outputs of the networks, and the derivative of the objective with respect to each.
        self.log_probs, self.values, self.weights = np.zeros((3, capacity), np.float32)

    def load_rows(self, rollout: Rollout, indices: np.ndarray, start: int) -> None:
        """Copy the rows `indices[start : start + capacity]` that the rollout has."""
        self.size = min(self.capacity, min(len(indices), rollout.count_rows()) - start)
        for i in range(self.size):
            row = indices[start + i]
            copy_elements(self.observations[i], rollout.observations[row], 0, rollout.observation_width)
            copy_elements(self.actions[i], rollout.actions[row], 0, rollout.action_width)
            self.old_log_probs[i], self.old_values[i] = rollout.log_probs[row], rollout.values[row]
            self.advantages[i], self.returns[i] = rollout.advantages[row], rollout.returns[row]
