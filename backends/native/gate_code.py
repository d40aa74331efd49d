"""The LLVM IR of the functions that read Python's own objects before a program runs.

A gate tries routes in turn. A route is a function, and a table of facts that must hold for it to be
called. Each fact is three words: 0, an address, and the word that is there; or a dict, a key, and
the object under that key, which is 0 if there is none.
"""

import ctypes
from ctypes import Structure

from derivant.backends.native.call_code import read_field, read_item, words
from derivant.backends.native.layouts import ArrayLayout, FloatLayout, ObjectLayout
from derivant.backends.native.object_facts import ITEMS, LENGTH

GATE_FUNCTIONS = {
    "PyDict_GetItem": "ptr @{}(ptr, ptr)",
    "PyLong_FromLongLong": "ptr @{}(i64)",
    "PyObject_Vectorcall": "ptr @{}(ptr, ptr, i64, ptr)",
}


class GatePlan(Structure):
    """The `routes` follow it in memory. They are tried only while the list `closers` is empty."""

    _fields_ = words("closers fallback refusal routes")


class RoutePlan(Structure):
    _fields_ = words("function facts length")


_FACTS = f"""
define internal i1 @all_hold(ptr %facts, i64 %length) alwaysinline {{
start:
  br label %test
test:
  %k = phi i64 [0, %start], [%next, %word], [%next, %item]
  %has_fact = icmp slt i64 %k, %length
  br i1 %has_fact, label %read, label %yes
read:
  %next = add i64 %k, 1
  %fact = getelementptr [3 x i64], ptr %facts, i64 %k
  %dict = load ptr, ptr %fact
  {read_item("place", "ptr", "fact", "1")}
  {read_item("expected", "ptr", "fact", "2")}
  %is_word = icmp eq ptr %dict, null
  br i1 %is_word, label %word, label %item
word:
  %stored = load ptr, ptr %place, align 1
  %is_stored = icmp eq ptr %stored, %expected
  br i1 %is_stored, label %test, label %no
item:
  %found = call ptr @PyDict_GetItem(ptr %dict, ptr %place)
  %is_found = icmp eq ptr %found, %expected
  br i1 %is_found, label %test, label %no
yes:
  ret i1 true
no:
  ret i1 false
}}

; hold(), whose `self` is an array with a row for each fact.
define ptr @hold(ptr %self, ptr %arguments, i64 %count) {{
  {read_field("facts", "ptr", "self", ArrayLayout.data)}
  {read_field("shape", "ptr", "self", ArrayLayout.shape)}
  %length = load i64, ptr %shape
  %holds = call i1 @all_hold(ptr %facts, i64 %length)
  %flag = zext i1 %holds to i64
  %answer = call ptr @PyLong_FromLongLong(i64 %flag)
  ret ptr %answer
}}
"""

# gate(*arguments, **keywords), whose `self` is an array that holds a `GatePlan`.
_GATE = f"""
define ptr @gate(ptr %self, ptr %arguments, i64 %count, ptr %names) {{
start:
  {read_field("plan", "ptr", "self", ArrayLayout.data)}
  {read_field("closers", "ptr", "plan", GatePlan.closers)}
  {read_field("routes", "i64", "plan", GatePlan.routes)}
  {read_field("refusal", "ptr", "plan", GatePlan.refusal)}
  %first = getelementptr i8, ptr %plan, i64 {ctypes.sizeof(GatePlan)}
  %closed.at = getelementptr i8, ptr %closers, i64 {LENGTH}
  %closed = load i64, ptr %closed.at
  %is_open = icmp eq i64 %closed, 0
  br i1 %is_open, label %choose, label %last
choose:
  %r = phi i64 [0, %start], [%r.next, %open], [%r.next, %declined]
  %r.next = add i64 %r, 1
  %has_route = icmp slt i64 %r, %routes
  br i1 %has_route, label %open, label %last
open:
  %route = getelementptr [{ctypes.sizeof(RoutePlan)} x i8], ptr %first, i64 %r
  {read_field("facts", "ptr", "route", RoutePlan.facts)}
  {read_field("length", "i64", "route", RoutePlan.length)}
  %holds = call i1 @all_hold(ptr %facts, i64 %length)
  br i1 %holds, label %take, label %choose
take:
  {read_field("function", "ptr", "route", RoutePlan.function)}
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 %count, ptr %names)
  %is_refused = icmp eq ptr %result, %refusal
  br i1 %is_refused, label %declined, label %done
declined:
  call void @Py_DecRef(ptr %result)
  br label %choose
done:
  ret ptr %result
last:
  {read_field("fallback", "ptr", "plan", GatePlan.fallback)}
  %answer = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %arguments, i64 %count, ptr %names)
  ret ptr %answer
}}
"""

# copy_floats(a list, a float64 vector), whose `self` is an array of the addresses of `list`,
# `float`, `np.float64` and None. It gives the vector, or None unless the list has as many floats.
_COPY_FLOATS = f"""
define ptr @copy_floats(ptr %self, ptr %arguments, i64 %count) {{
start:
  {read_field("known", "ptr", "self", ArrayLayout.data)}
  {read_item("list_type", "ptr", "known", "0")}
  {read_item("float", "ptr", "known", "1")}
  {read_item("float64", "ptr", "known", "2")}
  {read_item("none", "ptr", "known", "3")}
  {read_item("list", "ptr", "arguments", "0")}
  {read_item("vector", "ptr", "arguments", "1")}
  {read_field("kind", "ptr", "list", ObjectLayout.type)}
  %is_list = icmp eq ptr %kind, %list_type
  br i1 %is_list, label %measure, label %end
measure:
  {read_field("data", "ptr", "vector", ArrayLayout.data)}
  {read_field("shape", "ptr", "vector", ArrayLayout.shape)}
  %size = load i64, ptr %shape
  %length.at = getelementptr i8, ptr %list, i64 {LENGTH}
  %length = load i64, ptr %length.at
  %items.at = getelementptr i8, ptr %list, i64 {ITEMS}
  %items = load ptr, ptr %items.at
  %fits = icmp eq i64 %length, %size
  br i1 %fits, label %test, label %end
test:
  %k = phi i64 [0, %measure], [%next, %copy]
  %has_item = icmp slt i64 %k, %size
  br i1 %has_item, label %look, label %end
look:
  {read_item("x", "ptr", "items", "%k")}
  {read_field("type", "ptr", "x", ObjectLayout.type)}
  %is_float = icmp eq ptr %type, %float
  %is_float64 = icmp eq ptr %type, %float64
  %is_real = or i1 %is_float, %is_float64
  br i1 %is_real, label %copy, label %end
copy:
  {read_field("value", "double", "x", FloatLayout.value)}
  %entry = getelementptr double, ptr %data, i64 %k
  store double %value, ptr %entry
  %next = add i64 %k, 1
  br label %test
end:
  %result = phi ptr [%none, %start], [%none, %measure], [%none, %look], [%vector, %test]
  call void @Py_IncRef(ptr %result)
  ret ptr %result
}}
"""

_DECLARATIONS = [f"declare {text.format(name)}" for name, text in GATE_FUNCTIONS.items()]
GATE_SOURCE = "\n".join([*_DECLARATIONS, _FACTS, _GATE, _COPY_FLOATS])
