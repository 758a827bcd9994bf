"""Compiled and stepwise mode give the same run, and torch mode the same updates up to rounding."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common import callbacks
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv
from support import (
    BANDIT,
    CORRIDOR,
    RULES,
    ScriptedEnv,
    TransitionRecorder,
    UnknownWrapper,
    create_vec_env,
    force_torch_mode,
    get_weights,
    make_mdp,
)

from pg_agents import CMAES, REINFORCE, ActorCritic, AllActions, GradientBandit, REINFORCEBaseline


def collect_run_state(model):
    """The state of the model, the envs and their wrappers, except for timestamps."""
    envs = [
        [
            env.rewards,
            env.total_steps,
            env.has_wrapper_attr("_elapsed_steps") and env.get_wrapper_attr("_elapsed_steps"),
        ]
        + [list(env.get_wrapper_attr(name)) for name in ("episode_returns", "episode_lengths")]
        + [env.unwrapped.np_random.bit_generator.state]
        for env in model.env.envs
    ]
    recent = [(info["r"], info["l"]) for info in model.ep_info_buffer]
    counts = model.num_timesteps, model.num_episodes, model._n_updates
    return [envs, recent, counts, model._last_obs, model._last_episode_starts, get_weights(model)]


def assert_same_run(make_model, steps):
    compiled, stepwise = make_model().learn(steps), make_model().learn(steps, TransitionRecorder())
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    np.testing.assert_equal(collect_run_state(compiled), collect_run_state(stepwise))


@pytest.mark.parametrize("name", RULES)
def test_compiled_equals_stepwise_for_rule(name):
    agent, options = RULES[name]
    assert_same_run(lambda: agent("LinearPolicy", create_vec_env(n_envs=3), seed=2, **options), 3000)


@pytest.mark.parametrize(
    "env_id",
    [
        CORRIDOR,
        BANDIT,
        "ContextualBandit-v0",
        "ContinuousBandit-v0",
        "FrozenLake-v1",
        "MountainCarContinuous-v0",
    ],
)
def test_compiled_equals_stepwise_on_env(env_id):
    assert_same_run(lambda: REINFORCE("LinearPolicy", env_id, 1e-5, seed=2), 2100)


@pytest.mark.parametrize("n_arms", [3, 16, 40])
def test_compiled_bandit_equals_torch(n_arms):
    def make_model():
        return GradientBandit("LinearPolicy", gym.make(BANDIT, n_arms=n_arms), seed=2)

    expected = get_weights(force_torch_mode(make_model()).learn(200))
    np.testing.assert_allclose(get_weights(make_model().learn(200)), expected, atol=1e-5)


def test_compiled_equals_stepwise_for_network():
    assert_same_run(lambda: REINFORCEBaseline("MlpPolicy", "CartPole-v1", seed=2), 5000)


def test_compiled_equals_stepwise_with_repeated_starts():
    assert_same_run(lambda: CMAES("MlpPolicy", "CartPole-v1", population_size=6, seed=2), 5000)


def test_compiled_equals_stepwise_for_episode_longer_than_chunk():
    def make_model():
        env = gym.make(CORRIDOR, max_episode_steps=70_000)
        return REINFORCE("LinearPolicy", env, 0.0, policy_kwargs={"initial_probs": [1 - 1e-9, 1e-9]}, seed=2)

    assert_same_run(make_model, 139_000)


def test_monitor_files_are_equal_in_both_modes(tmp_path):
    tables = []
    for stepwise in (False, True):
        env = create_vec_env(n_envs=3, stepwise=stepwise, monitor_dir=str(tmp_path / str(stepwise)))
        REINFORCE("LinearPolicy", env, seed=2).learn(600)
        tables.append(sorted(load_results(str(tmp_path / str(stepwise)))[["r", "l"]].values.tolist()))
    assert len(tables[0]) > 100
    assert tables[0] == tables[1]


VECTOR = spaces.Box(-1, 1, (19,))
FEATURES = {"features": np.arange(18).reshape(3, 2, 3) % 4 / 4, "value_features": [[1, 0], [1, 1], [0, 2]]}
SGD = {"optimizer_class": torch.optim.SGD}


@pytest.mark.parametrize(
    ("agent", "policy", "observations", "actions", "options", "policy_kwargs"),
    [
        (REINFORCEBaseline, "MlpPolicy", VECTOR, spaces.Discrete(19), {}, {"net_arch": [37, 5], **SGD}),
        (REINFORCEBaseline, "MlpPolicy", VECTOR, spaces.Box(-1, 1, (2,)), {"max_grad_norm": 0.5}, {}),
        (
            ActorCritic,
            "MlpPolicy",
            spaces.Discrete(3),
            spaces.MultiBinary(3),
            {"trace_decay": 0.5, "n_steps": 4},
            {"activation_fn": torch.nn.ReLU, "net_arch": [9], **SGD},
        ),
        (AllActions, "MlpPolicy", VECTOR, spaces.Discrete(3), {"n_steps": 40}, {"net_arch": [9], **SGD}),
        (ActorCritic, "LinearPolicy", spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 5]), {}, {}),
        (
            ActorCritic,
            "LinearPolicy",
            spaces.Discrete(3),
            spaces.Box(-1, 1, (2,)),
            {"trace_decay": 0.5, "max_grad_norm": 0.5},
            {},
        ),
        (ActorCritic, "LinearPolicy", spaces.Discrete(3), spaces.Discrete(2), {}, FEATURES),
        (
            REINFORCE,
            "LinearPolicy",
            spaces.Discrete(3),
            spaces.Discrete(2),
            {},
            {"optimizer_class": torch.optim.Adam},
        ),
    ],
)
def test_hand_derived_gradients_equal_autograd(agent, policy, observations, actions, options, policy_kwargs):
    def make_model():
        env = ScriptedEnv(observations, actions, lambda t, action: np.cos(np.sum(action) + t), length=45)
        rates = {"learning_rate": 0.003, "value_learning_rate": 0.002}
        return agent(
            policy, env, ent_coef=0.3, gamma=0.9, seed=0, policy_kwargs=policy_kwargs, **rates, **options
        )

    start = get_weights(make_model())
    compiled, autograd = make_model().learn(135), force_torch_mode(make_model()).learn(135)
    assert (compiled.execution.mode, autograd.execution.mode) == ("stepwise", "torch")
    expected = get_weights(autograd) - start
    np.testing.assert_allclose(get_weights(compiled) - start, expected, atol=1e-3 * abs(expected).max())


class CartPoleSubclass(CartPoleEnv):
    pass


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: UnknownWrapper(make_mdp()), "UnknownWrapper"),
        (CartPoleSubclass, "CartPoleSubclass"),
        (lambda: Monitor(gym.make(BANDIT), info_keywords=("regret",)), "keywords"),
    ],
)
def test_unknown_env_or_wrapper_runs_stepwise(make, reason, uncompiled):
    execution = REINFORCE("LinearPolicy", make()).learn(10).execution
    assert execution.mode == "stepwise"
    assert reason in execution.reason


def test_env_change_by_callback_takes_effect():
    def run(*extra):
        def double_gravity(locals_, globals_):
            locals_["self"].env.envs[0].unwrapped.gravity *= 2
            return True

        change = callbacks.EveryNTimesteps(300, callbacks.ConvertCallback(double_gravity))
        return REINFORCEBaseline("MlpPolicy", "CartPole-v1", seed=0).learn(1000, [change, *extra])

    compiled = run()
    assert compiled.execution.mode == "compiled"
    np.testing.assert_equal(collect_run_state(compiled), collect_run_state(run(TransitionRecorder())))


def test_envs_with_different_dynamics_run_stepwise():
    env = DummyVecEnv([lambda: gym.make(CORRIDOR), lambda: gym.make(BANDIT, n_arms=2)])
    assert GradientBandit("LinearPolicy", env).learn(10).execution.mode == "stepwise"


CALLBACKS = {
    "checkpoint": lambda n, directory: callbacks.CheckpointCallback(n + 20, str(directory)),
    "eval": lambda n, directory: callbacks.EvalCallback(
        create_vec_env(seed=0), eval_freq=n + 10, n_eval_episodes=1, deterministic=False, verbose=0
    ),
    "every": lambda n, directory: callbacks.EveryNTimesteps(n, callbacks.StopTrainingOnMaxEpisodes(9)),
    "log": lambda n, directory: callbacks.LogEveryNTimesteps(n),
    "episodes": lambda n, directory: callbacks.StopTrainingOnMaxEpisodes(n),
}


def collect_counters(callback):
    names = "n_calls", "num_timesteps", "n_episodes", "last_time_trigger", "last_mean_reward"
    child = getattr(callback, "callback", None)
    return [getattr(callback, name, None) for name in names] + [getattr(child, "n_calls", None)]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from(list(RULES)),
    n_envs=st.sampled_from([2, 3]),
    limits=st.lists(st.integers(1, 9), max_size=2),
    callback_periods=st.dictionaries(st.sampled_from(list(CALLBACKS)), st.integers(1, 60)),
    budgets=st.lists(
        st.tuples(st.integers(0, 300), st.integers(1, 200), st.booleans()), min_size=1, max_size=3
    ),
)
def test_compiled_equals_stepwise_for_random_setups(
    name, n_envs, limits, callback_periods, budgets, tmp_path_factory
):
    def make_env():
        env = make_mdp()
        for limit in limits:
            env = TimeLimit(env, limit)
        return env

    def run(stepwise):
        agent, options = RULES[name]
        model = agent("LinearPolicy", create_vec_env(make_env, n_envs), seed=0, **options)
        directory = tmp_path_factory.mktemp("run")
        sb3_callbacks = [CALLBACKS[kind](n, directory) for kind, n in callback_periods.items()]
        for steps, episodes, reset in budgets:
            model.learn(
                steps,
                sb3_callbacks + [TransitionRecorder()] * stepwise,
                reset_num_timesteps=reset,
                total_episodes=episodes,
            )
            assert model.execution.mode == ("stepwise" if stepwise else "compiled")
        return (
            collect_run_state(model),
            list(map(collect_counters, sb3_callbacks)),
            sorted(path.name for path in directory.iterdir()),
        )

    np.testing.assert_equal(run(stepwise=False), run(stepwise=True))


@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode])
def test_evaluating_saving_and_progress_bars_change_no_weight(prepare, tmp_path):
    def run(callback=None, **options):
        model = prepare(ActorCritic("MlpPolicy", "CartPole-v1", seed=0))
        return model.learn(500, callback, **options)

    evaluation = callbacks.EvalCallback(
        create_vec_env("CartPole-v1"), eval_freq=70, deterministic=False, verbose=0
    )
    monitored, plain = (
        run([evaluation, callbacks.CheckpointCallback(45, str(tmp_path))], progress_bar=True),
        run(),
    )
    assert monitored.execution == plain.execution
    np.testing.assert_array_equal(get_weights(monitored), get_weights(plain))
