"""The layers of a network, as a linked list, with hand-derived gradients.

A layer owns the buffers of its inputs, so it writes its outputs into those of `next_layer`. Its parameters
start at `weight_offset` in the flat weights. Every method also runs the layers after this one.
"""

import math

import numpy as np

from pg_agents.jit.simd import MIN_VECTOR_SIZE, WIDTH
from pg_agents.policies.compiled.activations import Activation, apply_activation, apply_slope
from pg_agents.policies.compiled.kernels import (
    add_scaled,
    allocate_aligned,
    allocate_padded,
    compute_dot,
    copy_floats,
)
from pg_agents.policies.compiled.matrices import (
    NO_ADDEND,
    PANEL_SIZE,
    add_rows,
    apply_affine,
    multiply_matrices,
    transpose_matrix,
)
from pg_envs.compilable import Compilable, ConstantInt


class Layer(Compilable):
    """The end of the list, whose inputs are the network's outputs, and the base class of the layers."""

    def __init__(self, n_in: int, slot_count: int, batch_size: int) -> None:
        self.n_in = ConstantInt(n_in)
        self.cached_inputs = allocate_padded(slot_count, n_in)  # a row for each single forward pass
        if slot_count == 1:
            self._arrays_in_registers = ("cached_inputs",)
        self.batch_size = batch_size
        if batch_size:  # flat matrices of shape (batch_size, n_in)
            self.inputs = allocate_aligned(batch_size * n_in)
            self.input_rows = self.inputs.reshape(batch_size, n_in)
            self.input_gradients = allocate_aligned(batch_size * n_in)

    def forward(self, weights: np.ndarray, slots: range) -> None:
        """The forward passes of these rows of `cached_inputs`."""

    def transpose_weights(self, weights: np.ndarray) -> None:
        """Prepare `forward` for new weights."""

    def copy_to_batch(self, slot: int, row: int) -> None:
        """Make a cached forward pass a row of the batch."""
        copy_floats(self.inputs[row * self.n_in :], self.cached_inputs[slot], self.n_in)

    def forward_batch(self, weights: np.ndarray, count: int) -> None:
        """The forward pass of the first `count` rows of `inputs`."""

    def backward(self, weights: np.ndarray, count: int) -> None:
        """Propagate the gradients from the end of the list to `next_layer.input_gradients`."""

    def compute_input_gradients(self, weights: np.ndarray, count: int) -> None:
        """Fill `input_gradients`, after `backward`."""

    def add_parameter_gradients(self, count: int, gradient: np.ndarray) -> None:
        """Add to the flat `gradient`, after `backward`."""

    def forward_tangent(self, weights: np.ndarray, tangent: np.ndarray, count: int, is_first: bool) -> None:
        """Differentiate the batch's forward pass along the parameter vector `tangent`.

        The `input_gradients` buffers hold the directional derivatives. Those of the first layer are zero.
        """


class LinkedLayer(Layer):
    """A layer that has a successor."""

    def __init__(self, n_in: int, next_layer: Layer) -> None:
        super().__init__(n_in, len(next_layer.cached_inputs), next_layer.batch_size)
        self.next_layer = next_layer

    def transpose_weights(self, weights: np.ndarray) -> None:
        self.next_layer.transpose_weights(weights)

    def copy_to_batch(self, slot: int, row: int) -> None:
        copy_floats(self.inputs[row * self.n_in :], self.cached_inputs[slot], self.n_in)
        self.next_layer.copy_to_batch(slot, row)

    def backward(self, weights: np.ndarray, count: int) -> None:
        self.next_layer.backward(weights, count)
        self.next_layer.compute_input_gradients(weights, count)
        self.apply_output_slope(count)

    def apply_output_slope(self, count: int) -> None:
        """Multiply `next_layer.input_gradients` by the slope of an activation that was applied in place."""

    def add_parameter_gradients(self, count: int, gradient: np.ndarray) -> None:
        self.next_layer.add_parameter_gradients(count, gradient)


