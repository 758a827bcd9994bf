"""A learner's state as named arrays: the form in which it is saved, and transferred between modes."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from pg_envs.compilable import Compilable

type State = dict[str, np.ndarray]


class Stateful(Compilable):
    """A component of a learner. The attribute names that it lists are keys in the saved format.

    Attributes that are `Stateful`, or lists of them, are saved recursively.
    """

    lasting: ClassVar[tuple[str, ...]] = ()  # attributes that persist across episodes
    episodic: ClassVar[tuple[str, ...]] = ()  # attributes that are discarded when the env is reset

    def get_state(self, episodic: bool) -> State:
        """Return a copy of the `lasting` attributes and, if `episodic`, of the episodic ones."""
        names = self.lasting + self.episodic if episodic else self.lasting
        state = {name: np.array(getattr(self, name)) for name in names}
        for prefix, child in self._iterate_children():
            state |= {prefix + name: value for name, value in child.get_state(episodic).items()}
        return state

    def set_state(self, state: State) -> None:
        """Restore the attributes that `state` has keys for, and leave the others unchanged."""
        for name in self.lasting + self.episodic:
            current = getattr(self, name)
            if isinstance(current, np.ndarray):
                load_array(current, state, name)
            else:
                setattr(self, name, load_array(np.array(current), state, name).item())
        for prefix, child in self._iterate_children():
            child.set_state(select_prefix(state, prefix))

    def _iterate_children(self) -> Iterator[tuple[str, Stateful]]:
        """Yield each `Stateful` attribute or list item, with the prefix of its keys."""
        for name, value in vars(self).items():
            if isinstance(value, Stateful):
                yield f"{name}/", value
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    if isinstance(item, Stateful):
                        yield f"{name}/{index}/", item


def select_prefix[Value](state: dict[str, Value], prefix: str) -> dict[str, Value]:
    """Return the entries whose keys start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def load_array(target: np.ndarray, state: State, name: str) -> np.ndarray:
    """Copy `state[name]`, if present, into `target`, after checking its shape and dtype. Return `target`."""
    if name in state:
        value = state[name]
        if value.shape != target.shape or not np.can_cast(value.dtype, target.dtype, "same_kind"):
            actual, expected = (f"{array.dtype} of shape {array.shape}" for array in (value, target))
            raise ValueError(f"the saved {name!r} must be {expected}, not {actual}")
        target[...] = value
    return target
