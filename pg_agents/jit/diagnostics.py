"""Turns Numba's error reports into one line that gives the cause and its location in the user's code."""

import inspect
import linecache
import re
from collections.abc import Iterable
from types import FunctionType

from numba import types
from numba.core import errors, ir

from pg_agents.jit.sources import is_package_code
from pg_envs.compilable import NotCompilableError

# Numba embeds an error's text in a report for each caller. These delimiters make it recoverable.
_LOCATED_CAUSE = re.compile("«(.*?)»")
_EXPLAINED_CAUSE = re.compile("‹(.*?)›")
_REPORT_HEADERS = ("Failed in nopython", "Resolution failure", "During:", "Pass ", "Internal error")

# A pattern of Numba's message, and the form to write instead. The first match applies.
_SUGGESTIONS = (
    (
        r"readonly|setitem.*(Tuple|read-only dict)|attribute '\w+' of type (UniTuple|Tuple|read-only)",
        "constants, dicts and sets are read-only, "
        "so keep mutable state in an attribute that is an array or a list of numbers",
    ),
    (
        r"Cannot (unify|cast) list|Invalid use of .*list\.(append|insert|extend)",
        "the items of a list must have one type, and an empty list holds floats, "
        "so start it with an item or use an array",
    ),
    (r"Cannot unify|Can't unify", "give the variable or the return value one type on every path"),
    (r"tuple\(", "list the items, as in (values[0], values[1])"),
    (r"attribute 'tolist'", "write list(array)"),
    (r"attribute 'clip'", "write np.clip(value, low, high)"),
    (r"Untyped global name", "pass its numbers or arrays to __init__, and store them in attributes"),
)
_DEFAULT_SUGGESTION = "write it with loops over numbers and the NumPy functions that Numba supports"


class CompileError(NotCompilableError, TypeError):
    """Numba cannot compile a method. The reason gives the cause, the file and the line."""


def locate_error(error: Exception, function: FunctionType) -> str:
    """Return the message for an error in compiling a user's function, unless a callee has located it."""
    if match := _LOCATED_CAUSE.search(str(error)):
        return match[0]
    code, location = function.__code__, getattr(error, "loc", None)
    is_inside = location is not None and location.filename == code.co_filename
    line = location.line if is_inside else code.co_firstlineno  # type: ignore[union-attr]
    return f"«{_explain_error(str(error))} ({code.co_filename}, line {line})»"


def create_explained_error(message: str, location: ir.Loc | None = None) -> errors.TypingError:
    """Return an error whose `message` already gives the form to write instead."""
    return errors.TypingError(f"‹{message}›", location)


def describe_invisible_attribute(cls: type, name: str) -> str:
    return (
        f"{cls.__name__}.{name} is not a number, an array, a list, a tuple or a Compilable object: "
        "in __init__, copy the values that you need to attributes of those types"
    )


def describe_read_only_attribute(name: str) -> str:
    return (
        f"{name} cannot be assigned: in __init__, set it to a number, a string, an array, or a list or a "
        "tuple of numbers, and assign it in a method of its own class"
    )


def describe_bad_assignment(name: str, source: types.Type, target: types.Type) -> str:
    source = types.unliteral(source)
    if "float" in str(source) and "float" not in str(target):
        return f"{name} is assigned a float, so it must start as one: write 0.0, not 0"
    return f"{name} starts as {target} and is assigned {source}: give it one type in every method"


def create_compile_error(error: Exception, classes: Iterable[type]) -> CompileError:
    """Summarize an error from the entry point of a program whose objects have `classes`."""
    report = str(error)
    if match := _LOCATED_CAUSE.search(report):
        return CompileError(match[1])
    # Package code failed to compile. If it was calling a user's method, that method has the wrong signature.
    locations = re.findall(r'File "([^"]+)", line (\d+)', report)
    methods = [
        (name, method)
        for cls in classes
        for name, method in inspect.getmembers_static(cls, inspect.isfunction)
        if not is_package_code(method) and not name.startswith("__")
    ]
    called_methods = (
        method
        for path, line in locations
        for name, method in methods
        if f".{name}(" in linecache.getline(path, int(line))
    )
    if method := next(called_methods, methods[0][1] if methods else None):
        locations.insert(0, (method.__code__.co_filename, method.__code__.co_firstlineno))
    suffix = " ({}, line {})".format(*locations[0]) if locations else ""
    explained = _EXPLAINED_CAUSE.search(report)
    advice = (
        ": give the method the parameters and the return type of the one that it overrides" if method else ""
    )
    return CompileError((explained[1] if explained else _extract_cause(report) + advice) + suffix)


def _explain_error(report: str) -> str:
    if match := _EXPLAINED_CAUSE.search(report):
        return match[1]
    cause = _extract_cause(report).rstrip(".")
    suggestions = (suggestion for pattern, suggestion in _SUGGESTIONS if re.search(pattern, cause))
    return f"{cause}: {next(suggestions, _DEFAULT_SUGGESTION)}"


def _extract_cause(report: str) -> str:
    lines = [line.strip(" -") for line in re.sub(r"\x1b\[[0-9;]*m", "", report).splitlines()]
    cause = next((line for line in lines if line and not line.startswith(_REPORT_HEADERS)), "")
    signature = next((line for line in lines if line.startswith(">>>")), "") if cause.endswith(":") else ""
    if cause.startswith("No implementation of function"):
        cause = "Numba does not support"
    return cause + signature.removeprefix(">>>")
