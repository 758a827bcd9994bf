import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stable_baselines3.common.policies import ActorCriticPolicy
from theory.oracles import (
    create_policy,
    create_random_tables,
    make_deterministic_env,
    make_tabular_env,
    randomize_parameters,
    solve_state_values,
)

from pg_agents import LinearPolicy, QLearning
from pg_agents.theory import ESTIMATORS, analyze, estimator_report, gae_report
from pg_agents.theory.estimators import finite_sampler
from pg_agents.theory.estimators.moments import GradientMoments
from pg_agents.theory.estimators.settings import EstimatorSettings
from pg_agents.theory.report import create_context

CORRIDOR, UNIFORM = "ShortCorridor-v0", [[0.5, 0.5]]
BIASED = ["no_discount", "group_normalised", "grpo"]


def is_within_errors(report, column, expected, rounding=0.0):
    return (abs(report[column] - expected) <= 4 * report[f"{column}_se"] + rounding).all()


def compute_discounted_sums(terms, factor):
    return np.array([terms[t:] @ factor ** np.arange(len(terms) - t) for t in range(len(terms))])


def collect_episodes(model, env, gamma, episodes, **settings):
    seen = []

    def keep(episode):
        seen.append(episode)
        return episode.rewards

    estimator_report(model, env, gamma, episodes, estimators=[], custom={"kept": keep}, **settings)
    return seen


def test_corridor_known_variances():
    report = estimator_report(UNIFORM, CORRIDOR, episodes=500_000)
    assert list(report.index) == list(ESTIMATORS)
    known = report.loc[["whole_return", "reward_to_go", "mean_baseline"]]
    assert is_within_errors(known, "variance", [1959, 733, 277], rounding=0.5)
    assert (known["variance_se"] < 0.02 * known["variance"]).all()
    assert is_within_errors(report.drop(["group_normalised", "grpo"]), "bias", 0)


@pytest.mark.parametrize(
    ("seed", "policy_class", "arguments"),
    [
        (0, LinearPolicy, {}),
        (1, LinearPolicy, {"features": np.random.default_rng(1).normal(size=(3, 3, 4))}),
        (2, ActorCriticPolicy, {"net_arch": [4]}),
    ],
)
def test_estimator_bias_on_random_mdps(seed, policy_class, arguments):
    env = make_tabular_env(**create_random_tables(seed, aliased=True))
    policy = randomize_parameters(create_policy(policy_class, env, **arguments), seed)
    report = estimator_report(policy, env, 0.7, 200_000, seed, horizon=6)
    assert is_within_errors(report.drop(BIASED), "bias", 0)
    assert (report["bias"] > 8 * report["bias_se"])[BIASED].all()


def test_aliased_critic_biases_td_error_but_not_baseline():
    names = ["value_baseline", "td_error", "gae", "all_actions"]
    report = estimator_report([[0.3, 0.7]], CORRIDOR, estimators=names, critic="observation", trace_decay=0.5)
    assert is_within_errors(report.loc[["value_baseline", "all_actions"]], "bias", 0)
    # δ is −1 on every step but the last, which goes right: so the estimate points right, past the optimum.
    assert_allclose(report.loc["td_error", "cosine"], -1)
    assert (report["bias"] > 8 * report["bias_se"])[["td_error", "gae"]].all()


