"""The compiled action-value networks of DQN, TD3 and SAC."""

import numpy as np

from pg_agents.policies.compiled.kernels import copy_elements
from pg_agents.policies.compiled.off_policy.networks import OnlineNetwork
from pg_agents.policies.state import Stateful
from pg_envs.compilable import ConstantInt, not_inlined


class CompiledDiscreteCritic(OnlineNetwork):
    """A `DiscreteCritic`."""

    def compute_action_values(self, observation: np.ndarray, out: np.ndarray) -> None:
        self.evaluate_observation(observation)
        copy_elements(out, self.network.outputs, 0, self.network.n_outputs)

    def compute_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        self.encode_observations(observations)
        self.run_forward(False)
        outputs, gradients = self.network.batch_outputs, self.network.batch_gradients
        for i in range(self.batch_size):
            out[i] = outputs[i, actions[i, 0]]
            for action in range(self.network.n_outputs):  # the derivative of out[i] by the outputs
                gradients[i, action] = action == actions[i, 0]

    def compute_target_values(self, observations: np.ndarray, out: np.ndarray) -> None:
        self.encode_observations(observations)
        self.run_forward(True)
        for i in range(self.batch_size):
            copy_elements(out[i], self.network.batch_outputs[i], 0, self.network.n_outputs)

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        gradients = self.network.batch_gradients
        for i in range(self.batch_size):
            for action in range(self.network.n_outputs):
                gradients[i, action] *= weights[i]
        self.run_backward()


class CompiledCriticEnsemble(Stateful):
    """A `CriticEnsemble`. A network's input is the encoded observation, followed by the action."""

    def __init__(self, members: list[OnlineNetwork], action_size: int) -> None:
        self.members = members
        self.count = len(members)
        self.action_size = ConstantInt(action_size)

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        pass

    def invalidate_cache(self) -> None:
        pass

    def compute_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        self.evaluate_members(observations, actions, out, False)

    def compute_target_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        self.evaluate_members(observations, actions, out, True)

    @not_inlined
    def evaluate_members(
        self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray, uses_target: bool
    ) -> None:
        for j in range(len(out)):
            member = self.members[j]
            inputs, outputs = member.network.batch_inputs, member.network.batch_outputs
            member.encode_observations(observations)
            for i in range(member.batch_size):
                for axis in range(self.action_size):
                    inputs[i, member.network.encoder.size + axis] = actions[i, axis]
            member.run_forward(uses_target)
            for i in range(member.batch_size):
                out[j, i] = outputs[i, 0]

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        for j in range(len(weights)):
            _set_output_gradients(self.members[j], weights[j])
            self.members[j].run_backward()

    def compute_action_gradients(self, weights: np.ndarray, out: np.ndarray) -> None:
        for j in range(len(weights)):
            member = self.members[j]
            _set_output_gradients(member, weights[j])
            member.network.compute_input_gradients(member.weights.values, member.batch_size)
            gradients, offset = member.network.batch_input_gradients, member.network.encoder.size
            for i in range(member.batch_size):
                for axis in range(self.action_size):
                    out[i, axis] = gradients[i, offset + axis] + (out[i, axis] if j else np.float32(0))

    def apply(self) -> None:
        for j in range(self.count):
            self.members[j].apply()

    def update_target(self, tau: float) -> None:
        for j in range(self.count):
            self.members[j].update_target(tau)

    def set_learning_rate(self, learning_rate: float) -> None:
        for member in self.members:
            member.set_learning_rate(learning_rate)


def _set_output_gradients(member: OnlineNetwork, weights: np.ndarray) -> None:
    gradients = member.network.batch_gradients
    for i in range(member.batch_size):
        gradients[i, 0] = weights[i]
