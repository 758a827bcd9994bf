"""A disk cache of machine code in which a damaged, missing or unwritable file is only a cache miss."""

import hashlib
import pickle
import uuid
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from pg_agents.jit.cache_key import compute_compiler_digest
from pg_agents.jit.fingerprint import compute_digest

_CHECKSUM_SIZE = hashlib.sha256().digest_size


class DiskCache(FunctionCache):
    """Stores one checksummed file for each compiled signature, in the directory that Numba selects.

    Numba's index file is not used: it has no lock, and an error in reading it is raised to the caller.

    Args:
        function: The function whose machine code is stored.
        key: A fingerprint of everything that the machine code depends on, apart from the compiler.
        is_package_code: Whether the code needs only Numba's runtime. If so, loading it does not import all
            of Numba's implementations, which include SciPy.
    """

    def __init__(self, function: FunctionType, key: str, is_package_code: bool) -> None:
        super().__init__(function)
        self._key = key
        self._is_package_code = is_package_code

    def load_overload(self, signature: Any, context: BaseContext) -> CompileResult | None:
        try:
            content = self._get_path(signature, context).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        if self._is_package_code:
            rtsys.initialize(context)
        else:
            context.refresh()
        try:
            reduced_result = pickle.loads(payload)
        except ImportError, AttributeError:  # it refers to a class that has moved
            return None
        return self._impl.rebuild(context, reduced_result)

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:  # the machine code contains addresses from this process
            return
        payload = serialize.dumps(self._impl.reduce(result))
        path = self._get_path(signature, result.target_context)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            try:
                self._impl.locator.ensure_cache_path()
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, context: BaseContext) -> Path:
        target = context.codegen().magic_tuple(), numba.config.BOUNDSCHECK
        digest = compute_digest(repr([self._key, str(signature), target, compute_compiler_digest()]))
        return Path(self.cache_path, f"{self._impl.filename_base}.{digest}.nbc")
