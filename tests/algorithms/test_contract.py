"""The behaviour of SB3's `BaseAlgorithm` that every agent provides."""

import copy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
from support import (
    AGENTS,
    BANDIT,
    CORRIDOR,
    RULES,
    CallAtStep,
    TransitionRecorder,
    create_vec_env,
    force_torch_mode,
    get_weights,
    make_mdp,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pg_agents import REINFORCE, UCB, ActorCritic, AllActions, GradientBandit, QLearning, REINFORCEBaseline
from pg_envs import ENVIRONMENTS


@pytest.mark.parametrize("env_id", ENVIRONMENTS)
@pytest.mark.parametrize("agent", AGENTS)
def test_agent_trains_predicts_and_reloads(agent, env_id, tmp_path, uncompiled):
    env = gym.make(env_id)
    discrete_spaces = [env.action_space] * (agent in (AllActions, GradientBandit, QLearning, UCB))
    if not all(
        isinstance(space, spaces.Discrete)
        for space in discrete_spaces + [env.observation_space] * (agent is UCB)
    ):
        with pytest.raises(ValueError, match="needs a Discrete"):
            agent("LinearPolicy", env)
        return
    model = agent("LinearPolicy", env, seed=0)
    assert model.learn(101) is model
    assert isinstance(model, BaseAlgorithm)
    assert isinstance(model.policy, ActorCriticPolicy)
    assert (model.num_timesteps, model.execution) == (101, ("compiled", ""))
    observation = gym.make(env_id).reset(seed=0)[0]
    assert env.action_space.contains(model.predict(observation)[0])
    assert model.predict(np.array([observation] * 3))[0].shape == (3, *env.action_space.shape)
    model.save(tmp_path / "model")
    loaded = agent.load(tmp_path / "model", gym.make(env_id))
    np.testing.assert_array_equal(get_weights(loaded), get_weights(model))
    assert loaded.learn(20, reset_num_timesteps=False).num_timesteps == 121


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("name", RULES)
def test_resumed_run_equals_single_run(name, n_envs, uncompiled):
    agent, settings = RULES[name]
    single, split, stopped = (
        agent("LinearPolicy", create_vec_env(n_envs=n_envs), seed=1, **settings) for _ in range(3)
    )
    single.learn(300)
    split.learn(93).learn(207, reset_num_timesteps=False)
    stopped.learn(300, CallAtStep(93 // n_envs, lambda model: False))
    assert stopped.num_timesteps == 93
    stopped.learn(207, reset_num_timesteps=False)
    for other in (split, stopped):
        np.testing.assert_array_equal(get_weights(other), get_weights(single))
        assert (other.num_episodes, other._n_updates) == (single.num_episodes, single._n_updates)


@pytest.mark.parametrize("agent", [REINFORCEBaseline, ActorCritic])
@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode])
def test_resumed_run_equals_single_run_for_networks(agent, prepare):
    single, split = (prepare(agent("MlpPolicy", "CartPole-v1", seed=1)) for _ in range(2))
    split.learn(111).learn(189, reset_num_timesteps=False)
    np.testing.assert_array_equal(get_weights(split), get_weights(single.learn(300)))


def test_learn_stops_at_budget():
    def count_progress(n_envs=1, **budget):
        model = GradientBandit("LinearPolicy", create_vec_env(BANDIT, n_envs), seed=0).learn(**budget)
        return model.num_timesteps, model.num_episodes

    assert count_progress(total_timesteps=0) == (0, 0)
    assert count_progress(total_episodes=40_000) == (40_000, 40_000)
    assert count_progress(total_timesteps=1e3, total_episodes=70) == (70, 70)
    assert count_progress(total_timesteps=50, total_episodes=70) == (50, 50)
    assert count_progress(n_envs=3, total_timesteps=10) == (12, 12)


def test_reset_discards_unfinished_episode():
    model = REINFORCE("LinearPolicy", CORRIDOR, 1.0, episodes_per_update=1, gamma=1.0, seed=0).learn(2)
    model.set_env(gym.make(CORRIDOR))
    recorder = TransitionRecorder()
    model.learn(total_episodes=1, callback=recorder, reset_num_timesteps=False)
    length = len(recorder.steps)
    expected = sum((t - length) * (step.action - 0.5) for t, (step,) in enumerate(recorder.steps))
    assert model.policy.theta[0, 1].item() == pytest.approx(expected)


def test_schedule_runs_from_one_to_zero_in_both_modes():
    runs = []
    for stepwise in (False, True):
        progress_values = []

        def schedule(progress, progress_values=progress_values):
            progress_values.append(progress)
            return 1e-3 * progress

        model = REINFORCE("LinearPolicy", create_vec_env(CORRIDOR, 3, stepwise), schedule, seed=0).learn(
            10_000
        )
        assert progress_values == sorted(progress_values, reverse=True)
        assert (progress_values[0], progress_values[-1]) == (1, 0)
        runs.append(get_weights(model))
    np.testing.assert_array_equal(*runs)


def test_optimizer_has_scheduled_learning_rate():
    model = ActorCritic("MlpPolicy", "CartPole-v1", lambda progress: 1e-3 * progress, seed=0)
    model.learn(100, CallAtStep(50, lambda model: False))
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(5e-4)


def test_callback_can_change_settings_and_weights():
    def freeze(model):
        model.learning_rate = 0.0
        model.policy.load_from_vector(np.array([30.0, -30.0, 0.0]))

    recorder = TransitionRecorder()
    model = REINFORCE("LinearPolicy", CORRIDOR, 0.1, seed=0).learn(1500, [CallAtStep(10, freeze), recorder])
    assert not any(step.action for (step,) in recorder.steps[10:])
    np.testing.assert_array_equal(get_weights(model), [30, -30, 0])


@pytest.mark.parametrize("reset", [True, False])
def test_frozen_layer_and_new_optimizer_take_effect(reset):
    model = ActorCritic("MlpPolicy", "CartPole-v1", seed=0).learn(96)
    model.policy.optimizer = torch.optim.Adagrad(model.policy.parameters())
    assert "Adagrad" in model.learn(96, reset_num_timesteps=reset).execution.reason
    model.policy.optimizer = torch.optim.Adam(model.policy.parameters())
    assert model.learn(96).execution.mode == "compiled"
    frozen = model.policy.action_net.weight.requires_grad_(False).clone()
    assert "frozen" in model.learn(96, reset_num_timesteps=reset).execution.reason
    assert torch.equal(model.policy.action_net.weight, frozen)


def test_epsilon_can_be_changed():
    model = QLearning("LinearPolicy", BANDIT, epsilon=1.0, seed=0).learn(500)
    assert len(set(model.predict(np.zeros(200, int))[0])) == 10
    model.epsilon = 0.0
    assert len(set(model.predict(np.zeros(200, int))[0])) == 1
    assert model.action_probabilities(0).max() == 1


def test_set_parameters_copies_weights_and_optimizer_state():
    source, target = (
        REINFORCEBaseline("MlpPolicy", "CartPole-v1", episodes_per_update=1, seed=seed).learn(500)
        for seed in (0, 1)
    )
    target.set_parameters(copy.deepcopy(source.get_parameters()))
    for model in (source, target):
        model.set_random_seed(5)
        model.learn(500)
    np.testing.assert_array_equal(get_weights(target), get_weights(source))  # so Adam's state came too


def test_predict_uses_current_policy():
    model = REINFORCEBaseline("MlpPolicy", "CartPole-v1", seed=0).learn(2000)
    observations = np.random.default_rng(0).normal(size=(600, 4))
    for change in (
        lambda: None,
        lambda: model.policy.load_from_vector(-get_weights(model)),
        model.policy.double,
    ):
        change()
        model.policy.float()
        expected = model.policy.predict(observations, deterministic=True)[0]
        np.testing.assert_array_equal(model.predict(observations, deterministic=True)[0], expected)
    model.policy.action_net = torch.nn.Linear(64, 2)
    sampled = model.predict(np.tile(observations[0], (10_000, 1)))[0]
    assert sampled.mean() == pytest.approx(model.action_probabilities(observations[0])[1], abs=0.02)


def test_stochastic_evaluation_matches_corridor_value():
    model = REINFORCE("LinearPolicy", CORRIDOR, seed=0)
    assert evaluate_policy(model, create_vec_env(CORRIDOR, seed=0), 1000, deterministic=False)[
        0
    ] == pytest.approx(-12, abs=1.3)


def test_subprocess_envs_give_same_run():
    env = create_vec_env(
        f"pg_envs:{CORRIDOR}", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
    )
    subprocess_model = REINFORCE("LinearPolicy", env, seed=0).learn(400)
    env.close()
    assert "SubprocVecEnv" in subprocess_model.execution.reason
    expected = REINFORCE("LinearPolicy", create_vec_env(CORRIDOR, 2), seed=0).learn(400)
    np.testing.assert_array_equal(get_weights(subprocess_model), get_weights(expected))


def test_vec_normalize_counts_every_observation(uncompiled):
    model = ActorCritic("MlpPolicy", VecNormalize(create_vec_env("CartPole-v1")), seed=0).learn(300)
    assert model.get_vec_normalize_env().obs_rms.count == pytest.approx(301, abs=0.01)


def test_log_interval_counts_episodes(tmp_path):
    model = REINFORCE("LinearPolicy", make_mdp(), stats_window_size=10, seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(total_episodes=100, log_interval=25)
    log = pd.read_csv(tmp_path / "progress.csv")
    monitor = model.env.envs[0]
    assert model.execution.mode == "compiled"
    assert list(log["time/total_timesteps"]) == list(np.cumsum(monitor.get_episode_lengths())[24::25])
    assert log["rollout/ep_rew_mean"].iloc[-1] == pytest.approx(
        np.mean(monitor.get_episode_rewards()[-10:]), abs=1e-6
    )
    assert list(log["train/learning_rate"]) == pytest.approx([2**-13] * 4)


def test_tensorboard_gets_hundred_logs(tmp_path):
    REINFORCE("LinearPolicy", CORRIDOR, tensorboard_log=str(tmp_path), seed=0).learn(10_000)
    events = EventAccumulator(str(tmp_path / "REINFORCE_1")).Reload().Scalars("rollout/ep_rew_mean")
    assert [event.step for event in events] == list(range(100, 10_001, 100))
