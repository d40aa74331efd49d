"""The C library's functions on vectors, in LLVM IR: by our own formulas, or lane by lane."""

from functools import cache

import numpy as np

from derivant.backends.lowering.instructions import Op
from derivant.backends.lowering.values import Lowered, ValueEmitter
from derivant.backends.rendering.llvm_ir import LlvmIr, type_of, vector_name
from derivant.expressions.elementary import VECTOR_FORMULAS
from derivant.expressions.formula import BOOL, Formula, ScalarFunction


def _parameters(function: ScalarFunction, kind: str) -> str:
    return ", ".join(f"{kind} %v{k}" for k in range(function.arity))


@cache
def by_lanes(function: ScalarFunction, dtype: np.dtype, lanes: int, suffix: str = "") -> list[str]:
    kind, element, renderer = type_of(dtype, lanes), type_of(dtype), LlvmIr(by_lanes)
    operands = range(function.arity)
    value = renderer.library_call(function, dtype, [f"%x{k}" for k in operands])
    name = vector_name(function, dtype, lanes) + suffix
    lines = [
        f"define internal {kind} {name}({_parameters(function, kind)}) nounwind memory(none) {{",
        "start:\nbr label %each\neach:",
        "%lane = phi i32 [0, %start], [%next, %each]",
        f"%before = phi {kind} [poison, %start], [%result, %each]",
        *[f"%x{k} = extractelement {kind} %v{k}, i32 %lane" for k in operands],
        *renderer.lines,
        f"%result = insertelement {kind} %before, {element} {value}, i32 %lane",
        f"%next = add i32 %lane, 1\n%goes_on = icmp ult i32 %next, {lanes}",
        f"br i1 %goes_on, label %each, label %end\nend:\nret {kind} %result\n}}",
    ]
    return [*renderer.declarations, "\n".join(lines)]


@cache
def by_formula(function: ScalarFunction, dtype: np.dtype, lanes: int) -> list[str]:
    """Lanes outside the formula's range go to the C library, on a branch that is rarely taken."""
    if (formula := VECTOR_FORMULAS.get(function)) is None:
        return by_lanes(function, dtype, lanes)
    emitter, renderer = ValueEmitter(), LlvmIr(by_formula)
    given = [emitter.detached(Op.PARAMETER, dtype, lanes=lanes) for _ in range(function.arity)]
    operands = [Formula(Lowered(x)) for x in given]
    value = emitter.value(formula.value(*operands).expression)
    condition = formula.is_ordinary(*operands)
    is_ordinary = None if condition is None else emitter.value(condition.expression)
    kind, name = type_of(dtype, lanes), vector_name(function, dtype, lanes)
    parameters = _parameters(function, kind)
    lines = [f"define internal {kind} {name}({parameters}) nounwind memory(none) {{"]
    lines += renderer.body(emitter.instructions)
    result = f"{kind} {renderer.text(value)}"
    if is_ordinary is None:
        return [*renderer.declarations, "\n".join([*lines, f"ret {result}\n}}"])]
    mask = f"{type_of(BOOL, lanes)} {renderer.text(is_ordinary)}"
    lines += [
        f"%bits = bitcast {mask} to i{lanes}\n%all = icmp eq i{lanes} %bits, -1",
        'br i1 %all, label %usual, label %rare, !prof !{!"branch_weights", i32 9999, i32 1}',
        f"usual:\nret {result}\nrare:",
        f"%exact = call {kind} {name}.rare({parameters}) cold noinline",
        f"%mixed = select {mask}, {result}, {kind} %exact\nret {kind} %mixed\n}}",
    ]
    return [*renderer.declarations, *by_lanes(function, dtype, lanes, ".rare"), "\n".join(lines)]
