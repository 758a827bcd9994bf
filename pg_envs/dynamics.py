"""An environment's `reset` and `step`, written once for Gymnasium and for compiled training."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pg_envs.checks import FLOAT_TYPES, INTEGER_TYPES
from pg_envs.compilable import Compilable


class Dynamics(Compilable):
    """An environment's parameters and state, as attributes, and the methods `reset`, `step` and `observe`.

    The methods are compiled. Each space is a `Discrete` or a one-dimensional float32 `Box`.

    With `Discrete` actions, a subclass may also define `action_masks(self)`, which returns one boolean
    for each action: whether it is allowed in the current state.
    """

    observation_space: spaces.Space
    action_space: spaces.Space

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode."""
        raise NotImplementedError("Dynamics need a reset(rng) method")

    def step(self, action: Any, rng: np.random.Generator) -> tuple[float, bool]:
        """Take an action (an int, or a float32 array for a `Box`); return the reward and `terminated`."""
        raise NotImplementedError("Dynamics need a step(action, rng) method")

    def observe(self, out: np.ndarray) -> None:
        """Write the observation into `out`, which holds zeros; a `Discrete` one goes in `out[0]`."""
        raise NotImplementedError("Dynamics need an observe(out) method")

    def regret(self) -> float:
        """Return the best action's expected reward minus the last action's, or NaN if it is unknown."""
        return np.nan

    def restart(self) -> None:
        """Reset the state that persists across episodes, such as drift. A seeded reset calls this."""


class DynamicsEnv(gym.Env):
    """A Gymnasium environment that runs a `Dynamics` object. Agents train on it in compiled mode."""

    def __init__(self, dynamics: Dynamics, render_mode: str | None = None) -> None:
        modes = self.metadata["render_modes"]
        if render_mode is not None and render_mode not in modes and modes:
            raise ValueError(f"render_mode must be one of {modes}, not {render_mode!r}")
        for name in ("observation_space", "action_space"):
            _validate_space(name, getattr(dynamics, name, None))
        self.dynamics = dynamics
        self.render_mode = render_mode if modes else None
        self.observation_space = dynamics.observation_space
        self.action_space = dynamics.action_space
        if hasattr(dynamics, "action_masks") and not hasattr(self, "action_masks"):
            self.action_masks = self._get_action_masks  # agents test whether the attribute exists

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.dynamics.restart()
        self.dynamics.reset(self.np_random)
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated = self.dynamics.step(self._validate_action(action), self.np_random)
        if isinstance(terminated, FLOAT_TYPES):
            raise ValueError(f"step must return (reward, terminated), not ({reward!r}, {terminated!r})")
        regret = float(self.dynamics.regret())
        info = {"optimal": regret == 0.0, "regret": regret} if regret == regret else {}
        return self._get_observation(), float(reward), bool(terminated), False, info

    def has_dynamics_masks(self) -> bool:
        """Return whether `action_masks()` exists and only calls the method of the dynamics."""
        return getattr(self, "action_masks", None) == self._get_action_masks

    def _get_action_masks(self) -> np.ndarray:
        return np.array(self.dynamics.action_masks())  # type: ignore[attr-defined]

    def _get_observation(self) -> Any:
        space = self.observation_space
        is_box = isinstance(space, spaces.Box)
        out = np.zeros(space.shape or 1, np.float32 if is_box else np.int64)
        returned = self.dynamics.observe(out)  # type: ignore[func-returns-value]
        if returned is not None and returned is not out:
            raise ValueError(f"observe must write into its argument, not return {returned!r}")
        return out if is_box else out.item()

    def _validate_action(self, action: Any) -> Any:
        space = self.action_space
        if isinstance(space, spaces.Box):
            vector = np.asarray(action, np.float32)
            if vector.shape == space.shape and np.isfinite(vector).all():
                return vector.clip(space.low, space.high)
        elif (isinstance(action, INTEGER_TYPES) and 0 <= action < space.n) or space.contains(action):  # type: ignore[attr-defined]
            return int(action)
        raise ValueError(f"action must be in {space}, not {action!r}")


def _validate_space(name: str, space: object) -> None:
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return
    if isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype == np.float32:
        return
    raise ValueError(
        f"{name} must be a Discrete that starts at 0 or a one-dimensional float32 Box, not {space!r}"
    )
