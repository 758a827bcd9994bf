"""Describes a value as text that is equal in every process and changes when its behaviour changes.

Library code is identified by name. User code is identified by its instructions and by the values that
they reference, so editing a function changes the text and moving it does not. Results directories store
this text, and `cache_key.py` derives the compile cache's keys from it.
"""

import copyreg
import hashlib
import io
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from importlib import import_module
from importlib.util import resolve_name
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import ReferenceType

import numpy as np

from pg_agents.jit.bytecode import (
    AttributePaths,
    get_closure_values,
    get_global_values,
    resolve_lazy_imports,
    split_paths,
    summarize_code,
)
from pg_agents.jit.sources import get_module_name, get_package_name, is_library_module

_MAX_TEXT_LENGTH = 600
_MAX_DEPTH = 30
_MAX_DEFERRED_COUNT = 10_000
_ANY_ATTRIBUTE: AttributePaths = frozenset([()])
# Code that uses these can reach values that its bytecode does not name.
_DYNAMIC_LOOKUPS = frozenset({"__import__", "eval", "exec", "globals", "import_module"})
_STATELESS_TYPES = (io.IOBase, threading.Lock, type(threading.RLock()))
_BUILTIN_TYPES = (int, float, complex, str, bytes, list, tuple, set, frozenset, dict, partial, np.ndarray)
# Format 1 results store the unqualified names of SB3's classes, so our classes of those names are qualified.
_SB3_ALGORITHM_NAMES = ("A2C", "DDPG", "DQN", "PPO", "SAC", "TD3")


class FingerprintError(ValueError):
    """A value's behaviour depends on state that its description cannot include."""


def describe_value(value: object) -> str:
    """Return the text that identifies `value`. Raises `FingerprintError` if there is none."""
    return _SettingsDescriber().describe(value)


def compute_digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:12]


