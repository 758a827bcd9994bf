"""Replay buffers and action noise, against SB3's own methods."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv, FakeImageEnv
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from pg_agents import DQN, SAC, TD3
from pg_agents.engine.replay.action_noise import GaussianProcessNoise
from pg_agents.engine.replay.array_buffer import ArrayBuffer
from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.policies.row_codecs import create_codec

SMALL = {"learning_starts": 20, "batch_size": 8, "buffer_size": 200, "seed": 0}
SMALL_NETWORK = {"policy_kwargs": {"net_arch": [8]}, **SMALL}


@pytest.mark.parametrize("n_steps", [1, 4])
@pytest.mark.parametrize("step_count", [6, 10, 13])
def test_array_buffer_stores_and_samples_as_sb3(n_steps, step_count, monkeypatch):
    n_envs, rng, space_pair = 3, np.random.default_rng(0), (spaces.Box(-9, 9, (2,)), spaces.Discrete(4))
    source, reference = (
        NStepReplayBuffer(30, *space_pair, n_envs=n_envs, n_steps=n_steps, gamma=0.5) for _ in range(2)
    )
    codecs = tuple(map(create_codec, space_pair))
    view, batch = ArrayBuffer(source, codecs, 200, 0.5, n_steps), Minibatch(200, *codecs)
    for _ in range(step_count):
        states, next_states = rng.normal(size=(2, n_envs, 2))
        actions, rewards = rng.integers(4, size=(n_envs, 1)), rng.normal(size=n_envs)
        outcomes = rng.choice(["running", "terminated", "truncated"], n_envs, p=[0.7, 0.15, 0.15])
        infos = [{"TimeLimit.truncated": outcome == "truncated"} for outcome in outcomes]
        reference.add(states, next_states, actions, rewards, outcomes != "running", infos)
        for env, outcome in enumerate(outcomes):
            flags = outcome == "terminated", outcome == "truncated"
            view.add(env, states[env], actions[env], rewards[env], next_states[env], *flags)
        view.end_step()
    view.write_back()
    assert (source.pos, source.full) == (reference.pos, reference.full)
    view.sample(batch, rng)
    assert set(view.first_rows) == set(range(n_envs * reference.size()))
    monkeypatch.setattr(np.random, "randint", lambda *_, size: view.first_rows % n_envs)
    expected = reference._get_samples(view.first_rows // n_envs)
    np.testing.assert_array_equal(batch.observations, expected.observations)
    np.testing.assert_array_equal(batch.actions, expected.actions)
    np.testing.assert_array_equal(batch.next_observations, expected.next_observations)
    np.testing.assert_allclose(batch.rewards, expected.rewards[:, 0], atol=1e-6)
    np.testing.assert_allclose(batch.discounts, (expected.discounts * (1 - expected.dones))[:, 0])


@pytest.mark.parametrize(
    "source",
    [
        NormalActionNoise(np.array([1.0, -2.0]), np.array([0.5, 3.0])),
        OrnsteinUhlenbeckActionNoise(
            np.array([1.0, -2.0]), np.array([0.5, 3.0]), 0.7, 0.2, np.array([4.0, 5.0])
        ),
    ],
)
def test_noise_equals_sb3_given_same_random_numbers(source, monkeypatch):
    noise, rng = GaussianProcessNoise(source, 2, (2,)), np.random.default_rng(0)
    monkeypatch.setattr(np.random, "normal", np.random.default_rng(0).normal)
    for step in range(6):
        if step == 3:
            noise.reset(1)
            source.reset()
        action = np.zeros(2)
        noise.add_to(1, action, rng)
        np.testing.assert_allclose(action, source(), rtol=1e-6)


def test_custom_noise_runs_in_torch_mode():
    class CountingNoise(ActionNoise):
        count = 0

        def __call__(self):
            self.count += 1
            return np.array([9.0 if self.count % 2 else -9.0])

    model = TD3(
        "MlpPolicy", make_vec_env("Pendulum-v1", 2), action_noise=CountingNoise(), **SMALL_NETWORK
    ).learn(6)
    assert "CountingNoise" in model.execution.reason
    assert model.replay_buffer.actions[:3, :, 0].tolist() == [[1, 1], [-1, -1], [1, 1]]


def test_n_step_return_does_not_cross_reset_by_learn(uncompiled):
    model = SAC("MlpPolicy", "Pendulum-v1", n_steps=3, **SMALL_NETWORK).learn(4).learn(4)
    assert model.replay_buffer.timeouts[:8, 0].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_vec_normalize_transitions_are_stored_unnormalized():
    def create_env():
        return make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=4), 2)

    normalized = SAC("MlpPolicy", VecNormalize(create_env()), **SMALL_NETWORK).learn(20)
    plain = SAC("MlpPolicy", create_env(), **SMALL_NETWORK)
    plain.policy.register_forward_hook(lambda *_: None)
    plain.learn(20)  # the same random actions
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        np.testing.assert_allclose(
            *(getattr(each.replay_buffer, name) for each in (normalized, plain)), atol=1e-5
        )
    inputs = []
    normalized.critic.register_forward_pre_hook(lambda module, arguments: inputs.append(arguments[0].clone()))
    normalized.train(1)
    expected = normalized.env.normalize_obs(normalized.replay_buffer.observations[:10].reshape(-1, 3))
    assert torch.cdist(inputs[0], torch.tensor(expected)).amin(dim=1).max() < 1e-5


def test_custom_buffer_gets_infos_and_provides_samples():
    class RecordingBuffer(ReplayBuffer):
        sample_count = 0

        def add(self, *arguments):
            self.infos = arguments[-1]
            super().add(*arguments)

        def sample(self, batch_size, env=None):
            self.sample_count += 1
            return super().sample(batch_size, env)

    model = DQN("MlpPolicy", "FrozenLake-v1", replay_buffer_class=RecordingBuffer, **SMALL_NETWORK).learn(40)
    assert model.execution == ("torch", "The replay buffer is a RecordingBuffer.")
    assert "prob" in model.replay_buffer.infos[0]
    assert (model.replay_buffer.size(), model.replay_buffer.sample_count) == (40, 5)


def test_hindsight_replay_solves_bit_flipping():
    env = BitFlippingEnv(n_bits=3, continuous=False, max_steps=3)
    settings = {"target_update_interval": 50, "train_freq": 2, "gamma": 0.8, "exploration_fraction": 0.5}
    model = DQN("MultiInputPolicy", env, 0.003, replay_buffer_class=HerReplayBuffer, seed=0, **settings)
    assert "HerReplayBuffer" in model.learn(1000).execution.reason
    assert np.mean(model.ep_success_buffer) > 0.8


@pytest.mark.parametrize("agent", [DQN, SAC])
def test_cnn_policy_trains_on_images(agent):
    env = FakeImageEnv(screen_height=36, screen_width=36, discrete=agent is DQN)
    model = agent("CnnPolicy", env, policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}}, **SMALL)
    convolution = next(module for module in model.policy.modules() if isinstance(module, torch.nn.Conv2d))
    initial_weight = convolution.weight.clone()
    model.learn(24)
    assert model.replay_buffer.observations.dtype == np.uint8
    np.testing.assert_array_equal(
        model.replay_buffer.observations[1], model.replay_buffer.next_observations[0]
    )
    assert not convolution.weight.equal(initial_weight)


def test_buffer_of_other_envs_is_rejected():
    DQN("MlpPolicy", make_vec_env("CartPole-v1", 2), **SMALL).save_replay_buffer("buffer")
    with pytest.raises(ValueError, match="replay buffer's n_envs must be the model's, 1, not 2"):
        DQN("MlpPolicy", "CartPole-v1", **SMALL).load_replay_buffer("buffer")


def test_stored_action_outside_space_is_rejected():
    model = DQN("MlpPolicy", "CartPole-v1", **SMALL)
    model.replay_buffer.add(np.zeros((1, 4)), np.zeros((1, 4)), np.array([2]), np.ones(1), np.zeros(1), [{}])
    with pytest.raises(ValueError, match=r"replay_buffer.actions has a value that is not in Discrete\(2\)"):
        model.learn(10)


def test_failed_save_keeps_previous_file(tmp_path):
    model = DQN("MlpPolicy", "CartPole-v1", **SMALL)
    model.save_replay_buffer(tmp_path / "buffer")
    expected = (tmp_path / "buffer.pkl").read_bytes()
    model.replay_buffer.unpicklable = (item for item in ())
    with pytest.raises(TypeError, match="pickle"):
        model.save_replay_buffer(tmp_path / "buffer")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]
