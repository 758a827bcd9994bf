import pickle
import threading
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3 import A2C
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from pg_agents import compare
from pg_agents.experiments import named
from pg_agents.experiments.execution import saved_models
from pg_agents.experiments.execution.evaluation import play_episodes
from pg_agents.experiments.execution.saved_models import get_model_path, load_run_model
from pg_agents.experiments.storage.records import RunKey

pytestmark = [pytest.mark.usefixtures("uncompiled"), pytest.mark.filterwarnings("ignore:.*already wrapped")]

PENDULUM = {"env": {"env": partial(gym.make, "Pendulum-v1", max_episode_steps=10)}}
EXPERIMENT = {
    "seeds": [3],
    "timesteps": 40,
    "eval_episodes": 2,
    "save_models": True,
    "out": "out",
    "report": False,
}


def create_logging_model(env, seed):
    vec_env = VecNormalize(DummyVecEnv([lambda: Monitor(env, "inner")]))
    return A2C("MlpPolicy", VecMonitor(vec_env, "outer"), seed=seed)


def create_normalized_env():
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    env.unwrapped.lock = threading.Lock()  # the env itself need not be picklable
    return NormalizeObservation(env)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (named("a2c", normalize=True, frame_stack=2, n_envs=2), PENDULUM["env"]),
        (named("reinforce", policy="LinearPolicy", normalize=True), PENDULUM["env"]),
        (create_logging_model, PENDULUM["env"]),
        ("a2c", {"env": create_normalized_env}),
    ],
    ids=["settings", "ours", "factory", "env function"],
)
def test_loaded_model_reproduces_final_return(agent, env):
    results = compare({"a": agent}, env, **EXPERIMENT)
    model = load_run_model("out", "env", "a", 3)
    assert model.num_timesteps == 40
    assert play_episodes(model, model.get_env(), 3, 2).mean() == results.runs["final_return"][0]


def test_statistics_are_frozen_and_open_with_sb3_alone():
    compare({"a": named("a2c", normalize=True)}, **PENDULUM, **EXPERIMENT)
    normalizer = load_run_model("out", "env", "a", 3).get_vec_normalize_env()
    assert (normalizer.training, normalizer.norm_reward) == (False, False)
    assert normalizer.obs_rms.count == pytest.approx(1 + 40, abs=0.01)
    with zipfile.ZipFile(get_model_path("out", RunKey("env", "a", 3))) as archive:
        np.testing.assert_array_equal(
            pickle.loads(archive.read("vecnormalize.pkl")).obs_rms.mean, normalizer.obs_rms.mean
        )


def test_runs_without_models_are_repeated(started_seeds):
    compare(["a2c"], **PENDULUM, **EXPERIMENT | {"save_models": False})
    with pytest.raises(FileNotFoundError, match="save_models=True"):
        load_run_model("out", "env", "a2c", 3)
    for _ in range(2):
        compare(["a2c"], **PENDULUM, **EXPERIMENT)
    assert started_seeds == [3, 3]


def test_labels_map_to_distinct_directories_inside_output_directory():
    labels = ["../a", "..\\a", "/a", "A", "a", "..", "γ", "λ", "x" * 500]
    paths = [get_model_path("out", RunKey(label, label, 0)) for label in labels]
    assert len({str(path).lower() for path in paths}) == len(labels)
    assert {path.resolve().parents[2] for path in paths} == {Path("out/models").resolve()}
    assert max(len(part) for path in paths for part in path.parts) < 100


def test_bytecode_of_other_python_version_is_not_run(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved_models, "_PYTHON_VERSION", "3.14")
        compare(["a2c"], {"id": "Pendulum-v1", "function": lambda: gym.make("Pendulum-v1")}, **EXPERIMENT)
    assert load_run_model("out", "id", "a2c", 3).num_timesteps == 40
    with pytest.raises(ValueError, match=r"bytecode of Python 3\.14"):
        load_run_model("out", "function", "a2c", 3)
