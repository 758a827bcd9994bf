import sys
import types

import pytest

from pg_agents.jit.cache_key import compute_cache_key
from pg_agents.jit.program import Program

MODULE_TEMPLATE = """
import collections, ctypes, enum, types
import gymnasium, numba, numba.extending
import numpy as np
from pg_envs.compilable import Compilable
{definitions}
class Root(Base if "Base" in dir() else Compilable):
    def run(self):
        return {expression}
"""
OVERLOAD = """
def helper(): pass
@numba.extending.overload(helper)
def overload_helper(): return lambda: VALUE
"""


def define_class(definitions, expression, value=1):
    namespace = {"__name__": "user_module"}
    source = MODULE_TEMPLATE.format(definitions=definitions, expression=expression)
    exec(source.replace("VALUE", str(value)), namespace)
    return namespace["Root"]


@pytest.mark.parametrize(
    ("definitions", "expression"),
    [
        ("", "len((7, 8, 9)[0:VALUE])"),
        ("PART = slice(VALUE)", "len(np.zeros(3)[PART])"),
        ("class Reward(enum.Enum): GOAL = VALUE", "Reward.GOAL.value"),
        ("class Level(enum.IntEnum): HIGH = VALUE\nLEVEL = Level.HIGH", "LEVEL + 0"),
        ("@numba.vectorize\ndef scale(x): return VALUE * x", "scale(1)"),
        ("FACTOR = VALUE\n@numba.vectorize(['f8(f8)'])\ndef scale(x): return FACTOR * x", "scale(1)"),
        ("@numba.njit\ndef helper(x=VALUE): return x", "helper()"),
        ("@numba.njit({1: 'i8(f8)', 2: 'f8(f8)'}[VALUE])\ndef helper(x): return x", "2 * helper(1.5) - 1"),
        ("@numba.extending.register_jitable\ndef helper(): return VALUE", "helper()"),
        (OVERLOAD, "helper()"),
        ("class Config: rate = VALUE", "Config.rate"),
        ("class Base(Compilable): rate = VALUE", "self.rate"),
        ("class Base(Compilable): get_rate = staticmethod(lambda: VALUE)", "self.get_rate()"),
        ("Pair = collections.namedtuple('Pair', 'a b' if VALUE == 1 else 'b a')", "Pair(1, 2).a"),
        ("config = types.ModuleType('config')\nconfig.RATE = VALUE", "config.RATE"),
        ("TABLE = np.arange(2000) * VALUE // 1000", "TABLE[1000]"),
    ],
)
def test_edit_changes_compiled_result(definitions, expression):
    assert [Program(define_class(definitions, expression, value)()).run() for value in (1, 2)] == [1, 2]


def test_lazy_import_is_resolved(monkeypatch):
    results = []
    for value in (1, 2):
        module = types.ModuleType("lazy_settings")
        module.RATE = value
        monkeypatch.setitem(sys.modules, "lazy_settings", module)
        results.append(Program(define_class("lazy from lazy_settings import RATE", "RATE")()).run())
    assert results == [1, 2]


def test_njit_helper_uses_current_globals():
    cls = define_class("RATE = 1\n@numba.njit\ndef helper(): return RATE\nhelper()", "helper()")
    cls.run.__globals__["RATE"] = 2
    assert Program(cls()).run() == 2


@pytest.mark.parametrize(
    "template",
    [
        "RATE = (np.float32, np.float64)[VALUE - 1](0.5)",
        "RATE = numba.njit(fastmath=VALUE == 1)(lambda: 0.5)",
    ],
)
def test_type_or_option_changes_key(template):
    assert len({compute_cache_key(define_class(template, "RATE", value)) for value in (1, 2)}) == 2


def test_moved_class_with_seeded_space_keeps_persistent_key():
    definitions = "class Base(Compilable):\n    rate: Undefined = 1\n    space = gymnasium.spaces.Discrete(2)"
    original, moved = (define_class(padding + definitions, "self.rate") for padding in ("", "\n\n"))
    moved.space.seed(0)
    assert compute_cache_key(original) == compute_cache_key(moved)
    assert compute_cache_key(original).is_persistent


@pytest.mark.parametrize(
    "definitions",
    [
        OVERLOAD,
        "helper = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1)",
        "helper = numba.extending.intrinsic(lambda typing_context: None)",
    ],
)
def test_opaque_helper_disables_disk_cache(definitions):
    cls = define_class(definitions, "helper()")
    assert not compute_cache_key(cls).is_persistent
    assert compute_cache_key(cls) == compute_cache_key(cls)
