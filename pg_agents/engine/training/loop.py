"""The training loop that every execution mode shares."""

import numpy as np

from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.rule import Rule
from pg_agents.engine.training.tabular_env import TabularVecEnv
from pg_agents.policies.compiled.kernels import copy_elements
from pg_envs.compilable import Compilable

# The bits of the status that `run` returns. They describe its last step.
ROLLOUT_ENDED, PAUSED, INVALID_STEP = 1, 2, 4
# The operations of `StepwiseLoop.run`.
ACT, LEARN, TRAIN = 0, 1, 2


class LoopBase(Compilable):
    """The calls to the rule before and after the envs' step."""

    def __init__(self, rule: Rule, step: VectorStep, rng: np.random.Generator) -> None:
        self.rule = rule
        self.step = step
        self.rng = rng

    def select_actions(self) -> None:
        step = self.step
        self.rule.diagnostics.record_observations(step.observations, step.n_envs)
        self.rule.prefetch_outputs(step.observations, step.n_envs)
        for env in range(step.n_envs):
            self.rule.act(env, step.observations[env], step.actions[env], self.rng)

    def learn_from_step(self) -> int:
        """Pass each env's transition to the rule, and return the status."""
        rule, step = self.rule, self.step
        if not step.is_valid():
            return INVALID_STEP
        rollouts = rule.rollouts
        rule.prefetch_outputs(step.next_observations, step.n_envs)
        for env in range(step.n_envs):
            done = step.dones[env]
            truncated = done & step.truncated[env]
            next_state = step.terminal_observations[env] if done else step.next_observations[env]
            reward = np.float64(step.rewards[env])
            rule.learn(
                env,
                step.observations[env],
                step.actions[env],
                reward,
                next_state,
                done ^ truncated,
                truncated,
            )
            copy_elements(
                step.observations[env], step.next_observations[env], 0, step.observation_codec.width
            )
        rule.end_step()
        return PAUSED * rule.paused | ROLLOUT_ENDED * (rule.rollouts != rollouts)


class StepwiseLoop(LoopBase):
    """For a VecEnv that Python steps, between an `ACT` call and a `LEARN` call."""

    def run(self, operation: int, invalidate_cache: int) -> int:
        if invalidate_cache:
            self.rule.invalidate_cache()
        if operation == LEARN:
            return self.learn_from_step()
        if operation == ACT:
            self.select_actions()
        else:
            self.rule.train_on_rollout(self.rng)
        return 0


class CompiledLoop(LoopBase):
    """For envs that compiled code steps."""

    def __init__(
        self, rule: Rule, step: VectorStep, rng: np.random.Generator, vec_env: CompiledVecEnv | TabularVecEnv
    ) -> None:
        super().__init__(rule, step, rng)
        self.vec_env = vec_env
        self.step_count = 0

    def run(self, max_steps: int, max_rollouts: int) -> int:
        """Take vector steps until a limit is reached, or until the rule or the envs need Python.

        If the last step ends a rollout, training on it is left to a call with `max_steps=0`, so that
        callbacks and schedules can run first. With one call site, `train_on_rollout` is inlined once.
        """
        self.rule.invalidate_cache()
        status = ROLLOUT_ENDED if max_steps == 0 else 0
        while True:
            if status == ROLLOUT_ENDED:
                self.rule.train_on_rollout(self.rng)
            if max_steps == 0:
                return 0
            self.step_count += 1
            self.select_actions()
            must_return = self.vec_env.step(self.step, self.rule.repeats_start())
            status = self.learn_from_step()
            is_at_limit = (self.step_count >= max_steps) | (self.rule.rollouts >= max_rollouts)
            if must_return | is_at_limit | (status > ROLLOUT_ENDED):
                return status
