"""The base class of the black-box policy searches."""

from abc import abstractmethod
from typing import Any, ClassVar, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy

from pg_agents.algorithms.agent import Agent, Auto
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.population import PopulationEvaluator, Strategy
from pg_agents.engine.rule import Rule
from pg_agents.policies.roles import get_role_parameters
from pg_agents.policies.state import State, load_array
from pg_envs import checks

MAX_ARRAY_SIZE = 10**9  # of a generation's weights, and of its returns
_GRADIENT_SETTINGS = ("learning_rate", "value_learning_rate", "ent_coef", "max_grad_norm", "use_sde")
_DETERMINISTIC_LOG_STD = -20.0
_MAX_INFORMATIVE_RANGE = 1e3  # wider bounds do not indicate an observation's typical magnitude


class ArrayStrategy:
    """A strategy whose saved state is the attributes that `remembered` names."""

    remembered: ClassVar[tuple[str, ...]] = ()

    def get_state(self) -> State:
        return {name: np.array(getattr(self, name)) for name in self.remembered}

    def set_state(self, state: State) -> None:
        for name in self.remembered:
            setattr(self, name, load_array(np.array(getattr(self, name)), state, name)[()])


class SearchAgent(Agent):
    """Searches the actor's weights by whole episodes' returns. It also takes the arguments of `Agent`.

    `Discrete` actions are sampled. `Box` actions are the Gaussian's mean, unless `policy_kwargs` has
    `log_std_init`. `MlpPolicy` has one hidden layer of 8 units unless it has `net_arch`.

    Args:
        sigma: The standard deviation of the first perturbations, for observations from −1 to 1.
        population_size: The candidates in a generation.
        episodes_per_candidate: By default it adapts to the noise in the scores.
        gamma: The discount of a score.
    """

    logs_diagnostics = False

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        *,
        sigma: float | Auto = "auto",
        population_size: int | Auto = "auto",
        episodes_per_candidate: int | Auto = "auto",
        gamma: float = 1.0,
        **common: Any,
    ) -> None:
        if name := next((name for name in _GRADIENT_SETTINGS if name in common), None):
            raise ValueError(
                f"{type(self).__name__} takes no gradient, so {name}={common[name]!r} does not apply"
            )
        self.sigma: Any = sigma
        self.population_size: Any = population_size
        self.episodes_per_candidate = episodes_per_candidate
        super().__init__(policy, env, gamma=gamma, **common)

    @abstractmethod
    def _make_strategy(self, initial_weights: np.ndarray, rng: np.random.Generator) -> Strategy: ...

    @property
    def population(self) -> np.ndarray:
        """The current generation's weights, shaped (candidates, weights)."""
        return self._evaluator.candidates[:, : len(self._evaluator.units)].copy()

    @property
    def generation(self) -> int:
        """How many generations have been scored."""
        return self._evaluator.generation

    @property
    def _evaluator(self) -> PopulationEvaluator:
        return cast(PopulationEvaluator, self._learner.rule)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.sigma = checks.validate_positive("sigma", self.sigma)
        self.population_size = checks.validate_integer("population_size", self.population_size, 2, 10**6)
        if self.episodes_per_candidate != "auto":
            max_episodes = MAX_ARRAY_SIZE // self.population_size
            self.episodes_per_candidate = checks.validate_integer(
                "episodes_per_candidate", self.episodes_per_candidate, 1, max_episodes
            )

    def _get_policy_defaults(self) -> dict[str, Any]:
        defaults = {**super()._get_policy_defaults(), "log_std_init": _DETERMINISTIC_LOG_STD}
        return (
            defaults | {"net_arch": {"pi": [8], "vf": []}}
            if self.policy_class is ActorCriticPolicy
            else defaults
        )

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        actor = parts.fixed_actor()
        scales = self._compute_weight_scales()
        initial_weights = actor.get_weights()[: len(scales)].astype(np.float64)
        greedy = isinstance(self.action_space, spaces.Box) and "log_std_init" not in self.policy_kwargs
        checks.validate_integer(
            f"population_size, for {len(initial_weights):,} weights,",
            self.population_size,
            2,
            MAX_ARRAY_SIZE // len(initial_weights),
        )
        episodes = None if self.episodes_per_candidate == "auto" else self.episodes_per_candidate
        strategy = self._make_strategy(initial_weights / scales, parts.rng)
        return PopulationEvaluator(
            actor, strategy, scales, parts.n_envs, self.gamma, greedy, episodes, self.env
        )

    def _compute_weight_scales(self) -> np.ndarray:
        """Each searched weight's scale: 1, or for a weight on a bounded input, 2 / that input's range."""
        scales = {
            name: np.ones(parameter.shape)
            for name, parameter in get_role_parameters(self.policy, "actor").items()
            if parameter.requires_grad and name != "log_std"
        }
        space, input_scales = self.policy_observation_space, next(iter(scales.values()))
        is_unnormalized = self._vec_normalize_env is None or not self._vec_normalize_env.norm_obs
        if (
            is_unnormalized
            and isinstance(space, spaces.Box)
            and input_scales.ndim == 2
            and input_scales.shape[1:] == space.shape
        ):
            half_range = (space.high.astype(np.float64) - space.low) / 2
            input_scales /= np.where((half_range > 0) & (half_range < _MAX_INFORMATIVE_RANGE), half_range, 1)
        return np.concatenate([part.ravel() for part in scales.values()])
