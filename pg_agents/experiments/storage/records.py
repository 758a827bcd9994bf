"""The stored data of an experiment: its metadata, and a record of each run."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypedDict

import numpy as np

from pg_envs import checks

EPISODE_METRICS = ("return", "regret", "optimal")
DIAGNOSTIC_METRICS = ("entropy", "value_loss", "explained_variance", "approx_kl", "grad_norm")
METRICS = (*EPISODE_METRICS, *DIAGNOSTIC_METRICS, "eval_return", "seconds")
SCORED = ("ok", "untrained")  # the other statuses are "failed" and "missing"
MAX_BUDGET = 10**12
MAX_POINTS = 100_000
DEFAULTS_VERSION = 2

type Status = Literal["ok", "untrained", "failed", "missing"]


@dataclass(frozen=True)
class Budget:
    """The training length of each run, and the number of points in its curves."""

    unit: Literal["timesteps", "episodes"]
    size: int
    points: int

    @classmethod
    def from_arguments(cls, timesteps: int | None, episodes: int | None, points: int | None = None) -> Self:
        """Validate the arguments of `compare` for one env."""
        if (timesteps is None) == (episodes is None):
            raise ValueError("Give one budget: either timesteps or episodes")
        unit: Literal["timesteps", "episodes"] = "timesteps" if episodes is None else "episodes"
        size = checks.validate_integer(unit, timesteps if episodes is None else episodes, 1, MAX_BUDGET)
        if points is None:
            points = 100 if episodes is None else size if size <= 10_000 else 1_000
        return cls(unit, size, min(size, checks.validate_integer("points", points, 1, MAX_POINTS)))

    @cached_property
    def positions(self) -> np.ndarray:
        """The last step or episode that each point covers."""
        return -(-np.arange(1, self.points + 1) * self.size // self.points)

    def find_point(self, position: int) -> int:
        """Return the index of the point that covers this step or episode."""
        return min(max(position - 1, 0) * self.points // self.size, self.points - 1)

    def __str__(self) -> str:
        return f"{self.size:,} {self.unit}"


@dataclass(frozen=True)
class AgentMetadata:
    """One agent on one env. Format 1 did not record `source` and `implementation`, which are then empty."""

    settings: str  # the factory and its arguments, as `describe_value` formats them
    # "defaults", "shipped", "rl-zoo3", "user" or "optuna"; several are joined, as in "rl-zoo3 + user".
    source: str = ""
    implementation: str = ""  # "pg-agents", "SB3", or the top-level package of the algorithm's class


@dataclass(frozen=True)
class EnvMetadata:
    """One env of an experiment, with its budget and the agents' settings for it."""

    settings: str
    budget: Budget
    agents: dict[str, AgentMetadata]  # by label
    optimum: float | None = None  # the return of the best memoryless policy, where it is known


class SweepPoint(TypedDict):
    family: str  # the label of the sweep
    parameters: dict[str, int | float | str]


@dataclass(frozen=True)
class ExperimentMetadata:
    """Every agent runs on every env with every seed."""

    envs: dict[str, EnvMetadata]  # by name
    seeds: list[int]
    eval_episodes: int
    sweeps: dict[str, SweepPoint]  # by agent label
    command: str
    versions: dict[str, list[str]]  # each package's versions that wrote runs
    eval_points: int = 0  # the number of evaluations during each run
    defaults_version: int = DEFAULTS_VERSION  # selects the defaults with which the experiment resumes

    @property
    def agent_labels(self) -> list[str]:
        return list(next(iter(self.envs.values())).agents)


class RunKey(NamedTuple):
    env: str
    agent: str
    seed: int


class Run(NamedTuple):
    """One agent trained on one env with one seed. A number that the run did not produce is NaN."""

    agent: str
    seed: int
    status: Status
    timesteps: float = math.nan
    episodes: float = math.nan
    final_return: float = math.nan
    seconds: float = math.nan
    training_return: float = math.nan
    regret: float = math.nan
    collapsed: float = math.nan
    updates: float = math.nan
    evaluation: str = ""  # "exact" or "sampled"
    error: str = ""
    env: str = ""
    greedy_return: float = math.nan
    mode: str = ""  # "compiled", "stepwise" or "torch"
    mode_reason: str = ""
    metrics: tuple[str, ...] = ()  # the name of each row of `curves`, from METRICS
    curves: np.ndarray | None = None  # shape (len(metrics), budget.points)

    @property
    def key(self) -> RunKey:
        return RunKey(self.env, self.agent, self.seed)

    def get_curve(self, metric: str) -> np.ndarray | None:
        return (
            None
            if self.curves is None or metric not in self.metrics
            else self.curves[self.metrics.index(metric)]
        )


RUN_COLUMNS = Run._fields[:-2]  # the columns of `Results.runs`
