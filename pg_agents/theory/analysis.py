"""The exact values, visitation, gradient and Fisher matrix of one policy on a finite MDP."""

from functools import cached_property

import numpy as np

from pg_agents.theory.arguments import EnvLike, ModelLike, resolve_mdp, validate_objective
from pg_agents.theory.exact.finite_horizon import FiniteHorizonEvaluation
from pg_agents.theory.exact.infinite_horizon import InfiniteHorizonEvaluation
from pg_agents.theory.exact.process import DiscountedMDP
from pg_agents.theory.exact.solvers import IllConditionedError
from pg_agents.theory.memory import validate_matrix_size
from pg_agents.theory.policies.models import get_policy, is_table, snapshot_policy
from pg_agents.theory.policies.softmax import Softmax, subtract_expectation
from pg_envs.finite import FiniteMDP


def analyze(
    model: ModelLike, env: EnvLike | FiniteMDP, gamma: float = 1.0, horizon: int | None = None
) -> Analysis:
    """Compute the exact values and gradient of a policy on a finite MDP.

    Args:
        model: One of our agents, an SB3 model or policy, or (observations, actions) probabilities.
        env: An environment or its id. Its own time limit is ignored.
        gamma: The discount.
        horizon: The maximum number of steps in an episode.
    """
    gamma, horizon = validate_objective(gamma, horizon)
    mdp = resolve_mdp(env)
    policy = snapshot_policy(model, mdp.policy_shape, mdp.action_masks)
    analysis = Analysis(DiscountedMDP(mdp, gamma), policy, horizon, _get_parameter_shapes(model))
    if np.isnan(analysis.value):
        raise ValueError(
            "With gamma=1.0 this policy's return has no expectation: it may never terminate, and then "
            "both gains and loses without end. Lower gamma, or give a horizon."
        )
    return analysis


class Analysis:
    """The results for a snapshot of a policy. Each property is computed on first access.

    Attributes:
        probabilities: π(a|o), of shape (observations, actions).
        value: J, the expected discounted return from the start.
    """

    def __init__(
        self,
        process: DiscountedMDP,
        policy: Softmax | np.ndarray,
        horizon: int | None,
        shapes: dict[str, tuple[int, ...]] | None = None,
    ) -> None:
        self.process = process
        self.horizon = horizon
        self._policy = policy
        self._shapes = shapes or {}
        self.probabilities = policy.probabilities if isinstance(policy, Softmax) else policy
        self.evaluation: InfiniteHorizonEvaluation | FiniteHorizonEvaluation = (
            InfiniteHorizonEvaluation(process, self.probabilities)
            if horizon is None
            else FiniteHorizonEvaluation(process, self.probabilities, horizon)
        )
        self.value = compute_start_value(process.mdp, self.state_values)

    def __repr__(self) -> str:
        return f"Analysis(value={self.value:.10g}, gamma={self.process.gamma}, horizon={self.horizon})"

    @property
    def state_values(self) -> np.ndarray:
        """v(s), of shape (states,). With a horizon, at the first step."""
        return self.evaluation.state_values

    @property
    def action_values(self) -> np.ndarray:
        """q(s,a), of shape (states, actions). With a horizon, at the first step."""
        return self.evaluation.action_values

    @property
    def visitation(self) -> np.ndarray:
        """d(s) = Σ_t γ^t Pr(S_t = s), not normalised. It is 0 in terminal states."""
        return self.evaluation.visitation

    @property
    def on_policy_distribution(self) -> np.ndarray:
        """μ(s): d normalised."""
        return self.evaluation.on_policy_distribution

    @cached_property
    def stationary_distribution(self) -> np.ndarray:
        """The long-run state frequencies, with a reset on termination. γ and the horizon do not affect it."""
        return InfiniteHorizonEvaluation(
            DiscountedMDP(self.process.mdp, 1.0), self.probabilities
        ).on_policy_distribution

    @cached_property
    def gradient(self) -> dict[str, np.ndarray]:
        """∇J by parameter name; 0 for a critic's. A table counts as a softmax over "theta" = ln π."""
        return self._unflatten(self.flat_gradient)

    @cached_property
    def natural_gradient(self) -> dict[str, np.ndarray]:
        """F⁺∇J by parameter name. F is singular for a softmax, so this is the minimum-norm solution."""
        return self._unflatten(self.flat_natural_gradient)

    @cached_property
    def fisher(self) -> np.ndarray:
        """F = Σ_s d(s) Σ_a π ∇ln π ∇ln πᵀ, over the actor's parameters in the order of `flat_gradient`."""
        validate_matrix_size("The Fisher matrix", self.policy.parameters.size, self.policy.parameters.size)
        return self.policy.compute_fisher(self._observation_visits)

    @cached_property
    def flat_gradient(self) -> np.ndarray:
        """∇J = Σ_s d(s) Σ_a ∇π(a|s) q(s,a), as one vector over the actor's parameters."""
        return self.policy.backpropagate(self.probabilities * self._visited_advantages)

    @cached_property
    def flat_natural_gradient(self) -> np.ndarray:
        """The natural gradient as one vector."""
        policy, visits = self.policy, self._observation_visits[:, None]
        advantages = self._visited_advantages / np.where(visits > 0, visits, np.inf)
        return policy.compute_natural_gradient(self._observation_visits, advantages)

    @property
    def policy(self) -> Softmax:
        """The differentiable snapshot of the policy."""
        if not isinstance(self._policy, Softmax):
            raise ValueError("model has no policy gradient: it acts greedily or ε-greedily on action values")
        return self._policy

    @cached_property
    def _visited_advantages(self) -> np.ndarray:
        """Σ d(s) (q(s,a) − v(s)) over the states that share each observation."""
        is_possible = self.probabilities[self.process.mdp.observations] > 0
        terms = np.where(is_possible, self.evaluation.visited_action_values, 0)
        if not (np.isfinite(self.value) and np.isfinite(terms).all()):
            raise _create_nontermination_error("gradient")
        return subtract_expectation(self.process.sum_by_observation(terms), self.probabilities)

    @cached_property
    def _observation_visits(self) -> np.ndarray:
        if not np.isfinite(self.visitation).all():
            raise _create_nontermination_error("Fisher matrix")
        return self.process.sum_by_observation(self.visitation)

    def _unflatten(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {name: np.zeros(shape) for name, shape in self._shapes.items()} | self.policy.unflatten(vector)


def compute_start_value(mdp: FiniteMDP, state_values: np.ndarray) -> float:
    """Average over the initial states, ignoring infinite values of the other states."""
    starts = mdp.start > 0
    with np.errstate(invalid="ignore"):
        return float(mdp.start[starts] @ state_values[starts])


def compute_policy_value(process: DiscountedMDP, probabilities: np.ndarray, horizon: int | None) -> float:
    """Return J, or NaN if it is undefined or cannot be computed in float64."""
    try:
        return Analysis(process, probabilities, horizon).value
    except IllConditionedError:
        return np.nan


def _get_parameter_shapes(model: ModelLike) -> dict[str, tuple[int, ...]]:
    if is_table(model):
        return {}
    return {name: tuple(tensor.shape) for name, tensor in get_policy(model).named_parameters()}


def _create_nontermination_error(quantity: str) -> ValueError:
    return ValueError(
        f"With gamma=1.0 this policy has no finite {quantity}, as it may never terminate. "
        "Lower gamma, or give a horizon."
    )
