"""Compiled methods leave the same attributes and generator state as the same methods in plain Python."""

import copy
import enum
import math
import re
import textwrap

import numpy as np
import pytest
from gymnasium import spaces

from pg_agents.jit.program import CompileError, Program
from pg_envs.compilable import Compilable


class Phase(enum.Enum):
    SEARCH = 1


GLOBALS = {
    "np": np,
    "math": math,
    "spaces": spaces,
    "Phase": Phase,
    "MOVES": {0: (0, 1), 2: (-1, 0)},
    "REWARDS": [0, 0.5],
}


class Base(Compilable):
    costs = [1, 2.5]  # noqa: RUF012

    def get_bonus(self):
        return 7


def create_object(initializer, body, bit_generator=np.random.PCG64):
    """Return an object whose `run(step)` method is `body`, which starts at line 3 of user_env.py."""
    source = "class Env(Base):\n def run(self, step):\n" + textwrap.indent(
        textwrap.dedent(body).strip(), "  "
    )
    source += "\n @property\n def doubled(self): return 2 * self.value"
    namespace = {**GLOBALS, "__name__": "user_env", "Base": Base}
    exec(compile(source, "user_env.py", "exec"), namespace)
    instance = namespace["Env"]()
    instance.rng = np.random.Generator(bit_generator(3))
    exec(textwrap.dedent(initializer), {**namespace, "self": instance})
    return instance


def assert_matches_python(instance, step_count=6):
    expected, program = copy.deepcopy(instance), Program(instance)
    for step in range(step_count):
        np.testing.assert_equal(program.run(step), expected.run(step))
        for name, value in vars(expected).items():
            actual = getattr(instance, name)
            if name == "rng":
                actual, value = actual.bit_generator.state, value.bit_generator.state
            elif isinstance(value, list | tuple | np.ndarray):
                assert (type(actual), getattr(actual, "dtype", None)) == (
                    type(value),
                    getattr(value, "dtype", None),
                )
            np.testing.assert_equal(actual, value, err_msg=name)


