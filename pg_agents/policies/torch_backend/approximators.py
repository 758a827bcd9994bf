"""The `Actor` and `Critic` protocols for any `ActorCriticPolicy`, by autograd."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from pg_agents.policies.action_values import GreedyPolicy
from pg_agents.policies.compiled.distributions import create_distribution
from pg_agents.policies.roles import ROLES, Role, UpdateConfig, get_role_parameters, unwrap_policy
from pg_agents.policies.row_codecs import RowCodec, create_codec
from pg_agents.policies.state import State, Stateful, load_array, select_prefix
from pg_agents.policies.torch_backend.contexts import seed_sampling
from pg_agents.policies.torch_backend.evaluator import PolicyEvaluator
from pg_agents.policies.torch_backend.exploration import ForwardSampler
from pg_agents.policies.torch_backend.gradients import (
    ActorTerm,
    CriticTerm,
    GradientAccumulator,
    Gradients,
    add_scaled,
    step_optimizer,
)
from pg_agents.policies.torch_backend.minibatch import MinibatchPass
from pg_agents.policies.torch_backend.output_cache import OutputCache


class TorchPolicy:
    """Creates a policy's actor and critic, and holds what they share."""

    def __init__(self, policy: ActorCriticPolicy, observation_codec: RowCodec) -> None:
        self.policy = unwrap_policy(policy)
        self.evaluator = PolicyEvaluator(self.policy, observation_codec)
        self.cache = OutputCache(observation_codec, self.evaluator.compute_outputs)
        self.gradients = GradientAccumulator(self.evaluator)
        self.minibatch: MinibatchPass | None = None  # the actor's latest
        self.learning_rates: dict[Role, float] = dict.fromkeys(ROLES, 0.0)

    def actor(self, config: UpdateConfig | None) -> TorchActor:
        """With no `config`, the actor is only used to act."""
        return TorchActor(self, config or UpdateConfig(every_step=False))

    def critic(self, config: UpdateConfig) -> TorchCritic:
        self.evaluator.has_critic = True
        return TorchCritic(self, config)

    def get_trainable_parameters(self, role: Role) -> dict[str, nn.Parameter]:
        if isinstance(self.policy, GreedyPolicy):  # its only parameters are action values
            return self.gradients.parameters if role == "critic" else {}
        parameters = get_role_parameters(self.policy, role)
        return {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}

    def is_current(self) -> bool:
        """Whether the policy still has the device and the trainable parameters that it had."""
        trainable_ids = [id(parameter) for parameter in self.policy.parameters() if parameter.requires_grad]
        expected_ids = [id(parameter) for parameter in self.gradients.parameters.values()]
        return self.policy.device == self.evaluator.device and trainable_ids == expected_ids


