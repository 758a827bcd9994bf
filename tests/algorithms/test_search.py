import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize
from support import (
    BANDIT,
    SEARCHES,
    CallAtStep,
    ScriptedEnv,
    TransitionRecorder,
    create_vec_env,
    force_torch_mode,
    get_weights,
)

from pg_agents import CMAES, HillClimbing


class GenerationRecorder(BaseCallback):
    def __init__(self):
        super().__init__()
        self.generations = []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.generations.append((self.model.num_episodes, self.model.population))


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode])
def test_candidates_are_scored_by_their_own_episodes(n_envs, prepare, uncompiled):
    def make_env():
        return ScriptedEnv(
            None, gym.spaces.Box(-9, 9, (1,)), lambda t, action: -abs(action.item() - 1), length=2
        )

    model = HillClimbing(
        "LinearPolicy", create_vec_env(make_env, n_envs), population_size=5, episodes_per_candidate=2, seed=0
    )
    generations = GenerationRecorder()
    prepare(model).learn(240, generations)
    per_generation = 10 if n_envs == 1 else 12
    assert [episodes for episodes, _ in generations.generations] == list(
        range(per_generation, 121, per_generation)
    )
    for (_, earlier), (_, later) in zip(generations.generations, generations.generations[1:], strict=False):
        assert later[0] == earlier[abs(earlier - 1).argmin()]


def test_candidates_share_starts_only_in_single_env():
    def record_starts(env):
        recorder = TransitionRecorder()
        model = HillClimbing("MlpPolicy", env, population_size=3, episodes_per_candidate=2, seed=0)
        model.learn(total_episodes=12, callback=recorder)
        return [step[0].state.tobytes() for step in recorder.steps[::200]]

    shared = record_starts("Pendulum-v1")
    assert [shared.index(start) for start in shared] == [0, 0, 0, 3, 3, 3, 6, 6, 6, 9, 9, 9]
    assert len(set(record_starts(create_vec_env("Pendulum-v1", 2)))) == 6


def test_search_does_not_reset_bandit_drift():
    env = gym.make(BANDIT, means=[0.0, 0.0], drift=1.0)
    HillClimbing("LinearPolicy", env, episodes_per_candidate=1, seed=0).learn(100_000)
    assert abs(env.unwrapped.means).max() > 20  # 8 pulls a generation would leave about 3


@pytest.mark.parametrize("agent", SEARCHES)
@pytest.mark.parametrize("when", ["between calls", "before saving", "in a callback"])
def test_search_restarts_from_modified_weights(agent, when, tmp_path):
    def set_weights(model):
        model.policy.theta.data.fill_(50.0)

    model = agent("LinearPolicy", BANDIT, sigma=0.01, seed=0).learn(100)
    if when != "in a callback":
        set_weights(model)
    if when == "before saving":
        model.save(tmp_path / "model")
        model = agent.load(tmp_path / "model", gym.make(BANDIT))
    generations = model.generation
    model.learn(200, CallAtStep(5, set_weights) if when == "in a callback" else None)
    assert model.generation > generations
    np.testing.assert_allclose(get_weights(model)[:10], 50, atol=1)


def test_starts_are_not_repeated_if_wrapper_uses_env_generator():
    class RandomDrawWrapper(gym.Wrapper):
        def reset(self, **kwargs):
            draws.append(self.np_random.random())
            observation, info = self.env.reset(**kwargs)
            draws.extend((observation + 0.05) * 10)
            return observation, info

    draws = []
    HillClimbing("MlpPolicy", RandomDrawWrapper(gym.make("CartPole-v1")), seed=0).learn(total_episodes=8)
    assert np.diff(np.sort(draws[10:])).min() > 1e-6


def test_vec_env_wrapper_can_access_env_during_step():
    class AttributeReader(VecMonitor):
        def step_wait(self):
            assert self.get_attr("gravity") == [9.8]
            return super().step_wait()

    env = AttributeReader(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    assert HillClimbing("MlpPolicy", env, seed=0).learn(50).num_timesteps == 50


def test_changed_sigma_rescales_cma_es_run(tmp_path):
    CMAES("LinearPolicy", BANDIT, episodes_per_candidate=1, seed=0).learn(20).save(tmp_path / "model")
    model = CMAES.load(tmp_path / "model", gym.make(BANDIT), sigma=1e-3).learn(40)
    assert model.population[:-2].std(axis=0).max() < 0.01


@pytest.mark.parametrize(("wrap", "ratio"), [(lambda env: env, 0.9 / 0.07), (VecNormalize, 1)])
def test_perturbations_scale_with_observation_range(wrap, ratio):
    model = HillClimbing("LinearPolicy", wrap(create_vec_env("MountainCar-v0")), population_size=2000, seed=0)
    on_position, on_velocity = model.population.std(axis=0)[:2]
    assert on_velocity / on_position == pytest.approx(ratio, rel=0.1)


def test_large_network_uses_diagonal_covariance(tmp_path):
    model = CMAES("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [64, 64]}, seed=0).learn(10_000)
    assert model.generation > 0
    model.save(tmp_path / "model")
    assert (tmp_path / "model.zip").stat().st_size < 2_000_000  # a full one would take 170 MB


@pytest.mark.parametrize("agent", SEARCHES)
def test_endless_episode_raises_only_without_time_limit(agent, monkeypatch, uncompiled):
    monkeypatch.setattr("pg_agents.engine.population.MAX_EPISODE_STEPS_WITHOUT_TIME_LIMIT", 20)
    model = agent("LinearPolicy", ScriptedEnv(length=None), seed=0)
    with pytest.raises(RuntimeError, match="TimeLimit"):
        model.learn(1000)
    assert model.num_timesteps == 20
    env = gym.wrappers.TimeLimit(ScriptedEnv(length=None), 25)
    model = agent("LinearPolicy", env, population_size=4, episodes_per_candidate=1, seed=0).learn(1000)
    assert model.generation == 10
