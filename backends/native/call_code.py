"""The LLVM IR of the two functions through which Python runs a program.

They serve every program, and are steered by tables. A row of a program's table is an entry point,
its tasks and its operations; or 0, a number of passes, how many rows each pass runs, and the block
and offset of a condition, if the block is not -1.
"""

import ctypes
from ctypes import Structure, c_int64
from typing import Any

from derivant.backends.native import layouts
from derivant.backends.native.layouts import ArrayLayout, FloatLayout, ObjectLayout

# After this many operations a call looks for Ctrl-C.
_POLL_OPERATIONS = 2**28


def words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int64) for name in names.split()]


class Form(Structure):
    """An argument or a result. A number may stand for an argument, if its type is named here.

    A result in which the function `finds_nan` does so makes the call decline.
    """

    _fields_ = words("dtype rank shape float float64 int finds_nan size")


class Plan(Structure):
    _fields_ = words("inputs outputs forms rows length constants workspace unlocks ndarray refusal")


def read_field(name: str, kind: str, base: str, field: Any) -> str:
    address = f"%{name}.at = getelementptr i8, ptr %{base}, i64 {field.offset}"
    return f"{address}\n  %{name} = load {kind}, ptr %{name}.at"


def read_item(name: str, kind: str, base: str, index: str) -> str:
    address = f"%{name}.at = getelementptr {kind}, ptr %{base}, i64 {index}"
    return f"{address}\n  %{name} = load {kind}, ptr %{name}.at"


PYTHON_FUNCTIONS = {
    "Py_IncRef": "void @{}(ptr)",
    "Py_DecRef": "void @{}(ptr)",
    "PyEval_SaveThread": "ptr @{}()",
    "PyEval_RestoreThread": "void @{}(ptr)",
    "PyErr_CheckSignals": "i32 @{}()",
    "PyTuple_New": "ptr @{}(i64)",
    "PyTuple_SetItem": "i32 @{}(ptr, i64, ptr)",
    "PyLong_AsLongLongAndOverflow": "i64 @{}(ptr, ptr)",
}

# Runs rows, without the interpreter's lock. It gives the operations done since the last look for
# signals, or -1 if a handler raised. `thread` is null in a call too short to release the lock.
_RUN = f"""
@share_out = global ptr null

define internal i64 @run(ptr %rows, i64 %length, ptr %blocks, i64 %done, ptr %thread) {{
start:
  br label %test
test:
  %k = phi i64 [0, %start], [%past, %pass], [%past, %condition], [%next, %launched], [%next, %poll]
  %work = phi i64 [%done, %start], [%so_far, %pass], [%so_far, %condition],
    [%more, %launched], [0, %poll]
  %has_row = icmp slt i64 %k, %length
  br i1 %has_row, label %read, label %end
end:
  ret i64 %work
read:
  %row = getelementptr [5 x i64], ptr %rows, i64 %k
  %entry = load ptr, ptr %row
  {read_item("count", "i64", "row", "1")}
  {read_item("amount", "i64", "row", "2")}
  %next = add i64 %k, 1
  %past = add i64 %next, %amount
  %is_loop = icmp eq ptr %entry, null
  br i1 %is_loop, label %pass, label %launch
pass:
  %passes = phi i64 [0, %read], [%passes.next, %inner]
  %so_far = phi i64 [%work, %read], [%after, %inner]
  %has_pass = icmp slt i64 %passes, %count
  br i1 %has_pass, label %loop, label %test
loop:
  {read_item("block", "i64", "row", "3")}
  %is_counted = icmp slt i64 %block, 0
  br i1 %is_counted, label %inner, label %condition
condition:
  {read_item("memory", "ptr", "blocks", "%block")}
  {read_item("offset", "i64", "row", "4")}
  {read_item("byte", "i8", "memory", "%offset")}
  %holds = icmp ne i8 %byte, 0
  br i1 %holds, label %inner, label %test
inner:
  %body = getelementptr i64, ptr %row, i64 5
  %after = call i64 @run(ptr %body, i64 %amount, ptr %blocks, i64 %so_far, ptr %thread)
  %passes.next = add i64 %passes, 1
  %was_stopped = icmp slt i64 %after, 0
  br i1 %was_stopped, label %stopped, label %pass
launch:
  %sharer = load ptr, ptr @share_out
  %has_helpers = icmp ne ptr %sharer, null
  %has_tasks = icmp sgt i64 %count, 1
  %may_share = and i1 %has_helpers, %has_tasks
  br i1 %may_share, label %share, label %alone
share:
  %is_shared = call i1 %sharer(ptr %entry, ptr %blocks, i64 %count)
  br i1 %is_shared, label %launched, label %alone
alone:
  %task = phi i64 [0, %launch], [0, %share], [%task.next, %alone]
  call void %entry(ptr %blocks, i64 %task)
  %task.next = add i64 %task, 1
  %has_task = icmp slt i64 %task.next, %count
  br i1 %has_task, label %alone, label %launched
launched:
  %more = add i64 %work, %amount
  %is_due = icmp sgt i64 %more, {_POLL_OPERATIONS}
  br i1 %is_due, label %poll, label %test
poll:
  call void @PyEval_RestoreThread(ptr %thread)
  %signals = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %is_quiet = icmp eq i32 %signals, 0
  br i1 %is_quiet, label %test, label %stopped
stopped:
  ret i64 -1
}}

define internal i1 @run_unlocked(ptr %rows, i64 %length, ptr %blocks) {{
  %thread = call ptr @PyEval_SaveThread()
  %work = call i64 @run(ptr %rows, i64 %length, ptr %blocks, i64 0, ptr %thread)
  call void @PyEval_RestoreThread(ptr %thread)
  %is_done = icmp sge i64 %work, 0
  ret i1 %is_done
}}
"""

