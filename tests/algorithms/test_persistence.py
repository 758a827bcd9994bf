import base64
import copy
import io
import json
import multiprocessing
import os
import pickle
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import torch
from stable_baselines3 import A2C
from support import AGENTS, CORRIDOR, RULES, create_vec_env, force_torch_mode, get_weights, make_mdp

import pg_agents
from pg_agents import REINFORCE, ActorCritic, LinearPolicy, QLearning, REINFORCEBaseline

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models-v1"


def rewrite_member(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def resume_original_and_loaded(model, path):
    """Load the model onto a copy of its env, train both, and return their weights."""
    model.save(path)
    env = copy.deepcopy(model.env)
    loaded = type(model).load(path, env, force_reset=False)
    env._reset_seeds()
    return [get_weights(each.learn(300, reset_num_timesteps=False)) for each in (model, loaded)]


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("name", RULES)
def test_loaded_model_resumes_exactly(name, n_envs, tmp_path, uncompiled):
    agent, settings = RULES[name]
    model = agent("LinearPolicy", create_vec_env(n_envs=n_envs), seed=0, **settings).learn(200)
    np.testing.assert_array_equal(*resume_original_and_loaded(model, tmp_path / "model"))


@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode])
@pytest.mark.parametrize(
    ("agent", "settings"),
    [(REINFORCEBaseline, {"episodes_per_update": 4}), (ActorCritic, {"trace_decay": 0.5})],
)
def test_adam_state_and_partial_batch_are_saved(agent, settings, prepare, tmp_path):
    model = prepare(agent("MlpPolicy", "CartPole-v1", seed=0, **settings)).learn(215)
    np.testing.assert_allclose(*resume_original_and_loaded(model, tmp_path / "model"), atol=1e-4)


@pytest.mark.parametrize("name", RULES)
def test_load_with_different_env_count(name, tmp_path, uncompiled):
    agent, settings = RULES[name]
    agent("LinearPolicy", create_vec_env(n_envs=3), seed=0, **settings).learn(100).save(tmp_path / "model")
    model = agent.load(tmp_path / "model", make_mdp())
    updates = model._n_updates
    assert model.learn(200)._n_updates > updates


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_resumes_independently(duplicate):
    model = REINFORCEBaseline("MlpPolicy", "CartPole-v1", episodes_per_update=1, seed=0).learn(200)
    model_copy = duplicate(model)
    np.testing.assert_array_equal(
        *(get_weights(each.learn(200, reset_num_timesteps=False)) for each in (model_copy, model))
    )


@pytest.mark.parametrize("agent", AGENTS)
def test_package_classes_are_not_pickled(agent, uncompiled):
    file = io.BytesIO()
    agent("LinearPolicy", CORRIDOR).learn(50).save(file)
    data = json.loads(zipfile.ZipFile(file).read("data"))
    pickles = [item[":serialized:"] for item in data.values() if isinstance(item, dict) and ":type:" in item]
    assert pickles
    assert not any(b"pg_agents" in base64.b64decode(text) for text in pickles)
    assert agent.load(file).num_timesteps == 50


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.zip")), ids=lambda path: path.stem)
def test_format_1_model_resumes(path, uncompiled):
    expected = json.loads((FIXTURES / "expected.json").read_text())[path.stem]
    agent = next(agent for agent in AGENTS if agent.__name__ == expected["agent"])
    model = agent.load(path, make_mdp())
    np.testing.assert_allclose(model.action_probabilities([0, 1]), expected["probabilities"], rtol=1e-5)
    model.learn(100, reset_num_timesteps=False)
    np.testing.assert_allclose(model.action_probabilities([0, 1]), expected["after_100_steps"], rtol=1e-3)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.zip")), ids=lambda path: path.stem)
def test_format_1_keys_are_all_read(path, uncompiled):
    """`set_state` ignores unknown keys and `load` accepts unknown attributes, so a rename would be silent."""
    with zipfile.ZipFile(path) as archive:
        agent = getattr(pg_agents, json.loads(archive.read("pg_agents.json"))["classes"][0])
        arrays = dict(np.load(io.BytesIO(archive.read("learner.npz"))))
        attributes = json.loads(archive.read("data"))
    model = agent.load(path, create_vec_env(n_envs=attributes["n_envs"]), force_reset=False)
    state = model._get_training_state()[1]
    # The episodes of a leave-one-out batch are read into one buffer, with returns in place of rewards.
    held_count = sum(name.startswith("held/") for name in arrays) // 3
    for i in range(held_count):
        rows = slice(*state["batch/offsets"][i : i + 2])
        returns = state["batch/advantages"][rows]
        rewards = returns - model.gamma * np.append(returns[1:], 0)
        np.testing.assert_allclose(rewards, arrays.pop(f"held/{i}/rewards"))
        state |= {f"held/{i}/{name}": state[f"batch/{name}"][rows] for name in ("states", "actions")}
    for name, array in arrays.items():
        np.testing.assert_array_equal(state[name], array, err_msg=name)
    assert attributes.keys() <= vars(agent("LinearPolicy", make_mdp()).learn(1)).keys()


