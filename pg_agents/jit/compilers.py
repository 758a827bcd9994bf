"""`numba.njit` with the disk cache."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps

import numba
from numba.core.dispatcher import Dispatcher

from pg_agents.jit.cache_key import compute_cache_key
from pg_agents.jit.disk_cache import DiskCache


def cached_njit[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile a package function that Python calls. It is compiled or loaded at its first call."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return (function if numba.config.DISABLE_JIT else get_cached_dispatcher(function))(*args, **kwargs)

    return call


@cache
def get_cached_dispatcher(function: Callable) -> Dispatcher:
    dispatcher = numba.njit(function, no_cfunc_wrapper=True)
    enable_disk_cache(dispatcher, compute_cache_key(function).digest, is_package_code=True)
    return dispatcher


def enable_disk_cache(dispatcher: Dispatcher, key: str, is_package_code: bool) -> None:
    with suppress(RuntimeError):  # Numba found no writable cache directory
        dispatcher._cache = DiskCache(dispatcher.py_func, key, is_package_code)
