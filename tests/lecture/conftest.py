"""A `pg-agents explore` server on loopback, and a headless Chromium that can reach nothing else."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

STARTUP_TIMEOUT = 120  # seconds
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start_server(tmp_path):
    """A function that runs `explore` with the given arguments, and returns its process and its URL."""

    def start(*arguments):
        log_path, port = tmp_path / "server.log", find_free_port()
        command = [sys.executable, "-u", "-m", "pg_agents", "explore", "--headless", "--port", str(port)]
        # marimo keeps its settings and history in the home directory.
        directories = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_STATE_HOME"], str(tmp_path))
        log = stack.enter_context(log_path.open("w"))
        process = subprocess.Popen(
            [*command, *arguments], stdout=log, stderr=log, env=os.environ | directories
        )
        stack.callback(process.wait, 30)
        stack.callback(process.terminate)
        deadline = time.monotonic() + STARTUP_TIMEOUT
        while not (match := re.search(rf"http://\S+:{port}(\S*)", log_path.read_text("utf-8"))):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text("utf-8")
            time.sleep(0.1)
        while True:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    return process, f"http://127.0.0.1:{port}{match[1]}"
            assert time.monotonic() < deadline
            time.sleep(0.1)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(600_000)  # The first run compiles.
        yield page
        browser.close()
