"""Writes expressions/minimax.py. Run it by hand, then `ruff format`, after changing a fit."""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
LN2 = mp.log(2)
# The largest (m - 1) / (m + 1) for a mantissa m between sqrt(1/2) and sqrt(2).
RATIO = 3 - 2 * mp.sqrt(2)


def remez(target, weight, grid, powers):
    """The coefficients of these powers that make the largest weighted error least."""
    size = len(powers) + 1
    chosen = [round((len(grid) - 1) * (k + 0.5) / size) for k in range(size)]
    for _ in range(10):
        rows = [
            [grid[i] ** p for p in powers] + [(-1) ** k / weight[i]] for k, i in enumerate(chosen)
        ]
        *found, _ = mp.lu_solve(mp.matrix(rows), mp.matrix([target[i] for i in chosen]))
        errors = [
            (t - mp.polyval(found[::-1], x) * x ** powers[0]) * w
            for x, t, w in zip(grid, target, weight)
        ]
        peaks = [0]
        for i, error in enumerate(errors):
            if (error > 0) != (errors[peaks[-1]] > 0):
                peaks.append(i)
            elif abs(error) > abs(errors[peaks[-1]]):
                peaks[-1] = i
        while len(peaks) > size:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == chosen or len(peaks) < size:
            break
        chosen = peaks
    return found


def fit(function, weigh, low, high, count, dtype):
    grid = [low + (high - low) * mp.sinpi((k + mp.mpf(0.5)) / 600) ** 2 for k in range(300)]
    rest, weight, rounded = [function(x) for x in grid], [abs(weigh(x)) for x in grid], []
    for power in range(count):
        # Later coefficients make up for each rounding, unless the range is on both sides of 0.
        if power == 0 or low >= 0:
            exact = remez(rest, weight, grid, range(power, count))
        rounded.append(dtype(exact.pop(0)))
        rest = [r - float(rounded[-1]) * x**power for r, x in zip(rest, grid)]
    return rounded, max(abs(r * w) for r, w in zip(rest, weight))


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def odd(name, function, limit, counts):
    text = f"{name}(x) = x + x^3 P(x^2)"
    quotient = of_square(lambda x: (function(x) - x) / x**3)
    return text, quotient, of_square(lambda x: x**3 / function(x)), 0, limit**2, counts


def erfc_excess(x):
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1


# The meaning of P, P itself, what makes its error relative, its range, and its lengths.
# A pair is for float64 and float32.
FITS = {
    "EXP": (
        "exp(x) = 1 + x + x^2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.exp(x),
        -0.3467, 0.3467, (10, 5),
    ),
    "LOG": (
        "log((1 + x) / (1 - x)) = 2 x + x^3 P(x^2)",
        of_square(lambda x: 2 * (mp.atanh(x) - x) / x**3),
        lambda z: z / 2,
        0, RATIO**2, (7, 3),
    ),
    "LONG_LOG": (
        "log((2 + x) / (2 - x)) = x + x^3 / 12 + x^5 P(x^2)",
        of_square(lambda x: (2 * mp.atanh(x / 2) - x - x**3 / 12) / x**5),
        lambda z: z**2,
        0, 4 * RATIO**2, (7, 3),
    ),
    "SIN": odd("sin", mp.sin, 0.795, (6, 3)),
    "COS": (
        "cos(x) = 1 + x^2 P(x^2)",
        of_square(lambda x: (mp.cos(x) - 1) / x**2),
        lambda z: z,
        0, 0.795**2, (6, 3),
    ),
    "TANH": odd("tanh", mp.tanh, 0.4467, (9, 4)),
    "EXPM1": (
        "expm1(x) = x + x^2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        -0.3467, 0.3467, (11, 5),
    ),
    "ARCTAN": odd("arctan", mp.atan, 1, (19, 8)),
    "ARCSIN": odd("arcsin", mp.asin, 0.5, (12, 5)),
    "CBRT": ("cbrt(x) = P(x)", mp.cbrt, lambda x: 1 / mp.cbrt(x), 0.707, 1.415, (6, 3)),
    "ERF": (
        "erf(x) = x + x P(x^2)",
        of_square(lambda x: mp.erf(x) / x - 1),
        of_square(lambda x: x / mp.erf(x)),
        0, 1, (12, 6),
    ),
    "LOG_ERFC": (
        "erf(1 + x) = 1 - exp(P(x))",
        lambda x: mp.log(mp.erfc(1 + x)),
        lambda x: mp.erfc(1 + x) + 1e-14,
        0, (5, 3), (17, 6),
    ),
    "ERFC": (
        "erfc(x) = exp(-x^2) (1 + u P(2 u - 1)) / (1 + 2 x), u = x / (x + 3)",
        lambda t: erfc_excess(3 * (1 + t) / (1 - t)) * 2 / (1 + t),
        lambda t: (1 + t) / 2,
        -1, (0.81, 0.58), (23, 9),
    ),
}  # fmt: skip

HEAD = '''"""Minimax polynomials, from the constant term up, by the size of a float in bytes.

tests/expressions/fit_polynomials.py writes this file.
"""
'''


def entry(name):
    meaning, function, weigh, low, high, counts = FITS[name]
    lines, errors = [], []
    highs = high if isinstance(high, tuple) else (high, high)
    for end, count, dtype in zip(highs, counts, (np.float64, np.float32)):
        found, error = fit(function, weigh, mp.mpf(low), mp.mpf(end), count, dtype)
        numbers = textwrap.wrap(" ".join(f"{c!s}," for c in found), 92)
        lines += [f"    {dtype().itemsize}: (", *[" " * 8 + line for line in numbers], "    ),"]
        errors.append(f"{float(error):.1e}")
    comment = f"# {meaning}, within {' and '.join(errors)}"
    return "\n".join(["", comment, f"{name} = {{", *lines, "}  # fmt: skip", ""])


if __name__ == "__main__":
    path = Path(__file__).parents[2] / "expressions" / "minimax.py"
    path.write_text(HEAD + "".join(map(entry, FITS)))
