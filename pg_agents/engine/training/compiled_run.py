"""Compiled mode: a rule and its envs in one compiled loop, or in one loop for each thread."""

import copy
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from pg_agents.engine.envs.synchronization import VecEnvSynchronizer
from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.rule import Rule
from pg_agents.engine.spaces import DiscreteTupleAdapter
from pg_agents.engine.training.learner import Learner
from pg_agents.engine.training.loop import INVALID_STEP, CompiledLoop
from pg_agents.engine.training.tabular_env import TabularVecEnv
from pg_agents.jit.program import Program
from pg_agents.policies.row_codecs import create_codec


class CompiledRun:
    """Runs `rule` on the envs of `synchronizer`, and records the steps in the model."""

    def __init__(
        self,
        learner: Learner,
        rule: Rule,
        step: VectorStep,
        rng: np.random.Generator,
        synchronizer: VecEnvSynchronizer,
        nogil: bool = False,
    ) -> None:
        self.synchronizer = synchronizer
        self._model, self._env_step = learner.model, step
        vec_env: CompiledVecEnv | TabularVecEnv = synchronizer.compiled_vec_env
        if isinstance(adapter := learner.observation_adapter, DiscreteTupleAdapter) and adapter.is_tabular:
            codec = create_codec(spaces.MultiDiscrete(adapter.sizes))
            self._env_step = VectorStep(step.n_envs, codec, learner.action_codec)
            self._env_step.observations[:] = np.transpose(adapter.to_env(step.observations[:, 0]))
            vec_env = TabularVecEnv(synchronizer.compiled_vec_env, self._env_step, adapter.sizes)
        self.loop = CompiledLoop(rule, step, rng, vec_env)
        self.program = Program(self.loop, nogil=nogil)

    def run(self, max_steps: int, max_episodes: float, max_rollouts: float) -> int:
        """Returns the status of the last step."""
        start_time = time.time()
        try:
            return self.take_steps(max_steps, max_episodes, max_rollouts)
        finally:  # KeyboardInterrupt is raised as compiled code returns
            self.write_back(start_time)

    def is_current(self) -> bool:
        """Whether the program still has the users' arrays, and the constants that their code reads."""
        return self.program.is_current() and self.program.is_code_current()

    def take_steps(self, max_steps: int, max_episodes: float, max_rollouts: float) -> int:
        self.synchronizer.set_episode_limit(max_episodes)
        return self.program.run(max_steps, int(min(max_rollouts, sys.maxsize)))

    def write_back(self, start_time: float) -> int:
        """Update the model and the Python envs. Returns the number of vector steps since the last call."""
        model, synchronizer, step = self._model, self.synchronizer, self.loop.step
        step_count, self.loop.step_count = self.loop.step_count, 0
        model.record_steps(step_count * step.n_envs, synchronizer.episode_count)
        observations = synchronizer.write_back(
            self._env_step, step_count, start_time, *model.get_recent_episodes()
        )
        model.record_observations(observations, step.dones.copy())
        return step_count


class ThreadedRun:
    """A `CompiledRun` for each of `rule.thread_count` slices of the envs. They meet at the end of `run`."""

    def __init__(self, learner: Learner, step: VectorStep, env: DummyVecEnv, max_episodes: int) -> None:
        self._learner, self._step, self._env = learner, step, env
        rule = learner.rule
        bounds = [env.num_envs * index // rule.thread_count for index in range(rule.thread_count + 1)]
        self._slices = [slice(*pair) for pair in pairwise(bounds)]
        self._runs = []
        for envs in self._slices:
            thread_step = VectorStep(envs.stop - envs.start, learner.observation_codec, learner.action_codec)
            thread_step.observations[:] = step.observations[envs]
            thread_rule = rule.select_envs(range(envs.start, envs.stop))
            rng = np.random.default_rng(learner.rng.integers(2**63))
            synchronizer = VecEnvSynchronizer(_slice_vec_env(env, envs), max_episodes, None)
            self._runs.append(CompiledRun(learner, thread_rule, thread_step, rng, synchronizer, nogil=True))

    def run(self, max_steps: int, max_episodes: float, max_rollouts: float) -> int:
        """Take the same number of steps in every env, and return the combined status of the last."""
        max_steps = math.ceil(
            min(max_steps, max_episodes / self._step.n_envs)
        )  # each step can end an episode
        remaining_steps, status = dict.fromkeys(self._runs, max_steps), 0
        try:
            while remaining_steps and not status & INVALID_STEP:  # a thread returns early if a buffer is full
                status = self._run_threads(remaining_steps, max_rollouts)
                remaining_steps = {
                    run: count
                    for run, count in remaining_steps.items()
                    if count and run.loop.rule.rollouts < max_rollouts
                }
        finally:
            self._merge_threads()
        return status

    def is_current(self) -> bool:
        return all(run.is_current() for run in self._runs)

    def _run_threads(self, remaining_steps: dict[CompiledRun, int], max_rollouts: float) -> int:
        start_time = time.time()
        try:
            with ThreadPoolExecutor(len(remaining_steps)) as pool:
                futures = [
                    pool.submit(run.take_steps, count, math.inf, max_rollouts)
                    for run, count in remaining_steps.items()
                ]
        finally:
            for run in remaining_steps:
                remaining_steps[run] -= run.write_back(start_time)
        return max(future.result() for future in futures)

    def _merge_threads(self) -> None:
        self._learner.rule.merge_threads([run.loop.rule for run in self._runs])
        for envs, run in zip(self._slices, self._runs, strict=True):
            for name, array in vars(run.loop.step).items():
                if isinstance(array, np.ndarray):
                    getattr(self._step, name)[envs] = array
        self._learner.model.record_observations(self._env._obs_from_buf(), self._step.dones.copy())


def _slice_vec_env(env: DummyVecEnv, envs: slice) -> DummyVecEnv:
    """A view of some of the envs, whose buffers are those of `env`."""
    view = copy.copy(env)
    view.envs = env.envs[envs]
    view.num_envs = len(view.envs)
    view.buf_obs = type(env.buf_obs)((key, buffer[envs]) for key, buffer in env.buf_obs.items())
    view.buf_rews, view.buf_dones = env.buf_rews[envs], env.buf_dones[envs]
    return view
