"""Limits on the memory that dense arrays may take."""

from collections.abc import Iterator

import numpy as np

MAX_MATRIX_ENTRIES = 10**8
BATCH_ENTRIES = 2**22


def iterate_batches(items: np.ndarray, entries_per_item: int) -> Iterator[np.ndarray]:
    """Yield slices of `items` that each need about `BATCH_ENTRIES` array entries."""
    size = max(1, BATCH_ENTRIES // entries_per_item)
    return (items[first : first + size] for first in range(0, len(items), size))


def validate_matrix_size(name: str, rows: int, columns: int, advice: str = "Use fewer parameters.") -> None:
    if rows * columns > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"{name} would be {rows:,} x {columns:,} ({rows * columns * 8 / 1e9:,.1f} GB), over the limit of "
            f"{MAX_MATRIX_ENTRIES:,} entries. {advice}"
        )
