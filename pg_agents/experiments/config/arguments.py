"""Keyword arguments as data: merging them, listing a constructor's, and explaining an unknown one."""

import difflib
import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pg_agents.algorithms.sb3_arguments import SB3_ARGUMENT_HINTS
from pg_envs import checks

_MIN_SIMILARITY = 0.6
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def merge_kwargs(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested dicts recursively. The key "a.b" in `overrides` means the key b of the dict a."""
    result = dict(base)
    for path, value in overrides.items():
        key, dot, rest = path.partition(".")
        if dot:
            value = {rest: value}
        if isinstance(value, dict):
            value = merge_kwargs(result[key] if isinstance(result.get(key), dict) else {}, value)
        result[key] = value
    return result


def get_argument_names(target: Callable[..., object]) -> set[str]:
    """Return the keywords of a function, or of a class and the bases that it passes `**kwargs` to."""
    functions = [target]
    if isinstance(target, type):
        functions = [vars(base)["__init__"] for base in target.__mro__[:-1] if "__init__" in vars(base)]
    names: set[str] = set()
    for function in functions:
        # Annotations may name imports that exist only for type checkers.
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
        names.update(name for name, kind in kinds.items() if kind not in _VARIADIC_KINDS)
        if inspect.Parameter.VAR_KEYWORD not in kinds.values():
            break
    return {name for name in names if name != "self" and not name.startswith("_")}


def suggest_argument(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that names the argument that `name` is a misspelling of, or an empty string.

    Words that both names share do not count, so vf_coef is no misspelling of ent_coef.
    """
    return checks.format_suggestion(name, [other for other in candidates if _is_misspelling(name, other)])


def format_argument_error(error: Exception, targets: Iterable[Callable[..., object]]) -> str:
    """Return the message of `error`. For an unknown keyword, suggest one that `targets` accept."""
    match = re.search(r"unexpected keyword argument '([^']+)'", str(error))
    if match is None:
        return str(error) or type(error).__name__
    if (hint := SB3_ARGUMENT_HINTS.get(match[1])) and hint in str(error):
        return f"there is no argument {match[1]!r}. {hint}"
    names = sorted({name for target in targets for name in get_argument_names(target)} - {match[1]})
    return f"there is no argument {match[1]!r}.{suggest_argument(match[1], names)}"


def _is_misspelling(name: str, other: str) -> bool:
    words, other_words = name.lower().split("_"), other.lower().split("_")
    rest = "".join(word for word in words if word not in other_words)
    other_rest = "".join(word for word in other_words if word not in words)
    return (
        not (rest and other_rest) or difflib.SequenceMatcher(a=rest, b=other_rest).ratio() >= _MIN_SIMILARITY
    )
