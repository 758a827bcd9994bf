"""The off-policy agents through `learn`, `predict`, `save` and `load`, against SB3's classes."""

import copy
import inspect

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

import pg_agents
from pg_agents import DQN, SAC, TD3
from pg_agents.theory import analyze

TWO_LAYERS = {"net_arch": [32, 32]}  # the compiled tests share it, and so share their machine code
NAMES = ["DQN", "DDPG", "TD3", "SAC"]
# Settings under which a rule has state to carry between steps.
STATEFUL_CASES = {
    "dqn": ("DQN", {"target_update_interval": 14, "n_steps": 3, "exploration_fraction": 0}),
    "td3": ("TD3", {"action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))}),
    "sac": ("SAC", {}),
    "sac_sde": ("SAC", {"use_sde": True, "sde_sample_freq": 3, "use_sde_at_warmup": True}),
}


class FunctionCallback(BaseCallback):
    """Calls `function(model)` at each step, and stops training if that returns False."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self.model) is not False


class KeyRecorder(KVWriter):
    def __init__(self):
        self.keys = set()

    def write(self, key_values, key_excluded, step=0):
        self.keys |= key_values.keys()


class ConstantRewardEnv(gym.Env):
    """The reward is 1. An episode has 5 steps, and is truncated or terminated."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, action_space, terminates):
        self.action_space, self.terminates = action_space, terminates

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        is_last = self.step_count == 5
        return np.ones(1, np.float32), 1.0, is_last and self.terminates, is_last and not self.terminates, {}


def create_env(name, n_envs=1):
    env_id = "CartPole-v1" if name == "DQN" else "Pendulum-v1"
    return make_vec_env(lambda: gym.make(env_id, max_episode_steps=15), n_envs)


def create_model(name, n_envs=1, module=pg_agents, **settings):
    defaults = {"learning_starts": 10, "batch_size": 8, "buffer_size": 50, "train_freq": 4, "seed": 0}
    settings = copy.deepcopy({"policy_kwargs": {"net_arch": [8]}, **defaults, **settings})
    return getattr(module, name)("MlpPolicy", create_env(name, n_envs), **settings)


def get_weights(model):
    return model.policy.parameters_to_vector()


@pytest.mark.parametrize("name", NAMES)
def test_constructor_has_arguments_and_defaults_of_sb3(name):
    actual, expected = (
        [(each.name, each.default) for each in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (pg_agents, sb3)
    )
    assert actual == expected


@pytest.mark.parametrize("case", STATEFUL_CASES)
def test_compiled_and_torch_modes_give_same_run(case):
    name, settings = STATEFUL_CASES[case]
    compiled, autograd = (create_model(name, 2, policy_kwargs=TWO_LAYERS, **settings) for _ in range(2))
    autograd.policy.register_forward_hook(lambda *_: None)
    assert [model.learn(80).execution.mode for model in (compiled, autograd)] == ["compiled", "torch"]
    np.testing.assert_allclose(get_weights(autograd), get_weights(compiled), atol=1e-5)
    np.testing.assert_allclose(autograd.replay_buffer.actions, compiled.replay_buffer.actions, atol=1e-4)
    observations = compiled.replay_buffer.observations[:, 0]
    expected = compiled.policy.predict(observations, deterministic=True)[0]
    np.testing.assert_allclose(compiled.predict(observations, deterministic=True)[0], expected, atol=1e-5)


@pytest.mark.parametrize("case", STATEFUL_CASES)
def test_compiled_and_stepwise_modes_give_same_run(case, uncompiled):
    name, settings = STATEFUL_CASES[case]
    compiled = create_model(name, 2, **settings).learn(80)
    stepwise = create_model(name, 2, **settings).learn(80, FunctionCallback(lambda model: True))
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    np.testing.assert_array_equal(get_weights(stepwise), get_weights(compiled))


@pytest.mark.parametrize(
    ("name", "env_id", "timesteps", "settings", "min_return"),
    [  # random actions get about 22 on CartPole, and −1,200 on Pendulum
        ("DQN", "CartPole-v1", 60_000, {"n_steps": 10, "target_update_interval": 500, "train_freq": 1}, 200),
        (
            "TD3",
            "Pendulum-v1",
            20_000,
            {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1))},
            -300,
        ),
        ("SAC", "Pendulum-v1", 20_000, {}, -300),
    ],
)
def test_median_run_learns_control_task(name, env_id, timesteps, settings, min_return):
    settings = {"batch_size": 64, "gamma": 0.98, "gradient_steps": 1 if name == "DQN" else 2, **settings}
    returns = []
    for seed in range(3):
        env = make_vec_env(env_id, 2)
        model = getattr(pg_agents, name)(
            "MlpPolicy", env, 2e-3, policy_kwargs=TWO_LAYERS, seed=seed, **settings
        )
        returns.append(np.mean([info["r"] for info in model.learn(timesteps).ep_info_buffer][-20:]))
    assert np.median(returns) > min_return


def test_dqn_is_analyzed_and_scored_exactly_on_finite_mdp(uncompiled):
    model = DQN("MlpPolicy", "ShortCorridor-v0", exploration_final_eps=0.1, seed=0).learn(20)
    right = model.action_probabilities(0)[1]
    assert abs(right - 0.5) == pytest.approx(0.45)
    assert analyze(model, "ShortCorridor-v0", gamma=1, horizon=None).value == pytest.approx(
        -2 * (2 - right) / (right * (1 - right)), rel=1e-5
    )
    run = pg_agents.compare(["pg-dqn"], "FrozenLake-v1", seeds=1, timesteps=120, n_jobs=1).runs.iloc[0]
    assert (run["status"], run["evaluation"], run["mode"]) == ("ok", "exact", "compiled")


@pytest.mark.parametrize("case", STATEFUL_CASES)
def test_interrupted_run_resumes_exactly_from_files(case, uncompiled):
    name, settings = STATEFUL_CASES[case]
    expected, stopped = (create_model(name, **settings) for _ in range(2))
    stopped.learn(80, FunctionCallback(lambda model: model.num_timesteps < 37))  # within a rollout
    stopped.save("model")
    stopped.save_replay_buffer("buffer")
    resumed = type(stopped).load("model", stopped.env, force_reset=False, seed=None)
    resumed.load_replay_buffer("buffer")
    resumed.learn(43, reset_num_timesteps=False)
    np.testing.assert_array_equal(get_weights(resumed), get_weights(expected.learn(80)))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("writer", "reader"), [(sb3, pg_agents), (pg_agents, sb3)])
