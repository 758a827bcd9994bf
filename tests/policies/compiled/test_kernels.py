"""Each kernel's SIMD body against its NumPy definition, at sizes on both sides of the vector width."""

import copy

import numpy as np
import pytest

from pg_agents.jit.program import Program
from pg_agents.policies.compiled import activations, kernels, matrices
from pg_agents.policies.row_codecs import are_all_finite
from pg_envs.compilable import Compilable

SIZES = [1, 2, 3, 4, 5, 6, 7, 15, 16, 17, 33, 64, 70]


class KernelRunner(Compilable):
    """Each kernel writes into its own row of `out`, where an overrun would change the remaining elements."""

    def __init__(self, scale=1.0):
        rng = np.random.default_rng(0)
        self.a, self.b = rng.normal(0, scale, (2, 6000)).astype(np.float32)
        self.out = rng.normal(0, scale, (16, 6000)).astype(np.float32)
        self.rows = self.b.reshape(2, -1).copy()
        self.panel = np.zeros(matrices.PANEL_SIZE, np.float32)
        self.tanh = activations.Tanh()

    def run(self, m, n):
        a, b, out = self.a, self.b, self.out
        matrices.apply_affine(out, a, 3, self.rows, range(1), m, n)
        matrices.multiply_matrices(out[1], 2, a, (1, m), b, 1, (m, 5, n), (out[1], 2, n), self.panel)
        matrices.multiply_matrices(out[2], 2, a, (5, 1), b, 1, (m, 5, n), (a, 7, 0), self.panel)
        matrices.multiply_matrices(
            out[7], 2, a, (5, 1), b, 1, (m, 5, n), (a, 0, matrices.NO_ADDEND), self.panel
        )
        matrices.transpose_matrix(out[8], a, 3, m, n)
        matrices.add_rows(out[9], 3, a, m, n)
        kernels.add_scaled(out[3], 1, a, 2, 0.3, n)
        kernels.compute_softmax(out[4], a, 1, n)
        kernels.subtract_from_one_hot(out[5], m % n, a, 1, n)
        activations.apply_activation(self.tanh, out[6], a, n)
        kernels.fill_elements(out[10], 1, 2.5, n)
        kernels.copy_elements(out[11], a, 2, n)
        kernels.copy_vectors(out[13], a, 2, n)
        kernels.copy_floats(out[14], a, n)
        out[12, 0], out[12, 1] = kernels.sum_squares(a, 1, n), kernels.find_max(a, 1, n)
        out[12, 2], out[12, 3] = kernels.find_quantile(out[4], 1, n, m / 71), kernels.compute_dot(a, b, n)
        return are_all_finite(b, n)


@pytest.mark.parametrize("n", SIZES)
def test_kernels_match_numpy(n):
    for m in SIZES:
        compiled = KernelRunner()
        expected = copy.deepcopy(compiled)
        assert Program(compiled).run(m, n)
        expected.run(m, n)
        for row in (0, 4, 5, 6, 13):  # these are written in whole vectors
            offset = int(row in (4, 5))
            padding = slice(offset + n, offset + -(-n // 16) * 16)
            compiled.out[row, padding] = expected.out[row, padding]
        np.testing.assert_allclose(compiled.out, expected.out, rtol=1e-5, atol=1e-5, err_msg=f"m={m}")


class ProductRunner(Compilable):
    def __init__(self, rows, depth, columns):
        rng = np.random.default_rng(0)
        self.a, self.b, self.bias, self.out = (
            rng.normal(size=size).astype(np.float32)
            for size in (rows * depth, depth * columns, columns, rows * columns)
        )
        self.panel = np.zeros(matrices.PANEL_SIZE, np.float32)

    def run(self, rows, depth, columns):
        shape, bias = (rows, depth, columns), (self.bias, 0, 0)
        matrices.multiply_matrices(self.out, 0, self.a, (1, rows), self.b, 0, shape, bias, self.panel)
        return 0


@pytest.mark.parametrize(
    "shape", [(16, 256, 128), (17, 257, 131), (3, 700, 70), (33, 520, 300), (40, 600, 5)]
)
def test_product_in_several_packed_panels_matches_numpy(shape):
    runner, (rows, depth, columns) = ProductRunner(*shape), shape
    Program(runner).run(*shape)
    expected = runner.a.reshape(depth, rows).T.astype(float) @ runner.b.reshape(depth, columns) + runner.bias
    np.testing.assert_allclose(runner.out.reshape(rows, columns), expected, atol=2e-4)


@pytest.mark.parametrize("n", [2, 10, 64])
@pytest.mark.parametrize("scale", [1e-3, 1, 10, 30, 1e4])
def test_softmax_and_tanh_match_float64(scale, n):
    runner = KernelRunner(scale)
    Program(runner).run(1, n)
    logits = runner.a[1 : n + 1].astype(float)
    differences = logits - logits.max()
    expected = np.exp(differences) / np.exp(differences).sum()
    # Rounding a difference d to float32 changes e^d by up to |d| · 2⁻²⁴, whether or not the kernel does so.
    tolerance = expected * (1e-6 + abs(differences) * 2.0**-24) + 1e-37
    np.testing.assert_array_less(abs(runner.out[4, 1 : n + 1] - expected), tolerance)
    np.testing.assert_allclose(runner.out[6, :n], np.tanh(runner.a[:n].astype(float)), atol=3e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_are_all_finite_detects_value_within_size(value):
    runner = KernelRunner()
    runner.b[6] = value
    assert Program(runner).run(1, 6)
    assert not Program(runner).run(1, 7)
