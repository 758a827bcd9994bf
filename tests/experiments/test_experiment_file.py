from pathlib import Path

import pytest

from pg_agents.experiments.experiment_file import Experiment

FILE = """env = "ShortCorridor-v0"
seeds = 2
episodes = 5

[settings]
learning_rate = 0.0

[agents."γ = 1"]
algorithm = "reinforce"
gamma = 1.0
"""


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\n", " \t\n").encode(),
    ],
    ids=["BOM", "CRLF", "trailing space"],
)
def test_encoding_variants_equal_plain_file(content):
    Path("plain.toml").write_bytes(FILE.encode())
    Path("variant.toml").write_bytes(content)
    assert Experiment.from_file(Path("variant.toml")) == Experiment.from_file(Path("plain.toml"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILE.encode("utf-16"), "not UTF-8"),
        (FILE.replace("1.0", "1,0"), "line 10"),
        (FILE.replace("= 5", "= 5,000"), "'episodes = 5,000'"),
        (FILE.replace("= 5", "= 5.000"), "episodes=5.000 is ambiguous"),
        (FILE.replace("= 5", "= { ShortCorridor-v0 = 5.000 }"), "5.000 is ambiguous"),
        (FILE.replace("seeds", "seed"), "Did you mean 'seeds'"),
        (FILE.replace("algorithm", "algoritm"), "Did you mean 'algorithm'"),
        (FILE.replace("gamma", "gama"), "Did you mean 'gamma'"),
        (FILE.replace("learning_rate", "learningrate"), "Did you mean 'learning_rate'"),
        (FILE.replace("seeds = 2", 'seeds = "2"'), "without quotes"),
        (FILE.replace("1.0", '"1.0"'), "without quotes"),
        ('tuned = "false"\n' + FILE, "tuned must be true or false"),
        (FILE.replace('algorithm = "reinforce"', ""), "needs a line such as algorithm"),
        (FILE + "seeds = 9", "seeds belongs at the top"),
        (FILE + "sweep.ent_coef = 0.1", "list of values"),
        (FILE + "[env_kwargs]\nmax_episode_steps = 1.000", "max_episode_steps=1.000 is ambiguous"),
        ("", "env is missing"),
    ],
)
def test_invalid_file_exits_2_with_cause(cli, content, message):
    Path("e.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    status, _, error = cli("compare e.toml")
    assert (status, error.count("\n")) == (2, 1)
    assert message in error


def test_quoted_false_disables_env_option():
    Path("e.toml").write_text(
        'env = "FrozenLake-v1"\nseeds = 1\nepisodes = 1\n'
        'env_kwargs = { is_slippery = "false", desc = ["SG"], max_episode_steps = 1 }\n'
        "[agents.reinforce]\nlearning_rate = 0.0\ngamma = 1.000\n"
        "policy_kwargs.initial_probs = [0.1, 0.1, 0.7, 0.1]"
    )
    results = Experiment.from_file(Path("e.toml")).run()
    assert results.scores("reinforce") == pytest.approx([0.7])  # on slippery ice it would be 0.3
