"""Every argument that a real function accepts is read by its implementation, or refused."""

import ast
import inspect
import textwrap

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage

import derivant as dv
from derivant.arrays import surface
from derivant.numpy_api import (
    IMPLEMENTATIONS,
    classes,
    distributions,
    pandas_objects,
    rotations,
    sparse,
    splines,
)
from derivant.numpy_api.registry import real_function
from derivant.numpy_api.signatures import WITHOUT_EFFECT, required

NAMES = [name for name, f in IMPLEMENTATIONS.by_name.items() if inspect.isfunction(f)]
# The real default only says that the argument was left out, or is spelled in another way.
OTHER_SPELLINGS = {"dtype", "order"}


def read_names(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def test_each_parameter_is_read_and_has_the_real_name_and_default():
    faults = []
    for name in NAMES:
        body = IMPLEMENTATIONS.by_name[name].__wrapped__
        own, real = inspect.signature(body), inspect.signature(real_function(name))
        if required(own) != required(real) and name not in ("numpy.einsum", "numpy.where"):
            faults.append(f"{name} requires {required(real)} arguments")
        read = read_names(body) | {"out"}
        faults += [f"{name} ignores {key}" for key in own.parameters if key not in read]
        for key, parameter in list(own.parameters.items())[required(own) :]:
            default = real.parameters[key].default if key in real.parameters else np._NoValue
            is_plain = default is None or type(default) in (bool, int, float, str)
            if (
                is_plain
                and key not in OTHER_SPELLINGS
                and (parameter.default or 0) != (default or 0)
            ):
                faults.append(f"{name} has {key}={parameter.default!r}, not {default!r}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "module", [surface, classes, distributions, pandas_objects, rotations, sparse, splines]
)
def test_methods_and_stand_in_classes_read_their_parameters(module):
    # Every result is a copy, and a plain array.
    harmless = {"self", "_", "copy", "deep", "memo", "subok"}
    unread = []
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            read = {x.id for x in ast.walk(node) if isinstance(x, ast.Name)} | harmless
            given = [x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)]
            unread += [f"{node.name}({name})" for name in given if name not in read]
    assert not unread


def test_any_other_parameter_is_refused_by_name():
    x, faults, count = dv.variable("x", (2, 2)), [], 0
    for name in NAMES:
        implementation = IMPLEMENTATIONS.by_name[name]
        own, real = inspect.signature(implementation), inspect.signature(real_function(name))
        if any(p.kind is p.VAR_KEYWORD for p in own.parameters.values()):
            continue  # It hands them all to another, which is checked.
        harmless = {*own.parameters, *implementation.ignored, *WITHOUT_EFFECT} - {"device", "like"}
        for key, parameter in list(real.parameters.items())[required(real) :]:
            if key in harmless or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            count += 1
            try:
                implementation(*[x] * required(real), **{key: [x]})
            except dv.DerivantError as error:
                if f"`{key}`" in str(error):
                    continue
            faults.append(f"{name} takes {key}")
    assert count > 50 and not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: scipy.linalg.eigh(x, subset_by_value=(0, 1)), "subset_by_value"),
        (lambda x: scipy.ndimage.laplace(x, None, "wrap", axes=0), "axes"),
        (lambda x: np.quantile(x, 0.5, weights=x, method="inverted_cdf"), "weights"),
        (lambda x: np.nansum(x, colour=1), "colour"),
        (lambda x: np.zeros_like(x, device="gpu"), "device"),
        (lambda x: np.array(x, np.float32, copy=False), "copy=False"),
        (lambda x: np.reshape(x.T, -1, copy=False), "copy=False"),
        (lambda x: np.add(x, x.astype(int), casting="no"), "cast"),
    ],
)
def test_refusals(default_backend, f, message):
    with pytest.raises(dv.DerivantError, match=message):
        dv.jit(f)(np.eye(2))
