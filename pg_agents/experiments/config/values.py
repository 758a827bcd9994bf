"""Values from the command line and from TOML, checked against the parameters that receive them.

Gymnasium and SB3 validate few argument types: any non-empty string is true, and `1,500` may be a valid list.
"""

import ast
import inspect
import re
import tomllib
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PERIOD_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_COMMA_SEPARATED = re.compile(r"[+-]?\d+(, ?\d+)+")
_NUMBER_LIKE = re.compile(r"[+\-−]?[.,]?\d[\d.,'’_\s]*(e[+\-−]?\d+)?\s*%?", re.IGNORECASE)
_LEADING_ZERO = re.compile(r"[+-]?0\d+(\.\d*)?(e[+-]?\d+)?", re.IGNORECASE)
_SCALAR_TYPES = frozenset({"int", "float", "Schedule", "None"})

type ParameterTypes = Mapping[str, set[str]]  # by parameter name, the names of the types that it accepts


class AmbiguousNumber:
    """A literal whose `.` or `,` may be a thousands or a decimal separator, such as `20.000` or `0,5`.

    `resolve_value` replaces it with `literal_value` or rejects it, depending on the parameter's type.
    """

    def __init__(self, text: str, literal_value: float | list[int]) -> None:
        self.text = text
        self.literal_value = literal_value

    def __repr__(self) -> str:
        return self.text


def parse_float(text: str) -> float | AmbiguousNumber:
    """The `parse_float` hook for `tomllib`."""
    return AmbiguousNumber(text, float(text)) if _PERIOD_GROUPED.fullmatch(text) else float(text)


def parse_value(text: str) -> Any:
    """Parse a TOML or Python literal, in which a list needs no brackets. Anything else is a string."""
    for literal in (text, f"[{text}]") if text else ():
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"value = {literal}", parse_float=parse_float)["value"]
            return AmbiguousNumber(text, value) if _COMMA_SEPARATED.fullmatch(text) else value
    parts = [part.strip() for part in text.strip("[]()").split(",")]
    if len(parts) > 1 and any(map(_LEADING_ZERO.fullmatch, parts)):
        raise ValueError(
            f"{text!r} has a comma inside a number. A comma separates list items: write 2000 or 0.05"
        )
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    return [parse_value(part) for part in parts] if len(parts) > 1 else text


def get_literal_value(value: Any) -> Any:
    """Replace each `AmbiguousNumber` in nested lists and dicts with its literal value."""
    if isinstance(value, AmbiguousNumber):
        return value.literal_value
    if type(value) is dict:
        return {key: get_literal_value(item) for key, item in value.items()}
    return [get_literal_value(item) for item in value] if type(value) is list else value


def resolve_env_kwargs(spec: EnvSpec, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`resolve_arguments` for `gym.make(spec, **kwargs)`."""
    if not kwargs or spec.entry_point is None:
        return dict(kwargs)
    entry_point = (
        load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    )
    return resolve_arguments(kwargs, [entry_point, gym.make])


def resolve_arguments(kwargs: Mapping[str, Any], targets: Iterable[Callable[..., Any]]) -> dict[str, Any]:
    """Apply `resolve_value` to each of `kwargs`, with the types of the parameters of `targets`."""
    parameter_types = get_parameter_types(targets)
    return {name: resolve_value(name, value, parameter_types) for name, value in kwargs.items()}


def resolve_value(name: str, value: Any, parameter_types: ParameterTypes) -> Any:
    """Return the value that the user meant for the parameter `name`, or raise `ValueError`."""
    type_names = parameter_types.get(name, set())
    if isinstance(value, AmbiguousNumber):
        return _resolve_number(name, value, type_names)
    if isinstance(value, str):
        return _resolve_string(name, value, type_names)
    if type(value) is dict:
        return {key: resolve_value(f"{name}.{key}", item, parameter_types) for key, item in value.items()}
    return get_literal_value(value)


def get_parameter_types(targets: Iterable[Callable[..., Any]]) -> ParameterTypes:
    """For each parameter of `targets`, the identifiers in its annotation and the type of its default.

    The parameters of an algorithm's policies are included as "policy_kwargs.NAME".
    """
    parameter_types: dict[str, set[str]] = {}
    for target in targets:
        if policies := getattr(target, "policy_aliases", {}).values():
            parameter_types |= {
                f"policy_kwargs.{name}": types for name, types in get_parameter_types(policies).items()
            }
        classes = target.__mro__ if isinstance(target, type) else ()
        for function in [vars(cls)["__init__"] for cls in classes if "__init__" in vars(cls)] or [target]:
            for name, parameter in inspect.signature(
                function, annotation_format=Format.STRING
            ).parameters.items():
                annotation = "" if parameter.annotation is parameter.empty else str(parameter.annotation)
                type_names = set(re.findall(r"\w+", annotation)) - {"Optional", "Union", "Any"}
                if parameter.default is not parameter.empty:
                    type_names.add("None" if parameter.default is None else type(parameter.default).__name__)
                if type_names:
                    parameter_types.setdefault(name, type_names)
    return parameter_types


def _resolve_number(name: str, number: AmbiguousNumber, type_names: set[str]) -> float | list[int]:
    text, value = number.text, number.literal_value
    if isinstance(value, list):
        if type_names & {"int", "float"} and type_names <= _SCALAR_TYPES | {"str", "Literal"}:
            raise ValueError(
                f"{name}={text} is ambiguous. Write a number with a decimal point and no thousands "
                f"separator, or a list as [{text}]"
            )
    elif "float" not in type_names and ("int" in type_names or value.is_integer()):
        raise ValueError(f"{name}={text} is ambiguous. Write {text.replace('.', '')} or {text}0")
    return value


def _resolve_string(name: str, text: str, type_names: set[str]) -> str | bool | None:
    word = text.strip().lower()
    accepts_string = bool(type_names & {"str", "Literal"})
    if word in _BOOLEANS and ("bool" in type_names or not accepts_string):
        return _BOOLEANS[word]
    if word in ("none", "null") and "None" in type_names and not accepts_string:
        return None
    if "bool" in type_names and type_names <= {"bool", "None"}:
        raise ValueError(f"{name} must be true or false, not {text!r}")
    if _NUMBER_LIKE.fullmatch(word) and type_names & {"int", "float", "bool"} and not accepts_string:
        raise ValueError(f"{name} is the text {text!r}. Write a number such as 2000 or 0.05, without quotes")
    return text
