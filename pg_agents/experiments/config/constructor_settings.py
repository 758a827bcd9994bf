"""Conversion of settings written as plain data, as rl-zoo3 writes them, to constructor arguments."""

import re
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule

from pg_envs import checks

_LINEAR_SCHEDULE = re.compile(r"lin_(\d*\.?\d+(?:e-?\d+)?)")
_NOISE_CLASSES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


def convert_settings(settings: dict[str, Any], action_space: spaces.Space) -> dict[str, Any]:
    arguments = dict(settings)
    for key, value in settings.items():
        if isinstance(value, str) and (match := _LINEAR_SCHEDULE.fullmatch(value)):
            arguments[key] = LinearSchedule(float(match[1]), 0.0, 1.0)
    if isinstance(settings.get("train_freq"), list):  # TOML has no tuples, and SB3 requires one
        arguments["train_freq"] = tuple(settings["train_freq"])
    policy_kwargs = settings.get("policy_kwargs")
    if isinstance(policy_kwargs, dict) and isinstance(name := policy_kwargs.get("activation_fn"), str):
        checks.validate_choice("activation_fn", name, torch.nn.modules.activation.__all__)
        arguments["policy_kwargs"] = policy_kwargs | {"activation_fn": getattr(torch.nn, name)}
    noise_type, noise_std = arguments.pop("noise_type", None), arguments.pop("noise_std", None)
    if noise_type is None and noise_std is not None and "noise_type" not in settings:
        raise ValueError(f"noise_std={noise_std!r} needs a noise_type: one of {list(_NOISE_CLASSES)}")
    if noise_type is not None and "action_noise" not in settings:
        arguments["action_noise"] = _create_action_noise(noise_type, noise_std, action_space)
    return arguments


def _create_action_noise(noise_type: object, noise_std: object, action_space: spaces.Space) -> ActionNoise:
    noise_class = _NOISE_CLASSES[checks.validate_choice("noise_type", noise_type, _NOISE_CLASSES)]
    shape = action_space.shape or ()
    return noise_class(np.zeros(shape), np.full(shape, checks.validate_float("noise_std", noise_std, 0)))
