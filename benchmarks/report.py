"""From measurements to checked ratios, Markdown tables and a chart."""

from dataclasses import dataclass
from statistics import geometric_mean

TOLERANCES = {"float64": 1e-9, "float32": 1e-3}  # relative to an output's norm

# Against the fastest peer: the geometric mean, and the least for any one workload.
TARGETS = {
    "sparse": (10, 5),
    "dense": (4, None),
    "fused": (6, 1.5),
    "blas": (1.6, 1.2),
    "loops": (4, None),
}
SMALL_CALL, SETUP_TARGET, WORKSPACE_LIMIT = 0.15e-6, 10, 3
# A result with fewer bytes than a thousand sparse entries costs little more than its call.
LEAST_JUDGED_BYTES = 12_000


def agree(a: dict, b: dict) -> bool:
    """Whether two records hold the same outputs, by their fingerprints. NaN agrees with nothing."""
    return len(a["outputs"]) == len(b["outputs"]) and all(
        (x["size"], x["dtype"]) == (y["size"], y["dtype"])
        and all(
            abs(s - t) <= TOLERANCES[x["dtype"]] * x["norm"] for s, t in zip(x["sums"], y["sums"])
        )
        for x, y in zip(a["outputs"], b["outputs"])
    )


@dataclass
class Row:
    """One workload's records. Those that disagree with the reference become errors."""

    name: str
    family: str
    operations: float
    peers: dict[str, dict]
    ours: dict[str, dict]

    def __post_init__(self):
        # The reference is the peer that most peers agree with; failing that, one of our back ends.
        finished = list((timed(self.peers) or timed(self.ours)).values())
        self.reference = max(
            finished, key=lambda a: sum(agree(a, b) for b in finished), default=None
        )
        self.peers, self.ours = self.checked(self.peers), self.checked(self.ours)

    def checked(self, records: dict) -> dict:
        return {
            who: r if "error" in r or agree(self.reference, r) else {"error": "result disagrees"}
            for who, r in records.items()
        }

    def problems(self) -> list[str]:
        records = (self.ours | self.peers).items()
        return [f"{self.name}, {who}: {r['error']}" for who, r in records if "error" in r]

    def is_large(self) -> bool:
        return not self.reference or self.reference["bytes"] >= LEAST_JUDGED_BYTES

    def fastest(self, library: str = "") -> str | None:
        times = {w: r["time"] for w, r in timed(self.peers).items() if w.startswith(library)}
        return min(times, key=times.get, default=None)

    def ratio(self, backend: str, field: str = "time", library: str = "") -> float | None:
        """The fastest peer's figure over ours: above 1, we win."""
        peer, ours = self.fastest(library), self.ours[backend]
        return self.peers[peer][field] / ours[field] if peer and field in ours else None

    def floor(self, machine: dict) -> float | None:
        if self.reference is None or "error" in machine:
            return None
        rate = machine[self.reference["outputs"][0]["dtype"]]
        return max(self.reference["bytes"] / machine["bandwidth"], self.operations / rate)

    def workspace(self, backend: str) -> float | None:
        ours = self.ours[backend]
        return None if "error" in ours else round(ours["workspace"] / ours["bytes"], 2)


def timed(records: dict) -> dict:
    return {who: record for who, record in records.items() if "error" not in record}


def digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    unit, size = next((u for u in [("s", 1), ("ms", 1e-3)] if value >= u[1]), ("us", 1e-6))
    return f"{digits(value / size)} {unit}"


def times(value: float | None) -> str:
    return "-" if value is None else f"{digits(value)}x"


def describe(record: dict) -> str:
    return record.get("error") or f"{seconds(record['time'])} (set-up {seconds(record['setup'])})"


def table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def figures_table(rows: list[Row], backends: list[str], machine: dict) -> str:
    """In full for the first back end; for each other, its ratio and its set-up."""
    header = ["family", "workload", "fastest peer", "its time", "its set-up", "floor"]
    for backend in backends[:1]:
        header += [backend, "ratio", "over floor", "set-up", "workspace"]
    for backend in backends[1:]:
        header += [f"{backend} ratio", f"{backend} set-up"]
    lines = []
    for row in rows:
        floor, who = row.floor(machine), row.fastest()
        peer = [seconds(row.peers.get(who, {}).get(field)) for field in ("time", "setup")]
        line = [row.family, row.name, who or "none: unchecked", *peer, seconds(floor)]
        for backend in backends[:1]:
            ours = row.ours[backend]
            line += [
                ours.get("error") or seconds(ours["time"]),
                times(row.ratio(backend)),
                times(ours["time"] / floor if floor and "time" in ours else None),
                seconds(ours.get("setup")),
                times(row.workspace(backend)),
            ]
        for backend in backends[1:]:
            line += [times(row.ratio(backend)), seconds(row.ours[backend].get("setup"))]
        lines.append(line)
    return table(header, lines)


