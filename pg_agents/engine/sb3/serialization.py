"""Decoding of the pickled attributes in an SB3 zip, without ever running another Python version's bytecode.

cloudpickle stores lambdas, closures and whatever `__main__` defines as bytecode. A different minor version of
Python accepts that bytecode without a check, and then crashes or computes something else.
"""

import base64
import io
import json
import pickle
import pickletools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import cloudpickle
import numpy as np
from stable_baselines3.common.type_aliases import Schedule

SCHEDULE_SAMPLE_COUNT = 1001
# Every pickle of a code object names this type, even when it is nested in another pickle as bytes.
_CODE_MARKER = b"CodeType"
_PICKLE_KEY = ":serialized:"
_is_restoring = ContextVar("is_restoring", default=False)


class UnavailableObject:
    """The placeholder of a saved attribute that could not be restored. Using it raises an error."""

    def __init__(self, name: str, reason: str) -> None:
        self.name = name
        self.reason = reason

    def raise_error(self) -> NoReturn:
        raise ValueError(self._format_message())

    def __call__(self, *args: object, **kwargs: object) -> float:
        self.raise_error()

    def __getattr__(self, attribute: str) -> NoReturn:
        # copy and pickle probe for special methods before `name` and `reason` exist.
        raise AttributeError(attribute if attribute.startswith("__") else self._format_message())

    def _format_message(self) -> str:
        return (
            f"The saved {self.name} could not be restored: {self.reason}. "
            f'Pass it to load: custom_objects={{"{self.name}": ...}}.'
        )


class UnavailableSchedule(UnavailableObject):
    """The placeholder of a schedule, which training needs and prediction does not."""

    def __call__(self, *args: object, **kwargs: object) -> float:
        return 0.0 if _is_restoring.get() else self.raise_error()


@contextmanager
def allow_unavailable_schedules() -> Iterator[None]:
    """Evaluate each `UnavailableSchedule` to 0, because building a policy reads its initial learning rate."""
    token = _is_restoring.set(True)
    try:
        yield
    finally:
        _is_restoring.reset(token)


def contains_bytecode(value: object) -> bool:
    """Whether cloudpickle would store any part of `value` as bytecode."""
    return _CODE_MARKER in cloudpickle.dumps(value)


def tabulate_schedule(schedule: Schedule) -> Schedule:
    """A piecewise linear approximation of `schedule`, whose pickle holds two arrays and no bytecode."""
    schedule = pickle.loads(cloudpickle.dumps(schedule))  # sampling must not advance a stateful schedule
    samples = {}
    for progress in np.linspace(1, 0, SCHEDULE_SAMPLE_COUNT).tolist():
        with suppress(ArithmeticError, ValueError):  # such as 1 / progress, which training never reads at 0
            samples[progress] = float(schedule(progress))
    points, values = np.array(sorted(samples.items())).reshape(-1, 2).T.copy()
    return partial(np.interp, xp=points, fp=values)


def decode_attributes(text: str, foreign_version: str | None, overrides: dict[str, Any]) -> dict[str, Any]:
    """Decode SB3's JSON of model attributes. One that cannot be restored becomes an `UnavailableObject`.

    Args:
        text: The JSON.
        foreign_version: The Python version that wrote it, or None if that is the running version.
        overrides: Values to use without decoding the saved ones.
    """
    attributes = {}
    for name, item in json.loads(text).items():
        if name in overrides:
            attributes[name] = overrides[name]
        elif isinstance(item, dict) and _PICKLE_KEY in item:
            attributes[name] = _unpickle(name, base64.b64decode(item[_PICKLE_KEY]), foreign_version)
        else:
            attributes[name] = item
    return attributes


def _unpickle(name: str, payload: bytes, foreign_version: str | None) -> object:
    if foreign_version is not None and _CODE_MARKER in payload:
        reason = f"it contains bytecode of Python {foreign_version}, which this version cannot run"
        entries = _unpickle_entries(payload, reason) if name == "policy_kwargs" else None
        return UnavailableObject(name, reason) if entries is None else entries
    try:
        return pickle.loads(payload)
    except (ImportError, AttributeError, TypeError, RuntimeError) as error:
        return UnavailableObject(name, f"{type(error).__name__}: {error}")


def _unpickle_entries(payload: bytes, reason: str) -> dict[str, object] | None:
    """Unpickle a dict, with a placeholder for each entry that holds code. None if that is not possible."""
    arguments = (argument for _, argument, _ in pickletools.genops(payload))
    if any(isinstance(argument, bytes | bytearray) and _CODE_MARKER in argument for argument in arguments):
        return None  # a nested pickle, such as a Numba function's, would bypass `find_class`
    try:
        entries = _CodeSkippingUnpickler(io.BytesIO(payload)).load()
        return {
            key: UnavailableObject(key, reason)
            if _SkippedCode.__name__.encode() in pickle.dumps(value)
            else value
            for key, value in entries.items()
        }
    except Exception:  # arbitrary constructors have received `_SkippedCode` as an argument
        return None


class _SkippedCode:
    """Replaces each function and class that was pickled by value, and each instance of such a class."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        return cls

    @staticmethod
    def __setstate__(state: object) -> None:
        pass


class _CodeSkippingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if "cloudpickle" in module or name == _CODE_MARKER.decode():
            return _SkippedCode
        return super().find_class(module, name)
