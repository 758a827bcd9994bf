import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import PurePosixPath

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.utils import LinearSchedule

from pg_agents import REINFORCE
from pg_agents.jit.fingerprint import FingerprintError, describe_value
from pg_agents.jit.sources import get_module_name

IMPORTS = """
import collections, dataclasses, enum, functools, math, threading, types
import numba, numpy as np, pydantic, torch
from stable_baselines3.common.noise import NormalActionNoise
"""
CONFIG_MODULE = "config = types.ModuleType('config')\nconfig.RATE = VALUE\n"


def describe_source(source):
    """Run `source` as a script, and describe its variable `target`."""
    namespace = {"__name__": "__main__"}
    exec(IMPORTS + source, namespace)
    return describe_value(namespace["target"])


@pytest.mark.parametrize(
    "template",
    [
        "target = functools.partial(dict, policy_kwargs={'net_arch': [VALUE]})",
        "target = lambda progress: VALUE * progress",
        "target = lambda seed: {'arms': [VALUE + arm for arm in range(seed)]}",
        "target = lambda progress, rate=VALUE: rate",
        "target = lambda *, rate=VALUE: rate",
        "target = lambda values: values[0:VALUE]",
        "target = (lambda rate: lambda progress: rate * progress)(VALUE)",
        "RATE = VALUE\ntarget = lambda progress: [RATE for _ in 'a']",
        "def helper(): return VALUE\ndef target(env, seed): return helper() or target",
        "def target(env: Undefined) -> Undefined: return VALUE",
        "def target(): return target.rate\ntarget.rate = VALUE",
        "def target():\n    class Settings:\n        rate: float = VALUE",
        "function = (math.tanh, np.tanh)[VALUE - 1]\ntarget = lambda: function",
        "ORDER = dict.fromkeys('ab' if VALUE == 1 else 'ba')\ntarget = lambda: list(ORDER)",
        "target = functools.cache(lambda: VALUE)",
        "target = numba.vectorize(lambda x: VALUE * x)",
        "target = numba.njit(fastmath=VALUE == 1)(lambda x: x)",
        "target = NormalActionNoise(np.zeros(1), np.full(1, VALUE))",
        "target = np.where(np.arange(10_000) == 5_000, VALUE, 0)",
        "target = [0] * 5_000 + [VALUE] + [0] * 5_000",
        "target = VALUE\nfor _ in range(5000): target = [target, target]",
        "target = torch.full((3,), VALUE)",
        "target = collections.defaultdict(lambda: VALUE)",
        "target = collections.namedtuple('Pair', 'a b' if VALUE == 1 else 'b a')(1, 2)",
        "class Reward(enum.Enum): GOAL = VALUE\ntarget = Reward.GOAL",
        "class Reward(enum.Enum): GOAL = VALUE\ntarget = lambda: Reward.GOAL.value",
        "class target:\n    def get_rate(self): return VALUE",
        "class target:\n    rate: Undefined = VALUE",
        "class target:\n    rate = property(lambda self: VALUE)",
        "class target:\n    rate = functools.cached_property(lambda self: VALUE)",
        "class target:\n    def __new__(cls): return VALUE",
        "class target(pydantic.BaseModel):\n    rate: int = VALUE",
        "@dataclasses.dataclass(slots=True)\nclass target:\n    rate: int = VALUE",
        "class Settings:\n    rate = VALUE\ntarget = Settings()",
        "class Settings(dict): pass\ntarget = Settings()\ntarget.x = VALUE",
        "class Settings:\n    def __getstate__(self): raise OSError\ntarget = Settings()\ntarget.x = VALUE",
        "class Settings:\n    def __getstate__(self): return {}\ntarget = Settings()\ntarget.x = VALUE",
        CONFIG_MODULE + "target = lambda: config.RATE",
        CONFIG_MODULE + "config.itself = config\ntarget = lambda name: getattr(config, name)",
    ],
)
def test_text_changes_with_value_but_not_with_line_number(template):
    original = describe_source(template.replace("VALUE", "1"))
    assert original != describe_source(template.replace("VALUE", "2"))
    assert original == describe_source("\n" * 300 + template.replace("VALUE", "1"))


@pytest.mark.parametrize(
    "source",
    [
        "lazy from user_settings import RATE\ntarget = lambda: RATE",
        "lazy import user_settings\ntarget = lambda: user_settings.RATE",
        "def target():\n    from user_settings import RATE\n    return RATE",
        "def target():\n    import user_settings\n    return user_settings.RATE",
    ],
)
def test_text_follows_deferred_import(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    texts = []
    for rate in (1, 1, 2):
        (tmp_path / "user_settings.py").write_text(f"RATE = {rate}")
        texts.append(describe_source(source))
        del sys.modules["user_settings"]
    assert texts[0] == texts[1] != texts[2]


def test_text_follows_environment_variable_without_revealing_it(monkeypatch):
    texts = []
    for value in ("first value", "second value"):
        monkeypatch.setenv("USER_SETTING", value)
        texts.append(describe_value(lambda: os.environ["USER_SETTING"]))
    assert texts[0] != texts[1]
    assert "first value" not in texts[0]


def test_seeding_class_level_space_keeps_text():
    class Env(gym.Env):
        action_space = gym.spaces.Discrete(2)

    original = describe_value(Env)
    Env.action_space.seed(0)
    assert describe_value(Env) == original


@pytest.mark.parametrize("value", [(index for index in range(3)), lambda name: globals()[name]])
def test_unreadable_state_raises_fingerprint_error(value):
    with pytest.raises(FingerprintError):
        describe_value(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"b": (1, np.float32(0.5)), "a": {None}}, "{'a': {None}, 'b': [1, 0.5]}"),
        (partial(PPO, "MlpPolicy", n_steps=8), "PPO('MlpPolicy', n_steps=8)"),
        (partial(REINFORCE, activation_fn=torch.nn.ReLU), "REINFORCE(activation_fn=torch.ReLU)"),
        (LinearSchedule(1, 0, 1), "LinearSchedule({'end': 0, 'end_fraction': 1, 'start': 1})"),
        ([PurePosixPath("a/b"), np.tanh, gym.make], "[a/b, tanh, <make>]"),
        (threading.Lock(), "_thread.lock"),
    ],
)
def test_format_1_text_is_unchanged(value, expected):
    assert describe_value(value) == expected


def test_own_algorithm_differs_from_sb3_algorithm_of_same_name():
    assert describe_value(type("PPO", (), {"__module__": "pg_agents.algorithms.ppo"})) == "pg_agents.PPO"


def test_text_is_independent_of_hash_seed():
    script = """
import numpy as np
from functools import partial
from pg_agents.jit.fingerprint import describe_value
class Settings: pass
rng, names = np.random.default_rng(0), {"a", "b", "c", "d"}
print(describe_value(partial(print, Settings(), object(), f=lambda x: (rng, names, x in {"p", "q", "r"}))))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


def test_module_name_of_cython_metaclass_is_text():
    metaclass = type("Metaclass", (type,), {"__module__": vars(type)["__module__"]})
    assert get_module_name(metaclass) == "builtins"
