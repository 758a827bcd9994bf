import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, TransformReward
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

from pg_agents import REINFORCE, LinearPolicy, QLearning, compare
from pg_agents.experiments import named
from pg_agents.experiments.execution import episode_limit

pytestmark = [pytest.mark.usefixtures("uncompiled"), pytest.mark.filterwarnings("ignore:.*already wrapped")]

CORRIDOR = "ShortCorridor-v0"
create_short_mountain_car = partial(gym.make, "MountainCar-v0", max_episode_steps=10)  # every return is −10


class FunctionEnv(gym.Env):
    """`get_reward(env, action)` gives the reward. The observation is 1000 plus a cue, which is 0 or 1."""

    observation_space = spaces.Box(0.0, 2000.0, (1,))

    def __init__(self, action_space, get_reward, length=1, offset=1000):
        self.action_space, self.get_reward, self.length, self.offset = (
            action_space,
            get_reward,
            length,
            offset,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.actions = self.np_random.integers(2), []
        return np.array([self.offset + self.cue], np.float32), {}

    def step(self, action):
        reward = float(self.get_reward(self, action))
        self.actions.append(action)
        return (
            np.array([self.offset + self.cue], np.float32),
            reward,
            len(self.actions) == self.length,
            False,
            {},
        )


def create_cue_env():
    return FunctionEnv(spaces.Discrete(2), lambda env, action: action == env.cue)


def get_run(agent, env, **arguments):
    [run] = compare({"agent": agent}, env, seeds=1, n_jobs=1, **arguments).runs.itertuples()
    assert run.error == ""
    return run


def vectorize(env):
    return DummyVecEnv([lambda: env])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: VecMonitor(VecNormalize(vectorize(env))),
        lambda env: VecFrameStack(VecNormalize(vectorize(NormalizeReward(env))), 2),
        lambda env: Monitor(TransformReward(env, lambda reward: 3 * reward + 1)),
    ],
)
def test_reward_wrappers_of_factory_do_not_change_returns(wrap):
    run = get_run(
        lambda env, seed: A2C("MlpPolicy", wrap(env), seed=seed), create_short_mountain_car, timesteps=20
    )
    assert (run.training_return, run.final_return, run.greedy_return, run.episodes) == (-10, -10, -10, 2)


def test_env_function_defines_reward_except_for_running_normalization():
    def create_env():
        return NormalizeReward(TransformReward(create_short_mountain_car(), lambda reward: 2 * reward))

    run = get_run("reinforce", create_env, timesteps=20, eval_episodes=2)
    assert (run.training_return, run.final_return) == (-20, -20)


def test_factory_with_own_envs_is_scored_by_original_rewards():
    def create_model(env, seed):
        return A2C(
            "MlpPolicy", VecMonitor(VecNormalize(make_vec_env(create_short_mountain_car, 3))), seed=seed
        )

    assert get_run(create_model, create_short_mountain_car, timesteps=15).final_return == -10


@pytest.mark.parametrize("algorithm", [A2C, REINFORCE])
def test_time_limit_of_factory_ends_episodes(algorithm):
    def create_model(env, seed):
        return algorithm("MlpPolicy", TimeLimit(env, 4), seed=seed)

    run = get_run(create_model, create_short_mountain_car, timesteps=20, eval_episodes=3)
    assert (run.training_return, run.final_return, run.episodes) == (-4, -4, 5)


@pytest.mark.parametrize(
    ("create_env", "normalize"),
    [(lambda: NormalizeObservation(create_cue_env()), False), (create_cue_env, True)],
)
def test_observation_statistics_are_kept(create_env, normalize):
    agent = named("reinforce", policy="LinearPolicy", learning_rate=0.5, normalize=normalize)
    run = get_run(agent, create_env, timesteps=1000, eval_episodes=100, eval_points=2)
    assert run.final_return > 0.9
    assert run.greedy_return == 1


def test_drifting_bandit_is_scored_after_drift():
    agent = partial(QLearning, "LinearPolicy", epsilon=0.1, learning_rate=0.5)
    env_kwargs = {"means": [0] * 10, "drift": 0.1, "noise": 0}
    results = compare(
        {"Q": agent}, "GaussianBandit-v0", seeds=5, episodes=2000, env_kwargs=env_kwargs, n_jobs=1
    )
    assert results.runs["final_return"].mean() > 3  # the best of ten walks is near 6.9, and new arms pay 0


