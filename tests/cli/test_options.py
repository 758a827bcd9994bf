import pytest
from typer import BadParameter

from pg_agents.cli.options import parse_integer, parse_seeds


@pytest.mark.parametrize(
    "text", ["20000", "20_000", "2e4", "20,000", "20 000", "20\u202f000", "20'000", "20000.0"]
)
def test_parse_integer_accepts_unambiguous_forms(text):
    assert parse_integer(text) == 20_000


@pytest.mark.parametrize(
    "text", ["20.000", "+1.500", "1.000.000", "2,5", "20,00", "0.5", "20k", "inf", "nan", "1e999999", ""]
)
def test_parse_integer_rejects_other_forms(text):
    with pytest.raises(BadParameter, match=r"ambiguous|not a whole number"):
        parse_integer(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10", 10),
        ("2,000", 2000),
        ("2 500", 2500),
        ("3,5,8", [3, 5, 8]),
        ("2,0", [2, 0]),
        ("100,200,300", [100, 200, 300]),
        ("[2,500]", [2, 500]),
    ],
)
def test_parse_seeds(text, expected):
    assert parse_seeds(text) == expected


@pytest.mark.parametrize("text", ["2,500", "2.000", "1,2,000,5"])
def test_parse_seeds_rejects_ambiguous_separators(text):
    with pytest.raises(ValueError, match=text):
        parse_seeds(text)
