import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import gymnasium as gym
import joblib
import psutil
import pytest
import torch
from distributed import Client, LocalCluster
from stable_baselines3 import A2C

from pg_agents import REINFORCE, Results, compare
from pg_agents.experiments.execution import dask_pool, scheduling
from pg_agents.experiments.storage.database import ResultsDatabase

pytestmark = pytest.mark.timeout(600)

AGENTS = {"ours": partial(REINFORCE, "LinearPolicy", gamma=1.0), "A2C": partial(A2C, "MlpPolicy")}
EXPERIMENT = {"env": "ShortCorridor-v0", "seeds": 4, "timesteps": 100, "report": False}
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
}


def create_process_reporter():
    def report_process(env, seed):
        raise RuntimeError(f"{os.getpid()} {torch.get_num_threads()}")

    return report_process


def get_pids_and_thread_counts(results):
    return [
        set(map(int, column))
        for column in zip(*(error.split()[1:] for error in results.runs["error"]), strict=True)
    ]


def create_crashing_factory(crashing_seed):
    parent_pid = os.getpid()

    def create_model(env, seed):
        if seed == crashing_seed and os.getpid() != parent_pid:
            os.kill(os.getpid(), signal.SIGKILL)
        return REINFORCE("LinearPolicy", env, gamma=1.0, seed=seed)

    return create_model


def wait_until(condition, timeout):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was false for timeout={timeout} s"
        time.sleep(0.1)


@pytest.fixture
def always_use_workers(monkeypatch):
    monkeypatch.setattr(scheduling, "WORKER_STARTUP_SECONDS", 0)


def test_short_work_stays_in_process_with_few_writes(monkeypatch):
    batch_sizes, add_runs = [], ResultsDatabase.add_runs
    monkeypatch.setattr(
        ResultsDatabase,
        "add_runs",
        lambda database, runs: batch_sizes.append(len(runs)) or add_runs(database, runs),
    )
    results = compare({"pid": create_process_reporter()}, **EXPERIMENT | {"seeds": 200}, n_jobs=2, out="out")
    assert get_pids_and_thread_counts(results)[0] == {os.getpid()}
    assert len(batch_sizes) < 20


def test_workers_equal_local_runs_and_crash_fails_one_run(always_use_workers, assert_same_runs, monkeypatch):
    monkeypatch.setitem(gym.registry, "Copy-v0", replace(gym.spec("ShortCorridor-v0"), id="Copy-v0"))
    experiment = EXPERIMENT | {"env": lambda: gym.make("Copy-v0")}
    results = compare(AGENTS, **experiment, n_jobs=2)
    assert set(results.runs["status"]) == {"ok"}
    assert_same_runs(results, compare(AGENTS, **experiment, n_jobs=1))

    pids, thread_counts = get_pids_and_thread_counts(
        compare({"pid": create_process_reporter()}, **EXPERIMENT, n_jobs=2)
    )
    assert os.getpid() not in pids
    assert thread_counts == {1}

    runs = compare({"crash": create_crashing_factory(2)}, **EXPERIMENT, n_jobs=2).runs
    assert runs["status"].tolist() == ["ok", "ok", "failed", "ok"]
    assert "crashed" in runs["error"][2]


