"""The base class of the textbook agents and of users' own agents."""

import inspect
from typing import Any, ClassVar, Literal

import torch
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from pg_agents.algorithms.base import BaseAgent, EnvType, PolicyType, create_schedule
from pg_agents.algorithms.episode_length import has_finite_episodes
from pg_agents.algorithms.sb3_arguments import suggest_alternative
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.policies.linear import LinearPolicy
from pg_envs import checks

type Auto = Literal["auto"]
type Rate = float | Schedule | Auto


class Agent(BaseAgent):
    """An SB3 algorithm that trains with a `Rule`. A subclass stores its settings and implements `_make_rule`.

    A setting of `"auto"` takes the subclass's default for the type of policy.

    Args:
        policy: `"LinearPolicy"`, `"MlpPolicy"`, `"CnnPolicy"`, `"MultiInputPolicy"`, or a subclass of
            SB3's `ActorCriticPolicy`.
        env: An id, a Gymnasium env or an SB3 VecEnv.
        learning_rate: The actor's step size α: a number, or a function of the progress remaining.
        value_learning_rate: The critic's step size, in the same forms.
        gamma: The discount factor γ.
        discount_updates: Whether the actor's update at step t has the factor γ^t, as in the book.
            `"auto"` is true for `LinearPolicy` on an env whose episodes are known to end, and otherwise
            false, as in SB3.
        ent_coef: The weight of the entropy bonus at each step: a number or a schedule.
        max_grad_norm: The actor's and the critic's gradients are each clipped to this norm.
        use_sde: Use SB3's state-dependent exploration for `Box` actions, with new noise at every step.
    """

    logs_diagnostics = True
    linear_defaults: ClassVar[dict[str, Any]] = {}
    network_defaults: ClassVar[dict[str, Any]] = {}

    _chooses_discount = False  # whether `discount_updates` was resolved from "auto"

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = "auto",
        *,
        value_learning_rate: Rate = "auto",
        gamma: float = 0.99,
        discount_updates: bool | Auto = "auto",
        ent_coef: float | Schedule = 0.0,
        max_grad_norm: float | None = None,
        use_sde: bool = False,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: object,
    ) -> None:
        for name in unknown:
            valid_names = [*vars(self), *inspect.signature(Agent).parameters.keys() - {"unknown"}]
            raise TypeError(
                f"{type(self).__name__}() got an unexpected keyword argument {name!r}."
                + suggest_alternative(name, valid_names)
            )
        self.value_learning_rate = value_learning_rate
        self.gamma = gamma
        self.discount_updates = discount_updates
        self.ent_coef = ent_coef
        self.max_grad_norm = max_grad_norm
        super().__init__(
            policy,
            env,
            learning_rate,  # type: ignore[arg-type]
            use_sde=use_sde,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    @property
    def discount_updates(self) -> bool:
        """Whether the actor's update at step t has the factor γ^t."""
        return vars(self)["discount_updates"]

    @discount_updates.setter
    def discount_updates(self, value: bool | Auto) -> None:
        vars(self)["discount_updates"], self._chooses_discount = value, False

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. If `discount_updates` was `"auto"`, it is chosen again for the new env."""
        super().set_env(env, force_reset)
        if self._chooses_discount:
            self._choose_discount_updates()

    def _choose_discount_updates(self) -> None:
        is_linear = issubclass(self.policy_class, LinearPolicy)
        self.discount_updates = is_linear and self.env is not None and has_finite_episodes(self.env)
        self._chooses_discount = True

    def _validate_settings(self) -> None:
        is_linear = issubclass(self.policy_class, LinearPolicy)
        defaults = self.linear_defaults if is_linear else self.network_defaults
        for name, default in {"learning_rate": 0.0, "value_learning_rate": 0.0, **defaults}.items():
            if isinstance(value := getattr(self, name), str) and value == "auto":
                setattr(self, name, default)
        self.gamma = checks.validate_float("gamma", self.gamma, 0, 1)
        if self.discount_updates == "auto":
            self._choose_discount_updates()
        elif type(self.discount_updates) is not bool:
            self.discount_updates = checks.validate_bool("discount_updates", self.discount_updates)
        if not callable(self.ent_coef):
            self.ent_coef = checks.validate_float("ent_coef", self.ent_coef)
        if self.max_grad_norm is not None:
            self.max_grad_norm = checks.validate_positive("max_grad_norm", self.max_grad_norm)
        super()._validate_settings()

    def _get_policy_defaults(self) -> dict[str, Any]:
        return {"optimizer_class": torch.optim.SGD} if issubclass(self.policy_class, LinearPolicy) else {}

    def _get_learning_rate_settings(self) -> tuple[Any, ...]:
        return self.learning_rate, self.value_learning_rate

    def _setup_lr_schedule(self) -> None:
        super()._setup_lr_schedule()
        self.value_lr_schedule = create_schedule("value_learning_rate", self._scheduled[1])

    def _get_schedules(self) -> dict[str, float | Schedule]:
        schedules: dict[str, float | Schedule] = {
            "learning_rate": self.lr_schedule,
            "value_learning_rate": self.value_lr_schedule,
        }
        if callable(self.ent_coef):
            schedules["ent_coef"] = self.ent_coef
        return schedules

    def _configure_factory(self, factory: ApproximatorFactory) -> ApproximatorFactory:
        # An actor built with ent_coef=0 has no entropy term. A schedule overwrites the 1.
        factory.ent_coef = 1.0 if callable(self.ent_coef) else self.ent_coef
        factory.max_grad_norm = self.max_grad_norm
        return factory
