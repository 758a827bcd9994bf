"""Runs the methods of a `Compilable` object graph as machine code."""

import gc
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numba
from numba.core import event

from pg_agents.jit.buffer import StructBuffer
from pg_agents.jit.cache_key import CacheKey, compute_cache_key
from pg_agents.jit.diagnostics import CompileError
from pg_agents.jit.entry_point import EntryPoint, compile_entry_point
from pg_agents.jit.schema import StructSchema
from pg_agents.jit.struct_types import StructType

__all__ = ["CompileError", "Program"]


class Program:
    """Calls `root.run(*integers)`.

    Compiled code shares the graph's arrays and generators with Python, but works on a copy of other values.
    `run` copies them in and out. For calls too frequent for that, `push` once, `call` repeatedly, and `pull`.
    After an array, a generator or a child is replaced, `is_current` returns False: create a new Program.

    Args:
        root: A `Compilable` object with a `run` method.
        compile: If False, or under NUMBA_DISABLE_JIT, `root.run` is called as plain Python.
        nogil: Release the GIL during compiled calls. Each thread needs its own Program, and threads may
            share only arrays that are not listed in `_arrays_in_registers`.

    Raises:
        CompileError: If a method that `run` reaches does not compile.
    """

    is_enabled = not numba.config.DISABLE_JIT

    def __init__(self, root: Any, compile: bool = True, nogil: bool = False) -> None:
        self.root = root
        self._buffer = None
        if compile and self.is_enabled:
            self._buffer = buffer = StructBuffer(root)
            self._code_keys = _compute_code_keys(buffer.schema, buffer.constants)
            self._entry_point = _get_entry_point(buffer.schema, buffer.constants, self._code_keys, nogil)

    def run(self, *arguments: int) -> Any:
        self.push()
        try:
            return self.call(*arguments)
        finally:
            self.pull()

    def call(self, *arguments: int) -> Any:
        if self._buffer is None:
            return self.root.run(*arguments)
        return self._entry_point(self._buffer.address, arguments)

    def is_current(self) -> bool:
        return self._buffer is None or self._buffer.is_current()

    def is_code_current(self) -> bool:
        """Return False if a constant or a helper function that user code reads has changed."""
        buffer = self._buffer
        return buffer is None or _compute_code_keys(buffer.schema, buffer.constants) == self._code_keys

    def push(self) -> None:
        if self._buffer is not None:
            self._buffer.push()

    def pull(self) -> None:
        if self._buffer is not None:
            self._buffer.pull()


def _compute_code_keys(schema: StructSchema, constants: Sequence) -> tuple[CacheKey, ...]:
    # User code is fingerprinted each time, because a notebook can change a constant or a helper function.
    return tuple(map(compute_cache_key, (*schema.user_classes, *constants)))


def _get_entry_point(
    schema: StructSchema, constants: Sequence, code_keys: tuple[CacheKey, ...], nogil: bool
) -> EntryPoint:
    key = nogil, *code_keys
    outcomes = _get_outcomes(schema)
    if key not in outcomes:
        outcomes[key] = _compile_once(schema.create_root_type(constants), not code_keys, nogil)
    outcome = outcomes[key]
    if isinstance(outcome, CompileError):
        raise CompileError(*outcome.reasons)
    return outcome


@lru_cache(maxsize=256)
def _get_outcomes(schema: StructSchema) -> dict[tuple, EntryPoint | CompileError]:
    return {}


@cache
def _compile_once(root: StructType, is_package_code: bool, nogil: bool) -> EntryPoint | CompileError:
    # Compiling allocates millions of long-lived objects, and collections would take a tenth of its time.
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        with event.install_listener("numba:compile", _CompileNotifier()):
            return compile_entry_point(root, is_package_code, nogil)
    except CompileError as error:
        return CompileError(*error.reasons)  # without the frames, which reference the model
    finally:
        if was_gc_enabled:
            gc.enable()


class _CompileNotifier(event.Listener):
    """Prints one message in each process. Numba sends the event only after a miss in the disk cache."""

    has_notified = False

    def on_start(self, event: event.Event) -> None:
        if not self.has_notified:
            _CompileNotifier.has_notified = True
            print("pg-agents: compiling for a few seconds; later runs use the cache.", file=sys.stderr)

    def on_end(self, event: event.Event) -> None:
        pass
