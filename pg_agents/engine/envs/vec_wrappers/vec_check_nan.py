"""SB3's `VecCheckNan`."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecCheckNan
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.envs.env import CompletedRun
from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vec_wrappers.base import BufferedVecWrapper
from pg_agents.engine.envs.vector_step import VectorStep


class CompiledVecCheckNan(BufferedVecWrapper):
    """Ends the run at a non-finite value. The Python wrapper then warns or raises, as it is configured to."""

    def __init__(self, wrapper: VecCheckNan, venv: CompiledVecEnv) -> None:
        super().__init__(wrapper, venv, wrapper.num_envs, wrapper.venv.observation_space)
        self.is_finite = True

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        is_due = self.venv.step_into(step, self.inputs, self.terminal_inputs, repeat_start)
        self.copy_inputs(step, observations, terminal_observations)
        is_finite = True
        for env in range(step.n_envs):
            is_finite &= np.isfinite(step.rewards[env])
            for i in range(self.input_size):
                is_finite &= np.isfinite(self.inputs[env, i])
            for i in range(step.actions.shape[1]):
                is_finite &= np.isfinite(step.actions[env, i])
        self.is_finite = is_finite
        return is_due | (not is_finite)

    def write_back(
        self, run: CompletedRun, step: VectorStep, observations: np.ndarray, rewards: np.ndarray
    ) -> VecEnvObs:
        wrapper, space = self.wrapper, self.wrapper.action_space
        last_observations = self.venv.write_back(run, step, self.inputs, rewards)
        actions = step.actions.reshape(-1, *space.shape)
        actions = actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions.copy()
        if not self.is_finite:
            wrapper._check_val(event="step_async", actions=actions)
        wrapper._actions = actions
        if not self.is_finite:
            wrapper._check_val(event="step_wait", observations=last_observations, rewards=rewards)
        wrapper._observations = last_observations
        return last_observations
