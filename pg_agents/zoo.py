"""Our agents in rl-zoo3: `python -m pg_agents.zoo train|enjoy --algo NAME --env ID [the zoo's options]`."""

import argparse
import sys
import tempfile
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
lazy import yaml
lazy from rl_zoo3 import ALGOS
lazy from rl_zoo3.exp_manager import ExperimentManager

from pg_agents.experiments.config import catalog

# rl-zoo3's "trpo" is sb3-contrib's class. Here the name means ours, as it does everywhere in pg-agents.
_AGENTS = catalog.OUR_AGENTS


def main() -> None:
    parser = argparse.ArgumentParser("python -m pg_agents.zoo", description=__doc__)
    parser.add_argument("script", choices=["train", "enjoy"])
    script = parser.parse_args(sys.argv[1:2]).script
    try:
        ALGOS.update({name: catalog.load_agent_class(name) for name in _AGENTS})
    except ImportError as error:
        parser.error(f"{error}. Install pg-agents with the extra [zoo]")
    arguments = sys.argv[2:]
    if script == "train":
        train_script: Any = import_module("rl_zoo3.train")
        train_script.ExperimentManager = _create_manager_class()
        sys.argv[1:] = arguments
        train_script.train()
    else:
        # Greedy actions never finish the corridor. The zoo's default folder would start a download.
        sampling = [] if "--deterministic" in arguments else ["--stochastic"]
        sys.argv[1:] = ["--folder", "logs", *sampling, *arguments]
        import_module("rl_zoo3.enjoy").enjoy()


def _create_manager_class() -> type:
    class Manager(ExperimentManager):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            # Our versions of the zoo's own algorithms keep its hyperparameter files and greedy evaluation.
            self.uses_shipped_settings = self.algo in _AGENTS and not catalog.get_zoo_name(self.algo)
            self.deterministic_eval = self.deterministic_eval and not self.uses_shipped_settings
            if self.algo in _AGENTS and not (self.uses_shipped_settings or self.args.conf_file):
                self.config = str(Path(self.config).with_stem(catalog.get_zoo_name(self.algo)))

        def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
            if self.args.conf_file or not self.uses_shipped_settings:
                return super().read_hyperparameters()
            with tempfile.TemporaryDirectory() as directory:
                self.config = str(Path(directory, f"{self.algo}.yml"))
                Path(self.config).write_text(yaml.safe_dump({self.env_name.gym_id: self._load_settings()}))
                return super().read_hyperparameters()

        def _load_settings(self) -> dict[str, Any]:
            with closing(gym.make(self.env_name.gym_id, **self.env_kwargs)) as env:
                policy = catalog.get_default_policy(self.algo, env.observation_space)
            untuned = {"n_timesteps": catalog.DEFAULT_TIMESTEPS, "policy": policy}
            tuned = untuned | catalog.load_default_settings(self.algo, self.env_name.gym_id).settings
            return (
                tuned if (self.custom_hyperparams or {}).get("policy") in (None, tuned["policy"]) else untuned
            )

        @staticmethod
        def _preprocess_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
            if hyperparams.get("learning_rate") == "sample_average":  # the zoo parses any text as "lin_0.1"
                return hyperparams
            return ExperimentManager._preprocess_schedules(hyperparams)

    return Manager


if __name__ == "__main__":
    main()
