import numpy as np
import pytest

from pg_agents.jit.program import Program
from pg_envs.compilable import Compilable


class Sampler(Compilable):
    def __init__(self, bit_generator):
        self.rng = np.random.Generator(bit_generator(5))
        self.samples = np.zeros((20_000, 7))

    def run(self):
        for row in self.samples:
            row[0], row[1] = self.rng.random(), self.rng.standard_normal()
            row[2:4] = self.rng.standard_normal(2)
            row[4:5] = self.rng.random(size=1)
            row[5], row[6] = self.rng.random(dtype=np.float32), self.rng.uniform(0.0, 1.0)


@pytest.mark.parametrize("bit_generator", [np.random.PCG64, np.random.SFC64])
def test_compiled_samples_match_numpy(bit_generator):
    compiled, plain = Sampler(bit_generator), Sampler(bit_generator)
    Program(compiled).run()
    plain.run()
    assert abs(plain.samples[:, 1]).max() > 3.66  # the ziggurat's tail was reached
    np.testing.assert_allclose(compiled.samples, plain.samples, rtol=1e-15)
    np.testing.assert_equal(compiled.rng.bit_generator.state, plain.rng.bit_generator.state)
