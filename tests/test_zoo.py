import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml

from pg_agents import A2C, REINFORCE, QLearning
from pg_agents.experiments.config import catalog

# One process for all the commands, since each would spend seconds on imports.
SCRIPT = """
import sys
from pg_agents import REINFORCE, zoo
from pg_agents.algorithms import tuned

tuned.load_tuned_settings = lambda agent, env: {"n_timesteps": 5000, "gamma": 0.5, "learning_rate": 1e-5}
learn = REINFORCE.learn
REINFORCE.learn = lambda model, *args, **kwargs: print("Mode:", learn(model, *args, **kwargs).execution.mode)
for command in sys.argv[1:]:
    sys.argv = ["zoo", *command.split()]
    zoo.main()
"""


def test_zoo_trains_and_replays_with_shipped_settings():
    commands = [
        "train --algo reinforce --env ShortCorridor-v0 --seed 0 --eval-freq 2500 -params gamma:1.0",
        "enjoy --algo reinforce --env ShortCorridor-v0 --no-render -n 3000",
        "train --algo pg-a2c --env MountainCar-v0 -n 80 --eval-freq -1",
        "train --algo q-learning --env GaussianBandit-v0 -n 50 -params learning_rate:'sample_average'",
    ]
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *commands], text=True)

    directory = Path("logs/reinforce/ShortCorridor-v0_1")
    model = REINFORCE.load(directory / "ShortCorridor-v0.zip")
    assert (model.num_timesteps, model.gamma, model.lr_schedule(1)) == (5000, 1.0, 1e-5)
    assert "Mode: compiled" in output
    # Greedy actions, the zoo's default, would score −1000 in both.
    assert np.load(directory / "evaluations.npz")["results"].mean() > -40
    assert -16 < float(re.search(r"Mean reward: (\S+)", output)[1]) < -9
    assert A2C.load("logs/pg-a2c/MountainCar-v0_1/MountainCar-v0.zip").n_envs == 16  # the zoo's setting
    assert QLearning.load("logs/q-learning/GaussianBandit-v0_1/GaussianBandit-v0.zip").num_timesteps == 50


@pytest.mark.parametrize("algorithm", catalog.load_settings_file("zoo_settings.toml"))
def test_shipped_zoo_settings_equal_installed_zoo(algorithm):
    path = metadata.distribution("rl-zoo3").locate_file(f"rl_zoo3/hyperparams/{algorithm}.yml")
    installed = yaml.safe_load(path.read_text())
    shipped = dict(catalog.load_settings_file("zoo_settings.toml")[algorithm])
    assert shipped.pop("default", {}) | {"n_timesteps": 1e6, "policy": "MlpPolicy"} == installed["default"]
    # MuJoCo's v2 envs are registered, but can no longer be created.
    env_ids = {name for name in installed if name in gym.registry and not re.search("-v2$|CarRacing", name)}
    assert shipped.keys() == env_ids
    for env_id, settings in shipped.items():
        expected = dict(installed[env_id])
        if "policy_kwargs" in expected:  # the zoo writes these as Python
            expected["policy_kwargs"] = eval(re.sub(r"nn\.(\w+)", r"'\1'", expected["policy_kwargs"]))
        assert settings == expected