CASES = {
    "lists": (
        "self.position, self.history, self.moves, self.deck = [0, 0.5], [], [(0, 1), (1, 0)], [1, 2, 3, 4]",
        """
        self.position[0] += self.moves[step % 2][1] / 4
        self.history.append(step)
        if step == 3:
            self.history = []
            self.position = [0, 0]
            self.deck = [9, 8, 7] + self.deck
        self.rng.shuffle(self.deck)
        return self.deck.pop(), (1, 0) in self.moves, len(self.history)
        """,
    ),
    "aliased_lists": (
        "self.grid = [[0] * 2] * 2 + [[5, 6]]; self.row = self.other = [1, 2]",
        """
        self.row[0] += 10
        self.grid[0][1] += 1
        self.other, self.row = self.row, self.grid[step % 3]
        return self.grid[1][1]
        """,
    ),
    "tuples_and_strings": (
        "self.cell, self.goal, self.limits = (0, 0), (2, 4), (1, 0.5)\n"
        "self.mode, self.rows = 'a', ['.#', '#.']",
        """
        self.cell = (self.cell[0] + 1, 2 * step + 2)
        self.limits = (step, step)
        self.mode = "b" if self.mode == "a" else "a"
        return self.cell == self.goal, self.rows[0][step % 2] == "#"
        """,
    ),
    "rebound_arrays": (
        "self.position, self.previous, self.start = np.zeros(2), np.zeros(2), np.ones(2)",
        """
        self.previous = self.position
        if step % 3 == 0:
            self.position = self.start
        elif step == 4:
            self.position = self.rng.normal(size=3)
        else:
            self.position = self.position + 0.1
        self.position *= 1.5
        """,
    ),
    "float32_promotion": (
        "self.state, self.dt, self.gain = np.float32([0.3, 1.7]), 0.1, np.float64(0.7)",
        """
        self.state = 0.9 * self.state + self.dt * math.pi * self.state / 3 + self.rng.normal()
        return self.state[0] * 0.1, self.state[0] * self.gain, float(self.state[0]) * float(self.state[1])
        """,
    ),
    "constants": (
        """
        self.directions, self.walls = {0: np.array([1, 0]), 1: np.array([0, -1])}, {(0, 1), (2, 2)}
        self.config, self.noise, self.phase, self.value = {"size": 3, "rate": 0.5}, None, Phase.SEARCH, 4
        """,
        """
        total = self.directions[step % 2][1] + self.config["size"] * self.config["rate"] + self.doubled
        if self.noise is not None:
            total += self.noise
        total += MOVES.get(step, (5, 5))[0] + REWARDS[step % 2] + self.costs[step % 2] + Base.get_bonus(self)
        return total, (step, 2) in self.walls, step in MOVES, self.phase == Phase.SEARCH
        """,
    ),
    "clip": (
        "self.values = np.float32([0.1, 3.0, -2.0])",
        """
        clipped = np.clip(self.values[step % 3], -1.0, 0.3), np.clip(self.values, -1.0, 1.0)
        return clipped, self.values[np.clip(step - 2, 0, 2)], np.clip(step, None, 2.5), np.clip(np.nan, 0, 1)
        """,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_method_matches_python(name):
    assert_matches_python(create_object(*CASES[name]))


@pytest.mark.parametrize(
    "draws",
    [
        "choice(5), choice(1), choice([-1, 1]), choice((0.5, 2.0)), choice(range(2, 9, 3))",
        "choice(3, p=[0.2, 0.5, 0.3]), choice(self.table), choice([(0, 1), (2, 3)])",
        "choice(4, size=(2, 3)), choice(self.table, 3, p=np.array([0.1, 0.9])), choice([4, 5], 2)",
        "choice(9, 6, replace=False), choice(20_000, 500, False), choice(4, 3, False, (0.7, 0.1, 0.1, 0.1))",
        "integers(5), integers(-3, 3, endpoint=True), integers(2**32), integers(2**40), integers(4, size=3)",
        "integers(0, 4, 2, dtype=int), integers(3, dtype=np.int8), permutation([1, 2, 3]), permutation(4)",
        "uniform(), uniform(-1, 2), uniform(self.table, 9.0), uniform(-0.1, 0.1, size=4)",
        "normal(), normal(1, 2.0), normal(self.table[0], self.table), normal(scale=2, size=2)",
    ],
)
def test_random_draws_match_numpy(draws):
    draws = re.sub(r"(choice|integers|permutation|uniform|normal)", r"rng.\1", draws)
    instance = create_object(
        "self.table = np.array([[1.0, 2.0], [3.0, 4.0]])", f"rng = self.rng\nreturn {draws}"
    )
    assert_matches_python(instance, step_count=30)


def test_other_bit_generator_matches_numpy():
    body = "return self.rng.choice(7), self.rng.uniform(1, 2), self.rng.normal(1, 2)"
    assert_matches_python(create_object("", body, np.random.MT19937))


def test_invalid_probabilities_raise_value_error():
    with pytest.raises(ValueError, match="sum to 1"):
        Program(create_object("", "return self.rng.choice(2, p=[0.5, 0.4])")).run(0)


def test_list_is_updated_in_place():
    instance = create_object("self.items = [1]", "self.items.append(step)")
    original = instance.items
    Program(instance).run(5)
    assert instance.items is original
    assert original == [1, 5]


def test_python_assignment_of_other_type_makes_program_stale():
    instance = create_object("self.items = [1]", "return self.items[0]")
    program = Program(instance)
    instance.items = [2, 3]
    assert program.is_current()
    assert program.run(0) == 2
    instance.items = [0.5]
    assert not program.is_current()


@pytest.mark.parametrize(
    ("initializer", "body", "advice"),
    [
        ("self.value = [0, 0]", "self.value[0] += 0.5", "write 0.0, not 0"),
        ("self.value = [0, 0]", "self.value.append(0.5)", "write 0.0, not 0"),
        ("self.value = []", "self.value.append((1, 2))", "an empty list holds floats"),
        ("self.value = (0, 0)", "self.value = (0.5, 1)", "write 0.0, not 0"),
        ("self.value = np.array([0])", "self.value = self.value + 0.5", "write 0.0, not 0"),
        ("self.value = np.zeros(1)", "self.value = np.zeros((1, 1))", "one type in every method"),
        ("self.value = False", "self.value += 2", "one type in every method"),
        ("self.value = None", "self.value = 1.0", "set it to a number"),
        ("self.value = {0: 1}", "self.value[0] = 2", "read-only"),
        ("self.value = {0}", "self.value.add(2)", "read-only"),
        ("", "REWARDS[0] = 1", "read-only"),
        ("self.value = spaces.Discrete(2)", "return self.value.n", "copy the values"),
        ("", "return super().get_bonus()", r"write BaseClass.get_bonus\(self"),
        ("", "return sum(i for i in range(step))", "list comprehension"),
        ("", "global REWARDS; REWARDS = 1", "keep it in an attribute"),
        ("", "return tuple(np.zeros(2))", "list the items"),
        ("", "return np.pad(np.zeros(1), 1)", "functions that Numba supports"),
    ],
)
def test_unsupported_code_reports_line_and_alternative(initializer, body, advice):
    with pytest.raises(CompileError, match=rf"{advice}.*\(user_env.py, line 3\)") as caught:
        Program(create_object(initializer, body))
    assert len(str(caught.value)) < 300
