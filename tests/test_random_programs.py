import pkgutil

import pytest
import random_programs

PLANS = "derivant.optimize.schedule.cpu.cpu_plans"
# For each theme of the large programs: a seed, a function that it must reach, and a test of that
# function's result and arguments.
LARGE = {
    "slices": (8, "derivant.optimize.schedule.scatters._by_listing", lambda _, x, *a: len(x) > 32),
    "loop": (17, "derivant.optimize.rerolling._Rerolled", None),
    "band": (10, "derivant.computations.collapsing._as_band", None),
    "table": (3, "derivant.computations.collapsing._as_table", None),
    "threads": (12, "derivant.optimize.schedule.fusion.Kernel", lambda made, *a: made.tasks > 1),
    "tiles": (13, f"{PLANS}.by_registers", None),
    "strips": (14, f"{PLANS}.by_strips", None),
    "mesh": (15, f"{PLANS}.by_owners", None),
}


@pytest.mark.parametrize("seed", range(100))
def test_graph(seed, native_backend):
    random_programs.check(seed)


@pytest.mark.parametrize("seed", range(100, 104))
def test_kernels(seed, backend):
    random_programs.check(seed)


@pytest.mark.parametrize("theme", random_programs.LargeBuilder.THEMES)
def test_large_programs_reach_their_themes(theme, native_backend, monkeypatch):
    seed, name, is_reached = LARGE[theme]
    function, calls = pkgutil.resolve_name(name), []

    def watched(*args, **options):
        result = function(*args, **options)
        calls.append(is_reached(result, *args) if is_reached else result is not None)
        return result

    monkeypatch.setattr(name, watched)
    random_programs.check(seed, large=True, quick=True)
    assert any(calls)


# Rerolling and tables change only the graph, and their programs take longest to build.
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize("theme", [theme for theme in LARGE if theme not in ("loop", "table")])
def test_large_programs_on_opencl(theme, schedule, gpu_backend, monkeypatch):
    if schedule == "cpu":
        monkeypatch.delenv("DERIVANT_SCHEDULE")
    random_programs.check(LARGE[theme][0], large=True, quick=True)
