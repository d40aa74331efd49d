"""Series and frames beside traced values mean what they do in pandas."""

import numpy as np
import pandas as pd
import pytest

import derivant as dv

A = np.array([0.5, -1.0, 2.0, 3.0])
SCOPE = {
    "__name__": __name__,
    "np": np,
    "s": pd.Series([1.0, 4, 2, 8], [3, 1, 0, 2]),
    "t": pd.Series([2.0, 3, 5, 7], [0, 1, 2, 3]),
    "short": pd.Series([2.0, 3, 5], [9, 1, 2]),
    "gaps": pd.Series([1.0, np.nan, 2, 5]),
    "frame": pd.DataFrame(np.arange(12.0).reshape(3, 4) ** 2, [5, 4, 6], [3, 2, 1, 0]),
}
LISTED = ["(a * s).std()", "(frame * a).mean()", "a * s + t", "np.sum((a - gaps) ** 2)"]
OTHERS = """
np.std(a * s); (a * gaps).var(ddof=0); np.mean(frame * a); (frame * a).std(axis=1)
np.sum(frame * a)
(a * s + short).sum(); (a * gaps).cumsum(); np.cumsum(a * gaps); (a * gaps).max(); np.min(a * gaps)
(a * s)[0]; (a * s).iloc[0]; (a * s).loc[[2, 3]]; (a * s)[1:]; (frame * a)[1]; (frame * a).T.iloc[1]
frame * (a * t); frame @ (a * t); (a * s) @ t; (a * s).dot(t); np.dot(a * s, t); (frame @ a).std()
(a * gaps).fillna(2.0); (a * s).shift(1).sum(); (a * s).diff().mean(); np.exp(a / s).std()
(a * s)[a * s > 0].std(); (a * gaps)[a > -2].sum(); (a * gaps).dropna().mean(); (a * s)[t > 2]
np.where(a * s > 1, a * s, t).std(); np.clip(a * s, 0, 5).std(); np.clip(s, a[2], 5).var()
np.concatenate([a * s, t]).std(); np.linalg.norm(a * s); (a * s).values.std(); (a * gaps).argmax()
np.maximum(a * s, t); (a * s).abs().prod(); sum(a * s); np.asarray(a * s)[0]; (a * s).count()
"""
OTHERS = [case.strip() for line in OTHERS.strip().splitlines() for case in line.split(";")]


def check(case):
    f = eval(f"lambda a: {case}", SCOPE)
    np.testing.assert_allclose(dv.jit(f)(A), f(A), 1e-12, err_msg=case)
    along = np.array([1.0, -2, 3, 0.5])
    slope = np.asarray(f(A + 1e-6 * along) - f(A - 1e-6 * along)) / 2e-6
    is_number = ~np.isnan(slope)
    np.testing.assert_allclose((dv.jacobian(f)(A) @ along)[is_number], slope[is_number], 1e-6, 1e-6)


def test_on_every_back_end(backend):
    check(f"np.hstack([{', '.join(LISTED)}])")


@pytest.mark.parametrize("case", OTHERS)
def test_value_and_derivative(default_backend, case):
    check(case)


def test_writes(default_backend):
    s, t = SCOPE["s"], SCOPE["t"]

    def f(a):
        y = a * s
        y += t
        y[0] = a[1]
        y[y > 10] = 0
        y.iloc[0] = 7
        return y

    np.testing.assert_allclose(dv.jit(f)(A), f(A))


@pytest.mark.parametrize(
    "case", ["(a * s).rolling(2).mean()", "(a * s).median()", "np.argsort(a * s)"]
)
def test_the_rest_is_refused(default_backend, case):
    with pytest.raises(dv.DerivantError, match="pandas"):
        dv.jit(eval(f"lambda a: {case}", SCOPE))(A)
