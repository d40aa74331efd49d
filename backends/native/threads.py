"""Spreading a kernel's tasks over the cores.

The caller works through the tasks itself and other threads only help, so it never waits for one
that has not started. OpenMP's barriers do, which costs half a millisecond a kernel on a busy
machine, and hangs after a fork. The threads and their locks are CPython's, which every system has;
they never enter the interpreter.
"""

import ctypes
import os
from functools import cache

from derivant.backends.native.machine_code import shared_code

# How often an idle helper looks for work before it sleeps, and a caller before it yields.
_PATIENCE, _SPINS = 400, 2000
_PYTHON = ("start_new_thread", "allocate_lock", "acquire_lock", "release_lock")


def _source(helpers: int) -> str:
    return f"""
declare i32 @derivant_yield()
declare void @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)

; The unclaimed tasks: the first in the low half, and one past the last in the high half.
@unclaimed = global i64 0, align 64
@job = internal global [2 x ptr] zeroinitializer
@finished = internal global i64 0, align 64
@is_busy = global i64 0, align 64
@is_started = global i64 0
; For each helper: the lock that it sleeps on, and whether it does.
@seats = internal global [{helpers} x [2 x i64]] zeroinitializer, align 64

; The caller takes tasks from the front and helpers from the back, so data stays with its core.
define internal i1 @work(i1 %from_back) {{
start:
  %step = select i1 %from_back, i64 {-(2**32)}, i64 1
  br label %look
look:
  %has_worked = phi i1 [false, %start], [%has_worked, %claim], [true, %do]
  %range = load atomic i64, ptr @unclaimed seq_cst, align 8
  %first = and i64 %range, {2**32 - 1}
  %stop = lshr i64 %range, 32
  %has_task = icmp ult i64 %first, %stop
  br i1 %has_task, label %claim, label %end
claim:
  %rest = add i64 %range, %step
  %swap = cmpxchg ptr @unclaimed, i64 %range, i64 %rest seq_cst seq_cst
  %is_ours = extractvalue {{i64, i1}} %swap, 1
  br i1 %is_ours, label %do, label %look
do:
  %last = sub i64 %stop, 1
  %task = select i1 %from_back, i64 %last, i64 %first
  %entry = load ptr, ptr @job
  %blocks = load ptr, ptr getelementptr (ptr, ptr @job, i64 1)
  call void %entry(ptr %blocks, i64 %task)
  atomicrmw add ptr @finished, i64 1 seq_cst
  br label %look
end:
  ret i1 %has_worked
}}

; A helper that falls asleep just as tasks arrive misses those, and the caller does them.
define internal void @help(ptr %seat) {{
start:
  %lock = load ptr, ptr %seat
  %is_asleep = getelementptr i64, ptr %seat, i64 1
  br label %look
look:
  %idle = phi i32 [0, %start], [%still_idle, %look], [0, %sleep]
  %has_worked = call i1 @work(i1 true)
  call i32 @derivant_yield()
  %longer = add i32 %idle, 1
  %still_idle = select i1 %has_worked, i32 0, i32 %longer
  %is_patient = icmp slt i32 %still_idle, {_PATIENCE}
  br i1 %is_patient, label %look, label %sleep
sleep:
  store atomic i64 1, ptr %is_asleep seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}}

define i1 @share(ptr %entry, ptr %blocks, i64 %count) {{
start:
  %was_busy = atomicrmw xchg ptr @is_busy, i64 1 seq_cst
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %offer, label %refuse
refuse:
  ret i1 false
offer:
  store ptr %entry, ptr @job
  store ptr %blocks, ptr getelementptr (ptr, ptr @job, i64 1)
  store atomic i64 0, ptr @finished monotonic, align 8
  %range = shl i64 %count, 32
  store atomic i64 %range, ptr @unclaimed seq_cst, align 8
  %started = load i64, ptr @is_started
  store i64 1, ptr @is_started
  %is_first = icmp eq i64 %started, 0
  br label %each
each:
  %k = phi i64 [0, %offer], [%next, %roused]
  %seat = getelementptr [2 x i64], ptr @seats, i64 %k
  %is_asleep = getelementptr i64, ptr %seat, i64 1
  br i1 %is_first, label %create, label %check
create:
  %new_lock = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %new_lock, i32 1)
  store ptr %new_lock, ptr %seat
  store i64 0, ptr %is_asleep
  call void @PyThread_start_new_thread(ptr @help, ptr %seat)
  br label %roused
check:
  %sleeps = load atomic i64, ptr %is_asleep seq_cst, align 8
  %is_awake = icmp eq i64 %sleeps, 0
  br i1 %is_awake, label %roused, label %wake
wake:
  store atomic i64 0, ptr %is_asleep seq_cst, align 8
  %lock = load ptr, ptr %seat
  call void @PyThread_release_lock(ptr %lock)
  br label %roused
roused:
  %next = add i64 %k, 1
  %has_seat = icmp slt i64 %next, {helpers}
  br i1 %has_seat, label %each, label %own
own:
  call i1 @work(i1 false)
  br label %wait
wait:
  %tries = phi i64 [0, %own], [%more, %spin], [%more, %pause]
  %done = load atomic i64, ptr @finished seq_cst, align 8
  %is_over = icmp eq i64 %done, %count
  br i1 %is_over, label %end, label %spin
spin:
  %more = add i64 %tries, 1
  %is_early = icmp slt i64 %more, {_SPINS}
  br i1 %is_early, label %wait, label %pause
pause:
  call i32 @derivant_yield()
  br label %wait
end:
  store atomic i64 0, ptr @is_busy release, align 8
  ret i1 true
}}
"""


def _helper_count(cores: int) -> int:
    """Process pools set OMP_NUM_THREADS to keep their workers from crowding each other."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) if limit.isdigit() else cores) - 1


@cache
def sharer(cores: int) -> int | None:
    """The address of the function that shares tasks out, unless there is nobody to help."""
    if (helpers := _helper_count(cores)) < 1:
        return None
    imports = {f"PyThread_{name}": ctypes.pythonapi[f"PyThread_{name}"] for name in _PYTHON}
    if os.name == "nt":
        imports["derivant_yield"] = ctypes.CDLL("kernel32").SwitchToThread
    else:
        imports["derivant_yield"] = ctypes.CDLL(None).sched_yield
    code = shared_code(_source(helpers), imports)
    state = [
        ctypes.c_int64.from_address(code.address(x)) for x in ("unclaimed", "is_busy", "is_started")
    ]

    def forget_helpers() -> None:
        for word in state:
            word.value = 0

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget_helpers)
    return code.address("share")
