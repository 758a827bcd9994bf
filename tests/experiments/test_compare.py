from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.monitor import Monitor

from pg_agents import REINFORCE, GradientBandit, LinearPolicy, compare
from pg_agents.experiments import named, sweep
from pg_agents.theory import exact_return

CORRIDOR = "ShortCorridor-v0"
BANDIT = "GaussianBandit-v0"
create_reinforce = partial(REINFORCE, "LinearPolicy", gamma=1.0, learning_rate=2**-13)


def collect_models(factory, models):
    def create_model(env, seed):
        models.append(factory(env=env, seed=seed))
        return models[-1]

    return create_model


@pytest.mark.parametrize(
    "factory",
    [
        create_reinforce,
        partial(A2C, LinearPolicy),
        partial(PPO, LinearPolicy, n_steps=50, batch_size=50, n_epochs=2),
    ],
    ids=["REINFORCE", "A2C", "PPO"],
)
def test_run_equals_standalone_run(factory):
    results = compare({"agent": factory}, CORRIDOR, seeds=[7, 0], timesteps=100)
    for run in results.runs.itertuples():
        env = Monitor(gym.make(CORRIDOR))
        model = factory(env=env, seed=run.seed).learn(100)
        assert (run.status, run.timesteps, run.updates) == ("ok", 100, model._n_updates)
        assert run.final_return == exact_return(model, env)
        assert run.training_return == pytest.approx(np.mean(env.get_episode_rewards()))
    assert results.runs["seed"].tolist() == [7, 0]


def test_episode_budget_has_one_point_per_episode():
    agents = {"ours": create_reinforce, "A2C": partial(A2C, LinearPolicy)}
    results = compare(agents, CORRIDOR, seeds=2, episodes=12)
    env = Monitor(gym.make(CORRIDOR))
    create_reinforce(env=env, seed=1).learn(total_episodes=12)
    assert results.curve("ours")[1].tolist() == env.get_episode_rewards()
    assert results.runs["episodes"].tolist() == [12] * 4
    assert (-results.curve("A2C").sum(axis=1)).tolist() == results.runs["timesteps"].tolist()[2:]
    assert results.runs["mode"].tolist() == ["compiled"] * 2 + ["torch"] * 2


@pytest.mark.parametrize(("timesteps", "rollout_count"), [(16, 2), (23, 2), (7, 0)])
@pytest.mark.parametrize("prefix", ["", "pg-"])
def test_both_implementations_stop_at_budget(prefix, timesteps, rollout_count, uncompiled):
    agents = {
        "a2c": named(f"{prefix}a2c", policy="LinearPolicy", n_steps=8),
        "dqn": named(
            f"{prefix}dqn", train_freq=8, learning_starts=0, batch_size=2, policy_kwargs={"net_arch": []}
        ),
    }
    runs = compare(agents, CORRIDOR, seeds=1, timesteps=timesteps).runs
    assert runs[["timesteps", "updates"]].to_numpy().tolist() == [[timesteps, rollout_count]] * 2


def test_rollout_longer_than_budget_is_untrained():
    agent = partial(PPO, LinearPolicy, policy_kwargs={"initial_probs": [0.8, 0.2]})
    results = compare({"PPO": agent}, CORRIDOR, seeds=1, timesteps=64)
    [run] = results.runs.itertuples()
    assert (run.status, run.timesteps) == ("untrained", 64)
    assert run.final_return == pytest.approx(-2 * (2 - 0.2) / (0.2 * 0.8))
    assert results.optimum == pytest.approx(-(6 + 4 * 2**0.5))


def test_off_policy_exploration_follows_episode_budget():
    models = []
    factory = collect_models(partial(DQN, "MlpPolicy", buffer_size=100, learning_starts=4), models)
    assert compare({"DQN": factory}, BANDIT, seeds=1, episodes=31).runs["timesteps"][0] == 31
    assert models[-1].exploration_rate == models[-1].exploration_final_eps


