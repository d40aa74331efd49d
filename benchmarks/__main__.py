"""Every table of docs/benchmarks.md, one after another. It takes about an hour."""

import subprocess
import sys

SUITES = [
    ["solves"],
    ["run", "--chart", "docs/ratios.svg"],
    ["run", "--set", "second", "--backend", "default"],
    ["run", "--set", "third", "--backend", "default"],
    ["spellings"],
    ["interfaces"],
]

if __name__ == "__main__":
    runs = [subprocess.run([sys.executable, "-m", f"benchmarks.{x}", *rest]) for x, *rest in SUITES]
    sys.exit(any(run.returncode for run in runs))