@pytest.mark.parametrize("buffer_steps", [1, 2**16])
def test_rows_match_formulas(monkeypatch, buffer_steps):
    monkeypatch.setattr(finite_sampler, "BUFFER_STEPS", buffer_steps)
    tables, gamma, decay, size = create_random_tables(0, aliased=True), 0.8, 0.6, 4
    env, rng = make_tabular_env(**tables), np.random.default_rng(0)
    policy, v = rng.dirichlet(np.ones(3), 3), np.append(rng.normal(size=5), 0)
    settings = {"horizon": 5, "critic": v, "batch_size": size, "trace_decay": decay}
    episodes = collect_episodes(policy, env, gamma, 120, **settings)
    totals = np.array([compute_discounted_sums(episode.rewards, gamma)[0] for episode in episodes])
    q = (tables["transitions"] * (tables["rewards"] + gamma * v)).sum(axis=2)

    estimates = {
        name: np.zeros((120, 3, 3)) for name in ESTIMATORS if name not in ("optimal_baseline", "grpo")
    }
    for i, (states, observations, actions, rewards) in enumerate(episodes):
        returns, discounts = compute_discounted_sums(rewards, gamma), gamma ** np.arange(len(rewards))
        group = totals[i - i % size :][:size]
        deltas = rewards + gamma * np.append(v[states[1:]], 0) - v[states]
        weights = {
            "whole_return": np.full(len(rewards), totals[i]),
            "reward_to_go": discounts * returns,
            "no_discount": returns,
            "mean_baseline": discounts * (returns - totals[: max(i, 1)].mean()),
            "value_baseline": discounts * (returns - v[states]),
            "leave_one_out": discounts * (returns - (group.sum() - totals[i]) / (size - 1)),
            "group_normalised": np.full(len(rewards), (totals[i] - group.mean()) / group.std(ddof=1)),
            "td_error": discounts * deltas,
            "gae": discounts * compute_discounted_sums(deltas, gamma * decay),
        }
        for t, (s, o, a) in enumerate(zip(states, observations, actions, strict=True)):
            for name in weights:
                estimates[name][i, o] += weights[name][t] * (np.eye(3)[a] - policy[o])
            estimates["all_actions"][i, o] += discounts[t] * policy[o] * (q[s] - policy[o] @ q[s])

    report = estimator_report(policy, env, gamma, 120, **settings)
    truth = analyze(policy, env, gamma, horizon=5).flat_gradient
    for name, by_episode in estimates.items():
        batches = by_episode.reshape(-1, size, 9).mean(axis=1)
        vectors = np.vstack([batches.mean(axis=0), batches])
        cosines = vectors @ truth / np.linalg.norm(vectors, axis=1) / np.linalg.norm(truth)
        bias, variance = np.sqrt(np.mean((vectors[0] - truth) ** 2)), size * batches.var(0, ddof=1).mean()
        expected = [bias, variance, bias**2 + variance, cosines[0], cosines[1:].mean()]
        row = report.loc[name, ["bias", "variance", "mse", "cosine", "batch_cosine"]]
        assert_allclose(row, expected, rtol=1e-6, err_msg=name)


def test_optimal_baseline_matches_least_squares():
    tables, gamma, horizon = create_random_tables(0, n_states=5, n_actions=2, aliased=True), 0.9, 3
    policy = np.random.default_rng(0).dirichlet(np.ones(2), 3)
    plain, controls = [], []

    def extend(probability, state, steps):
        if len(steps) == horizon or state == 4:
            returns = compute_discounted_sums(np.array([reward for *_, reward in steps]), gamma)
            terms = np.zeros((horizon, 4, 3, 2))
            for t, (s, a, _) in enumerate(steps):
                terms[t, s, s % 3] = np.sqrt(probability) * gamma**t * (np.eye(2)[a] - policy[s % 3])
            plain.append(np.tensordot(returns, terms[: len(steps)].sum(axis=1), 1).ravel())
            controls.append(terms.reshape(-1, 6).T)
            return
        for a, next_state in np.ndindex(2, 5):
            step = policy[state % 3, a] * tables["transitions"][state, a, next_state]
            extend(
                probability * step, next_state, [*steps, (state, a, tables["rewards"][state, a, next_state])]
            )

    for state in range(4):
        extend(tables["start"][state], state, [])
    best = np.linalg.lstsq(np.vstack(controls), np.concatenate(plain))[0].reshape(horizon, 4)
    context = create_context(policy, make_tabular_env(**tables), EstimatorSettings(gamma, horizon=horizon))
    assert_allclose(context.optimal_baseline[:, :4], best, atol=1e-10)
    assert_allclose(context.values[1], solve_state_values(tables, policy, gamma, 2), atol=1e-12)


