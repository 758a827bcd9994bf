"""Owns a model's rule, and rebuilds it when the model's settings or policy change."""

import operator
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from pg_agents.engine.diagnostics import Diagnostics
from pg_agents.engine.factory import ApproximatorFactory, CompiledBackend, PolicyBackend
from pg_agents.engine.model import TrainableModel
from pg_agents.engine.rule import NO_DIAGNOSTICS, Rule
from pg_agents.engine.training.diagnostics_reader import DiagnosticsReader
from pg_agents.jit.program import Program
from pg_agents.policies.action_masks import MaskedRowCodec
from pg_agents.policies.row_codecs import RowCodec, create_codec
from pg_agents.policies.state import State
from pg_envs.compilable import NotCompilableError
from pg_envs.streams import Stream, create_generator

_SCALAR_TYPES = (bool, int, float, str, type(None), np.number)


class Learner:
    """Builds the rule on first use. A rebuilt rule takes over the state of the previous one."""

    _backend: PolicyBackend
    _snapshot: SettingsSnapshot

    def __init__(self, model: TrainableModel, seed: int) -> None:
        # Without a reference cycle, a deleted model frees its memory immediately.
        self.model: TrainableModel = weakref.proxy(model)
        self.seed = seed
        self.observation_adapter, self.action_adapter = model.get_space_adapters()
        self.action_codec = create_codec(self.action_adapter.policy_space)
        self.observation_codec = self.create_observation_codec(model.uses_action_masks)
        self.torch_reasons: tuple[str, ...] = ()  # why the rule runs on torch; empty if it is compiled
        self.active_program: Program | None = None  # set while it has the only current copy of the scalars
        self.hyperparameters: dict[str, float] = {}  # the values that the rule has from the schedules
        self.rollout_count = 0  # of the current `learn` call
        self._rule: Rule | None = None
        self._has_diagnostics = False
        self._diagnostics_reader: DiagnosticsReader | None = None
        self._diagnostic_values: dict[str, float] = {}
        self._compiled_backend: CompiledBackend | None = None
        self._compiled_policy: BasePolicy | None = None

    @cached_property
    def rng(self) -> np.random.Generator:
        return create_generator(self.seed, Stream.TRAINING)

    @property
    def rule(self) -> Rule:
        return self._rule or self.rebuild({})

    def reseed(self, seed: int) -> None:
        self.seed = seed
        if "rng" in vars(self):  # in place, because compiled code may hold the generator's address
            self.rng.bit_generator.state = create_generator(seed, Stream.TRAINING).bit_generator.state

    def create_observation_codec(self, has_masks: bool) -> RowCodec:
        codec = create_codec(self.observation_adapter.policy_space)
        return MaskedRowCodec(codec, self.action_codec.space) if has_masks else codec

    def get_compiled_backend(self) -> CompiledBackend:
        """The compiled backend of the current policy. Raises `NotCompilableError` if it has none."""
        policy, backend = self.model.get_eager_policy(), self._compiled_backend
        if backend is None or policy is not self._compiled_policy or not backend.is_current():
            self._compiled_backend = self._compiled_policy = None
            _check_spaces(policy, "policy", self.observation_codec.space, self.action_codec.space)
            backend = self._compiled_backend = self.model.create_compiled_backend(self.observation_codec)
            self._compiled_policy = policy
        return backend

    def can_compile_policy(self) -> bool:
        try:
            self.get_compiled_backend()
        except NotCompilableError:
            return False
        return True

    def check_env_spaces(self, env: VecEnv) -> None:
        _check_spaces(env, "env", self.observation_adapter.env_space, self.action_adapter.env_space)

    def prepare_rule(self, keep_episodes: bool) -> None:
        """Make the rule match the model at the start of `learn`."""
        self.rollout_count, self._diagnostic_values = 0, {}
        self.set_diagnostics(False)
        if self.model.uses_action_masks != isinstance(self.observation_codec, MaskedRowCodec):
            self.observation_codec = self.create_observation_codec(self.model.uses_action_masks)
            self._compiled_backend, keep_episodes = None, False
        if self._rule is not None and keep_episodes:
            self.refresh_rule()
        else:
            self.rebuild(self.get_state(episodic=False))

    def refresh_rule(self) -> bool:
        """Apply external changes of the model to the rule. Returns whether the rule was rebuilt."""
        if not (
            self._snapshot.is_current(self.model) and self._backend.is_current() and self.rule.is_current()
        ):
            self.rebuild(self.get_state(episodic=True))
            return True
        if not self.torch_reasons:
            cast(CompiledBackend, self._backend).share_optimizer()
        return False

    def rebuild(self, state: State) -> Rule:
        """Create a rule for the model's current settings, and give it `state`."""
        model = self.model
        backend, torch_reasons = self.select_backend()
        rng_state = self.rng.bit_generator.state if state else None
        rule = model.create_rule(
            ApproximatorFactory(backend, model.n_envs, self.observation_codec, self.action_codec, self.rng)
        )
        if rng_state is not None:
            self.rng.bit_generator.state = rng_state  # `state` replaces whatever the constructor sampled
            rule.set_state(state)
        if self._rule is not None:
            rule.updates, rule.rollouts = self._rule.updates, self._rule.rollouts
        self._rule, self._backend, self.torch_reasons = rule, backend, torch_reasons
        self._snapshot = SettingsSnapshot(model)
        self._attach_diagnostics()
        self.apply_schedules()
        return rule

    def select_backend(self) -> tuple[PolicyBackend, tuple[str, ...]]:
        reasons: tuple[str, ...] = ()
        try:
            backend = self.get_compiled_backend()
        except NotCompilableError as error:
            reasons += error.reasons
        try:
            self.model.check_compiled_optimizer()
        except NotCompilableError as error:
            reasons += error.reasons
        return (self.model.create_torch_backend(self.observation_codec) if reasons else backend), reasons

    def apply_schedules(self) -> None:
        self.hyperparameters = self.model.evaluate_schedules()
        self.rule.set_hyperparameters(self.hyperparameters)
        if isinstance(self.rule.diagnostics, Diagnostics):
            self.rule.diagnostics.learning_rate = self.hyperparameters["learning_rate"]
        # Callbacks read the learning rate from it. `vars` avoids creating LinearPolicy's lazy optimizer.
        if optimizer := vars(self.model.get_eager_policy()).get("optimizer"):
            update_learning_rate(optimizer, self.hyperparameters["learning_rate"])

    def set_diagnostics(self, is_enabled: bool) -> None:
        if is_enabled != self._has_diagnostics:
            self._has_diagnostics = is_enabled
            self._attach_diagnostics()
            self.apply_schedules()

    def _attach_diagnostics(self) -> None:
        rule, self._diagnostics_reader = self.rule, None
        rule.diagnostics = (
            Diagnostics(rule.actor, self.observation_codec) if self._has_diagnostics else NO_DIAGNOSTICS
        )

    def read_diagnostics(self) -> dict[str, float]:
        """The latest value of each diagnostic in this `learn` call."""
        if self._rule is None or not isinstance(diagnostics := self._rule.diagnostics, Diagnostics):
            return {}
        self._diagnostics_reader = self._diagnostics_reader or self._create_diagnostics_reader()
        if self.active_program is not None:
            self.active_program.pull()
        self._diagnostic_values |= self._diagnostics_reader.read_values(diagnostics)
        if self.active_program is not None:
            self.active_program.push()
        return dict(self._diagnostic_values)

    def _create_diagnostics_reader(self) -> DiagnosticsReader:
        model, codec = self.model, self.observation_codec
        backend = model.create_torch_backend(codec) if self.torch_reasons else self._backend
        rng = create_generator(self.seed, Stream.DIAGNOSTICS)
        factory = ApproximatorFactory(backend, model.n_envs, codec, self.action_codec, rng)
        return DiagnosticsReader(factory, model.get_eager_policy() if self.torch_reasons else None)

    def get_state(self, episodic: bool) -> State:
        if self.active_program is not None:
            self.active_program.pull()
        return {} if self._rule is None else self._rule.get_state(episodic)

    def collect_counts(self) -> int:
        """Zero the rule's counters. Adds its rollouts to `rollout_count`, and returns its updates."""
        rule = self.rule
        self.rollout_count += rule.rollouts
        update_count, rule.updates, rule.rollouts = rule.updates, 0, 0
        return update_count


