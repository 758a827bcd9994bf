"""A network's queued traces against torch mode, which updates z with autograd at every step."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from support import force_torch_mode

from pg_agents import ActorCritic


def create_model(env_id, n_envs, n_steps):
    return ActorCritic(
        "MlpPolicy",
        make_vec_env(env_id, n_envs, env_kwargs={"max_episode_steps": 45}),
        1e-4,
        value_learning_rate=1e-4,
        trace_decay=0.95,
        ent_coef=0.5,
        discount_updates=True,
        n_steps=n_steps,
        policy_kwargs={"net_arch": [8], "optimizer_class": torch.optim.SGD},
        seed=0,
    )


def assert_same_update(model, reference, start):
    actual, expected = (each.policy.parameters_to_vector() - start for each in (model, reference))
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("n_steps", [7, 40])  # 40 is longer than the queue
@pytest.mark.parametrize(("env_id", "n_envs"), [("CartPole-v1", 1), ("Pendulum-v1", 3)])
def test_queued_traces_match_autograd(env_id, n_envs, n_steps):
    model = create_model(env_id, n_envs, n_steps)
    start = model.policy.parameters_to_vector()
    assert model.learn(120 * n_envs).execution.mode == "compiled"
    assert_same_update(
        model, force_torch_mode(create_model(env_id, n_envs, n_steps)).learn(120 * n_envs), start
    )


def test_queued_steps_survive_saving_and_change_of_mode(tmp_path):
    model = create_model("CartPole-v1", 1, 40)
    start = model.policy.parameters_to_vector()
    model.learn(50).save(tmp_path / "model")
    force_torch_mode(model).learn(70, reset_num_timesteps=False)
    assert model.execution.mode == "torch"
    assert_same_update(model, create_model("CartPole-v1", 1, 40).learn(120), start)
