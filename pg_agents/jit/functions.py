"""Creates the Numba dispatcher of a plain Python function, and of every function that it calls."""

from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from pg_agents.jit.bytecode import (
    AttributePaths,
    get_closure_values,
    get_global_values,
    split_paths,
    summarize_code,
)
from pg_agents.jit.cache_key import compute_cache_key, get_user_overloads, is_namespace_class
from pg_agents.jit.constants import freeze_containers
from pg_agents.jit.fingerprint import get_explicit_signatures, get_jit_options
from pg_agents.jit.package_compiler import PackageDispatcher
from pg_agents.jit.sources import get_module_name, is_numba_library, is_package_code
from pg_agents.jit.user_compiler import UserCodeCompiler

_dispatchers: dict[str, Dispatcher | DUFunc] = {}


def get_dispatcher(source: FunctionType | Dispatcher | DUFunc) -> Dispatcher | DUFunc:
    """Return the dispatcher for the current code of `source` and the current values of its globals.

    A function that Numba already decorates is also compiled anew: its own machine code has the values that
    its globals had at its first call, which the cache key does not describe.
    """
    function = (
        getattr(source, "compiled_body", source) if isinstance(source, FunctionType) else source.__wrapped__
    )
    name = f"{function.__name__.strip('<>')}_{compute_cache_key(source).digest}"
    if name in _dispatchers:
        return _dispatchers[name]
    cells = {key: CellType() for key in function.__code__.co_freevars}
    copy = FunctionType(
        function.__code__, {"__name__": __name__}, name, function.__defaults__, (*cells.values(),)
    )
    copy.__qualname__, copy.__kwdefaults__ = name, function.__kwdefaults__
    # It is registered before its references are converted, because they can include `source`.
    dispatcher = _dispatchers[name] = _create_dispatcher(source, function, copy)
    try:
        summary = summarize_code(function.__code__)
        if not is_package_code(function):
            copy.__globals__["float"] = np.float64  # Numba's `float` leaves a float32 unchanged
        for key, value in get_global_values(function).items():
            copy.__globals__[key] = convert_constant(value, summary.global_paths[key])
        for key, value in get_closure_values(function).items():
            cells[key].cell_contents = convert_constant(value, summary.closure_paths.get(key, frozenset()))
        if signatures := get_explicit_signatures(source):
            for signature in signatures:
                (dispatcher.add if isinstance(dispatcher, DUFunc) else dispatcher.compile)(signature)
            dispatcher.disable_compile()
    except BaseException:
        del _dispatchers[name]
        raise
    return dispatcher


def _create_dispatcher(source: object, function: FunctionType, copy: FunctionType) -> Dispatcher | DUFunc:
    if isinstance(source, DUFunc):
        return numba.vectorize(fastmath=get_jit_options(source).get("fastmath", False))(copy)
    options = {
        "error_model": "numpy",
        "forceinline": not hasattr(source, "not_inlined") and not hasattr(function, "not_inlined"),
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    if is_package_code(function) and not hasattr(function, "allocates"):
        return PackageDispatcher(copy, options)
    own_options = get_jit_options(source)
    options |= {key: own_options[key] for key in ("fastmath", "locals") if key in own_options}
    return numba.njit(copy, _nrt=True, boundscheck=True, pipeline_class=UserCodeCompiler, **options)


def convert_constant(value: Any, paths: AttributePaths = frozenset()) -> Any:
    """Return what Numba compiles in for a value, of which code reads the attributes in `paths`."""
    if isinstance(value, Dispatcher | DUFunc):
        return get_dispatcher(value)
    if not isinstance(value, FunctionType | ModuleType | type) or is_numba_library(get_module_name(value)):
        return freeze_containers(value)
    if isinstance(value, FunctionType):
        return value if get_user_overloads(value) else get_dispatcher(value)
    if isinstance(value, type) and not is_namespace_class(value):
        return value
    namespace = ModuleType(value.__name__)
    for name, remaining_paths in split_paths(paths).items():
        if hasattr(value, name):
            setattr(namespace, name, convert_constant(getattr(value, name), remaining_paths))
    return namespace
