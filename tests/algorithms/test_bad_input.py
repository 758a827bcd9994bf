"""Invalid settings, envs and values raise an error that names the cause, and leave the model usable."""

import os
import signal
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.callbacks import CheckpointCallback
from support import AGENTS, BANDIT, CORRIDOR, ScriptedEnv, create_vec_env, force_torch_mode, get_weights

from pg_agents import CMAES, REINFORCE, UCB, ActorCritic, HillClimbing, QLearning, REINFORCEBaseline


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        (REINFORCE, {"gamma": 1.5}, r"gamma .* 1\.5"),
        (REINFORCE, {"gamma": float("nan")}, "gamma .* nan"),
        (REINFORCE, {"learning_rate": -1}, "learning_rate .* -1"),
        (REINFORCE, {"learning_rate": "fast"}, "learning_rate .* 'fast'"),
        (REINFORCE, {"episodes_per_update": 0}, "episodes_per_update .* 0"),
        (REINFORCE, {"max_grad_norm": 0}, "max_grad_norm .* 0"),
        (REINFORCE, {"reward_to_go": "no"}, "reward_to_go .* 'no'"),
        (REINFORCE, {"seed": -1}, "seed .* -1"),
        (REINFORCE, {"policy": "MlpPolicyy"}, "Did you mean 'MlpPolicy'"),
        (
            REINFORCE,
            {"policy_kwargs": {"initial_probs": [0.5, 0.6]}},
            r"initial_probs must sum to 1, not 1\.1",
        ),
        (REINFORCE, {"policy_kwargs": {"initial_probs": [1.0]}}, r"initial_probs .* \(1,\)"),
        (REINFORCE, {"policy_kwargs": {"initial_probs": [1.0, 0.0]}}, r"initial_probs\[1\]"),
        (REINFORCE, {"policy_kwargs": {"features": np.ones((2, 2, 2))}}, r"features .* \(2, 2, 2\)"),
        (REINFORCE, {"policy_kwargs": {"value_features": [[np.nan]]}}, "value_features.* nan"),
        (REINFORCE, {"env": ScriptedEnv(spaces.Text(3))}, "observation_space .*Text"),
        (REINFORCE, {"env": ScriptedEnv(None, spaces.Box(0, np.inf))}, "action_space .* finite"),
        (REINFORCE, {"env": ScriptedEnv(spaces.Discrete(10**12))}, "at most"),
        (REINFORCE, {"env": gym.make_vec("CartPole-v1")}, "SB3 VecEnv"),
        (REINFORCEBaseline, {"baseline": "vale"}, "Did you mean 'value'"),
        (REINFORCEBaseline, {"baseline": "leave_one_out", "episodes_per_update": 1}, "from 2 .* 1"),
        (ActorCritic, {"trace_decay": 2}, "trace_decay .* 2"),
        (ActorCritic, {"n_steps": 2.5}, r"n_steps .* 2\.5"),
        (QLearning, {"epsilon": 2}, "epsilon .* 2"),
        (QLearning, {"policy": "MlpPolicy"}, "policy .*'MlpPolicy'"),
        (QLearning, {"env": "CartPole-v1", "learning_rate": "sample_average"}, "sample_average.* Discrete"),
        (UCB, {"c": -1}, "c .* -1"),
        (HillClimbing, {"sigma": 0}, "sigma .* 0"),
        (HillClimbing, {"learning_rate": 0.1}, "learning_rate=0.1 does not apply"),
        (CMAES, {"population_size": 10**9}, "population_size"),
    ],
)
def test_invalid_setting_is_rejected(agent, settings, message):
    with pytest.raises(ValueError, match=message):
        agent(**{"policy": "LinearPolicy", "env": CORRIDOR, **settings})


