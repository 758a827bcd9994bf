"""A multilayer perceptron on flat weights."""

from collections.abc import Iterable

import numpy as np
from torch import nn

from pg_agents.jit.simd import WIDTH
from pg_agents.policies.compiled.activations import Activation, create_activation
from pg_agents.policies.compiled.encoders import Encoder
from pg_agents.policies.compiled.functions import Function
from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.kernels import copy_floats, copy_vectors
from pg_agents.policies.compiled.layers import (
    ActivationLayer,
    DenseLayer,
    Layer,
    LayerNorm,
    VectorizedDenseLayer,
)
from pg_envs.compilable import ConstantInt, NotCompilableError, not_inlined

# Single-sample gradients are queued until this many can share one backward pass.
QUEUE_SIZE = 32
# Forward passes are cached until the weights change, so that learning from a step need not repeat one.
MAX_CACHE_SLOTS, MAX_CACHE_FLOATS = 1024, 2**18
_HASH_MASK = 4 * MAX_CACHE_SLOTS - 1
_PREFETCH_SIZE = 16  # the activations of this many passes fit in the L1 cache
_MIN_MATRIX_BATCH = 16  # a smaller batch does not amortize transposing the weights


def flatten_modules(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """The modules in order of execution, without containers or identities."""
    return [
        leaf
        for module in modules
        for leaf in (flatten_modules(module) if type(module) is nn.Sequential else [module])
        if type(leaf) is not nn.Identity
    ]


def check_modules(modules: list[nn.Module], n_inputs: int, n_outputs: int) -> None:
    """Raise `NotCompilableError` unless `Network` can run these flattened modules."""
    size = n_inputs
    for index, module in enumerate(modules):
        shapes = [tuple(parameter.shape) for parameter in module.parameters()]
        if type(module) is nn.Linear:
            is_supported = shapes == [(module.out_features, size), (module.out_features,)]
            size = module.out_features
        elif type(module) is nn.LayerNorm:
            is_supported = index > 0 and shapes == [(size,), (size,)]
        else:
            is_supported = index > 0 and create_activation(module) is not None
        if not is_supported:
            raise NotCompilableError(f"the network has the layer {module}")
    parameters = [id(parameter) for module in modules for parameter in module.parameters()]
    if len(set(parameters)) < len(parameters):
        raise NotCompilableError("layers of the network share parameters")
    if size != n_outputs:
        raise NotCompilableError(f"the network has {size} outputs, not {n_outputs}")


def _link_layers(modules: list[nn.Module], output: Layer, weight_offset: int, is_vectorized: bool) -> Layer:
    sizes = [sum(parameter.numel() for parameter in module.parameters()) for module in modules]
    layer, fused = output, Activation()
    for index, module in reversed(list(enumerate(modules))):
        offset = weight_offset + sum(sizes[:index])
        if isinstance(module, nn.Linear):
            layer_class = VectorizedDenseLayer if is_vectorized and layer.n_in % WIDTH == 0 else DenseLayer
            layer, fused = layer_class(offset, module.in_features, fused, layer), Activation()
        elif isinstance(module, nn.LayerNorm):
            layer = LayerNorm(offset, module.eps, layer)
        elif activation := create_activation(module):
            if isinstance(modules[index - 1], nn.Linear) and not activation.slope_needs_inputs:
                fused = activation
            else:
                layer = ActivationLayer(activation, layer)
    return layer


class Network(Function):
    """Evaluates `modules`, whose parameters are in order in the flat weights, from `weight_offset`."""

    def __init__(
        self,
        encoder: Encoder,
        modules: list[nn.Module],
        weight_offset: int = 0,
        slot_count: int = 1,
        batch_size: int = 0,
        is_vectorized: bool = False,
    ) -> None:
        n_outputs = next(module.out_features for module in reversed(modules) if isinstance(module, nn.Linear))
        super().__init__(ConstantInt(n_outputs), np.float32)
        self.encoder = encoder
        self.output_layer = Layer(n_outputs, slot_count, batch_size)
        self.first_layer = _link_layers(modules, self.output_layer, weight_offset, is_vectorized)

    def evaluate(self, weights: np.ndarray, observation: np.ndarray) -> bool:
        self.encoder.encode(observation, self.first_layer.cached_inputs[0])
        self.first_layer.forward(weights, range(1))
        copy_vectors(self.outputs, self.output_layer.cached_inputs[0], 0, self.n_outputs)
        return True


class TrainableNetwork(Network):
    """A network with gradients, for single observations and for batches of up to `batch_size`.

    A batch goes from `batch_inputs` to `batch_outputs`, and its gradients from `batch_gradients` back to
    `batch_input_gradients`. Queued single-sample gradients use those buffers too, so `flush` them first.
    `is_vectorized` suits a network whose observations are mostly prefetched, several at a time.
    """

    def __init__(
        self,
        encoder: Encoder,
        modules: list[nn.Module],
        batch_size: int = 0,
        weight_offset: int = 0,
        is_vectorized: bool = False,
    ) -> None:
        unit_count = encoder.size + sum(getattr(module, "out_features", 0) for module in modules)
        slot_count = max(2, min(MAX_CACHE_SLOTS, MAX_CACHE_FLOATS // unit_count))
        batch_size = max(batch_size, QUEUE_SIZE)
        super().__init__(encoder, modules, weight_offset, slot_count, batch_size, is_vectorized)
        first, output = self.first_layer, self.output_layer
        self.batch_inputs = first.input_rows
        self.batch_input_gradients = first.input_gradients.reshape(batch_size, -1)
        self.batch_outputs = output.input_rows
        self.batch_gradients = output.input_gradients.reshape(batch_size, -1)
        last = first
        while (next_layer := vars(last)["next_layer"]) is not output:
            last = next_layer
        # The inputs of the last layer, on which gSDE's noise depends.
        self.cached_features, self.batch_features = last.cached_inputs, last.input_rows
        self.input_bits = first.cached_inputs.view(np.int32)
        self.slot_by_hash = np.zeros(_HASH_MASK + 1, np.int16)
        self.cached_count = 0
        self.slot = 0  # of the pass in `outputs`
        self.pending_count = 0

    def evaluate(self, weights: np.ndarray, observation: np.ndarray) -> bool:
        if self.cached_count == len(self.input_bits):
            self.cached_count = 0
        first_new_slot = self.cached_count
        self.slot = self.assign_slot(observation)
        if self.cached_count > first_new_slot:
            self.forward_slots(weights, first_new_slot, self.cached_count)
        copy_vectors(self.outputs, self.output_layer.cached_inputs[self.slot], 0, self.n_outputs)
        return True

    def prefetch(self, weights: np.ndarray, observations: np.ndarray, count: int) -> None:
        count = min(count, len(self.input_bits) - 1)
        if self.cached_count + count >= len(self.input_bits):
            self.cached_count = 0
        for start in range(0, count, _PREFETCH_SIZE):
            first_new_slot = self.cached_count
            for row in range(start, min(start + _PREFETCH_SIZE, count)):
                self.assign_slot(observations[row])
            self.forward_slots(weights, first_new_slot, self.cached_count)

    def assign_slot(self, observation: np.ndarray) -> int:
        """The slot of a cached pass of `observation`, or else a new slot that holds its inputs."""
        free_slot = self.cached_count
        self.encoder.encode(observation, self.first_layer.cached_inputs[free_slot])
        bits, key = self.input_bits, np.int64(0)
        for i in range(self.first_layer.n_in):
            key = (key * 31 + np.int64(bits[free_slot, i])) & 0xFFFFFFFF
        key = (key ^ key >> 12 ^ key >> 24) & _HASH_MASK
        slot = int(np.int64(self.slot_by_hash[key]))
        is_cached = slot < free_slot
        for i in range(self.first_layer.n_in):
            is_cached &= bits[slot, i] == bits[free_slot, i]
        if not is_cached:
            slot = self.slot_by_hash[key] = free_slot
            self.cached_count += 1
        return slot

    @not_inlined
    def forward_slots(self, weights: np.ndarray, start: int, stop: int) -> None:
        if start == 0:  # the cache is empty, as it is after the weights have changed
            self.first_layer.transpose_weights(weights)
        self.first_layer.forward(weights, range(start, stop))

    def add_gradient(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        output_gradient: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        self.first_layer.copy_to_batch(self.slot, self.pending_count)
        for k in range(self.n_outputs):
            self.batch_gradients[self.pending_count, k] = scale * output_gradient[k]
        self.pending_count += 1
        if self.pending_count == QUEUE_SIZE:
            self.flush(weights, gradient)

    def flush(self, weights: np.ndarray, gradient: Gradient) -> None:
        if self.pending_count:
            self.add_batch_gradient(weights, self.pending_count, gradient)
            self.pending_count = 0

    def invalidate_cache(self) -> None:
        self.cached_count = 0

    def evaluate_batch(self, weights: np.ndarray, observations: np.ndarray, count: int) -> None:
        """Fill `batch_outputs` from observations."""
        for row in range(count):
            if count < _MIN_MATRIX_BATCH:
                self.evaluate(weights, observations[row])
                self.first_layer.copy_to_batch(self.slot, row)
            else:
                self.encoder.encode(observations[row], self.batch_inputs[row])
        if count >= _MIN_MATRIX_BATCH:
            self.forward_batch(weights, count)

    @not_inlined
    def forward_batch(self, weights: np.ndarray, count: int) -> None:
        """Fill `batch_outputs` from `batch_inputs`."""
        self.first_layer.forward_batch(weights, count)

    @not_inlined
    def backward_batch(self, weights: np.ndarray, count: int) -> None:
        self.first_layer.backward(weights, count)

    @not_inlined
    def add_batch_gradient(self, weights: np.ndarray, count: int, gradient: Gradient) -> None:
        """gradient += Σ_i,k batch_gradients[i, k] ∇batch_outputs[i, k]."""
        self.backward_batch(weights, count)
        gradient.mark_row(0)
        self.first_layer.add_parameter_gradients(count, gradient.values)

    def compute_input_gradients(self, weights: np.ndarray, count: int) -> None:
        """Fill `batch_input_gradients` from `batch_gradients`, with no gradient of the parameters."""
        self.backward_batch(weights, count)
        self.first_layer.compute_input_gradients(weights, count)

    @not_inlined
    def evaluate_tangent(self, weights: np.ndarray, tangent: np.ndarray, count: int) -> None:
        """Fill `batch_gradients` with the derivatives of `batch_outputs` along a parameter vector."""
        self.first_layer.forward_tangent(weights, tangent, count, True)

    def copy_features(self, out: np.ndarray, size: int) -> None:
        """The inputs of the last layer, in the pass of the last `evaluate`."""
        copy_floats(out, self.cached_features[self.slot], size)

    def copy_batch_features(self, row: int, out: np.ndarray, size: int) -> None:
        copy_floats(out, self.batch_features[row], size)
