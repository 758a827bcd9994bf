import os
import subprocess
import sys

import numba
import pytest

from pg_agents.jit.compilers import enable_disk_cache

SCRIPT = """
import sys, helpers, pg_envs, pg_agents.jit.fingerprint
assert not {"torch", "numba"} & set(sys.modules)
from pg_agents.jit.program import Program
from pg_envs.compilable import Compilable
class Root(Compilable):
    def __init__(self):
        self.function = lambda: helpers.get_answer()
    def run(self):
        return self.function()
print(Program(Root()).run())
"""


def test_cache_is_shared_by_processes_and_invalidated_by_edit(tmp_path):
    def run_script(process_count=1):
        """Return the distinct results, and whether any process compiled."""
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        options = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes = [
            subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(process_count)
        ]
        outputs = [process.communicate() for process in processes]
        return {int(stdout) for stdout, _ in outputs}, any(b"compiling" in stderr for _, stderr in outputs)

    (tmp_path / "helpers.py").write_text("BASE = 1\ndef get_answer(): return BASE + 1\n")
    assert run_script(process_count=2) == ({2}, True)
    assert run_script() == ({2}, False)
    (tmp_path / "helpers.py").write_text("BASE = 5\ndef get_answer(): return BASE + 1\n")
    assert run_script() == ({6}, True)


def increment(value):
    return value + 1


def count_cache_hits():
    dispatcher = numba.njit(increment)
    enable_disk_cache(dispatcher, "key", is_package_code=True)
    assert dispatcher(1) == 2
    return dispatcher.stats.cache_hits.total()


@pytest.fixture
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert count_cache_hits() == 0
    [path] = tmp_path.rglob("*.nbc")
    return path


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda _: b"",
        lambda content: content[:-100],
        lambda content: content[:500] + bytes(99) + content[599:],
    ],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_file_is_replaced(cache_file, corrupt):
    cache_file.write_bytes(corrupt(cache_file.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_unwritable_file_is_cache_miss(cache_file):
    cache_file.unlink()
    cache_file.mkdir()
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]
    assert list(cache_file.parent.iterdir()) == [cache_file]
