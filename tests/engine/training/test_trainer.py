"""When `learn` logs, and what it prints."""

import pandas as pd
import pytest
import torch
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.logger import configure
from support import BANDIT, TransitionRecorder, UnknownWrapper, make_mdp

from pg_agents import A2C, REINFORCE, QLearning
from pg_agents.engine.sb3.callbacks import StopAtBudget

pytestmark = pytest.mark.usefixtures("uncompiled")


def test_huge_budget_with_early_stop_is_logged(tmp_path, monkeypatch):
    monkeypatch.setattr("pg_agents.engine.budget.FIRST_LOG_TIMESTEPS", 100)
    model = QLearning("LinearPolicy", BANDIT, seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(10**10, StopTrainingOnMaxEpisodes(500))
    assert list(pd.read_csv(tmp_path / "progress.csv")["time/total_timesteps"]) == [100, 200, 400, 500]


def test_verbose_prints_mode_once(capsys):
    model = REINFORCE("LinearPolicy", UnknownWrapper(make_mdp()), verbose=1)
    model.learn(20, log_interval=None).learn(20, log_interval=None)
    lines = [line for line in capsys.readouterr().out.splitlines() if "mode" in line]
    assert lines == [f"Training in stepwise mode. {model.execution.reason}"]


def test_reason_lists_every_obstacle():
    policy_kwargs = {"activation_fn": torch.nn.Softsign, "optimizer_class": torch.optim.Adagrad}
    model = REINFORCE("MlpPolicy", UnknownWrapper(make_mdp()), policy_kwargs=policy_kwargs).learn(
        5, TransitionRecorder()
    )
    assert model.execution.mode == "torch"
    assert all(
        name in model.execution.reason
        for name in ("Softsign", "Adagrad", "UnknownWrapper", "TransitionRecorder")
    )


@pytest.mark.parametrize(
    ("budget", "callback", "expected"),
    [(25, None, (30, 3)), (25, StopAtBudget(), (25, 2)), (20, StopAtBudget(), (20, 2))],
)
def test_budget_inside_rollout(budget, callback, expected):
    model = A2C("LinearPolicy", make_mdp(), n_steps=10).learn(budget, callback)
    assert (model.num_timesteps, model._n_updates) == expected
    assert model.execution.mode == "compiled"
