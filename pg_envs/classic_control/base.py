"""The base class of the ports of Gymnasium's environments, and helpers that read a live environment."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from pg_envs.dynamics import Dynamics

# Gymnasium squares with pow, which sometimes rounds differently from x·x. The compiler would replace
# a constant exponent with x·x, so a port reads the exponent from an attribute.
SQUARE_EXPONENT = 2.0


class PortedDynamics(Dynamics):
    """A copy of a live environment. The constructor raises ValueError if it is unsupported."""

    ids: ClassVar[tuple[str, ...]]
    reset_draws: int | None  # 64-bit draws that a reset takes, or None if steps draw too

    def __init__(self, env: Any, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        for name, expected in (("observation_space", observation_space), ("action_space", action_space)):
            if getattr(env, name) != expected:
                raise ValueError(f"{type(env).__name__}'s {name} was changed to {getattr(env, name)}")
        self.observation_space = env.observation_space
        self.action_space = env.action_space

    def write_to(self, env: Any) -> None:
        """Copy the state to `env`, with the types that its own `reset` or `step` would set."""
        raise NotImplementedError


def create_box(low: list[float], high: list[float]) -> spaces.Box:
    """Create a float32 `Box`."""
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


def read_parameter(env: Any, name: str, used_with_float32: bool = False) -> float:
    """Read a numeric attribute. A NumPy scalar would change the precision of float32 arithmetic."""
    value = getattr(env, name, None)
    allowed_types = (int, float) if used_with_float32 else (int, float, np.int64, np.float64)
    if type(value) not in allowed_types or value != value:
        raise ValueError(f"{type(env).__name__}'s {name} is {value!r}, not a plain Python number")
    return float(value)  # type: ignore[arg-type]


def read_state(env: Any, size: int, allow_float32: bool = False) -> np.ndarray:
    """Return `env.state` after checking its shape and dtype."""
    if getattr(env, "state", None) is None:
        raise ValueError(f"{type(env).__name__} has not been reset")
    state = np.asarray(env.state)
    if state.shape != (size,) or not (
        state.dtype == np.float64 or (allow_float32 and state.dtype == np.float32)
    ):
        raise ValueError(f"{type(env).__name__}'s state is {env.state!r}, not {size} float64 numbers")
    return state


def clip(value: float, low: float, high: float) -> float:
    """Clip `value` to [`low`, `high`]."""
    return min(max(value, low), high)


def round_to_float32(value: float) -> float:
    """Round to float32 precision and return a float64.

    A sum or product of two float32 numbers, rounded this way, equals their float32 sum or product.
    """
    return np.float64(np.float32(value))