class SettingsSnapshot:
    """The scalar and callable settings of a model, and its optimizer, when a rule was built."""

    def __init__(self, model: TrainableModel) -> None:
        self._attributes = {name: value for name, value in vars(model).items() if name[0] != "_"}
        self._policy_attributes = vars(model.get_eager_policy())
        self._optimizer = self._policy_attributes.get("optimizer")
        self._read_settings: Callable[[dict[str, Any]], Any] | None = None
        self._settings = None

    def is_current(self, model: TrainableModel) -> bool:
        if self._read_settings is None:  # deferred, because most rules are never checked
            names = [
                name
                for name, value in self._attributes.items()
                if (isinstance(value, _SCALAR_TYPES) or callable(value)) and model.is_setting(name)
            ]
            self._read_settings = operator.itemgetter(*names)
            self._settings = self._read_settings(self._attributes)
        has_same_optimizer = self._policy_attributes.get("optimizer") is self._optimizer
        return has_same_optimizer and self._read_settings(vars(model)) == self._settings


def _check_spaces(
    owner: BasePolicy | VecEnv, owner_name: str, observation_space: spaces.Space, action_space: spaces.Space
) -> None:
    for name, expected in (("observation_space", observation_space), ("action_space", action_space)):
        if (space := getattr(owner, name)) is not expected and space != expected:
            raise ValueError(f"The {owner_name}'s {name} must be the model's, {expected}, not {space}")
