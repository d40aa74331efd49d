"""NIST's Statistical Reference Datasets for nonlinear regression, read from ../shared/nist-strd."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import least_squares

import derivant as dv

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "nist-strd"
NAMES = sorted(path.stem for path in FOLDER.glob("*.dat"))

pytestmark = pytest.mark.skipif(
    not NAMES and not os.environ.get("CI"), reason=f"the NIST datasets are not in {FOLDER}"
)


def read(name):
    """The residual function, its data, and the table of starts and certified values."""
    text = (FOLDER / f"{name}.dat").read_text()
    table = np.loadtxt(re.findall(r"^ *b\d+ *=(.*)$", text, re.M), ndmin=2)
    columns, *rows = text.rpartition("Data:")[2].splitlines()
    left, right = re.search(r"^ *(y|log\[y\]) *=(.*?)\+ *e\s*$", text, re.M | re.S).groups()
    formula = " ".join(f"({right}) - {left}".split()).translate(str.maketrans("[]", "()"))
    formula = re.sub(r"b(\d)", lambda found: f"b[{int(found[1]) - 1}]", formula)
    formula = re.sub(r"exp|log|sin|cos|arctan|pi", r"np.\g<0>", formula)
    residual = eval(f"lambda b, {', '.join(columns.split())}: {formula}", {"np": np})
    return residual, tuple(np.loadtxt(rows).T), table.T


def fit(name):
    residual, data, (_, start, certified, deviations) = read(name)
    both = dv.jit(lambda *args: (residual(*args), dv.jacobian(residual)(*args)))
    tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    b = least_squares(
        lambda b: both(b, *data)[0], start, lambda b: both(b, *data)[1], method="lm", **tight
    ).x
    # Gauss-Newton steps go on where the sum of squares is too flat to tell.
    for _ in range(20):
        r, J = both(b, *data)
        inverse = np.linalg.pinv(J * b) * b[:, None]
        b = b - inverse @ r
    np.testing.assert_allclose(b, certified, rtol=1e-8)
    # Lanczos1's residuals are at rounding level, so the scatter is taken as certified.
    text = (FOLDER / f"{name}.dat").read_text()
    scatter = float(re.search(r"Residual Standard Deviation: *(\S+)", text)[1])
    np.testing.assert_allclose(scatter * np.linalg.norm(inverse, axis=1), deviations, rtol=5e-7)
    assert np.sqrt(r @ r / (len(r) - len(b))) == pytest.approx(scatter, rel=5e-7, abs=1e-15)


def test_all_datasets_are_there():
    assert len(NAMES) == 27


@pytest.mark.parametrize("name", NAMES)
def test_fit(name, default_backend):
    fit(name)


@pytest.mark.parametrize("name", ["Bennett5", "ENSO", "Thurber"])
def test_fit_on_each_backend(name, backend):
    fit(name)
