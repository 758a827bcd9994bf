import gymnasium as gym
import pytest
from stable_baselines3 import PPO

from pg_agents.experiments.config.values import (
    get_literal_value,
    parse_value,
    resolve_arguments,
    resolve_env_kwargs,
)


def make_env(flag=True, count=3, rate=0.5, mode="on", limit: int | None = None, sizes=None, **kwargs): ...


def resolve_text(name, text, target=make_env):
    return resolve_arguments({name: parse_value(text)}, [target])[name]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e-3", 0.001),
        (".5", 0.5),
        ("False", False),
        ("None", None),
        ("64,128", [64, 128]),
        ("[[1, 2.125]]", [[1, 2.125]]),
        ("mean,value", ["mean", "value"]),
        ("sample_average", "sample_average"),
    ],
)
def test_parse_value(text, expected):
    assert get_literal_value(parse_value(text)) == expected


@pytest.mark.parametrize("name", ["flag", "undeclared"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [("FALSE", False), ("no", False), ("Off", False), ('"false"', False), ("TRUE", True), ("yes", True)],
)
def test_boolean_spellings(name, text, expected):
    assert resolve_text(name, text) is expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("mode", "off", "off"),
        ("mode", "none", "none"),
        ("mode", '"1.0"', "1.0"),
        ("limit", "null", None),
        ("rate", "1.000", 1.0),
        ("rate", "auto", "auto"),
        ("undeclared", "1.125", 1.125),
        ("sizes", "64,128", [64, 128]),
        ("rate", "[0,5]", [0, 5]),
    ],
)
def test_parameter_type_selects_meaning(name, text, expected):
    assert resolve_text(name, text) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("flag", "FALSCH"),
        ("flag", "n"),
        ("flag", '"0"'),
        ("count", "20.000"),
        ("count", "1.500"),
        ("count", "1,500"),
        ("count", "1 500"),
        ("count", "1.000.000"),
        ("limit", "1,500"),
        ("undeclared", "2.000"),
        ("undeclared", "2,000"),
        ("rate", "0,5"),
        ("rate", "0,05"),
        ("rate", "5%"),
        ("sizes", "[1,000, 2,000]"),
    ],
)
def test_ambiguous_value_is_rejected(name, text):
    with pytest.raises(ValueError) as error:
        resolve_text(name, text)
    assert text.strip('"') in str(error.value)


def test_policy_kwargs_use_policy_signature():
    assert resolve_text("policy_kwargs", '{ortho_init = "no"}', PPO) == {"ortho_init": False}
    with pytest.raises(ValueError, match=r"policy_kwargs\.ortho_init must be true or false"):
        resolve_text("policy_kwargs", '{ortho_init = "nein"}', PPO)


def test_env_kwargs_use_entry_point_signature():
    resolved = resolve_env_kwargs(gym.spec("FrozenLake-v1"), {"is_slippery": "false", "map_name": "8x8"})
    assert resolved == {"is_slippery": False, "map_name": "8x8"}
