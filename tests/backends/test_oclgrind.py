"""Oclgrind simulates a GPU and reports races, divergent barriers and bad accesses."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gpu_kernels
import pytest

NAMES = [kind.__name__ for kind in gpu_kernels.KINDS]

pytestmark = pytest.mark.skipif(
    not shutil.which("oclgrind") and not os.environ.get("CI"), reason="no Oclgrind"
)


def findings(folder, names, prelude="", options=()):
    """What Oclgrind reports of these kinds of kernel. It exits with 0 whatever it finds."""
    log = folder / "log"
    script = f"import gpu_kernels\n{prelude}\ngpu_kernels.main({list(names)})"
    settings = {"DERIVANT_BACKEND": "opencl", "DERIVANT_DEVICE": "Oclgrind"}
    settings |= {"DERIVANT_SCHEDULE": "", "DERIVANT_CACHE_DIR": str(folder)}
    checks = ["--data-races", "--uniform-writes", "--check-api", "--log", log]
    # Its optimiser brings in intrinsics that its simulator does not know.
    checks += ["--build-options", "-cl-opt-disable"]
    run = subprocess.run(
        ["oclgrind", *checks, *options, sys.executable, "-c", script],
        env=os.environ | settings,
        cwd=Path(gpu_kernels.__file__).parent,
        capture_output=True,
        text=True,
    )
    assert prelude.count("planted") or run.stdout.split() == list(names), run.stderr[-3000:]
    return log.read_text()


def test_each_kind_of_kernel(tmp_path):
    assert findings(tmp_path, NAMES) == ""


def test_a_small_device(tmp_path):
    # Oclgrind refuses a launch that exceeds its limits.
    limits = ["--max-wgsize", "48", "--local-mem-size", "2048"]
    assert findings(tmp_path, NAMES, options=limits) == ""


def test_the_cpu_schedule_stays_in_bounds(tmp_path):
    prelude = """
from derivant.backends.opencl import queueing
from derivant.optimize.schedule.target import Target
queueing._target = lambda *_: Target(2, 4, 2**8)
"""
    names = ["elementwise", "sparse_stencil", "totals", "row_sums", "segment_sums", "all_pairs"]
    assert findings(tmp_path, names, prelude) == ""


def test_a_planted_race_is_found(tmp_path):
    prelude = """
from derivant.backends.lowering.work_items import GroupEmitter
GroupEmitter._barrier = lambda self: "planted"
"""
    assert "data race at local memory" in findings(tmp_path, ["totals"], prelude)
