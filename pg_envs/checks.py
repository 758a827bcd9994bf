"""Argument validation. Each function returns the normalized value, or raises a ValueError that names it."""

import difflib
import math
import reprlib
from collections.abc import Iterable
from typing import TypeIs

import numpy as np

# Accepts probabilities rounded to float32, and rejects a mistyped digit.
SUM_TOLERANCE = 1e-6
# Tuples, because `isinstance` with a union takes five times as long.
FLOAT_TYPES, INTEGER_TYPES = (float, np.floating), (int, np.integer)


def validate_integer(name: str, value: object, low: int = 0, high: float = math.inf) -> int:
    """Require an integer from `low` to `high`. Integral floats such as 1e6 are accepted."""
    if not (_is_finite_number(value) and value == int(value) and low <= value <= high):
        bounds = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(value)


def validate_float(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Require a finite number from `low` to `high`."""
    if not (_is_finite_number(value) and low <= value <= high):
        bounds = f" in [{low:g}, {high:g}]" if (low, high) != (-math.inf, math.inf) else ""
        raise ValueError(f"{name} must be a finite number{bounds}, not {value!r}")
    return float(value)


def validate_positive(name: str, value: object) -> float:
    """Require a finite number above zero."""
    if not (_is_finite_number(value) and value > 0):
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def validate_bool(name: str, value: object) -> bool:
    """Require True or False. The string "false" would otherwise be truthy."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def validate_choice(name: str, value: object, options: Iterable[str]) -> str:
    """Require one of `options`. The error message suggests the closest match."""
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise ValueError(
            f"{name} must be one of {options}, not {value!r}.{format_suggestion(value, options)}"
        )
    return value


def format_suggestion(word: object, options: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the option closest to `word`, or "" if none is close."""
    by_lower_case = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def validate_array(name: str, value: object, *shapes: tuple[int | None, ...]) -> np.ndarray:
    """Return a finite, non-empty float64 copy that has one of `shapes`, where None matches any length."""
    try:
        result = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a regular array of numbers, not {reprlib.repr(value)}") from error
    if result.size == 0 or not any(_matches_shape(result.shape, shape) for shape in shapes):
        expected = " or ".join(str(shape).replace("None", "any") for shape in shapes)
        raise ValueError(f"{name} must have shape {expected}, not {result.shape}")
    reject_where(name, result, ~np.isfinite(result), "must be finite")
    return result


def validate_probabilities(name: str, value: object, *shapes: tuple[int | None, ...]) -> np.ndarray:
    """Require an array of probabilities that sum to 1 along the last axis."""
    result = validate_array(name, value, *shapes)
    reject_where(name, result, result < 0, "must not be negative")
    sums = result.sum(axis=-1)
    reject_where(name, sums, abs(sums - 1) > SUM_TOLERANCE, "must sum to 1")
    return result / sums[..., None]


def reject_where(name: str, values: np.ndarray, is_invalid: np.ndarray, requirement: str) -> None:
    """Raise a ValueError that names the first entry of `values` where `is_invalid` is true, if any."""
    if np.count_nonzero(is_invalid):
        index = np.argwhere(is_invalid)[0].tolist()
        raise ValueError(f"{name}{index or ''} {requirement}, not {values[tuple(index)]:.10g}")


def _is_finite_number(value: object) -> TypeIs[float]:
    if isinstance(value, FLOAT_TYPES):
        return math.isfinite(value)
    return isinstance(value, INTEGER_TYPES) and not isinstance(value, bool)


def _matches_shape(shape: tuple[int, ...], pattern: tuple[int | None, ...]) -> bool:
    return len(shape) == len(pattern) and all(p in (None, n) for n, p in zip(shape, pattern, strict=True))
