import subprocess
import sys

import pytest

import pg_envs
from pg_agents.experiments.config.catalog import AGENTS, load_agent_class


def run_process(command, *interpreter_options):
    arguments = [sys.executable, *interpreter_options, "-m", "pg_agents", *command.split()]
    return subprocess.run(arguments, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("--help", 0),
        ("compare --help", 0),
        ("list", 0),
        ("compare ShortCorridor-v0 reinforse --timesteps 5", 2),
    ],
)
def test_help_and_name_errors_skip_slow_imports(command, status):
    process = run_process(command, "-X", "importtime")
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not {"torch", "numba", "pandas", "matplotlib", "scipy", "joblib"} & imported
    assert process.returncode == status


def test_successful_command_writes_nothing_to_stderr():
    process = run_process("compare ShortCorridor-v0 a2c --timesteps 10 --seeds 1")
    assert (process.returncode, process.stderr) == (0, "")


def test_listed_names_exist(cli):
    listed = cli("list")[1].split()
    assert {*AGENTS, *pg_envs.ENVIRONMENTS, "13.1"} <= set(listed)
    assert len({load_agent_class(name) for name in AGENTS}) == len(AGENTS)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare CartPole-v2 ppo --timesteps 5", "Did you mean 'CartPole-v1'"),
        ("compare CartPole-v1,CartPole-v1 ppo --timesteps 5", "'CartPole-v1' more than once"),
        ("compare CartPole-v1,Acrobot-v1 ppo --timesteps 100,200", "ENV=N"),
        ("compare CartPole-v1,Acrobot-v1 ppo --timesteps Acrobot=5", "Did you mean 'Acrobot-v1'"),
        ("compare CartPole-v1 --timesteps 5", "Name the agents"),
        ("compare CartPole-v1 ppo", "--timesteps"),
        ("compare CartPole-v1 ppo ppo --timesteps 5", "'ppo' more than once"),
        ("compare CartPole-v1 sac --timesteps 5", "'sac' cannot run on CartPole-v1"),
        ("compare CartPole-v1 ppo --timesteps 5 --seeds 2,500", "--seeds 2,500 is ambiguous"),
        ("compare CartPole-v1 ppo --timesteps 5 --set pop.gamma=1", "Did you mean 'ppo'"),
        ("compare CartPole-v1 ppo --timesteps 5 --set gamma", "KEY=VALUE"),
        ("compare CartPole-v1 ppo --timesteps 5 --set gamma=0,9", "gamma=0,9 is ambiguous"),
        ("compare CartPole-v1 ppo --timesteps 5 --sweep n_steps=1.000,2.000", "n_steps=1.000 is ambiguous"),
        ("compare CartPole-v1 ppo --timesteps 5 --set gamma=1 --sweep gamma=0.9,1", "Both --set and --sweep"),
        ("compare CartPole-v1 ppo --timesteps 5 --set policy=MLP-Policy", "Did you mean 'MlpPolicy'"),
        ("compare CartPole-v1 ppo --timesteps 5 --set policy_kwargs.netarch=[4]", "Did you mean 'net_arch'"),
        ("compare CartPole-v1 ppo --timesteps 5 --new-problem-each-seed", "no argument 'problem_seed'"),
        ("compare FrozenLake-v1 ppo --timesteps 5 --env-arg is_slippery=nein", "must be true or false"),
        ("compare CartPole-v1 no.such:Agent --timesteps 5", "Cannot import"),
        ("compare Chain-v0 ppo --timesteps 5 --tune gamma=0.9-1", "LOW..HIGH"),
        ("compare Chain-v0 ppo --timesteps 5 --tune gamma=1..0.9", "upper bound of gamma"),
        ("compare Chain-v0 ppo --timesteps 5 --trials 3", "need a setting to tune"),
        ("compare missing.toml", "missing.toml: No such file"),
        ("figure 13.3", "Did you mean '13."),
        ("train ShortCorridor-v0 reinforce --initial-probs 0.9,0.9", "initial_probs"),
        ("evaluate missing.zip", "missing.zip: No such file"),
    ],
)
def test_invalid_input_exits_2_with_one_line(cli, command, message):
    status, _, error = cli(command)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
