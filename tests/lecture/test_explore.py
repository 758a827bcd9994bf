from pathlib import Path

import psutil
import pytest
import requests

from pg_agents.cli import explore


def fetch_page(url):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        return session.get(url, allow_redirects=False, timeout=60)


def list_listening_addresses(process):
    connections = psutil.Process(process.pid).net_connections()
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}


def test_lecture_is_served_on_loopback_only(start_server):
    process, url = start_server()
    assert "Policy gradients, live" in fetch_page(url).text
    assert list_listening_addresses(process) == {"127.0.0.1"}


def test_edit_copies_notebook_and_requires_token(start_server):
    process, url = start_server("mine.py", "--edit")
    assert Path("mine.py").read_bytes() == explore.PACKAGED_NOTEBOOK.read_bytes()
    assert "access_token=" in url and list_listening_addresses(process) == {"127.0.0.1"}
    assert "login" in fetch_page(url.partition("?")[0]).headers["location"]


def test_edit_keeps_existing_file(start_server):
    source = explore.PACKAGED_NOTEBOOK.read_text("utf-8").replace("Policy gradients, live", "Week 3")
    Path("mine.py").write_text(source, "utf-8")
    start_server("mine.py", "--edit")
    assert Path("mine.py").read_text("utf-8") == source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--edit", "needs a FILE"),
        ("missing.py", "missing.py does not exist"),
        ("notes.txt --edit", "must end with .py"),
        ("missing/mine.py --edit", "No such file"),
        ("--port 70000", "--port"),
    ],
)
def test_invalid_arguments(cli, arguments, message):
    status, _, error = cli(f"explore {arguments}")
    assert status == 2 and message in error


def test_missing_marimo_names_the_extra(cli, monkeypatch):
    monkeypatch.setattr(explore, "find_spec", lambda _: None)
    status, _, error = cli("explore")
    assert status == 2 and "[explore]" in error
