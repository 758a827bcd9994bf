import runpy
from pathlib import Path

import pytest

import pg_agents
from pg_agents import Results, compare

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL_BUDGET = {"timesteps": 110, "episodes": None, "seeds": 1, "eval_episodes": 1}


def assert_all_runs_finished(results):
    assert results.runs["error"].tolist() == [""] * len(results.runs)
    assert len(results.agents) >= 3
    assert results.runs["timesteps"].between(110, 110 + 63).all()  # several envs round up to a whole step


@pytest.fixture(autouse=True)
def skip_reports(monkeypatch):
    monkeypatch.setattr(Results, "export", lambda *_, **__: None)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("compare_*.py")), ids=lambda path: path.name)
def test_example_script(path, monkeypatch):
    monkeypatch.setitem(
        vars(pg_agents), "compare", lambda *args, **kwargs: compare(*args, **kwargs | SMALL_BUDGET)
    )
    assert_all_runs_finished(runpy.run_path(str(path))["results"])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_example_experiment_file(path, cli):
    assert cli("compare --timesteps 110 --seeds 1 --eval-episodes 1 --out out", path)[0] == 0
    assert_all_runs_finished(Results.load("out"))
