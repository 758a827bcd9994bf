from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from optuna.distributions import FloatDistribution

from pg_agents import REINFORCE, compare
from pg_agents.experiments import named, tune

pytestmark = pytest.mark.usefixtures("uncompiled")

BANDIT = "GaussianBandit-v0"
EXPERIMENT = {"timesteps": 5, "n_jobs": 1, "report": False}
FROZEN_AGENT = partial(REINFORCE, "LinearPolicy", learning_rate=0)
POLICIES = {"policy_kwargs.initial_probs": [[0.1, 0.9], [0.5, 0.5], [0.9, 0.1]]}


def test_each_env_gets_its_best_settings_and_tuning_resumes(started_seeds):
    call = partial(
        tune,
        {"tuned": FROZEN_AGENT, "fixed": FROZEN_AGENT},
        {"left": BANDIT, "right": BANDIT},
        {"tuned": POLICIES},
        env_kwargs={"left": {"means": [1, 0]}, "right": {"means": [0, 2]}},
        trials=12,
        tuning_seeds=1,
        seeds=2,
        out="out",
        **EXPERIMENT,
    )
    results, best_settings, trials = call()
    [key] = POLICIES
    assert best_settings == {"tuned": {"left": {key: [0.9, 0.1]}, "right": {key: [0.1, 0.9]}}}
    means = results.runs.groupby(["agent", "env"])["final_return"].mean()
    assert means.tolist() == pytest.approx([0.5, 1, 0.9, 1.8])
    assert results.metadata.envs["left"].agents["tuned"].source == "optuna"
    assert started_seeds[:24] == [10**6] * 24
    assert sorted(started_seeds[24:]) == [0] * 4 + [1] * 4
    assert len(pd.read_csv("out/trials.csv")) == len(trials) == 24

    assert call().best_settings == best_settings
    assert len(started_seeds) == 32


def test_final_results_equal_comparison_of_best_settings(assert_same_runs):
    space = {"gradient-bandit": {"learning_rate": FloatDistribution(0.01, 1, log=True)}}
    tuning = tune(["gradient-bandit"], BANDIT, space, trials=3, seeds=2, **EXPERIMENT)
    settings = tuning.best_settings["gradient-bandit"][BANDIT]
    assert settings["learning_rate"] == tuning.trials["learning_rate"][tuning.trials["final_return"].idxmax()]
    expected = compare(
        {"gradient-bandit": named("gradient-bandit", **settings)}, BANDIT, seeds=2, **EXPERIMENT
    )
    assert_same_runs(tuning.results, expected)


def test_trial_with_failed_run_ranks_last():
    def create_model(env, seed, probability):
        if probability == 0.9 and seed % 2:
            raise RuntimeError("diverged")
        return FROZEN_AGENT(env, seed=seed, policy_kwargs={"initial_probs": [1 - probability, probability]})

    call = partial(tune, {"a": create_model}, BANDIT, env_kwargs={"means": [0, 1]}, seeds=1, **EXPERIMENT)
    tuning = call({"a": {"probability": [0.6, 0.9]}}, trials=12)
    assert set(tuning.trials["probability"]) == {0.6, 0.9}
    assert tuning.best_settings["a"][BANDIT] == {"probability": 0.6}
    with pytest.raises(ValueError, match=r"No trial of 'a'.*diverged"):
        call({"a": {"probability": [0.9]}}, trials=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tuning_seeds": [9, 10]}, "both include 9"),
        ({"trials": 0}, "trials must be"),
        ({"score": "seconds"}, "score must be"),
        ({"search_spaces": {"ucbb": {"c": [1]}}}, "Did you mean 'ucb'"),
        ({"search_spaces": {"ucb": {}}}, "dict of settings"),
        ({"search_spaces": {"ucb": {"c": (1, 2)}}}, "list of values or an Optuna distribution"),
        ({"search_spaces": {"ucb": {"gama": [1]}}}, "no argument 'gama'"),
    ],
)
def test_invalid_argument_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        tune(["ucb"], BANDIT, **{"search_spaces": {"ucb": {"c": [1]}}, "out": "out"} | EXPERIMENT | changes)
    assert not Path("out").exists()
