"""Makes torch's parameters, and their optimizer's state, views of flat arrays that compiled code shares."""

import operator

import numpy as np
import torch
from torch import nn

from pg_agents.policies.compiled.kernels import allocate_aligned
from pg_envs.compilable import Compilable

_requires_grad = operator.attrgetter("requires_grad")


class FlatParameters(Compilable):
    """Parameters on the CPU, as views of the one array `values`."""

    def __init__(self, parameters: dict[str, nn.Parameter]) -> None:
        self.parameters = parameters
        arrays = [parameter.numpy(force=True) for parameter in parameters.values()]
        self._layout, size = {}, 0
        for name, array in zip(parameters, arrays, strict=True):
            self._layout[name] = slice(size, size := size + array.size), array.shape
        self.values = allocate_aligned(size, dtype=arrays[0].dtype)
        for (name, view), array in zip(self.split(self.values).items(), arrays, strict=True):
            view[...] = array
            parameters[name].data = torch.from_numpy(view)
        self._addresses = [parameter.data_ptr() for parameter in parameters.values()]
        self._shared_state: dict[str, tuple[np.ndarray, float]] = {}  # the flat array and its initial value
        self._optimizer: torch.optim.Optimizer | None = None
        self._state_source: object = None

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Views of a vector like `values`, with the names and shapes of the parameters."""
        return {name: vector[span].reshape(shape) for name, (span, shape) in self._layout.items()}

    def is_shared(self) -> bool:
        """False once a parameter is frozen, or `load_from_vector` or `.to()` has reallocated it."""
        tensors = self.parameters.values()  # this runs after every call of a user's callback
        return [*map(torch.Tensor.data_ptr, tensors)] == self._addresses and all(map(_requires_grad, tensors))

    def share_state(self, optimizer: torch.optim.Optimizer, key: str, initial_value: float = 0) -> np.ndarray:
        """The flat array of which `optimizer.state[parameter][key]` is a view. "step" has one a parameter."""
        if optimizer is not self._optimizer:
            self._optimizer, self._shared_state = optimizer, {}
        if key not in self._shared_state:
            size = len(self.parameters if key == "step" else self.values)
            self._shared_state[key] = allocate_aligned(size, dtype=self.values.dtype), initial_value
        self._bind_state(optimizer, key)
        self.refresh_state()
        return self._shared_state[key][0]

    def refresh_state(self) -> None:
        """Share the optimizer's state again if `load_state_dict` has replaced it."""
        if (optimizer := self._optimizer) is not None and optimizer.state is not self._state_source:
            self._state_source = optimizer.state
            for key in self._shared_state:
                self._bind_state(optimizer, key)

    def _bind_state(self, optimizer: torch.optim.Optimizer, key: str) -> None:
        flat, initial_value = self._shared_state[key]
        views = [flat[i, ...] for i in range(len(flat))] if key == "step" else self.split(flat).values()
        for parameter, view in zip(self.parameters.values(), views, strict=True):
            value = optimizer.state[parameter].get(key)
            view[...] = initial_value if value is None else np.asarray(value)
            optimizer.state[parameter][key] = torch.from_numpy(view)