def test_files_are_interchangeable_with_sb3(name, writer, reader, uncompiled):
    source = create_model(name, module=writer, n_steps=2).learn(40)
    source.save("model")
    source.save_replay_buffer("buffer")
    loaded = getattr(reader, name).load("model", create_env(name))
    loaded.load_replay_buffer("buffer")
    torch.testing.assert_close(loaded.get_parameters(), source.get_parameters(), rtol=0, atol=0)
    assert getattr(loaded, "log_ent_coef", None) == getattr(source, "log_ent_coef", None)
    assert getattr(loaded, "exploration_rate", None) == getattr(source, "exploration_rate", None)
    loaded.learn(8, reset_num_timesteps=False)
    assert (loaded.num_timesteps, loaded.replay_buffer.size()) == (48, 48)
    assert loaded._n_updates == source._n_updates + 2


@pytest.mark.parametrize(
    ("name", "n_envs", "settings"),
    [
        ("DQN", 3, {"gradient_steps": -1, "exploration_fraction": 2.0}),
        ("TD3", 1, {"train_freq": (2, "episode"), "gradient_steps": -1}),
        ("DDPG", 2, {"train_freq": 7, "gradient_steps": 2, "learning_starts": 14}),
        ("SAC", 1, {"use_sde": True}),
        ("SAC", 1, {"ent_coef": 0.1, "gradient_steps": 0}),
    ],
)
def test_counters_and_logged_keys_equal_sb3(name, n_envs, settings, uncompiled):
    def summarize_run(module):
        model, recorder, history = create_model(name, n_envs, module, **settings), KeyRecorder(), []
        model.set_logger(Logger(None, [recorder]))
        callback = FunctionCallback(
            lambda model: history.append((model.replay_buffer.pos, model.replay_buffer.full))
        )
        model.learn(61, callback, log_interval=1)
        counters = model.num_timesteps, model._n_updates, getattr(model, "_n_calls", None)
        return counters, history, recorder.keys, round(getattr(model, "exploration_rate", 0), 9)

    actual, expected = summarize_run(pg_agents), summarize_run(sb3)
    if not expected[0][1]:  # SB3 logs these two only after an update
        expected[2].update(["train/n_updates", "train/learning_rate"])
    assert actual == expected


