import importlib
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C

from pg_agents import REINFORCE, LinearPolicy, Results, compare
from pg_agents.experiments import named
from pg_agents.experiments.config import description
from pg_agents.experiments.execution import job
from pg_agents.jit.fingerprint import FingerprintError

EXPERIMENT = {
    "agents": {"R": partial(REINFORCE, "LinearPolicy", learning_rate=lambda remaining: 1e-4 * remaining)},
    "env": "ShortCorridor-v0",
    "seeds": 3,
    "episodes": 20,
    "out": "out",
    "n_jobs": 1,
    "report": False,
}
DATABASE = Path("out/results.sqlite")
ENV_MODULE = """
import gymnasium as gym

class ConstantEnv(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        return 0, {reward}, True, False, {{}}

def create_env():
    return ConstantEnv()
"""


def test_added_seeds_run_only_new_runs(started_seeds, assert_same_runs):
    compare(**EXPERIMENT)
    extended = compare(**EXPERIMENT | {"seeds": 5})
    assert compare(**EXPERIMENT | {"seeds": [1]}).runs["seed"].tolist() == [1]
    assert started_seeds == [0, 1, 2, 3, 4]
    assert_same_runs(extended, Results.load("out"))
    assert_same_runs(extended, compare(**EXPERIMENT | {"seeds": 5, "out": None}))


def test_interrupt_keeps_finished_runs(started_seeds, monkeypatch, keyboard_interrupts):
    with monkeypatch.context() as patch:
        iterate_stages = job.Job.iterate_stages
        patch.setattr(
            job.Job,
            "iterate_stages",
            lambda self, seed: iterate_stages(self, seed) if seed < 6 else signal.raise_signal(signal.SIGINT),
        )
        with pytest.raises(KeyboardInterrupt):
            compare(**EXPERIMENT | {"seeds": 8})
    runs = Results.load("out").runs
    assert runs["status"].tolist() == ["ok"] * 6 + ["missing"] * 2
    assert runs["final_return"].isna().sum() == 2
    compare(**EXPERIMENT | {"seeds": 8})
    assert started_seeds == list(range(8))


def test_failed_runs_are_repeated(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(job, "score_policy", lambda *_: bytearray(2**60))
        assert compare(**EXPERIMENT).runs["error"].str.startswith("MemoryError").all()
    assert (compare(**EXPERIMENT).runs["status"] == "ok").all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episodes": 21}, "the budget was 20 episodes"),
        ({"points": 2}, "points"),
        ({"eval_episodes": 2}, "eval_episodes"),
        ({"eval_points": 2}, "eval_points"),
        ({"callback": lambda: None}, "callback"),
        ({"env": "AliasedGridworld-v0"}, "the environment was ShortCorridor-v0"),
        ({"env_kwargs": {"length": 4}}, "'length': 4"),
        ({"env_kwargs": lambda seed: {"length": 4 + seed}}, "the environment"),
        ({"agents": {"other": EXPERIMENT["agents"]["R"]}}, "list of agents"),
        (
            {
                "agents": {
                    "R": partial(REINFORCE, "LinearPolicy", learning_rate=lambda remaining: 2e-4 * remaining)
                }
            },
            "'R' was",
        ),
    ],
)
def test_different_experiment_is_rejected_without_writing(changes, message):
    compare(**EXPERIMENT)
    before = DATABASE.read_bytes()
    with pytest.raises(ValueError, match=f"different experiment.*{message}"):
        compare(**EXPERIMENT | changes)
    assert DATABASE.read_bytes() == before


def test_changed_wrapper_setting_is_different_experiment():
    arguments = {
        "env": "CartPole-v1",
        "seeds": 1,
        "timesteps": 1,
        "eval_episodes": 1,
        "out": "out",
        "report": False,
    }
    compare({"a": named("a2c", frame_stack=2)}, **arguments)
    with pytest.raises(ValueError, match=r"n_stack=2.*n_stack=3"):
        compare({"a": named("a2c", frame_stack=3)}, **arguments)


@pytest.mark.parametrize("entry_point", ["ConstantEnv", "create_env"])
@pytest.mark.parametrize("env", ["Constant-v0", lambda: gym.make("Constant-v0")], ids=["id", "function"])
def test_edited_string_entry_point_is_different_experiment(
    env, entry_point, started_seeds, monkeypatch, tmp_path, uncompiled
):
    def compare_with_reward(reward):
        Path("constant_env.py").write_text(ENV_MODULE.format(reward=reward))
        monkeypatch.delitem(sys.modules, "constant_env", raising=False)
        importlib.invalidate_caches()
        return compare(**EXPERIMENT | {"env": env, "seeds": 1})

    monkeypatch.syspath_prepend(tmp_path)
    registration = gym.envs.registration.EnvSpec("Constant-v0", f"constant_env:{entry_point}")
    monkeypatch.setitem(gym.registry, "Constant-v0", registration)
    assert [compare_with_reward(1.0).runs["final_return"][0] for _ in range(2)] == [1, 1]
    assert started_seeds == [0]
    with pytest.raises(ValueError, match="different experiment"):
        compare_with_reward(100.0)


