"""`python3 run.py benchmark [fit] [study] [scaling] [network]` prints the tables of docs/speed.md."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

SECTIONS = ("fit", "study", "scaling", "network")

if set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(__doc__)
for section in sys.argv[1:] or SECTIONS:
    print(f"\n## {section}\n")
    with tempfile.TemporaryDirectory() as directory:
        for row in import_module(f"Testing.benchmarks.{section}").measure_rows(Path(directory)):
            print(
                "|",
                " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row),
                "|",
                flush=True,
            )
