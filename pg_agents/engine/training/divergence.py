"""Detection of non-finite weights, and error messages for invalid rewards and observations."""

import numpy as np
import torch

from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.policies.roles import get_all_parameters
from pg_agents.policies.row_codecs import RowCodec


class DivergenceError(FloatingPointError, ValueError):
    """The weights became NaN or infinite."""


class DivergenceGuard:
    """Keeps a snapshot of the policy's last finite weights."""

    def __init__(self, policy: torch.nn.Module) -> None:
        self._parameters = list(get_all_parameters(policy).values())
        self.snapshot = np.empty(0)

    def snapshot_if_finite(self) -> bool:
        """Returns whether the weights are finite."""
        weights = np.concatenate([parameter.numpy(force=True) for parameter in self._parameters], axis=None)
        if is_finite := np.count_nonzero(np.isfinite(weights)) == len(weights):
            self.snapshot = weights
        return bool(is_finite)

    def restore_snapshot(self) -> None:
        sizes = [parameter.numel() for parameter in self._parameters]
        for parameter, values in zip(
            self._parameters, torch.from_numpy(self.snapshot).split(sizes), strict=True
        ):
            parameter.data.copy_(values.view_as(parameter))


def check_step(step: VectorStep) -> None:
    """Raise a ValueError that names the first invalid reward or observation of `step`."""
    for env, reward in enumerate(step.rewards):
        if not np.isfinite(reward):
            raise ValueError(
                f"Env {env} gave the reward {reward}. Rewards must be finite in float32: fix or scale them."
            )
    next_states = np.where(step.dones[:, None], step.terminal_observations, step.next_observations)
    check_env_observations(step.observation_codec, next_states)
    check_env_observations(step.observation_codec, step.next_observations)


def check_env_observations(codec: RowCodec, rows: np.ndarray) -> None:
    """Raise a ValueError that names the first env whose row is outside the observation space."""
    if not codec.are_valid(rows):
        env = next(env for env, row in enumerate(rows) if not codec.are_valid(row[None]))
        raise ValueError(
            f"Env {env} gave the observation {rows[env].squeeze()}, which is not in {codec.space}."
        )
