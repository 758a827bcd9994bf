"""How time and memory grow. Each memory figure is from a new process, and needs Linux."""

import tempfile
from functools import partial

from benchmarks.sb3_comparison import run_testbed
from benchmarks.tables import format_number, print_header, print_row
from benchmarks.timing import (
    measure_seconds,
    pin_to_cores,
    run_python,
)
from pg_agents import REINFORCEBaseline, compare

SCRIPT = """
import time
import gymnasium as gym, numpy as np
from functools import partial
from pg_agents import *
from pg_agents.theory import analyze, estimator_report
# getrusage would start from the parent's peak.
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
workload = lambda n: {}
workload({})
before, start_time = peak(), time.perf_counter()
workload({})
print(time.perf_counter() - start_time, peak() - before, peak())
"""
MDP = '(env := gym.make("RandomMDP-v0", n_states=n, n_actions=4, branching=5))'
CORRIDOR = '"ShortCorridor-v0"'
WORKLOADS = [
    (
        "`analyze` a table, {:,} states",
        f"analyze(np.full((n, 4), 0.25), {MDP}, gamma=0.99).visitation",
        10**4,
    ),
    (
        "`analyze` a `LinearPolicy`, {:,} states",
        f'analyze(REINFORCE("LinearPolicy", {MDP}), env, gamma=0.99).gradient',
        10**4,
    ),
    (
        "`estimator_report`, {:,} episodes",
        f'estimator_report(REINFORCE("LinearPolicy", {CORRIDOR}), {CORRIDOR}, episodes=n)',
        10**5,
    ),
    ("`GradientBandit`, {:,} pulls", 'GradientBandit("LinearPolicy", "GaussianBandit-v0").learn(n)', 10**6),
    ("`PPO`, {:,} steps", 'PPO("MlpPolicy", "CartPole-v1").learn(n)', 5 * 10**4),
    ("`DQN`, {:,} steps", 'DQN("MlpPolicy", "CartPole-v1", buffer_size=10_000).learn(n)', 5 * 10**4),
    (
        "`compare`, {:,} pulls in a run",
        'compare(["gradient-bandit"], "GaussianBandit-v0", seeds=1, timesteps=n)',
        10**6,
    ),
]


def main() -> None:
    print_header("Work", "Seconds", "Added memory", "Process peak")
    for workload, call, size in WORKLOADS:
        run_python("-c", SCRIPT.format(call, 1000, 1000))  # so that compiling takes none of the memory
        for n in (size, 10 * size):
            elapsed, added_memory, peak = map(
                float, run_python("-c", SCRIPT.format(call, 1000, n))[1].split()
            )
            print_row(workload.format(n), format_number(elapsed), f"{added_memory:.0f} MB", f"{peak:.0f} MB")
    run_testbed(2)
    for problems in (1000, 10_000):
        print_row(
            f"The testbed, {problems:,} seeds",
            format_number(measure_seconds(partial(run_testbed, problems))),
            "",
            "",
        )
    with pin_to_cores(2):
        agents = {"long": partial(REINFORCEBaseline, "MlpPolicy")}
        for n_jobs in (1, 2):
            long_runs = partial(compare, agents, "CartPole-v1", seeds=16, timesteps=10**6, n_jobs=n_jobs)
            print_row(
                f"16 runs of 1M CartPole steps, `n_jobs={n_jobs}`",
                format_number(measure_seconds(long_runs)),
                "",
                "",
            )
        with tempfile.TemporaryDirectory() as directory:
            command = "-m", "pg_agents", "figure", "all", "--out", directory
            run_python(*command, "--seeds", "2")
            print_row("`pg-agents figure all`, two cores", format_number(run_python(*command)[0]), "", "")