def test_noisy_bandit_variances_match_closed_form():
    """The score is ±0.8 for the first arm and ±0.2 for the second."""
    env = gym.make("GaussianBandit-v0", means=[1, 0], noise=2)
    report = estimator_report([[0.2, 0.8]], env, reward_shift=3)

    def variance(b):
        return 0.2 * 0.8**2 * ((4 - b) ** 2 + 4) + 0.8 * 0.2**2 * ((3 - b) ** 2 + 4) - 0.16**2

    rows = report.loc[["reward_to_go", "value_baseline", "optimal_baseline", "all_actions"]]
    assert is_within_errors(rows, "variance", [variance(0), variance(3.2), variance(3.8), 0], rounding=1e-20)


def test_network_variance_is_in_parameter_space():
    policy = randomize_parameters(create_policy(ActorCriticPolicy, gym.make(CORRIDOR), net_arch=[4]), 0)
    of_network, table = analyze(policy, CORRIDOR), analyze(policy, CORRIDOR).probabilities
    ratio = np.mean(of_network.flat_gradient**2) / np.mean(analyze(table, CORRIDOR).flat_gradient ** 2)
    network, tabulated = (estimator_report(model, CORRIDOR, episodes=1000) for model in (policy, table))
    assert_allclose(network["variance"], ratio * tabulated["variance"], rtol=1e-8)


def test_standard_errors_match_repeated_samples():
    rng, rows = np.random.default_rng(0), []
    for _ in range(400):
        moments = GradientMoments(np.array([1.0, 0.0]), n_parameters=2, n_batches=500, batch_size=8)
        for part in np.split(rng.normal([1, 1], 1, (500, 2)), [3, 250]):
            moments.add_estimates(part)
        rows.append(list(moments.summarize().values()))
    values, errors = np.array(rows)[:, ::2], np.array(rows)[:, 1::2]
    assert_allclose(errors.mean(axis=0)[1:], values.std(axis=0)[1:], rtol=0.15)
    assert_allclose(errors.mean(axis=0)[0], 1 / np.sqrt(500), rtol=0.01)


def test_equal_rewards_give_nan_only_for_cosine():
    report = estimator_report(UNIFORM, gym.make("GaussianBandit-v0", means=[1, 1], noise=0), episodes=100)
    assert report.filter(like="cosine").isna().all(axis=None)
    assert report.filter(regex="bias|variance|mse").notna().all(axis=None)
    assert report.loc["group_normalised", "mse"] == 0


def test_time_limit_and_seed():
    env = gym.make(CORRIDOR, max_episode_steps=7)
    assert max(len(episode.rewards) for episode in collect_episodes(UNIFORM, env, 1.0, 100)) == 7
    first, again, other = (estimator_report(UNIFORM, env, episodes=99, seed=seed) for seed in (0, 0, 1))
    assert first.equals(again) and not first.equals(other)
    assert first.attrs == {"episodes": 104, "horizon": 7}


def test_memory_is_independent_of_episode_count():
    peaks = []
    for episodes in (100, 20_000, 400_000):  # The first compiles.
        tracemalloc.start()
        estimator_report(UNIFORM, CORRIDOR, episodes=episodes, estimators=["reward_to_go"], horizon=100)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100_000  # One number a batch would be 400,000 bytes.


