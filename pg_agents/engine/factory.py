"""The factory from which a rule gets its actor and critic, without knowing the execution mode."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pg_agents.policies.protocols import Actor, Critic
from pg_agents.policies.roles import UpdateConfig
from pg_agents.policies.row_codecs import RowCodec


class PolicyBackend(Protocol):
    """Creates actors and critics that work on the parameters of one SB3 policy."""

    def actor(self, updates: UpdateConfig | None, /) -> Actor: ...

    def critic(self, updates: UpdateConfig, /) -> Critic: ...

    def is_current(self) -> bool:
        """Whether the policy still has the modules and parameter storage that the backend was built on."""


class CompiledBackend(PolicyBackend, Protocol):
    def share_optimizer(self) -> None:
        """Share the optimizer's state again, if `load_state_dict` has moved it to other memory."""


@dataclass
class ApproximatorFactory:
    """The `parts` argument of `_make_rule`."""

    backend: PolicyBackend
    n_envs: int
    observation_codec: RowCodec
    action_codec: RowCodec
    rng: np.random.Generator
    ent_coef: float = 0.0  # the entropy bonus of `Actor.ascend`
    max_grad_norm: float | None = None  # `apply` clips each approximator's gradient to this norm

    def actor(self, every_step: bool, traces: bool = False, **options: int) -> Actor:
        """Create a trainable actor.

        Args:
            every_step: The rule calls `update` after each gradient that it accumulates.
            traces: Allocate an eligibility trace for each env.
            options: Further fields of `UpdateConfig`, such as `batch_size`.
        """
        return self.backend.actor(self._create_config(every_step, traces, options))

    def fixed_actor(self) -> Actor:
        """Create an actor that takes no gradients."""
        return self.backend.actor(None)

    def critic(self, every_step: bool, traces: bool = False, **options: int) -> Critic:
        """Create a critic. The arguments are those of `actor`."""
        return self.backend.critic(self._create_config(every_step, traces, options))

    def _create_config(self, every_step: bool, traces: bool, options: dict[str, int]) -> UpdateConfig:
        return UpdateConfig(
            every_step,
            self.n_envs * traces,
            self.ent_coef,
            self.max_grad_norm,
            **{"n_envs": self.n_envs} | options,
        )