@pytest.mark.parametrize("name", ["DQN", "TD3", "SAC"])
@pytest.mark.parametrize(("terminates", "expected"), [(False, 1 / (1 - 0.5)), (True, 1 / (1 - 0.5 * 0.8))])
def test_time_limit_is_not_termination(name, terminates, expected, uncompiled):
    env = ConstantRewardEnv(spaces.Discrete(1) if name == "DQN" else spaces.Box(-1, 1, (1,)), terminates)
    settings = {"DQN": {"target_update_interval": 1}, "TD3": {}, "SAC": {"ent_coef": 0.0}}[name]
    policy_kwargs = {"net_arch": [], "optimizer_class": torch.optim.SGD}
    model = getattr(pg_agents, name)(
        "MlpPolicy",
        env,
        0.1,
        batch_size=100,
        tau=1,
        gamma=0.5,
        train_freq=1,
        seed=0,
        policy_kwargs=policy_kwargs,
        **settings,
    ).learn(250)
    value = (
        model.q_net(torch.ones(1, 1))
        if name == "DQN"
        else model.critic(torch.ones(1, 1), torch.zeros(1, 1))[0]
    )
    assert value.item() == pytest.approx(expected, abs=0.1)


def test_dqn_copies_target_at_interval_of_timesteps(uncompiled):
    model = create_model("DQN", 2, target_update_interval=10, learning_starts=0, train_freq=1)
    biases = []
    model.learn(
        40, FunctionCallback(lambda model: biases.append(model.q_net_target.q_net[-1].bias.sum().item()))
    )
    assert np.flatnonzero(np.diff(biases)).tolist() == [4, 9, 14]


def test_dqn_follows_custom_exploration_schedule(uncompiled):
    model = create_model("DQN")
    model.exploration_schedule = lambda progress_remaining: progress_remaining**2
    model.learn(40, FunctionCallback(lambda model: model.num_timesteps < 20))
    assert model.exploration_rate == pytest.approx(
        (1 - 16 / 40) ** 2
    )  # as of the last rollout before the stop


def test_dqn_anneals_exploration_over_episode_budget(uncompiled):
    env = ConstantRewardEnv(spaces.Discrete(2), terminates=True)
    model = DQN("MlpPolicy", env, exploration_fraction=1, exploration_final_eps=0)
    model.learn(callback=FunctionCallback(lambda model: model.num_timesteps < 11), total_episodes=8)
    assert model.exploration_rate == pytest.approx(1 - 2 / 8)


def test_dqn_predict_samples_its_action_probabilities(uncompiled):
    model = DQN("MlpPolicy", ConstantRewardEnv(spaces.Discrete(3, start=5), terminates=True), seed=0)
    model.exploration_rate, observations = 0.6, np.ones((3000, 1), np.float32)
    greedy_action = model.predict(observations[0], deterministic=True)[0]
    expected = 0.2 + 0.4 * (np.arange(5, 8) == greedy_action)
    np.testing.assert_allclose(model.action_probabilities(observations[0]), expected)
    np.testing.assert_allclose(np.bincount(model.predict(observations)[0] - 5) / 3000, expected, atol=0.03)


def test_dqn_never_takes_or_bootstraps_from_masked_action(uncompiled):
    class MaskedEnv(ConstantRewardEnv):
        def action_masks(self):
            return np.array([True, False, True])

    policy_kwargs = {"net_arch": [], "optimizer_class": torch.optim.SGD}
    env = MaskedEnv(spaces.Discrete(3), terminates=False)
    model = DQN(
        "MlpPolicy",
        env,
        0.3,
        gamma=0.5,
        target_update_interval=1,
        train_freq=1,
        policy_kwargs=policy_kwargs,
        seed=0,
    )
    model.q_net.q_net[0].bias.data[1] = 100
    model.learn(250)
    assert set(model.replay_buffer.actions[:250].ravel()) == {0, 2}
    np.testing.assert_allclose(model.q_net(torch.ones(1, 1)).detach()[0, [0, 2]], 2, atol=0.01)
    probabilities = model.action_probabilities(np.ones(1, np.float32), env.action_masks())
    assert sorted(probabilities) == pytest.approx([0, 0.025, 0.975])
    assert probabilities[1] == 0


def test_env_receives_unscaled_action_and_buffer_stores_scaled_action(uncompiled):
    env, received = ConstantRewardEnv(spaces.Box(2, 6, (2,)), terminates=True), []
    env = gym.wrappers.TransformAction(env, lambda action: received.append(action), env.action_space)
    noise = NormalActionNoise(np.array([0.0, 9.0]), np.zeros(2))
    model = TD3(
        "MlpPolicy", env, learning_starts=200, action_noise=noise, policy_kwargs={"net_arch": []}, seed=0
    ).learn(200)
    stored = model.replay_buffer.actions[:200, 0]
    np.testing.assert_allclose(received, 4 + 2 * stored, atol=1e-6)
    assert np.histogram(stored[:, 0], bins=2, range=(-1, 1))[0] == pytest.approx([100, 100], abs=25)
    assert set(stored[:, 1]) == {1}


