"""Exact values and gradients on finite MDPs, and the bias and variance of gradient estimators.

The imports are lazy, so that scoring a run loads neither SciPy, pandas nor matplotlib.
"""

lazy from pg_agents.theory.analysis import Analysis, analyze
lazy from pg_agents.theory.best import BestPolicy, best_policy
lazy from pg_agents.theory.estimator_plots import plot_estimator_spread, plot_gae_tradeoff, plot_reward_shift
lazy from pg_agents.theory.estimators.episodes import SampledEpisode
lazy from pg_agents.theory.estimators.registry import ESTIMATORS
lazy from pg_agents.theory.landscapes import plot_policy_landscape, plot_search
lazy from pg_agents.theory.paths import LearningPath, exact_ascent, learning_path
lazy from pg_agents.theory.report import estimator_report, gae_report
lazy from pg_agents.theory.scoring import exact_return

__all__ = [
    "ESTIMATORS",
    "Analysis",
    "BestPolicy",
    "LearningPath",
    "SampledEpisode",
    "analyze",
    "best_policy",
    "estimator_report",
    "exact_ascent",
    "exact_return",
    "gae_report",
    "learning_path",
    "plot_estimator_spread",
    "plot_gae_tradeoff",
    "plot_policy_landscape",
    "plot_reward_shift",
    "plot_search",
]
