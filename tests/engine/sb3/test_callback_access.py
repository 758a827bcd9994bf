import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback
from support import get_weights

from pg_agents import REINFORCE
from pg_agents.engine.sb3.callback_access import is_isolated

WINDOW = 10
MODELS = [object()]


def create_callback(function, **attributes):
    callback = type("Callback", (BaseCallback,), {"_on_step": function})()
    vars(callback).update(attributes)
    return callback


def import_module(self):
    import sys

    return sys


class RewardLogger(BaseCallback):
    total_reward: float = 0.0

    def __init__(self):
        super().__init__()
        self.rewards = []

    def _on_step(self):
        self.rewards.append(self.locals["rewards"][0])
        self.logger.record("reward", np.mean(self.rewards[-WINDOW:]))
        return True


@pytest.mark.parametrize(
    "callback",
    [
        RewardLogger(),
        create_callback(lambda self: self.model.num_timesteps < 100),
        create_callback(lambda self: any("episode" in info for info in self.locals.get("infos", []))),
        create_callback(lambda self: self.counts.sum() > 0, counts=np.zeros(3)),
    ],
)
def test_callback_that_reads_only_data_is_isolated(callback):
    assert is_isolated(callback)


@pytest.mark.parametrize(
    "callback",
    [
        create_callback(lambda self: self.model.policy),
        create_callback(lambda self: print(self.model)),
        create_callback(lambda self: self.training_env),
        create_callback(lambda self: self.locals["self"]),
        create_callback(lambda self: self.locals.get("env")),
        create_callback(lambda self: self.locals[self.key], key="self"),
        create_callback(lambda self: [each.model.policy for each in [self]]),
        create_callback(lambda self: next(each.model.policy for each in [self])),
        create_callback(lambda self: self.__dict__["model"]),
        create_callback(lambda self: vars(self)),
        create_callback(lambda self: MODELS[0]),
        create_callback(lambda self, models=MODELS: models),
        create_callback((lambda models: lambda self: models)([])),
        create_callback(lambda self: get_weights(self)),
        create_callback(lambda self: self.envs, envs={"first": MODELS}),
        create_callback(lambda self: self.weights.fill(0), weights=np.zeros(3)[:]),
        create_callback(import_module),
    ],
)
def test_callback_that_could_reach_model_is_not_isolated(callback):
    assert not is_isolated(callback)


def test_isolated_callback_sees_every_step_and_changes_no_weight():
    callback = RewardLogger()
    observed, plain = (REINFORCE("LinearPolicy", "ShortCorridor-v0", seed=0) for _ in range(2))
    np.testing.assert_array_equal(get_weights(observed.learn(500, callback)), get_weights(plain.learn(500)))
    assert callback.rewards == [-1] * 500
