import numpy as np
import pytest
from random_indices import on_grid, random_index, random_map, random_shape

from derivant.expressions.equations import System, invert, join, never_holds, solve
from derivant.expressions.index import axes_of, axes_read, identity, in_order
from derivant.expressions.tables import evaluate_flat, tabulate


def solutions(system):
    """The unknowns at each point where the equations hold, by trying every point."""
    axes = in_order(axes_read([*system.unknowns, *sum(system.equations, ())]))
    points = np.stack([evaluate_flat(unknown, axes) for unknown in system.unknowns], 1)
    holds = np.ones(len(points), bool)
    for left, right in system.equations:
        holds &= evaluate_flat(left, axes) == evaluate_flat(right, axes)
    return sorted(points[holds].tolist())


def random_system(seed):
    random = np.random.default_rng(seed)
    own, other = random_shape(random, 2), random_shape(random, 2)
    if seed % 3:
        shape = random_shape(random, 2, (3, 4, 6, 9, 12, 36))
        sides = random_map(random, own, shape), random_map(random, other, shape, len(own))
    else:
        sides = [[random_index(random, own + other, seed % 2)[0]] for _ in range(2)]
    return System(identity(own + other), tuple(zip(*sides)))


def test_solve_and_join_find_each_solution_once():
    for seed in range(1500):
        system = random_system(seed)
        expected, cases = solutions(system), list(solve(system))
        assert sorted(point for case in cases for point in solutions(case)) == expected, seed
        joined = [join(case, lambda _: None) if case.equations else case for case in cases]
        assert not any(case.equations for case in joined if case), seed
        assert sorted(p for case in joined if case for p in solutions(case)) == expected, seed
        assert not (expected and any(map(never_holds, system.equations))), seed


def test_invert_gives_the_one_source_of_each_position():
    inverted = 0
    for seed in range(1500):
        random = np.random.default_rng(seed)
        domain, shape = random_shape(random, 2), random_shape(random, 3, (4, 6, 9, 12, 36))
        index = random_map(random, domain, shape)
        if system := invert(index, domain, identity(shape)):
            inverted += 1
            forward = [on_grid(entry, domain) for entry in index]
            pairs = np.stack([*forward, *np.indices(domain)], -1).reshape(-1, len(shape + domain))
            found = solutions(System(identity(shape) + system.unknowns, system.equations))
            assert found == sorted(pairs.tolist()), seed
            assert all(i.low >= 0 and i.high < n for i, n in zip(system.unknowns, domain)), seed
    assert inverted > 300


def test_large_affine_systems_are_solved_in_closed_form():
    n = 10**9
    i, j = identity((n, n))
    for equation, count in [
        ((i + 1, j), n - 1),
        ((i * 2, j * 3), n // 3 + 1),
        (((i + 5) % n, j), n),
    ]:
        cases = list(solve(System((i, j), (equation,))))
        assert not any(case.equations for case in cases)
        assert sum(axis.extent for case in cases for axis in axes_read(case.unknowns)) == count


def test_a_join_is_counted_before_it_is_built():
    def admit(count):
        if count > 10**6:
            raise MemoryError(count)

    axes, values = axes_of((10**5, 10**5)), np.arange(10**5) % 2
    sides = tuple(tabulate(values, [axis]) for axis in axes)
    with pytest.raises(MemoryError, match="5000000000"):
        join(System(identity((10**5, 10**5)), (sides,)), admit)