# perform(table, *blocks), which gives its `self`.
_PERFORM = f"""
define ptr @perform(ptr %self, ptr %arguments, i64 %count) {{
start:
  %all = alloca ptr, i64 %count
  br label %each
each:
  %k = phi i64 [0, %start], [%next, %each]
  {read_item("array", "ptr", "arguments", "%k")}
  {read_field("data", "ptr", "array", ArrayLayout.data)}
  %slot = getelementptr ptr, ptr %all, i64 %k
  store ptr %data, ptr %slot
  %next = add i64 %k, 1
  %goes_on = icmp slt i64 %next, %count
  br i1 %goes_on, label %each, label %ready
ready:
  %table = load ptr, ptr %arguments
  {read_field("shape", "ptr", "table", ArrayLayout.shape)}
  %length = load i64, ptr %shape
  %rows = load ptr, ptr %all
  %blocks = getelementptr ptr, ptr %all, i64 1
  %is_done = call i1 @run_unlocked(ptr %rows, i64 %length, ptr %blocks)
  br i1 %is_done, label %done, label %failed
done:
  call void @Py_IncRef(ptr %self)
  ret ptr %self
failed:
  ret ptr null
}}
"""

# The data of an argument, or null if it does not fit. An integer is put in `spare`.
_ACCEPT = f"""
define internal ptr @accept(ptr %x, ptr %form, ptr %ndarray, ptr %spare) alwaysinline {{
  {read_field("type", "ptr", "x", ObjectLayout.type)}
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %array, label %number
array:
  {read_field("dtype", "ptr", "x", ArrayLayout.dtype)}
  {read_field("rank", "i32", "x", ArrayLayout.rank)}
  {read_field("flags", "i32", "x", ArrayLayout.flags)}
  {read_field("shape", "ptr", "x", ArrayLayout.shape)}
  {read_field("own_dtype", "ptr", "form", Form.dtype)}
  {read_field("own_rank", "i64", "form", Form.rank)}
  {read_field("own_shape", "ptr", "form", Form.shape)}
  %wide_rank = zext i32 %rank to i64
  %order = and i32 %flags, {layouts.CONTIGUOUS_AND_ALIGNED}
  %has_dtype = icmp eq ptr %dtype, %own_dtype
  %has_rank = icmp eq i64 %wide_rank, %own_rank
  %has_order = icmp eq i32 %order, {layouts.CONTIGUOUS_AND_ALIGNED}
  %has_both = and i1 %has_dtype, %has_rank
  %has_all = and i1 %has_both, %has_order
  br i1 %has_all, label %test, label %unfit
test:
  %axis = phi i64 [0, %array], [%next, %compare]
  %has_axis = icmp slt i64 %axis, %own_rank
  br i1 %has_axis, label %compare, label %fits
compare:
  {read_item("extent", "i64", "shape", "%axis")}
  {read_item("own_extent", "i64", "own_shape", "%axis")}
  %next = add i64 %axis, 1
  %has_extent = icmp eq i64 %extent, %own_extent
  br i1 %has_extent, label %test, label %unfit
fits:
  {read_field("data", "ptr", "x", ArrayLayout.data)}
  ret ptr %data
number:
  {read_field("float", "ptr", "form", Form.float)}
  {read_field("float64", "ptr", "form", Form.float64)}
  %is_float = icmp eq ptr %type, %float
  %is_float64 = icmp eq ptr %type, %float64
  %is_real = or i1 %is_float, %is_float64
  br i1 %is_real, label %real, label %other
real:
  %value = getelementptr i8, ptr %x, i64 {FloatLayout.value.offset}
  ret ptr %value
other:
  {read_field("int", "ptr", "form", Form.int)}
  %is_int = icmp eq ptr %type, %int
  br i1 %is_int, label %integer, label %unfit
integer:
  %whole = call i64 @PyLong_AsLongLongAndOverflow(ptr %x, ptr %spare)
  %overflow = load i32, ptr %spare
  store i64 %whole, ptr %spare
  %is_small = icmp eq i32 %overflow, 0
  %found = select i1 %is_small, ptr %spare, ptr null
  ret ptr %found
unfit:
  ret ptr null
}}
"""

