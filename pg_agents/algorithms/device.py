"""Estimates whether a network trains faster as compiled code on one core, or through torch on a GPU."""

from typing import NamedTuple

from torch import nn

from pg_agents.policies.linear import LinearPolicy

# Times are in floating-point operations of one core, which does about 10^8 in a millisecond.
_COST_PER_SAMPLE, _COST_PER_UPDATE, _COST_PER_ACTION = 6, 100, 20  # for each weight, on the CPU
# At the sizes where the two are close, a GPU's time is that of launching torch's operations.
_GPU_ACTION_COST, _GPU_UPDATE_COST = 6e7, 6e8


class TrainingLoad(NamedTuple):
    """The mean work for each step of the VecEnv."""

    sample_count: float  # the rows of all backward passes
    update_count: float


def is_gpu_faster(policy: nn.Module, load: TrainingLoad) -> bool:
    if isinstance(policy, LinearPolicy):  # an update visits only a few rows of a large table
        return False
    weight_count = sum(value.numel() for name, value in policy.named_parameters() if "target" not in name)
    cost_per_weight = (
        _COST_PER_ACTION + _COST_PER_SAMPLE * load.sample_count + _COST_PER_UPDATE * load.update_count
    )
    return weight_count * cost_per_weight > _GPU_ACTION_COST + _GPU_UPDATE_COST * load.update_count
