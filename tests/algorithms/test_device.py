"""The choice of `device="auto"`, with torch's "meta" device in place of a GPU."""

import gymnasium as gym
import pytest
import torch

from pg_agents import DQN, PPO, REINFORCE, SAC, TD3


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr("pg_agents.algorithms.base._get_default_device", lambda: torch.device("meta"))


@pytest.mark.parametrize(
    ("agent", "env_id"),
    [
        (REINFORCE, "CartPole-v1"),
        (PPO, "CartPole-v1"),
        (DQN, "CartPole-v1"),
        (TD3, "Pendulum-v1"),
        (SAC, "Pendulum-v1"),
    ],
)
def test_default_network_stays_on_cpu_and_wide_network_moves(agent, env_id):
    assert agent("MlpPolicy", env_id).policy.device.type == "cpu"
    assert agent("MlpPolicy", env_id, policy_kwargs={"net_arch": [2048, 2048]}).policy.device.type == "meta"


def test_larger_batch_moves_same_network():
    assert SAC("MlpPolicy", "Pendulum-v1", batch_size=4096).policy.device.type == "meta"


def test_large_table_stays_on_cpu():
    env = gym.make("ShortCorridor-v0", observable=True, length=100_000)
    assert PPO("LinearPolicy", env, n_epochs=1000, batch_size=2048).policy.device.type == "cpu"
