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

if sys.platform != "linux":
    pytest.skip("tests/test_portability.py checks other systems", allow_module_level=True)

from derivant.backends import posix_segments as segments


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Each test has a folder of its own, apart from the user's arrays."""
    with tempfile.TemporaryDirectory(dir=segments.ROOT) as root:
        monkeypatch.setattr(segments, "ROOT", root)
        yield Path(root, f"derivant-{os.geteuid()}")


@pytest.fixture(params=["own", "macos"])
def system(request, monkeypatch):
    """What is done on macOS works on Linux too."""
    if request.param == "macos":
        monkeypatch.setattr(segments, "IS_LINUX", False)
        monkeypatch.delattr(os, "posix_fallocate")


def python(code):
    start = "import os, numpy as np, derivant as dv, derivant.backends.posix_segments as m"
    settings = f"m.ROOT, m.IS_LINUX = {segments.ROOT!r}, {segments.IS_LINUX}"
    return [sys.executable, "-c", f"{start}\n{settings}\n{code}"]


def run(code):
    done = subprocess.run(python(code), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("shape", [(), (0, 3), 5, (2, 3)])
@pytest.mark.parametrize("dtype", [float, np.float32, bool, ">i2"])
def test_a_segment_knows_its_shape_and_dtype(shape, dtype, system):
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


def test_it_outlives_a_forked_child_and_ends_with_its_creator(folder, system):
    run(
        "a = dv.shared_array('a', 3)\nif not os.fork(): raise SystemExit\nos.wait(); dv.attach('a')"
    )
    assert not list(folder.iterdir())


def test_what_a_killed_creator_left_is_reclaimed(folder, system):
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
    assert not again.any() and len(os.listdir(folder)) == 1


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


def test_many_results_under_a_limit_on_open_files(system, default_backend):
    run(f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, ({64 if segments.IS_LINUX else 1024}, 1024))
double = dv.jit(lambda x: 2 * x)
with dv.shared_results():
    results = [double(np.full(2, k)) for k in range(600)]
seen = [dv.attach(dv.shared_name(result)) for result in results]
assert [x[1] for x in seen] == list(range(0, 1200, 2))
files = []
try:
    while True:
        files.append(open(os.devnull))
except OSError:
    files.pop().close()
try:
    dv.shared_array("a", 1)
except dv.DerivantError as error:
    assert "too many open files" in str(error)
else:
    raise AssertionError
""")


def test_a_killed_creators_child_does_not_keep_the_name(system):
    code = """
a = dv.shared_array("a", 3)
if os.fork():
    os._exit(0)
print(flush=True)
input()
"""
    with subprocess.Popen(python(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as creator:
        creator.stdout.readline()
        creator.wait()
        with pytest.raises(dv.DerivantError, match="no shared array"):
            dv.attach("a")
        creator.stdin.write(b"\n")


def test_a_fork_while_another_thread_creates_an_array():
    run("""
import signal, threading
inside, forked, reserve = threading.Event(), threading.Event(), m._reserve
m._reserve = lambda *args: (inside.set(), forked.wait(), reserve(*args))
threading.Thread(target=dv.shared_array, args=("a", 1)).start()
inside.wait()
child = os.fork()
forked.set()
signal.alarm(60)
b = dv.shared_array(f"b{child}", 1)
os._exit(child and os.wait()[1] != 0)
""")


def test_format_1_as_the_first_release_writes_and_reads_it(folder):
    import fcntl

    header = b'{"derivant": 1, "shape": [2], "dtype": "<f8"}\n'
    contents = header.ljust(mmap.PAGESIZE, b"\0") + np.array([3.0, 4.0]).tobytes()
    folder.mkdir(0o700)
    with open(folder / "old", "wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(contents)
        new = dv.shared_array("new", 2)
        new[:] = dv.attach("old")
    with open(folder / "new", "rb") as file:
        assert file.read() == contents
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