def test_sampled_returns_agree_with_exact_returns():
    agent = partial(REINFORCE, LinearPolicy, learning_rate=0, policy_kwargs={"initial_probs": [0.4, 0.6]})
    create_env = partial(gym.make, CORRIDOR, max_episode_steps=20)
    exact = get_run(agent, create_env, timesteps=1)
    sampled = get_run(agent, lambda: gym.Wrapper(create_env()), timesteps=1, eval_episodes=400)
    assert (exact.evaluation, sampled.evaluation) == ("exact", "sampled")
    assert sampled.final_return == pytest.approx(exact.final_return, abs=1.2)  # four standard errors
    assert sampled.greedy_return == -20
    assert exact.greedy_return == pytest.approx(-20)


def test_greedy_return_has_no_dqn_exploration():
    agent = partial(
        DQN, "MlpPolicy", learning_rate=0.01, learning_starts=0, exploration_final_eps=0.5, buffer_size=200
    )
    run = get_run(agent, "GaussianBandit-v0", env_kwargs={"means": [0, 1], "noise": 0}, timesteps=200)
    assert (run.final_return, run.greedy_return) == pytest.approx((0.75, 1))


@pytest.mark.parametrize(
    ("agent", "expected_changes"),
    [
        (partial(PPO, sde_sample_freq=3, n_steps=12, batch_size=12), 3),
        (partial(A2C, n_steps=6), 1),
        (partial(SAC, train_freq=4, buffer_size=10), 2),
        (partial(SAC, train_freq=(1, "episode"), buffer_size=10), 0),
    ],
)
def test_gsde_noise_is_resampled_as_in_training(agent, expected_changes):
    def count_change(env, action):
        return bool(env.actions) and action[0] != env.actions[-1][0]

    create_env = partial(FunctionEnv, spaces.Box(-100.0, 100.0, (1,)), count_change, length=12, offset=1)
    run = get_run(partial(agent, "MlpPolicy", use_sde=True), create_env, timesteps=12, eval_episodes=2)
    assert (run.final_return, run.greedy_return) == (expected_changes, 0)


def test_action_noise_is_in_final_return_but_not_in_greedy_return():
    def create_model(env, seed):
        noise = NormalActionNoise(np.full(1, 0.25), np.zeros(1))
        return TD3("MlpPolicy", env, action_noise=noise, buffer_size=10, seed=seed)

    create_env = partial(FunctionEnv, spaces.Box(-4.0, 4.0, (1,)), lambda env, action: action[0], offset=0)
    run = get_run(create_model, create_env, timesteps=1)
    assert run.final_return - run.greedy_return == pytest.approx(4 * 0.25)


def test_action_masks_are_applied():
    def create_env():
        env = FunctionEnv(spaces.Discrete(2), lambda env, action: action == env.cue)
        env.action_masks = lambda: np.arange(2) == env.cue
        return env

    run = get_run(partial(MaskablePPO, "MlpPolicy"), create_env, timesteps=1)
    assert (run.final_return, run.greedy_return) == (1, 1)


def test_recurrent_policy_is_sampled_with_its_state(monkeypatch):
    calls, predict = [], RecurrentPPO.predict

    def record_call(model, observation, state, episode_start, deterministic):
        calls.append((state is not None, bool(episode_start[0])))
        return predict(model, observation, state, episode_start, deterministic)

    monkeypatch.setattr(RecurrentPPO, "predict", record_call)
    agent = partial(RecurrentPPO, "MlpLstmPolicy")
    run = get_run(agent, CORRIDOR, env_kwargs={"max_episode_steps": 2}, timesteps=1, eval_episodes=2)
    assert (run.evaluation, run.final_return) == ("sampled", -2)
    assert calls[:4] == [(False, True), (True, False), (True, True), (True, False)]


@pytest.mark.parametrize("budget", [{"episodes": 1}, {"timesteps": 5}], ids=["training", "evaluation"])
def test_endless_episode_fails_run(budget, monkeypatch):
    monkeypatch.setattr(episode_limit, "MAX_EPISODE_STEPS", 20)
    results = compare(["ppo"], "Pendulum-v1", seeds=1, env_kwargs={"max_episode_steps": -1}, **budget)
    assert "time limit" in results.runs["error"][0]


def test_endless_greedy_episode_leaves_greedy_return_undefined(monkeypatch):
    monkeypatch.setattr(episode_limit, "MAX_EPISODE_STEPS", 500)
    run = get_run("reinforce", lambda: gym.Wrapper(gym.make(CORRIDOR, max_episode_steps=-1)), timesteps=1)
    assert run.final_return > -30
    assert math.isnan(run.greedy_return)