class DenseLayer(LinkedLayer):
    """activation(W·x + b). The activation is applied in place, so its slope must not need its inputs."""

    def __init__(self, weight_offset: int, n_in: int, activation: Activation, next_layer: Layer) -> None:
        super().__init__(n_in, next_layer)
        self.n_out = next_layer.n_in
        self.weight_offset = ConstantInt(weight_offset)
        self.bias_offset = ConstantInt(weight_offset + n_in * self.n_out)
        self.activation = activation
        if self.batch_size:
            self.transposed = allocate_aligned(n_in * self.n_out)  # scratch space
            self.panel = allocate_aligned(PANEL_SIZE)

    def forward(self, weights: np.ndarray, slots: range) -> None:
        outputs = self.next_layer.cached_inputs
        apply_affine(outputs, weights, self.weight_offset, self.cached_inputs, slots, self.n_in, self.n_out)
        for slot in slots:
            apply_activation(self.activation, outputs[slot], outputs[slot], self.n_out)
        self.next_layer.forward(weights, slots)

    def forward_batch(self, weights: np.ndarray, count: int) -> None:
        outputs, n_in, n_out = self.next_layer.inputs, self.n_in, self.n_out
        if n_out < MIN_VECTOR_SIZE:
            rows = self.next_layer.input_rows
            apply_affine(rows, weights, self.weight_offset, self.input_rows, range(count), n_in, n_out)
        else:
            self.multiply_by_weights(outputs, self.inputs, weights, count, (weights, self.bias_offset, 0))
        apply_activation(self.activation, outputs, outputs, count * n_out)
        self.next_layer.forward_batch(weights, count)

    def multiply_by_weights(
        self, out: np.ndarray, inputs: np.ndarray, weights: np.ndarray, count: int, addend: tuple
    ) -> None:
        """out = inputs · Wᵀ + addend."""
        transpose_matrix(self.transposed, weights, self.weight_offset, self.n_out, self.n_in)
        shape = count, self.n_in, self.n_out
        multiply_matrices(out, 0, inputs, (self.n_in, 1), self.transposed, 0, shape, addend, self.panel)

    def apply_output_slope(self, count: int) -> None:
        gradients = self.next_layer.input_gradients
        apply_slope(self.activation, gradients, gradients, self.next_layer.inputs, count * self.n_out)

    def compute_input_gradients(self, weights: np.ndarray, count: int) -> None:
        gradients, shape = self.next_layer.input_gradients, (count, self.n_out, self.n_in)
        addend = weights, 0, NO_ADDEND
        multiply_matrices(
            self.input_gradients,
            0,
            gradients,
            (self.n_out, 1),
            weights,
            self.weight_offset,
            shape,
            addend,
            self.panel,
        )

    def add_parameter_gradients(self, count: int, gradient: np.ndarray) -> None:
        gradients, offset, n_in, n_out = (
            self.next_layer.input_gradients,
            self.weight_offset,
            self.n_in,
            self.n_out,
        )
        if n_in < WIDTH <= n_out:  # the rows of W would not fill a vector, so compute its transpose
            shape, addend = (n_in, count, n_out), (gradient, 0, NO_ADDEND)
            multiply_matrices(
                self.transposed, 0, self.inputs, (1, n_in), gradients, 0, shape, addend, self.panel
            )
            transposed = self.transposed
            for row in range(n_out):
                for column in range(n_in):
                    gradient[offset + row * n_in + column] += transposed[column * n_out + row]
        else:
            shape, addend = (n_out, count, n_in), (gradient, offset, n_in)
            multiply_matrices(
                gradient, offset, gradients, (1, n_out), self.inputs, 0, shape, addend, self.panel
            )
        add_rows(gradient, self.bias_offset, gradients, count, n_out)
        self.next_layer.add_parameter_gradients(count, gradient)

    def forward_tangent(self, weights: np.ndarray, tangent: np.ndarray, count: int, is_first: bool) -> None:
        out = self.next_layer.input_gradients
        self.multiply_by_weights(out, self.inputs, tangent, count, (tangent, self.bias_offset, 0))
        if not is_first:
            self.multiply_by_weights(out, self.input_gradients, weights, count, (out, 0, self.n_out))
        self.apply_output_slope(count)
        self.next_layer.forward_tangent(weights, tangent, count, False)


class VectorizedDenseLayer(DenseLayer):
    """Its `forward` is a matrix product with a copy of Wᵀ, which is faster for four or more rows.

    A single row takes the same path, so that its rounding does not depend on what was cached.
    `n_out` must be a multiple of WIDTH.
    """

    def __init__(self, weight_offset: int, n_in: int, activation: Activation, next_layer: Layer) -> None:
        super().__init__(weight_offset, n_in, activation, next_layer)
        self.forward_weights = allocate_aligned(n_in * self.n_out)
        self.input_stride = ConstantInt(self.cached_inputs.shape[1])
        self.flat_inputs, self.flat_outputs = (
            self.cached_inputs.reshape(-1),
            next_layer.cached_inputs.reshape(-1),
        )

    def transpose_weights(self, weights: np.ndarray) -> None:
        transpose_matrix(self.forward_weights, weights, self.weight_offset, self.n_out, self.n_in)
        self.next_layer.transpose_weights(weights)

    def forward(self, weights: np.ndarray, slots: range) -> None:
        inputs = self.flat_inputs[slots.start * self.input_stride :]
        outputs, count = self.flat_outputs[slots.start * self.n_out :], slots.stop - slots.start
        shape, bias = (count, self.n_in, self.n_out), (weights, self.bias_offset, 0)
        multiply_matrices(
            outputs, 0, inputs, (self.input_stride, 1), self.forward_weights, 0, shape, bias, self.panel
        )
        apply_activation(self.activation, outputs, outputs, count * self.n_out)
        self.next_layer.forward(weights, slots)


