"""The interfaces that update rules are written against.

`compiled/` implements them with hand-derived gradients, and `torch_backend/` with autograd. Observations and
actions are rows: flat arrays, with a `Discrete` value at index 0. A batch is the first `count` rows of a
two-dimensional array. Results are written into `out` arguments, because compiled code allocates nothing.

Gradients point uphill. They are accumulated until `apply` passes their sum to the optimizer.
"""

from typing import Protocol

import numpy as np

from pg_agents.policies.state import State


class Trainable(Protocol):
    """What the engine and `Rule.update` call on an actor or a critic."""

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        """Hint that these observations are about to be evaluated, so that they can share one forward pass."""

    def apply(self) -> None:
        """Take an optimizer step with the accumulated gradient, and clear it."""

    def invalidate_cache(self) -> None:
        """Invalidate cached outputs: the parameters may have been modified externally."""

    def set_learning_rate(self, learning_rate: float) -> None: ...

    def get_state(self, episodic: bool) -> State: ...

    def set_state(self, state: State) -> None: ...


class Approximator(Trainable, Protocol):
    """What an actor and a critic have in common."""

    def ascend_trace(self, env: int, error: float) -> None:
        """Accumulate error · z, where z is the eligibility trace of `env`."""

    def clear_trace(self, env: int) -> None: ...

    def compute_squared_gradient_norm(self) -> float:
        """The squared L2 norm of the accumulated gradient."""

    def scale_gradient(self, factor: float) -> None:
        """Multiply the accumulated gradient by `factor`. The next call must be `apply`."""

    def clear_gradient(self) -> None:
        """Discard the accumulated gradient."""

    def count_parameters(self) -> int:
        """The length of the flat float32 vectors that the methods below take."""

    def read_parameters(self, out: np.ndarray) -> None: ...

    def write_parameters(self, parameters: np.ndarray) -> None: ...

    def pop_gradient(self, out: np.ndarray) -> None:
        """Write the accumulated gradient into `out`, and clear it."""

    def accumulate_flat_gradient(self, gradient: np.ndarray) -> None:
        """Accumulate a vector that `pop_gradient` wrote."""


class Actor(Approximator, Protocol):
    """The policy π(a|s, θ)."""

    entropy_weight: float  # of the entropy bonus in `ascend`, `ascend_expectation` and `trace`

    def sample(self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        """Write a sample of π(·|observation) into `action`."""

    def predict_action(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator, deterministic: bool
    ) -> None:
        """`sample` or, if `deterministic`, write the most probable action."""

    def ascend(self, observation: np.ndarray, action: np.ndarray, advantage: float, discount: float) -> None:
        """Accumulate discount · advantage · ∇ln π(action|observation), and the model's entropy bonus."""

    def expectation(self, observation: np.ndarray, values: np.ndarray) -> float:
        """Σ_a π(a|observation) values[a], for `Discrete` actions."""

    def ascend_expectation(self, observation: np.ndarray, values: np.ndarray, discount: float) -> None:
        """Accumulate discount · Σ_a values[a] ∇π(a|observation), and the model's entropy bonus."""

    def trace(
        self, env: int, decay: float, observation: np.ndarray, action: np.ndarray, discount: float
    ) -> None:
        """z ← decay · z + discount · ∇ln π(action|observation). The entropy bonus is accumulated."""

    def get_weights(self) -> np.ndarray:
        """A copy of the flat parameters. This method is never compiled."""

    def set_weights(self, weights: np.ndarray) -> None:
        """Overwrite the flat parameters. This method is never compiled."""

    def set_epsilon(self, epsilon: float) -> None:
        """Set the exploration rate of an ε-greedy policy. This method is never compiled."""

    def act_with(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        action: np.ndarray,
        rng: np.random.Generator,
        greedy: bool,
    ) -> None:
        """Act with other parameters. Call `invalidate_cache` whenever they differ from the last call's."""

    def reset_noise(self, rng: np.random.Generator) -> None:
        """Resample each env's gSDE noise: `rng.standard_normal()` for each (env, feature, action axis)."""

    def explore(
        self, env: int, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> float:
        """`sample`, but with the current noise of `env` under gSDE. Returns ln π(action|observation)."""

    # Batches. `count` is at most the `batch_size` that the actor was built with. The methods after
    # `compute_log_probs` refer to its batch, and must follow it with no other evaluation in between.

    def compute_log_probs(
        self, observations: np.ndarray, actions: np.ndarray, count: int, out: np.ndarray
    ) -> None:
        """out[i] = ln π(actions[i]|observations[i]). Layers such as dropout are in training mode."""

    def compute_mean_entropy(self) -> float:
        """The mean of H(π(·|observations[i])), or of −ln π where it has no closed form."""

    def accumulate_gradient(self, weights: np.ndarray, entropy_weight: float) -> None:
        """Accumulate Σ_i weights[i] ∇ln π(actions[i]|observations[i]) + entropy_weight ∇H_i."""

    def accumulate_fisher_product(self, vector: np.ndarray, weights: np.ndarray) -> None:
        """Accumulate Σ_i weights[i] F_i · vector, where F_i is the Fisher matrix of π(·|observations[i])."""

    def store_distributions(self) -> None:
        """Keep the batch's action distributions as the reference of `compute_mean_kl`."""

    def compute_mean_kl(self) -> float:
        """The mean of KL(π(·|observations[i]) ‖ reference_i)."""


class Critic(Approximator, Protocol):
    """The value v(s, w) or, with an output for each action, q(s, a, w)."""

    def value(self, observation: np.ndarray) -> float:
        """v(observation)."""

    def action_values(self, observation: np.ndarray, out: np.ndarray) -> None:
        """out[a] = q(observation, a)."""

    def ascend(self, observation: np.ndarray, error: float) -> None:
        """Accumulate error · ∇v(observation)."""

    def ascend_action(self, observation: np.ndarray, action: int, error: float) -> None:
        """Accumulate error · ∇q(observation, action)."""

    def trace(self, env: int, decay: float, observation: np.ndarray) -> None:
        """z ← decay · z + ∇v(observation)."""

    def compute_values(self, observations: np.ndarray, count: int, out: np.ndarray) -> None:
        """out[i] = v(observations[i]). Right after `compute_log_probs` on this batch, it shares that pass."""

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        """Accumulate Σ_i weights[i] ∇v(observations[i]), for the batch of the last `compute_values`."""
