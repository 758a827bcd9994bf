"""What A2C, A3C, PPO and TRPO share: collecting rollouts, and the arguments of SB3's on-policy classes."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
import psutil
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule

from pg_agents.algorithms.base import BaseAgent, EnvType, PolicyType
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rollout import Minibatch, Rollout
from pg_agents.engine.rule import Rule
from pg_agents.engine.sb3.rollout_buffer import SharedArrays, create_buffer_view, resolve_buffer_class
from pg_agents.jit.program import Program
from pg_agents.policies.compiled.optimizers import compute_clip_factor
from pg_agents.policies.protocols import Actor, Critic
from pg_agents.policies.row_codecs import create_codec
from pg_agents.policies.state import State
from pg_envs import checks
from pg_envs.compilable import Compilable

MAX_COUNT = 10**9


class RolloutRule(Rule):
    """Collects `n_steps` steps of each env and computes their advantages. A subclass trains on them."""

    trains_on_rollouts = True
    # The logger key of each attribute that describes the last call of `train`.
    statistics: ClassVar[dict[str, str]] = {
        "train/value_loss": "value_loss",
        "train/explained_variance": "explained_variance",
    }

    def __init__(
        self, actor: Actor, critic: Critic, parts: ApproximatorFactory, model: OnPolicyAgent, rollout: Rollout
    ) -> None:
        super().__init__(actor, critic)
        self.rollout = rollout
        self.codecs = parts.observation_codec, parts.action_codec
        self.gamma, self.gae_lambda = model.gamma, model.gae_lambda
        self.vf_coef, self.ent_coef, self.max_grad_norm = model.vf_coef, 0.0, model.max_grad_norm
        self.normalize_advantage = model.normalize_advantage
        self.noise_interval = model.sde_sample_freq if model.sde_sample_freq > 0 else rollout.n_steps
        self.compute_custom_advantages: Callable[[], None] | None = None
        self.has_custom_advantages = False
        self.has_acted = False  # in this vector step
        self.has_statistics = False
        self.value_loss = self.explained_variance = self.entropy_loss = self.grad_norm = 0.0

    def train(self, rng: np.random.Generator) -> None:
        """Update the actor and the critic from `self.rollout`."""
        raise NotImplementedError

    def act(self, env: int, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        rollout = self.rollout
        if env == 0:
            rollout.start_step()
            self.has_acted = True
            if rollout.step_count[0] % self.noise_interval == 0:
                self.actor.reset_noise(rng)
        rollout.log_probs[rollout.get_row(env)] = self.actor.explore(env, state, action, rng)
        rollout.values[rollout.get_row(env)] = self.critic.value(state)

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
        rollout = self.rollout
        if rollout.is_consumed:  # a callback has changed n_steps, and this step's rollout was discarded
            return
        if truncated:  # a time limit is not termination
            reward += self.gamma * self.critic.value(next_state)
        rollout.store_transition(env, state, action, reward, terminated or truncated)
        if rollout.step_count[0] == rollout.n_steps - 1:
            rollout.last_values[env] = self.critic.value(next_state)

    def end_step(self) -> None:
        rollout, self.has_acted = self.rollout, False
        if not rollout.is_consumed:
            rollout.step_count[0] += 1
            if rollout.step_count[0] == rollout.n_steps:
                rollout.compute_advantages(self.gamma, self.gae_lambda)
                self.paused = self.has_custom_advantages
                self.rollouts += 1

    def train_on_rollout(self, rng: np.random.Generator) -> None:
        if self.rollout.step_count[0] == self.rollout.n_steps:
            self.explained_variance = self.rollout.compute_explained_variance()
            self.train(rng)
            self.rollout.is_consumed = self.has_statistics = True

    def prefetch_outputs(self, states: np.ndarray, count: int) -> None:
        # The next observations are evaluated when the rule acts on them, except at the end of a rollout.
        if not self.has_acted:
            self.actor.prefetch_outputs(states, count)
        if not self.has_acted or self.rollout.step_count[0] == self.rollout.n_steps - 1:
            self.critic.prefetch_outputs(states, count)

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        self.actor.set_learning_rate(values["learning_rate"])
        self.critic.set_learning_rate(values["learning_rate"])
        self.ent_coef = values.get("ent_coef", 0.0)

    def resume(self) -> None:
        if self.compute_custom_advantages is not None:
            self.compute_custom_advantages()

    def set_state(self, state: State) -> None:
        super().set_state(state)
        observation_codec, action_codec = self.codecs
        if "rollout/actions" in state and not (
            observation_codec.are_valid(self.rollout.observations[: self.rollout.count_rows()])
            and action_codec.are_valid(self.rollout.actions[: self.rollout.count_rows()])
        ):
            raise ValueError("the saved rollout has an observation or an action outside its space")


def accumulate_value_gradient(
    critic: Critic, batch: Minibatch, coefficient: float, clip_range: float
) -> float:
    """Accumulate the gradient of −coefficient · mean (return − v)², and return that mean.

    v is clipped to within `clip_range` of its value during the rollout.
    """
    critic.compute_values(batch.observations, batch.size, batch.values)
    loss = 0.0
    for i in range(batch.size):
        change = np.float64(batch.values[i]) - batch.old_values[i]
        error = np.float64(batch.returns[i]) - batch.old_values[i] - min(max(change, -clip_range), clip_range)
        batch.weights[i] = 2 * coefficient * error / batch.size if abs(change) <= clip_range else 0.0
        loss += error * error
    critic.accumulate_gradient(batch.weights)
    return loss / batch.size


def apply_clipped_gradients(actor: Actor, critic: Critic, max_norm: float) -> float:
    """Take an optimizer step with the joint gradient clipped to `max_norm`. Return its norm before that."""
    squared_norm = actor.compute_squared_gradient_norm() + critic.compute_squared_gradient_norm()
    factor = compute_clip_factor(squared_norm, max_norm)
    actor.scale_gradient(factor)
    critic.scale_gradient(factor)
    critic.apply()
    actor.apply()
    return math.sqrt(squared_norm)


class _TrainingCall(Compilable):
    def __init__(self, rule: Rule, rng: np.random.Generator) -> None:
        self.rule, self.rng = rule, rng

    def run(self) -> int:
        self.rule.invalidate_cache()
        self.rule.train_on_rollout(self.rng)
        return 0


class OnPolicyAgent(BaseAgent):
    """The counterpart of SB3's `OnPolicyAlgorithm`, with the same arguments."""

    log_interval_unit: ClassVar[Literal["episodes", "rollouts"]] = "rollouts"
    default_log_interval: ClassVar[int] = 1

    _rollout: Rollout | None = None  # kept across rebuilds of the rule, since callbacks hold views of it
    _rollout_buffer: SharedArrays | None = None

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule,
        n_steps: int,
        gamma: float,
        gae_lambda: float,
        ent_coef: float | Schedule,
        vf_coef: float,
        max_grad_norm: float,
        normalize_advantage: bool,
        rollout_buffer_class: type[RolloutBuffer] | None,
        rollout_buffer_kwargs: dict[str, Any] | None,
        **base_arguments: Any,
    ) -> None:
        for name in ("train", "collect_rollouts"):
            if getattr(type(self), name, None) is not getattr(OnPolicyAgent, name, None):
                raise TypeError(
                    f"{type(self).__name__} overrides {name}, which learn does not call. Override the rule's "
                    "train method and return that rule from _make_rule, or subclass SB3's algorithm."
                )
        self.n_steps, self.gamma, self.gae_lambda = n_steps, gamma, gae_lambda
        self.ent_coef, self.vf_coef, self.max_grad_norm = ent_coef, vf_coef, max_grad_norm
        self.normalize_advantage = normalize_advantage
        self.rollout_buffer_class = rollout_buffer_class
        self.rollout_buffer_kwargs = rollout_buffer_kwargs or {}
        super().__init__(policy, env, learning_rate, **base_arguments)

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.rollout_buffer_kwargs:
            self._create_rollout_buffer()  # raises if the buffer does not take them

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.n_steps = checks.validate_integer("n_steps", self.n_steps, 1, MAX_COUNT)
        self.gamma = checks.validate_float("gamma", self.gamma, 0, 1)
        self.gae_lambda = checks.validate_float("gae_lambda", self.gae_lambda, 0, 1)
        if not callable(self.ent_coef):
            self.ent_coef = checks.validate_float("ent_coef", self.ent_coef)
        self.vf_coef = checks.validate_float("vf_coef", self.vf_coef, 0)
        if self.max_grad_norm != math.inf:
            self.max_grad_norm = checks.validate_float("max_grad_norm", self.max_grad_norm, 0)
        self.normalize_advantage = checks.validate_bool("normalize_advantage", self.normalize_advantage)
        space = self.policy_observation_space
        self.rollout_buffer_class = resolve_buffer_class(self.rollout_buffer_class, space)
        size = self.n_steps * self.n_envs * (create_codec(space).allocate(1).nbytes + 40)
        if size > 2**30 and size > (memory := psutil.virtual_memory().total):
            raise ValueError(
                f"n_steps={self.n_steps:,} with {self.n_envs} envs needs {size / 1e9:,.1f} GB for the "
                f"rollout buffer, and this machine has {memory / 1e9:,.1f} GB"
            )

    def _get_schedules(self) -> dict[str, float | Schedule]:
        return super()._get_schedules() | {"ent_coef": self.ent_coef}

    def _create_rule[RuleType: RolloutRule](
        self, rule_class: type[RuleType], parts: ApproximatorFactory, actor_batch: int, critic_batch: int
    ) -> RuleType:
        """A rule whose actor and critic take batches of up to the given sizes."""
        shape = self.n_steps * self.n_envs, parts.observation_codec.width
        if self._rollout is None or (self._rollout.n_steps, self._rollout.observations.shape) != (
            self.n_steps,
            shape,
        ):
            self._rollout = Rollout(self.n_steps, self.n_envs, parts.observation_codec, parts.action_codec)
            self._rollout_buffer = None
        self._rollout.reset()
        actor = parts.actor(False, batch_size=actor_batch, noise_count=self.n_envs * self.use_sde)
        rule = rule_class(actor, parts.critic(False, batch_size=critic_batch), parts, self, self._rollout)
        if self._has_custom_advantages():
            buffer, rollout = self._share_rollout(self._rollout), self._rollout
            rule.has_custom_advantages = True
            rule.compute_custom_advantages = lambda: buffer.compute_returns_and_advantage(
                torch.from_numpy(rollout.last_values), rollout.last_dones.astype(bool)
            )
        return rule

    def _has_custom_advantages(self) -> bool:
        method = getattr(self.rollout_buffer_class, "compute_returns_and_advantage", None)
        return method is not RolloutBuffer.compute_returns_and_advantage

    def _create_rollout_buffer(self) -> SharedArrays:
        return create_buffer_view(
            resolve_buffer_class(self.rollout_buffer_class, self.policy_observation_space),
            self.n_steps,
            self.policy_observation_space,
            self.policy_action_space,
            device=self.device,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
            n_envs=self.n_envs,
            **self.rollout_buffer_kwargs,
        )

    def _share_rollout(self, rollout: Rollout) -> SharedArrays:
        if self._rollout_buffer is None:
            self._rollout_buffer = self._create_rollout_buffer()
        self._rollout_buffer.share_rollout(rollout, self._learner.observation_codec)
        return self._rollout_buffer

    @property
    def _rule(self) -> RolloutRule:
        return self._learner.rule  # type: ignore[return-value]

    @property
    def rollout_buffer(self) -> RolloutBuffer:
        """SB3's buffer. Training sees what a callback writes into it in `on_rollout_end`."""
        return self._share_rollout(self._rule.rollout)

    def train(self) -> None:
        """Update the policy from the full `rollout_buffer`, as `learn` does after each rollout."""
        learner, rule = self._learner, self._rule
        if not self.rollout_buffer.full:
            raise ValueError(f"train needs a rollout_buffer that holds all n_steps={self.n_steps} steps")
        rule.rollout.is_consumed = False  # so that a rebuilt rule keeps the steps
        learner.refresh_rule()
        learner.apply_schedules()
        Program(_TrainingCall(self._rule, learner.rng), compile=not learner.torch_reasons).run()
        self._n_updates += learner.collect_counts()
        if hasattr(self, "_logger"):
            self._record_training_statistics()

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto", "default"] | None = "default",
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        total_episodes: int | None = None,
    ) -> Self:
        """Train as SB3 does: `total_timesteps` is rounded up to a whole rollout.

        `log_interval` counts rollouts. Its default is SB3's: 100 for A2C and A3C, and otherwise 1.
        """
        if log_interval == "default":
            log_interval = self.default_log_interval
        arguments = total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        return super().learn(*arguments, total_episodes=total_episodes)

    def _get_statistics_source(self) -> RolloutRule:
        return self._rule

    def _record_training_statistics(self) -> None:
        rule, record = self._get_statistics_source(), self.logger.record
        if not rule.has_statistics:
            return
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in self._learner.hyperparameters.items():
            if name != "ent_coef" or callable(self.ent_coef):
                record(f"train/{name}", value)
        for key, name in rule.statistics.items():
            record(key, getattr(rule, name))
        if (log_std := getattr(self.get_eager_policy(), "log_std", None)) is not None:
            record("train/std", log_std.exp().mean().item())

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rollout", "_rollout_buffer"]

    def __getstate__(self) -> Any:
        attributes, training_state = super().__getstate__()
        return attributes | {"_rollout": None, "_rollout_buffer": None}, training_state