def test_edited_file_in_env_kwargs_is_different_experiment(uncompiled):
    def create_env(path):
        return gym.make("GaussianBandit-v0", means=np.loadtxt(path))

    experiment = EXPERIMENT | {"env": create_env, "env_kwargs": {"path": "means.txt"}}
    for _ in range(2):
        Path("means.txt").write_text("0 1")
        compare(**experiment)
    Path("means.txt").write_text("0 2")
    with pytest.raises(ValueError, match=r"different experiment.*means\.txt #"):
        compare(**experiment)


def test_runs_without_fingerprint_are_never_reused(started_seeds, monkeypatch):
    def describe_value(value):
        raise FingerprintError

    monkeypatch.setattr(description, "describe_value", describe_value)
    compare(**EXPERIMENT)
    with pytest.warns(UserWarning, match="'R' on ShortCorridor-v0 are replaced"):
        compare(**EXPERIMENT | {"seeds": 2})
    assert started_seeds == [0, 1, 2, 0, 1]
    assert Results.load("out").runs["status"].tolist() == ["ok", "ok", "missing"]


def test_settings_modified_by_runs_are_same_experiment():
    policy_kwargs = {"initial_probs": [0.5, 0.5]}
    agents = {"A2C": lambda env, seed: A2C(LinearPolicy, env, policy_kwargs=policy_kwargs, seed=seed)}
    compare(**EXPERIMENT | {"agents": agents, "seeds": 1})
    assert "optimizer_class" in policy_kwargs
    assert len(compare(**EXPERIMENT | {"agents": agents, "seeds": 2}).runs) == 2


def test_foreign_files_are_not_overwritten():
    Path("out").mkdir()
    Path("out/runs.csv").write_text("not results")
    with pytest.raises(ValueError, match=r"has a runs\.csv"):
        compare(**EXPERIMENT)
    with pytest.raises(ValueError, match="is a file"):
        compare(**EXPERIMENT | {"out": "out/runs.csv"})
    with pytest.raises(FileNotFoundError, match="holds no results"):
        Results.load("out")
    assert [path.name for path in Path("out").iterdir()] == ["runs.csv"]


def test_kill_during_write_loses_only_that_write(started_seeds, assert_same_runs):
    expected = compare(**EXPERIMENT)
    size = DATABASE.stat().st_size
    # The batch exceeds SQLite's cache, so the file is partly written when the last run kills the process.
    script = """
import os, signal, numpy as np
from pg_agents.experiments.storage.records import Run
from pg_agents.experiments.storage.database import ResultsDatabase
class KillingValue:
    def __conform__(self, _): os.kill(os.getpid(), signal.SIGKILL)
runs = [Run("R", seed, "ok", env="ShortCorridor-v0", curves=np.zeros((1, 20))) for seed in range(50_000)]
ResultsDatabase("out").add_runs([*runs, Run("R", 0, KillingValue())])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert DATABASE.stat().st_size > size
    assert_same_runs(Results.load("out"), expected)
    compare(**EXPERIMENT | {"seeds": 4})
    assert started_seeds == [0, 1, 2, 3]


def test_empty_database_file_is_usable():
    Path("out").mkdir()
    DATABASE.touch()
    assert len(compare(**EXPERIMENT).runs) == 3


def test_full_disk_is_reported_and_keeps_stored_runs():
    before = compare(**EXPERIMENT)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (DATABASE.stat().st_size, limits[1]))
    try:
        with pytest.raises(OSError, match=r"results\.sqlite.*disk"):
            compare(**EXPERIMENT | {"seeds": 200})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert np.array_equal(Results.load("out").curve("R")[:3], before.curve("R"))
    assert (compare(**EXPERIMENT | {"seeds": 200}).runs["status"] == "ok").all()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "has format 3.*Upgrade"),
        ("PRAGMA user_version = 0", "not a results file"),
        ("UPDATE design SET json = '{}'", "damaged"),
        ("UPDATE runs SET curves = x'00'", "damaged"),
    ],
)
def test_newer_or_corrupt_database_is_rejected(statement, message):
    compare(**EXPERIMENT)
    with closing(sqlite3.connect(DATABASE)) as connection, connection:
        connection.execute(statement)
    for open_directory in (partial(Results.load, "out"), partial(compare, **EXPERIMENT)):
        with pytest.raises(ValueError, match=message):
            open_directory()


def test_truncated_database_is_rejected():
    compare(**EXPERIMENT)
    DATABASE.write_bytes(DATABASE.read_bytes()[:6000])
    with pytest.raises(ValueError, match="damaged"):
        Results.load("out")