def test_shared_policy_kwargs_are_not_modified():
    policy_kwargs = {"initial_probs": [0.8, 0.2]}
    compare({"A2C": partial(A2C, LinearPolicy, policy_kwargs=policy_kwargs)}, CORRIDOR, seeds=1, timesteps=5)
    assert policy_kwargs == {"initial_probs": [0.8, 0.2]}


def test_env_kwargs_by_seed_and_regret():
    results = compare(
        {"bandit": partial(GradientBandit, "LinearPolicy")},
        BANDIT,
        seeds=[1, 5],
        episodes=50,
        env_kwargs=lambda seed: {"means": [0, seed], "noise": 0},
    )
    rewards, best_means = results.curve("bandit"), np.array([[1], [5]])
    assert np.array_equal(results.curve("bandit", metric="regret"), best_means - rewards)
    assert np.array_equal(results.curve("bandit", metric="optimal"), rewards == best_means)
    assert results.runs["regret"].tolist() == (best_means - rewards).sum(axis=1).tolist()
    assert results.optimum is None


def test_failed_run_records_error_and_others_continue():
    def create_model(env, seed):
        if seed == 0:
            raise ValueError("not this seed")
        return create_reinforce(env=env, seed=seed)

    results = compare(
        {"flaky": create_model, "broken": lambda env, seed: 1 / 0}, CORRIDOR, seeds=3, episodes=5
    )
    assert results.runs["status"].tolist() == ["failed", "ok", "ok"] + ["failed"] * 3
    assert results.runs["error"][0] == "ValueError: not this seed"
    assert np.isnan(results.curve("flaky")).all(axis=1).tolist() == [True, False, False]
    flaky_row, broken_row = results.summary().to_dict("records")
    assert (flaky_row["failed"], flaky_row["mean"]) == (1, results.runs["final_return"][1:3].mean())
    assert np.isnan(broken_row["mean"])
    assert "ZeroDivisionError" in repr(results)


def test_unsupported_space_is_reported_before_any_run():
    models = []
    agents = {"ours": collect_models(create_reinforce, models), "SAC": partial(SAC, "MlpPolicy")}
    with pytest.raises(ValueError, match=r"'SAC' cannot run on ShortCorridor-v0.*Discrete\(2\)"):
        compare(agents, CORRIDOR, timesteps=10, out="out")
    assert not any(model.num_timesteps for model in models)
    assert not Path("out").exists()


def test_runs_use_one_thread_and_restore_thread_count():
    thread_counts, original_count = set(), torch.get_num_threads()

    def create_model(env, seed):
        thread_counts.add(torch.get_num_threads())
        return create_reinforce(env=env, seed=seed)

    torch.set_num_threads(2)
    compare({"agent": create_model}, CORRIDOR, seeds=1, episodes=1)
    count_after = torch.get_num_threads()
    torch.set_num_threads(original_count)
    assert (thread_counts, count_after) == ({1}, 2)


def test_sweep_sets_nested_arguments():
    grid = {"policy_kwargs.initial_probs": [[0.5, 0.5], [0.75, 0.25]], "gamma": [0.5, 1.0]}
    agents = sweep("frozen", named("reinforce", learning_rate=0), **grid)
    study = compare(agents, CORRIDOR, seeds=1, episodes=1).study()
    assert study["line"].tolist() == ["frozen (gamma=0.5)", "frozen (gamma=1)"] * 2
    assert study["mean"].tolist() == pytest.approx([-12, -12, -56 / 3, -56 / 3])


def test_several_envs_equal_separate_comparisons(uncompiled):
    finished = {}
    agents = {"R": create_reinforce, "by env": {"long": "reinforce", "bandit": "gradient-bandit"}}
    compare(
        agents,
        {"long": CORRIDOR, "bandit": BANDIT},
        seeds=2,
        timesteps={"long": 60},
        episodes={"bandit": 7},
        env_kwargs={"long": {"length": 4}},
        on_agent_done=lambda env, agent, runs: finished.update({(env, agent): runs}),
    )
    expected = {
        "long": compare({"R": create_reinforce}, CORRIDOR, seeds=2, timesteps=60, env_kwargs={"length": 4}),
        "bandit": compare({"R": create_reinforce}, BANDIT, seeds=2, episodes=7),
    }
    assert len(finished) == 4
    for env, results in expected.items():
        assert [run.final_return for run in finished[env, "R"]] == results.runs["final_return"].tolist()
        np.testing.assert_array_equal(
            [run.get_curve("return") for run in finished[env, "R"]], results.curve("R")
        )