def test_workers_load_edited_module(always_use_workers, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for version in ("first", "second one"):
        Path("edited_factory.py").write_text(f"def create_model(env, seed): raise RuntimeError({version!r})")
        factory = importlib.reload(importlib.import_module("edited_factory")).create_model
        assert set(compare({"a": factory}, **EXPERIMENT, n_jobs=2).runs["error"]) == {
            f"RuntimeError: {version}"
        }


def test_dask_cluster(cli, assert_same_runs, monkeypatch, tmp_path):
    """One test, because each worker takes seconds to start."""
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        expected = compare(AGENTS, **EXPERIMENT, n_jobs=1)
        task_count = cluster.scheduler.n_tasks
        assert (
            cli(
                "compare ShortCorridor-v0 a2c --seeds 4 --timesteps 100 --scheduler",
                cluster.scheduler_address,
            )[0]
            == 0
        )
        assert cluster.scheduler.n_tasks > task_count

        with joblib.parallel_config(backend="dask"):
            assert_same_runs(compare(AGENTS, **EXPERIMENT, save_models=True, out="out"), expected)
            assert len(list(Path("out/models").rglob("*.zip"))) == 8

            (tmp_path / "client").mkdir()
            Path("client/client_module.py").write_text("def create_model(env, seed): raise RuntimeError")
            monkeypatch.syspath_prepend(tmp_path / "client")
            runs = compare({"a": importlib.import_module("client_module").create_model}, **EXPERIMENT).runs
            assert runs["error"].str.contains("No module named 'client_module'").all()

            runs = compare({"crash": create_crashing_factory(1)}, **EXPERIMENT | {"seeds": 2}).runs
            assert runs["status"].tolist() == ["ok", "failed"]

            cluster.scale(0)
            wait_until(lambda: not client.nthreads(), timeout=60)
            monkeypatch.setattr(dask_pool, "MIN_WORKER_TIMEOUT_SECONDS", 1)
            short_timeout = joblib.parallel_config(backend="dask", wait_for_workers_timeout=1)
            with short_timeout, pytest.raises(TimeoutError, match="no worker for 1 s"):
                compare(AGENTS, **EXPERIMENT)


def test_dask_uses_workers_that_join_late():
    """Runs are slow until the second worker has started one."""
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster):
        parent_pid, directory = os.getpid(), Path.cwd()

        def wait_for_second_worker(env, seed):
            if os.getpid() != parent_pid:
                (directory / f"{os.getpid()}.pid").touch()
                deadline = time.monotonic() + 5
                while len(list(directory.glob("*.pid"))) < 2 and time.monotonic() < deadline:
                    time.sleep(0.1)
            raise RuntimeError(f"{os.getpid()} 1")

        def add_worker():
            wait_until(lambda: any(directory.glob("*.pid")), timeout=300)
            cluster.scale(2)

        thread = threading.Thread(target=add_worker)
        thread.start()
        with joblib.parallel_config(backend="dask"):
            results = compare({"pid": wait_for_second_worker}, **EXPERIMENT | {"seeds": 60})
        thread.join()
    assert len(get_pids_and_thread_counts(results)[0]) == 2


def test_killed_script_leaves_no_workers_and_resumes():
    Path("script.py").write_text("""
import os, sys, time
from pg_agents import REINFORCE, compare
from pg_agents.experiments.execution import scheduling

def create_model(env, seed):
    if seed >= 2 and os.path.exists("block"):
        time.sleep(600)
    return REINFORCE("LinearPolicy", env, seed=seed, learning_rate=lambda remaining: 1e-4 * remaining)

scheduling.WORKER_STARTUP_SECONDS = 0
compare({"R": create_model}, "ShortCorridor-v0", seeds=4, episodes=9, n_jobs=int(sys.argv[1]), out="out")
""")

    def count_finished_runs():
        with suppress(FileNotFoundError):
            return len(ResultsDatabase("out").load()[1])

    Path("block").touch()
    with subprocess.Popen([sys.executable, "script.py", "2"]) as process:
        try:
            wait_until(lambda: count_finished_runs() == 2, timeout=400)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()

    def is_running(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    assert len(children) >= 2
    wait_until(lambda: not any(map(is_running, children)), timeout=100)
    before = Results.load("out").runs
    assert before["status"].tolist() == ["ok", "ok", "missing", "missing"]
    Path("block").unlink()
    subprocess.run([sys.executable, "script.py", "1"], check=True)
    after = Results.load("out").runs
    assert after["status"].tolist() == ["ok"] * 4
    assert after["seconds"][:2].tolist() == before["seconds"][:2].tolist()
    assert "<code>python script.py 1</code>" in Path("out/report.html").read_text()
