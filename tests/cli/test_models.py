import json
import re
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from stable_baselines3 import A2C

from pg_agents import REINFORCE


def test_train_saves_model_for_evaluate(cli):
    train = "train ShortCorridor-v0 reinforce --episodes 3 --out m"
    train += " --set learning_rate=0 --env-arg max_episode_steps=3"
    status, output, _ = cli(train)
    assert (status, output.count("Mode: compiled\n")) == (0, 1)
    assert REINFORCE.load("m.zip").num_timesteps == 9
    assert "m.zip exists" in cli(train)[2]

    assert "Exact return: -3\n" in cli("evaluate m.zip --gif m.gif")[1]
    with Image.open("m.gif") as gif:
        assert (gif.format, gif.is_animated) == ("GIF", True)
    output = cli("evaluate m.zip --env-arg max_episode_steps=1000")[1]
    assert "Exact return: -12\nExact greedy return: -1000\n" in output
    assert "greedy: -50.00" in cli("evaluate m.zip --env-arg max_episode_steps=50 --greedy")[1]
    assert "spaces do not match" in cli("evaluate m.zip --env CartPole-v1")[2]

    Path("truncated.zip").write_bytes(Path("m.zip").read_bytes()[:500])
    assert "cut short" in cli("evaluate truncated.zip")[2]


def test_train_prints_reason_for_mode(cli, uncompiled):
    output = cli("train ShortCorridor-v0 reinforce --episodes 1 --set env_wrapper=gymnasium.Wrapper")[1]
    assert re.search(r"Mode: stepwise \(.*Wrapper", output)


def test_evaluate_uses_normalization_of_training(cli):
    train_output = cli("train Pendulum-v1 a2c --timesteps 64 --env-arg max_episode_steps=5 --out m")[1]
    assert "settings: rl-zoo3" in train_output
    evaluate_output = cli("evaluate m.zip")[1]
    assert evaluate_output.count("Mean return") == 2
    assert train_output.endswith(evaluate_output)
    assert cli("evaluate m.zip --seed 1")[1] != evaluate_output


def test_evaluate_model_saved_in_python_or_by_first_release(cli):
    A2C("MlpPolicy", "CartPole-v1").save("a2c.zip")
    assert "--agent and --env" in cli("evaluate a2c.zip")[2]
    command = "evaluate a2c.zip --agent a2c --env CartPole-v1 --env-arg max_episode_steps=4"
    assert "sampling: 4.000" in cli(command)[1]

    with zipfile.ZipFile("a2c.zip", "a") as archive:
        task = {"agent": "a2c", "env": "CartPole-v1", "env_kwargs": {"max_episode_steps": 3}}
        archive.writestr("task.json", json.dumps(task))
    assert "sampling: 3.000" in cli("evaluate a2c.zip")[1]


def test_estimators_prints_and_saves_corridor_variances(cli):
    status, output, _ = cli("estimators ShortCorridor-v0 --initial-probs 0.5,0.5 --episodes 2e4 --out e.csv")
    table = pd.read_csv("e.csv", index_col="estimator")
    assert status == 0
    assert set(table.index) <= set(output.split())
    for name, variance in {"whole_return": 1959, "reward_to_go": 733}.items():
        assert table["variance"][name] == pytest.approx(variance, abs=4 * table["variance_se"][name])


def test_estimators_uses_gamma_of_model_and_labels_sampled_reference(cli, uncompiled):
    assert (
        cli("train CartPole-v1 reinforce --timesteps 1 --set policy=LinearPolicy --set gamma=0.5 --out m")[0]
        == 0
    )
    output = " ".join(
        cli("estimators CartPole-v1 --model m.zip --episodes 64 --env-arg max_episode_steps=5")[1].split()
    )
    assert "γ = 0.5" in output
    assert "sampled reference" in output
