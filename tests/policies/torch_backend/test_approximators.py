"""The torch actor and critic, against SB3's policies and finite differences."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticCnnPolicy, ActorCriticPolicy

from pg_agents import LinearPolicy
from pg_agents.policies.action_masks import MaskedRowCodec
from pg_agents.policies.action_values import ActionValueLinearPolicy
from pg_agents.policies.roles import UpdateConfig, get_role_parameters
from pg_agents.policies.row_codecs import create_codec
from pg_agents.policies.torch_backend.approximators import TorchPolicy

COUNT = 6
VECTOR = spaces.Box(-1, 1, (3,))
ACTION_SETTINGS = {
    "discrete": (spaces.Discrete(3), {}),
    "multi_discrete": (spaces.MultiDiscrete([2, 3]), {}),
    "multi_binary": (spaces.MultiBinary(2), {}),
    "box": (spaces.Box(-1, 1, (2,)), {}),
    "sde": (spaces.Box(-1, 1, (2,)), {"use_sde": True, "log_std_init": -1}),
    "squashed_sde": (spaces.Box(-1, 1, (2,)), {"use_sde": True, "log_std_init": -1, "squash_output": True}),
}


def create_approximators(policy):
    shared = TorchPolicy(policy, create_codec(policy.observation_space))
    config = UpdateConfig(every_step=False, n_traces=1, batch_size=COUNT, noise_count=COUNT)
    return shared.actor(config), shared.critic(config)


def create_policy(name, policy_class=ActorCriticPolicy, observation_space=VECTOR):
    torch.manual_seed(0)
    action_space, settings = ACTION_SETTINGS[name]
    return policy_class(
        observation_space, action_space, lambda _: 0.1, net_arch=[5], ortho_init=False, **settings
    )


def sample_rows(space):
    space.seed(0)
    codec = create_codec(space)
    return codec.encode([space.sample() for _ in range(COUNT)]).astype(codec.dtype)


def pop_gradient(approximator):
    gradient = np.zeros(approximator.count_parameters(), np.float32)
    approximator.pop_gradient(gradient)
    return gradient


def evaluate_with_sb3(policy, observations, actions):
    observations = torch.tensor(observations).reshape(-1, *policy.observation_space.shape)
    return policy.evaluate_actions(
        observations, torch.tensor(actions).reshape(-1, *policy.action_space.shape)
    )


def test_shared_cnn_gradient_matches_backward_with_one_pass():
    policy = create_policy("discrete", ActorCriticCnnPolicy, spaces.Box(0, 255, (1, 36, 36), np.uint8))
    observations, actions = sample_rows(policy.observation_space), sample_rows(policy.action_space)
    actor_weights, critic_weights = np.random.default_rng(0).normal(size=(2, COUNT)).astype(np.float32)
    values, log_probs, entropies = evaluate_with_sb3(policy, observations, actions)
    objective = log_probs @ torch.tensor(actor_weights) + values[:, 0] @ torch.tensor(critic_weights)
    (objective + 0.3 * entropies.sum()).backward()

    actor, critic = create_approximators(policy)
    passes = []
    policy.features_extractor.register_forward_hook(lambda *_: passes.append("forward"))
    policy.features_extractor.linear.register_full_backward_hook(lambda *_: passes.append("backward"))
    actual_log_probs, actual_values = np.zeros((2, COUNT), np.float32)
    actor.compute_log_probs(observations, actions, COUNT, actual_log_probs)
    critic.compute_values(observations, COUNT, actual_values)
    observations[:] = 0  # a rule may reuse its buffer before the update
    actor.accumulate_gradient(actor_weights, 0.3)
    critic.accumulate_gradient(critic_weights)

    np.testing.assert_allclose(actual_log_probs, log_probs.detach())
    np.testing.assert_allclose(actual_values, values.detach()[:, 0])
    assert actor.compute_mean_entropy() == pytest.approx(entropies.mean().item())
    for role, approximator in (("actor", actor), ("critic", critic)):
        expected = torch.cat([each.grad.flatten() for each in get_role_parameters(policy, role).values()])
        assert approximator.compute_squared_gradient_norm() == pytest.approx(float(expected @ expected), 1e-4)
        np.testing.assert_allclose(pop_gradient(approximator), expected, atol=1e-6)
    assert passes == ["forward", "backward"]


@pytest.mark.parametrize("name", ["discrete", "multi_discrete", "multi_binary", "box"])
def test_fisher_product_matches_curvature_of_kl(name):
    policy = create_policy(name).double()
    policy.features_extractor.register_forward_hook(lambda module, inputs, output: output.double())
    actor, _ = create_approximators(policy)
    observations, actions = sample_rows(VECTOR), sample_rows(policy.action_space)
    log_probs, start = np.zeros(COUNT), actor.get_weights()
    direction = np.random.default_rng(0).normal(size=len(start))
    if name == "multi_binary":
        actions = actions.astype(np.float64)
    actor.compute_log_probs(observations, actions, COUNT, log_probs)
    actor.store_distributions()
    actor.accumulate_fisher_product(direction, np.full(COUNT, 1 / COUNT))
    curvature = direction @ pop_gradient(actor)
    actor.write_parameters(start + 1e-4 * direction)
    actor.compute_log_probs(observations, actions, COUNT, log_probs)
    assert actor.compute_mean_kl() == pytest.approx(0.5 * 1e-8 * curvature, rel=1e-3, abs=0)


@pytest.mark.parametrize("name", ["sde", "squashed_sde"])
def test_explore_returns_log_prob_of_its_action_in_one_pass(name):
    policy = create_policy(name)
    actor, critic = create_approximators(policy)
    observations, actions = sample_rows(VECTOR), sample_rows(policy.action_space)
    passes, rng = [], np.random.default_rng(0)
    policy.features_extractor.register_forward_hook(lambda *_: passes.append("forward"))
    actor.reset_noise(rng)
    actor.prefetch_outputs(observations, COUNT)
    critic.prefetch_outputs(observations, COUNT)
    actual = [
        (actor.explore(env, observations[env], actions[env], rng), critic.value(observations[env]))
        for env in range(COUNT)
    ]
    assert len(passes) == 1
    values, log_probs, _ = evaluate_with_sb3(policy, observations, actions)
    np.testing.assert_allclose(actual, torch.stack([log_probs, values[:, 0]], 1).detach(), atol=1e-5)


def test_sde_noise_persists_per_env_until_reset():
    policy = create_policy("sde")
    actor, _ = create_approximators(policy)
    observation, action, rng = sample_rows(VECTOR)[0], np.zeros(2, np.float32), np.random.default_rng(0)
    reference_rng = np.random.default_rng(0)
    latent = policy.mlp_extractor.forward_actor(torch.tensor(observation))
    for _ in range(2):
        actor.reset_noise(rng)
        noise = torch.tensor(reference_rng.standard_normal((COUNT, 5, 2)), dtype=torch.float32)
        for env in (0, 3, 3, 0):
            actor.explore(env, observation, action, rng)
            policy.reset_noise()  # as `predict` in a callback does
            expected = policy.action_net(latent) + latent @ (policy.log_std.exp() * noise[env])
            np.testing.assert_allclose(action, expected.detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "mask", "action", "log_prob"),
    [
        ("discrete", [1, 0, 1], [2], np.log(1 / 2)),
        ("multi_discrete", [0, 1, 1, 1, 0], [1, 0], np.log(1 / 2)),
        ("multi_binary", [0, 1, 1, 1], [1, 0], np.log(1 / 2)),
    ],
)
def test_masked_actions_have_no_probability(name, mask, action, log_prob):
    policy = create_policy(name)
    policy.action_net.weight.data.zero_()
    policy.action_net.bias.data.zero_()
    shared = TorchPolicy(policy, MaskedRowCodec(create_codec(VECTOR), policy.action_space))
    config = UpdateConfig(every_step=False, batch_size=1)
    actor, _ = shared.actor(config), shared.critic(config)
    row, actions = (
        np.array([0.1, 0.2, 0.3, *mask], np.float32),
        create_codec(policy.action_space).allocate(50),
    )
    rng = np.random.default_rng(0)
    assert [actor.explore(0, row, sample, rng) for sample in actions] == pytest.approx([log_prob] * 50)
    assert len(np.unique(actions, axis=0)) == 2
    actual = np.zeros(1)
    actor.compute_log_probs(row[None], np.array([action]), 1, actual)
    assert (actual[0], actor.compute_mean_entropy()) == pytest.approx((log_prob, -log_prob))
    actor.accumulate_gradient(np.ones(1), 0.5)
    actor.accumulate_fisher_product(np.zeros(actor.count_parameters()), np.ones(1))
    bias_gradient = pop_gradient(actor)[-policy.action_net.out_features :]
    assert set(np.abs(bias_gradient).round(6)) == {0, 0.5}


def test_apply_steps_only_its_own_role():
    policy = LinearPolicy(
        spaces.Discrete(1), spaces.Discrete(2), lambda _: 0, optimizer_class=torch.optim.SGD
    )
    actor, critic = create_approximators(policy)
    actor.set_learning_rate(1.0)
    critic.set_learning_rate(0.5)
    state = np.array([0])
    actor.ascend(state, np.array([0]), 1.0, 1.0)
    actor.ascend(state, np.array([0]), 1.0, 1.0)
    critic.ascend(state, 4.0)
    critic.apply()
    assert (policy.theta.tolist(), policy.w.item()) == ([[0, 0]], 2)
    actor.scale_gradient(0.25)
    actor.apply()
    assert (policy.theta.tolist(), policy.w.item()) == ([[0.25, -0.25]], 2)


@pytest.mark.parametrize("invalid", [[-1], [3], [10**12], [0, 0], []])
@pytest.mark.parametrize(
    "call",
    [
        lambda actor, critic, row, valid: actor.sample(row, valid, np.random.default_rng(0)),
        lambda actor, critic, row, valid: actor.ascend(row, valid, 1.0, 1.0),
        lambda actor, critic, row, valid: actor.ascend(valid, row, 1.0, 1.0),
        lambda actor, critic, row, valid: actor.trace(0, 0.5, valid, row, 1.0),
        lambda actor, critic, row, valid: actor.compute_log_probs(valid[None], row[None], 1, np.zeros(1)),
        lambda actor, critic, row, valid: critic.value(row),
        lambda actor, critic, row, valid: critic.ascend(row, 1.0),
        lambda actor, critic, row, valid: critic.compute_values(row[None], 1, np.zeros(1)),
    ],
)
def test_row_outside_space_raises_index_error(call, invalid):
    actor, critic = create_approximators(LinearPolicy(spaces.Discrete(3), spaces.Discrete(3), lambda _: 0))
    with pytest.raises(IndexError, match=r"(state|action) must be"):
        call(actor, critic, np.array(invalid, np.int64), np.array([0]))


@pytest.mark.parametrize("action", [-1, 3])
def test_action_value_index_outside_space_raises_index_error(action):
    policy = ActionValueLinearPolicy(spaces.Discrete(3), spaces.Discrete(3), lambda _: 0)
    with pytest.raises(IndexError, match=r"action must be in Discrete\(3\)"):
        create_approximators(policy)[1].ascend_action(np.array([0]), action, 1.0)