def test_infeasible_estimator_is_omitted_with_warning():
    env, policy = gym.make("RandomMDP-v0", n_states=1000, n_actions=4), np.full((1000, 4), 0.25)
    with pytest.warns(UserWarning, match="optimal_baseline"):
        assert len(estimator_report(policy, env, episodes=24, horizon=5)) == len(ESTIMATORS) - 1
    with pytest.raises(ValueError, match="optimal_baseline"):
        estimator_report(policy, env, horizon=5, estimators=["optimal_baseline"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 5}, "episodes.*5"),
        ({"seed": -1}, "seed.*-1"),
        ({"batch_size": 1}, "batch_size.*1"),
        ({"trace_decay": 2}, "trace_decay.*2"),
        ({"critic": [1, 2]}, r"critic.*\(4,\)"),
        ({"estimators": ["gea"]}, "Did you mean 'gae'"),
        ({"estimators": []}, "at least one"),
        ({"custom": {"gae": len}}, "new names"),
        ({"custom": {"mine": 3}}, "custom.*3"),
        ({"custom": {"mine": lambda episode: episode.rewards[:, None]}}, "mine.*shape"),
        ({"custom": {"mine": lambda episode: episode.rewards * np.nan}}, "mine.*finite"),
        ({"horizon": 10**7}, "horizon"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator_report(UNIFORM, CORRIDOR, **{"episodes": 100} | arguments)


def test_value_based_agent_is_rejected():
    with pytest.raises(ValueError, match="no policy gradient"):
        estimator_report(QLearning("LinearPolicy", CORRIDOR), CORRIDOR)


def test_grpo_groups_share_their_initial_state():
    """The return depends only on the initial state, so a group that shares it has no advantage."""
    env = make_deterministic_env([[2, 2]] * 3, [[0, 0], [5, 5], [0, 0]], start=[0.5, 0.5, 0], terminal=[2])
    report = estimator_report(
        np.full((3, 2), 0.5), env, episodes=1000, estimators=["grpo", "group_normalised"]
    )
    assert report.loc["grpo", "mse"] == 0
    assert report.loc["group_normalised", "variance"] > 0.01


def test_grpo_mean_matches_closed_form():
    """In a group of two, unequal returns have advantages ±1/√2, whatever the gap between them."""
    env = make_deterministic_env([[2, 2]] * 3, [[0, 1], [9, 0], [0, 0]], start=[0.5, 0.5, 0], terminal=[2])
    policy = np.full((3, 2), 0.5)
    report = estimator_report(policy, env, estimators=["grpo"], batch_size=2)
    expected_mean = np.array([-1, 1, 1, -1, 0, 0]) / (8 * np.sqrt(2))
    error = expected_mean - analyze(policy, env).flat_gradient
    assert is_within_errors(report, "bias", np.sqrt(np.mean(error**2)))


def test_exact_gae_reduces_to_known_estimators():
    assert_allclose(
        gae_report(UNIFORM, CORRIDOR, trace_decay=1, critic=np.zeros(4))["variance"], 733, atol=0.5
    )
    assert_allclose(gae_report(UNIFORM, CORRIDOR, trace_decay=1, critic=[-12] * 4)["variance"], 277, atol=0.5)
    assert_allclose(gae_report(UNIFORM, CORRIDOR, critic="exact")["bias"], 0, atol=1e-9)
    bandit = gym.make("GaussianBandit-v0", means=[1, 0], noise=2)
    expected = 0.2 * 0.8**2 * (0.8**2 + 4) + 0.8 * 0.2**2 * (0.2**2 + 4) - 0.16**2
    assert_allclose(gae_report([[0.2, 0.8]], bandit, batch_size=4)["variance"], expected / 4)


def test_exact_gae_matches_sampled_rows():
    env, rng = make_tabular_env(**create_random_tables(0, aliased=True)), np.random.default_rng(0)
    policy = rng.dirichlet(np.ones(3), 3)
    options = {"trace_decay": [0, 0.5, 1], "horizon": 6, "critic": 3 * rng.normal(size=6)}
    exact = gae_report(policy, env, 0.9, **options)
    sampled = estimator_report(policy, env, 0.9, 200_000, estimators=["gae"], **options)
    assert list(sampled.index) == ["gae(0)", "gae(0.5)", "gae(1)"]
    assert is_within_errors(sampled, "variance", exact["variance"].to_numpy())
    assert is_within_errors(sampled, "bias", exact["bias"].to_numpy())
    assert exact["bias"].is_monotonic_decreasing and exact.loc[1.0, "bias"] < 1e-12