class TorchApproximator(Stateful):
    """What the actor and the critic have in common. `policies/protocols.py` documents the methods."""

    def __init__(self, shared: TorchPolicy, role: Role, config: UpdateConfig) -> None:
        self._shared = shared
        self._role = role
        self._evaluator, self._cache, self._gradients = shared.evaluator, shared.cache, shared.gradients
        self._observation_codec = shared.evaluator.observation_codec
        self._parameters = shared.get_trainable_parameters(role)
        self._max_grad_norm = config.max_grad_norm
        self._gradient_scale = 1.0
        self._traces: list[Gradients] = [{} for _ in range(config.n_traces)]

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        self._cache.prefetch(self._role, observations[:count])

    def invalidate_cache(self) -> None:
        self._cache.invalidate()

    def set_learning_rate(self, learning_rate: float) -> None:
        self._shared.learning_rates[self._role] = learning_rate

    def ascend_trace(self, env: int, error: float) -> None:
        self._gradients.add_gradients(float(error), self._traces[env])

    def clear_trace(self, env: int) -> None:
        self._traces[env] = {}

    def apply(self) -> None:
        gradients = self._gradients.pop_total(self._parameters)
        scale, self._gradient_scale = self._gradient_scale, 1.0
        if not gradients:
            return
        if self._max_grad_norm is not None:  # as in torch's clip_grad_norm_
            scale *= min(1.0, self._max_grad_norm / (abs(scale) * _compute_norm(gradients) + 1e-6))
        optimizer, rates = self._shared.policy.optimizer, self._shared.learning_rates
        loss_gradients: dict[torch.Tensor, torch.Tensor] = {
            self._parameters[name]: -scale * part for name, part in gradients.items()
        }
        step_optimizer(optimizer, loss_gradients, rates[self._role])
        update_learning_rate(optimizer, rates["actor"])  # the rate that callbacks read
        self._on_parameters_changed()

    def compute_squared_gradient_norm(self) -> float:
        return _compute_norm(self._gradients.get_total(self._parameters)) ** 2

    def scale_gradient(self, factor: float) -> None:
        self._gradient_scale *= float(factor)

    def clear_gradient(self) -> None:
        self._gradients.pop_total(self._parameters)

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self._parameters.values())

    def read_parameters(self, out: np.ndarray) -> None:
        self._flatten(dict(self._parameters), out)

    @torch.no_grad()
    def write_parameters(self, parameters: np.ndarray) -> None:
        self._gradients.flush()
        for name, part in self._unflatten(parameters).items():
            self._parameters[name].copy_(part)
        self._on_parameters_changed()

    def pop_gradient(self, out: np.ndarray) -> None:
        self._flatten(self._gradients.pop_total(self._parameters), out)

    def accumulate_flat_gradient(self, gradient: np.ndarray) -> None:
        self._gradients.add_gradients(1, self._unflatten(gradient))

    def get_state(self, episodic: bool) -> State:
        vectors = {f"trace/{env}": trace for env, trace in enumerate(self._traces) if episodic}
        vectors["gradient"] = self._gradients.peek_total(self._parameters)
        return {
            f"{prefix}/{name}": part.numpy(force=True).copy()
            for prefix, vector in vectors.items()
            for name, part in vector.items()
        }

    def set_state(self, state: State) -> None:
        self.clear_gradient()
        self._gradients.add_gradients(1, self._load_gradients(state, "gradient/"))
        self._traces = [self._load_gradients(state, f"trace/{env}/") for env in range(len(self._traces))]

    def _load_gradients(self, state: State, prefix: str) -> Gradients:
        arrays = select_prefix(state, prefix)
        return {
            name: parameter.new_tensor(load_array(np.zeros(parameter.shape), arrays, name))
            for name, parameter in self._gradients.parameters.items()
            if name in arrays
        }

    def _on_parameters_changed(self) -> None:
        self._cache.reset()
        if self._shared.minibatch is not None:
            self._shared.minibatch.is_current = False
        self.invalidate_cache()

    def _get_output(self, observation: np.ndarray) -> np.ndarray:
        self._observation_codec.check_bounds(observation, "state")
        return self._cache.get_output(self._role, observation)

    def _flatten(self, tensors: Gradients, out: np.ndarray) -> None:
        offset = 0
        for name, parameter in self._parameters.items():
            end = offset + parameter.numel()
            out[offset:end] = tensors[name].numpy(force=True).ravel() if name in tensors else 0
            offset = end

    def _unflatten(self, vector: np.ndarray) -> Gradients:
        tensors, offset = {}, 0
        for name, parameter in self._parameters.items():
            end = offset + parameter.numel()
            tensors[name] = parameter.new_tensor(vector[offset:end]).view_as(parameter)
            offset = end
        return tensors


