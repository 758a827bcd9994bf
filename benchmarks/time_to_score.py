"""Seconds until a task is solved, beside PPO with rl-zoo3's settings. Scoring is not timed."""

import math
import statistics
import time
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.control_scores import create_tuned_model, evaluate_model
from benchmarks.tables import format_number, print_header, print_ratio_row, print_row
from benchmarks.timing import (
    FIRST_SEED,
    run_python,
)
from pg_agents import REINFORCE

Outcome = tuple[float, float]  # seconds and steps; infinite if the score was never reached
NEVER = math.inf, math.inf
PENDULUM_PPO = {"learning_rate": 1e-3, "n_steps": 1024, "gamma": 0.9, "use_sde": True, "sde_sample_freq": 4}


def is_cartpole_solved(model: Any) -> bool:
    latest = [info["r"] for info in model.ep_info_buffer][-20:]
    return len(latest) == 20 and sum(latest) >= 20 * 475


def solve_cartpole(seed: int) -> Outcome:
    start_time = time.perf_counter()
    model, _ = create_tuned_model("reinforce-baseline", "CartPole-v1", seed)
    while model.num_timesteps < 10**6:
        if is_cartpole_solved(model.learn(total_episodes=5, reset_num_timesteps=False)):
            return time.perf_counter() - start_time, model.num_timesteps
    return NEVER


def solve_cartpole_with_ppo(seed: int) -> Outcome:
    start_time = time.perf_counter()
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    schedules = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, **settings, **schedules)
    model.learn(100_000, ConvertCallback(lambda *_: not is_cartpole_solved(model)))
    return (time.perf_counter() - start_time, model.num_timesteps) if is_cartpole_solved(model) else NEVER


def evaluate_compiled(model: Any) -> float:
    """500 fresh episodes on the compiled path, played by an agent that never updates."""
    player = REINFORCE(
        "MlpPolicy", gym.make("Pendulum-v1"), episodes_per_update=10**9, seed=model.num_timesteps
    )
    player.policy = model.policy
    return float(np.mean(player.learn(total_episodes=500).env.envs[0].get_episode_rewards()))


def solve_pendulum(seed: int) -> Outcome:
    start_time = time.perf_counter()
    model, _ = create_tuned_model("cma-es", "Pendulum-v1", seed)
    elapsed = 0.0
    while model.num_timesteps < 20 * 10**6:
        model.learn(50_000, reset_num_timesteps=False)
        elapsed += time.perf_counter() - start_time
        # A second evaluation guards against one lucky sample of episodes.
        if evaluate_compiled(model) >= -170 and evaluate_model(model, "Pendulum-v1", 500) >= -170:
            return elapsed, model.num_timesteps
        start_time = time.perf_counter()
    return NEVER


def solve_pendulum_with_ppo(seed: int) -> tuple[float, float, float]:
    """Its whole budget, which ends near −170, and its greedy score."""
    start_time = time.perf_counter()
    model = PPO("MlpPolicy", make_vec_env("Pendulum-v1", 4), seed=seed, **PENDULUM_PPO).learn(100_000)
    elapsed = time.perf_counter() - start_time
    return (
        elapsed,
        model.num_timesteps,
        evaluate_model(model, "Pendulum-v1", 500, deterministic=True),
    )


def report_times(workload: str, ours: list[Any], peer: list[Any]) -> None:
    medians = [[statistics.median(column) for column in zip(*runs, strict=True)] for runs in (ours, peer)]
    cells = [
        "{} s ({}–{}), {} steps".format(
            *map(format_number, (median[0], min(runs)[0], max(runs)[0], median[1]))
        )
        + (f", to {median[2]:.0f}" if len(median) > 2 else "")
        for median, runs in zip(medians, (ours, peer), strict=True)
    ]
    print_row(workload, *cells, f"{format_number(medians[1][0] / medians[0][0])}x")


def report_process_times(steps: int, seeds: range) -> None:
    """Whole processes: ours for the steps that the median seed needs, and PPO for its budget."""
    ours = (
        "from benchmarks.control_scores import create_tuned_model; "
        'create_tuned_model("cma-es", "Pendulum-v1", {})[0].learn({})'
    )
    peer = (
        "from stable_baselines3 import PPO; from stable_baselines3.common.env_util import make_vec_env; "
        'PPO("MlpPolicy", make_vec_env("Pendulum-v1", 4), seed={}, **{}).learn(100_000)'
    )
    pairs = [
        (run_python("-c", ours.format(seed, steps))[0], run_python("-c", peer.format(seed, PENDULUM_PPO))[0])
        for seed in seeds
    ]
    print_header("Process start to exit, 3 seeds", "Ours", "PPO", "Ratio")
    print_ratio_row(
        f"Pendulum: our {format_number(steps)} steps, against PPO's budget", *zip(*pairs, strict=True), " s"
    )


def main() -> None:
    print_header("Median seed (minimum–maximum)", "Ours, 21 seeds", "PPO, 3 seeds", "Ratio")
    ours, peers = range(FIRST_SEED, FIRST_SEED + 21), range(FIRST_SEED, FIRST_SEED + 3)
    solve_cartpole(0), solve_pendulum(0)
    report_times(
        "CartPole to 475, `REINFORCEBaseline`",
        [*map(solve_cartpole, ours)],
        [*map(solve_cartpole_with_ppo, peers)],
    )
    searches = [*map(solve_pendulum, ours)]
    report_times("Pendulum to −170, `CMAES`", searches, [*map(solve_pendulum_with_ppo, peers)])
    report_process_times(int(statistics.median(steps for _, steps in searches)), peers)
