"""Batched, cached forward passes for rules that request one observation at a time."""

from collections import deque
from collections.abc import Callable
from itertools import batched

import numpy as np
import torch

from pg_agents.policies.roles import ROLES, Role
from pg_agents.policies.row_codecs import RowCodec

MAX_BATCH_SIZE = 1024  # observations per pass, which bounds the memory for activations

type Batch = tuple[bytes, ...]  # the bytes of each observation row
type ForwardPass = Callable[[Role, np.ndarray], dict[Role, torch.Tensor]]


class OutputCache:
    """Serves single observations from batched forward passes, since a torch call has a high fixed cost.

    BLAS rounds a row differently in batches of different sizes. So the batch in which an observation is
    evaluated depends only on the `prefetch` calls, never on what is cached. Otherwise, the results would
    depend on when the cache was invalidated: on callbacks, and on how training was divided into calls.
    """

    def __init__(self, observation_codec: RowCodec, compute_outputs: ForwardPass) -> None:
        self._codec = observation_codec
        self._compute_outputs = compute_outputs
        # The last two calls cover the states and the next states of a vector step.
        self._prefetched: dict[Role, deque[dict[bytes, Batch]]] = {role: deque(maxlen=2) for role in ROLES}
        self._outputs: dict[tuple[Role, Batch], dict[bytes, np.ndarray]] = {}
        self._row_count = 0

    def prefetch(self, role: Role, observations: np.ndarray) -> None:
        """Evaluate `observations` together, when the first of them is requested."""
        keys = [row.tobytes() for row in np.asarray(observations, self._codec.dtype)]
        batches = batched(keys, MAX_BATCH_SIZE, strict=False)
        self._prefetched[role].appendleft({key: batch for batch in batches for key in batch})

    def get_output(self, role: Role, observation: np.ndarray) -> np.ndarray:
        """Return the actor's distribution parameters, or the critic's outputs, for one observation row."""
        key = np.asarray(observation, self._codec.dtype).tobytes()
        batch = next((batches[key] for batches in self._prefetched[role] if key in batches), (key,))
        if (role, batch) not in self._outputs:
            self._evaluate_batch(role, batch)
        return self._outputs[role, batch][key]

    def store_outputs(self, role: Role, observations: np.ndarray, outputs: torch.Tensor) -> None:
        """Cache the outputs of a pass over `observations` that was made elsewhere."""
        self._limit_size()
        self._store(role, tuple(row.tobytes() for row in observations), outputs)

    def invalidate(self) -> None:
        """Discard the outputs, because the policy may have been modified."""
        self._outputs.clear()
        self._row_count = 0

    def reset(self) -> None:
        """Also discard the batches: a rule that updates per transition would use one row of each pass."""
        self.invalidate()
        for calls in self._prefetched.values():
            calls.clear()

    def _evaluate_batch(self, role: Role, batch: Batch) -> None:
        elements: np.ndarray = np.frombuffer(bytearray().join(batch), self._codec.dtype)
        rows = elements.reshape(len(batch), -1)
        self._limit_size()
        for output_role, outputs in self._compute_outputs(role, rows).items():
            self._store(output_role, batch, outputs)

    def _limit_size(self) -> None:
        prefetched_row_count = sum(len(batches) for calls in self._prefetched.values() for batches in calls)
        if self._row_count > 2 * (MAX_BATCH_SIZE + prefetched_row_count):
            self.invalidate()

    def _store(self, role: Role, batch: Batch, outputs: torch.Tensor) -> None:
        self._row_count += len(batch)
        self._outputs[role, batch] = dict(zip(batch, outputs.numpy(force=True), strict=True))
