"""The eligibility traces of an actor or a critic, one for each env."""

from typing import Protocol

import numpy as np

from pg_agents.policies.compiled.gradients import TRACE_CUTOFF, Gradient
from pg_agents.policies.compiled.kernels import copy_elements
from pg_agents.policies.row_codecs import RowCodec
from pg_envs.compilable import Compilable, not_inlined

_QUEUE_SIZE = 32


class TraceOwner(Protocol):
    """An actor or a critic. A term is the gradient of ln π(action|observation), or of v(observation)."""

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None: ...

    def add_term(self, observation: np.ndarray, action: np.ndarray, scale: float, gradient: Gradient) -> None:
        """gradient += scale · term."""

    def add_entropy_bonus(self, observation: np.ndarray, discount: float, gradient: Gradient) -> None:
        """Add the entropy bonus at the observation of the last `add_term`."""

    def flush_terms(self, gradient: Gradient) -> None:
        """Complete the two methods above, before they are called with another `gradient`."""


class Traces(Compilable):
    """Stores each trace z as a vector. `gradient` is always the owner's accumulated gradient."""

    def __init__(self, vectors: list[Gradient]) -> None:
        self.vectors = vectors
        self.count = len(vectors)

    def add_step(
        self,
        owner: TraceOwner,
        env: int,
        decay: float,
        observation: np.ndarray,
        action: np.ndarray,
        discount: float,
        gradient: Gradient,
    ) -> None:
        """z ← decay · z + discount · term. The entropy bonus is added to `gradient`."""
        vector = self.vectors[env]
        vector.decay(decay)
        owner.flush_terms(gradient)
        owner.add_term(observation, action, discount, vector)
        owner.flush_terms(vector)
        owner.add_entropy_bonus(observation, discount, gradient)
        owner.flush_terms(gradient)

    def ascend(self, env: int, error: float, gradient: Gradient) -> None:
        """gradient += error · z."""
        self.vectors[env].add_to(gradient, error)

    def clear(self, env: int) -> None:
        self.vectors[env].clear()

    def flush(self, owner: TraceOwner, gradient: Gradient) -> None:
        """Bring the vectors and `gradient` up to date."""

    def add_queued_steps(self, owner: TraceOwner, env: int, vector: Gradient, gradient: Gradient) -> None:
        """Do what `flush` does for one env, to copies of its vector and of the gradient."""


class QueuedTraces(Traces):
    """Stores z as a weighted sum of a vector and the terms of the latest steps.

    A network then needs two batched backward passes for all those steps, and not a pass over every weight
    for each. The weights must not change between two calls of `flush`.
    """

    def __init__(self, vectors: list[Gradient], observation_codec: RowCodec, action_codec: RowCodec) -> None:
        super().__init__(vectors)
        self.queues = [StepQueue(observation_codec, action_codec) for _ in vectors]

    def add_step(
        self,
        owner: TraceOwner,
        env: int,
        decay: float,
        observation: np.ndarray,
        action: np.ndarray,
        discount: float,
        gradient: Gradient,
    ) -> None:
        queue = self.queues[env]
        if queue.length == _QUEUE_SIZE:
            self.add_queued_steps(owner, env, self.vectors[env], gradient)
            queue.reset()
        queue.decay(decay)
        queue.append(observation, action, discount)

    def ascend(self, env: int, error: float, gradient: Gradient) -> None:
        self.queues[env].ascend(error)

    def clear(self, env: int) -> None:
        self.queues[env].decay(0.0)

    def flush(self, owner: TraceOwner, gradient: Gradient) -> None:
        for env in range(self.count):
            self.add_queued_steps(owner, env, self.vectors[env], gradient)
            self.queues[env].reset()

    @not_inlined
    def add_queued_steps(self, owner: TraceOwner, env: int, vector: Gradient, gradient: Gradient) -> None:
        queue = self.queues[env]
        if queue.is_empty():
            return
        vector.add_to(gradient, queue.vector_in_gradient)
        vector.decay(queue.vector_in_trace)
        owner.prefetch_outputs(queue.observations, queue.length)
        for i in range(queue.length):
            owner.add_term(queue.observations[i], queue.actions[i], queue.terms_in_gradient[i], gradient)
            owner.add_entropy_bonus(queue.observations[i], queue.discounts[i], gradient)
        owner.flush_terms(gradient)
        for i in range(queue.length):
            if abs(queue.terms_in_trace[i]) >= TRACE_CUTOFF:
                owner.add_term(queue.observations[i], queue.actions[i], queue.terms_in_trace[i], vector)
        owner.flush_terms(vector)


class StepQueue(Compilable):
    """The steps of one env, and the coefficients of their terms and of the stored vector in two sums."""

    def __init__(self, observation_codec: RowCodec, action_codec: RowCodec) -> None:
        self.observations = observation_codec.allocate(_QUEUE_SIZE)
        self.actions = action_codec.allocate(_QUEUE_SIZE)
        self.discounts, self.terms_in_trace, self.terms_in_gradient = np.zeros((3, _QUEUE_SIZE))
        self.reset()

    def reset(self) -> None:
        self.length = 0
        self.vector_in_trace, self.vector_in_gradient = 1.0, 0.0

    def is_empty(self) -> bool:
        return self.length == 0 and self.vector_in_trace == 1 and self.vector_in_gradient == 0

    def append(self, observation: np.ndarray, action: np.ndarray, discount: float) -> None:
        row = self.length
        copy_elements(self.observations[row], observation, 0, self.observations.shape[1])
        copy_elements(self.actions[row], action, 0, min(len(action), self.actions.shape[1]))
        self.discounts[row] = self.terms_in_trace[row] = discount
        self.terms_in_gradient[row] = 0.0
        self.length += 1

    def decay(self, factor: float) -> None:
        self.vector_in_trace *= factor
        for i in range(self.length):
            self.terms_in_trace[i] *= factor

    def ascend(self, error: float) -> None:
        self.vector_in_gradient += error * self.vector_in_trace
        for i in range(self.length):
            self.terms_in_gradient[i] += error * self.terms_in_trace[i]
