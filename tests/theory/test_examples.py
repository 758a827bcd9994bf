import runpy
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name):
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_dropped_discount_example():
    values = run_example("counterexamples/dropped_discount.py")["values"]
    assert_allclose([values[True], values[False]], [1.75, 1.5], atol=0.01)


def test_plateau_example():
    names = run_example("counterexamples/plateau.py")
    assert_allclose([names["plain"].values[-1], names["natural"].values[-1]], [10, 18], atol=0.01)


def test_vanishing_gradient_example():
    norms = run_example("counterexamples/vanishing_gradient.py")["gradient_norms"]
    assert_allclose(np.exp(-np.diff(np.log(norms)) / [5, 10, 20]), 3.5, atol=0.2)


def test_committal_baseline_example():
    shares = run_example("counterexamples/committal_baseline.py")["share_on_best_arm"]
    assert shares[0.85] > 0.99
    assert shares[-1.0] < 0.7


def test_theory_pictures_example(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["theory_pictures.py", str(tmp_path)])
    run_example("theory_pictures.py")
    documented = (EXAMPLES.parent / "docs" / "images").glob("theory-*.png")
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in documented}
