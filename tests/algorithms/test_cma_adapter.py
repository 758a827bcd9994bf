"""The adapter's use of private attributes, against the public interface of the installed `cmaes`."""

import cmaes
import numpy as np
import pytest

from pg_agents.algorithms.cma_adapter import MAX_FULL_COVARIANCE_DIMENSION, CMAOptimizer

DIMENSIONS = [3, MAX_FULL_COVARIANCE_DIMENSION + 1]


def run_generations(optimizer, rng, count, reference=None):
    for _ in range(count):
        samples = optimizer.sample_population(rng)
        scores = -np.square(samples[:, 0] - 3 * samples[:, 1] - 1)
        optimizer.update_distribution(samples, scores)
        if reference is not None:
            reference.tell(list(zip(samples, -scores, strict=True)))


@pytest.mark.parametrize(
    ("dimension", "reference_class"), list(zip(DIMENSIONS, [cmaes.CMA, cmaes.SepCMA], strict=True))
)
def test_samples_match_library_distribution(dimension, reference_class):
    optimizer = CMAOptimizer(np.zeros(dimension), 0.5, 20)
    reference = reference_class(np.zeros(dimension), 0.5, population_size=20, seed=0)
    rng = np.random.default_rng(0)
    run_generations(optimizer, rng, 10, reference)
    expected = np.array([reference.ask()[:3] for _ in range(4000)])
    actual = np.concatenate([optimizer.sample_population(rng)[:, :3] for _ in range(200)])
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(expected.T)))
    whitened = (actual - expected.mean(axis=0)) @ whitening.T
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.12)  # each bound is about 4 standard errors
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.15)


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_restored_run_continues_identically(dimension):
    original, restored = (CMAOptimizer(np.zeros(dimension), 0.5, 8) for _ in range(2))
    run_generations(original, np.random.default_rng(0), 5)
    restored.sample_population(np.random.default_rng(0))  # caches a decomposition that must be discarded
    restored.set_state(original.get_state())
    for optimizer in (original, restored):
        run_generations(optimizer, np.random.default_rng(1), 5)
    np.testing.assert_equal(restored.get_state(), original.get_state())
    assert restored.generation == 10