class ActivationLayer(LinkedLayer):
    """An activation that is not part of a `DenseLayer`. It cannot be the first layer."""

    def __init__(self, activation: Activation, next_layer: Layer) -> None:
        super().__init__(next_layer.n_in, next_layer)
        self.activation = activation

    def forward(self, weights: np.ndarray, slots: range) -> None:
        for slot in slots:
            outputs = self.next_layer.cached_inputs[slot]
            apply_activation(self.activation, outputs, self.cached_inputs[slot], self.n_in)
        self.next_layer.forward(weights, slots)

    def forward_batch(self, weights: np.ndarray, count: int) -> None:
        apply_activation(self.activation, self.next_layer.inputs, self.inputs, count * self.n_in)
        self.next_layer.forward_batch(weights, count)

    def multiply_by_slope(self, out: np.ndarray, vectors: np.ndarray, count: int) -> None:
        values = self.inputs if self.activation.slope_needs_inputs else self.next_layer.inputs
        apply_slope(self.activation, out, vectors, values, count * self.n_in)

    def compute_input_gradients(self, weights: np.ndarray, count: int) -> None:
        self.multiply_by_slope(self.input_gradients, self.next_layer.input_gradients, count)

    def forward_tangent(self, weights: np.ndarray, tangent: np.ndarray, count: int, is_first: bool) -> None:
        self.multiply_by_slope(self.next_layer.input_gradients, self.input_gradients, count)
        self.next_layer.forward_tangent(weights, tangent, count, False)


class LayerNorm(LinkedLayer):
    """g ⊙ (x − mean x) / √(var x + ε) + b. It cannot be the first layer."""

    def __init__(self, weight_offset: int, epsilon: float, next_layer: Layer) -> None:
        super().__init__(next_layer.n_in, next_layer)
        self.weight_offset = ConstantInt(weight_offset)
        self.bias_offset = ConstantInt(weight_offset + self.n_in)
        self.epsilon = float(epsilon)
        self.normalized = allocate_padded(self.n_in)  # of the last row that `normalize` saw
        self.averaging_weights = np.full(self.n_in, 1 / self.n_in, np.float32)

    def normalize(self, inputs: np.ndarray) -> np.float32:
        """Fill `normalized`, and return the reciprocal of the standard deviation."""
        normalized, size = self.normalized, self.n_in
        mean = compute_dot(inputs, self.averaging_weights, size)
        for i in range(size):
            normalized[i] = inputs[i] - mean
        scale = np.float32(1 / math.sqrt(compute_dot(normalized, normalized, size) / size + self.epsilon))
        for i in range(size):
            normalized[i] *= scale
        return scale

    def forward_row(self, out: np.ndarray, inputs: np.ndarray, weights: np.ndarray) -> None:
        self.normalize(inputs)
        normalized = self.normalized
        for i in range(self.n_in):
            out[i] = weights[self.weight_offset + i] * normalized[i] + weights[self.bias_offset + i]

    def multiply_by_jacobian(self, vector: np.ndarray, inputs: np.ndarray) -> None:
        """Multiply `vector` in place by the Jacobian of the normalization, which is symmetric."""
        scale, normalized, size = self.normalize(inputs), self.normalized, self.n_in
        mean = compute_dot(vector, self.averaging_weights, size)
        projection = compute_dot(vector, normalized, size) / np.float32(size)
        for i in range(size):
            vector[i] = scale * (vector[i] - mean - projection * normalized[i])

    def forward(self, weights: np.ndarray, slots: range) -> None:
        for slot in slots:
            self.forward_row(self.next_layer.cached_inputs[slot], self.cached_inputs[slot], weights)
        self.next_layer.forward(weights, slots)

    def forward_batch(self, weights: np.ndarray, count: int) -> None:
        for start in range(0, count * self.n_in, self.n_in):
            self.forward_row(self.next_layer.inputs[start:], self.inputs[start:], weights)
        self.next_layer.forward_batch(weights, count)

    def compute_input_gradients(self, weights: np.ndarray, count: int) -> None:
        out, gradients = self.input_gradients, self.next_layer.input_gradients
        for start in range(0, count * self.n_in, self.n_in):
            for i in range(self.n_in):
                out[start + i] = weights[self.weight_offset + i] * gradients[start + i]
            self.multiply_by_jacobian(out[start:], self.inputs[start:])

    def add_parameter_gradients(self, count: int, gradient: np.ndarray) -> None:
        gradients, normalized = self.next_layer.input_gradients, self.normalized
        for start in range(0, count * self.n_in, self.n_in):
            self.normalize(self.inputs[start:])
            for i in range(self.n_in):
                normalized[i] *= gradients[start + i]
            add_scaled(gradient, self.weight_offset, normalized, 0, 1.0, self.n_in)
        add_rows(gradient, self.bias_offset, gradients, count, self.n_in)
        self.next_layer.add_parameter_gradients(count, gradient)

    def forward_tangent(self, weights: np.ndarray, tangent: np.ndarray, count: int, is_first: bool) -> None:
        out, derivatives = self.next_layer.input_gradients, self.input_gradients
        for start in range(0, count * self.n_in, self.n_in):
            self.multiply_by_jacobian(derivatives[start:], self.inputs[start:])
            self.forward_row(out[start:], self.inputs[start:], tangent)
            for i in range(self.n_in):
                out[start + i] += weights[self.weight_offset + i] * derivatives[start + i]
        self.next_layer.forward_tangent(weights, tangent, count, False)
