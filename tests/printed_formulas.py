"""Running the text of a formula, with NumPy and SciPy alone."""

import re

import numpy as np
import scipy.integrate
import scipy.optimize
import scipy.special


def _fold(function):
    return lambda terms, **axis: function(terms if hasattr(terms, "shape") else [*terms], **axis)


def _root(residual):
    """The text does not give the unknown's shape. It is the shape of the residual."""
    for shape in [(), (2,), (3,)]:
        try:
            fits = np.shape(residual(np.ones(shape))) == shape
        except ValueError, IndexError:
            continue
        if fits:
            break
    return scipy.optimize.root(lambda x: residual(x.reshape(shape)), np.ones(shape)).x.reshape(
        shape
    )


def _evolve(rates, start, times, values):
    cuts = np.cumsum([x.size for x in values])[:-1]

    def flat_rate(flat, time):
        states = [x.reshape(y.shape) for x, y in zip(np.split(flat, cuts), values)]
        return np.concatenate(rates(time, *states), axis=None)

    rows = scipy.integrate.odeint(flat_rate, np.concatenate(values, axis=None), [start, *times])[1:]
    return [x.reshape(-1, *y.shape) for x, y in zip(np.split(rows, cuts, 1), values)]


WORDS = vars(np) | {name: getattr(np.linalg, name) for name in ("solve", "det", "inv", "norm")}
WORDS |= {name: getattr(scipy.special, name) for name in ("expit", "digamma", "gammaln", "erf")}
WORDS |= {name: _fold(getattr(np, name)) for name in ("sum", "max", "min")}
WORDS |= {"_root": _root, "_evolve": _evolve, "_quad": scipy.integrate.quad}


def _ranges(text):
    return [(letter, int(n)) for letter, n in re.findall(r"(\w+) < (\d+)", text)]


def _as_generator(ranges):
    return "".join(f" for {k} in range({n})" for k, n in _ranges(ranges[0]))


def _statement(line):
    """A line in index notation as loops. An assignment to all entries first makes the array."""
    margin, line = re.fullmatch(r"( *)(.*)", line).groups()
    statement, _, loops = line.partition("  for ")
    statement = re.sub(r" for \w+ < \d+(, \w+ < \d+)*", _as_generator, statement)
    lines, extents = [], dict(_ranges(loops))
    if (target := re.match(r"(\w+)\[(.*?)\] = ", statement)) and (loops or not margin):
        lines.append(
            f"{target[1]} = zeros({[extents.get(key, 1) for key in target[2].split(', ')]})"
        )
    heads = f"for {', '.join(extents)}, in ndindex({(*extents.values(),)}): " if extents else ""
    return [margin + x for x in [*lines, heads + statement]]


def _evolution_as_python(stacks, states, time, times, inner):
    count = len(states.split(","))
    rates = [line.partition(" = ")[2] for line in inner[-2 * count : -count]]
    starts, values = zip(*[re.match(r" *\w+\((.*?)\) = (.*)", x).groups() for x in inner[-count:]])
    yield from [f"def _f({time}, {states}):", *_as_python(inner[: -2 * count])]
    yield f"    return [{', '.join(rates)}]"
    yield f"{stacks}, = _evolve(_f, {starts[0]}, {times}, [{', '.join(values)}])"


def _as_python(lines):
    while lines:
        line, inner = lines.pop(0), []
        if line.endswith(", with"):
            while lines and lines[0].startswith(re.match(" *", line)[0] + " "):
                inner.append(lines.pop(0))
        if found := re.fullmatch(r"( *)(\w+) solves (.*) == 0(?:, with)?", line):
            margin, x, value = found.groups()
            use = f"{x} = _root(_f)"
        elif found := re.fullmatch(
            r"( *)(\w+) = integral\((.*), (\w+), (.*?, .*?)\)(?:, with)?", line
        ):
            margin, name, value, x, limits = found.groups()
            use = f"{name} = _quad(_f, {limits})[0]"
        elif found := re.fullmatch(r"(.*?) = (.*?) at (\w+) = (.*), with", line):
            yield from _evolution_as_python(*found.groups(), inner)
            continue
        else:
            yield from _statement(line)
            continue
        yield from [f"{margin}def _f({x}):", *_as_python(inner), f"{margin}    return {value}"]
        yield margin + use


def run_all(formula, values):
    """Every name that it defines. A result without one is `result`."""
    head, _, definitions = formula.partition("\nwhere\n")
    if not (last := re.match(r"(\w+)(\[.*?\])? \+?= ", head.splitlines()[-1])):
        head = f"result = {head}"
    lines = [line[2:] for line in definitions.splitlines()] + head.splitlines()
    names = WORDS | values
    with np.errstate(all="ignore"):
        exec("\n".join(_as_python(lines)), names)
    return names | ({"result": names[last[1]]} if last else {})


def run(formula, values):
    return run_all(formula, values)["result"]