@pytest.mark.parametrize("budget", [{}, {"total_timesteps": -1}, {"total_episodes": 0.5}])
def test_invalid_budget_is_rejected(budget):
    with pytest.raises(ValueError, match="total_"):
        REINFORCE("LinearPolicy", CORRIDOR).learn(**budget)


@pytest.mark.parametrize("observation", [1, -1, 0.5, [0, 0, 9], [[0, 0]]])
@pytest.mark.parametrize("method", ["predict", "action_probabilities"])
def test_invalid_observation_argument_is_rejected(observation, method):
    with pytest.raises(ValueError, match="observation"):
        getattr(REINFORCE("LinearPolicy", CORRIDOR), method)(observation)


@pytest.mark.parametrize("invalid_step", [0, 3, 5])  # the first, a middle and a last observation
@pytest.mark.parametrize("invalid_value", [10**9, -1])
def test_env_observation_outside_space_is_rejected(invalid_step, invalid_value):
    inner = ScriptedEnv()
    env = TransformObservation(
        inner, lambda observation: invalid_value if inner.t == invalid_step else 0, None
    )
    with pytest.raises(ValueError, match=rf"observation {invalid_value}, which is not in Discrete\(1\)"):
        ActorCritic("LinearPolicy", env).learn(20)


@pytest.mark.parametrize("agent", AGENTS)
def test_nan_reward_is_rejected(agent, tmp_path, uncompiled):
    model = agent("LinearPolicy", ScriptedEnv(reward=lambda t, action: np.nan if t == 3 else 1.0))
    with pytest.raises(ValueError, match="reward nan"):
        model.learn(20)
    model.save(tmp_path / "model")
    assert np.isfinite(get_weights(agent.load(tmp_path / "model"))).all()


@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode])
def test_divergence_stops_training_and_is_never_saved(prepare, tmp_path):
    model = prepare(ActorCritic("LinearPolicy", CORRIDOR, value_learning_rate=1e10, gamma=0.5, seed=0))
    with pytest.raises(FloatingPointError, match="Lower learning_rate or value_learning_rate"):
        model.learn(10**12, CheckpointCallback(3, str(tmp_path)))
    model.save(tmp_path / "last")
    assert all(np.isfinite(get_weights(ActorCritic.load(path))).all() for path in tmp_path.iterdir())
    model.value_learning_rate = 0.1
    assert np.isfinite(get_weights(model.learn(100))).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model, "env", create_vec_env(CORRIDOR, 1)), "n_envs=4 but 1"),
        (lambda model: setattr(model, "env", create_vec_env(BANDIT, 4)), "env's action_space"),
        (
            lambda model: setattr(model, "policy", REINFORCE("LinearPolicy", BANDIT).policy),
            "policy's action_space",
        ),
        (
            lambda model: setattr(model.policy.theta, "data", model.policy.theta.data[0, :1].clone()),
            "keep the shapes",
        ),
    ],
)
def test_incompatible_env_or_policy_assignment_is_rejected(change, message):
    model = ActorCritic("LinearPolicy", create_vec_env(CORRIDOR, 4)).learn(8)
    change(model)
    with pytest.raises(ValueError, match=message):
        model.learn(100)


def test_endless_episode_raises_error():
    env = gym.make(CORRIDOR, max_episode_steps=-1)
    model = REINFORCE("LinearPolicy", env, policy_kwargs={"initial_probs": [1 - 1e-12, 1e-12]}, seed=0)
    with pytest.raises(RuntimeError, match=r"10,000,000 steps.*TimeLimit"):
        model.learn(10**12)


def test_model_saves_and_trains_after_keyboard_interrupt(tmp_path, keyboard_interrupts):
    model = REINFORCE("LinearPolicy", BANDIT, seed=0).learn(10)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**9)
    model.save(tmp_path / "model")
    steps = model.num_timesteps
    assert REINFORCE.load(tmp_path / "model").num_timesteps == steps > 0
    assert model.learn(10, reset_num_timesteps=False).num_timesteps == steps + 10
