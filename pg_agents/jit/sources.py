"""Classifies code by its origin: this distribution, an installed library, or the user."""

import site
import sys
import sysconfig
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, ModuleType

_PACKAGES = ("pg_agents", "pg_envs")
_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
# Numba has its own implementations of the functions that it supports in these packages.
_NUMBA_LIBRARIES = ("gymnasium", "llvmlite", "numba", "numpy", "scipy", "stable_baselines3", "torch")


def get_module_name(value: object) -> str:
    """Return the name of the module that defines a function or class, or a module's own name."""
    if isinstance(value, ModuleType):
        return value.__name__
    # `functools.wraps` overwrites `__module__`, so a function is identified by its globals.
    name = value.__globals__.get("__name__") if isinstance(value, FunctionType) else None
    name = name or getattr(value, "__module__", None) or "__main__"
    return name if isinstance(name, str) else "builtins"  # Cython's metaclasses give a descriptor


def get_package_name(value: object) -> str:
    return get_module_name(value).partition(".")[0]


def is_package_code(value: object) -> bool:
    """Whether `value` belongs to this distribution, whose code is constant within a process."""
    return get_package_name(value) in _PACKAGES


def is_library_module(module_name: str) -> bool:
    """Whether a module belongs to this distribution, the standard library or an installed package."""
    package = module_name.partition(".")[0]
    if package in _PACKAGES or package == "__main__":
        return package in _PACKAGES
    path = _find_source_path(module_name) or _find_source_path(package)
    return _is_library_path(path) if path else package in sys.stdlib_module_names


def is_numba_library(module_name: str) -> bool:
    """Whether compiled code uses Numba's implementations of a module's functions, not their source."""
    package = module_name.partition(".")[0]
    return package in _NUMBA_LIBRARIES or (package in sys.stdlib_module_names and is_library_module(package))


def _find_source_path(module_name: str) -> str | None:
    """Return the file of a module, without importing it."""
    if module_name in sys.modules:
        return getattr(sys.modules[module_name], "__file__", None)
    spec = find_spec(module_name) if module_name.isidentifier() else None
    return spec.origin if spec and spec.has_location else None


@lru_cache(maxsize=1024)
def _is_library_path(path: str) -> bool:
    return any(map(Path(path).is_relative_to, _LIBRARY_DIRECTORIES))
