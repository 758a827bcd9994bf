"""The compiled actor and critic. `policies/protocols.py` documents their methods."""

from copy import copy as shallow_copy
from copy import deepcopy
from typing import NamedTuple, cast

import numpy as np

from pg_agents.policies.compiled.argument_checks import NullChecks
from pg_agents.policies.compiled.distributions import Categorical, Distribution, EpsilonGreedy
from pg_agents.policies.compiled.functions import Function, LinearBatch
from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.kernels import allocate_padded, copy_elements
from pg_agents.policies.compiled.masks import NullMask
from pg_agents.policies.compiled.network import TrainableNetwork
from pg_agents.policies.compiled.optimizers import SGD, ImmediateSGD
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_agents.policies.compiled.traces import Traces
from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.state import State, Stateful, load_array
from pg_envs.compilable import ConstantInt


class Components(NamedTuple):
    """What an actor or a critic is built from."""

    weights: FlatParameters
    function: Function
    optimizer: SGD | ImmediateSGD
    traces: Traces
    checks: NullChecks
    mask: NullMask
    batch: TrainableNetwork | LinearBatch | None  # the function's batch methods
    batch_size: int
    uses_prefetching: bool  # not if the weights change after each observation


class Approximator(Stateful):
    """A function, its weights, their optimizer, and an eligibility trace for each env."""

    def __init__(self, components: Components) -> None:
        self.weights, self.function = components.weights, components.function
        # ImmediateSGD keeps no gradient for the methods that read one: rules that call them are given an SGD.
        self.optimizer = cast(SGD, components.optimizer)
        self.traces = components.traces
        self.checks, self.mask = components.checks, components.mask
        self.uses_prefetching = ConstantInt(components.uses_prefetching)
        if components.batch is not None:
            self.batch, self.batch_size = components.batch, components.batch_size
            self.batch_count = 0

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        if self.uses_prefetching and count > 1:
            self.checks.check_batch(observations, count, count, observations)
            self.function.prefetch(self.weights.values, observations, count)

    def ascend_trace(self, env: int, error: float) -> None:
        self.checks.check_index(env, self.traces.count)
        self.traces.ascend(env, error, self.optimizer)
        self.on_gradient_added()

    def clear_trace(self, env: int) -> None:
        self.checks.check_index(env, self.traces.count)
        self.traces.clear(env)

    def add_term(self, observation: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient) -> None:
        raise NotImplementedError

    def add_entropy_bonus(self, observation: np.ndarray, discount: float, gradient: Gradient) -> None:
        pass

    def flush_terms(self, gradient: Gradient) -> None:
        self.function.flush(self.weights.values, gradient)

    def apply(self) -> None:
        """Take an optimizer step with the accumulated gradient, and clear it."""
        self.flush_gradient()
        self.optimizer.apply()
        self.invalidate_cache()

    def flush_gradient(self) -> None:
        self.flush_terms(self.optimizer)
        self.traces.flush(self, self.optimizer)

    def invalidate_cache(self) -> None:
        self.function.invalidate_cache()

    def on_gradient_added(self) -> None:
        if self.optimizer.modifies_weights:
            self.invalidate_cache()

    def set_learning_rate(self, learning_rate: float) -> None:
        self.optimizer.learning_rate = learning_rate

    def compute_squared_gradient_norm(self) -> float:
        self.flush_gradient()
        return self.optimizer.compute_squared_norm()

    def scale_gradient(self, factor: float) -> None:
        self.optimizer.gradient_scale *= factor

    def clear_gradient(self) -> None:
        self.flush_gradient()
        self.optimizer.clear()

    def count_parameters(self) -> int:
        return len(self.weights.values)

    def read_parameters(self, out: np.ndarray) -> None:
        self.checks.check_length(out, self.count_parameters())
        copy_elements(out, self.weights.values, 0, self.count_parameters())

    def write_parameters(self, parameters: np.ndarray) -> None:
        self.checks.check_length(parameters, self.count_parameters())
        self.flush_gradient()
        copy_elements(self.weights.values, parameters, 0, self.count_parameters())
        self.invalidate_cache()

    def pop_gradient(self, out: np.ndarray) -> None:
        self.checks.check_length(out, self.count_parameters())
        self.flush_gradient()
        copy_elements(out, self.optimizer.values, 0, self.count_parameters())
        self.optimizer.clear()

    def accumulate_flat_gradient(self, gradient: np.ndarray) -> None:
        self.checks.check_length(gradient, self.count_parameters())
        width = self.optimizer.width
        for row in range(self.count_parameters() // width):
            self.optimizer.add(row, row * width, gradient, row * width, 1.0, width)

    def evaluate_batch(self, observations: np.ndarray, count: int, out: np.ndarray) -> None:
        self.checks.check_batch(observations, count, self.batch_size, out)
        self.flush_gradient()
        self.batch_count = count
        self.batch.evaluate_batch(self.weights.values, observations, count)

    def get_state(self, episodic: bool) -> State:
        # Flushing into the optimizer and the traces would change the rounding of the rest of the run.
        vectors: State
        vectors, pending = {}, Gradient(self.weights.values, len(self.weights.values))
        shallow_copy(self.function).flush(self.weights.values, pending)
        for env, vector in enumerate(deepcopy(self.traces.vectors)):
            self.traces.add_queued_steps(self, env, vector, pending)
            vectors |= {f"trace/{env}": vector.values} if episodic else {}
        self.invalidate_cache()
        if not self.optimizer.modifies_weights:
            vectors["gradient"] = self.optimizer.values + pending.values
        return super().get_state(episodic) | {
            f"{kind}/{name}": array.copy()
            for kind, vector in vectors.items()
            if vector.any()
            for name, array in self.weights.split(vector).items()
        }

    def set_state(self, state: State) -> None:
        super().set_state(state)
        vectors = {f"trace/{env}": trace for env, trace in enumerate(self.traces.vectors)}
        if not self.optimizer.modifies_weights:
            vectors["gradient"] = self.optimizer
        for kind, vector in vectors.items():
            values = np.zeros_like(self.weights.values)
            for name, array in self.weights.split(values).items():
                load_array(array, state, f"{kind}/{name}")
            if values.any():
                vector.assign(values)


class Actor(Approximator):
    """The policy π(a|s, θ), in compiled and stepwise mode."""

    def __init__(
        self,
        components: Components,
        distribution: Distribution,
        action_codec: RowCodec | None,
        entropy_weight: float,
    ) -> None:
        super().__init__(components)
        self.distribution = distribution
        self.entropy_weight = entropy_weight
        self.has_entropy_bonus = ConstantInt(entropy_weight != 0)
        if action_codec is not None:  # it is given for batches
            shape = self.batch_size, len(distribution.parameters)
            self.batch_parameters, self.reference_parameters = (
                allocate_padded(*shape),
                allocate_padded(*shape),
            )
            self.reference_outputs = allocate_padded(self.batch_size, distribution.n_outputs)
            self.batch_actions = action_codec.allocate(self.batch_size)
            self.action_width = action_codec.width

    def get_weights(self) -> np.ndarray:
        return self.weights.values.copy()

    def set_weights(self, weights: np.ndarray) -> None:
        self.weights.values[:] = weights

    def set_epsilon(self, epsilon: float) -> None:
        cast(EpsilonGreedy, self.distribution).epsilon = epsilon
        self.invalidate_cache()

    def invalidate_cache(self) -> None:
        self.function.invalidate_cache()
        self.distribution.invalidate_cache()

    def compute_distribution(self, weights: np.ndarray, observation: np.ndarray) -> None:
        self.checks.check_observation(observation)
        if self.mask.evaluate(self.function, weights, observation):
            self.copy_features()
            self.distribution.compute_parameters(self.function.outputs, weights, self.distribution.parameters)

    def copy_features(self) -> None:
        """Give the distribution the inputs of the last layer, if it depends on them."""

    def copy_batch_features(self, row: int) -> None:
        pass

    def sample(self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        """Write a sample of π(·|observation) into `action`."""
        self.act_with(self.weights.values, observation, action, rng, False)

    def predict_action(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator, deterministic: bool
    ) -> None:
        self.act_with(self.weights.values, observation, action, rng, deterministic)

    def act_with(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        action: np.ndarray,
        rng: np.random.Generator,
        greedy: bool,
    ) -> None:
        """Act with other parameters. Call `invalidate_cache` whenever they differ from the last call's."""
        self.checks.check_length(weights, self.count_parameters())
        self.checks.check_action_length(action)
        if greedy:
            self.checks.check_observation(observation)
            self.mask.evaluate(self.function, weights, observation)
            self.distribution.compute_mode(self.function.outputs, action)
            self.invalidate_cache()
        else:
            self.compute_distribution(weights, observation)
            self.distribution.sample(self.distribution.parameters, action, rng)

    def reset_noise(self, rng: np.random.Generator) -> None:
        self.distribution.reset_noise(self.weights.values, rng)

    def explore(
        self, env: int, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> float:
        self.checks.check_action_length(action)
        self.check_noise_index(env)
        distribution = self.distribution
        self.compute_distribution(self.weights.values, observation)
        distribution.explore(env, distribution.parameters, action, rng)
        return distribution.compute_sample_log_prob(distribution.parameters, action)

    def check_noise_index(self, env: int) -> None:
        pass

    def ascend(self, observation: np.ndarray, action: np.ndarray, advantage: float, discount: float) -> None:
        """Accumulate discount · advantage · ∇ln π(action|observation), and the model's entropy bonus."""
        self.add_term(observation, action, discount * advantage, self.optimizer)
        self.add_entropy_bonus(observation, discount, self.optimizer)
        self.on_gradient_added()

    def expectation(self, observation: np.ndarray, values: np.ndarray) -> float:
        """Σ_a π(a|observation) values[a], for `Discrete` actions."""
        distribution: Categorical = self.distribution  # type: ignore[assignment]
        self.checks.check_length(values, distribution.n_outputs)
        self.compute_distribution(self.weights.values, observation)
        return distribution.compute_expectation(distribution.parameters, values, 0)

    def ascend_expectation(self, observation: np.ndarray, values: np.ndarray, discount: float) -> None:
        """Accumulate discount · Σ_a values[a] ∇π(a|observation), and the model's entropy bonus."""
        distribution: Categorical = self.distribution  # type: ignore[assignment]
        self.checks.check_length(values, distribution.n_outputs)
        self.compute_distribution(self.weights.values, observation)
        distribution.compute_expectation_gradient(distribution.parameters, values)
        self.add_output_gradient(observation, discount, self.optimizer)
        self.add_entropy_bonus(observation, discount, self.optimizer)
        self.on_gradient_added()

    def trace(
        self, env: int, decay: float, observation: np.ndarray, action: np.ndarray, discount: float
    ) -> None:
        """z ← decay · z + discount · ∇ln π(action|observation). The entropy bonus is accumulated."""
        self.checks.check_index(env, self.traces.count)
        self.traces.add_step(self, env, decay, observation, action, discount, self.optimizer)

    def add_term(self, observation: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient) -> None:
        self.checks.check_action(action)
        self.compute_distribution(self.weights.values, observation)
        self.distribution.compute_score(self.distribution.parameters, action, scale, gradient)
        self.add_output_gradient(observation, scale, gradient)

    def add_entropy_bonus(self, observation: np.ndarray, discount: float, gradient: Gradient) -> None:
        if self.has_entropy_bonus:
            scale = discount * self.entropy_weight
            self.distribution.compute_entropy_gradient(self.distribution.parameters, scale, gradient)
            self.add_output_gradient(observation, scale, gradient)

    def add_output_gradient(self, observation: np.ndarray, scale: float, gradient: Gradient) -> None:
        output_gradient = self.distribution.output_gradient
        self.function.add_gradient(self.weights.values, observation, output_gradient, scale, gradient)

    def compute_log_probs(
        self, observations: np.ndarray, actions: np.ndarray, count: int, out: np.ndarray
    ) -> None:
        """out[i] = ln π(actions[i]|observations[i]), for the first `count` rows."""
        self.checks.check_length(actions, count)
        self.evaluate_batch(observations, count, out)
        for row in range(count):
            self.checks.check_action(actions[row])
            copy_elements(self.batch_actions[row], actions[row], 0, self.action_width)
            outputs, parameters = self.batch.batch_outputs[row], self.batch_parameters[row]
            self.mask.apply(observations[row], outputs)
            self.copy_batch_features(row)
            self.distribution.compute_parameters(outputs, self.weights.values, parameters)
            out[row] = self.distribution.compute_log_prob(outputs, parameters, self.batch_actions[row])

    def compute_mean_entropy(self) -> float:
        entropy = 0.0
        for row in range(self.batch_count):
            entropy += self.distribution.compute_entropy(
                self.batch.batch_outputs[row], self.batch_parameters[row]
            )
        return entropy / self.batch_count

    def accumulate_gradient(self, weights: np.ndarray, entropy_weight: float) -> None:
        """Accumulate Σ_i weights[i] ∇ln π_i + entropy_weight ∇H_i, for the last `compute_log_probs`."""
        self.checks.check_length(weights, self.batch_count)
        distribution, gradients = self.distribution, self.batch.batch_gradients
        for row in range(self.batch_count):
            parameters, weight = self.batch_parameters[row], np.float64(weights[row])
            distribution.compute_score(parameters, self.batch_actions[row], weight, self.optimizer)
            for k in range(distribution.n_outputs):
                gradients[row, k] = weight * distribution.output_gradient[k]
            if entropy_weight != 0:
                distribution.compute_entropy_gradient(parameters, entropy_weight, self.optimizer)
                for k in range(distribution.n_outputs):
                    gradients[row, k] += entropy_weight * distribution.output_gradient[k]
        self.batch.add_batch_gradient(self.weights.values, self.batch_count, self.optimizer)

    def accumulate_fisher_product(self, vector: np.ndarray, weights: np.ndarray) -> None:
        self.checks.check_length(weights, self.batch_count)
        self.checks.check_length(vector, self.count_parameters())
        distribution, gradients = self.distribution, self.batch.batch_gradients
        self.batch.evaluate_tangent(self.weights.values, vector, self.batch_count)
        for row in range(self.batch_count):
            scale = np.float64(weights[row])
            distribution.multiply_by_fisher(
                self.batch_parameters[row], gradients[row], vector, scale, self.optimizer
            )
            for k in range(distribution.n_outputs):
                gradients[row, k] = scale * distribution.output_gradient[k]
        self.batch.add_batch_gradient(self.weights.values, self.batch_count, self.optimizer)

    def store_distributions(self) -> None:
        for row in range(self.batch_count):
            outputs, parameters = self.batch.batch_outputs[row], self.batch_parameters[row]
            copy_elements(self.reference_outputs[row], outputs, 0, self.distribution.n_outputs)
            copy_elements(self.reference_parameters[row], parameters, 0, len(parameters))

    def compute_mean_kl(self) -> float:
        kl = 0.0
        for row in range(self.batch_count):
            outputs, parameters = self.batch.batch_outputs[row], self.batch_parameters[row]
            kl += self.distribution.compute_kl(
                outputs, parameters, self.reference_outputs[row], self.reference_parameters[row]
            )
        return kl / self.batch_count


class StateDependentActor(Actor):
    """An actor whose distribution is gSDE's, which depends on the inputs of the network's last layer."""

    function: TrainableNetwork

    def copy_features(self) -> None:
        distribution = self.distribution
        features = distribution.parameters[2 * distribution.n_outputs :]
        self.function.copy_features(features, distribution.feature_count)

    def copy_batch_features(self, row: int) -> None:
        features = self.batch_parameters[row][2 * self.distribution.n_outputs :]
        self.function.copy_batch_features(row, features, self.distribution.feature_count)

    def check_noise_index(self, env: int) -> None:
        self.checks.check_index(env, len(self.distribution.noise))  # type: ignore[attr-defined]


class Critic(Approximator):
    """The value v(s, w) or, with an output for each action, q(s, a, w), in compiled and stepwise mode."""

    def __init__(self, components: Components) -> None:
        super().__init__(components)
        self.output_gradient = np.zeros_like(self.function.outputs)

    def evaluate(self, observation: np.ndarray) -> None:
        self.checks.check_observation(observation)
        self.function.evaluate(self.weights.values, observation)

    def value(self, observation: np.ndarray) -> float:
        """v(observation)."""
        self.evaluate(observation)
        return np.float64(self.function.outputs[0])

    def action_values(self, observation: np.ndarray, out: np.ndarray) -> None:
        """out[a] = q(observation, a)."""
        self.checks.check_length(out, self.function.n_outputs)
        self.evaluate(observation)
        copy_elements(out, self.function.outputs, 0, self.function.n_outputs)
        self.mask.apply(observation, out)

    def ascend(self, observation: np.ndarray, error: float) -> None:
        """Accumulate error · ∇v(observation)."""
        self.ascend_action(observation, 0, error)

    def ascend_action(self, observation: np.ndarray, action: int, error: float) -> None:
        """Accumulate error · ∇q(observation, action)."""
        self.checks.check_index(action, self.function.n_outputs)
        self.add_output_gradient(observation, action, error, self.optimizer)
        self.on_gradient_added()

    def trace(self, env: int, decay: float, observation: np.ndarray) -> None:
        """z ← decay · z + ∇v(observation)."""
        self.checks.check_index(env, self.traces.count)
        self.traces.add_step(self, env, decay, observation, observation[:0], 1.0, self.optimizer)

    def add_term(self, observation: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient) -> None:
        self.add_output_gradient(observation, 0, scale, gradient)

    def add_output_gradient(
        self, observation: np.ndarray, output: int, scale: float, gradient: Gradient
    ) -> None:
        self.evaluate(observation)
        for k in range(self.function.n_outputs):
            self.output_gradient[k] = k == output
        self.function.add_gradient(self.weights.values, observation, self.output_gradient, scale, gradient)

    def compute_values(self, observations: np.ndarray, count: int, out: np.ndarray) -> None:
        """out[i] = v(observations[i]), for the first `count` rows."""
        self.evaluate_batch(observations, count, out)
        for row in range(count):
            out[row] = self.batch.batch_outputs[row, 0]

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        """Accumulate Σ_i weights[i] ∇v(observations[i]), for the last `compute_values`."""
        self.checks.check_length(weights, self.batch_count)
        for row in range(self.batch_count):
            for k in range(self.function.n_outputs):
                self.batch.batch_gradients[row, k] = weights[row] * (k == 0)
        self.batch.add_batch_gradient(self.weights.values, self.batch_count, self.optimizer)


class NullApproximator(Stateful):
    """The critic of a rule that has none."""

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        pass

    def apply(self) -> None:
        pass

    def invalidate_cache(self) -> None:
        pass

    def set_learning_rate(self, learning_rate: float) -> None:
        pass

    def scale_gradient(self, factor: float) -> None:
        pass

    def compute_squared_gradient_norm(self) -> float:
        return 0.0
