"""Proves from its bytecode that a callback cannot reach the model's policy, settings or envs.

Checking those for changes after each call takes longer than a cheap env's step. The analysis is an allowlist,
so any construct that it does not know counts as access.
"""

import dis
import math
import time
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

_SAFE_FIELDS = {
    "model": {"num_timesteps", "num_episodes", "n_envs", "ep_info_buffer", "ep_success_buffer", "logger"},
    "locals": {"actions", "clipped_actions", "new_obs", "rewards", "dones", "infos", "total_timesteps"},
}
_UNSAFE_ATTRIBUTES = {"training_env", "globals", "parent"}
_IGNORED_MEMBERS = ("__init__", "__annotate_func__", "_abc_impl")  # training calls none of them
_SAFE_MODULES = (np, math, time)
_SAFE_BUILTINS = frozenset(
    {"abs", "all", "any", "bool", "dict", "enumerate", "float", "int", "len", "list", "max", "min", "print"}
    | {"range", "round", "sorted", "str", "sum", "tuple", "zip"}
)
_SCALAR_TYPES = (bool, int, float, str, type(None), np.number, np.bool_)


def is_isolated(callback: BaseCallback) -> bool:
    """Whether the callback handles only its own data, the step's arrays, counters and the logger."""
    classes = [cls for cls in type(callback).__mro__ if cls not in BaseCallback.__mro__]
    members = [
        member
        for cls in classes
        for name, member in vars(cls).items()
        if name not in _IGNORED_MEMBERS and (callable(member) or not name.startswith("__"))
    ]
    values = [
        value
        for name, value in vars(callback).items()
        if name not in _SAFE_FIELDS.keys() | _UNSAFE_ATTRIBUTES
    ]
    return all(map(_is_plain_data, values)) and all(
        _is_isolated_function(member) if isinstance(member, FunctionType) else _is_plain_data(member)
        for member in members
    )


def _is_isolated_function(function: FunctionType) -> bool:
    if function.__closure__ or (global_names := _find_global_names(function.__code__)) is None:
        return False
    values = [function.__defaults__, function.__kwdefaults__]
    for name in global_names:
        if name in function.__globals__:
            values.append(function.__globals__[name])
        elif name not in _SAFE_BUILTINS:
            return False
    return all(any(value is module for module in _SAFE_MODULES) or _is_plain_data(value) for value in values)


def _is_plain_data(value: Any, max_depth: int = 3) -> bool:
    if type(value) in (list, tuple, set, deque, dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return max_depth > 0 and all(_is_plain_data(item, max_depth - 1) for item in items)
    if type(value) is np.ndarray:  # a view could be one of the weights
        return value.flags.owndata and not value.dtype.hasobject
    return isinstance(value, _SCALAR_TYPES)


@lru_cache(maxsize=256)
def _find_global_names(code: CodeType) -> frozenset[str] | None:
    """The globals that `code` reads, or None if it has an instruction that could reach the model."""
    instructions, names = [*_iterate_instructions(code)], set()
    for index, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if operation == "IMPORT_NAME":
            return None
        if operation == "LOAD_GLOBAL":
            names.add(name)
        elif operation == "LOAD_ATTR" and name in _SAFE_FIELDS:
            if _get_field_name(name, instructions[index + 1 : index + 3]) not in _SAFE_FIELDS[name]:
                return None
        elif operation == "LOAD_ATTR" and (name in _UNSAFE_ATTRIBUTES or name.startswith("__")):
            return None
    return frozenset(names)


def _get_field_name(owner: str, instructions: list[dis.Instruction]) -> object:
    """The field that the next instructions read: `model.name`, `locals["name"]` or `locals.get("name")`."""
    match owner, [(each.opname, each.argval, each.argrepr) for each in instructions]:
        case "model", [("LOAD_ATTR", name, _), *_]:
            return name
        case "locals", [("LOAD_CONST", name, _), ("BINARY_OP", _, "[]")]:
            return name
        case "locals", [("LOAD_ATTR", "get", _), ("LOAD_CONST", name, _)]:
            return name
    return None


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)
