"""Executes the runs that an experiment lacks, and stores each as it finishes."""

import warnings
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from pg_agents.experiments.config import description, format_1
from pg_agents.experiments.config.agent_source import AgentSource, SweepVariant
from pg_agents.experiments.config.agent_spec import AgentResolver
from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.execution.dry_run import create_dry_run_model, estimate_run_seconds
from pg_agents.experiments.execution.evaluation import compute_optimum
from pg_agents.experiments.execution.job import Job, RunOptions, RunResult
from pg_agents.experiments.execution.progress import show_progress_bars
from pg_agents.experiments.execution.saved_models import delete_models, get_model_path, write_model
from pg_agents.experiments.execution.scheduling import PendingRuns, Scheduler
from pg_agents.experiments.execution.worker import limit_threads
from pg_agents.experiments.storage.database import ResultsDatabase
from pg_agents.experiments.storage.records import (
    DEFAULTS_VERSION,
    SCORED,
    AgentMetadata,
    Budget,
    EnvMetadata,
    ExperimentMetadata,
    Run,
)

type JobKey = tuple[str, str]  # the env's name and the agent's label
type AgentDoneHook = Callable[[str, str, list[Run]], object]


@dataclass(frozen=True)
class ExperimentPlan:
    """The validated arguments of `compare`."""

    agents: Mapping[str, AgentSource]
    env_specs: list[EnvSpec]
    budgets: Mapping[str, Budget]
    seeds: list[int]
    options: RunOptions


