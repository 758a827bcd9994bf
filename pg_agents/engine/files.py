"""Atomic file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    target = path.resolve()  # follow a symbolic link instead of replacing it
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary_path.unlink(missing_ok=True)
