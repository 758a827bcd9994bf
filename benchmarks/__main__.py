"""`python -m benchmarks [SECTION ...]` prints each section as Markdown tables."""

import argparse
import os
from importlib import import_module

SECTIONS = [
    "sb3_comparison",
    "on_policy",
    "off_policy",
    "setups",
    "callbacks",
    "time_to_score",
    "families",
    "jax_comparison",
    "scale",
    "breadth",
    "control_scores",
    "zoo_scores",
    "score_parity",
]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {SECTIONS}; by default all")
sections = parser.parse_args().sections or SECTIONS
if unknown := set(sections) - set(SECTIONS):
    parser.error(f"there is no section {unknown.pop()!r}")

# NumPy and torch read these when they are imported, here and in every subprocess.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
with import_module("benchmarks.timing").pin_to_cores(1):
    for section in sections:
        print(f"\n## {section}", flush=True)
        import_module(f"benchmarks.{section}").main()
