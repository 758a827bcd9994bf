import numpy as np
import pytest
from numpy.testing import assert_allclose

from pg_agents import REINFORCE, GeneticSearch, GradientBandit
from pg_agents.lecture import notebook
from pg_agents.lecture.recording import record_preferences
from pg_agents.theory.plots.populations import record_populations

VIEW_COUNT = 7
IMAGE_SELECTOR = "img[src^='data:image/png']"


def test_snapshots_match_shorter_runs():
    snapshots = record_preferences(REINFORCE("LinearPolicy", notebook.CORRIDOR, seed=0), 500, 2)
    for snapshot, timesteps in zip(snapshots, (0, 500, 1000), strict=True):
        model = REINFORCE("LinearPolicy", notebook.CORRIDOR, seed=0).learn(timesteps)
        assert_allclose(snapshot, model.policy.theta.detach())
    assert snapshots[-1].any()


def test_baseline_prevents_collapse_at_high_step_size():
    plain, with_baseline = (notebook.train_corridor(baseline, 2**-9)[:, -1] for baseline in (None, "value"))
    assert np.mean(np.minimum(plain, 1 - plain) < 0.02) > 0.5
    assert abs(np.median(with_baseline) - notebook.BEST_P) < 0.05


def test_testbed_offset_matters_only_without_baseline():
    plain, shifted = (notebook.run_testbed(GradientBandit, offset) for offset in (0.0, 4.0))
    assert_allclose(shifted, plain, atol=0.02)
    assert notebook.run_testbed(GradientBandit, 4.0, baseline=False)[1][-1] < plain[1][-1] - 0.15


def test_clipping_reduces_overshoot():
    clipped, unclipped = (notebook.train_ppo(clip_range, 20)[:, 8:] for clip_range in (0.2, 1e9))
    assert abs(clipped - notebook.BEST_P).mean() < abs(unclipped - notebook.BEST_P).mean()


def test_search_view_shows_consecutive_generations():
    models = []

    def create_model(*arguments, **settings):
        models.extend(GeneticSearch(*arguments, **settings) for _ in range(2))
        return models[0]

    generations = notebook.prepare_search.run()[1]["run_search"](create_model, 1.0, 8, 3)
    assert models[0].generation == 20
    assert_allclose(generations[:5], record_populations(models[1], 12_000)[:5])


def test_every_view_renders_with_an_equation():
    outputs = [output.text for output in notebook.app.run()[0] if output is not None]
    assert sum("data:image/png" in text for text in outputs) == VIEW_COUNT
    assert sum("<h2" in text and "||[" in text for text in outputs) == VIEW_COUNT


@pytest.mark.timeout(900)
def test_every_view_redraws_in_browser(page, start_server):
    _, url = start_server()
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(url)
    images = page.locator(IMAGE_SELECTOR)
    images.nth(VIEW_COUNT - 1).wait_for()
    assert page.locator(".katex-display").count() == VIEW_COUNT
    assert page.locator(".katex-error").count() == 0

    page.set_default_timeout(60_000)
    for index, label in enumerate(
        ["log₂ α", "greedy: ε", "episodes N", "λ", "initial π(1 | 0)", "epochs", "σ"]
    ):
        source = images.nth(index).get_attribute("src")
        page.locator("marimo-slider").filter(has_text=label).get_by_role("slider").first.press("ArrowLeft")
        page.wait_for_function(
            "([selector, index, source]) => document.querySelectorAll(selector)[index].src != source",
            arg=[IMAGE_SELECTOR, index, source],
        )
    assert not errors
    assert all(request.startswith((url, "data:", "blob:")) for request in requests)
