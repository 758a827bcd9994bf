import resource
from pathlib import Path

import pandas as pd
import pytest

from pg_agents.experiments.reporting.csv_files import write_csv


def test_full_disk_is_reported_and_keeps_existing_file():
    path = Path("runs.csv")
    path.write_text("previous")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write runs\.csv"):
            write_csv(pd.DataFrame({"n": range(100_000)}), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(Path().iterdir()) == [path]
    assert path.read_text() == "previous"
