import os
import signal

os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest-xdist already uses every core

import pytest

from pg_agents.cli import main


@pytest.fixture
def uncompiled(monkeypatch):
    """Run the engine as plain Python, for tests of many combinations that would each compile for seconds."""
    monkeypatch.setattr("pg_agents.jit.program.Program.is_enabled", False)


@pytest.fixture
def keyboard_interrupts():
    """A shell starts a background job with SIGINT ignored, and Python then installs no handler."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """A function that runs a command in this process, and returns its exit status, stdout and stderr."""

    def run_command(command, *arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*command.split(), *map(str, arguments)])
        return exit_info.value.code, *capsys.readouterr()

    return run_command
