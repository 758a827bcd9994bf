"""Saving, loading and copying an agent, with the state that it needs to resume training."""

import inspect
import io
from abc import ABC
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr, save_to_zip_file
from stable_baselines3.common.type_aliases import GymEnv

from pg_agents.engine.model import TrainableModel
from pg_agents.engine.prediction import Predictor
from pg_agents.engine.sb3.archive import Archive, ModelPath, read_archive, write_archive
from pg_agents.engine.sb3.serialization import (
    UnavailableObject,
    UnavailableSchedule,
    allow_unavailable_schedules,
    contains_bytecode,
    tabulate_schedule,
)
from pg_agents.engine.training.divergence import DivergenceError, DivergenceGuard
from pg_agents.engine.training.learner import Learner
from pg_agents.policies.compiled.support import uses_plain_sgd
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.roles import unwrap_policy
from pg_agents.policies.state import State

# Rebuilt on loading and never saved, so that no file depends on this package's classes.
_RUNTIME_ATTRIBUTES = [
    "_chooses_device",
    "_chooses_discount",
    "_learner",
    "_predictor",
    "_recent",
    "_scheduled",
    "_space_adapters",
    "execution",
    "lr_schedule",
    "value_lr_schedule",
]
# Without these, the policy cannot be built.
_REQUIRED_ATTRIBUTES = ("policy_class", "policy_kwargs", "observation_space", "action_space")
# Hyperparameters that identify the type of a torch optimizer from its state dict.
_OPTIMIZER_TYPE_KEYS = {"alpha", "betas", "lr_decay", "nesterov", "rho"}


