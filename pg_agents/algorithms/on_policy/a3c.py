"""Asynchronous advantage actor-critic (Mnih et al. 2016, algorithm S3)."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy

from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.on_policy.a2c import A2C, A2CRule
from pg_agents.algorithms.on_policy.base import RolloutRule, apply_clipped_gradients
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rollout import Rollout
from pg_agents.engine.rule import Rule
from pg_agents.policies.compiled.builder import CompiledPolicy
from pg_agents.policies.compiled.kernels import allocate_aligned
from pg_agents.policies.compiled.support import check_policy
from pg_agents.policies.protocols import Actor, Critic
from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.state import State
from pg_agents.policies.torch_backend.approximators import TorchPolicy
from pg_envs import checks

MAX_THREADS = 1024


class A3CWorker(A2CRule):
    """A2C on one env and a copy of the parameters, whose gradients are applied to the shared parameters."""

    episodic: ClassVar[tuple[str, ...]] = ("actor_parameters", "critic_parameters")

    def __init__(self, local: ApproximatorFactory, shared: ApproximatorFactory, model: A3C) -> None:
        actor = local.actor(False, batch_size=model.n_steps, noise_count=int(model.use_sde))
        rollout = Rollout(model.n_steps, 1, local.observation_codec, local.action_codec)
        super().__init__(actor, local.critic(False, batch_size=model.n_steps), local, model, rollout)
        # Each worker has its own gradient buffers, on the same parameters and optimizer state.
        self.shared_actor, self.shared_critic = shared.actor(False), shared.critic(False)
        actor_size, critic_size = self.actor.count_parameters(), self.critic.count_parameters()
        self.actor_parameters, self.critic_parameters = (
            allocate_aligned(actor_size),
            allocate_aligned(critic_size),
        )
        self.gradient = allocate_aligned(max(actor_size, critic_size))

    def copy_shared_parameters(self) -> None:
        """θ′ ← θ and w′ ← w."""
        self.shared_actor.read_parameters(self.actor_parameters)
        self.shared_critic.read_parameters(self.critic_parameters)
        self.load_parameters()

    def load_parameters(self) -> None:
        self.actor.write_parameters(self.actor_parameters)
        self.critic.write_parameters(self.critic_parameters)

    def update_shared_parameters(self) -> None:
        """Apply the n-step gradient at θ′ and w′ to θ and w, with no lock."""
        self.rollout.compute_advantages(self.gamma, self.gae_lambda)
        self.explained_variance = self.rollout.compute_explained_variance()
        self.accumulate_gradients()
        self.actor.pop_gradient(self.gradient)
        self.shared_actor.accumulate_flat_gradient(self.gradient)
        self.critic.pop_gradient(self.gradient)
        self.shared_critic.accumulate_flat_gradient(self.gradient)
        self.grad_norm = apply_clipped_gradients(self.shared_actor, self.shared_critic, self.max_grad_norm)
        self.rollout.is_consumed = self.has_statistics = True

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        super().set_hyperparameters(values)
        self.shared_actor.set_learning_rate(values["learning_rate"])
        self.shared_critic.set_learning_rate(values["learning_rate"])

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.load_parameters()


class A3CRule(Rule):
    """Runs a worker on each env. A worker updates after `n_steps` steps, or at the end of an episode."""

    episodic: ClassVar[tuple[str, ...]] = ("step_count",)

    def __init__(self, actor: Actor, critic: Critic, workers: list[A3CWorker], n_threads: int) -> None:
        super().__init__(actor, critic)
        self.workers = workers
        self.thread_count = min(n_threads, len(workers))
        self.n_steps = workers[0].rollout.n_steps
        self.step_count = 0  # since the callbacks' last rollout event

    def act(self, env: int, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        worker = self.workers[env]
        if worker.rollout.is_consumed:
            worker.copy_shared_parameters()
        worker.act(0, state, action, rng)

    def learn(
        self,
        env: int,
        state: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        worker = self.workers[env]
        if worker.rollout.is_consumed:  # a callback has changed n_steps
            return
        worker.learn(0, state, action, reward, next_state, terminated, truncated)
        worker.rollout.step_count[0] += 1
        if terminated or truncated or worker.rollout.step_count[0] == self.n_steps:
            worker.update_shared_parameters()
            self.updates += 1

    def end_step(self) -> None:
        self.step_count += 1
        if self.step_count >= self.n_steps:
            self.step_count = 0
            self.rollouts += 1

    def prefetch_outputs(self, states: np.ndarray, count: int) -> None:
        pass  # each worker evaluates its own copy of the parameters

    def invalidate_cache(self) -> None:
        pass  # only the workers write to their copies

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        for worker in self.workers:
            worker.set_hyperparameters(values)

    def select_envs(self, envs: Sequence[int]) -> A3CRule:
        """A rule for one thread, with the workers of these envs."""
        workers = [self.workers[env] for env in envs]
        rule = A3CRule(workers[0].shared_actor, workers[0].shared_critic, workers, 1)
        rule.step_count = self.step_count
        return rule

    def merge_threads(self, rules: Sequence[Any]) -> None:
        super().merge_threads(rules)
        self.step_count = rules[0].step_count


class A3C(A2C):
    """Asynchronous advantage actor-critic, with a worker for each env. It takes the arguments of `A2C`.

    A rollout ends after `n_steps` steps or with its episode.

    Args:
        n_threads: With 1, the workers take turns, and a seed reproduces the run. With more, they run
            concurrently in compiled mode, and the run depends on the threads' timing.
    """

    def __init__(
        self, policy: PolicyType, env: EnvType, *args: Any, n_threads: int = 1, **kwargs: Any
    ) -> None:
        self.n_threads = n_threads
        super().__init__(policy, env, *args, **kwargs)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.n_threads = checks.validate_integer("n_threads", self.n_threads, 1, MAX_THREADS)
        if self._has_custom_advantages():
            raise ValueError(
                "rollout_buffer_class must be None for A3C, whose workers have their own buffers"
            )

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        workers = [A3CWorker(self._create_local_factory(parts), parts, self) for _ in range(self.n_envs)]
        return A3CRule(workers[0].shared_actor, workers[0].shared_critic, workers, self.n_threads)

    def create_compiled_backend(self, observation_codec: RowCodec) -> CompiledPolicy:
        policy = self.get_eager_policy()
        check_policy(policy, observation_codec)
        # A trusted backend would keep a small table in one thread's registers.
        return CompiledPolicy(policy, observation_codec, is_trusted=False)

    def _create_local_factory(self, parts: ApproximatorFactory) -> ApproximatorFactory:
        policy, codec = _copy_policy(self.get_eager_policy()), parts.observation_codec
        parts = dataclasses.replace(parts, n_envs=1)
        if isinstance(parts.backend, CompiledPolicy):
            return dataclasses.replace(parts, backend=CompiledPolicy(policy, codec, is_trusted=True))
        return dataclasses.replace(parts, backend=TorchPolicy(policy, codec))

    def _get_statistics_source(self) -> RolloutRule:
        return self._learner.rule.workers[0]  # type: ignore[attr-defined]

    @property
    def rollout_buffer(self) -> RolloutBuffer:
        raise AttributeError("A3C has no rollout_buffer: each worker has its own rollout")


def _copy_policy(policy: ActorCriticPolicy) -> ActorCriticPolicy:
    """A policy with its own parameters. It shares buffers, such as BatchNorm's statistics."""
    memo: dict[int, Any] = {id(buffer): buffer for buffer in policy.buffers()}
    memo[id(policy.optimizer)] = None
    memo[id(policy.action_dist)] = copy.copy(policy.action_dist)  # it may hold tensors of an autograd graph
    local = copy.deepcopy(policy, memo)
    local.optimizer = torch.optim.SGD(local.parameters())
    return local
