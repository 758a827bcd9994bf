import inspect
import threading

import numpy as np
import pytest

from pg_agents.jit.program import CompileError, Program
from pg_envs.compilable import Compilable, NotCompilableError


class Counter(Compilable):
    def __init__(self):
        self.count = 0


class AliasedCounters(Compilable):
    def __init__(self, other_count):
        self.first = self.second = Counter()
        self.counters = [self.first, *(Counter() for _ in range(other_count))]
        self.log = np.zeros(3)

    def run(self, index):
        self.first.count += 1
        self.second.count *= 10
        self.counters[0].count += 2
        self.log[index] = self.first.count


@pytest.mark.parametrize("other_count", [0, 2])
def test_aliased_object_is_shared_and_written_back_after_error(other_count):
    root = AliasedCounters(other_count)
    program = Program(root)
    program.run(-1)
    assert root.log.tolist() == [0, 0, 12]
    with pytest.raises(IndexError):
        program.run(3)
    assert root.first.count == 132


def test_classes_with_equal_names_do_not_share_code():
    def create_root(result):
        class Root(Compilable):
            def run(self):
                return result

        return Root()

    assert [Program(create_root(result)).run() for result in (1, 2)] == [1, 2]


def test_replaced_array_makes_program_stale():
    root = AliasedCounters(0)
    program = Program(root)
    root.log[0] = root.first.count = 1
    assert program.is_current()
    root.log = np.zeros(3)
    assert not program.is_current()


def test_list_of_different_classes_raises_compile_error():
    root = AliasedCounters(0)
    root.counters.append(AliasedCounters(0))
    with pytest.raises(CompileError, match="differ in class") as caught:
        Program(root)
    assert isinstance(caught.value, NotCompilableError)


def test_reference_cycle_raises_compile_error():
    root = AliasedCounters(0)
    root.first.parent = root
    with pytest.raises(CompileError, match="cycle"):
        Program(root)


class FunctionCaller(Compilable):
    def __init__(self, function):
        self.function = function

    def run(self, value):
        return self.function(value)


def create_scaler(factor):
    return lambda value: factor * value


@pytest.mark.parametrize(
    ("function", "expected"), [(create_scaler(2), -6), (create_scaler(5), -15), (abs, 3), (np.sign, -1)]
)
def test_function_attribute_is_compiled(function, expected):
    assert Program(FunctionCaller(function)).run(-3) == expected


def call_unsupported_function(value):
    return value.unknown_method()  # the reported line


def test_error_in_nested_function_names_its_line():
    lines, first_line = inspect.getsourcelines(call_unsupported_function)
    with pytest.raises(
        CompileError, match=rf"unknown_method.*test_program\.py, line {first_line + len(lines) - 1}\)"
    ):
        Program(FunctionCaller(lambda value: call_unsupported_function(value)))


class Handshake(Compilable):
    """`run` sets flag 0, and then polls flag 1 for at most `poll_count` iterations."""

    def __init__(self):
        self.flags = np.zeros(2, np.int64)

    def run(self, poll_count):
        self.flags[0] = 1
        for _ in range(poll_count):  # noqa: SIM110  (Numba does not compile generator expressions)
            if self.flags.copy()[1]:  # the allocation prevents LLVM from hoisting the load
                return True
        return False


def test_nogil_program_lets_python_thread_run():
    root = Handshake()
    program, results = Program(root, nogil=True), []
    thread = threading.Thread(target=lambda: results.append(program.run(10**8)))
    thread.start()
    while not root.flags[0]:
        thread.join(0.001)
    root.flags[1] = 1
    thread.join()
    assert results == [True]
