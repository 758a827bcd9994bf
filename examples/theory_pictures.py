"""Draws the figures of docs/exact-analysis.md: `python examples/theory_pictures.py [OUTPUT_DIRECTORY]`."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from pg_agents import REINFORCE, ActorCritic, GeneticSearch, REINFORCEBaseline, theory

CORRIDOR = "ShortCorridor-v0"


def plot_corridor_paths():
    settings = {"gamma": 1.0, "policy_kwargs": {"initial_probs": [0.95, 0.05]}, "seed": 0}
    agents = {
        "REINFORCE": REINFORCE("LinearPolicy", CORRIDOR, 2**-13, **settings),
        "with baseline": REINFORCEBaseline("LinearPolicy", CORRIDOR, 2**-11, **settings),
        "actor-critic": ActorCritic("LinearPolicy", CORRIDOR, 2**-10, **settings),
    }
    paths = {name: theory.learning_path(agent, CORRIDOR, timesteps=20_000) for name, agent in agents.items()}
    episodes = agents["REINFORCE"].num_episodes
    paths["exact ascent"] = theory.exact_ascent(
        [[0.95, 0.05]], CORRIDOR, learning_rate=2**-13, steps=episodes
    )
    return theory.plot_policy_landscape(CORRIDOR, paths)


def plot_plateau_paths():
    start = [[0.9, 0.1], [0.9, 0.1]]
    paths = {
        name: theory.exact_ascent(start, "Plateau-v0", 0.9, learning_rate=0.1, steps=300, natural=natural)
        for name, natural in (("plain gradient", False), ("natural gradient", True))
    }
    return theory.plot_policy_landscape("Plateau-v0", paths, 0.9)


def plot_gridworld_search():
    # θ₀ is the preference for moving inward from the two ends, and θ₁ for moving right in the aliased cells.
    env = gym.make("AliasedGridworld-v0")
    features = np.zeros((4, 2, 2))
    features[0, 1, 0] = features[3, 0, 0] = features[1, 1, 1] = 1
    start = np.array([[0.8, 0.2], [0.1, 0.9], [0.5, 0.5], [0.2, 0.8]])
    policy_kwargs = {"features": features, "initial_probs": start}
    model = GeneticSearch("LinearPolicy", env, episodes_per_candidate=30, policy_kwargs=policy_kwargs, seed=0)
    return theory.plot_search(model, env, horizon=1000, timesteps=75_000)


figures = {
    "corridor-paths": plot_corridor_paths(),
    "plateau-paths": plot_plateau_paths(),
    "spread": theory.plot_estimator_spread([[0.5, 0.5]], CORRIDOR),
    "reward-shift": theory.plot_reward_shift(np.full((1, 10), 0.1), "GaussianBandit-v0"),
    "gae": theory.plot_gae_tradeoff([[0.3, 0.7]], CORRIDOR),
    "search": plot_gridworld_search(),
}
output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/theory")
output_directory.mkdir(parents=True, exist_ok=True)
for name, figure in figures.items():
    path = output_directory / f"theory-{name}.png"
    figure.savefig(path, dpi=100)
    print(path)