class Describer:
    """Describes a value and everything reachable from it. An instance serves one traversal."""

    def __init__(self) -> None:
        # Each entry holds a reference to its object, so that no other object reuses the id.
        self._visited: dict[int, tuple[object, str]] = {}
        self._depth = 0
        self._deferred: list[object] = []

    def describe(self, value: object) -> str:
        if id(value) in self._visited:
            return self._visited[id(value)][1]
        if self._depth == _MAX_DEPTH:  # the outermost call describes it, which bounds the recursion
            self._deferred.append(value)
            self._visited[id(value)] = value, f"@{len(self._deferred)}"
            return self._visited[id(value)][1]
        self._visited[id(value)] = value, "..."  # the text of a cyclic reference
        self._depth += 1
        text = self._describe_new(value)
        if self._depth == 1:
            for index, item in enumerate(self._deferred):
                if index == _MAX_DEFERRED_COUNT:
                    raise FingerprintError("a value is nested too deeply to be fingerprinted")
                text += self._describe_new(item)
            self._deferred.clear()
        self._depth -= 1
        if len(text) > _MAX_TEXT_LENGTH:
            text = f"{text[: _MAX_TEXT_LENGTH // 2]}... #{compute_digest(text)}"
        self._visited[id(value)] = value, text
        return text

    def is_library(self, value: object) -> bool:
        """Whether a module, class or function is identified by name."""
        return is_library_module(get_module_name(value))

    def _describe_new(self, value: Any) -> str:
        match value:
            case None | bool():
                return repr(value)
            case Enum():
                return self._describe_enum(value)
            case np.generic():
                return self._describe_numpy_scalar(value)
            case FunctionType():
                return self.describe_function(value)
            case type():
                return self.describe_class(value)
            case _ if not self.is_library(type(value)):
                return self.describe_instance(value)
        return self._describe_library_instance(value)

    def _describe_library_instance(self, value: Any) -> str:
        match value:
            case PurePath():
                return str(value)
            case int() | float() | complex() | str() | bytes():
                return repr(value)
            case np.ndarray() if not value.dtype.hasobject:
                return f"array({value.shape}, {value.dtype}, #{compute_digest(value.tobytes())})"
            case list() | tuple():
                return self._describe_sequence(value)
            case set() | frozenset():
                return f"{{{', '.join(sorted(map(self.describe, value)))}}}"
            case Mapping():
                return self._describe_mapping(value)
            case partial():
                keywords = [f"{key}={self.describe(item)}" for key, item in sorted(value.keywords.items())]
                arguments = ", ".join([*map(self.describe, value.args), *keywords])
                return f"{self.describe(value.func)}({arguments})"
            case ModuleType():
                return self.describe_reference(value, _ANY_ATTRIBUTE)
            case CodeType():
                return f"#{summarize_code(value).digest}"
            case MethodType():
                return f"{self.describe(value.__self__)}.{self.describe(value.__func__)}"
            case property():
                return self.describe([value.fget, value.fset])
            case ReferenceType():
                return self.describe(value())
        return self.describe_object(value)

    def _join(self, values: Iterable[object]) -> str:
        return ", ".join(map(self.describe, values))

    def _describe_numpy_scalar(self, value: np.generic) -> str:
        return f"{value.dtype}({value.item()!r})"

    def _describe_sequence(self, value: list | tuple) -> str:
        return f"({self._join(value)})" if isinstance(value, tuple) else f"[{self._join(value)}]"

    def _describe_mapping(self, value: Mapping) -> str:
        items = ", ".join(f"{self.describe(key)}: {self.describe(item)}" for key, item in value.items())
        default = self.describe(value.default_factory) if isinstance(value, defaultdict) else ""
        return f"{{{items}}}{default}"

    def _describe_enum(self, member: Enum) -> str:
        return f"{self.describe(type(member))}.{member.name}({self.describe(member.value)})"

    def _get_library_name(self, value: Any, name: str) -> str:
        return f"{get_package_name(value)}.{name}"

    def describe_function(self, function: FunctionType) -> str:
        name, closure = function.__name__.strip("<>"), get_closure_values(function)
        closure.pop("__class__", None)
        if self.is_library(function):
            name = self._get_library_name(function, name)
            return f"<{name} {self.describe(closure)}>" if closure else f"<{name}>"
        summary = summarize_code(function.__code__)
        paths = summary.global_paths | summary.closure_paths
        references = {
            key: self.describe_reference(value, paths[key])
            for key, value in (get_global_values(function) | closure).items()
            if key in paths  # not a free variable that only an annotation uses
        }
        attributes = {key: value for key, value in vars(function).items() if key != "__signature__"}
        extras = {"defaults": function.__defaults__, "keywords": function.__kwdefaults__, "vars": attributes}
        references |= {f"<{key}>": self.describe(value) for key, value in extras.items() if value}
        references |= self.describe_runtime_lookups(function)
        return f"<{name} #{summary.digest}{''.join(f' {key}={text}' for key, text in references.items())}>"

    def describe_runtime_lookups(self, function: FunctionType) -> dict[str, str]:
        """Describe the modules that `function` imports and the environment variables that it reads."""
        summary = summarize_code(function.__code__)
        names = summary.global_paths.keys() | (summary.loaded_attributes & {"import_module"})
        if lookups := names & _DYNAMIC_LOOKUPS:
            raise FingerprintError(f"{function.__qualname__} calls {min(lookups)}(), whose result is unknown")
        texts: dict[str, str] = {}
        if (names | summary.loaded_attributes) & {"environ", "getenv"}:
            texts |= {
                f"${key}": compute_digest(os.environ[key]) for key in sorted(summary.strings & {*os.environ})
            }
        for module_name, from_names in sorted(summary.imports):
            with suppress(ImportError):
                module_name = resolve_name(module_name, function.__globals__.get("__package__"))
                if not is_library_module(module_name):
                    __import__(module_name, fromlist=from_names)  # also imports the submodules in from_names
                    paths = frozenset((name,) for name in from_names) or _ANY_ATTRIBUTE
                    text = self.describe_reference(import_module(module_name), paths)
                    texts[f"import {module_name}{from_names or ''}"] = text
        return texts

    def describe_reference(self, value: object, paths: AttributePaths) -> str:
        """Describe a variable. Of a user's module, only the attributes that start `paths` are included."""
        if not isinstance(value, ModuleType):
            return self.describe(value)
        if self.is_library(value):
            return value.__name__
        if () not in paths:
            return self.describe_attributes(value, paths)
        if id(vars(value)) not in self._visited:  # the module itself is used, so any attribute may be read
            self._visited[id(vars(value))] = value, "..."
            variables = {key: item for key, item in sorted(vars(value).items()) if not key.startswith("__")}
            self._visited[id(vars(value))] = value, self.describe(resolve_lazy_imports(variables))
        return self._visited[id(vars(value))][1]

    def describe_attributes(self, namespace: object, paths: AttributePaths) -> str:
        texts = (
            f"{name}: {self.describe_reference(getattr(namespace, name, None), remaining_paths)}"
            for name, remaining_paths in split_paths(paths).items()
        )
        return f"{{{', '.join(texts)}}}"

    def describe_class(self, cls: type) -> str:
        if self.is_library(cls):
            return self._get_library_name(cls, cls.__name__)
        members = {key: member for key, member in vars(cls).items() if _affects_behaviour(key, member)}
        if issubclass(cls, Enum):  # its `_sunder_` members include lookup tables that grow with use
            members = {key: member for key, member in members.items() if not re.fullmatch("_[^_].*_", key)}
        for key, field in vars(cls).get("__pydantic_fields__", {}).items():
            members[key] = field.default, field.default_factory
        contents = self.describe([type(cls), cls.__bases__, members])
        return f"{cls.__name__} #{compute_digest(contents)}"

    def describe_instance(self, value: Any) -> str:
        """Describe an instance of a user's class by all its attributes, even those that pickling omits."""
        cls = type(value)
        base = next((each for each in cls.__mro__ if self.is_library(each)), object)
        if issubclass(base, _BUILTIN_TYPES):
            contents = self._describe_library_instance(value)
        else:
            try:
                contents = self._describe_reduced(value, value.__reduce_ex__(4))
            except FingerprintError:
                raise
            except Exception:
                if base is not object:  # an extension type can hold state outside its attributes
                    raise _create_unpicklable_error(value) from None
                contents = ""
        state = _remove_sampler_state(
            value, object.__getstate__(value) if base is object else getattr(value, "__dict__", None)
        )
        return f"{self.describe(cls)}({contents}, {self.describe(state)})"

    def describe_object(self, value: Any) -> str:
        """Describe an instance of a library's class by what it wraps, or else by its pickled state."""
        if hasattr(value, "__wrapped__"):  # static methods, cached functions and Numba's dispatchers
            return self.describe(value.__wrapped__) + self._describe_numba_options(value)
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):  # its pickled state contains a memory address
            tensor = value.detach().cpu()
            return self.describe((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())
        if isinstance(value, _STATELESS_TYPES) and not isinstance(value, io.StringIO | io.BytesIO):
            return self.describe(type(value))
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise _create_unpicklable_error(value) from None
        if not isinstance(reduced, str):
            return f"{self.describe(type(value))}({self._describe_reduced(value, reduced)})"
        if getattr(value, "__module__", None) and not self.is_library(value):  # a function in C or Cython
            raise _create_unpicklable_error(value)
        return self._get_library_name(value if hasattr(value, "__module__") else type(value), reduced)

    def _describe_reduced(self, value: object, reduced: tuple | str) -> str:
        if isinstance(reduced, str):
            return reduced
        _, arguments, *states = reduced
        contents = [item for item in arguments if item is not type(value)]
        for state in (each for each in states if each is not None):
            contents.append(
                list(state) if isinstance(state, Iterator) else _remove_sampler_state(value, state)
            )
        return self._join(contents)

    def _describe_numba_options(self, wrapper: Any) -> str:
        if get_package_name(type(wrapper)) != "numba":
            return ""
        return self.describe(
            [get_jit_options(wrapper), [str(each) for each in get_explicit_signatures(wrapper)]]
        )


class _SettingsDescriber(Describer):
    """Writes plain data and library code in the notation that format 1 results store.

    That notation does not distinguish a tuple from a list, NumPy's scalars from Python's, or the order of
    a dict. User code can, so it and everything that it references are described exactly.
    """

    def __init__(self) -> None:
        super().__init__()
        self._exact_describer = Describer()

    def _describe_new(self, value: Any) -> str:
        definition = value if isinstance(value, FunctionType | ModuleType | type) else type(value)
        if self.is_library(definition):
            return super()._describe_new(value)
        return self._exact_describer.describe(value)

    def _describe_numpy_scalar(self, value: np.generic) -> str:
        return repr(value.item())

    def _describe_sequence(self, value: list | tuple) -> str:
        return f"[{self._join(value)}]"

    def _describe_mapping(self, value: Mapping) -> str:
        items = sorted(f"{self.describe(key)}: {self.describe(item)}" for key, item in value.items())
        default = self.describe(value.default_factory) if isinstance(value, defaultdict) else ""
        return f"{{{', '.join(items)}}}{default}"

    def _describe_enum(self, member: Enum) -> str:
        return str(member)

    def _get_library_name(self, value: Any, name: str) -> str:
        package = get_package_name(value)
        is_unqualified = package == "stable_baselines3" or (
            package == "pg_agents" and name not in _SB3_ALGORITHM_NAMES
        )
        return (
            f"{package}.{name}"
            if isinstance(value, type) and not is_unqualified and name == value.__name__
            else name
        )


def get_jit_options(wrapper: Any) -> dict[str, Any]:
    """Return the options of a function that `numba.njit` or `numba.vectorize` decorates."""
    dispatcher = getattr(wrapper, "_dispatcher", wrapper)
    return {**getattr(dispatcher, "targetoptions", {}), "locals": dict(getattr(dispatcher, "locals", {}))}


def get_explicit_signatures(wrapper: Any) -> list[Any]:
    """Return the signatures that were passed to `numba.njit` or `numba.vectorize`, if any."""
    if getattr(wrapper, "_frozen", False):
        return list(wrapper._dispatcher.overloads)
    return [] if getattr(wrapper, "_can_compile", True) else wrapper.nopython_signatures


def _affects_behaviour(name: str, member: object) -> bool:
    """Whether a class member is more than metadata. Annotations are excluded, and never evaluated."""
    if name.startswith("__") and name.endswith("__"):
        is_method = callable(member) or isinstance(member, classmethod | property)
        return is_method and not name.startswith("__annotate")
    return not name.startswith("_abc_")


def _remove_sampler_state(value: object, state: Any) -> Any:
    """SB3 seeds a Gymnasium space in place, which must not change the fingerprint of an env class."""
    spaces = sys.modules.get("gymnasium.spaces")
    is_space = spaces and isinstance(value, spaces.Space) and isinstance(state, dict)
    return state | {"_np_random": None} if is_space else state


def _create_unpicklable_error(value: object) -> FingerprintError:
    return FingerprintError(f"the state of a {type(value).__qualname__} object cannot be read")