def goals(rows: list[Row], backend: str):
    """Yield each target as (what, how figures combine, the figures, the bound, its format).

    A bound is an upper one where the figures combine by `max`, and otherwise a lower one.
    """
    for family, (mean, least) in TARGETS.items():
        ratios = [row.ratio(backend) for row in rows if row.family == family]
        yield f"{family}, geometric mean", geometric_mean, ratios, mean, times
        if least:
            large = [x for x in rows if x.family == family and x.is_large()]
            yield f"{family}, worst", min, [x.ratio(backend) for x in large], least, times
    calls = [row.ours[backend].get("time") for row in rows if row.name == "robertson"]
    yield "a small call", max, calls, SMALL_CALL, seconds
    ratios = [row.ratio(backend, "setup") for row in rows]
    yield "set-up, geometric mean", geometric_mean, ratios, SETUP_TARGET, times
    ratios = [row.ratio(backend, "setup", "jax") for row in rows if row.fastest("jax")]
    yield "set-up, worst against JAX", min, ratios, 1, times
    shares = [row.workspace(backend) for row in rows if row.family in ("sparse", "fused")]
    yield "workspace, largest of sparse and fused", max, shares, WORKSPACE_LIMIT, times


def targets_table(rows: list[Row], backends: list[str]) -> str:
    lines = {}
    for backend in backends:
        for what, combine, figures, bound, show in goals(rows, backend):
            if not figures:
                continue
            known, upper = [f for f in figures if f is not None], combine is max
            value = combine(known) if known else None
            if len(known) < len(figures):
                verdict = f"{len(known)} of {len(figures)} measured"
            else:
                verdict = "met" if (value <= bound if upper else value >= bound) else "missed"
            line = lines.setdefault(
                what, [what, f"at {'most' if upper else 'least'} {show(bound)}"]
            )
            line.append(f"{show(value)} ({verdict})")
    return table(["measure", "target", *backends], list(lines.values()))


def equations_table(row: Row) -> str:
    records = {f"derivant-{backend}": r for backend, r in row.ours.items()} | row.peers
    lines = [[who, r.get("error") or seconds(r["setup"])] for who, r in records.items()]
    return table([row.name, "from equations to the first Jacobian value"], lines)


def peers_table(rows: list[Row]) -> str:
    lines = [
        [row.name, "; ".join(f"{who} {describe(r)}" for who, r in row.peers.items())]
        for row in rows
    ]
    return table(["workload", "every peer"], lines)


def markdown(results: dict, rows: list[Row]) -> str:
    machine, backends = results["machine"], results["backends"]
    parts = [
        f"Scale {results['scale']:g}. A ratio is the fastest peer's time over ours. Set-up is the "
        "time to the first result with cold caches. Workspace is over input and output bytes."
    ]
    if "card" in machine:
        parts.append(
            f"On {machine['card']}, with arguments and results in its memory. A floor is bytes "
            f"over the {machine['bandwidth'] / 1e9:.0f} GB/s of a copy there."
        )
    elif "error" not in machine:
        parts.append(
            f"A floor is the larger of bytes over {machine['bandwidth'] / 1e9:.0f} GB/s and "
            f"operations over {machine['float64'] / 1e9:.0f} GFLOP/s "
            f"({machine['float32'] / 1e9:.0f} in float32), on {machine['cores']} cores. "
            "Data that fits in a cache can beat it."
        )
    if results["peers_from"]:
        parts.append(f"**Peers and floors are from an earlier run: {results['peers_from']}.**")
    parts.append(figures_table(rows, backends, machine))
    if backends:
        parts.append(targets_table(rows, backends))
    parts += [equations_table(row) for row in rows if row.name == "pendulum"]
    if not results["peers_from"] and any(row.peers for row in rows):
        parts.append(peers_table(rows))
    if problems := [f"- {problem}" for row in rows for problem in row.problems()]:
        parts.append("\n".join(["Not counted:", "", *problems]))
    return "\n\n".join(parts)


def chart(rows: list[Row], backends: list[str], path) -> None:
    """Bars of each ratio on a log axis, which start at 1 so that a loss points left."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for k, backend in enumerate(backends):
        ratios, height = [row.ratio(backend) for row in rows], 0.8 / len(backends)
        places = [i - 0.4 + (k + 0.5) * height for i in range(len(rows))]
        bars = axes.barh(places, [(r or 1) - 1 for r in ratios], height, left=1, label=backend)
        axes.bar_label(bars, list(map(times, ratios)), padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlabel("the fastest peer's time over Derivant's")
    axes.set_yticks(range(len(rows)), [f"{row.family}: {row.name}" for row in rows])
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.12, y=0.02)
    if backends:
        axes.legend()
    # Text stays text, which keeps the file small.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ratios"}):
        figure.savefig(path, metadata={"Date": None})
