"""The slow path: replacing the NaNs that a derivative has at a singular point with their limits.

The derivative's formula is right at the points nearby, so the answer is what it tends to from all
sides. Where the sides differ there is a true kink, and the conventional value stands.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import islice
from typing import Any

import numpy as np

from derivant.computations import precise, singular
from derivant.computations.nodes import UNBOUNDED, Node, Scan, Variable
from derivant.computations.probing import Probed
from derivant.optimize import optimize, simplify
from derivant.optimize.pipeline import textbook
from derivant.optimize.sparsity import compress
lazy from derivant.backends.native.binding import binding

Arrays = Sequence[np.ndarray]
# (inputs, outputs, which are sparse, the back end) -> a program
Compiler = Callable[..., Callable[[Arrays], Any]]

# Where kinks meet, an entry can agree on two sides by chance. So more are tried, until this many
# in a row have shown nothing new.
_QUIET_SIDES, _MOST_SIDES = 24, 128
# A step that leaves an error far below rounding, and whose fourth power still has digits left.
_PRECISE_STEP = 10.0 ** -(precise.DIGITS // 5)
# About a second's work. Larger graphs are extrapolated in their own precision instead.
_MAX_PRECISE_COST = 4_000_000
# About how long compiling takes for each node.
_NODE_SECONDS = 3e-4
# A longer dot product wakes the threads of BLAS, which then take cores from the kernels.
_MAX_DOTTED = 2**13
_HALVINGS, _EXTRAPOLATED = 22, 6


def _keys(indices: np.ndarray, indptr: np.ndarray, columns: int) -> np.ndarray:
    return np.repeat(np.arange(len(indptr) - 1) * columns, np.diff(indptr)) + indices


def _agree(values: np.ndarray, tolerance: Any) -> np.ndarray:
    """Whether each column is finite, and the same throughout."""
    return np.isfinite(values).all(0) & (np.ptp(values, axis=0) <= tolerance)


def _first_found(*options: np.ndarray) -> np.ndarray:
    return reduce(lambda found, other: np.where(np.isnan(found), other, found), options)


class _Warming:
    """A graph that NumPy evaluates until that has taken about as long as compiling it would.

    Most singular points are starting points, and are met once.
    """

    def __init__(self, compiler: Compiler, backend: str, graph: Sequence[Node]) -> None:
        self.program, self.compiled = compiler("numpy"), cache(partial(compiler, backend))
        # One run of a loop that stops by itself may take NumPy any time.
        is_open = any(isinstance(x, Scan) and x.length == UNBOUNDED for x in graph)
        self.seconds_left = 0 if is_open else _NODE_SECONDS * len(graph)

    def __call__(self, arrays: Arrays) -> Any:
        program = self.program if self.seconds_left > 0 else self.compiled()
        start = time.thread_time()
        results = program(arrays)
        self.seconds_left -= time.thread_time() - start
        return results


class Settler:
    """Mends the results of one program. What it needs is compiled when a NaN first appears."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Node],
        sparse: Sequence[bool],
        has_alarm: bool,
        compiler: Compiler,
        backend: str,
    ) -> None:
        self.inputs, self.compiler, self.backend = inputs, compiler, backend
        places = np.cumsum([0, *[3 if is_sparse else 1 for is_sparse in sparse]]).tolist()
        # A last output that is NaN if the program has decided by a NaN, so that no result is sure.
        self.alarm = places[-1] if has_alarm else None
        # The results that derivatives go into, by their place in what the executable writes.
        self.results = {
            place: (y, is_sparse)
            for place, y, is_sparse in zip(places, outputs, [*sparse, False])
            if place == self.alarm or len(outputs) == 1 or singular.is_marked([y])
        }
        self.derivatives = [place for place, (y, _) in self.results.items() if y.dtype.kind == "f"]

    def is_needed(self, written: Arrays, finite: Collection[int] = ()) -> bool:
        return any([self._has_nan(written[k]) for k in self.derivatives if k not in finite])

    def _has_nan(self, values: np.ndarray) -> bool:
        if values.size > _MAX_DOTTED and self.backend != "numpy":
            return binding().has_nan(np.ascontiguousarray(values))
        # A sum of squares is NaN only if an entry is.
        return bool((total := np.vdot(values, values)) != total)

    def __call__(self, arrays: Arrays, written: Arrays, finite: Collection[int] = ()) -> None:
        """Replace NaNs in the arrays that the executable has `written` for these arguments.

        Those at the places `finite` are known to have none.
        """
        if not self.is_needed(written, finite):
            return
        is_unsure = self.alarm is not None and np.isnan(written[self.alarm]).any()
        holes = {place: np.isnan(written[place]) | is_unsure for place in self.results}
        picks = []
        for (place, (y, _)), pattern in zip(self.results.items(), self.values[1]):
            pick = np.flatnonzero(holes[place])
            if pattern is not None:
                keys = _keys(written[place + 1], written[place + 2], y.shape[1])[pick]
                pick = np.searchsorted(pattern, keys)
            picks.append(pick)
        with np.errstate(all="ignore"):
            found = _Approach(self, arrays, picks).settled()
        for (place, hole), part in zip(
            holes.items(), np.split(found, np.cumsum([*map(len, picks)]))
        ):
            written[place][hole] = part

    @cached_property
    def values(self) -> tuple[list[Node], list[np.ndarray | None]]:
        """The stored entries of each derivative, with its marks; and where a sparse one's lie."""
        nodes, patterns = [], list[np.ndarray | None]()
        for y, is_sparse in self.results.values():
            if is_sparse:
                indptr, indices, entries = compress(y, keeps_marks=True)
            nodes.append(entries if is_sparse else y)
            patterns.append(_keys(indices, indptr, y.shape[1]) if is_sparse else None)
        return simplify(nodes), patterns

    def _compiled(
        self, extra: Sequence[Variable], nodes: Sequence[Node]
    ) -> Callable[[Arrays], Any]:
        arguments = [*self.inputs, *extra], nodes, [False] * len(nodes)
        return _Warming(
            partial(self.compiler, *arguments), self.backend, singular.with_steps(nodes)
        )

    @cached_property
    def probed(self) -> Probed:
        return Probed(self.values[0])

    @cached_property
    def by_convention(self) -> Callable[[Arrays], Any]:
        return self._compiled([], singular.unmarked(self.values[0]))

    @cached_property
    def from_one_side(self) -> Callable[[Arrays], Any]:
        """The derivatives at the point, and then at the probe."""
        probed = self.probed
        nodes = [pair[k] for k in (0, 1) for pair in probed.pairs]
        return self._compiled([probed.strict, *probed.steps], nodes)  # type: ignore[arg-type]

    @cached_property
    def precisely(self) -> precise.PreciseEvaluator | None:
        nodes = optimize(textbook([pair.beside for pair in self.probed.pairs]))
        return precise.PreciseEvaluator(nodes) if precise.cost(nodes) <= _MAX_PRECISE_COST else None


