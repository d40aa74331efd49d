import threading

import numpy as np
import pytest

import derivant as dv

X = np.linspace(0.1, 2, 1201)


def step(x):
    return x - 0.1 * np.sin(x)


def test_handles_chain_on_every_back_end(backend):
    first = dv.jit(lambda x, c: {"x": step(x) * c, "total": x.sum()})
    second = dv.jit(lambda both, y: both["x"] * both["total"] + y)
    x = X.copy()
    handle = first.submit(x, 2.0)
    chained = second.submit(handle, y=x)
    x[:] = 0
    np.testing.assert_allclose(chained.result(), 2 * step(X) * X.sum() + X)
    assert chained.done() and handle.done()
    handle.result()["x"][:] = 0
    np.testing.assert_allclose(second(handle, X), chained.result())
    assert type(handle.result()["total"]) is np.float64


def test_a_failure_reaches_whoever_waits(backend):
    pick, double = dv.jit(lambda x, k: x[k]), dv.jit(lambda y: 2 * y)
    failed = pick.submit(X, np.array([0, 5000]))
    for handle in (double.submit(failed), failed):
        with pytest.raises(IndexError, match="1201"):
            handle.result()
        assert handle.done()
    assert double.submit(pick.submit(X, np.array([0, -1]))).result().tolist() == [0.2, 4]


def test_a_chain_is_enqueued_while_the_device_is_busy(gpu_backend):
    import pyopencl as cl

    f = dv.jit(step)
    x = dv.to_device(X)
    f(x).finish()
    gate = cl.UserEvent(x.context)
    x.add_event(gate)
    try:
        handle = f.submit(f.submit(f.submit(x)))
        y = handle.on_device()
        assert not handle.done()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_allclose(y.get(), step(step(step(X))))
    assert handle.done()


def test_device_arrays_in_and_out(backend):
    if not dv.devices():
        pytest.skip("no OpenCL device")
    import pyopencl.array

    f = dv.jit(lambda x, c: (c * x.sum(), dv.jacobian(step, sparse=True)(x), x[:0]))
    f(X, 3.0)
    total, jacobian, nothing = f(dv.to_device(X), 3.0)
    assert isinstance(total, pyopencl.array.Array) and nothing.shape == (0,)
    np.testing.assert_allclose(total.get(), 3 * X.sum())
    np.testing.assert_allclose(jacobian.get().toarray(), np.diag(1 - 0.1 * np.cos(X)))


def test_views_in_a_context_of_the_users_own(gpu_backend, monkeypatch):
    import pyopencl as cl
    import pyopencl.array

    monkeypatch.delenv("DERIVANT_BACKEND")
    context = cl.Context([dv.devices()[-1].handle])
    host = X[:1200].reshape(40, 30)
    x, f = pyopencl.array.to_device(cl.CommandQueue(context), host), dv.jit(step)
    for view in (lambda a: a[10:], lambda a: a.T[:, :30], lambda a: a[:30, ::-1]):
        y = f(view(x))
        assert y.context == context
        np.testing.assert_allclose(y.get(), step(view(host)))
    assert "on this device" in f.program(x[10:]).reason
    with pytest.raises(dv.DerivantError, match="out="):
        f(x, out=x)


def test_an_index_on_the_device_can_fix_a_pattern(gpu_backend):
    f = dv.jacobian(lambda x, k: x[k] ** 2, sparse=True)
    for k in ([3, 1], [0, 4]):
        found = f(*dv.to_device((X[:5], k))).get().toarray()
        np.testing.assert_allclose(found, np.diag(2 * X[:5])[k])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_singular_points_get_their_limits_on_a_device(dtype, backend):
    f = dv.grad(lambda x: np.sum(np.sqrt(np.sum(x * x, axis=1)) ** 3))
    smooth = X[:600].reshape(300, 2).astype(dtype)
    singular = np.concatenate([smooth[1:], np.zeros((1, 2), dtype)])
    for x in (smooth, singular, singular, smooth):
        expected = 3 * np.linalg.norm(x, axis=1, keepdims=True) * x
        np.testing.assert_allclose(f.submit(x).result(), expected, 1e-5)
        if dv.devices():
            np.testing.assert_allclose(f(dv.to_device(x)).get(), expected, 1e-5)


def test_a_branch_follows_the_values_at_hand(backend):
    def pick(x):
        if x[0] < 0:
            raise ValueError("negative")
        return (x[:3], x.sum()) if x[0] > 1 else (x[:5] * 2, x[7])

    f, add = dv.jit(pick), dv.jit(lambda pair, c: pair[0] * pair[1] + c)
    for x in (X, X, X + 1, X + 2, X):
        head, number = pick(x)
        np.testing.assert_allclose(add(f.submit(x), 3.0), head * number + 3)
        for _ in range(2 * bool(dv.devices())):
            np.testing.assert_allclose(f(dv.to_device(x))[0].get(), head)
    with pytest.raises(ValueError, match="negative"):
        f(dv.to_device(-X) if dv.devices() else -X)


def test_threads_share_a_device(gpu_backend):
    f, found = dv.jit(lambda x: np.cumsum(x) + x.sum()), {}

    def work(k):
        found[k] = [f.submit(X + k).result() if n % 2 else f(X + k) for n in range(20)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k in range(4):
        np.testing.assert_allclose(found[k], [np.cumsum(X + k) + np.sum(X + k)] * 20)


def test_submit_refuses_tensors(default_backend):
    with pytest.raises(dv.DerivantError, match="just call it"):
        dv.jit(lambda x: dv.jit(step).submit(x))(X)