@pytest.mark.parametrize("agent", ["reinforce", "a2c"])
def test_callback_factory_creates_one_callback_per_run(agent, uncompiled):
    step_counts = {}

    class StepCounter(BaseCallback):
        def __init__(self, agent, seed):
            super().__init__()
            self.key = agent, seed

        def _on_step(self):
            return True

        def _on_training_end(self):
            step_counts[self.key] = self.n_calls

    compare([agent], CORRIDOR, seeds=[3, 4], timesteps=12, callback=StepCounter)
    assert step_counts == {(agent, 3): 12, (agent, 4): 12}


def test_checkpoint_under_episode_budget_keeps_sb3_schedule():
    create_callback = partial(CheckpointCallback, 5, ".", save_vecnormalize=True)
    agents = {"a2c": named("a2c", normalize={"norm_obs": False})}
    runs = compare(agents, BANDIT, seeds=1, episodes=7, callback=create_callback).runs
    assert runs["error"].tolist() == [""]
    model = A2C.load("rl_model_5_steps.zip", gym.make(BANDIT)).learn(10)
    assert model._current_progress_remaining == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episodes": 5}, "one budget"),
        ({"timesteps": 0}, "timesteps must be"),
        ({"timesteps": 1e30}, "timesteps must be"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10**12}, "seeds must be"),
        ({"seeds": range(10**12)}, "number of seeds"),
        ({"seeds": []}, "number of seeds"),
        ({"seeds": [1, 1]}, "1 more than once"),
        ({"seeds": [-1]}, "A seed must be"),
        ({"seeds": 10**5, "timesteps": 10**6, "points": 10**4}, "fewer points"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"agents": {}}, "agents must be"),
        ({"agents": {"": "a2c"}}, "label"),
        ({"agents": {"two\nlines": "a2c"}}, "label"),
        ({"agents": {"a": 3}}, "name or a factory"),
        ({"agents": {"a": {BANDIT: "a2c"}}}, f"lacks '{CORRIDOR}'"),
        ({"agents": {"a": lambda env, seed: None}}, "must return"),
        ({"agents": {"a": partial(create_reinforce, gama=1)}}, "Did you mean 'gamma'"),
        ({"agents": ["reinforse"]}, "Did you mean 'reinforce'"),
        ({"agents": ["os:getcwd"]}, "not a Stable-Baselines3 algorithm"),
        ({"env": "ShortCoridor-v0"}, "Did you mean 'ShortCorridor-v0'"),
        ({"env": []}, "at least one"),
        ({"env": [CORRIDOR, CORRIDOR]}, "more than once"),
        ({"env": [CORRIDOR, BANDIT], "timesteps": {CORRIDOR: 5}}, f"one budget.*for {BANDIT}"),
        ({"timesteps": {"ShortCoridor-v0": 5}}, "Did you mean 'ShortCorridor-v0'"),
        ({"env_kwargs": {"lenght": 4}}, "Did you mean 'length'"),
        ({"env_kwargs": {CORRIDOR: {}, "length": 4}}, "A key of env_kwargs"),
        ({"save_models": True}, "needs out"),
        ({"callback": CheckpointCallback(1, ".")}, "function that returns a new callback"),
    ],
)
def test_invalid_argument_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"agents": {"a": create_reinforce}, "env": CORRIDOR, "timesteps": 10} | changes)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"c": 1}, "list of values"),
        ({"c": [1, 1.0]}, "repeats"),
        ({"c": range(10**9)}, "size"),
        ({"c": []}, "size"),
    ],
)
def test_invalid_sweep_is_rejected(grid, message):
    with pytest.raises(ValueError, match=message):
        sweep("UCB", "ucb", **grid)
