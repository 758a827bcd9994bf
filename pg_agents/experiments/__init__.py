"""Comparisons of agents over many seeds: execution, storage, statistics, plots and reports."""

lazy from pg_agents.experiments.contenders import named, sweep
lazy from pg_agents.experiments.tuning import tune

__all__ = ["named", "sweep", "tune"]
