"""Where the time went: a tree of calls, compile stages and kernels, and the user's own samples."""

import json
import math
import os
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from derivant.display.pages import COLOURS, Markup, View, element, note, picture, table
from derivant.expressions import timing
from derivant.expressions.errors import DerivantError
from derivant.expressions.timing import Span

_KERNEL_KINDS = ("kernel", "library")
_KIND_COLOURS = {"stage": COLOURS[1], "kernel": COLOURS[2], "library": COLOURS[2], "wait": "#888"}
_PLOT_WIDTH, _PLOT_HEIGHT, _MOST_POINTS = 320, 70, 600


@dataclass
class Entry:
    """All the spans of one thing under one parent. Things of the same name are kept apart."""

    name: str
    kind: str
    count: int = 0
    seconds: float = 0.0
    children: list[Entry] = field(default_factory=list)


class Sample(NamedTuple):
    """`time` is in seconds since the profile began."""

    time: float
    value: float


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def _grouped(spans: Sequence[Span], children: dict[int | None, list[Span]]) -> list[Entry]:
    groups: dict[Hashable, list[Span]] = {}
    for span in sorted(spans, key=lambda span: span.start):
        groups.setdefault((span.name, span.kind, span.subject), []).append(span)
    return [
        Entry(
            group[0].name,
            group[0].kind,
            len(group),
            math.fsum(span.seconds for span in group),
            _grouped([child for span in group for child in children.get(span.id, ())], children),
        )
        for group in groups.values()
    ]


def _flattened(entries: Sequence[Entry], depth: int = 0) -> Iterator[tuple[int, Entry]]:
    for entry in entries:
        yield depth, entry
        yield from _flattened(entry.children, depth + 1)


class Timings(View):
    """A sequence of entries, each with its children."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, position: int) -> Entry:
        return self.entries[position]

    def _rows(self) -> Iterator[tuple[int, Entry, list[str]]]:
        for depth, entry in _flattened(self.entries):
            times = duration(entry.seconds), duration(entry.seconds / entry.count)
            yield depth, entry, [f"{entry.count:,}", *times]

    def __str__(self) -> str:
        rows = [("", ["count", "total", "each"])]
        rows += [("  " * depth + entry.name, figures) for depth, entry, figures in self._rows()]
        width = max(len(name) for name, _ in rows)
        return "\n".join(name.ljust(width) + "".join(x.rjust(11) for x in xs) for name, xs in rows)

    def _parts(self) -> Iterator[Markup]:
        longest = max((entry.seconds for _, entry in _flattened(self.entries)), default=0) or 1
        rows = []
        for depth, entry, figures in self._rows():
            name = element("span", entry.name, style=f"padding-left:{16 * depth}px")
            colour = _KIND_COLOURS.get(entry.kind, COLOURS[0])
            size = f"width:{max(1, 180 * entry.seconds / longest):.0f}px;height:9px;margin-top:4px"
            bar = element("div", style=f"{size};background:{colour}")
            rows.append([name, entry.kind, bar, *figures])
        yield table(["", "kind", "", "count", "total", "each"], rows, numeric=3)


def _summary(name: str, samples: Sequence[Sample]) -> str:
    return (
        f"{name}: {len(samples):,} samples, from {samples[0].value:.6g} to {samples[-1].value:.6g}"
    )


def _plot(name: str, samples: Sequence[Sample]) -> Markup:
    stride = math.ceil(len(samples) / _MOST_POINTS)
    points = [(k, x.value) for k, x in enumerate(samples) if math.isfinite(x.value)][::stride]
    values = [value for _, value in points] or [0.0]
    is_wide = min(values) > 0 and max(values) > 100 * min(values)
    scale: Any = math.log if is_wide else float
    low, high = scale(min(values)), scale(max(values))
    corners = [
        f"{2 + k * _PLOT_WIDTH / len(samples):.1f},"
        f"{2 + _PLOT_HEIGHT * (high - scale(value)) / (high - low or 1):.1f}"
        for k, value in points
    ]
    line = element(
        "polyline", points=" ".join(corners), fill="none", stroke=COLOURS[0], stroke_width=1.5
    )
    caption = note(_summary(name, samples), " (log scale)" * is_wide)
    return element("div", caption, picture(_PLOT_WIDTH + 4, _PLOT_HEIGHT + 4, name, line))


class Profile(View):
    """What happened inside a `with` block, in every thread."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.samples: dict[str, list[Sample]] = {}
        self._start, self._stack = time.perf_counter(), ExitStack()

    def __enter__(self) -> Profile:
        if any(spans is self.spans for spans in timing.collectors):
            raise DerivantError("This profile is already running.", "Start another: dv.profile().")
        earlier, self.spans = self.spans, self._stack.enter_context(timing.collecting())
        self.spans += earlier
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def sample(self, name: str, value: float) -> None:
        """Note a number, such as the loss at this step."""
        found = Sample(time.perf_counter() - self._start, float(value))
        self.samples.setdefault(str(name), []).append(found)

    def section(self, name: str) -> AbstractContextManager[None]:
        """A block of the user's own, as an entry of the tree."""
        return timing.span(str(name), "section")

    def tree(self) -> Timings:
        children: dict[int | None, list[Span]] = {}
        known = {span.id for span in self.spans}
        for span in self.spans:
            children.setdefault(span.parent if span.parent in known else None, []).append(span)
        return Timings(_grouped(children.get(None, []), children))

    def kernels(self) -> Timings:
        """Compiled kernels and library calls only, the slowest in total first."""
        entries = _grouped([span for span in self.spans if span.kind in _KERNEL_KINDS], {})
        return Timings(sorted(entries, key=lambda entry: -entry.seconds))

    def chrome_trace(self, path: str | os.PathLike | None = None) -> dict:
        """The events in the format that Perfetto and chrome://tracing open, saved to `path`."""

        def event(name: str, seconds: float, **fields: Any) -> dict:
            return {"name": name, "ts": seconds * 1e6, "pid": os.getpid(), **fields}

        # A device works while its caller waits, so its kernels go on a track of their own.
        threads = dict.fromkeys((x.thread, x.kind == "kernel") for x in self.spans)
        tracks = {key: k for k, key in enumerate(sorted(threads), 1)}
        events = [
            event(
                "thread_name", 0, ph="M", tid=k, args={"name": "kernels" if is_kernel else "host"}
            )
            for (_, is_kernel), k in tracks.items()
        ]
        events += [
            event(
                x.name,
                x.start - self._start,
                ph="X",
                cat=x.kind,
                dur=x.seconds * 1e6,
                tid=tracks[x.thread, x.kind == "kernel"],
            )
            for x in self.spans
        ]
        events += [
            event(name, sample.time, ph="C", args={"value": sample.value})
            for name, samples in self.samples.items()
            for sample in samples
            if math.isfinite(sample.value)  # JSON has no NaN
        ]
        trace = {"traceEvents": events, "displayTimeUnit": "ms"}
        if path is not None:
            Path(path).write_text(json.dumps(trace), encoding="utf-8")
        return trace

    def __str__(self) -> str:
        return "\n".join([str(self.tree()), *[_summary(*item) for item in self.samples.items()]])

    def _parts(self) -> Iterator[Markup]:
        yield from self.tree()._parts()
        yield from (_plot(*item) for item in self.samples.items())


def profile() -> Profile:
    """Time compilation, calls and kernels: `with dv.profile() as p: ...`, then show `p`."""
    return Profile()