class _Approach:
    """One call's point, approached from several sides. Vectors here have the entries `picks`."""

    def __init__(self, settler: Settler, arrays: Arrays, picks: Arrays) -> None:
        self.settler, self.arrays, self.picks = settler, arrays, picks
        dtypes = [x.dtype for x in (*settler.values[0], *settler.probed.steps)]
        self.eps = max([float(np.finfo(x).eps) for x in dtypes if x.kind == "f"], default=0)

    def _picked(self, results: Arrays) -> np.ndarray:
        return np.concatenate([np.ravel(y)[k] for y, k in zip(results, self.picks)], dtype=float)

    def _directions(self) -> Iterator[list[np.ndarray]]:
        """Opposite pairs. The first two have one sign, as the edge of a domain often needs."""
        rng, steps = np.random.default_rng(0), self.settler.probed.steps
        for count in range(_MOST_SIDES // 2):
            direction = [rng.uniform(0.25, 1, x.shape) for x in steps]
            if count > 1:
                direction = [v * rng.choice([-1, 1], v.shape) for v in direction]
            yield direction
            yield [-v for v in direction]

    def _probe(self, direction: Arrays, step: float, strict: bool) -> list[np.ndarray]:
        """The values at the point as seen from that side, and those at the probe."""
        steps = [
            np.asarray(step * v, x.dtype) for v, x in zip(direction, self.settler.probed.steps)
        ]
        results = self.settler.from_one_side([*self.arrays, np.array(strict), *steps])
        return [self._picked(results), self._picked(results[len(self.picks) :])]

    @cached_property
    def _conventional(self) -> np.ndarray:
        return self._picked(self.settler.by_convention(self.arrays))

    def _sides(self, strict: bool) -> Iterator[list[np.ndarray]]:
        return (self._probe(v, self.eps**0.25, strict) for v in self._directions())

    def _alike(self, values: Any, scale: Any = 0) -> np.ndarray:
        return _agree(np.array(values), self.eps**0.75 * np.fmax(np.abs(values).max(0), scale))

    def settled(self) -> np.ndarray:
        sides = self._sides(strict=True)
        here, beside = np.swapaxes([*islice(sides, 2)], 0, 1)
        mean, is_finite = here[0] / 2 + here[1] / 2, np.isfinite(here).all(0)
        if self._alike(here).all():
            return mean
        # Sides that cancel to about 0 differ by rounding, but far less than from the convention.
        change = abs(self._conventional - mean)
        is_smooth = self._alike(here, change)
        is_changed = is_smooth & ~self._alike([mean, self._conventional])
        quiet = 0 if (is_finite & ~is_smooth).any() else _QUIET_SIDES
        while quiet < _QUIET_SIDES and is_changed.any() and (side := next(sides, None)):
            is_alike = self._alike([mean, side[0]], change)
            quiet = quiet + 1 if is_alike[is_changed].all() else 0
            is_changed &= is_alike
        # At a true kink beside a fixed entry the convention has no value, and the sides share.
        result = _first_found(np.where(is_changed, mean, self._conventional), mean)
        # What is NaN all around is outside the function's domain.
        is_open = ~is_finite & ~np.isnan(beside).all(0)
        return np.where(is_open, self._limit(is_open), result) if is_open.any() else result

    def _limit(self, wanted: np.ndarray) -> np.ndarray:
        """The limit; the convention where there is none; NaN where that is not known."""
        evaluator = self.settler.precisely
        limit = self._precise_limit(evaluator) if evaluator else np.full(len(wanted), np.nan)
        if not np.isnan(limit[wanted]).any():
            return limit
        # Even after that: a rounded constant can leave a trace of a pole, which floats do not see.
        estimate, has_none = self._extrapolated_limit(wanted)
        convention = np.where(has_none | bool(evaluator), self._conventional, np.nan)
        # Between close eigenvalues a derivative may change too fast to extrapolate.
        here = [side[0] for side in islice(self._sides(strict=False), 2)]
        return _first_found(limit, estimate, np.where(self._alike(here), here[0], convention))

    def _precise_limit(self, evaluator: precise.PreciseEvaluator) -> np.ndarray:
        probed, found = self.settler.probed, []
        given = dict(zip(self.settler.inputs, self.arrays)) | {probed.strict: np.array(False)}
        for direction in islice(self._directions(), 4):
            steps = {x: _PRECISE_STEP * v for x, v in zip(probed.steps, direction)}
            found.append(self._picked(evaluator.rounded(given | steps)))
            if len(found) == 3 and not np.isnan(np.array(found)).any():
                break
        # A side that is outside the domain does not count.
        values = np.array(found)
        is_inside = ~np.isnan(values)
        values = np.where(is_inside, values, np.fmax.reduce(values))
        size = abs(values).max(0)
        limit = np.where(size < _PRECISE_STEP**0.25, 0, np.nan)
        limit = np.where(_agree(values, 1e-10 * size), values[0], limit)
        return np.where(is_inside.sum(0) > 1, limit, np.nan)

    def _extrapolated_limit(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Richardson's limit where it is alike from all sides, and where there is clearly none."""
        limits, errors, diverges, nearby, nearest = [], [], [], [], []
        for direction in islice(self._directions(), 3):
            table = np.array(
                [self._probe(direction, 0.5**k, False)[1] for k in range(2, _HALVINGS)]
            )
            nearby.append(table[round(-0.3 * np.log2(self.eps)) - 2])
            nearest.append(table[-1])
            changes = abs(np.diff(table[-8:], axis=0))
            diverges.append((changes[1:] > 0.99 * changes[:-1]).all(0))
            for order in range(1, _EXTRAPOLATED):
                table = table[1:] + np.diff(table, axis=0) / (2**order - 1)
            changes = np.nan_to_num(abs(np.diff(table, axis=0)), nan=np.inf)
            error = np.maximum(changes[1:], changes[:-1])
            # Rounding only grows as the step shrinks, so a later agreement is one of lost digits.
            is_noisy = error > 16 * np.minimum.accumulate(error)
            best = np.where(np.logical_or.accumulate(is_noisy), np.inf, error).argmin(0)[None]
            limits.append(np.take_along_axis(table[1:], best, 0)[0])
            errors.append(np.take_along_axis(error, best, 0)[0])
        values, error = np.array(limits), np.max(errors, 0)
        size = abs(values).max(0)
        is_steady = wanted & (error <= self.eps**0.45 * size)
        # An entry that tends to 0 has no digits of its own, and is judged by the others.
        size = np.maximum(size, np.median(size[is_steady]) if is_steady.any() else 0)
        tolerance = self.eps**0.45 * size
        # Far from the point a function may be flat, which looks like convergence.
        converges = (error <= tolerance) & (abs(values - np.array(nearby)) <= 0.1 * size).all(0)
        exists = converges & _agree(values, 4 * tolerance)
        # With no others, by how far it has shrunk below its own nearest values.
        vanishes = (abs(values) + np.array(errors) < 1e-3 * np.abs(nearby)).all(0)
        vanishes &= (np.abs(nearest) < np.abs(nearby) / 8).all(0)
        best = np.take_along_axis(values, np.argmin(errors, 0)[None], 0)[0]
        return np.select([exists, vanishes], [best, 0], np.nan), converges | np.any(diverges, 0)
