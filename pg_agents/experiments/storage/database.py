"""The database of a results directory. SQLite's transactions protect it from a kill or a full disk."""

import math
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from pg_agents.experiments.storage import schema
from pg_agents.experiments.storage.records import ExperimentMetadata, Run

DATABASE_NAME = "results.sqlite"
DERIVED_FILES = (
    "runs.csv",
    "summary.csv",
    "improvement.csv",
    "curves.csv",
    "curves.png",
    "study.csv",
    "study.png",
    "report.html",
)
_ENV_SUBJECT = ""  # no agent has an empty label
_LOCK_TIMEOUT_SECONDS = 60


class ResultsDatabase:
    """Only `begin_experiment`, `accept_settings` and `add_runs` write to the directory."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()
        self.path = self.directory / DATABASE_NAME

    def load(self) -> tuple[ExperimentMetadata, list[Run]]:
        if self.path.is_file():
            with self._open_transaction() as connection:
                if (metadata := self._read_metadata(connection)) is not None:
                    return metadata, self._read_runs(connection, metadata)
        raise FileNotFoundError(f"{self.directory} holds no results")

    def find_metadata(self) -> ExperimentMetadata | None:
        """Return None for a new directory. Raise if writing there would overwrite other files."""
        if self.directory.exists() and not self.directory.is_dir():
            raise ValueError(f"{self.directory} is a file. Results need a directory")
        if self.path.exists():
            with self._open_transaction() as connection:
                if (metadata := self._read_metadata(connection)) is not None:
                    return metadata
        for name in DERIVED_FILES:
            if (self.directory / name).exists():
                raise ValueError(
                    f"{self.directory} has a {name} but no {DATABASE_NAME}. Choose another directory"
                )
        return None

    def load_matching_runs(self, metadata: ExperimentMetadata) -> list[Run]:
        """Return the stored runs, or raise if they belong to an experiment other than `metadata`."""
        if (stored := self.find_metadata()) is None:
            return []
        with self._open_transaction() as connection:
            self._validate_same_experiment(connection, stored, metadata)
            return self._read_runs(connection, stored)

    def begin_experiment(
        self, metadata: ExperimentMetadata, stale: Collection[tuple[str, str]] = ()
    ) -> ExperimentMetadata:
        """Create or migrate the database, and delete the runs of the (env, agent) pairs in `stale`.

        Returns `metadata` with the package versions of the earlier runs added.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        with self._open_transaction("IMMEDIATE") as connection:
            stored = self._read_metadata(connection)
            if stored is None:
                schema.create_tables(connection)
                stored = metadata
            else:
                self._validate_same_experiment(connection, stored, metadata)
                schema.migrate(connection)
            connection.executemany("DELETE FROM runs WHERE env = ? AND agent = ?", stale)
            versions = {
                name: list(dict.fromkeys(stored.versions.get(name, []) + current))
                for name, current in metadata.versions.items()
            }
            metadata = replace(metadata, versions=versions)
            all_seeds = list(dict.fromkeys(stored.seeds + metadata.seeds))
            schema.write_metadata(connection, replace(metadata, seeds=all_seeds))
            _insert_settings(connection, metadata)
        return metadata

    def accept_settings(self, metadata: ExperimentMetadata) -> None:
        """Record other descriptions of the envs and agents as belonging to the same experiment."""
        with self._open_transaction("IMMEDIATE") as connection:
            _insert_settings(connection, metadata)

    def add_runs(self, runs: list[Run]) -> None:
        rows = [
            (*fields, ",".join(metrics), None if curves is None else curves.astype("<f8").tobytes())
            for *fields, metrics, curves in runs
        ]
        placeholders = ", ".join("?" * len(Run._fields))
        with self._open_transaction("IMMEDIATE") as connection:
            connection.executemany(f"INSERT OR REPLACE INTO runs VALUES ({placeholders})", rows)

    @contextmanager
    def _open_transaction(self, behavior: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        try:
            connection = sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
            with closing(connection), connection:
                connection.execute(f"BEGIN {behavior}")
                yield connection
        except sqlite3.OperationalError as error:
            raise OSError(
                f"Cannot use {self.path}: {error}. Runs that were stored before are kept"
            ) from error
        except sqlite3.DatabaseError as error:
            raise self._create_corruption_error(error) from error

    def _read_metadata(self, connection: sqlite3.Connection) -> ExperimentMetadata | None:
        """Return None for an empty database, which a kill during the first write leaves."""
        if not connection.execute("SELECT name FROM sqlite_master").fetchall():
            return None
        version = schema.get_format_version(connection)
        if version > schema.FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format {version}, and this pg-agents reads up to {schema.FORMAT_VERSION}. "
                "Upgrade pg-agents"
            )
        if version < 1:
            raise self._create_corruption_error("it has no format version")
        try:
            return schema.read_metadata(connection)
        except (ValueError, TypeError, KeyError) as error:
            raise self._create_corruption_error(error) from error

    def _read_runs(self, connection: sqlite3.Connection, metadata: ExperimentMetadata) -> list[Run]:
        runs = []
        for *fields, names, blob in schema.select_rows(connection, "runs"):
            run = Run(*(math.nan if field is None else field for field in fields))  # type: ignore[arg-type]
            if blob is not None:
                metrics = _split_metrics(names)
                try:
                    shape = len(metrics), metadata.envs[run.env].budget.points
                    run = run._replace(metrics=metrics, curves=np.frombuffer(blob, "<f8").reshape(shape))
                except (ValueError, KeyError) as error:
                    raise self._create_corruption_error(f"the curves of {run.key} are invalid") from error
            runs.append(run)
        return runs

    def _validate_same_experiment(
        self, connection: sqlite3.Connection, stored: ExperimentMetadata, metadata: ExperimentMetadata
    ) -> None:
        accepted = set(schema.select_rows(connection, "settings"))
        for name, old, new in _pair_properties(stored, metadata, accepted):
            if old != new:
                raise ValueError(
                    f"{self.directory} holds a different experiment: {name} was {old}, and is now {new}. "
                    "Choose another directory"
                )

    def _create_corruption_error(self, cause: object) -> ValueError:
        return ValueError(f"{self.path} is damaged, or is not a results file: {cause}")


