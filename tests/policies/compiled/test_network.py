"""The hand-derived passes of every layer against autograd."""

import numpy as np
import pytest
import torch
from torch import nn

from pg_agents.jit.program import Program
from pg_agents.policies.compiled.encoders import Encoder
from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.network import TrainableNetwork, check_modules
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_envs.compilable import Compilable, ConstantInt, NotCompilableError


class NetworkRunner(Compilable):
    def __init__(self, module, inputs, output_gradients):
        self.weights = FlatParameters(dict(module.named_parameters()))
        self.network = TrainableNetwork(
            Encoder(ConstantInt(inputs.shape[1])), list(module), len(inputs), is_vectorized=True
        )
        self.gradient = Gradient(self.weights.values, len(self.weights.values))
        self.tangent = np.random.default_rng(1).normal(size=len(self.weights.values)).astype(np.float32)
        self.inputs, self.output_gradients = inputs, output_gradients
        self.output_tangents = np.zeros_like(output_gradients)

    def load_gradients(self, count):
        for row in range(count):
            for k in range(self.network.n_outputs):
                self.network.batch_gradients[row, k] = self.output_gradients[row, k]

    def run(self, count):
        network, weights = self.network, self.weights.values
        network.evaluate_batch(weights, self.inputs, count)
        network.evaluate_tangent(weights, self.tangent, count)
        for row in range(count):
            for k in range(network.n_outputs):
                self.output_tangents[row, k] = network.batch_gradients[row, k]
        self.load_gradients(count)
        network.add_batch_gradient(weights, count, self.gradient)
        self.load_gradients(count)
        network.compute_input_gradients(weights, count)


def create_module():
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Linear(5, 70), nn.GELU(), nn.Linear(70, 19), nn.LayerNorm(19), nn.ELU(0.7), nn.Linear(19, 16)),
        *(
            nn.LeakyReLU(0.2),
            nn.SiLU(),
            nn.Sigmoid(),
            nn.Linear(16, 3),
            nn.Tanh(),
            nn.Linear(3, 6),
            nn.ReLU(),
        ),
    )
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.5)
    return module


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("count", [1, 5, 37])
def test_network_matches_autograd(count, is_compiled):
    module, rng = create_module(), np.random.default_rng(0)
    inputs, output_gradients = (rng.normal(0, 2, (count, size)).astype(np.float32) for size in (5, 6))
    check_modules(list(module), 5, 6)
    runner = NetworkRunner(module, inputs, output_gradients)
    Program(runner, compile=is_compiled).run(count)

    reference, x = create_module().double(), torch.tensor(inputs, dtype=torch.float64, requires_grad=True)
    outputs = reference(x)
    outputs.backward(torch.tensor(output_gradients))
    tangents = {
        name: torch.tensor(each).double() for name, each in runner.weights.split(runner.tangent).items()
    }
    step = 1e-7
    shifted = {name: parameter + step * tangents[name] for name, parameter in reference.named_parameters()}
    for actual, expected in [
        (runner.network.batch_outputs[:count], outputs),
        (
            runner.gradient.values,
            torch.cat([parameter.grad.flatten() for parameter in reference.parameters()]),
        ),
        (runner.network.batch_input_gradients[:count], x.grad),
        (runner.output_tangents, (torch.func.functional_call(reference, shifted, x) - outputs) / step),
    ]:
        expected = expected.detach().numpy()
        assert abs(expected).max() > 0
        np.testing.assert_allclose(actual, expected, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize(
    "module",
    [nn.Softplus(), nn.GELU("tanh"), nn.Dropout(), nn.Linear(4, 4, bias=False), nn.LayerNorm(4, bias=False)],
)
def test_unsupported_layer_is_named(module):
    with pytest.raises(NotCompilableError, match=type(module).__name__):
        check_modules([nn.Linear(3, 4), module], 3, 4)


@pytest.mark.parametrize("is_vectorized", [False, True])
def test_prefetching_changes_no_bit(is_vectorized):
    module = nn.Sequential(nn.Linear(5, 32), nn.Tanh(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))
    runner = PrefetchRunner(module, is_vectorized)
    program, results = Program(runner), []
    for prefetch_count in (0, 21):
        program.run(prefetch_count)
        results.append(runner.outputs.copy())
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], module(torch.tensor(runner.inputs)).detach(), atol=1e-6)


class PrefetchRunner(Compilable):
    def __init__(self, module, is_vectorized):
        self.weights = FlatParameters(dict(module.named_parameters()))
        self.network = TrainableNetwork(Encoder(ConstantInt(5)), list(module), is_vectorized=is_vectorized)
        self.inputs = np.random.default_rng(0).normal(size=(21, 5)).astype(np.float32)
        self.inputs[7] = self.inputs[3]
        self.outputs = np.zeros((21, 2), np.float32)

    def run(self, prefetch_count):
        self.network.invalidate_cache()
        self.network.prefetch(self.weights.values, self.inputs, prefetch_count)
        for row in range(len(self.inputs)):
            self.network.evaluate(self.weights.values, self.inputs[row])
            self.outputs[row, 0], self.outputs[row, 1] = self.network.outputs[0], self.network.outputs[1]
