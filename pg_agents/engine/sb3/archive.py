"""Reading and writing a saved model: SB3's zip, with the members that docs/formats.md lists."""

import io
import json
import re
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.save_util import data_to_json, open_path

from pg_agents.engine.files import atomic_write
from pg_agents.engine.sb3.serialization import UnavailableObject, decode_attributes
from pg_agents.policies.state import State

type ModelPath = str | Path | io.BufferedIOBase

FORMAT = 1
_HEADER, _LEARNER_STATE, _FUNCTIONS = "pg_agents.json", "learner.npz", "functions.json"
# SB3 does not save the algorithm's class. The first of these attributes that its zip has identifies it.
_SB3_CLASSES = {
    "cg_max_steps": ["TRPO"],
    "clip_range": ["PPO"],
    "gae_lambda": ["A2C"],
    "exploration_fraction": ["DQN"],
    "target_entropy": ["SAC"],
    "policy_delay": ["TD3", "DDPG"],
}


class Archive(NamedTuple):
    """A saved model, before anything in it is unpickled."""

    content: io.BytesIO
    class_names: list[str]  # the algorithm's class, then the others that can load it
    header: dict[str, Any] | None  # None if SB3 wrote the file
    learner_state: State
    attributes_json: str
    functions_json: str
    foreign_version: str | None  # the Python version that wrote the file, unless it is the running one

    def load_attributes(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """The model's attributes. An original function replaces its portable form if it can be loaded."""
        attributes = decode_attributes(self.attributes_json, self.foreign_version, overrides)
        if self.foreign_version is None:
            functions = decode_attributes(self.functions_json, None, overrides)
            attributes |= {
                name: value for name, value in functions.items() if not isinstance(value, UnavailableObject)
            }
        for name, reason in (self.header or {}).get("unavailable", {}).items():
            attributes[name] = overrides.get(name, UnavailableObject(name, reason))
        return attributes


def write_archive(
    path: ModelPath, sb3_zip: io.BytesIO, header: dict[str, Any], state: State, functions: dict[str, Any]
) -> None:
    """Add `header`, `state` and the original `functions` to `sb3_zip`, and write it to `path`."""
    with zipfile.ZipFile(sb3_zip, "a") as archive:
        archive.writestr(_HEADER, json.dumps({"format": FORMAT, **header}))
        if functions:
            archive.writestr(_FUNCTIONS, data_to_json(functions))
        with archive.open(_LEARNER_STATE, "w", force_zip64=True) as member:
            np.savez(member, **state)  # type: ignore[arg-type]
    if isinstance(path, str | Path):
        path = Path(path)
        with atomic_write(path if path.suffix else Path(f"{path}.zip")) as temporary_path:
            temporary_path.write_bytes(sb3_zip.getvalue())
    else:
        open_path(path, "w").write(sb3_zip.getvalue())


def read_archive(path: ModelPath) -> Archive:
    """Read and verify a zip that pg-agents or SB3 saved."""
    content = io.BytesIO(_read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"its member {damaged} fails its checksum")
            members = archive.namelist()
            header, state = None, {}
            if _HEADER in members:
                header = json.loads(archive.read(_HEADER))
                if header["format"] > FORMAT:
                    raise ValueError(
                        f"{path} has format {header['format']}, and this version reads up to {FORMAT}. "
                        "Upgrade pg-agents."
                    )
                state = dict(np.load(io.BytesIO(archive.read(_LEARNER_STATE))))
            attributes = archive.read("data").decode()
            functions = archive.read(_FUNCTIONS).decode() if _FUNCTIONS in members else "{}"
            class_names = _identify_sb3_classes(attributes) if header is None else header["classes"]
            return Archive(
                content, class_names, header, state, attributes, functions, _find_foreign_version(archive)
            )
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a saved model: {error}") from error


def _read_bytes(path: ModelPath) -> bytes:
    if isinstance(path, str | Path):
        path = Path(path)
        return (path if path.is_file() or path.suffix == ".zip" else Path(f"{path}.zip")).read_bytes()
    file = open_path(path, "r")
    file.seek(0)
    return file.read()


def _identify_sb3_classes(attributes_json: str) -> list[str]:
    attributes = json.loads(attributes_json)
    return next((names for key, names in _SB3_CLASSES.items() if key in attributes), [])


def _find_foreign_version(archive: zipfile.ZipFile) -> str | None:
    system_info = archive.read("system_info.txt").decode() if "system_info.txt" in archive.namelist() else ""
    match = re.search(r"Python: (\d+\.\d+)", system_info)
    version = match[1] if match else "(version unknown)"
    return None if version == f"{sys.version_info.major}.{sys.version_info.minor}" else version
