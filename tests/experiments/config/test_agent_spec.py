from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import ClipReward, TimeAwareObservation
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from pg_agents import REINFORCE, compare
from pg_agents.algorithms import tuned
from pg_agents.engine.sb3.callbacks import StopAtBudget
from pg_agents.experiments import named
from pg_agents.experiments.config import catalog
from pg_agents.experiments.config.agent_spec import AgentResolver
from pg_agents.experiments.config.arguments import suggest_argument
from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.execution.job import Job
from pg_agents.experiments.storage.records import Budget


def create_model(agent, env_id, unit="timesteps"):
    """Return the model and the source of its settings."""
    env, budget = gym.make(env_id), Budget(unit, 100, 1)
    spec = AgentResolver(EnvSpec(env_id), env.observation_space, env.action_space, budget).resolve_agent(
        "a", agent
    )
    return Job(spec, EnvSpec(env_id), budget).create_model(0)[0], spec.source


def test_user_settings_override_shipped_settings(monkeypatch):
    shipped = {"policy": "MlpPolicy", "n_timesteps": 9, "n_envs": 2, "gamma": 0.5, "n_steps": 3}
    monkeypatch.setattr(tuned, "load_tuned_settings", lambda agent, env: shipped)
    model, source = create_model(named("actor-critic", gamma=0.9), "CartPole-v1")
    assert (model.gamma, model.n_steps, model.n_envs, source) == (0.9, 3, 2, "shipped + user")
    for settings, expected_source in [
        ({"tuned": False}, "defaults"),
        ({"policy": "LinearPolicy"}, "defaults + user"),
    ]:
        model, source = create_model(named("actor-critic", **settings), "CartPole-v1")
        assert (model.gamma, model.n_envs, source) == (0.99, 1, expected_source)


def test_sb3_agents_by_name_take_zoo_settings():
    model, source = create_model("ppo", "CartPole-v1")
    assert (model.n_envs, model.n_steps, model.gamma, source) == (8, 32, 0.98, "rl-zoo3")
    assert (model.lr_schedule(0.25), model.clip_range(0.5)) == pytest.approx((0.00025, 0.1))

    normalizer = create_model("a2c", "Pendulum-v1")[0].get_vec_normalize_env()
    assert (normalizer.num_envs, normalizer.gamma) == (8, 0.9)

    noise = create_model("td3", "Pendulum-v1")[0].action_noise
    assert np.std([noise() for _ in range(2000)]) == pytest.approx(0.1, rel=0.1)
    assert create_model(named("td3", action_noise=None), "Pendulum-v1")[0].action_noise is None
    assert create_model("ppo", "ShortCorridor-v0")[1] == "defaults"


@pytest.mark.parametrize("create_agent", [partial(named, "a2c"), partial(partial, A2C, "MlpPolicy")])
def test_boolean_string_is_not_true(create_agent):
    model, _ = create_model(create_agent(use_sde="no", policy_kwargs={"ortho_init": "FALSE"}), "Pendulum-v1")
    assert (model.use_sde, model.policy.ortho_init) == (False, False)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("name", ["a2c", "ppo"])
@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
)
def test_zoo_settings_run_in_compiled_mode(name, env_id):
    settings = dict(catalog.load_default_settings(name, env_id).settings)
    del settings["n_timesteps"]
    model, _ = create_model(named(f"pg-{name}", tuned=False, **settings), env_id)
    assert model.learn(1, StopAtBudget()).execution.mode == "compiled"


def test_shipped_settings_take_precedence_only_for_our_class():
    assert [create_model(name, "Pendulum-v1")[1] for name in ("pg-ppo", "ppo")] == ["shipped", "rl-zoo3"]


def test_episode_budget_keeps_zoo_rollout_size():
    model, _ = create_model("ppo", "CartPole-v1", "episodes")
    assert (model.n_envs, model.n_steps) == (1, 8 * 32)


def test_mujoco_v5_takes_settings_of_v4():
    settings, source = catalog.load_default_settings("ppo", "HalfCheetah-v5")
    assert (settings["n_steps"], source) == (512, "rl-zoo3")


def test_wrappers_apply_in_zoo_order():
    agent = named(
        "a2c",
        n_envs=2,
        env_wrapper=[TimeAwareObservation, {"gymnasium.wrappers.ClipReward": {"max_reward": 0.5}}],
        normalize={"clip_obs": 3.0},
        frame_stack=3,
        policy_kwargs={"activation_fn": "ELU"},
    )
    model, _ = create_model(agent, "CartPole-v1")
    env = model.get_env()
    assert [type(env), type(env.venv), type(env.envs[1]), type(env.envs[1].env)] == [
        VecFrameStack,
        VecNormalize,
        ClipReward,
        TimeAwareObservation,
    ]
    assert (model.observation_space.shape, env.venv.clip_obs) == ((3 * 5,), 3.0)
    assert model.policy.activation_fn is torch.nn.ELU


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frame_stack": 0}, "frame_stack must be"),
        ({"normalize": 1}, "normalize must be"),
        ({"env_wrapper": "no.such.Wrapper"}, "Cannot import the env_wrapper"),
        ({"env_wrapper": [3]}, "env_wrapper must be"),
        ({"noise_std": 0.1}, "needs a noise_type"),
        ({"noise_type": "pink", "noise_std": 0.1}, "noise_type must be"),
        ({"policy_kwargs": {"activation_fn": "relu"}}, "Did you mean 'ReLU'"),
    ],
)
def test_invalid_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        create_model(named("a2c", **settings), "CartPole-v1")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vf_coef", ""),
        ("n_epochs", ""),
        ("entropy_coef", "ent_coef"),
        ("n_step", "n_steps"),
        ("gama", "gamma"),
    ],
)
def test_argument_suggestion_ignores_shared_words(name, expected):
    suggestion = suggest_argument(name, ["ent_coef", "n_envs", "n_steps", "gamma"])
    assert suggestion == (f" Did you mean {expected!r}?" if expected else "")


def test_vf_coef_is_not_corrected_to_ent_coef():
    with pytest.raises(ValueError, match="vf_coef") as error:
        compare({"a": partial(REINFORCE, "MlpPolicy", vf_coef=0.5)}, "CartPole-v1", timesteps=1)
    assert "ent_coef" not in str(error.value)