class TorchActor(TorchApproximator):
    """The policy π(a|s, θ)."""

    def __init__(self, shared: TorchPolicy, config: UpdateConfig) -> None:
        super().__init__(shared, "actor", config)
        self._action_codec = create_codec(shared.policy.action_space)
        # The compiled modes' distribution, so that a seed gives the same actions in every mode.
        self._distribution = create_distribution(shared.policy.action_space)
        self._forward_sampler = ForwardSampler(shared.evaluator, shared.cache, config.noise_count)
        self.entropy_weight = config.ent_coef
        self._reference: Distribution | None = None

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        if self._evaluator.needs_forward_to_sample:
            self._forward_sampler.prefetch(observations[:count])
        else:
            super().prefetch_outputs(observations, count)

    def invalidate_cache(self) -> None:
        super().invalidate_cache()
        self._forward_sampler.invalidate()

    def sample(self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        if self._evaluator.needs_forward_to_sample:
            with seed_sampling(self._shared.policy, rng):
                self._choose_action(observation, action, deterministic=False)
        else:
            self._distribution.sample(self._get_output(observation), action, rng)

    def predict_action(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator, deterministic: bool
    ) -> None:
        if deterministic:
            self._choose_action(observation, action, deterministic=True)
        else:
            self.sample(observation, action, rng)

    def set_epsilon(self, epsilon: float) -> None:
        self.invalidate_cache()  # the policy itself holds the value

    def reset_noise(self, rng: np.random.Generator) -> None:
        self._forward_sampler.reset_noise(rng)

    def explore(
        self, env: int, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> float:
        if self._evaluator.needs_forward_to_sample:
            row = self._observation_codec.copy_checked(observation, "state")
            action[:], log_prob = self._forward_sampler.sample(env, row, rng)
            return log_prob
        parameters = self._get_output(observation)
        self._distribution.sample(parameters, action, rng)
        return self._distribution.compute_sample_log_prob(parameters, action)

    def get_weights(self) -> np.ndarray:
        return nn.utils.parameters_to_vector(self._parameters.values()).numpy(force=True)

    def set_weights(self, weights: np.ndarray) -> None:
        self.write_parameters(weights)

    def act_with(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        action: np.ndarray,
        rng: np.random.Generator,
        greedy: bool,
    ) -> None:
        own_data = {name: parameter.data for name, parameter in self._parameters.items()}
        try:
            self._replace_data(self._unflatten(weights))
            self.predict_action(observation, action, rng, greedy)
        finally:
            self._replace_data(own_data)

    def ascend(self, observation: np.ndarray, action: np.ndarray, advantage: float, discount: float) -> None:
        term = self._create_term(observation, action, discount * advantage, discount * self.entropy_weight)
        self._gradients.add_actor_term(term)

    def expectation(self, observation: np.ndarray, values: np.ndarray) -> float:
        return float(self._get_output(observation) @ values)

    def ascend_expectation(self, observation: np.ndarray, values: np.ndarray, discount: float) -> None:
        # ∇π = π ∇ln π. The entropy bonus is divided equally among the actions' terms.
        for action, weight in enumerate(self._get_output(observation) * values):
            self.ascend(observation, np.array([action]), weight * len(values), discount / len(values))

    def trace(
        self, env: int, decay: float, observation: np.ndarray, action: np.ndarray, discount: float
    ) -> None:
        term = self._create_term(observation, action, discount, 0.0)
        self._traces[env] = add_scaled(
            self._gradients.differentiate_terms([term], []), decay, self._traces[env]
        )
        if self.entropy_weight:
            self.ascend(observation, action, 0.0, discount)

    def compute_log_probs(
        self, observations: np.ndarray, actions: np.ndarray, count: int, out: np.ndarray
    ) -> None:
        self._gradients.flush()  # which frees the previous minibatch's activations
        self._shared.minibatch = None
        self._shared.minibatch = MinibatchPass(
            self._evaluator,
            self._observation_codec.copy_checked(observations[:count], "state"),
            self._action_codec.copy_checked(actions[:count], "action"),
        )
        out[:count] = self._shared.minibatch.log_probs.numpy(force=True)

    def compute_mean_entropy(self) -> float:
        return self._get_minibatch().entropies.mean().item()

    @torch.enable_grad()
    def accumulate_gradient(self, weights: np.ndarray, entropy_weight: float) -> None:
        minibatch = self._get_minibatch()
        log_probs = minibatch.log_probs
        self._gradients.add_objective(log_probs @ log_probs.new_tensor(weights[: len(log_probs)]))
        if entropy_weight:
            self._gradients.add_objective(float(entropy_weight) * minibatch.entropies.sum())

    def accumulate_fisher_product(self, vector: np.ndarray, weights: np.ndarray) -> None:
        product = self._get_minibatch().multiply_by_fisher(self._unflatten(vector), weights, self._parameters)
        self._gradients.add_gradients(1, product)

    def store_distributions(self) -> None:
        self._reference = self._get_minibatch().detach_distribution()

    def compute_mean_kl(self) -> float:
        if self._reference is None:
            raise RuntimeError("compute_mean_kl needs a preceding call of store_distributions")
        return self._get_minibatch().compute_kls(self._reference).mean().item()

    def get_state(self, episodic: bool) -> State:
        noise = self._forward_sampler.noise
        return super().get_state(episodic) | ({"noise": noise.copy()} if episodic and noise.size else {})

    def set_state(self, state: State) -> None:
        super().set_state(state)
        load_array(self._forward_sampler.noise, state, "noise")

    def _get_minibatch(self) -> MinibatchPass:
        if self._shared.minibatch is None:
            raise RuntimeError("This method needs a preceding call of compute_log_probs")
        return self._shared.minibatch

    def _create_term(
        self, observation: np.ndarray, action: np.ndarray, log_prob_weight: float, entropy_weight: float
    ) -> ActorTerm:
        return ActorTerm(
            self._observation_codec.copy_checked(observation, "state"),
            self._action_codec.copy_checked(action, "action"),
            log_prob_weight,
            entropy_weight,
        )

    def _choose_action(self, observation: np.ndarray, action: np.ndarray, deterministic: bool) -> None:
        row = self._observation_codec.copy_checked(observation, "state")
        action[:] = self._evaluator.choose_actions(row[None], deterministic)[0].numpy(force=True).ravel()

    def _replace_data(self, tensors: dict[str, torch.Tensor]) -> None:
        for name, tensor in tensors.items():
            self._parameters[name].data = tensor


class TorchCritic(TorchApproximator):
    """The value v(s, w) or, with an output for each action, q(s, a, w)."""

    def __init__(self, shared: TorchPolicy, config: UpdateConfig) -> None:
        super().__init__(shared, "critic", config)
        # The batch of the last `compute_values`. Its values are None if that pass built no graph.
        self._batch_observations = self._observation_codec.allocate(0)
        self._batch_values: torch.Tensor | None = None

    def value(self, observation: np.ndarray) -> float:
        return self._get_output(observation).item(0)

    def action_values(self, observation: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._get_output(observation)

    def ascend(self, observation: np.ndarray, error: float) -> None:
        self._gradients.add_critic_term(self._create_term(observation, 0, error))

    def ascend_action(self, observation: np.ndarray, action: int, error: float) -> None:
        output_count = self._evaluator.critic_output_count
        if not 0 <= action < output_count:
            raise IndexError(f"action must be in {spaces.Discrete(output_count)}, not {action}")
        self._gradients.add_critic_term(self._create_term(observation, int(action), error))

    def trace(self, env: int, decay: float, observation: np.ndarray) -> None:
        term = self._create_term(observation, 0, 1.0)
        self._traces[env] = add_scaled(
            self._gradients.differentiate_terms([], [term]), decay, self._traces[env]
        )

    def compute_values(self, observations: np.ndarray, count: int, out: np.ndarray) -> None:
        evaluator, minibatch = self._evaluator, self._shared.minibatch
        if (
            minibatch is not None
            and minibatch.is_current
            and evaluator.has_scalar_critic
            and np.array_equal(minibatch.observations, observations[:count])
        ):
            values = self._batch_values = minibatch.values
        else:
            self._batch_observations = self._observation_codec.copy_checked(observations[:count], "state")
            # This pass is in eval mode, so its graph serves an update only if train mode is no different.
            with torch.set_grad_enabled(builds_graph := not evaluator.training_mode.has_effect):
                values = evaluator.compute_critic_outputs(self._batch_observations)
            self._batch_values = values if builds_graph else None
        out[:count] = values.numpy(force=True)[:, 0]

    @torch.enable_grad()
    def accumulate_gradient(self, weights: np.ndarray) -> None:
        if (values := self._batch_values) is None:
            with self._evaluator.training_mode:
                values = self._evaluator.compute_critic_outputs(self._batch_observations)
        self._gradients.add_objective(values[:, 0] @ values.new_tensor(weights[: len(values)]))

    def _create_term(self, observation: np.ndarray, output_index: int, weight: float) -> CriticTerm:
        return CriticTerm(self._observation_codec.copy_checked(observation, "state"), output_index, weight)


def _compute_norm(gradients: Gradients) -> float:
    return nn.utils.get_total_norm(gradients.values()).item()
