"""The arguments that `Agent` adds to the base class."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
from support import CORRIDOR, ScriptedEnv, create_vec_env, force_torch_mode, get_weights

from pg_agents import REINFORCE, ActorCritic, HillClimbing


def make_continuing_env():
    return gym.make("RandomMDP-v0", max_episode_steps=-1)


def make_mdp_with_absorbing_state():
    transitions = np.zeros((3, 2, 3))
    transitions[0, 0, 1] = transitions[0, 1, 2] = transitions[1, :, 1] = transitions[2, :, 2] = 1
    return gym.make(
        "TabularMDP-v0", transitions=transitions, rewards=np.zeros((3, 2)), terminal=[2], max_episode_steps=-1
    )


@pytest.mark.parametrize(
    ("policy", "make_env", "expected"),
    [
        ("LinearPolicy", lambda: CORRIDOR, True),
        ("LinearPolicy", lambda: gym.make(CORRIDOR, max_episode_steps=-1), True),
        ("LinearPolicy", lambda: VecNormalize(create_vec_env("CartPole-v1", 2)), True),
        ("LinearPolicy", lambda: TimeLimit(ScriptedEnv(), 5), True),
        ("LinearPolicy", ScriptedEnv, False),
        ("LinearPolicy", make_continuing_env, False),
        ("LinearPolicy", make_mdp_with_absorbing_state, False),
        ("LinearPolicy", lambda: gym.make("RandomMDP-v0", max_episode_steps=10**6), False),
        ("MlpPolicy", lambda: "CartPole-v1", False),
    ],
)
def test_default_discount_updates(policy, make_env, expected):
    assert ActorCritic(policy, make_env()).discount_updates is expected
    assert ActorCritic(policy, make_env(), discount_updates=not expected).discount_updates is not expected


@pytest.mark.parametrize(("make_env", "expected"), [("CartPole-v1", True), (ScriptedEnv, False)])
def test_default_discount_updates_in_subprocesses(make_env, expected):
    env = create_vec_env(make_env, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    assert ActorCritic("LinearPolicy", env).discount_updates is expected
    env.close()


def test_set_env_changes_only_automatic_discount_updates(tmp_path):
    automatic, assigned = (ActorCritic("LinearPolicy", "RandomMDP-v0") for _ in range(2))
    assigned.discount_updates = True
    automatic.save(tmp_path / "model")
    models = automatic, assigned, ActorCritic.load(tmp_path / "model")
    for model in models:
        model.set_env(make_continuing_env())
    assert [model.discount_updates for model in models] == [False, True, True]


@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode], ids=["stepwise", "torch"])
def test_entropy_schedule_equals_piecewise_constant_runs(prepare, tmp_path, uncompiled):
    def create_model(ent_coef):
        policy_kwargs = {"initial_probs": [0.9, 0.1]}
        return prepare(
            ActorCritic(
                "LinearPolicy", ScriptedEnv(), 0.1, ent_coef=ent_coef, policy_kwargs=policy_kwargs, seed=0
            )
        )

    expected = create_model(0.0).learn(10)
    expected.ent_coef = 2.0
    expected.learn(10, reset_num_timesteps=False)
    model = create_model(lambda progress: 2.0 * (progress <= 0.5)).learn(20)
    np.testing.assert_allclose(get_weights(model), get_weights(expected), rtol=1e-6)
    model.save(tmp_path / "model")
    assert ActorCritic.load(tmp_path / "model").ent_coef(0.1) == 2


@pytest.mark.parametrize(
    ("agent", "name", "message"),
    [
        (ActorCritic, "vf_coef", "value_learning_rate"),
        (ActorCritic, "gae_lambda", "trace_decay"),
        (REINFORCE, "n_steps", "episodes_per_update"),
        (HillClimbing, "clip_range", "PPO"),
        (REINFORCE, "reward_to_goo", "Did you mean 'reward_to_go'"),
        (REINFORCE, "gama", "Did you mean 'gamma'"),
    ],
)
def test_unknown_argument_suggests_alternative(agent, name, message):
    with pytest.raises(TypeError, match=f"{agent.__name__}.*{name}.*{message}"):
        agent("LinearPolicy", CORRIDOR, **{name: 1})


def test_torch_compile_wrapper_changes_nothing(tmp_path, uncompiled):
    expected, model = (ActorCritic("MlpPolicy", "CartPole-v1", seed=0) for _ in range(2))
    model.policy = torch.compile(model.policy, backend="eager")
    model.learn(64).save(tmp_path / "model")
    assert model.execution.mode == "compiled"
    np.testing.assert_array_equal(
        get_weights(ActorCritic.load(tmp_path / "model")), get_weights(expected.learn(64))
    )
