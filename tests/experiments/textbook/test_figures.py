"""The figures against independent simulations, with fewer runs than the book's and bounds to match."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

RUN_COUNT = 300
# The tolerances at 2,000 runs, scaled by the standard error at `RUN_COUNT`.
REWARD_TOLERANCE, OPTIMAL_TOLERANCE = np.array([0.05, 0.03]) * np.sqrt(2000 / RUN_COUNT)


@pytest.fixture
def run_figure(cli):
    def run_command(name, *options):
        assert cli(f"figure {name} --out out --n-jobs 1", *options)[0] == 0
        return pd.read_csv(f"out/figure-{name}.csv")

    return run_command


def get_final_means(table, metric):
    rows = table[(table["metric"] == metric) & (table["episodes"] > 950)]
    return rows.groupby("agent", sort=False)["mean"].mean().tolist()


def test_epsilon_greedy(run_figure):
    table = run_figure("2.2", "--seeds", RUN_COUNT)
    assert get_final_means(table, "return") == pytest.approx([1.02, 1.31, 1.36], abs=REWARD_TOLERANCE)
    assert get_final_means(table, "optimal") == pytest.approx([0.36, 0.60, 0.80], abs=OPTIMAL_TOLERANCE)


def test_optimism_spikes_at_step_11(run_figure):
    table = run_figure("2.3", "--seeds", RUN_COUNT).pivot(index="episodes", columns="agent", values="mean")
    optimistic = table.filter(like="Optimistic").squeeze()
    assert optimistic.loc[:10].sum() == pytest.approx(1)  # each arm is tried once
    means, noise = np.random.default_rng(0).normal(size=(2, 100_000, 10))
    expected_rate = np.mean(means.argmax(axis=1) == (means + noise).argmax(axis=1))
    assert optimistic[11] == pytest.approx(expected_rate, abs=OPTIMAL_TOLERANCE)


def test_ucb_spikes_at_step_11(run_figure):
    table = run_figure("2.4", "--seeds", RUN_COUNT).pivot(index="episodes", columns="agent", values="mean")
    # It takes the arm with the best of ten noisy rewards, whose expected mean is 1.539 / √2.
    assert table["UCB, c = 2"][11] == pytest.approx(1.539 / 2**0.5, abs=0.3)
    assert table["UCB, c = 2"].loc[:10].mean() == pytest.approx(0, abs=REWARD_TOLERANCE)


def test_gradient_bandit_baseline_improves_optimal_rate(run_figure):
    table = run_figure("2.5", "--seeds", RUN_COUNT)
    assert get_final_means(table, "optimal") == pytest.approx([0.84, 0.72, 0.49, 0.28], abs=OPTIMAL_TOLERANCE)


def test_parameter_study_maxima(run_figure):
    best = run_figure("2.6", "--seeds", RUN_COUNT).groupby("agent", sort=False)["mean"].max()
    expected = np.array([1.32, 1.40, 1.47, 1.45])
    assert best.tolist() == pytest.approx(expected, abs=REWARD_TOLERANCE)
    # All methods run on the same problems, so their differences are far less noisy.
    assert (best - best.mean()).tolist() == pytest.approx(expected - expected.mean(), abs=0.04)


def test_corridor_value_matches_closed_form(run_figure):
    right, value = run_figure("example-13.1").to_numpy().T
    assert value == pytest.approx(-2 * (2 - right) / (right * (1 - right)), rel=1e-4)


@pytest.mark.parametrize(("name", "medians"), [("13.1", [-11.8, -12.3, -14.9]), ("13.2", [-11.9, -12.3])])
def test_corridor_median_run(run_figure, name, medians):
    last = run_figure(name).query("episodes == 1000")
    assert last["median_run"].tolist() == pytest.approx(medians, abs=0.5)
    assert last["collapse_rate"].max() < 0.1


def test_format_and_dpi_options(run_figure):
    run_figure("2.4", "--seeds", 2, "--format", "svg", "--smoothing", 10)
    run_figure("2.4", "--seeds", 2, "--dpi", 50)
    assert "<svg" in Path("out/figure-2.4.svg").read_text()
    with Image.open("out/figure-2.4.png") as image:
        assert image.info["dpi"] == pytest.approx((50, 50), abs=0.1)
