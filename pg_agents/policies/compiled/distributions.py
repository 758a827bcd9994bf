"""Action distributions over a function's outputs, with hand-derived gradients.

`compute_parameters` turns `outputs` into a row of `parameters`: probabilities, or a Gaussian's means followed
by its standard deviations. Derivatives with respect to the outputs are written into `output_gradient`.
Those of a distribution's own weights are scaled and added to a `Gradient` directly.
"""

import math

import numpy as np
from gymnasium import spaces

from pg_agents.jit.simd import WIDTH
from pg_agents.policies.action_masks import MASKED_OUTPUT
from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.kernels import (
    ONE,
    allocate_padded,
    compute_softmax,
    copy_elements,
    find_max,
    find_quantile,
    subtract_from_one_hot,
)
from pg_envs.compilable import Compilable, ConstantInt, specialize_size


class Distribution(Compilable):
    feature_count = 0  # of the inputs of the last layer that follow the other parameters in a row

    def __init__(self, n_outputs: int, n_parameters: int) -> None:
        self.may_have_masks = ConstantInt(True)
        self.n_outputs = specialize_size(n_outputs)
        # One extra vector, since the softmaxes of a MultiDiscrete start at any offset.
        rows = allocate_padded(2, n_parameters + WIDTH)
        self.parameters, self.output_gradient = rows[0], rows[1]
        if isinstance(self.n_outputs, ConstantInt):
            self._arrays_in_registers = ("parameters", "output_gradient")

    def compute_parameters(self, outputs: np.ndarray, weights: np.ndarray, parameters: np.ndarray) -> None:
        raise NotImplementedError

    def sample(self, parameters: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def compute_mode(self, outputs: np.ndarray, action: np.ndarray) -> None:
        raise NotImplementedError

    def compute_log_prob(self, outputs: np.ndarray, parameters: np.ndarray, action: np.ndarray) -> float:
        raise NotImplementedError

    def compute_sample_log_prob(self, parameters: np.ndarray, action: np.ndarray) -> float:
        """`compute_log_prob` of an action that was sampled, whose probability cannot have underflowed."""
        return self.compute_log_prob(parameters, parameters, action)

    def compute_entropy(self, outputs: np.ndarray, parameters: np.ndarray) -> float:
        raise NotImplementedError

    def compute_kl(
        self, outputs: np.ndarray, parameters: np.ndarray, other_outputs: np.ndarray, other: np.ndarray
    ) -> float:
        """KL(this ‖ other)."""
        raise NotImplementedError

    def compute_score(
        self, parameters: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient
    ) -> None:
        """output_gradient = ∇ln π(action)."""
        raise NotImplementedError

    def compute_entropy_gradient(self, parameters: np.ndarray, scale: float, gradient: Gradient) -> None:
        """output_gradient = ∇H."""
        raise NotImplementedError

    def multiply_by_fisher(
        self,
        parameters: np.ndarray,
        output_tangent: np.ndarray,
        weight_tangent: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        """output_gradient = F · output_tangent, where F is the Fisher matrix of the outputs."""
        raise NotImplementedError

    def invalidate_cache(self) -> None:
        """Invalidate what was computed from the distribution's own weights."""

    def reset_noise(self, weights: np.ndarray, rng: np.random.Generator) -> None:
        """Resample the noise that persists between steps, if there is any."""

    def explore(self, env: int, parameters: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        """`sample`, with the persistent noise of `env` if there is any."""
        self.sample(parameters, action, rng)


class MultiCategorical(Distribution):
    """A MultiDiscrete action: independent softmaxes over consecutive outputs."""

    def __init__(self, sizes: np.ndarray) -> None:
        super().__init__(int(sizes.sum()), int(sizes.sum()))
        self.sizes = sizes.astype(np.int64)
        self.offsets = np.cumsum(self.sizes) - self.sizes

    def count_components(self) -> int:
        return len(self.sizes)

    def get_span(self, component: int) -> tuple[int, int]:
        """The offset and the number of a component's outputs."""
        return self.offsets[component], self.sizes[component]

    def compute_parameters(self, outputs: np.ndarray, weights: np.ndarray, parameters: np.ndarray) -> None:
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            compute_softmax(parameters, outputs, offset, size)

    def sample(self, parameters: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            index = find_quantile(parameters, offset, size, rng.random())
            # The probabilities can sum to just under 1, and the last action gets the remainder.
            while self.may_have_masks and index > 0 and parameters[offset + index] == 0:
                index -= 1
            action[i] = index

    def compute_mode(self, outputs: np.ndarray, action: np.ndarray) -> None:
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            action[i] = _find_argmax(outputs, offset, size)

    def compute_log_normalizer(self, outputs: np.ndarray, parameters: np.ndarray, component: int) -> float:
        """ln Σ_a exp(outputs[a]), from the largest probability, which cannot have underflowed."""
        offset, size = self.get_span(component)
        max_output, max_probability = outputs[offset], parameters[offset]
        for a in range(offset + 1, offset + size):
            max_output, max_probability = max(max_output, outputs[a]), max(max_probability, parameters[a])
        return np.float64(max_output) - np.float64(np.log(max_probability))

    def compute_log_prob(self, outputs: np.ndarray, parameters: np.ndarray, action: np.ndarray) -> float:
        log_prob = 0.0
        for i in range(self.count_components()):
            logit = np.float64(outputs[self.get_span(i)[0] + action[i]])
            log_prob += logit - self.compute_log_normalizer(outputs, parameters, i)
        return log_prob

    def compute_sample_log_prob(self, parameters: np.ndarray, action: np.ndarray) -> float:
        log_prob = 0.0
        for i in range(self.count_components()):
            log_prob += np.float64(np.log(parameters[self.get_span(i)[0] + action[i]]))
        return log_prob

    def compute_entropy(self, outputs: np.ndarray, parameters: np.ndarray) -> float:
        entropy = 0.0
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            log_normalizer = self.compute_log_normalizer(outputs, parameters, i)
            for a in range(offset, offset + size):
                entropy -= parameters[a] * (np.float64(outputs[a]) - log_normalizer)
        return entropy

    def compute_kl(
        self, outputs: np.ndarray, parameters: np.ndarray, other_outputs: np.ndarray, other: np.ndarray
    ) -> float:
        kl = 0.0
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            shift = self.compute_log_normalizer(other_outputs, other, i)
            shift -= self.compute_log_normalizer(outputs, parameters, i)
            for a in range(offset, offset + size):
                kl += parameters[a] * (np.float64(outputs[a] - other_outputs[a]) + shift)
        return kl

    def compute_score(
        self, parameters: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient
    ) -> None:
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            subtract_from_one_hot(self.output_gradient, action[i], parameters, offset, size)

    def compute_entropy_gradient(self, parameters: np.ndarray, scale: float, gradient: Gradient) -> None:
        """∂H/∂h(a) = −π(a) (ln π(a) + H)."""
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            entropy = 0.0
            for a in range(offset, offset + size):
                entropy -= _compute_x_log_x(parameters[a])
            for a in range(offset, offset + size):
                self.output_gradient[a] = -_compute_x_log_x(parameters[a]) - parameters[a] * entropy

    def multiply_by_fisher(
        self,
        parameters: np.ndarray,
        output_tangent: np.ndarray,
        weight_tangent: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        self.compute_expectation_gradient(parameters, output_tangent)

    def compute_expectation(self, parameters: np.ndarray, values: np.ndarray, component: int) -> float:
        """Σ_a π(a) values[a]."""
        offset, size = self.get_span(component)
        mean = 0.0
        for a in range(offset, offset + size):
            mean += np.float64(parameters[a] * values[a])
        return mean

    def compute_expectation_gradient(self, parameters: np.ndarray, values: np.ndarray) -> None:
        """output_gradient = Σ_a values[a] ∇π(a)."""
        for i in range(self.count_components()):
            offset, size = self.get_span(i)
            mean = self.compute_expectation(parameters, values, i)
            for a in range(offset, offset + size):
                self.output_gradient[a] = parameters[a] * (values[a] - mean)


class Categorical(MultiCategorical):
    """A Discrete action: one softmax, whose size is a compile-time constant if it is small."""

    def __init__(self, n_actions: int) -> None:
        Distribution.__init__(self, n_actions, n_actions)

    def count_components(self) -> int:
        return 1

    def get_span(self, component: int) -> tuple[int, int]:
        return 0, self.n_outputs


class EpsilonGreedy(Categorical):
    """A Discrete action chosen by its value, with ties shared equally. It has no gradient."""

    def __init__(self, n_actions: int, epsilon: float) -> None:
        super().__init__(n_actions)
        self.epsilon = epsilon

    def compute_parameters(self, outputs: np.ndarray, weights: np.ndarray, parameters: np.ndarray) -> None:
        max_value = find_max(outputs, 0, self.n_outputs)
        tie_count = allowed_count = 0
        for a in range(self.n_outputs):
            tie_count += outputs[a] == max_value
            allowed_count += self.is_allowed(outputs[a])
        greedy_share, random_share = (
            (1 - self.epsilon) / max(tie_count, 1),
            self.epsilon / max(allowed_count, 1),
        )
        for a in range(self.n_outputs):
            parameters[a] = random_share * self.is_allowed(outputs[a]) + greedy_share * (
                outputs[a] == max_value
            )

    def is_allowed(self, output: float) -> bool:
        return not self.may_have_masks or output > MASKED_OUTPUT


class Bernoulli(Distribution):
    """A MultiBinary action."""

    def __init__(self, size: int) -> None:
        super().__init__(size, size)

    def compute_parameters(self, outputs: np.ndarray, weights: np.ndarray, parameters: np.ndarray) -> None:
        for i in range(self.n_outputs):
            parameters[i] = 0.5 + 0.5 * math.tanh(0.5 * outputs[i])

    def sample(self, parameters: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        for i in range(self.n_outputs):
            action[i] = rng.random() < np.float64(parameters[i])

    def compute_mode(self, outputs: np.ndarray, action: np.ndarray) -> None:
        for i in range(self.n_outputs):
            action[i] = outputs[i] > 0

    def compute_log_prob(self, outputs: np.ndarray, parameters: np.ndarray, action: np.ndarray) -> float:
        """It is linear in the action, so for a row of probabilities it is the expected log-probability."""
        log_prob = 0.0
        for i in range(self.n_outputs):
            logit = np.float64(outputs[i])
            log_prob += action[i] * logit - max(logit, 0.0) - math.log1p(math.exp(-abs(logit)))
        return log_prob

    def compute_sample_log_prob(self, parameters: np.ndarray, action: np.ndarray) -> float:
        log_prob = 0.0
        for i in range(self.n_outputs):
            log_prob += np.float64(np.log(parameters[i] if action[i] else ONE - parameters[i]))
        return log_prob

    def compute_entropy(self, outputs: np.ndarray, parameters: np.ndarray) -> float:
        return -self.compute_log_prob(outputs, parameters, parameters)

    def compute_kl(
        self, outputs: np.ndarray, parameters: np.ndarray, other_outputs: np.ndarray, other: np.ndarray
    ) -> float:
        cross_entropy = -self.compute_log_prob(other_outputs, other, parameters)
        return cross_entropy - self.compute_entropy(outputs, parameters)

    def compute_score(
        self, parameters: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient
    ) -> None:
        for i in range(self.n_outputs):
            self.output_gradient[i] = action[i] - parameters[i]

    def compute_entropy_gradient(self, parameters: np.ndarray, scale: float, gradient: Gradient) -> None:
        for i in range(self.n_outputs):
            p = parameters[i]
            self.output_gradient[i] = p * _compute_x_log_x(ONE - p) - (ONE - p) * _compute_x_log_x(p)

    def multiply_by_fisher(
        self,
        parameters: np.ndarray,
        output_tangent: np.ndarray,
        weight_tangent: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        for i in range(self.n_outputs):
            self.output_gradient[i] = parameters[i] * (ONE - parameters[i]) * output_tangent[i]


def _find_argmax(values: np.ndarray, offset: int, size: int) -> int:
    best = 0
    for a in range(1, size):
        if values[offset + a] > values[offset + best]:
            best = a
    return best


def _compute_x_log_x(x: float) -> float:
    return x * math.log(x) if x > 0 else 0.0


_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(Distribution):
    """A Box action. `log_std` is at `weight_offset` in the flat weights, in row `weight_row` of a table."""

    def __init__(
        self, size: int, weight_offset: int = 0, weight_row: int = 0, feature_count: int = 0
    ) -> None:
        super().__init__(size, 2 * size + feature_count)
        self.weight_offset, self.weight_row = weight_offset, weight_row
        self.log_std_gradient = np.zeros(size, np.float32)  # with respect to ln σ of each axis
        # The argument and the result of the last exp and the last log of each axis, which seldom change.
        self.last_exp, self.last_log = np.full((2, size, 2), np.nan, np.float32)

    def compute_parameters(self, outputs: np.ndarray, weights: np.ndarray, parameters: np.ndarray) -> None:
        for i in range(self.n_outputs):
            log_std = weights[self.weight_offset + i]
            if log_std != self.last_exp[i, 0]:
                self.last_exp[i, 0], self.last_exp[i, 1] = log_std, np.exp(log_std)
            parameters[i], parameters[self.n_outputs + i] = outputs[i], self.last_exp[i, 1]

    def compute_log_std(self, parameters: np.ndarray, axis: int) -> float:
        std = parameters[self.n_outputs + axis]
        if std != self.last_log[axis, 0]:
            self.last_log[axis, 0], self.last_log[axis, 1] = std, np.log(std)
        return np.float64(self.last_log[axis, 1])

    def add_log_std_gradient(self, parameters: np.ndarray, scale: float, gradient: Gradient) -> None:
        gradient.add(self.weight_row, self.weight_offset, self.log_std_gradient, 0, scale, self.n_outputs)

    def compute_log_std_tangent(self, parameters: np.ndarray, weight_tangent: np.ndarray, axis: int) -> float:
        return weight_tangent[self.weight_offset + axis]

    def sample(self, parameters: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        for i in range(self.n_outputs):
            action[i] = parameters[i] + parameters[self.n_outputs + i] * np.float32(rng.standard_normal())

    def compute_mode(self, outputs: np.ndarray, action: np.ndarray) -> None:
        copy_elements(action, outputs, 0, self.n_outputs)

    def compute_log_prob(self, outputs: np.ndarray, parameters: np.ndarray, action: np.ndarray) -> float:
        log_prob = 0.0
        for i in range(self.n_outputs):
            std = parameters[self.n_outputs + i]
            z = np.float64((action[i] - parameters[i]) / std)
            log_prob -= 0.5 * z * z + self.compute_log_std(parameters, i) + _HALF_LOG_TWO_PI
        return log_prob

    def compute_entropy(self, outputs: np.ndarray, parameters: np.ndarray) -> float:
        entropy = 0.0
        for i in range(self.n_outputs):
            entropy += self.compute_log_std(parameters, i) + 0.5 + _HALF_LOG_TWO_PI
        return entropy

    def compute_kl(
        self, outputs: np.ndarray, parameters: np.ndarray, other_outputs: np.ndarray, other: np.ndarray
    ) -> float:
        kl = 0.0
        for i in range(self.n_outputs):
            other_std = np.float64(other[self.n_outputs + i])
            ratio, z = parameters[self.n_outputs + i] / other_std, (parameters[i] - other[i]) / other_std
            kl += 0.5 * (ratio * ratio + z * z - 1) - np.log(ratio)
        return kl

    def compute_score(
        self, parameters: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient
    ) -> None:
        for i in range(self.n_outputs):
            std = parameters[self.n_outputs + i]
            z = (action[i] - parameters[i]) / std
            self.output_gradient[i] = z / std
            self.log_std_gradient[i] = z * z - ONE
        self.add_log_std_gradient(parameters, scale, gradient)

    def compute_entropy_gradient(self, parameters: np.ndarray, scale: float, gradient: Gradient) -> None:
        for i in range(self.n_outputs):
            self.output_gradient[i] = 0.0
            self.log_std_gradient[i] = 1.0
        self.add_log_std_gradient(parameters, scale, gradient)

    def multiply_by_fisher(
        self,
        parameters: np.ndarray,
        output_tangent: np.ndarray,
        weight_tangent: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        """The Fisher information is 1/σ² for a mean, and 2 for ln σ."""
        for i in range(self.n_outputs):
            std = parameters[self.n_outputs + i]
            self.output_gradient[i] = output_tangent[i] / (std * std)
            self.log_std_gradient[i] = 2 * self.compute_log_std_tangent(parameters, weight_tangent, i)
        self.add_log_std_gradient(parameters, scale, gradient)


def create_distribution(space: spaces.Space, weight_count: int = 0, row_count: int = 1) -> Distribution:
    """The distribution over `space`. A Gaussian's `log_std` ends the flat weights, of `row_count` rows."""
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(space.nvec)
    size = spaces.flatdim(space)
    return (
        Gaussian(size, weight_count - size, row_count - 1)
        if isinstance(space, spaces.Box)
        else Bernoulli(size)
    )