class ExperimentRunner:
    def __init__(self, plan: ExperimentPlan, database: ResultsDatabase | None) -> None:
        self._plan = plan
        self._database = database
        stored = database.find_metadata() if database else None
        # An experiment resumes with the defaults that it began with, so that all its runs share them.
        self._defaults_version = stored.defaults_version if stored else DEFAULTS_VERSION
        # Env arguments may depend on the seed, and a resumed experiment may have other seeds.
        self._description_seed = (stored.seeds if stored else plan.seeds)[0]
        self._jobs: dict[JobKey, Job] = {}
        self._env_code: dict[str, list[object]] = {}
        for env_spec in plan.env_specs:
            self._resolve_jobs(env_spec)
        self._runs: dict[JobKey, list[Run]] = {key: [] for key in self._jobs}
        self.metadata = ExperimentMetadata(
            envs=self._describe_envs(),
            seeds=plan.seeds,
            eval_episodes=plan.options.eval_episodes,
            sweeps={
                label: description.describe_sweep_point(agent)
                for label, agent in plan.agents.items()
                if isinstance(agent, SweepVariant)
            },
            command=description.get_command(),
            versions=description.get_versions(),
            eval_points=plan.options.eval_points,
            defaults_version=self._defaults_version,
        )

    def execute(self, n_jobs: int, progress: bool, on_agent_done: AgentDoneHook | None) -> list[Run]:
        """Return every run of the plan. Nothing is written until all agents have been validated."""
        stale_jobs = self._load_reusable_runs()
        with limit_threads():
            pending = self._prepare_pending_runs()
            if self._database:
                self._begin_experiment(self._database, stale_jobs)
            finished_counts = Counter(dict.fromkeys(self._plan.agents, 0))
            for (_, label), runs in self._runs.items():
                finished_counts[label] += len(runs)
            runs_per_agent = len(self._plan.seeds) * len(self._plan.env_specs)
            with show_progress_bars(finished_counts, runs_per_agent, progress) as advance:

                def report_if_done(key: JobKey) -> None:
                    if on_agent_done and len(self._runs[key]) == len(self._plan.seeds):
                        on_agent_done(*key, self._runs[key])

                def accept_results(results: list[RunResult]) -> None:
                    key = results[0].run.env, results[0].run.agent
                    self._store_results(results)
                    self._runs[key] += [result.run for result in results]
                    advance(key[1], len(results))
                    report_if_done(key)

                for key in self._jobs:
                    report_if_done(key)
                try:
                    Scheduler(pending, n_jobs, accept_results).execute_all()
                finally:
                    # Runs may modify what their factory refers to, as A2C does with `policy_kwargs`.
                    if self._database:
                        self._database.accept_settings(replace(self.metadata, envs=self._describe_envs()))
        return [run for runs in self._runs.values() for run in runs]

    def _resolve_jobs(self, env_spec: EnvSpec) -> None:
        budget = self._plan.budgets[env_spec.name]
        with closing(env_spec.make(self._description_seed)) as env:
            resolver = AgentResolver(
                env_spec, env.observation_space, env.action_space, budget, self._defaults_version
            )
            self._env_code[env_spec.name] = description.find_env_code(env_spec, env)
            if self._defaults_version > 1:  # format 1 did not record these
                kwargs = env_spec.get_kwargs(self._description_seed)
                self._env_code[env_spec.name] += description.hash_env_files(kwargs, env)
        for label, agent in self._plan.agents.items():
            job = Job(resolver.resolve_agent(label, agent), env_spec, budget, self._plan.options)
            self._jobs[job.key] = job

    def _describe_envs(self) -> dict[str, EnvMetadata]:
        envs = {}
        for env_spec in self._plan.env_specs:
            name = env_spec.name
            agents = [self._jobs[name, label].agent for label in self._plan.agents]
            envs[name] = EnvMetadata(
                description.describe_env(env_spec, self._env_code[name], self._plan.options.callback),
                self._plan.budgets[name],
                {
                    agent.label: AgentMetadata(description.describe_agent(agent), agent.source)
                    for agent in agents
                },
            )
        return envs

    def _load_reusable_runs(self) -> set[JobKey]:
        """Return the jobs whose stored runs are stale, and must be deleted."""
        if self._database is None:
            return set()
        stored_runs = self._database.load_matching_runs(self.metadata)
        stale_jobs = {(run.env, run.agent) for run in stored_runs if self._is_stale(run)}
        seeds, directory = set(self._plan.seeds), self._database.directory
        for run in stored_runs:
            # A failed run is repeated, since its cause, such as a lack of memory, may be gone.
            is_reusable = run.status in SCORED and (run.env, run.agent) not in stale_jobs
            lacks_model = self._plan.options.save_models and not get_model_path(directory, run.key).exists()
            if is_reusable and run.seed in seeds and not lacks_model:
                self._runs[run.env, run.agent].append(run)
        for env_name, label in sorted(stale_jobs):
            warnings.warn(
                f"The stored runs of {label!r} on {env_name} are replaced: either its settings cannot be "
                "fingerprinted, or pg-agents 0.1 scored them without their exploration noise or action masks",
                stacklevel=4,
            )
        return stale_jobs

    def _is_stale(self, run: Run) -> bool:
        env = self.metadata.envs[run.env]
        settings = env.agents[run.agent].settings
        if description.NO_FINGERPRINT in env.settings + settings:
            return True
        return run.status in SCORED and not run.mode and format_1.has_changed_scoring(settings)

    def _prepare_pending_runs(self) -> list[PendingRuns]:
        """Validate every agent, and only then compile any."""
        dry_runs = []
        for (env_name, label), job in self._jobs.items():
            if self._defaults_version == 1:
                factory = format_1.restore_constructor_defaults(label, job.agent.factory)
                job = replace(job, agent=replace(job.agent, factory=factory))
            finished_seeds = {run.seed for run in self._runs[job.key]}
            seeds = [seed for seed in self._plan.seeds if seed not in finished_seeds]
            model = create_dry_run_model(job, list(dict.fromkeys(seeds[:2] + self._plan.seeds[:2]))[:2])
            agents = self.metadata.envs[env_name].agents
            agents[label] = replace(agents[label], implementation=description.get_implementation(model))
            if seeds:
                dry_runs.append((job, seeds, model))
            elif model is not None and model.env is not None:
                model.env.close()
        pending = []
        while dry_runs:  # each model is freed as soon as it has been timed
            job, seeds, model = dry_runs.pop()
            pending.append(PendingRuns(job, deque(seeds), estimate_run_seconds(job, model)))
        return pending[::-1]

    def _begin_experiment(self, database: ResultsDatabase, stale_jobs: set[JobKey]) -> None:
        envs = {
            spec.name: replace(self.metadata.envs[spec.name], optimum=compute_optimum(spec))
            for spec in self._plan.env_specs
        }
        for env_name, label in stale_jobs:
            delete_models(database.directory, env_name, label)
        self.metadata = database.begin_experiment(replace(self.metadata, envs=envs), stale_jobs)

    def _store_results(self, results: list[RunResult]) -> None:
        if self._database is None:
            return
        for run, model_archive in results:
            if model_archive is not None:
                write_model(model_archive, get_model_path(self._database.directory, run.key))
        self._database.add_runs([result.run for result in results])
