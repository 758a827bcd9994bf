"""Every agent on a GPU against the same run on the CPU. They are skipped without CUDA."""

import numpy as np
import pytest
import torch
from support import force_torch_mode

import pg_agents

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

ROLLOUT = {"n_steps": 32, "batch_size": 16}
REPLAY = {"learning_starts": 40, "batch_size": 16, "buffer_size": 1000}
CASES = [
    ("REINFORCE", "MlpPolicy", "CartPole-v1", {"episodes_per_update": 1}),
    ("REINFORCEBaseline", "MlpPolicy", "CartPole-v1", {"gae_lambda": 0.9}),
    ("ActorCritic", "MlpPolicy", "Pendulum-v1", {"trace_decay": 0.5}),
    ("AllActions", "MlpPolicy", "CartPole-v1", {}),
    ("GradientBandit", "LinearPolicy", "GaussianBandit-v0", {}),
    ("QLearning", "LinearPolicy", "GaussianBandit-v0", {}),
    ("UCB", "LinearPolicy", "GaussianBandit-v0", {}),
    ("HillClimbing", "LinearPolicy", "GaussianBandit-v0", {}),
    ("GeneticSearch", "LinearPolicy", "GaussianBandit-v0", {}),
    ("CMAES", "LinearPolicy", "GaussianBandit-v0", {}),
    ("NaturalPolicyGradient", "LinearPolicy", "GaussianBandit-v0", {}),
    ("GRPO", "MlpPolicy", "CartPole-v1", {"group_size": 2}),
    ("A2C", "MlpPolicy", "CartPole-v1", {}),
    ("A3C", "MlpPolicy", "CartPole-v1", {}),
    ("PPO", "MlpPolicy", "Pendulum-v1", ROLLOUT | {"use_sde": True}),
    ("TRPO", "MlpPolicy", "CartPole-v1", ROLLOUT | {"cg_max_steps": 3}),
    ("DQN", "MlpPolicy", "CartPole-v1", REPLAY),
    ("DDPG", "MlpPolicy", "Pendulum-v1", REPLAY),
    ("TD3", "MlpPolicy", "Pendulum-v1", REPLAY),
    ("SAC", "MlpPolicy", "Pendulum-v1", REPLAY),
]


@pytest.mark.parametrize(("name", "policy", "env_id", "options"), CASES, ids=[case[0] for case in CASES])
def test_cuda_update_matches_cpu(name, policy, env_id, options, tmp_path):
    agent, updates = getattr(pg_agents, name), []
    for device in ("cpu", "cuda"):
        model = agent(policy, env_id, seed=0, device=device, **options)
        start = model.policy.parameters_to_vector()
        updates.append(force_torch_mode(model).learn(96).policy.parameters_to_vector() - start)
    assert model.policy.device.type == "cuda"
    expected, actual = updates
    assert np.linalg.norm(actual - expected) < 1e-2 * np.linalg.norm(expected)

    model.save(tmp_path / "model")
    observation = model.observation_space.sample()
    for device in ("cpu", "cuda"):
        loaded = agent.load(tmp_path / "model", env_id, device=device)
        np.testing.assert_array_equal(
            loaded.policy.parameters_to_vector(), model.policy.parameters_to_vector()
        )
        assert loaded.action_space.contains(loaded.predict(observation)[0][()])
        loaded.learn(48)