@pytest.mark.parametrize(
    ("change", "is_applied"),
    [
        (lambda model: setattr(model, "train_freq", (8, "step")), lambda model: model._n_updates == 2 + 3),
        (lambda model: model.replay_buffer.reset(), lambda model: model.replay_buffer.size() == 24),
        (
            lambda model: model.action_noise._mu.fill(9),
            lambda model: set(model.replay_buffer.actions[17:40].ravel()) == {1},
        ),
        (
            lambda model: setattr(model, "ent_coef", 0.25),
            lambda model: model.logger.name_to_value["train/ent_coef"] == 0.25,
        ),
    ],
    ids=["train_freq", "replay_buffer", "action_noise", "ent_coef"],
)
def test_change_by_callback_takes_effect(change, is_applied, uncompiled):
    model = create_model("SAC", action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)))
    assert is_applied(
        model.learn(40, FunctionCallback(lambda model: model.num_timesteps != 17 or change(model)))
    )


def test_frozen_layer_is_not_updated():
    model = create_model("SAC")
    initial_weight, initial_bias = (
        model.actor.mu.weight.requires_grad_(False).clone(),
        model.actor.mu.bias.clone(),
    )
    assert "frozen" in model.learn(20).execution.reason
    assert model.actor.mu.weight.equal(initial_weight)
    assert not model.actor.mu.bias.equal(initial_bias)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("SAC", {"buffer_size": 10**12}, r"buffer_size=1,000,000,000,000 needs 40,000\.0 GB"),
        ("SAC", {"ent_coef": "automatic"}, "ent_coef must be a number, 'auto'"),
        ("SAC", {"ent_coef": "auto_0"}, "initial value in ent_coef"),
        ("SAC", {"tau": 2}, "tau"),
        ("TD3", {"train_freq": (1, "episodes")}, "unit of train_freq"),
        ("TD3", {"train_freq": (1, "episode"), "n_envs": 2}, "only with one env"),
        ("TD3", {"action_noise": 0.1}, "action_noise must be an SB3 ActionNoise"),
        ("TD3", {"action_noise": NormalActionNoise(np.zeros(2), np.ones(2))}, r"shape, \(1,\)"),
        ("TD3", {"policy_delay": 0}, "policy_delay"),
        ("DQN", {"batch_size": 0}, "batch_size"),
        ("DQN", {"exploration_final_eps": 1.5}, "exploration_final_eps"),
        (
            "DQN",
            {"replay_buffer_class": sb3.HerReplayBuffer, "n_steps": 2},
            "n_steps must be 1 with HerReplayBuffer",
        ),
    ],
)
def test_invalid_setting_is_rejected_at_construction(name, settings, message):
    with pytest.raises(ValueError, match=message):
        create_model(name, **settings)


def test_wrong_action_space_is_rejected():
    with pytest.raises(ValueError, match="SAC needs a Box action_space"):
        SAC("MlpPolicy", "CartPole-v1")
    with pytest.raises(ValueError, match="DQN needs a Discrete action_space"):
        DQN("MlpPolicy", "Pendulum-v1")


def test_override_of_train_is_rejected():
    class DoubleDQN(DQN):
        def train(self, gradient_steps, batch_size=100):
            raise AssertionError

    with pytest.raises(TypeError, match="learn does not call train"):
        DoubleDQN("MlpPolicy", "CartPole-v1").learn(10)


def test_model_with_oversized_buffer_loads_for_prediction(uncompiled):
    model = create_model("SAC").learn(20)
    model.save("model")
    loaded = SAC.load("model", buffer_size=10**12)
    np.testing.assert_array_equal(
        *(each.predict(np.ones(3), deterministic=True)[0] for each in (loaded, model))
    )
    loaded.set_env(create_env("SAC"))
    with pytest.raises(ValueError, match="buffer_size"):
        loaded.learn(10)


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_copied_or_wrapped_model_continues_same_run(name, uncompiled):
    expected = create_model(name).learn(20)
    copied = copy.deepcopy(expected)
    copied.policy = torch.compile(copied.policy, backend="eager")
    for model in (expected, copied):
        model.learn(20, reset_num_timesteps=False)
    np.testing.assert_array_equal(get_weights(copied), get_weights(expected))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_restores_finite_weights_and_temperature(uncompiled):
    model = create_model("SAC", learning_rate=1e30)
    with pytest.raises(ValueError, match="NaN or infinite"):
        model.learn(100)
    assert np.isfinite(get_weights(model)).all()
    assert model.log_ent_coef.exp().isfinite()


def test_dqn_trains_on_tuple_observations(uncompiled):
    model = DQN("MlpPolicy", "Blackjack-v1", seed=0).learn(120)
    assert model._n_updates == 5
    assert model.predict((20, 5, 0))[0] in (0, 1)
