"""The `train/` diagnostics equal closed forms, agree across modes, and leave the run unchanged."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import LogEveryNTimesteps
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from support import ScriptedEnv, TransitionRecorder, create_vec_env, force_torch_mode, get_weights, make_mdp

from pg_agents import REINFORCE, ActorCritic, AllActions, HillClimbing, QLearning, REINFORCEBaseline
from pg_agents.engine.budget import TrainingProgress
from pg_agents.engine.sb3.callbacks import IntervalCallback

POLICY_KEYS = ["train/entropy_loss", "train/approx_kl", "train/grad_norm"]
VALUE_KEYS = ["train/value_loss", "train/explained_variance"]


class RowWriter(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(dict(key_values))


def learn_with_logger(model, *args, **kwargs):
    writer = RowWriter()
    model.set_logger(Logger(None, [writer]))
    model.learn(*args, **kwargs)
    return writer.rows


@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode], ids=["stepwise", "torch"])
@pytest.mark.parametrize("episodes_per_update", [None, 1])
def test_values_of_one_update_equal_closed_forms(prepare, episodes_per_update, uncompiled):
    env = ScriptedEnv(reward=lambda t, action: 3.0, length=1)
    model = REINFORCEBaseline("LinearPolicy", env, 0.02, episodes_per_update=episodes_per_update, seed=0)
    (row,) = learn_with_logger(prepare(model), 1)
    # From π = (1/2, 1/2) and v = 0, the gradient is 3 · ±(1/2, −1/2), and the logits move apart by 0.06.
    probabilities = np.array([1, math.exp(0.06)]) / (1 + math.exp(0.06))
    assert row["train/grad_norm"] == pytest.approx(3 / math.sqrt(2), rel=1e-5)
    assert row["train/value_loss"] == 9
    assert math.isnan(row["train/explained_variance"])
    assert row["train/entropy_loss"] == pytest.approx(probabilities @ np.log(probabilities), rel=1e-5)
    assert row["train/approx_kl"] == pytest.approx(-np.log(2 * probabilities).mean(), rel=0.05)


def test_value_statistics_of_fixed_critic(uncompiled):
    env = ScriptedEnv(spaces.Discrete(2), reward=lambda t, action: float(action), length=1)
    model = ActorCritic("LinearPolicy", env, 0.0, value_learning_rate=0.0, seed=0)
    model.policy.w.data[:, 0] = torch.tensor([0.2, 0.9])
    recorder = TransitionRecorder()
    (row,) = learn_with_logger(model, 50, recorder, log_interval=50)
    targets = np.array([step.reward for (step,) in recorder.steps])
    errors = targets - np.array([[0.2, 0.9][step.state] for (step,) in recorder.steps])
    assert row["train/value_loss"] == pytest.approx(np.square(errors).mean())
    assert row["train/explained_variance"] == pytest.approx(1 - errors.var() / targets.var(), abs=1e-6)
    assert row["train/approx_kl"] == 0
    assert row["train/entropy_loss"] == pytest.approx(-math.log(2))


@pytest.mark.parametrize(
    ("agent", "expected_keys"),
    [
        (REINFORCE, POLICY_KEYS),
        (REINFORCEBaseline, POLICY_KEYS + VALUE_KEYS),
        (ActorCritic, POLICY_KEYS + VALUE_KEYS),
        (AllActions, POLICY_KEYS + VALUE_KEYS),
        (QLearning, []),
        (HillClimbing, []),
    ],
)
def test_agents_log_applicable_keys(agent, expected_keys, uncompiled):
    row = learn_with_logger(agent("LinearPolicy", make_mdp(), seed=0), 100, log_interval=10)[-1]
    assert [key for key in POLICY_KEYS + VALUE_KEYS if key in row] == expected_keys


def test_modes_agree_and_logging_changes_no_weight():
    def create_model(stepwise=False):
        return ActorCritic("LinearPolicy", create_vec_env(n_envs=3, stepwise=stepwise), 0.1, seed=0)

    models = create_model(), create_model(stepwise=True), force_torch_mode(create_model())
    logs = [learn_with_logger(model, 600, log_interval=40) for model in models]
    assert [model.execution.mode for model in models] == ["compiled", "stepwise", "torch"]
    compiled, stepwise, autograd = (
        [[row[key] for key in POLICY_KEYS + VALUE_KEYS] for row in log] for log in logs
    )
    assert compiled == stepwise
    np.testing.assert_allclose(compiled, autograd, rtol=1e-2)
    np.testing.assert_array_equal(get_weights(models[0]), get_weights(create_model().learn(600)))


def test_logging_changes_no_state_of_dropout_or_batch_norm():
    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 4)
            self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout())

        def forward(self, observations):
            return self.layers(observations)

    def create_model():
        policy_kwargs = {"features_extractor_class": Extractor, "net_arch": [8]}
        return ActorCritic("MlpPolicy", "CartPole-v1", n_steps=8, policy_kwargs=policy_kwargs, seed=0)

    expected, model = create_model().learn(60).policy.state_dict(), create_model()
    assert "train/approx_kl" in learn_with_logger(model, 60, log_interval=1)[-1]
    torch.testing.assert_close(model.policy.state_dict(), expected, rtol=0, atol=0)


def test_callbacks_read_diagnostics(uncompiled):
    logged_model, model = (ActorCritic("LinearPolicy", make_mdp(), 0.1, seed=0) for _ in range(2))
    rows = learn_with_logger(logged_model, 90, LogEveryNTimesteps(30), log_interval=None)
    assert [row["time/total_timesteps"] for row in rows if "train/grad_norm" in row] == [30, 60, 90]
    values = []
    interval = TrainingProgress(timesteps=30)
    model.learn(
        90, IntervalCallback(lambda: values.append(model.compute_diagnostics()), interval, diagnostics=True)
    )
    assert model.execution.mode == "compiled"
    assert [row["train/n_updates"] for row in values if "train/value_loss" in row] == [30, 60, 90]
