"""Kernels cite the lines of their own function, though equal nodes are shared."""

import numpy as np

import derivant as dv


def first(x):
    return dv.scan(lambda c, row: (np.sin(c) + row, None), x * np.arange(3.0) ** 2, np.ones(4))[0]


def second(x):
    return dv.scan(lambda c, row: (np.sin(c) + row, None), x * np.arange(3.0) ** 2, np.ones(4))[0]


def test_equal_steps_keep_their_own_lines(native_backend):
    programs = {f: dv.jit(f).program(np.ones(3)) for f in (first, second)}
    for f, program in programs.items():
        cited = {line.number for kernel in program.kernels for line in kernel.lines}
        own = f.__code__.co_firstlineno + 1
        assert cited & {g.__code__.co_firstlineno + 1 for g in programs} == {own}