# direct(*arguments), whose `self` is an array that holds a `Plan`. It declines keywords.
_DIRECT = f"""
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyArray_Return(ptr)

define ptr @direct(ptr %self, ptr %arguments, i64 %count, ptr %names) {{
start:
  {read_field("plan", "ptr", "self", ArrayLayout.data)}
  {read_field("inputs", "i64", "plan", Plan.inputs)}
  {read_field("outputs", "i64", "plan", Plan.outputs)}
  {read_field("forms", "ptr", "plan", Plan.forms)}
  {read_field("ndarray", "ptr", "plan", Plan.ndarray)}
  {read_field("workspace_bytes", "i64", "plan", Plan.workspace)}
  %arrays = add i64 %inputs, %outputs
  %slots = add i64 %arrays, 2
  %blocks = alloca ptr, i64 %slots
  %held = alloca ptr, i64 %arrays
  %workspace = alloca i8, i64 %workspace_bytes, align 64
  %has_count = icmp eq i64 %count, %inputs
  %has_no_names = icmp eq ptr %names, null
  %is_positional = and i1 %has_count, %has_no_names
  br i1 %is_positional, label %test, label %refuse
refuse:
  {read_field("refusal", "ptr", "plan", Plan.refusal)}
  call void @Py_IncRef(ptr %refusal)
  ret ptr %refusal
test:
  %k = phi i64 [0, %start], [%next, %argument], [%next, %made]
  %next = add i64 %k, 1
  %form = getelementptr [{ctypes.sizeof(Form)} x i8], ptr %forms, i64 %k
  %block = getelementptr ptr, ptr %blocks, i64 %k
  %spare = getelementptr ptr, ptr %held, i64 %k
  %is_input = icmp slt i64 %k, %inputs
  br i1 %is_input, label %argument, label %rest
argument:
  {read_item("x", "ptr", "arguments", "%k")}
  %given = call ptr @accept(ptr %x, ptr %form, ptr %ndarray, ptr %spare)
  store ptr %given, ptr %block
  %is_unfit = icmp eq ptr %given, null
  br i1 %is_unfit, label %refuse, label %test
rest:
  %is_output = icmp slt i64 %k, %arrays
  br i1 %is_output, label %result, label %ready
result:
  {read_field("dtype", "ptr", "form", Form.dtype)}
  {read_field("rank", "i32", "form", Form.rank)}
  {read_field("shape", "ptr", "form", Form.shape)}
  call void @Py_IncRef(ptr %dtype)
  %y = call ptr @PyArray_NewFromDescr(
    ptr %ndarray, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  %is_missing = icmp eq ptr %y, null
  br i1 %is_missing, label %release, label %made
made:
  store ptr %y, ptr %spare
  {read_field("data", "ptr", "y", ArrayLayout.data)}
  store ptr %data, ptr %block
  br label %test
ready:
  {read_field("constants", "ptr", "plan", Plan.constants)}
  {read_field("rows", "ptr", "plan", Plan.rows)}
  {read_field("length", "i64", "plan", Plan.length)}
  {read_field("unlocks", "i64", "plan", Plan.unlocks)}
  store ptr %constants, ptr %block
  %last = getelementptr ptr, ptr %block, i64 1
  store ptr %workspace, ptr %last
  %is_brief = icmp eq i64 %unlocks, 0
  br i1 %is_brief, label %brief, label %long
brief:
  call i64 @run(ptr %rows, i64 %length, ptr %blocks, i64 0, ptr null)
  br label %watch
long:
  %is_done = call i1 @run_unlocked(ptr %rows, i64 %length, ptr %blocks)
  br i1 %is_done, label %watch, label %release
watch:
  %w = phi i64 [%inputs, %brief], [%inputs, %long], [%w.next, %look], [%w.next, %scan]
  %w.next = add i64 %w, 1
  %has_result = icmp slt i64 %w, %arrays
  br i1 %has_result, label %look, label %done
look:
  %watched = getelementptr [{ctypes.sizeof(Form)} x i8], ptr %forms, i64 %w
  {read_field("finds_nan", "ptr", "watched", Form.finds_nan)}
  %is_unwatched = icmp eq ptr %finds_nan, null
  br i1 %is_unwatched, label %watch, label %scan
scan:
  {read_field("size", "i64", "watched", Form.size)}
  {read_item("values", "ptr", "blocks", "%w")}
  %has_nan = call i1 %finds_nan(ptr %values, i64 %size)
  br i1 %has_nan, label %release, label %watch
done:
  %results = getelementptr ptr, ptr %held, i64 %inputs
  %is_single = icmp eq i64 %outputs, 1
  br i1 %is_single, label %single, label %several
single:
  %only = load ptr, ptr %results
  %unwrapped = call ptr @PyArray_Return(ptr %only)
  ret ptr %unwrapped
several:
  %tuple = call ptr @PyTuple_New(i64 %outputs)
  %has_no_tuple = icmp eq ptr %tuple, null
  br i1 %has_no_tuple, label %release, label %fill
fill:
  %j = phi i64 [0, %several], [%j.next, %fill]
  {read_item("array", "ptr", "results", "%j")}
  %item = call ptr @PyArray_Return(ptr %array)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %j, ptr %item)
  %j.next = add i64 %j, 1
  %has_more = icmp slt i64 %j.next, %outputs
  br i1 %has_more, label %fill, label %filled
filled:
  ret ptr %tuple
release:
  %i = phi i64 [%inputs, %result], [%inputs, %long], [%inputs, %several],
    [%inputs, %scan], [%i.next, %drop]
  %declines = phi i1 [0, %result], [0, %long], [0, %several], [1, %scan], [%declines, %drop]
  %is_held = icmp slt i64 %i, %k
  br i1 %is_held, label %drop, label %released
released:
  br i1 %declines, label %refuse, label %failed
drop:
  {read_item("unused", "ptr", "held", "%i")}
  call void @Py_DecRef(ptr %unused)
  %i.next = add i64 %i, 1
  br label %release
failed:
  ret ptr null
}}
"""


_DECLARATIONS = [f"declare {text.format(name)}" for name, text in PYTHON_FUNCTIONS.items()]
SOURCE = "\n".join([*_DECLARATIONS, _RUN, _PERFORM, _ACCEPT, _DIRECT])
