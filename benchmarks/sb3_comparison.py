"""Beside SB3's A2C: the textbook agents, `predict`, and the time to the first step."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env

import pg_agents
from benchmarks.tables import format_number, format_ratios, print_header, print_ratio_row, print_row
from benchmarks.timing import (
    SEEDS,
    measure_rate,
    measure_rates,
    measure_seconds_per_call,
    run_python,
)
from pg_agents import ActorCritic, GradientBandit, REINFORCEBaseline, compare

CORRIDOR, TESTBED, CARTPOLE = "ShortCorridor-v0", "GaussianBandit-v0", "CartPole-v1"
LINEAR_AGENTS = {
    CORRIDOR: [
        "REINFORCE",
        "REINFORCEBaseline",
        "ActorCritic",
        "AllActions",
        "HillClimbing",
        "GeneticSearch",
        "CMAES",
    ],
    TESTBED: ["GradientBandit", "QLearning", "UCB", "ActorCritic", "AllActions"],
}


class TorchOnlyTanh(torch.nn.Tanh):
    """A subclass does not compile, so it selects torch mode."""


def measure_agent_rates(
    agent: Any, policy: str, create_env: Callable[[], Any], steps: int, **settings: Any
) -> list[float]:
    return measure_rates(lambda seed: agent(policy, create_env(), seed=seed, **settings), steps)


def run_testbed(problems: int = 2000) -> None:
    results = compare(
        {"gradient": partial(GradientBandit, "LinearPolicy")},
        TESTBED,
        seeds=problems,
        timesteps=1000,
        env_kwargs=lambda seed: {"problem_seed": seed},
        n_jobs=1,
        progress=False,
    )
    assert (results.runs.status == "ok").all()


def create_linear_agent(name: str, env_id: str, seed: int) -> Any:
    return getattr(pg_agents, name)("LinearPolicy", env_id, seed=seed)


def report_linear_agents() -> None:
    print_header("LinearPolicy", "Steps", "A2C", "Ratio", "Of its own speed, with Checkpoint and Eval")
    for env_id, names in LINEAR_AGENTS.items():
        a2c = measure_agent_rates(A2C, "MlpPolicy", partial(str, env_id), 2000)
        for name in names:
            without_callbacks, ratios = [], []
            for seed in SEEDS:
                make = partial(create_linear_agent, name, env_id)
                make(seed).learn(1, lambda *_: True).predict(0)  # a trigger's step and `predict` compile too
                with tempfile.TemporaryDirectory() as directory:
                    evaluation = EvalCallback(
                        make_vec_env(env_id), eval_freq=10**6, deterministic=False, verbose=0
                    )
                    without_callbacks.append(measure_rate(make, 5 * 10**6, seed))
                    with_callbacks = measure_rate(
                        make, 5 * 10**6, seed, callback=[CheckpointCallback(10**6, directory), evaluation]
                    )
                ratios.append(with_callbacks / without_callbacks[-1])
            print_ratio_row(f"`{name}`, {env_id}", without_callbacks, a2c, "/s", format_ratios(ratios))


def report_networks() -> None:
    print_header("CartPole, 64x64 networks", "Ours", "Peer", "Ratio")
    a2c = measure_agent_rates(A2C, "MlpPolicy", lambda: CARTPOLE, 2000)
    for agent in (REINFORCEBaseline, ActorCritic):
        name = f"`{agent.__name__}`"
        print_ratio_row(
            f"{name} compiled, against A2C",
            measure_agent_rates(agent, "MlpPolicy", lambda: CARTPOLE, 500_000),
            a2c,
            "/s",
        )
    for n_envs in (1, 16):
        env, steps = partial(make_vec_env, CARTPOLE, n_envs), 2000 * n_envs // min(n_envs, 2)
        rmsprop = {
            "n_steps": 5,
            "policy_kwargs": {"optimizer_class": torch.optim.RMSprop, "activation_fn": TorchOnlyTanh},
        }
        ours, peer = (
            measure_agent_rates(ActorCritic, "MlpPolicy", env, steps, **rmsprop),
            measure_agent_rates(A2C, "MlpPolicy", env, steps),
        )
        print_ratio_row(
            f"`ActorCritic` on torch, {n_envs} env(s) x 5 steps an update, against A2C", ours, peer, "/s"
        )
    observation = np.zeros(4, np.float32)
    models = REINFORCEBaseline("MlpPolicy", CARTPOLE), A2C("MlpPolicy", CARTPOLE)
    ours, peer = (
        [1e6 * measure_seconds_per_call(partial(model.predict, observation)) for _ in SEEDS]
        for model in models
    )
    print_ratio_row("`predict` on one observation, against A2C's", ours, peer, " µs")


def report_startup() -> None:
    print_header("Seconds from process start to the first step", "Empty cache", "Cached", "SB3")
    script = (
        "import time; t = time.time(); from {} import {} as A; A({!r}, {!r}).learn(1); print(time.time() - t)"
    )
    for name, policy, env_id, peer_name in (
        ("REINFORCEBaseline", "LinearPolicy", f"pg_envs:{CORRIDOR}", "A2C"),
        ("REINFORCEBaseline", "MlpPolicy", CARTPOLE, "A2C"),
        ("PPO", "MlpPolicy", CARTPOLE, "A2C"),  # SB3's PPO would train on a whole rollout
        ("SAC", "MlpPolicy", "Pendulum-v1", "SAC"),
    ):
        ours = script.format("pg_agents", name, policy, env_id)
        with tempfile.TemporaryDirectory() as cache:
            times = [float(run_python("-c", ours, NUMBA_CACHE_DIR=cache)[1]) for _ in range(2)]
        peer = script.format("stable_baselines3", peer_name, "MlpPolicy", env_id)
        times.append(float(run_python("-c", peer)[1]))
        print_row(f"`{name}`, `{policy}`", *map(format_number, times))


def main() -> None:
    report_linear_agents()
    report_networks()
    report_startup()
