"""`Results` built from given numbers, for tests of summaries and reports that need no training."""

import numpy as np

from pg_agents import Results
from pg_agents.experiments.storage.records import AgentMetadata, Budget, EnvMetadata, ExperimentMetadata, Run

BUDGET = Budget("timesteps", 40_000, 4)
METRICS = ("return", "entropy", "seconds")


def build_results(final_returns, agent_metadata=None, sweeps=None, **run_fields):
    """`final_returns[env][agent]` lists each seed's return, with None for a failed run.

    Each of `run_fields` is a function of the run. A run's return curve rises linearly to its final return.
    """
    runs = []
    for env, returns_by_agent in final_returns.items():
        for agent, returns in returns_by_agent.items():
            for seed, final_return in enumerate(returns):
                if final_return is None:
                    runs.append(Run(agent, seed, "failed", error="ValueError: x", env=env))
                    continue
                curves = np.array(
                    [np.arange(1, 5) * final_return / 4, [np.nan, 2, np.nan, 1], np.arange(1, 5) * (seed + 1)]
                )
                run = Run(
                    agent, seed, "ok", BUDGET.size, 10, final_return, 1.0, final_return / 2,
                    evaluation="sampled", env=env, metrics=METRICS, curves=curves,
                )  # fmt: skip
                runs.append(run._replace(**{name: get_value(run) for name, get_value in run_fields.items()}))
    agents = {run.agent: AgentMetadata("settings") for run in runs} | (agent_metadata or {})
    metadata = ExperimentMetadata(
        envs={env: EnvMetadata("", BUDGET, agents) for env in final_returns},
        seeds=sorted({run.seed for run in runs}),
        eval_episodes=20,
        sweeps=sweeps or {},
        command="",
        versions={},
    )
    return Results(metadata, runs)
