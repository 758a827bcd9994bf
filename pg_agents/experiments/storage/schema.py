"""The tables of results.sqlite, and the conversion of format 1 to format 2."""

import dataclasses
import json
import sqlite3
from typing import Any

from pg_agents.experiments.storage.records import (
    EPISODE_METRICS,
    AgentMetadata,
    Budget,
    EnvMetadata,
    ExperimentMetadata,
)

FORMAT_VERSION = 2
_TABLES = {
    "design": "json TEXT NOT NULL",
    # `subject` is an agent's label, or empty for the env itself.
    "settings": "env TEXT, subject TEXT, text TEXT, PRIMARY KEY (env, subject, text)",
    "runs": """
        agent TEXT, seed INTEGER, status TEXT, timesteps INTEGER, episodes INTEGER, final_return REAL,
        seconds REAL, training_return REAL, regret REAL, collapsed REAL, updates INTEGER,
        evaluation TEXT, error TEXT, env TEXT, greedy_return REAL, mode TEXT, mode_reason TEXT,
        metrics TEXT, curves BLOB, PRIMARY KEY (env, agent, seed)""",
}
# Format 1 has one env. These give its rows as format 2 stores them, for reading and migrating alike.
_FORMAT_1_QUERIES = {
    "settings": "SELECT :env, subject, text FROM settings",
    "runs": f"""
        SELECT agent, seed, status, timesteps, episodes, final_return, seconds, training_return, regret,
            collapsed, updates, evaluation, error, :env, NULL, '', '',
            CASE WHEN curves IS NULL THEN '' WHEN length(curves) = 8 * :points THEN 'return'
                ELSE '{",".join(EPISODE_METRICS)}' END,
            curves
        FROM runs""",
}


def get_format_version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def create_tables(connection: sqlite3.Connection) -> None:
    for table, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {table} ({columns})")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def select_rows(connection: sqlite3.Connection, table: str) -> sqlite3.Cursor:
    """Read "settings" or "runs" with the columns of the current format, whatever the file's format."""
    if get_format_version(connection) == 1:
        return connection.execute(_FORMAT_1_QUERIES[table], _get_format_1_parameters(connection))
    return connection.execute(f"SELECT * FROM {table}")


def migrate(connection: sqlite3.Connection) -> None:
    """Convert format 1 to format 2. The caller's transaction makes it atomic, the version number included."""
    if get_format_version(connection) == FORMAT_VERSION:
        return
    metadata, parameters = read_metadata(connection), _get_format_1_parameters(connection)
    for table, query in _FORMAT_1_QUERIES.items():
        connection.execute(f"CREATE TABLE migrated ({_TABLES[table]})")
        connection.execute(f"INSERT INTO migrated {query}", parameters)
        connection.execute(f"DROP TABLE {table}")
        connection.execute(f"ALTER TABLE migrated RENAME TO {table}")
    write_metadata(connection, metadata)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def read_metadata(connection: sqlite3.Connection) -> ExperimentMetadata:
    fields = _read_json(connection)
    if get_format_version(connection) == 1:
        env = {
            "settings": fields.pop("env_settings"),
            "budget": fields.pop("budget"),
            "agents": {label: {"settings": text} for label, text in fields.pop("agents").items()},
            "optimum": fields.pop("optimum"),
        }
        fields |= {"envs": {fields.pop("env"): env}, "defaults_version": 1}
    envs = {
        name: EnvMetadata(
            env["settings"],
            Budget(**env["budget"]),
            {label: AgentMetadata(**agent) for label, agent in env["agents"].items()},
            env["optimum"],
        )
        for name, env in fields.pop("envs").items()
    }
    return ExperimentMetadata(envs, **fields)


def write_metadata(connection: sqlite3.Connection, metadata: ExperimentMetadata) -> None:
    connection.execute("DELETE FROM design")
    connection.execute("INSERT INTO design VALUES (?)", [json.dumps(dataclasses.asdict(metadata))])


def _read_json(connection: sqlite3.Connection) -> dict[str, Any]:
    return json.loads(connection.execute("SELECT json FROM design").fetchone()[0])


def _get_format_1_parameters(connection: sqlite3.Connection) -> dict[str, str | int]:
    fields = _read_json(connection)
    return {"env": fields["env"], "points": fields["budget"]["points"]}