@cache
def _split_metrics(names: str) -> tuple[str, ...]:
    return tuple(names.split(","))


def _pair_properties(
    old: ExperimentMetadata, new: ExperimentMetadata, accepted_settings: set[tuple[str, str, str]]
) -> Iterator[tuple[str, object, object]]:
    """Yield (name, old value, new value) for what must be equal. Stop at the first that differs."""
    yield "the environment", ", ".join(sorted(old.envs)), ", ".join(sorted(new.envs))
    yield "eval_episodes", old.eval_episodes, new.eval_episodes
    yield "eval_points", old.eval_points, new.eval_points
    yield "the list of agents", sorted(old.agent_labels), sorted(new.agent_labels)
    suffixes = {name: f" for {name}" if len(new.envs) > 1 else "" for name in new.envs}
    for name, env in new.envs.items():
        yield f"the budget{suffixes[name]}", str(old.envs[name].budget), str(env.budget)
        yield f"points{suffixes[name]}", old.envs[name].budget.points, env.budget.points
    old_settings = _get_settings(old)
    for (name, subject), text in _get_settings(new).items():
        if (name, subject, text) not in accepted_settings:
            yield (
                (repr(subject) if subject else "the environment") + suffixes[name],
                old_settings[name, subject],
                text,
            )


def _get_settings(metadata: ExperimentMetadata) -> dict[tuple[str, str], str]:
    settings = {}
    for name, env in metadata.envs.items():
        settings[name, _ENV_SUBJECT] = env.settings
        settings |= {(name, label): agent.settings for label, agent in env.agents.items()}
    return settings


def _insert_settings(connection: sqlite3.Connection, metadata: ExperimentMetadata) -> None:
    rows = [(*key, text) for key, text in _get_settings(metadata).items()]
    connection.executemany("INSERT OR IGNORE INTO settings VALUES (?, ?, ?)", rows)
