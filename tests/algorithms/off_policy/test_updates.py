"""Each update equals SB3's, given the same weights, minibatches and noise."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import pg_agents

BATCH_SIZE, TRANSITION_COUNT, GRADIENT_STEPS = 21, 60, 4
SDE = {"log_std_init": 0.1, "use_expln": True, "clip_mean": 0.1}


class SpacesEnv(gym.Env):
    """It only provides spaces: the tests fill the replay buffer themselves."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


class BatchNormExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=5)
        self.layers = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 5))

    def forward(self, observations):
        return self.layers(observations)


def create_model(module, name, settings, policy_kwargs):
    settings = {"learning_rate": 0.01, "tau": 0.3, "gamma": 0.9, "buffer_size": 50, **settings}
    observation_space = settings.pop("observation_space", spaces.Box(-2, 2, (3,)))
    env = SpacesEnv(observation_space, spaces.Discrete(3) if name == "DQN" else spaces.Box(-2, 3, (2,)))
    # With a large eps, Adam's step depends on the size of the gradient, and not only on its sign.
    policy_kwargs = {"net_arch": [19, 16], "optimizer_kwargs": {"eps": 0.01}, **policy_kwargs}
    model = getattr(module, name)("MlpPolicy", env, seed=0, policy_kwargs=policy_kwargs, **settings)
    model.set_logger(Logger(None, []))
    rng = np.random.default_rng(0)
    observation_space.seed(0)
    for _ in range(TRANSITION_COUNT):  # more than the buffer holds
        observations = [np.array([observation_space.sample()]) for _ in range(2)]
        action = rng.integers(3, size=1) if name == "DQN" else rng.uniform(-1, 1, (1, 2))
        done = rng.random() < 0.3
        infos = [{"TimeLimit.truncated": done and rng.random() < 0.5}]
        model.replay_buffer.add(*observations, action, 2 * rng.normal(size=1), np.array([done]), infos)
    return model


def train_reference(reference, rng, monkeypatch):
    """Train SB3's model on the indices and the noise that our rule draws from `rng`."""
    buffer, noises = reference.replay_buffer, []

    def draw_noise(*shape):
        return torch.tensor(rng.standard_normal(shape), dtype=torch.float32)

    def sample(batch_size, env):
        samples = buffer._get_samples((rng.random(batch_size) * buffer.size()).astype(int))
        if isinstance(reference, sb3.TD3):
            noises.append(draw_noise(batch_size, 2))
        elif reference.use_sde:
            noises.extend([draw_noise(*reference.actor.log_std.shape)] * 2)  # SB3 leaves the second unused
        elif isinstance(reference, sb3.SAC):
            noises.extend(draw_noise(batch_size, 2) for _ in range(2))  # for s′, then for s: SB3 pops s first
        return samples

    monkeypatch.setattr(buffer, "sample", sample)
    monkeypatch.setattr(torch.Tensor, "normal_", lambda tensor, mean, std: mean + std * noises.pop())
    monkeypatch.setattr(
        torch.distributions.Normal, "rsample", lambda self, *_: self.loc + self.scale * noises.pop()
    )
    reference.train(GRADIENT_STEPS, BATCH_SIZE)
    monkeypatch.undo()


def assert_same_update(name, settings, policy_kwargs, monkeypatch, is_torch):
    model, reference = (create_model(module, name, settings, policy_kwargs) for module in (pg_agents, sb3))
    if is_torch:
        model.policy.register_forward_hook(lambda *_: None)
    assert bool(model._learner.select_backend()[1]) == is_torch
    for index, parameter in enumerate(reference.policy.parameters()):  # so that the targets differ
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(index))
    model.policy.load_state_dict(reference.policy.state_dict())
    rng = copy.deepcopy(model._learner.rng)
    model.train(GRADIENT_STEPS, BATCH_SIZE)
    train_reference(reference, rng, monkeypatch)
    torch.testing.assert_close(model.policy.state_dict(), reference.policy.state_dict(), rtol=1e-5, atol=2e-6)
    if name == "SAC":
        torch.testing.assert_close(model.log_ent_coef, reference.log_ent_coef)
    expected_logs = dict(reference.logger.name_to_value)
    del expected_logs["train/learning_rate"]
    assert dict(model.logger.name_to_value) == pytest.approx(expected_logs, rel=1e-4, abs=1e-6)


MAIN_CASES = {
    "dqn": ("DQN", {"max_grad_norm": 0.2, "n_steps": 3}, {}),
    "td3": ("TD3", {"target_policy_noise": 0.7}, {}),
    "sac": ("SAC", {"ent_coef": "auto_0.5", "target_update_interval": 3}, {}),
    "sac_sde": ("SAC", {"use_sde": True}, SDE),
}
OTHER_CASES = {
    "dqn_one_hot": ("DQN", {"observation_space": spaces.MultiDiscrete([2, 3])}, {"activation_fn": nn.Tanh}),
    "dqn_linear": ("DQN", {"observation_space": spaces.Discrete(4)}, {"net_arch": []}),
    "ddpg": ("DDPG", {"n_steps": 2}, {}),
    "td3_three_critics": (
        "TD3",
        {"policy_delay": 3},
        {"n_critics": 3, "optimizer_class": torch.optim.RMSprop},
    ),
    "sac_fixed_alpha": ("SAC", {"ent_coef": 0.2}, {"net_arch": {"pi": [], "qf": [8]}, "n_critics": 1}),
    "sac_sde_exp": ("SAC", {"use_sde": True, "target_entropy": 1.5}, {"log_std_init": -1, "clip_mean": 0}),
}


@pytest.mark.parametrize("case", MAIN_CASES)
def test_compiled_update_equals_sb3(case, monkeypatch):
    assert_same_update(*MAIN_CASES[case], monkeypatch, is_torch=False)


@pytest.mark.parametrize("case", OTHER_CASES)
def test_hand_derived_update_equals_sb3(case, monkeypatch, uncompiled):
    assert_same_update(*OTHER_CASES[case], monkeypatch, is_torch=False)


@pytest.mark.parametrize("case", MAIN_CASES | OTHER_CASES)
def test_autograd_update_equals_sb3(case, monkeypatch):
    assert_same_update(*(MAIN_CASES | OTHER_CASES)[case], monkeypatch, is_torch=True)


@pytest.mark.parametrize(
    ("name", "policy_kwargs"),
    [("DQN", {}), ("TD3", {}), ("TD3", {"share_features_extractor": True})],
)
def test_update_with_batch_norm_extractor_equals_sb3(name, policy_kwargs, monkeypatch):
    policy_kwargs = {"features_extractor_class": BatchNormExtractor, **policy_kwargs}
    assert_same_update(name, {}, policy_kwargs, monkeypatch, is_torch=True)
