from pathlib import Path

import pandas as pd
import pytest

from pg_agents import Results
from pg_agents.cli.comparing import build_default_directory
from pg_agents.experiments import experiment_file
from pg_agents.experiments.experiment_file import Experiment
from pg_agents.theory import exact_return

SWEEP_FILE = """env = "FrozenLake-v1"
seeds = 2
episodes = 5

[agents.q-learning]
sweep.epsilon = [0.0, 0.1]

[agents."γ = 0.5"]
algorithm = "reinforce"
gamma = 0.5
sweep.policy_kwargs.initial_probs = [[0.1, 0.2, 0.3, 0.4]]
"""


@pytest.fixture
def capture_arguments(cli, monkeypatch):
    """A function that runs a command up to `compare`, and returns the arguments of that call."""

    def run_command(command, *arguments):
        captured = {}

        def interrupt_compare(agents, env, **options):
            captured.update(options, agents=agents, env=env)
            raise KeyboardInterrupt

        monkeypatch.setitem(vars(experiment_file), "compare", interrupt_compare)
        Path("e.toml").write_text(SWEEP_FILE, encoding="utf-8")
        status, _, error = cli(command, *arguments)
        assert status == 130, error
        return captured

    return run_command


def test_compare_writes_table_files_and_report(cli):
    status, output, _ = cli(
        "compare ShortCorridor-v0 reinforce a2c stable_baselines3:PPO --seeds 3,5 --timesteps 1e2 --out out"
        " --initial-probs 0.75,0.25 --set gamma=1 --set n_epochs=1 --set a2c.n_steps=50"
        " --sweep reinforce.learning_rate=0,1e-4 --format svg"
    )
    assert status == 0
    assert "-18.67" in output  # J(0.25), for the agents that did not update
    runs = pd.read_csv("out/runs.csv")
    assert runs["seed"].tolist() == [3, 5] * 4
    assert runs["updates"].tolist()[4:] == [2, 2, 0, 0]
    assert Results.load("out").metadata.envs["ShortCorridor-v0"].agents["stable_baselines3:PPO"].settings == (
        "PPO(LinearPolicy, gamma=1, n_epochs=1, policy_kwargs={'initial_probs': [0.75, 0.25]})"
    )
    expected_files = {"summary.csv", "summary.tex", "curves.png", "curves.svg", "study.svg", "report.html"}
    assert expected_files <= {path.name for path in Path("out").iterdir()}


def test_options_override_file(capture_arguments):
    arguments = capture_arguments(
        "compare e.toml --seeds 3 --timesteps 50 --set gamma=1 --env-arg is_slippery=NO"
    )
    assert (arguments["seeds"], arguments["timesteps"], arguments["episodes"]) == (3, 50, None)
    assert arguments["env_kwargs"] == {"is_slippery": False}
    assert [point.agent.settings["gamma"] for point in arguments["agents"].values()] == [1, 1, 1]


@pytest.mark.parametrize("option", ["epsilon=0.9", "q-learning.epsilon=0.9"])
def test_set_replaces_sweep_in_file(capture_arguments, option):
    agents = capture_arguments("compare e.toml --set", option)["agents"]
    assert len(agents) == 2
    assert agents["q-learning"].settings == {"epsilon": 0.9}


def test_initial_probs_replaces_nested_sweep_in_file(capture_arguments):
    agents = capture_arguments("compare e.toml --initial-probs 0.7,0.1,0.1,0.1")["agents"]
    assert agents["γ = 0.5"].settings["policy_kwargs"] == {"initial_probs": [0.7, 0.1, 0.1, 0.1]}


def test_option_for_one_agent_overrides_option_for_all(capture_arguments):
    agents = capture_arguments(
        "compare Chain-v0 a2c ppo --episodes 5 --sweep gamma=0.5,1 --set ppo.gamma=0.9"
    )["agents"]
    assert list(agents) == ["a2c (gamma=0.5)", "a2c (gamma=1)", "ppo"]
    assert agents["ppo"].settings == {"gamma": 0.9}


def test_each_env_gets_its_budget_and_arguments(capture_arguments):
    arguments = capture_arguments(
        "compare CartPole-v1,Acrobot-v1,Chain-v0 ppo --timesteps 50,000 --timesteps Acrobot-v1=1e5"
        " --episodes Chain-v0=7 --env-arg max_episode_steps=9 --env-arg Chain-v0.max_episode_steps=3"
    )
    assert arguments["env"] == ["CartPole-v1", "Acrobot-v1", "Chain-v0"]
    assert arguments["timesteps"] == {"CartPole-v1": 50_000, "Acrobot-v1": 100_000}
    assert arguments["episodes"] == {"Chain-v0": 7}
    assert [kwargs["max_episode_steps"] for kwargs in arguments["env_kwargs"].values()] == [9, 9, 3]


def test_default_directory_depends_on_everything_but_seeds(capture_arguments):
    directories = [
        capture_arguments(f"compare e.toml {options}")["out"]
        for options in ("", "--seeds 3", "--set gamma=1")
    ]
    assert directories[0] == directories[1] != directories[2]


def test_default_directory_equals_that_of_version_0_1():
    fields = {"env": "ShortCorridor-v0", "agents": ["reinforce"], "episodes": 5, "settings": {"gamma": 1.0}}
    assert build_default_directory(Experiment.from_fields(fields)) == Path("runs/ShortCorridor-v0-ab8190")


def test_several_envs_with_models_and_periodic_evaluation(cli):
    status, output, _ = cli(
        "compare ShortCorridor-v0,Chain-v0 reinforce --seeds 2 --episodes 4 --timesteps Chain-v0=60"
        " --set learning_rate=0.01 --eval-points 2 --save-models --out out"
    )
    assert status == 0
    assert output.index("reinforce on Chain-v0: 2/2 runs") < output.index("Chain-v0 after 60 timesteps")
    results = Results.load("out")
    model = results.load_model("reinforce", seed=1, env="ShortCorridor-v0")
    final_return = results.scores("reinforce", env="ShortCorridor-v0")[1]
    assert exact_return(model, "ShortCorridor-v0") == pytest.approx(final_return)
    assert results.curve("reinforce", "eval_return", env="ShortCorridor-v0")[1, -1] == pytest.approx(
        final_return
    )


def test_tune_option_reports_best_trial_on_other_seeds(cli):
    status, output, error = cli(
        "compare GaussianBandit-v0 ucb --episodes 30 --seeds 2 --tune c=0..3 --trials 3 --tuning-seeds 1"
        " --tuning-score training_return --no-diagnostics --out out"
    )
    assert status == 0, error
    assert "optuna" in output
    trials = pd.read_csv("out/trials.csv")
    assert len(trials) == 3
    assert (trials["c"] % 1 != 0).all()  # c is a float, although both bounds are integers
    best = trials["c"][trials["training_return"].idxmax()]
    results = Results.load("out")
    assert f"c={best}" in results.metadata.envs["GaussianBandit-v0"].agents["ucb"].settings
    assert results.runs["seed"].tolist() == [0, 1]
