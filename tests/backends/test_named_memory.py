"""Named shared arrays, between real processes."""

import errno
import gc
import mmap
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import derivant as dv
from derivant.backends import named_memory

pytestmark = pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs /dev/shm")


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Each test has a folder of its own, apart from the user's arrays."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
        monkeypatch.setattr(named_memory, "ROOT", root)
        yield Path(root, f"derivant-{os.geteuid()}")


def python(code):
    start = "import os, numpy as np, derivant as dv, derivant.backends.named_memory as m"
    return [sys.executable, "-c", f"{start}\nm.ROOT = {named_memory.ROOT!r}\n{code}"]


def run(code):
    done = subprocess.run(python(code), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("shape", [(), (0, 3), 5, (2, 3)])
@pytest.mark.parametrize("dtype", [float, np.float32, bool, ">i2"])
def test_a_segment_knows_its_shape_and_dtype(shape, dtype):
    made, seen = dv.shared_array("a", shape, dtype), dv.attach("a")
    assert type(seen) is np.ndarray
    assert_array_equal(seen, np.zeros(shape, dtype), strict=True)
    made[...] = 1
    assert seen.all() and (not seen.size or seen.ctypes.data % mmap.PAGESIZE == 0)


def test_another_process_writes_a_result_and_leaves_the_segment(backend):
    x, result = dv.shared_array("x", 1000), dv.shared_array("result", 1000)
    x[:] = np.arange(1000)
    run("dv.grad(lambda x: np.sum(x**2))(dv.attach('x'), out=dv.attach('result'))")
    assert_array_equal(result, 2 * x)
    assert_array_equal(dv.attach("result"), 2 * x)


def test_only_the_owner_has_access(folder):
    kept = dv.shared_array("a", 1)
    assert (folder.stat().st_mode & 0o777, (folder / "a").stat().st_mode & 0o777) == (0o700, 0o600)
    folder.chmod(0o755)
    with pytest.raises(dv.DerivantError, match="private"):
        dv.attach(dv.shared_name(kept))


def test_the_creator_alone_removes_it(folder):
    made, seen = dv.shared_array("a", 3), dv.attach("a")
    dv.close_shared(seen)
    assert (folder / "a").exists()
    dv.close_shared(made[1:])
    assert not (folder / "a").exists()
    made[0] = 7
    assert seen[0] == 7
    view = dv.shared_array("a", 3)[1:]
    del made
    assert (folder / "a").exists()
    del view
    gc.collect()
    assert not (folder / "a").exists()


def test_it_outlives_a_forked_child_and_ends_with_its_creator(folder):
    run(
        "a = dv.shared_array('a', 3)\nif not os.fork(): raise SystemExit\nos.wait(); dv.attach('a')"
    )
    assert not list(folder.iterdir())


def test_what_a_killed_creator_left_is_reclaimed(folder):
    code = "a, b = dv.shared_array('a', 3), dv.shared_array('b', 3); a[:] = 1; print(); input()"
    with subprocess.Popen(python(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as creator:
        creator.stdout.readline()
        with pytest.raises(dv.DerivantError, match="taken"):
            dv.shared_array("a", 3)
        creator.kill()
        creator.wait()
    with pytest.raises(dv.DerivantError, match="no shared array named 'a'"):
        dv.attach("a")
    again = dv.shared_array("a", 2)
    assert not again.any() and os.listdir(folder) == ["a"]


@pytest.mark.parametrize("name", ["", "..", "../a", "a/b", "/a", "a\0", "a\n", "a" * 300, 3])
def test_a_name_is_not_a_path(name):
    for call in (dv.attach, lambda name: dv.shared_array(name, 1)):
        with pytest.raises(dv.DerivantError, match="not a path"):
            call(name)


def test_what_cannot_be_shared():
    for shape, dtype in ((3, object), (-1, float)):
        with pytest.raises(dv.DerivantError, match="cannot have"):
            dv.shared_array("a", shape, dtype)
    with pytest.raises(dv.DerivantError, match="not a shared array"):
        dv.shared_name(np.zeros(3))


def test_no_room_is_an_error_at_creation(folder, monkeypatch):
    with pytest.raises(dv.DerivantError, match="no room"):
        dv.shared_array("a", 2**50)

    def filled_meanwhile(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", filled_meanwhile)
    with pytest.raises(dv.DerivantError, match="no room"):
        dv.shared_array("a", 1)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b'{"derivant": 99}', "format 99"),
        (b'{"derivant": 1, "shape": [9], "dtype": "<f8"}', "damaged"),
        (b'{"derivant": 1, "shape": [3], "dtype": "O"}', "damaged"),
        (b"\xff", "damaged"),
    ],
)
def test_a_foreign_header_is_refused(header, message, folder):
    kept = dv.shared_array("a", 3)
    with open(folder / "a", "r+b") as file:
        file.write(header + b"\n")
    with pytest.raises(dv.DerivantError, match=message):
        dv.attach(dv.shared_name(kept))


def test_a_block_shares_all_results(folder, backend):
    double, x = dv.jit(lambda x: 2 * x), np.arange(3.0)
    before = [double(x) for _ in range(3)]
    with dv.shared_results():
        inside = double(x)
    assert_array_equal(dv.attach(dv.shared_name(inside)), before[0])
    with pytest.raises(dv.DerivantError):
        dv.shared_name(double(x))
    del inside
    assert not list(folder.iterdir())
