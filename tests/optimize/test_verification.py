"""Planted faults: the verifier refuses each, and without it poisoned memory shows them."""

from dataclasses import replace

import numpy as np
import pytest

import derivant as dv
from derivant.optimize import schedule
from derivant.optimize.schedule.kernel import Kernel, Repeat

X = np.linspace(0.1, 1, 60)


def centred(x):
    return np.concatenate([np.cumsum(np.sin(x)) - x, x[::2]])


def recurrence(x):
    return dv.scan(lambda c, x: (np.sin(c) + x, c), x[0], x)[1] * 2


def without_the_first_step(plan):
    return plan._replace(steps=plan.steps[1:])


def without_the_last_step(plan):
    return plan._replace(steps=plan.steps[:-1])


def backward(plan):
    return plan._replace(steps=plan.steps[::-1])


def one_pass_short(plan):
    steps = [replace(x, count=x.count - 1) if isinstance(x, Repeat) else x for x in plan.steps]
    return plan._replace(steps=steps)


def shifted_by_one(plan):
    def shifted(kernel):
        return replace(kernel, stores=[x._replace(index=x.index + 1) for x in kernel.stores])

    return plan._replace(steps=[shifted(x) if isinstance(x, Kernel) else x for x in plan.steps])


def all_in_one_slot(plan):
    workspace = len(plan.arguments) + 1
    addresses = {
        memory: address._replace(offset=0) if address.block == workspace else address
        for memory, address in plan.addresses.items()
    }
    return plan._replace(addresses=addresses)


def plant(monkeypatch, tmp_path, fault):
    monkeypatch.setenv("DERIVANT_CACHE_DIR", str(tmp_path))
    lay_out = schedule.lay_out
    monkeypatch.setattr(schedule, "lay_out", lambda *arguments: fault(lay_out(*arguments)))


@pytest.mark.parametrize(
    ("f", "fault", "message"),
    [
        (centred, without_the_last_step, "unwritten"),
        (centred, backward, "before writing"),
        (centred, shifted_by_one, "outside a buffer"),
        (centred, all_in_one_slot, "before writing"),
        (recurrence, without_the_first_step, "before writing"),
        (recurrence, one_pass_short, "before writing|unwritten"),
    ],
)
def test_the_verifier_refuses(native_backend, monkeypatch, tmp_path, f, fault, message):
    plant(monkeypatch, tmp_path, fault)
    with pytest.raises(dv.DerivantError, match=message):
        dv.jit(f)(X)


def test_memory_that_was_never_written_is_poison(compiled_backend, monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, without_the_first_step)
    monkeypatch.setattr(schedule, "verify", lambda plan: plan)
    assert np.isnan(dv.jit(lambda x: np.sum(x**3) * x)(X)).all()


def test_a_run_time_index_into_the_written_half_of_a_carry(native_backend):
    def walk(x):
        return dv.fori_loop(0, 3, lambda i, y: np.roll(y, 1) + y[i], x)

    y = x = np.arange(5000.0)
    for i in range(3):
        y = np.roll(y, 1) + y[i]
    np.testing.assert_array_equal(dv.jit(walk)(x), y)
