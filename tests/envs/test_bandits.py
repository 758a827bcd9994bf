import gymnasium as gym
import numpy as np
import pytest
from scipy import integrate, stats

from pg_envs.bandits.arms import BernoulliBandit, GaussianBandit
from pg_envs.bandits.contextual import ContextualBandit
from pg_envs.bandits.continuous import ContinuousBandit

SIGNIFICANCE_LEVEL = 1e-4


def sample_rewards(env, action, count):
    env.reset(seed=0)
    return np.array([env.step(action)[1] for _ in range(count)])


def test_gaussian_reward_distribution():
    env = GaussianBandit(means=[0, 2], mean_offset=4, noise=3)
    assert stats.kstest(sample_rewards(env, 1, 5000), stats.norm(6, 3).cdf).pvalue > SIGNIFICANCE_LEVEL


def test_testbed_means_are_standard_normal():
    means = np.concatenate([GaussianBandit(problem_seed=seed).means for seed in range(300)])
    assert stats.kstest(means, stats.norm.cdf).pvalue > SIGNIFICANCE_LEVEL


def test_bernoulli_reward_frequency():
    env = BernoulliBandit(probabilities=[0, 0.3, 1])
    assert set(sample_rewards(env, 0, 100)) == {0} and set(sample_rewards(env, 2, 100)) == {1}
    assert stats.binomtest(int(sample_rewards(env, 1, 5000).sum()), 5000, 0.3).pvalue > SIGNIFICANCE_LEVEL


def test_step_terminates_and_reports_regret():
    env = GaussianBandit(means=[1.5, -1, 1.5], noise=0)
    env.reset()
    assert env.step(1) == (0, -1.0, True, False, {"optimal": False, "regret": 2.5})
    assert env.step(2) == (0, 1.5, True, False, {"optimal": True, "regret": 0.0})


@pytest.mark.parametrize(
    ("bandit", "problem"),
    [(GaussianBandit, "means"), (BernoulliBandit, "means"), (ContextualBandit, "weights")],
)
def test_problem_depends_only_on_problem_seed(bandit, problem):
    env = bandit(problem_seed=3)
    env.reset(seed=9)
    assert np.array_equal(getattr(env, problem), getattr(bandit(problem_seed=3), problem))
    assert not np.array_equal(getattr(env, problem), getattr(bandit(problem_seed=4), problem))


def test_means_and_noise_are_independent():
    env = GaussianBandit(n_arms=2000, problem_seed=0)
    assert stats.pearsonr(env.means, sample_rewards(env, 0, 2000)).pvalue > SIGNIFICANCE_LEVEL


def test_means_argument_is_not_modified():
    means = np.zeros(3)
    sample_rewards(GaussianBandit(means=means, mean_offset=1, drift=1), 0, 5)
    assert not means.any()


def test_drift_restarts_only_on_seeded_reset():
    env = GaussianBandit(means=np.zeros(1000), drift=0.1)
    sample_rewards(env, 0, 25)
    env.reset()
    assert stats.kstest(env.means, stats.norm(0, 0.5).cdf).pvalue > SIGNIFICANCE_LEVEL
    env.reset(seed=1)
    assert not env.means.any()
    assert env.step(0)[4]["optimal"]


def test_regret_uses_means_before_drift():
    env = GaussianBandit(n_arms=3, noise=0, drift=1)
    env.reset(seed=0)
    for pull in range(60):
        means, arm = env.means, pull % 3
        _, reward, _, _, info = env.step(arm)
        assert reward == means[arm]
        assert info == {"optimal": arm == means.argmax(), "regret": means.max() - means[arm]}


def test_contextual_reward_is_linear_in_observation():
    env = ContextualBandit(n_arms=3, n_features=5, noise=0)
    env.reset(seed=0)
    contexts = []
    for pull in range(300):
        context, _ = env.reset()
        means, arm = env.weights @ context, pull % 3
        _, reward, _, _, info = env.step(arm)
        assert (reward, info["regret"]) == pytest.approx((means[arm], means.max() - means[arm]), abs=1e-12)
        assert info["optimal"] == (arm == means.argmax())
        contexts += context.tolist()
    assert stats.kstest(contexts, stats.uniform(-1, 2).cdf).pvalue > SIGNIFICANCE_LEVEL


def test_continuous_reward_uses_clipped_action():
    env = gym.make("ContinuousBandit-v0", target=[0.3, -0.5], noise=0).unwrapped
    env.reset()
    assert env.step([0.3, 7])[1] == -2.25
    assert env.step([0.3, -0.5])[4] == {"optimal": True, "regret": 0.0}


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.2, 0.05), (1.5, 0.4), (-3, 2)])
def test_continuous_closed_forms_match_integrals(mean, std):
    def expectation(score):
        def integrand(z):
            return -((np.clip(mean + std * z, -1, 1) - 0.25) ** 2) * score(z) * np.exp(-z * z / 2)

        edges = np.clip([(-1 - mean) / std, (1 - mean) / std], -10, 10)
        return integrate.quad(integrand, -12, 12, points=edges)[0] / np.sqrt(2 * np.pi)

    env = ContinuousBandit(target=[0.25, 0.25])
    by_mean, by_log_std = env.gradient(mean, [std, std])
    assert env.value(mean, std) == pytest.approx(2 * expectation(lambda z: 1))
    assert by_mean == pytest.approx([expectation(lambda z: z / std)] * 2)
    assert by_log_std == pytest.approx([expectation(lambda z: z * z - 1)] * 2)
