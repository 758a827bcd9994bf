"""Training in torch mode with frozen, modified, wrapped and stateful policies."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from pg_agents import REINFORCE, ActorCritic, LinearPolicy, REINFORCEBaseline


class TorchOnlyPolicy(LinearPolicy):
    """A subclass runs in torch mode."""

    sign = 1.0

    def preferences(self, obs):
        return self.sign * super().preferences(obs)


class StepCallback(BaseCallback):
    """Records the first env's actions, and calls `function(model)` at step `step`."""

    def __init__(self, step=0, function=None):
        super().__init__()
        self.step, self.function, self.actions = step, function, []

    def _on_step(self):
        self.actions.append(int(self.locals["actions"][0]))
        if self.n_calls == self.step:
            self.function(self.model)
        return True


class LayerExtractor(BaseFeaturesExtractor):
    """Applies `create_layer()` to the observation, viewed with shape `shape`."""

    def __init__(self, observation_space, create_layer, shape=(4,)):
        super().__init__(observation_space, features_dim=4)
        self.layer, self.shape = create_layer(), shape

    def forward(self, observations):
        return self.layer(observations.reshape(-1, *self.shape)).flatten(1)


def create_model(agent, create_layer, shape=(4,), n_envs=1, **settings):
    policy_kwargs = {
        "features_extractor_class": LayerExtractor,
        "features_extractor_kwargs": {"create_layer": create_layer, "shape": shape},
    }
    env = make_vec_env("CartPole-v1", n_envs)
    return agent("MlpPolicy", env, policy_kwargs=policy_kwargs, seed=0, **settings)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("agent", [REINFORCEBaseline, ActorCritic])
def test_cache_invalidation_does_not_change_rounding(agent, n_envs):
    plain, interrupted = (create_model(agent, nn.Identity, n_envs=n_envs) for _ in range(2))
    plain.learn(300)
    interrupted.learn(111, StepCallback()).learn(189, reset_num_timesteps=False)
    np.testing.assert_array_equal(
        interrupted.policy.parameters_to_vector(), plain.policy.parameters_to_vector()
    )


def test_stale_gradients_move_neither_frozen_nor_unused_parameters():
    model = REINFORCE("MlpPolicy", "CartPole-v1", seed=0)
    values, log_probs, _ = model.policy.evaluate_actions(torch.ones(1, 4), torch.tensor([0]))
    (values.sum() + log_probs.sum()).backward()
    model.policy.action_net.requires_grad_(False)
    initial = {name: value.clone() for name, value in model.policy.state_dict().items()}
    model.learn(200)
    changed = {name for name, value in model.policy.state_dict().items() if not value.equal(initial[name])}
    assert changed == {name for name in initial if "policy_net" in name}


@pytest.mark.parametrize(
    "reverse_preferences",
    [
        lambda model: model.policy.theta.data.neg_(),
        lambda model: np.negative(theta := model.policy.theta.detach().numpy(), out=theta),
        lambda model: setattr(model.policy, "sign", -1.0),
    ],
    ids=["data", "numpy_view", "attribute"],
)
def test_untracked_policy_change_affects_next_action(reverse_preferences):
    model = REINFORCE(TorchOnlyPolicy, "ShortCorridor-v0", seed=0)
    model.policy.theta.data.copy_(torch.tensor([[50.0, -50.0]]))
    callback = StepCallback(2, reverse_preferences)
    model.learn(4, callback)
    assert callback.actions == [0, 0, 1, 1]


@pytest.mark.parametrize("settings", [{"n_steps": 1}, {"n_steps": None}])
def test_single_sample_update_uses_batch_statistics(settings):
    model = create_model(ActorCritic, lambda: nn.BatchNorm1d(1), shape=(1, 4), **settings)
    observations = []
    model.learn(1, StepCallback(1, lambda model: observations.append(model._last_obs)))
    layer = model.policy.features_extractor.layer
    assert layer.running_mean.item() == pytest.approx(0.1 * observations[0].mean())
    assert not layer.training


def test_batch_norm_with_one_value_per_channel_updates_running_statistics():
    model = create_model(ActorCritic, lambda: nn.BatchNorm1d(4), n_steps=1)
    observations = []
    model.learn(1, StepCallback(1, lambda model: observations.append(model._last_obs[0])))
    layer = model.policy.features_extractor.layer
    # The moments of a mixture: N(0, 1) with weight 0.9, and the observation with weight 0.1.
    mean = 0.1 * observations[0]
    np.testing.assert_allclose(layer.running_mean, mean, rtol=1e-6)
    np.testing.assert_allclose(layer.running_var, 0.9 + 0.1 * observations[0] ** 2 - mean**2, rtol=1e-6)
    assert layer.weight.ne(1).all()


def test_saving_with_pending_gradients_does_not_affect_stateful_layers(tmp_path):
    def train(callback):
        model = create_model(ActorCritic, lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()), n_steps=8)
        return model.learn(24, callback).policy.state_dict()

    torch.testing.assert_close(
        train(StepCallback(5, lambda model: model.save(tmp_path / "model"))), train(None), rtol=0, atol=0
    )
