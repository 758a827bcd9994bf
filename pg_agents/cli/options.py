"""The options that several commands share, and the parsers of their values."""

import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from pg_agents.experiments.config import catalog, values
from pg_agents.experiments.config.arguments import merge_kwargs
lazy from pg_agents.experiments.config.env_spec import find_spec
lazy from pg_agents.experiments.contenders import named

_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*")
_MAX_DIGIT_COUNT = 30


def parse_integer(text: str | int) -> int:
    """Parse 20000, 20_000, 20,000 or 2e4. Typer also passes an option's default through this function."""
    text = str(text).strip()
    if grouped := _GROUPED_INTEGER.fullmatch(text):
        return int(text.replace(grouped[1], ""))
    with suppress(InvalidOperation):
        number = Decimal(text)
        if number.is_finite() and isinstance(values.parse_float(str(number)), values.AmbiguousNumber):
            raise BadParameter(f"{text!r} is ambiguous. Write it without the period: {text.replace('.', '')}")
        if number.is_finite() and number.adjusted() < _MAX_DIGIT_COUNT and number == number.to_integral():
            return int(number)
    raise BadParameter(f"{text!r} is not a whole number such as 20000 or 2e4")


def count_option(help_text: str) -> Any:
    return Option(parser=parse_integer, metavar="N", help=help_text)


# Typer does not resolve the aliases that a `type` statement creates.
Timesteps = Annotated[int | None, count_option("The budget in environment steps.")]
Episodes = Annotated[int | None, count_option("The budget in episodes, instead.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The random seed.")]
Jobs = Annotated[
    int,
    Option("--n-jobs", "-j", metavar="N", help="Worker processes; -1 is one per core."),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
EnvArguments = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="An argument of the environment. Repeatable."),
]
InitialProbs = Annotated[
    str | None,
    Option(metavar="P,P", help="Start from a LinearPolicy with these action probabilities."),
]
ImageFormat = Annotated[
    Literal["png", "svg", "pdf"], Option("--format", case_sensitive=False, help="The figures' file format.")
]
Dpi = Annotated[int | None, Option(min=10, max=1200, metavar="N", help="The figures' resolution.")]
Smoothing = Annotated[
    int | None, Option(min=1, metavar="N", help="Plot curves as a moving average over this many points.")
]


def parse_seeds(text: str, option: str = "--seeds") -> Any:
    """Parse a count or a list of seeds."""
    text = text.strip()
    if grouped := _GROUPED_INTEGER.fullmatch(text):
        if grouped[1] != "," or ",0" in text:  # no seed is written with a leading zero
            return parse_integer(text)
        if text.count(",") == 1:  # a longer one is too large to be a count
            raise ValueError(
                f"{option} {text} is ambiguous. Write the count {text.replace(',', '')}, or the list [{text}]"
            )
    seeds = values.parse_value(text)
    return values.resolve_value(option, seeds, {})


def parse_assignments(option: str, texts: list[str] | None) -> dict[str, Any]:
    """Parse each KEY=VALUE. The caller passes the values through `values.resolve_value`."""
    assignments = {}
    for text in texts or []:
        key, separator, value = text.partition("=")
        if not (key.strip() and separator):
            raise ValueError(f"{option} takes KEY=VALUE, not {text!r}")
        assignments[key.strip()] = values.parse_value(value.strip())
    return assignments


def parse_initial_probs(text: str | None) -> dict[str, Any]:
    """The settings that `--initial-probs` stands for."""
    if text is None:
        return {}
    return {"policy": "LinearPolicy", "policy_kwargs": {"initial_probs": values.parse_value(text)}}


def parse_env_kwargs(env_id: str | None, texts: list[str] | None) -> dict[str, Any]:
    """Parse `--env-arg`, and check it against the constructor of `env_id` if that is known."""
    kwargs = parse_assignments("--env-arg", texts)
    return (
        values.resolve_env_kwargs(find_spec(env_id), kwargs)
        if env_id
        else values.resolve_arguments(kwargs, [])
    )


def parse_agent_settings(agent: str, texts: list[str] | None, initial_probs: str | None) -> dict[str, Any]:
    """Parse `--set` and `--initial-probs` for one agent."""
    settings = merge_kwargs(parse_initial_probs(initial_probs), parse_assignments("--set", texts))
    return values.resolve_arguments(settings, [catalog.load_agent_class(agent), named])
