"""Checks the value and Jacobian of each case against the plain function, and prints the score."""

import _thread
import argparse
import re
import threading
import time
import traceback
import warnings
from collections import Counter

import numpy as np

import derivant as dv

from . import assorted, engineering, geometry, statistics

CASES = engineering.CASES | geometry.CASES | statistics.CASES | assorted.CASES
OUTCOMES = ("right", "refused", "wrong", "crashed", "slow")


def flat(function):
    """The function with all its results in one real vector."""

    def flattened(x):
        result = function(x)
        parts = result if isinstance(result, tuple | list) else [result]
        return np.concatenate([np.ravel(part) for part in parts])

    return flattened


def differences(f, x, step=1e-4):
    """The Jacobian by the logarithm of each entry's size, to fourth order."""
    columns = []
    for move in np.diag(step * x):
        a, b, c, d = (f(x + k * move) for k in (-2, -1, 1, 2))
        columns.append((a - 8 * b + 8 * c - d) / (12 * step))
    return np.transpose(columns)


def disagreement(f, points):
    expected = [(f(x.copy()), differences(f, x)) for x in points]
    value, jacobian = dv.jit(f), dv.jacobian(f)
    for x, (y, J) in zip(points, expected):
        # The margins allow for functions that iterate to a tolerance.
        size = np.maximum(abs(J).max(axis=1), 1e-9 * abs(y).max())
        found = value(x)
        if found.shape != y.shape or not np.all(abs(found - y) <= 1e-7 * (abs(y) + size)):
            return f"value at {x}: {found}, not {y}"
        found = jacobian(x) * x
        if not np.all(abs(found - J) <= (1e-4 * size + 1e-8 * abs(y).max())[:, None]):
            return f"Jacobian at {x}:\n{found / x}, not\n{J / x}"
    return None


def judge(function, *points, seconds):
    """One of the OUTCOMES, and the reason."""
    timer = threading.Timer(seconds, _thread.interrupt_main)
    timer.start()
    try:
        problem = disagreement(flat(function), [np.array(x, float) for x in points])
        return ("wrong", problem) if problem else ("right", "")
    except dv.DerivantError as error:
        return "refused", str(error)
    except Exception:
        return "crashed", traceback.format_exc(-3)
    except KeyboardInterrupt:
        if timer.is_alive():
            raise
        return "slow", f"no result in {seconds} s"
    finally:
        timer.cancel()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match")
    parser.add_argument("--seconds", type=float, default=60, help="the time that a case may take")
    options, counts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for name in filter(re.compile(options.pattern).search, CASES):
        start = time.perf_counter()
        outcome, reason = judge(*CASES[name], seconds=options.seconds)
        counts[outcome] += 1
        print(f"{outcome:<8}{time.perf_counter() - start:6.1f} s  {name}", flush=True)
        print("".join(f"    {line}\n" for line in reason.splitlines()), end="")
    score = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)
    print(f"{counts.total()} cases: {score}")
    raise SystemExit(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    main()
