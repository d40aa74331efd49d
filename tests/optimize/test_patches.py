"""A step that writes a few entries of a carry costs those entries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv


def python_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def recurrence(x, loop=dv.fori_loop):
    def body(i, y):
        y[i] = np.sin(y[i - 1]) + x[i]
        return y

    return loop(1, len(x), body, 0 * x)


def swaps(x, loop=dv.fori_loop):
    """It reads what it has written, and its writes meet."""

    def body(i, y):
        j = i * i % len(x)
        y[i], y[j] = 0.5 * y[j], np.cos(y[i])
        y[i // 2] += 0.1 * y[i]
        return y

    return loop(0, len(x), body, x + 0)


def rows(x, loop=dv.fori_loop):
    def body(i, table):
        table[i] = np.tanh(table[i - 1, ::-1]) + x[i] * np.arange(11)
        return table

    return loop(1, len(x), body, np.zeros((len(x), 11), x.dtype))[:, 3]


def gradient_of(f):
    return dv.grad(lambda x: np.sum(f(x) ** 2))


@pytest.mark.parametrize("f", [recurrence, swaps, rows])
def test_values_and_gradients(backend, f):
    x, v = np.cos(np.arange(71.0)), np.sin(np.arange(71.0))
    value, gradient = dv.jit(lambda x: (f(x), gradient_of(f)(x)))(x)
    assert_allclose(value, f(x, python_loop), atol=1e-13)
    assert_allclose(gradient @ v, np.sum(f(x + 1e-30j * v, python_loop) ** 2).imag * 1e30, 1e-10)


@pytest.mark.parametrize("f", [recurrence, swaps, rows])
def test_the_work_of_a_step_does_not_grow(native_backend, f):
    # The way back through writes that may meet still passes over the whole carry.
    both = dv.jit(f if f is swaps else lambda x: (f(x), gradient_of(f)(x)))
    short, long = (both.program(np.ones(n)).executable.module for n in (1000, 4000))
    assert long.operations < 4.5 * short.operations
    assert long.workspace_bytes < 4.5 * short.workspace_bytes
