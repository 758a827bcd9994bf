"""Read-only arrays, for properties whose modification would not reach the environment."""

import numpy as np


def view_read_only(array: np.ndarray) -> np.ndarray:
    """Return a view of `array` that raises a ValueError on assignment."""
    view = array.view()
    view.flags.writeable = False
    return view
