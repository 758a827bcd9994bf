"""Functions and classes in saved models, across Python versions. Python 3.11 wrote the fixtures."""

import copy
import json
import re
import zipfile
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from support import CORRIDOR, get_weights

from pg_agents import A2C, REINFORCE, ActorCritic, REINFORCEBaseline

pytestmark = pytest.mark.usefixtures("uncompiled")

FIXTURES = Path(__file__).parents[2] / "fixtures" / "models-v1-bytecode"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


class SmallPolicy(ActorCriticPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, net_arch=[4], **kwargs)


def make_corridor():
    return gym.make(CORRIDOR, observable=True)


def assert_policy_restored(model, fixture_name):
    np.testing.assert_allclose(model.action_probabilities([0, 1, 2]), EXPECTED[fixture_name], rtol=1e-6)


def save_as_other_version(model, path):
    """Save the model, and change the Python version that the file reports."""
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["system_info.txt"] = re.sub(rb"Python: \S+", b"Python: 3.99.0", members["system_info.txt"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("fixture_name", "agent", "attribute"),
    [
        ("lambda-schedule", REINFORCE, "learning_rate"),
        ("class-schedule", REINFORCEBaseline, "value_learning_rate"),
        ("sb3-a2c", A2C, "learning_rate"),
    ],
)
def test_foreign_schedule_is_required_only_for_training(fixture_name, agent, attribute):
    model = agent.load(FIXTURES / fixture_name, make_corridor())
    model.save("resaved")
    for restored in (model, copy.deepcopy(model), agent.load("resaved", make_corridor())):
        assert_policy_restored(restored, fixture_name)
        with pytest.raises(ValueError, match=rf'Python 3\.11.*custom_objects={{"{attribute}"'):
            restored.learn(100, reset_num_timesteps=False)
        assert restored.num_timesteps == 300
    model = agent.load(FIXTURES / fixture_name, make_corridor(), custom_objects={attribute: lambda _: 0.01})
    initial_weights = get_weights(model)
    assert not np.array_equal(get_weights(model.learn(200)), initial_weights)


@pytest.mark.parametrize(
    ("fixture_name", "agent", "name", "replacement"),
    [
        ("features", ActorCritic, "features", lambda observation, action: np.eye(2)[action]),
        ("activation", REINFORCE, "activation_fn", torch.nn.Softsign),
        ("policy-class", REINFORCE, "policy_class", SmallPolicy),
    ],
)
def test_foreign_policy_code_is_requested_by_name(fixture_name, agent, name, replacement):
    with pytest.raises(ValueError, match=rf'Python 3\.11.*custom_objects={{"{name}"'):
        agent.load(FIXTURES / fixture_name)
    model = agent.load(FIXTURES / fixture_name, make_corridor(), custom_objects={name: replacement})
    assert_policy_restored(model, fixture_name)
    assert model.learn(20, reset_num_timesteps=False).num_timesteps == 320


def test_set_parameters_needs_no_foreign_code():
    model = REINFORCE(SmallPolicy, make_corridor())
    model.set_parameters(FIXTURES / "policy-class.zip")
    assert_policy_restored(model, "policy-class")


def test_schedule_is_exact_on_same_version_and_interpolated_on_another():
    model = REINFORCE("LinearPolicy", CORRIDOR, lambda progress: 1e-3 * progress**2, seed=0)
    model.save("same")
    assert REINFORCE.load("same").lr_schedule(0.12345) == 1e-3 * 0.12345**2
    loaded = REINFORCE.load(save_as_other_version(model, "other.zip"), CORRIDOR)
    assert loaded.lr_schedule(0.12345) == pytest.approx(1e-3 * 0.12345**2, rel=1e-4)
    np.testing.assert_allclose(get_weights(loaded.learn(500)), get_weights(model.learn(500)), atol=1e-6)


def test_saving_does_not_advance_stateful_schedule_or_fail_at_pole():
    calls = []
    model = REINFORCE("LinearPolicy", CORRIDOR, lambda progress: calls.append(progress) or 1e-6 / progress)
    calls.clear()
    loaded = REINFORCE.load(save_as_other_version(model, "model.zip"))
    assert not calls
    assert loaded.lr_schedule(0.5) == pytest.approx(2e-6)


def test_features_of_discrete_observations_are_saved_as_tables():
    features = {"features": lambda state, action: [action, state * action], "value_features": lambda _: [1.0]}
    model = ActorCritic("LinearPolicy", make_corridor(), policy_kwargs=features, seed=0).learn(200)
    loaded = ActorCritic.load(save_as_other_version(model, "model.zip"))
    np.testing.assert_array_equal(loaded.action_probabilities([0, 2]), model.action_probabilities([0, 2]))


def test_bytecode_in_nested_pickle_is_not_loaded(monkeypatch):
    monkeypatch.setattr("pg_agents.jit.program.Program.is_enabled", True)
    features = numba.jit(lambda observation, action: observation * action, forceobj=True)
    model = REINFORCE("LinearPolicy", "CartPole-v1", policy_kwargs={"features": features})
    with pytest.raises(ValueError, match=r'custom_objects={"policy_kwargs"'):
        REINFORCE.load(save_as_other_version(model, "model.zip"))


def test_unused_foreign_attribute_does_not_prevent_training():
    model = REINFORCE("LinearPolicy", CORRIDOR)
    model.postprocess = lambda value: value
    loaded = REINFORCE.load(save_as_other_version(model, "model.zip"), CORRIDOR).learn(10)
    with pytest.raises(ValueError, match=r'custom_objects={"postprocess"'):
        loaded.postprocess(1)
