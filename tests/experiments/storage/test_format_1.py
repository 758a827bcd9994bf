import runpy
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pg_agents import REINFORCE, Results, compare
from pg_agents.experiments.storage.database import ResultsDatabase

FIXTURES = Path(__file__).parents[2] / "fixtures"
BANDIT_RESULTS = FIXTURES / "results-v1"
PYTHON_311_RESULTS = FIXTURES / "results-v1-python311"
EXPERIMENTS = runpy.run_path(str(PYTHON_311_RESULTS / "experiments.py"))["EXPERIMENTS"]
DATABASE = Path("out/results.sqlite")
# Migrates "out", and kills itself just before the SQL statement that starts with its argument.
MIGRATION_SCRIPT = """
import os, signal, sqlite3, sys
from pg_agents.experiments.storage.database import ResultsDatabase

database = ResultsDatabase("out")
metadata, connect = database.find_metadata(), sqlite3.connect

def kill_at_statement(sql):
    if sql.startswith(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

def connect_with_kill(*args, **kwargs):
    connection = connect(*args, **kwargs)
    connection.execute("PRAGMA cache_size = 1")  # so that uncommitted pages reach the file
    connection.set_trace_callback(kill_at_statement)
    return connection

sqlite3.connect = connect_with_kill
database.begin_experiment(metadata)
"""


def read_runs_csv(directory):
    return pd.read_csv(directory / "runs.csv", dtype={"error": str}).fillna({"error": "", "evaluation": ""})


def get_format_version():
    with closing(sqlite3.connect(DATABASE)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def load_rows(directory):
    metadata, runs = ResultsDatabase(directory).load()
    return repr(metadata), sorted(map(tuple, runs), key=lambda row: row[:2])


def test_opens_whole_without_being_rewritten():
    shutil.copytree(BANDIT_RESULTS, "out")
    results, expected = Results.load("out"), read_runs_csv(BANDIT_RESULTS)
    pd.testing.assert_frame_equal(results.runs[expected.columns], expected, check_dtype=False)
    assert set(results.runs["status"]) == {"ok", "untrained", "failed"}
    assert results.optimum == 1
    agent = "gradient-bandit (learning_rate=0.5)"
    assert np.array_equal(results.curve(agent), 1 - results.curve(agent, metric="regret"))
    assert results.curve(agent).mean(axis=1) == pytest.approx(results.scores(agent, "training_return"))
    assert results.study()["value"].tolist() == [0.1, 0.5]
    assert DATABASE.read_bytes() == (BANDIT_RESULTS / "results.sqlite").read_bytes()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_resumes_with_settings_of_first_release(name, started_seeds, uncompiled):
    shutil.copytree(PYTHON_311_RESULTS / name, "out")
    stored = Results.load("out").runs
    for _ in range(2):  # before and after the migration
        runs = compare(**EXPERIMENTS[name], seeds=3, n_jobs=1, out="out", report=False).runs
    assert started_seeds == [2] * len(EXPERIMENTS[name]["agents"])
    assert get_format_version() == 2
    pd.testing.assert_frame_equal(runs[runs["seed"] < 2].reset_index(drop=True), stored, check_dtype=False)
    # Sampled final returns depend on the evaluation episodes, which differ between the releases.
    expected = read_runs_csv(PYTHON_311_RESULTS / name)
    columns = ["timesteps", "episodes", "updates", "training_return"] + ["final_return"] * (
        name == "corridor"
    )
    np.testing.assert_allclose(runs[columns], expected[columns], rtol=1e-4)


def test_changed_settings_are_rejected_without_migration():
    shutil.copytree(PYTHON_311_RESULTS / "corridor", "out")
    experiment = EXPERIMENTS["corridor"]
    agents = experiment["agents"] | {"network": partial(REINFORCE, "MlpPolicy", gamma=0.5)}
    with pytest.raises(ValueError, match="different experiment: 'network' was"):
        compare(**experiment | {"agents": agents}, out="out")
    assert get_format_version() == 1


@pytest.mark.parametrize(
    "statement", ["DROP TABLE runs", "DELETE FROM design", "PRAGMA user_version =", "COMMIT"]
)
def test_kill_during_migration_keeps_format_1(statement):
    shutil.copytree(BANDIT_RESULTS, "out")
    assert subprocess.run([sys.executable, "-c", MIGRATION_SCRIPT, statement]).returncode == -signal.SIGKILL
    np.testing.assert_equal(load_rows("out"), load_rows(BANDIT_RESULTS))
    assert get_format_version() == 1

    database = ResultsDatabase("out")
    database.begin_experiment(database.find_metadata())
    np.testing.assert_equal(load_rows("out"), load_rows(BANDIT_RESULTS))
    assert get_format_version() == 2
