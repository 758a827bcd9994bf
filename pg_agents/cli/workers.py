"""The `--scheduler` option."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

lazy import joblib
lazy from distributed import Client

_CONNECT_TIMEOUT = 10  # seconds


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Within the block, `compare` runs on the workers of the Dask scheduler at `address`, if one is given."""
    if address is None:
        yield
        return
    if find_spec("distributed") is None:
        raise ValueError("--scheduler needs Dask: install pg-agents with the extra [dask]")
    with Client(address, timeout=_CONNECT_TIMEOUT), joblib.parallel_config(backend="dask"):
        yield
