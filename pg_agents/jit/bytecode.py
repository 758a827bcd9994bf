"""Static analysis of a function: its instructions, and the outside values that they reference."""

import dis
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FunctionType, LazyImportType
from typing import Any, NamedTuple

# The attribute accesses that follow a variable. `config.ppo.RATE` is the path ("ppo", "RATE") of `config`.
type AttributePaths = frozenset[tuple[str, ...]]

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CLASS_METADATA = ("__firstlineno__", "__qualname__", "__doc__")


class CodeSummary(NamedTuple):
    """Facts about a code object and those nested in it. Line numbers and annotations are excluded."""

    digest: str
    global_paths: dict[str, AttributePaths]
    closure_paths: dict[str, AttributePaths]
    imports: frozenset[tuple[str, tuple[str, ...]]]  # module name (relative or absolute), `from` names
    loaded_attributes: frozenset[str]
    stored_attributes: frozenset[str]
    strings: frozenset[str]


@lru_cache(maxsize=4096)
def summarize_code(code: CodeType) -> CodeSummary:
    global_paths: dict[str, AttributePaths] = {}
    closure_paths: dict[str, AttributePaths] = {}
    imports: set[tuple[str, tuple[str, ...]]] = set()
    loaded, stored, strings = set[str](), set[str](), set[str]()
    parameter_count = code.co_argcount + code.co_kwonlyargcount
    parts: list[Any] = [code.co_varnames[:parameter_count], code.co_argcount, code.co_exceptiontable]
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        opname, argument = instruction.opname, instruction.argval
        if opname == "STORE_NAME" and argument in _CLASS_METADATA:
            parts[-1] = None
        elif isinstance(argument, CodeType):
            if argument.co_name == "__annotate__":
                continue
            nested = summarize_code(argument)
            argument = nested.digest
            _add_paths(global_paths, nested.global_paths.items())
            _add_paths(closure_paths, nested.closure_paths.items())
            imports |= nested.imports
            loaded |= nested.loaded_attributes
            stored |= nested.stored_attributes
            strings |= nested.strings
        elif opname in _GLOBAL_LOADS or opname == "LOAD_DEREF":
            accesses = takewhile(lambda each: each.opname == "LOAD_ATTR", instructions[index + 1 :])
            paths = frozenset([tuple(each.argval for each in accesses)])
            _add_paths(closure_paths if opname == "LOAD_DEREF" else global_paths, [(argument, paths)])
        elif opname == "IMPORT_NAME":
            level, from_names = (each.argval for each in instructions[index - 2 : index])
            imports.add(("." * level + argument, from_names or ()))
        elif opname == "LOAD_ATTR":
            loaded.add(argument)
        elif opname == "STORE_ATTR":
            stored.add(argument)
        elif opname == "LOAD_CONST" and isinstance(argument, str):
            strings.add(argument)
        # The iteration order of a frozenset depends on PYTHONHASHSEED.
        parts.append((opname, sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument))
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return CodeSummary(
        digest, global_paths, closure_paths, frozenset(imports), *map(frozenset, (loaded, stored, strings))
    )


def _add_paths(target: dict[str, AttributePaths], items: Iterable[tuple[str, AttributePaths]]) -> None:
    for name, paths in items:
        target[name] = target.get(name, frozenset()) | paths


def split_paths(paths: AttributePaths) -> dict[str, AttributePaths]:
    """Group the non-empty paths by their first attribute name, in sorted order."""
    groups: dict[str, AttributePaths] = {}
    _add_paths(groups, ((path[0], frozenset([path[1:]])) for path in sorted(paths) if path))
    return groups


def get_global_values(function: FunctionType) -> dict[str, Any]:
    """Return the module-level variables that `function` loads. Builtins are excluded."""
    names = summarize_code(function.__code__).global_paths
    return resolve_lazy_imports(
        {name: function.__globals__[name] for name in names if name in function.__globals__}
    )


def get_closure_values(function: FunctionType) -> dict[str, Any]:
    """Return the value of each free variable, or None for one that is not assigned yet."""
    values = dict.fromkeys(function.__code__.co_freevars)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def resolve_lazy_imports(namespace: dict[str, Any]) -> dict[str, Any]:
    """Replace each `lazy import` proxy with its target, and omit those that cannot be imported."""
    resolved = {}
    for name, value in namespace.items():
        with suppress(ImportError):
            resolved[name] = value.resolve() if isinstance(value, LazyImportType) else value
    return resolved
