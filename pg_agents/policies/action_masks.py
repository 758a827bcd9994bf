"""Action masks, in sb3-contrib's format. A mask is stored at the end of its observation's row.

Rules, buffers and caches therefore carry masks without knowing of them.
"""

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.type_aliases import PyTorchObs

from pg_agents.policies.row_codecs import RowCodec, SpaceBatch
from pg_envs.compilable import ConstantInt, specialize_size

# The logit or action value of a masked action. It is finite, so that a probability of 0 cancels it.
MASKED_OUTPUT = -1e30


class MaskedRowCodec(RowCodec):
    """The rows of `base`, followed by 1 for each allowed choice and 0 for each masked one.

    A mask has an entry for each action of a `Discrete`, for each value of each component of a
    `MultiDiscrete`, or for the values 0 and 1 of each bit of a `MultiBinary`.
    """

    def __init__(self, base: RowCodec, action_space: spaces.Space) -> None:
        if isinstance(action_space, spaces.Discrete):
            sizes = np.array([action_space.n])
        elif isinstance(action_space, spaces.MultiDiscrete):
            sizes = action_space.nvec.astype(np.int64)
        elif isinstance(action_space, spaces.MultiBinary):
            sizes = np.full(spaces.flatdim(action_space), 2)
        else:
            raise ValueError(f"action_masks needs discrete actions, not {action_space}")
        self.base = base
        self.mask_offset = base.width
        self.mask_width = specialize_size(int(sizes.sum()))
        self.component_starts = np.cumsum(sizes) - sizes
        self.is_binary = ConstantInt(isinstance(action_space, spaces.MultiBinary))
        super().__init__(base.space, base.width + self.mask_width, base.dtype)

    def encode(self, batch: SpaceBatch) -> np.ndarray:
        """Rows in which every action is allowed."""
        observations = self.base.encode(batch)
        return np.concatenate([observations, np.ones((len(observations), self.mask_width), bool)], axis=1)

    def decode(self, rows: np.ndarray, device: torch.device) -> PyTorchObs:
        return self.base.decode(rows[:, : self.mask_offset], device)

    def is_valid(self, row: np.ndarray) -> bool:
        return self.base.is_valid(row)

    def are_valid(self, rows: np.ndarray) -> bool:
        return self.base.are_valid(rows[:, : self.mask_offset])

    def check_bounds(self, rows: np.ndarray, name: str) -> None:
        super().check_bounds(rows, name)
        self.base.check_bounds(rows[..., : self.mask_offset], name)

    def validate_masks(self, masks: ArrayLike, count: int) -> np.ndarray:
        """Return `count` masks as a boolean array. Each must allow a value of every component."""
        masks = np.asarray(masks)
        if masks.size != count * self.mask_width:
            raise ValueError(
                f"action_masks must have shape {(count, int(self.mask_width))}, not {masks.shape}"
            )
        masks = masks.reshape(count, self.mask_width)
        if masks.dtype != bool:
            if not ((masks == 0) | (masks == 1)).all():
                raise ValueError(f"action_masks must be booleans, or 0 and 1, not {masks.squeeze()}")
            masks = masks.astype(bool)
        if not (has_action := self.have_actions(masks)).all():
            raise ValueError(
                f"action_masks must allow at least one action, not be {masks[has_action.argmin()]}"
            )
        return masks

    def have_actions(self, masks: np.ndarray) -> np.ndarray:
        """For each mask, whether it allows a value of every component."""
        return np.logical_or.reduceat(masks, self.component_starts, axis=1).all(axis=1)

    def mask_outputs(self, row: np.ndarray, outputs: np.ndarray) -> None:
        """Overwrite the logits or action values of the actions that `row` masks."""
        for i in range(self.mask_width):
            if row[self.mask_offset + i] == 0:
                if self.is_binary:  # the one logit of a bit is that of the value 1
                    outputs[i // 2] = MASKED_OUTPUT if i % 2 else -MASKED_OUTPUT
                else:
                    outputs[i] = MASKED_OUTPUT

    def mask_tensor(self, rows: np.ndarray, outputs: torch.Tensor) -> torch.Tensor:
        """`mask_outputs` for a batch, out of place. The gradient of a masked output is 0."""
        is_masked = torch.as_tensor(rows[:, self.mask_offset :] == 0, device=outputs.device)
        if self.is_binary:
            outputs, is_masked = outputs.masked_fill(is_masked[:, ::2], -MASKED_OUTPUT), is_masked[:, 1::2]
        return outputs.masked_fill(is_masked, MASKED_OUTPUT)


def get_base_codec(codec: RowCodec) -> RowCodec:
    """The codec of the observations alone."""
    return codec.base if isinstance(codec, MaskedRowCodec) else codec
