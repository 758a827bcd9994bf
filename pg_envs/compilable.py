"""Plain Python that also compiles. Nothing here loads Numba; `pg_agents.jit` is the compiler."""

from collections.abc import Callable


class NotCompilableError(Exception):
    """A component cannot run as compiled code, so training falls back to a slower mode.

    Each of `reasons` is a clause that names one unsupported feature.
    """

    def __init__(self, *reasons: str) -> None:
        super().__init__(*reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        return "; ".join(self.reasons)


class Compilable:
    """An object whose methods run as plain Python and also compile with Numba.

    Compiled methods see the attributes that are numbers, booleans, C-contiguous arrays, NumPy
    generators, functions, other `Compilable` objects or lists of objects with one type. They may assign
    to numbers and booleans, change arrays in place, and call plain functions, which are compiled with them.
    """

    # Arrays that compiled code reaches by no other name. Small ones may then be held in registers, with
    # their shapes compiled in.
    _arrays_in_registers: tuple[str, ...] = ()


class ConstantInt(int):
    """An attribute that is compiled in as a constant: faster code, but a new compile for each value."""


def specialize_size(size: int) -> int:
    """Make `size` a compile-time constant if it is small enough for loop overhead to matter."""
    return ConstantInt(size) if size <= 16 else size


def compiled_as[Function: Callable](body: Callable) -> Callable[[Function], Function]:
    """Compile `body` in place of the decorated function, which is a NumPy call that would allocate."""

    def decorate(function: Function) -> Function:
        function.compiled_body = body  # type: ignore[attr-defined]
        return function

    return decorate


def not_inlined[Function: Callable](function: Function) -> Function:
    """Compile a long function once, and not into each of its callers."""
    function.not_inlined = True  # type: ignore[attr-defined]
    return function


def allocates[Function: Callable](function: Function) -> Function:
    """Compile a package function with reference counting, so that it can create and free arrays."""
    function.allocates = True  # type: ignore[attr-defined]
    return function