def test_torch_compiled_policy_is_saved_with_plain_keys(uncompiled):
    model = REINFORCE("MlpPolicy", CORRIDOR, seed=0)
    model.policy = torch.compile(model.policy, backend="eager")
    model.save("model")
    np.testing.assert_array_equal(get_weights(REINFORCE.load("model")), get_weights(model))
    model.set_parameters("model")


def test_load_accepts_env_id(saved_path):
    model = REINFORCE.load(saved_path, env=CORRIDOR).learn(10, reset_num_timesteps=False)
    assert (model.num_timesteps, model.execution.mode) == (12, "compiled")


@pytest.mark.parametrize("name", ["A2C", "PPO", "TRPO", "DQN", "DDPG", "TD3", "SAC"])
def test_sb3_zip_loads_into_class_of_same_name(name, uncompiled):
    settings = {"n_steps": 4} if name in ("A2C", "PPO", "TRPO") else {"learning_starts": 2, "buffer_size": 10}
    settings |= {} if name == "A2C" else {"batch_size": 4}
    env_id = "CartPole-v1" if name == "DQN" else "Pendulum-v1"
    sb3_class = getattr(sb3_contrib if name == "TRPO" else stable_baselines3, name)
    original = sb3_class("MlpPolicy", env_id, policy_kwargs={"net_arch": [4]}, **settings).learn(8)
    original.save("sb3")
    model = getattr(pg_agents, name).load("sb3", env_id)
    model.save("resaved")
    for each in (model, type(model).load("resaved")):
        np.testing.assert_equal(each.policy.parameters_to_vector(), get_weights(original))
        for key, state_dict in original.get_parameters().items():
            if "optimizer" in key:
                state = each.get_parameters()[key]["state"]
                torch.testing.assert_close({i: state[i] for i in state_dict["state"]}, state_dict["state"])
        if name == "SAC":
            assert each.log_ent_coef.item() == original.log_ent_coef.item() != 0
    assert model.learn(8, reset_num_timesteps=False).num_timesteps == 16


def test_fixtures_cover_released_agents():
    stored = {entry["agent"] for entry in json.loads((FIXTURES / "expected.json").read_text()).values()}
    assert len(stored) == 10  # all that version 0.1.0 had
    assert stored <= {agent.__name__ for agent in AGENTS}


@pytest.mark.parametrize("policy", ["MlpPolicy", LinearPolicy])
def test_set_parameters_from_sb3_a2c(policy, tmp_path, uncompiled):
    a2c = A2C(policy, "CartPole-v1", seed=1).learn(10)
    a2c.save(tmp_path / "a2c")
    model = ActorCritic(policy, "CartPole-v1", seed=0)
    model.set_parameters(tmp_path / "a2c")
    np.testing.assert_array_equal(get_weights(model), get_weights(a2c))
    assert model.learn(40).execution.mode == "compiled"


@pytest.fixture
def saved_path(tmp_path):
    path = tmp_path / "model.zip"
    REINFORCE("LinearPolicy", CORRIDOR, seed=0).learn(2).save(path)
    return path


def test_full_disk_preserves_existing_file(saved_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    original_bytes = saved_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        REINFORCE("LinearPolicy", CORRIDOR).save(saved_path)
    assert saved_path.read_bytes() == original_bytes
    assert list(saved_path.parent.iterdir()) == [saved_path]


def test_kill_during_save_preserves_existing_file(saved_path):
    def die_while_saving():
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        REINFORCE("LinearPolicy", CORRIDOR).save(saved_path)

    process = multiprocessing.get_context("fork").Process(target=die_while_saving)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert REINFORCE.load(saved_path).num_timesteps == 2


def test_damaged_newer_and_foreign_files_are_rejected(saved_path, tmp_path):
    with pytest.raises(ValueError, match="holds a REINFORCE, not a QLearning"):
        QLearning.load(saved_path)
    A2C("MlpPolicy", CORRIDOR).save(tmp_path / "a2c")
    with pytest.raises(ValueError, match=r"holds a A2C, not a REINFORCE.*set_parameters"):
        REINFORCE.load(tmp_path / "a2c")
    rewrite_member(saved_path, "pg_agents.json", lambda text: text.replace(b'"format": 1', b'"format": 2'))
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        REINFORCE.load(saved_path)
    saved_path.write_bytes(saved_path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="truncated"):
        REINFORCE.load(saved_path)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("episodes/0/states", [[0], [7]], "outside its space"),
        ("episodes/0/actions", [[-1], [0]], "outside its space"),
        ("episodes/0/states", [[0]], "shape"),
        ("batched", [1, 2], "shape"),
    ],
)
def test_invalid_saved_arrays_are_rejected(saved_path, name, value, message):
    def change(content):
        changed = io.BytesIO()
        np.savez(changed, **{**np.load(io.BytesIO(content)), name: np.array(value)})
        return changed.getvalue()

    rewrite_member(saved_path, "learner.npz", change)
    with pytest.raises(ValueError, match=message):
        REINFORCE.load(saved_path)
