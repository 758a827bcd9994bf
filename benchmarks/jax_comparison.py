"""Beside compiled JAX programs, which run in an environment of their own: see `make benchmark`."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.tables import format_ratios, print_header, print_ratio_row
from benchmarks.timing import (
    FIRST_SEED,
)

SEEDS = range(FIRST_SEED, FIRST_SEED + 9)
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", ".venv-peers/bin/python")
PEERS = str(Path(__file__).with_name("peers") / "jax_peers.py")

# Each of ours runs in a process of its own too, and answers as the peers do.
OURS = """
import sys, time
from functools import partial
from stable_baselines3.common.env_util import make_vec_env
import pg_agents
for seed in map(int, sys.stdin):
    start_time = time.perf_counter()
    pg_agents.{}
    print(0, time.perf_counter() - start_time, flush=True)
"""
TESTBED = (
    'compare({"g": partial(pg_agents.GradientBandit, "LinearPolicy")}, "GaussianBandit-v0", seeds=2000, '
    'timesteps=1000, env_kwargs=lambda s: {"problem_seed": s}, n_jobs=1)'
)
CORRIDOR_RUNS = (
    'compare({"r": partial(pg_agents.REINFORCE, "LinearPolicy", gamma=1, episodes_per_update=1)}, '
    '"ShortCorridor-v0", seeds=1000, timesteps=STEPS // 1000, n_jobs=1)'
)
LONG_PULLS = 20_000_000
BANDIT = 'GradientBandit("LinearPolicy", "GaussianBandit-v0", seed=seed).learn(STEPS)'
WORKLOADS = [
    (
        "CartPole: `PPO` against rejax's, both with SB3's defaults",
        "cartpole_ppo",
        'PPO("MlpPolicy", "CartPole-v1", seed=seed).learn(STEPS)',
    ),
    (
        "CartPole, 64x64, 16 envs x 32 steps: `ActorCritic` against rejax's one-epoch PPO",
        "cartpole",
        'ActorCritic("MlpPolicy", make_vec_env("CartPole-v1", 16), n_steps=32, seed=seed).learn(STEPS)',
    ),
    (
        "Pendulum, 32 candidates x 8 episodes, 8 units: `CMAES` against gymnax's rollouts alone",
        "pendulum",
        'CMAES("MlpPolicy", "Pendulum-v1", population_size=32, episodes_per_candidate=8, '
        "seed=seed).learn(STEPS)",
    ),
    (
        "Gradient bandit, 2 million pulls: one `learn` against 2,000 problems in lockstep",
        "testbed",
        BANDIT,
    ),
    (
        "Corridor, `episodes_per_update=1`: one run against 1,000 in lockstep",
        "corridor",
        'REINFORCE("LinearPolicy", "ShortCorridor-v0", gamma=1, episodes_per_update=1, '
        "seed=seed).learn(STEPS)",
    ),
]


@contextmanager
def start_server(*command: str) -> Iterator[Callable[[int], tuple[int, float]]]:
    """A function from a seed to the steps and seconds of one call in a new process."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def call(seed: int) -> tuple[int, float]:
            print(seed, file=child.stdin, flush=True)
            steps, seconds = child.stdout.readline().split()  # type: ignore[union-attr]
            return int(steps), float(seconds)

        yield call


def get_peer_command(name: str) -> tuple[str, ...]:
    return PEERS_PYTHON, PEERS, name


def get_our_command(call: str) -> tuple[str, ...]:
    return sys.executable, "-c", OURS.format(call)


def measure_first_call(command: tuple[str, ...]) -> tuple[float, float]:
    """The seconds of the call alone, and from the process's start to its result."""
    start_time = time.perf_counter()
    with start_server(*command) as call:
        return call(FIRST_SEED)[1], time.perf_counter() - start_time


def compare_process_times(name: str, call: str) -> str:
    return format_ratios(
        [
            measure_first_call(get_peer_command(name))[1] / measure_first_call(get_our_command(call))[1]
            for _ in range(3)
        ]
    )


def measure_server_rates(name: str, call: str, steps: int | None = None) -> tuple[str, Any]:
    """The call, with the peer's steps unless given others, and each side's steps a second."""
    with start_server(*get_peer_command(name)) as peer_server:
        peer_steps = peer_server(0)[0]
        steps = steps or peer_steps
        call = call.replace("STEPS", str(steps))
        with start_server(*get_our_command(call)) as our_server:
            our_server(0)
            # The two sides alternate, so that a change in the machine's speed affects both.
            pairs = [(steps / our_server(seed)[1], peer_steps / peer_server(seed)[1]) for seed in SEEDS]
    return call, list(zip(*pairs, strict=True))


def are_peers_installed() -> bool:
    command = [PEERS_PYTHON, "-c", "import rejax"]
    return Path(PEERS_PYTHON).exists() and subprocess.run(command, capture_output=True).returncode == 0


def main() -> None:
    if not are_peers_installed():
        print(f"Skipped: {PEERS_PYTHON} cannot import rejax. `make benchmark` installs it.")
        return
    print_header("Work", "Ours", "JAX", "Warm", "From process start")
    for workload, name, template in WORKLOADS:
        call, (our_rates, peer_rates) = measure_server_rates(name, template)
        # With SB3's defaults, rejax compiles for minutes.
        process_ratio = "" if name == "cartpole_ppo" else compare_process_times(name, call)
        print_ratio_row(workload, our_rates, peer_rates, "/s", process_ratio)
    our_rates, peer_rates = measure_server_rates("testbed", BANDIT, LONG_PULLS)[1]
    print_ratio_row("Gradient bandit: a long `learn`, of 20 million pulls", our_rates, peer_rates, "/s", "")
    our_rates, peer_rates = measure_server_rates("corridor", CORRIDOR_RUNS)[1]
    print_ratio_row("1,000 corridor runs through `compare`", our_rates, peer_rates, "/s", "")
    with start_server(*get_our_command(TESTBED)) as our_server:
        our_server(0)
        times = [(our_server(seed)[1], measure_first_call(get_peer_command("testbed"))[0]) for seed in SEEDS]
    workload = "The testbed through `compare`, against the script's first call"
    print_ratio_row(workload, *zip(*times, strict=True), " s", compare_process_times("testbed", TESTBED))
