import gc
import math

import gymnasium as gym
import numpy as np
import pytest

from pg_agents import GradientBandit
from pg_agents.experiments.config.agent_spec import AgentSpec
from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.execution import groups
from pg_agents.experiments.execution.job import Job, RunOptions
from pg_agents.experiments.storage.records import Budget


class GlobalNoise(gym.RewardWrapper):
    def reward(self, reward):
        return reward + np.random.normal()


def create_job(factory):
    env_spec = EnvSpec("GaussianBandit-v0", lambda seed: {"problem_seed": seed})
    return Job(
        AgentSpec("agent", factory), env_spec, Budget.from_arguments(50, None), RunOptions(eval_episodes=5)
    )


@pytest.fixture(autouse=True)
def all_runs_are_short(monkeypatch):
    monkeypatch.setattr(groups, "SHORT_RUN_SECONDS", math.inf)


def test_grouped_runs_equal_single_runs():
    models, untrained_counts = [], []

    def create_model(env, seed):
        if seed == 40:
            raise ValueError("not this seed")
        untrained_counts.append(sum(model.num_timesteps == 0 for model in models))
        models.append(GradientBandit("LinearPolicy", GlobalNoise(env) if seed == 9 else env, seed=seed))
        return models[-1]

    job = create_job(create_model)
    grouped = [result.run for result in groups.execute_runs(job, list(range(80)))]
    assert max(untrained_counts) == groups.GROUP_SIZE - 1
    single = [job.execute_run(seed).run for seed in range(80)]
    assert [run.seed for run in grouped if run.status == "failed"] == [40]
    np.testing.assert_equal(*([tuple(run._replace(seconds=0)) for run in runs] for runs in (grouped, single)))


def test_interrupted_group_reenables_garbage_collection():
    def create_model(env, seed):
        if seed == 5:
            raise KeyboardInterrupt
        return GradientBandit("LinearPolicy", env, seed=seed)

    with pytest.raises(KeyboardInterrupt):
        list(groups.execute_runs(create_job(create_model), list(range(40))))
    assert gc.isenabled()
