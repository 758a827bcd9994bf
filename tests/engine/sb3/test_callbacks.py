"""Users' callbacks get SB3's events and counters, and force stepwise mode only if they use every step."""

import numpy as np
import pytest
import stable_baselines3
from stable_baselines3.common.callbacks import BaseCallback
from support import RULES, TransitionRecorder, UnknownWrapper, create_vec_env, get_weights, make_mdp

from pg_agents import PPO, REINFORCE, ActorCritic
from pg_agents.engine.envs.synchronization import VecEnvSynchronizer

pytestmark = pytest.mark.usefixtures("uncompiled")


class EventRecorder(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events = []

    def _on_step(self):
        """A docstring does not make the method need every step."""
        return True

    def _on_rollout_start(self):
        self.events.append(("start", self.n_calls, self.num_timesteps, self.model._n_updates > 0))

    def _on_rollout_end(self):
        arrays = [self.locals[name].tolist() for name in ("new_obs", "dones")]
        self.events.append(("end", self.n_calls, self.num_timesteps, *arrays))

    def _on_training_end(self):
        self.events.append(("finish", self.n_calls, self.num_timesteps))


@pytest.mark.parametrize("name", RULES)
def test_rollout_events_are_same_compiled_and_stepwise(name):
    agent, options = RULES[name]
    compiled_events, stepwise_events = EventRecorder(), EventRecorder()
    compiled, stepwise = (
        agent("LinearPolicy", create_vec_env(n_envs=2), seed=0, **options).learn(300, callbacks)
        for callbacks in (compiled_events, [stepwise_events, TransitionRecorder()])
    )
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    assert len(compiled_events.events) > 4
    assert [event[:3] for event in compiled_events.events] == [event[:3] for event in stepwise_events.events]
    ends = [
        [event for event in each.events if event[0] == "end"] for each in (compiled_events, stepwise_events)
    ]
    assert ends[0] == ends[1]
    np.testing.assert_array_equal(get_weights(compiled), get_weights(stepwise))


@pytest.mark.parametrize("stepwise", [False, True])
def test_rollout_events_of_ppo_are_those_of_sb3(stepwise):
    def record_events(agent):
        recorder = EventRecorder()
        agent(
            "MlpPolicy", create_vec_env(n_envs=2, stepwise=stepwise), n_steps=20, batch_size=40, n_epochs=1
        ).learn(90, recorder)
        return [event[:3] if event[0] == "end" else event for event in recorder.events]

    assert record_events(PPO) == record_events(stable_baselines3.PPO)


def test_rollout_callback_can_change_env_and_settings():
    class Curriculum(EventRecorder):
        def _on_rollout_end(self):
            self.training_env.envs[0].unwrapped.gravity *= 1.5
            self.model.learning_rate *= 0.5

    compiled, stepwise = (
        ActorCritic("LinearPolicy", "CartPole-v1", 0.1, n_steps=20, seed=0).learn(130, [Curriculum(), *extra])
        for extra in ([], [TransitionRecorder()])
    )
    assert compiled.execution.mode == "compiled"
    np.testing.assert_array_equal(get_weights(compiled), get_weights(stepwise))
    np.testing.assert_array_equal(compiled._last_obs, stepwise._last_obs)


def test_rollout_callback_that_reads_infos_gets_them():
    class ReturnReader(EventRecorder):
        def _on_rollout_end(self):
            self.events.append(self.locals["infos"][0]["episode"]["r"])

    reader = ReturnReader()
    model = REINFORCE("LinearPolicy", make_mdp(), seed=0).learn(total_episodes=3, callback=reader)
    assert "infos" in model.execution.reason
    assert reader.events[1:-1:2] == [info["r"] for info in model.ep_info_buffer]


def test_on_step_without_return_value_stops_training():
    class Stopper(BaseCallback):
        def _on_step(self):
            pass

    assert REINFORCE("LinearPolicy", make_mdp()).learn(10, Stopper()).num_timesteps == 1


def test_callback_gets_copies_of_reused_info_and_observation():
    class ReusingWrapper(UnknownWrapper):
        def step(self, action):
            observation, reward, terminated, truncated, _ = self.env.step(action)
            self.info = getattr(self, "info", {"steps": []})
            self.info["steps"].append(action)
            return observation, reward, terminated, truncated, self.info

    steps = []

    def store_step(variables, _):
        steps.append((variables["new_obs"], variables["new_obs"].copy(), variables["infos"][0]))
        return True

    REINFORCE("LinearPolicy", ReusingWrapper(make_mdp()), seed=0).learn(20, store_step)
    assert [len(info["steps"]) for _, _, info in steps] == list(range(1, 21))
    assert all(observation == copy for observation, copy, _ in steps)


def test_rollout_callback_that_changes_nothing_keeps_compiled_envs(monkeypatch):
    synchronizers = []

    def create_synchronizer(*arguments):
        synchronizers.append(VecEnvSynchronizer(*arguments))
        return synchronizers[-1]

    monkeypatch.setattr("pg_agents.engine.training.runner.VecEnvSynchronizer", create_synchronizer)
    recorder = EventRecorder()
    ActorCritic("LinearPolicy", "CartPole-v1", n_steps=20, seed=0).learn(200, recorder)
    assert (len(recorder.events), len(synchronizers)) == (21, 1)
