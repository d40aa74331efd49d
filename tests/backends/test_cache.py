"""The disk cache saves the compiler's work, and whatever is wrong with it costs only that work."""

import gc
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv
from derivant.backends import cache
from derivant.backends.native.binding import binding
from derivant.expressions.timing import collecting

X = np.arange(1.0, 6.0)
STAGES = {"sparsity pattern", "optimize", "schedule", "lower", "build"}
HIT = {"load"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    binding()  # It has an entry of its own, which only a new process makes here.
    monkeypatch.setenv("DERIVANT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def stages():
    """Check a function that is new to this process, and return the stages that it needed."""
    gc.collect()  # Programs in memory go too.
    with collecting() as spans:
        J = dv.jacobian(lambda x: x**3, sparse=True)(X)
    assert_allclose(J.toarray(), np.diag(3 * X**2))
    return {span.name for span in spans} & (STAGES | HIT)


def start(preamble=""):
    """Another process, which fills the entry that `stages` needs."""
    code = f"""import numpy as np, derivant as dv
{preamble}
print(dv.jacobian(lambda x: x**3, sparse=True)(np.arange(1.0, 6.0)).sum())"""
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def test_a_hit_skips_the_compiler(compiled_backend):
    assert stages() == STAGES
    assert stages() == HIT


def test_eight_processes_on_a_cold_cache(folder, native_backend):
    assert [p.communicate(timeout=300)[0] for p in [start() for _ in range(8)]] == ["165.0\n"] * 8
    assert len(list(folder.iterdir())) == 2
    assert stages() == HIT


def test_a_process_killed_while_it_writes(folder, native_backend):
    writer = start("""
import resource, signal
from derivant.backends import cache
def write(key, value, whole=cache.write):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    whole(key, value)
cache.write = write""")
    writer.communicate(timeout=300)
    assert writer.returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in folder.iterdir()] == [1000]
    assert stages() == STAGES
    assert stages() == HIT


def test_a_damaged_or_exposed_entry_is_replaced(folder, native_backend):
    stages()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    flipped = whole[:1000] + bytes([whole[1000] ^ 1]) + whole[1001:]
    for content, mode in [(b"", 0o600), (whole[:-9], 0o600), (flipped, 0o600), (whole, 0o666)]:
        entry.write_bytes(content)
        entry.chmod(mode)
        assert stages() == STAGES
        assert stages() == HIT


def test_an_entry_is_read_only_by_its_owner_and_under_its_key(folder, monkeypatch):
    cache.write("a", 1)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    os.link(folder / "derivant-a", folder / "derivant-b")
    assert (cache.read("a"), cache.read("b")) == (1, None)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert cache.read("a") is None


def test_a_read_only_cache_still_serves(folder, native_backend, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    stages()
    # Permissions alone would not stop the superuser.
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(cache.tempfile, "NamedTemporaryFile", refuse)
    assert stages() == HIT
    assert dv.jit(np.square)(3.0) == 9
    assert len(list(folder.iterdir())) == 1


def test_a_cache_that_cannot_exist(folder, native_backend):
    folder.write_text("a file")
    assert stages() == STAGES


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 100_000)
    cache.write("used", 1)
    (folder / "notes").write_bytes(bytes(200_000))
    for k in range(30):
        cache.write(str(k), bytes(10_000))
        os.utime(folder / f"derivant-{k}", (k, k))
        assert cache.read("used") == 1
    assert sum(path.stat().st_size for path in folder.glob("derivant-*")) <= 100_000
    assert cache.read("0") is None and cache.read("29") and (folder / "notes").exists()


def test_a_key_covers_wiring_and_constants_but_not_names():
    def keys(*names, dtype=float):
        a, b = (dv.variable(name, (100,), dtype) for name in names)
        table, order = np.arange(100.0) ** 2, np.arange(100) ** 2 % 100
        results = [a - b, b - a, a - a, a + b, a + 1, a + 2, a * -1.5, a * -2.5, a[1:], a[:-1]]
        results += [np.maximum(a, 0.0), np.maximum(a, -0.0), np.max(a), np.min(a), np.sum(a)]
        results += [a * table, a * np.where(table == 2500, 0, table), a[order], a[order // 2]]
        return [cache.fingerprint([a.node, b.node, y.node]) for y in results]

    both = keys("a", "b") + keys("a", "b", dtype=np.float32)
    assert len(set(both)) == len(both)
    assert keys("a", "b") == keys("b", "x")
