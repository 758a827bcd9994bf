"""`model.rollout_buffer`: SB3's class, with arrays that are views of a `Rollout`'s."""

from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from pg_agents.engine.rollout import Rollout
from pg_agents.policies.row_codecs import RowCodec

_SCALAR_ARRAYS = ("rewards", "episode_starts", "values", "log_probs", "advantages", "returns")
# Training would never call a subclass's version of these.
_UNSUPPORTED_OVERRIDES = ("add", "get", "reset", "_get_samples")


class SharedArrays(RolloutBuffer):
    """Makes assignments to a buffer's arrays, and to `pos` and `full`, write through to a `Rollout`."""

    rollout: Rollout
    shared_arrays: dict[str, np.ndarray]

    def share_rollout(self, rollout: Rollout, observation_codec: RowCodec) -> None:
        shape = rollout.n_steps, rollout.n_envs
        arrays = {name: getattr(rollout, name).reshape(shape) for name in _SCALAR_ARRAYS}
        arrays["actions"] = rollout.actions.reshape(*shape, -1)
        # For a Dict, the parts are copies: only those of the rollout's own dtype could be views.
        decoded = observation_codec.decode(rollout.observations, torch.device("cpu"))
        if isinstance(decoded, dict):
            parts = {key: part.numpy().reshape(*shape, *self.obs_shape[key]) for key, part in decoded.items()}  # type: ignore[call-overload]
            vars(self)["observations"] = parts
        else:
            columns = rollout.observations[:, : int(np.prod(self.obs_shape))]
            arrays["observations"] = columns.reshape(*shape, *self.obs_shape)
        vars(self).update(arrays, rollout=rollout, shared_arrays=arrays, generator_ready=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("pos", "full"):
            if name == "pos" and "rollout" in vars(self):
                self.rollout.step_count[0] = value
        elif (array := vars(self).get("shared_arrays", {}).get(name)) is not None:
            array[...] = np.reshape(value, array.shape)
            vars(self)[name] = array
        else:
            super().__setattr__(name, value)

    @property
    def pos(self) -> int:  # type: ignore[override]
        return int(self.rollout.step_count[0])

    @property
    def full(self) -> bool:  # type: ignore[override]
        return self.pos == self.rollout.n_steps


@cache
def _add_shared_arrays(buffer_class: type[RolloutBuffer]) -> type[SharedArrays]:
    return (
        SharedArrays
        if buffer_class is RolloutBuffer
        else type(buffer_class.__name__, (SharedArrays, buffer_class), {})
    )


def resolve_buffer_class(buffer_class: type | None, observation_space: spaces.Space) -> type[RolloutBuffer]:
    """The `rollout_buffer_class` to use. A subclass may change only how the advantages are computed."""
    base = DictRolloutBuffer if isinstance(observation_space, spaces.Dict) else RolloutBuffer
    if buffer_class is None:
        return base
    if not (isinstance(buffer_class, type) and issubclass(buffer_class, base)):
        raise ValueError(f"rollout_buffer_class must be a subclass of {base.__name__}, not {buffer_class!r}")
    for name in _UNSUPPORTED_OVERRIDES:
        if getattr(buffer_class, name) is not getattr(base, name):
            raise ValueError(
                f"rollout_buffer_class={buffer_class.__name__} overrides {name}, which training does not "
                "call. Only compute_returns_and_advantage can be overridden."
            )
    return buffer_class


def create_buffer_view(buffer_class: type[RolloutBuffer], *args: Any, **kwargs: Any) -> SharedArrays:
    """An instance of `buffer_class`. Call its `share_rollout` before using it."""
    return _add_shared_arrays(buffer_class)(*args, **kwargs)
