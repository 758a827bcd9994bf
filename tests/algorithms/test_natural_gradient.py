import gymnasium as gym
import numpy as np
import pytest
import torch
from support import CORRIDOR, TransitionRecorder, create_vec_env, force_torch_mode, get_weights, make_mdp

from pg_agents import NaturalPolicyGradient, REINFORCEBaseline
from pg_agents.theory import analyze


def compute_flat_gradient(output, parameters):
    parts = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
    return torch.cat([part.ravel() for part in parts]).double().numpy()


@pytest.mark.parametrize("mode", ["stepwise", "torch"])
@pytest.mark.parametrize("max_grad_norm", [None, 0.05])
def test_update_solves_explicit_fisher_system(mode, max_grad_norm, uncompiled):
    """The batch has several chunks. The critic starts at 0, so the advantages are the returns."""
    gamma, damping, recorder = 0.9, 0.05, TransitionRecorder()
    model = NaturalPolicyGradient(
        "MlpPolicy",
        make_mdp(),
        0.5,
        gamma=gamma,
        discount_updates=True,
        episodes_per_update=100,
        damping=damping,
        cg_max_steps=50,
        max_grad_norm=max_grad_norm,
        value_learning_rate=0.0,
        policy_kwargs={"net_arch": [3]},
        seed=0,
    )
    model.policy.value_net.weight.data.zero_()
    model.policy.action_net.weight.data *= 100  # so that the hidden layer has a gradient
    parameters, initial_weights = list(model.policy.parameters()), get_weights(model)
    log_probs = model.policy.get_distribution(torch.arange(3)).distribution.logits
    scores = np.array([[compute_flat_gradient(each, parameters) for each in row] for row in log_probs])
    state_fishers = np.einsum("sa,sai,saj->sij", log_probs.detach().exp().numpy(), scores, scores)
    (force_torch_mode(model) if mode == "torch" else model).learn(total_episodes=100, callback=recorder)
    assert model.execution.mode == mode
    assert model.num_timesteps > 256
    gradient, fisher, weight_sum, episode = 0, 0, 0, []
    for (step,) in recorder.steps:
        episode.append(step)
        for t, each in enumerate(episode if step.ended else []):
            sampled_return = sum(gamma**k * later.reward for k, later in enumerate(episode[t:]))
            gradient += gamma**t * sampled_return * scores[each.state, each.action]
            fisher += gamma**t * state_fishers[each.state]
            weight_sum += gamma**t
        episode = [] if step.ended else episode
    expected = np.linalg.solve(fisher / weight_sum + damping * np.eye(len(gradient)), gradient / weight_sum)
    if max_grad_norm:
        assert np.linalg.norm(expected) > max_grad_norm
        expected *= max_grad_norm / np.linalg.norm(expected)
    np.testing.assert_allclose(get_weights(model) - initial_weights, 0.5 * expected, atol=2e-5)


def test_large_batch_step_equals_exact_natural_gradient():
    env = gym.make("Plateau-v0", max_episode_steps=30)  # γ^30 is negligible
    model = NaturalPolicyGradient(
        "LinearPolicy",
        env,
        1.0,
        gamma=0.7,
        episodes_per_update=100_000,
        damping=1e-6,
        policy_kwargs={"initial_probs": [[0.7, 0.3], [0.4, 0.6]]},
        seed=0,
    )
    exact, initial_theta = analyze(model, "Plateau-v0", gamma=0.7), model.policy.theta.detach().clone()
    step = (model.learn(total_episodes=100_000).policy.theta.detach() - initial_theta).numpy()
    step -= step.mean(axis=1, keepdims=True)  # a softmax ignores a constant for each state
    np.testing.assert_allclose(step, exact.natural_gradient["theta"], atol=0.03)
    assert abs(step - exact.gradient["theta"]).max() > 0.3


def test_natural_gradient_crosses_plateau_where_plain_gradient_stalls():
    def compute_median_value(agent, **settings):
        shared = {"gamma": 0.9, "episodes_per_update": 200, "policy_kwargs": {"initial_probs": [0.9, 0.1]}}
        models = (
            agent(
                "LinearPolicy", gym.make("Plateau-v0", max_episode_steps=50), seed=seed, **shared, **settings
            )
            for seed in range(9)
        )
        return np.median([analyze(model.learn(1_000_000), "Plateau-v0", gamma=0.9).value for model in models])

    assert compute_median_value(NaturalPolicyGradient, learning_rate=0.1, damping=1e-4) > 17.5  # at most 18
    # REINFORCE sums its 200 episodes, so this is the same step size.
    assert compute_median_value(REINFORCEBaseline, learning_rate=0.1 / 200, value_learning_rate=1e-4) < 10.1


@pytest.mark.parametrize("baseline", ["value", "mean", "leave_one_out"])
def test_each_baseline_improves_corridor_policy(baseline, uncompiled):
    settings = {"gamma": 1.0, "baseline": baseline, "policy_kwargs": {"initial_probs": [0.8, 0.2]}}
    model = NaturalPolicyGradient("LinearPolicy", CORRIDOR, 0.01, seed=0, **settings)
    assert analyze(model, CORRIDOR, gamma=1.0).value == pytest.approx(-22.5)
    assert analyze(model.learn(total_episodes=320), CORRIDOR, gamma=1.0).value > -16


def test_compiled_run_equals_stepwise_run():
    compiled, stepwise = (
        NaturalPolicyGradient("MlpPolicy", create_vec_env("CartPole-v1", 2, stepwise=flag), seed=0).learn(
            2000
        )
        for flag in (False, True)
    )
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    assert compiled._n_updates > 8
    np.testing.assert_array_equal(get_weights(compiled), get_weights(stepwise))


@pytest.mark.parametrize(
    "settings",
    [
        {"damping": -1},
        {"cg_max_steps": 0},
        {"gae_lambda": 1.5},
        {"gae_lambda": 0.5, "baseline": "mean"},
        {"steps_per_update": 0},
        {"normalize_advantage": "false"},
    ],
)
def test_invalid_argument_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        NaturalPolicyGradient("LinearPolicy", CORRIDOR, **settings)
