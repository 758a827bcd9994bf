"""The figures of Sutton & Barto's chapters 2 and 13, as experiments at the book's size."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class BookFigure:
    title: str
    experiment: dict[str, Any]  # the fields of an `Experiment`
    metrics: tuple[str, ...] = ()  # a panel of curves for each
    study_score: str = ""  # or this column of the runs, against the swept argument
    parameter_names: dict[str, str] = field(default_factory=dict)  # in the book's notation
    y_label: str = "Average reward"
    y_limits: tuple[float, float] | None = None
    annotations: dict[str, float] = field(default_factory=dict)  # text: its x coordinate


def _list_powers_of_two(low: int, high: int) -> list[float]:
    return [2.0**power for power in range(low, high + 1)]


def _build_sample_average(epsilon: float) -> dict[str, Any]:
    return {"algorithm": "q-learning", "learning_rate": "sample_average", "epsilon": epsilon}


def _build_constant_step(epsilon: float, initial_value: float) -> dict[str, Any]:
    return {
        "algorithm": "q-learning",
        "learning_rate": 0.1,
        "epsilon": epsilon,
        "initial_value": initial_value,
    }


def _build_reinforce(learning_rate: float) -> dict[str, Any]:
    return {"algorithm": "reinforce", "learning_rate": learning_rate}


_TESTBED = {
    "env": "GaussianBandit-v0",
    "new_problem_each_seed": True,
    "seeds": 2000,
    "episodes": 1000,
    "tuned": False,
}
_CORRIDOR = {
    "env": "ShortCorridor-v0",
    "seeds": 100,
    "episodes": 1000,
    "tuned": False,
    "settings": {"gamma": 1.0, "policy_kwargs": {"initial_probs": [0.95, 0.05]}},
}

FIGURES = {
    "2.2": BookFigure(
        "Figure 2.2: ε-greedy action values on the ten-armed testbed",
        _TESTBED
        | {"agents": {f"ε = {epsilon}": _build_sample_average(epsilon) for epsilon in (0, 0.01, 0.1)}},
        metrics=("return", "optimal"),
    ),
    "2.3": BookFigure(
        "Figure 2.3: optimistic initial values, α = 0.1",
        _TESTBED
        | {
            "agents": {
                "Optimistic, greedy: Q₁ = 5, ε = 0": _build_constant_step(0.0, 5.0),
                "Realistic, ε-greedy: Q₁ = 0, ε = 0.1": _build_constant_step(0.1, 0.0),
            }
        },
        metrics=("optimal",),
    ),
    "2.4": BookFigure(
        "Figure 2.4: upper-confidence-bound action selection",
        _TESTBED
        | {
            "agents": {
                "UCB, c = 2": {"algorithm": "ucb", "c": 2.0},
                "ε-greedy, ε = 0.1": _build_sample_average(0.1),
            }
        },
        metrics=("return",),
    ),
    "2.5": BookFigure(
        "Figure 2.5: the gradient bandit when the means are near +4",
        _TESTBED
        | {
            "env_kwargs": {"mean_offset": 4.0},
            "agents": {
                f"α = {rate}, {'with' if baseline else 'without'} baseline": {
                    "algorithm": "gradient-bandit",
                    "learning_rate": rate,
                    "baseline": baseline,
                }
                for baseline in (True, False)
                for rate in (0.1, 0.4)
            },
        },
        metrics=("optimal",),
    ),
    "2.6": BookFigure(
        "Figure 2.6: a parameter study on the ten-armed testbed",
        _TESTBED
        | {
            "points": 1,
            "agents": {
                "ε-greedy": _build_sample_average(0.0) | {"sweep": {"epsilon": _list_powers_of_two(-7, -2)}},
                "Gradient bandit": {
                    "algorithm": "gradient-bandit",
                    "sweep": {"learning_rate": _list_powers_of_two(-5, 2)},
                },
                "UCB": {"algorithm": "ucb", "sweep": {"c": _list_powers_of_two(-4, 2)}},
                "Optimistic, greedy": _build_constant_step(0.0, 0.0)
                | {"sweep": {"initial_value": _list_powers_of_two(-2, 2)}},
            },
        },
        study_score="training_return",
        parameter_names={"epsilon": "ε", "learning_rate": "α", "c": "c", "initial_value": "Q₁"},
        y_label="Average reward over the first 1,000 steps",
    ),
    "example-13.1": BookFigure(
        "Example 13.1: the short corridor with switched actions",
        _CORRIDOR
        | {
            # A step size of zero leaves each policy as it starts, and `compare` scores it exactly.
            "seeds": 1,
            "episodes": 1,
            "agents": {
                "J(p)": _build_reinforce(0.0)
                | {
                    "sweep": {
                        "policy_kwargs.initial_probs": [[(100 - n) / 100, n / 100] for n in range(4, 99)]
                    }
                }
            },
        },
        study_score="final_return",
        y_label="Value of the start state",
        y_limits=(-100, -5),
        annotations={"ε-greedy left": 0.05, "best stochastic policy": 0.59, "ε-greedy right": 0.95},
    ),
    "13.1": BookFigure(
        "Figure 13.1: REINFORCE on the short corridor",
        _CORRIDOR
        | {
            "agents": {
                "α = 2⁻¹²": _build_reinforce(2**-12),
                "α = 2⁻¹³": _build_reinforce(2**-13),
                "α = 2⁻¹⁴": _build_reinforce(2**-14),
            }
        },
        metrics=("return",),
        y_label="Total reward of an episode",
        y_limits=(-95, -5),
    ),
    "13.2": BookFigure(
        "Figure 13.2: a baseline makes REINFORCE learn much faster",
        _CORRIDOR
        | {
            "agents": {
                "With baseline, α = 2⁻⁹, αʷ = 2⁻⁶": {
                    "algorithm": "reinforce-baseline",
                    "learning_rate": 2**-9,
                    "value_learning_rate": 2**-6,
                },
                "REINFORCE, α = 2⁻¹³": _build_reinforce(2**-13),
            }
        },
        metrics=("return",),
        y_label="Total reward of an episode",
        y_limits=(-95, -5),
    ),
}