class PersistentAlgorithm(BaseAlgorithm):
    """An SB3 algorithm whose saved form includes its rule's state and its random generators."""

    # The attributes that may hold a function of the progress remaining.
    schedule_names: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "value_learning_rate",
        "ent_coef",
        "epsilon",
        "clip_range",
        "clip_range_vf",
    )

    _learner: Learner
    _predictor: Predictor

    def save(
        self, path: ModelPath, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save as SB3 does. If that fails, an existing file at `path` is left intact."""
        header, state = self._get_training_state()
        has_nan = any(np.isnan(array).any() for array in state.values())
        if has_nan or not DivergenceGuard(self.policy).snapshot_if_finite():
            raise DivergenceError("The weights are NaN or infinite, so the model was not saved.")
        attributes = self._get_saved_attributes(exclude or (), include or ())
        header["unavailable"] = {
            name: value.reason for name, value in attributes.items() if isinstance(value, UnavailableObject)
        }
        attributes |= dict.fromkeys(header["unavailable"])
        portable = self._make_functions_portable(attributes)
        variables = {name: recursive_getattr(self, name) for name in self._get_torch_save_params()[1]}
        content = io.BytesIO()
        save_to_zip_file(content, attributes | portable, self.get_parameters(), variables)
        write_archive(path, content, header, state, {name: attributes[name] for name in portable})

    @classmethod
    def load(
        cls,
        path: ModelPath,
        env: GymEnv | str | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load as SB3 does. That unpickles, so load only files that you trust.

        Bytecode that another Python version saved is never run. A function or class that was saved that way
        raises an error when it is needed, unless it is in `custom_objects`.

        Args:
            path: A zip that this class saved, or SB3's class of the same name.
            env: An id, a Gymnasium env or an SB3 VecEnv. Prediction needs none.
            device: As in the constructor.
            custom_objects: Replacements, by name, for saved attributes or for entries of `policy_kwargs`.
            print_system_info: Whether to print the library versions of the file and of this process.
            force_reset: Whether the next `learn` resets `env`, and so discards unfinished episodes.
            kwargs: Settings to change.
        """
        archive = read_archive(path)
        cls._validate_saved_class(path, archive.class_names)
        attributes = cls._restore_attributes(archive, dict(custom_objects or {}))
        with allow_unavailable_schedules():
            model = super().load(
                archive.content,
                cast(GymEnv, env),
                device,
                attributes,
                print_system_info,
                force_reset,
                **kwargs,
            )
            if archive.header is not None:
                restore_generators = kwargs.get("seed") is None
                model._set_training_state(archive.header, archive.learner_state, restore_generators)
        return model

    def get_parameters(self) -> dict[str, dict[str, Any]]:
        """As in SB3. The keys are the same whether or not `torch.compile` has wrapped the policy."""
        with self._use_eager_policy():
            return super().get_parameters()

    def set_parameters(
        self,
        load_path_or_dict: ModelPath | dict[str, Any],
        exact_match: bool = True,
        device: torch.device | str = "auto",
    ) -> None:
        """As in SB3, except that the state of an optimizer of another type, such as A2C's, is ignored."""
        source = load_path_or_dict
        parameters: dict[str, Any] = dict(
            source if isinstance(source, dict) else load_from_zip_file(source, False, device=device)[1]
        )
        state_dict_names = self._get_torch_save_params()[0]
        if "policy.optimizer" not in state_dict_names:
            parameters.pop("policy.optimizer", None)
        for name in parameters.keys() & state_dict_names:
            if groups := parameters[name].get("param_groups"):
                optimizer = recursive_getattr(self, name)
                if _OPTIMIZER_TYPE_KEYS & (groups[0].keys() ^ optimizer.defaults.keys()):
                    parameters[name] = optimizer.state_dict()
        with self._use_eager_policy():
            super().set_parameters(parameters, exact_match, device)

    def __getstate__(self) -> tuple[dict[str, Any], tuple[dict[str, Any], State]]:
        attributes = {
            name: value for name, value in vars(self).items() if name not in ("_learner", "_predictor")
        }
        return attributes, self._get_training_state()

    def __setstate__(self, pickled: tuple[dict[str, Any], tuple[dict[str, Any], State]]) -> None:
        attributes, (header, state) = pickled
        vars(self).update(attributes)
        self._learner = Learner(cast(TrainableModel, self), seed=0)
        self._predictor = Predictor(self._learner)
        with allow_unavailable_schedules():
            self._set_training_state(header, state)

    @contextmanager
    def _use_eager_policy(self) -> Iterator[None]:
        policy = self.policy
        self.policy = unwrap_policy(policy)
        try:
            yield
        finally:
            self.policy = policy

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"] if uses_plain_sgd(unwrap_policy(self.policy)) else [
            "policy",
            "policy.optimizer",
        ], []

    def _get_saved_attributes(self, exclude: Iterable[str], include: Iterable[str]) -> dict[str, Any]:
        vars(self)["ep_info_buffer"] = self.ep_info_buffer  # the property brings it up to date
        state_dict_names, variable_names = self._get_torch_save_params()
        excluded = {*exclude, *self._excluded_save_params()} - set(include)
        excluded |= {*_RUNTIME_ATTRIBUTES, "policy"}
        excluded |= {name.partition(".")[0] for name in state_dict_names + variable_names}
        attributes = {name: value for name, value in vars(self).items() if name not in excluded}
        aliases = {policy_class: alias for alias, policy_class in self.policy_aliases.items()}
        if self.policy_class.__module__.startswith("pg_agents."):
            attributes["policy_class"] = aliases.get(self.policy_class, self.policy_class)
        return attributes

    def _make_functions_portable(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Tables that any Python version can load, for the schedules and features that hold bytecode."""
        portable: dict[str, Any] = {
            name: tabulate_schedule(schedule)
            for name in self.schedule_names
            if callable(schedule := attributes.get(name)) and contains_bytecode(schedule)
        }
        policy = unwrap_policy(self.policy)
        if isinstance(policy, LinearPolicy) and contains_bytecode(attributes.get("policy_kwargs")):
            # For `Discrete` observations, the policy has already evaluated its feature functions to arrays.
            arguments = policy._get_constructor_parameters()
            tables = {
                name: arguments[name]
                for name in ("features", "value_features")
                if isinstance(arguments[name], np.ndarray) and name in self.policy_kwargs
            }
            if tables:
                portable["policy_kwargs"] = self.policy_kwargs | tables
        return portable

    @classmethod
    def _restore_attributes(cls, archive: Archive, custom_objects: dict[str, Any]) -> dict[str, Any]:
        attributes = archive.load_attributes(custom_objects)
        for name in _REQUIRED_ATTRIBUTES:
            if isinstance(value := attributes.get(name), UnavailableObject):
                value.raise_error()
        policy_kwargs = attributes.get("policy_kwargs", {})
        for name in policy_kwargs:
            if name in custom_objects and name not in attributes:
                policy_kwargs[name] = custom_objects[name]
            if isinstance(value := policy_kwargs[name], UnavailableObject):
                value.raise_error()
        for name in (*cls.schedule_names, "lr_schedule", "exploration_schedule"):
            if isinstance(value := attributes.get(name), UnavailableObject):
                attributes[name] = UnavailableSchedule(name, value.reason)
        if isinstance(attributes.get("env"), UnavailableObject):
            attributes["env"] = None
        return attributes

    @classmethod
    def _validate_saved_class(cls, path: ModelPath, saved_names: list[str]) -> None:
        if not saved_names:
            raise ValueError(
                f"{path} was not saved by pg-agents or by one of SB3's algorithms. "
                "To load only its weights, use set_parameters."
            )
        if cls.__name__ not in saved_names and saved_names[0] not in cls._get_class_names():
            raise ValueError(
                f"{path} holds a {saved_names[0]}, not a {cls.__name__}. "
                "To load only its weights, use set_parameters."
            )

    @classmethod
    def _get_class_names(cls) -> list[str]:
        """The names of this class and of the concrete agents that it extends."""
        return [
            base.__name__
            for base in cls.__mro__
            if not inspect.isabstract(base) and base not in (ABC, object)
        ]

    def _get_training_state(self) -> tuple[dict[str, Any], State]:
        """The archive's header, and the rule's state."""
        lasting = self._learner.get_state(episodic=False)
        state = lasting if self._last_obs is None else self._learner.get_state(episodic=True)
        header = {
            "classes": self._get_class_names(),
            "training_stream": self._learner.rng.bit_generator.state,
            "prediction_stream": self._predictor.rng.bit_generator.state,
            "episodic": sorted(state.keys() - lasting.keys()),
        }
        return header, state

    def _set_training_state(
        self, header: dict[str, Any], state: State, restore_generators: bool = True
    ) -> None:
        if self._last_obs is None:
            state = {name: array for name, array in state.items() if name not in header["episodic"]}
        self._learner.rebuild(state)
        if restore_generators:
            self._learner.rng.bit_generator.state = header["training_stream"]
            self._predictor.rng.bit_generator.state = header["prediction_stream"]
