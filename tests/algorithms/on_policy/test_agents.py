"""A2C, A3C, PPO and TRPO as a user of SB3 sees them."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from support import CallAtStep, ScriptedEnv, TransitionRecorder, force_torch_mode, get_weights

from pg_agents import A2C, A3C, PPO, TRPO
from pg_agents.theory import exact_return

AGENTS = [A2C, A3C, PPO, TRPO]
REFERENCES = {A2C: sb3.A2C, PPO: sb3.PPO, TRPO: sb3_contrib.TRPO}


def create_model(agent, env_id="CartPole-v1", n_envs=2, **options):
    defaults = {"n_steps": 16, "seed": 0, "device": "cpu", "policy_kwargs": {"net_arch": [8]}}
    if "batch_size" in agent.__init__.__code__.co_varnames:
        defaults["batch_size"] = 16
    return agent("MlpPolicy", make_vec_env(env_id, n_envs), **defaults | options)


@pytest.mark.parametrize("agent", AGENTS)
def test_compiled_and_stepwise_runs_are_equal(agent, uncompiled):
    compiled, stepwise = create_model(agent).learn(160), create_model(agent).learn(160, TransitionRecorder())
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    np.testing.assert_array_equal(get_weights(compiled), get_weights(stepwise))


@pytest.mark.parametrize("agent", [A2C, A3C, PPO])
@pytest.mark.parametrize(("env_id", "options"), [("CartPole-v1", {}), ("Pendulum-v1", {"use_sde": True})])
def test_torch_mode_takes_same_steps(agent, env_id, options, uncompiled):
    expected = create_model(agent, env_id, **options).learn(96)
    actual = force_torch_mode(create_model(agent, env_id, **options)).learn(96)
    assert (expected.execution.mode, actual.execution.mode) == ("compiled", "torch")
    np.testing.assert_allclose(get_weights(actual), get_weights(expected), atol=1e-5)


@pytest.mark.parametrize("agent", AGENTS)
def test_training_resumes_exactly_from_middle_of_rollout(agent, tmp_path, uncompiled):
    def create():
        return create_model(agent, "Pendulum-v1", use_sde=True)

    expected = get_weights(create().learn(96))
    stopped = create().learn(96, CallAtStep(21, lambda model: False))
    stopped.save(tmp_path / "model")
    loaded = agent.load(tmp_path / "model", copy.deepcopy(stopped.env), force_reset=False)
    for model in (loaded, pickle.loads(pickle.dumps(stopped)), stopped):
        np.testing.assert_array_equal(get_weights(model.learn(96 - 42, reset_num_timesteps=False)), expected)


def test_checkpoints_do_not_change_run(tmp_path, uncompiled):
    checkpointed = create_model(PPO).learn(160, CheckpointCallback(16, str(tmp_path)))
    assert checkpointed.execution.mode == "compiled"
    np.testing.assert_array_equal(get_weights(checkpointed), get_weights(create_model(PPO).learn(160)))


@pytest.mark.parametrize("agent", REFERENCES)
def test_zip_saved_by_reference_loads_and_trains(agent, tmp_path, uncompiled):
    reference = create_model(REFERENCES[agent], gamma=0.9).learn(64)
    reference.save(tmp_path / "model")
    model = agent.load(tmp_path / "model", make_vec_env("CartPole-v1", 3))
    assert (model.gamma, model.n_steps, model.num_timesteps) == (0.9, 16, 64)
    np.testing.assert_array_equal(get_weights(model), get_weights(reference))
    expected_state = reference.policy.optimizer.state_dict()["state"]
    torch.testing.assert_close(model.policy.optimizer.state_dict()["state"], expected_state)
    assert model.learn(48, reset_num_timesteps=False).execution.mode == "compiled"
    assert not np.array_equal(get_weights(model), get_weights(reference))
    reference.policy.load_state_dict(model.policy.state_dict())


class RecordingWriter(KVWriter):
    def __init__(self):
        self.tables = []

    def write(self, key_values, key_excluded, step=0):
        self.tables.append((step, set(key_values)))


class EventRecorder(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events = []

    def _on_rollout_start(self):
        self.events.append(("start", self.model.num_timesteps, self.model._n_updates))

    def _on_step(self):
        self.events.append(("step", self.num_timesteps, self.model.rollout_buffer.pos))
        return True

    def _on_rollout_end(self):
        self.events.append(("end", self.model._n_updates, self.model.rollout_buffer.full))


@pytest.mark.parametrize("agent", REFERENCES)
def test_callback_events_and_logged_keys_match_reference(agent, uncompiled):
    def run(algorithm):
        model, writer, callback = create_model(algorithm, "Pendulum-v1"), RecordingWriter(), EventRecorder()
        model.set_logger(Logger(None, [writer]))
        model.learn(70, callback, log_interval=1)
        return callback.events, writer.tables

    (events, tables), (expected_events, expected_tables) = run(agent), run(REFERENCES[agent])
    assert events == expected_events
    assert [step for step, _ in tables] == [step for step, _ in expected_tables]
    for (_, keys), (_, expected_keys) in zip(tables, expected_tables, strict=True):
        assert keys >= expected_keys


class ZeroAdvantages(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.model.rollout_buffer.advantages = np.zeros_like(self.model.rollout_buffer.advantages)


class ZeroAdvantageBuffer(RolloutBuffer):
    def compute_returns_and_advantage(self, last_values, dones):
        super().compute_returns_and_advantage(last_values, dones)
        self.advantages *= 0


@pytest.mark.parametrize(
    ("options", "callback"), [({}, ZeroAdvantages()), ({"rollout_buffer_class": ZeroAdvantageBuffer}, None)]
)
def test_training_uses_modified_advantages(options, callback, uncompiled):
    model = create_model(A2C, **options)
    actor, critic = model.policy.action_net.weight.clone(), model.policy.value_net.weight.clone()
    model.learn(96, callback)
    assert torch.equal(model.policy.action_net.weight, actor)
    assert not torch.equal(model.policy.value_net.weight, critic)


def test_train_updates_from_filled_buffer(uncompiled):
    model, reference = create_model(A2C), create_model(sb3.A2C).learn(32)
    model.set_parameters(reference.get_parameters())
    source, buffer = reference.rollout_buffer, model.rollout_buffer
    for name in ("observations", "actions", "advantages", "returns"):  # SB3 has flattened them env by env
        setattr(buffer, name, getattr(source, name).reshape(2, 16, -1).swapaxes(0, 1))
    buffer.pos = 16
    model.train()
    reference.train()
    np.testing.assert_allclose(get_weights(model), get_weights(reference), atol=1e-6)


def test_a3c_with_one_worker_equals_a2c_within_episode(uncompiled):
    runs = [create_model(agent, "Pendulum-v1", 1, n_steps=20).learn(400) for agent in (A3C, A2C)]
    np.testing.assert_allclose(get_weights(runs[0]), get_weights(runs[1]), atol=1e-6)


def test_a3c_rollout_ends_with_episode(uncompiled):
    model = A3C("LinearPolicy", make_vec_env(lambda: ScriptedEnv(length=7), 3), n_steps=5, seed=0).learn(
        3 * 14
    )
    assert model._n_updates == 3 * 4


def test_a3c_worker_takes_gradient_at_its_own_copy(uncompiled):
    """Both workers start from w = 0 and see the return 1, so each adds 2 · vf_coef · α · (1 − 0)."""
    env = make_vec_env(lambda: ScriptedEnv(reward=lambda t, action: 1.0, length=1), 2)
    options = {"max_grad_norm": np.inf, "policy_kwargs": {"optimizer_class": torch.optim.SGD}}
    assert A3C("LinearPolicy", env, 0.25, **options).learn(2).policy.w.item() == pytest.approx(0.5)


def test_ppo_learns_stochastic_optimum_of_corridor():
    start = {"initial_probs": [0.95, 0.05]}
    model = PPO("LinearPolicy", "ShortCorridor-v0", 0.003, gamma=1.0, policy_kwargs=start, seed=0).learn(
        200_000
    )
    assert model.execution.mode == "compiled"
    assert exact_return(model, "ShortCorridor-v0") > -13  # it starts at −82, and the optimum is −11.66


class MaskedEnv(ScriptedEnv):
    def action_masks(self):
        return np.arange(3) != self.t % 3

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


@pytest.mark.parametrize("agent", AGENTS)
def test_masked_actions_are_never_taken(agent, uncompiled):
    def create():
        env = MaskedEnv(spaces.Box(-1, 1, (2,)), spaces.Discrete(3))
        return agent("MlpPolicy", env, n_steps=32, seed=0, policy_kwargs={"net_arch": [8]})

    by_hand, by_autograd = create().learn(64), force_torch_mode(create()).learn(64)
    np.testing.assert_allclose(get_weights(by_hand), get_weights(by_autograd), atol=1e-3)


class CustomSampler(RolloutBuffer):
    def get(self, batch_size=None):
        yield from ()


@pytest.mark.parametrize(
    ("agent", "name", "value"),
    [
        (A2C, "n_steps", 0),
        (A2C, "n_steps", 10**9),
        (A2C, "gae_lambda", 1.5),
        (A2C, "use_rms_prop", "false"),
        (A2C, "vf_coef", -1),
        (A2C, "rollout_buffer_class", CustomSampler),
        (A3C, "n_threads", 0),
        (PPO, "batch_size", 1),
        (PPO, "n_epochs", 0),
        (PPO, "clip_range", -0.1),
        (PPO, "clip_range_vf", 0),
        (PPO, "target_kl", "small"),
        (TRPO, "cg_damping", -1),
        (TRPO, "sub_sampling_factor", 0),
    ],
)
def test_invalid_argument_is_named_at_construction(agent, name, value):
    with pytest.raises(ValueError, match=name):
        agent("MlpPolicy", make_vec_env("CartPole-v1", 64), **{name: value})


def test_subclass_that_overrides_train_is_rejected():
    class CustomPPO(PPO):
        def train(self):
            pass

    with pytest.raises(TypeError, match="overrides train"):
        CustomPPO("MlpPolicy", gym.make("CartPole-v1"))
