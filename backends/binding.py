"""The C functions through which Python calls a native module, at the cost of a built-in.

They are written against the stable binary interfaces of CPython and NumPy, so that building them
needs neither's headers, and takes no time.
"""

import math

import numpy as np

from derivant.backends.module import Launch, Module, launches
from derivant.expressions.index import Shape

# Larger results come from the pool, and a larger workspace does not belong on the stack.
_MAX_DIRECT_BYTES = 2**16
# Less work than this is done before another thread could take the interpreter's lock.
_MAX_LOCKED_OPERATIONS = 2**14

_INTERFACE = f"""
typedef struct {{ char header[{object.__basicsize__ - 8}]; void *type; }} Object;
typedef struct {{ Object object; double value; }} Float;
typedef struct {{
  Object object; char *data; int rank; intptr_t *shape, *strides; void *base, *dtype; int flags;
}} Array;
typedef struct {{ const char *name; void *function; int flags; const char *doc; }} Method;
enum {{ FASTCALL = 0x80, CONTIGUOUS_AND_ALIGNED = 0x101, NEW_FROM_DESCR = 94, UNWRAP_SCALAR = 76 }};
extern Object PyFloat_Type, PyLong_Type, _Py_NoneStruct, _Py_NotImplementedStruct;
void Py_IncRef(void *), Py_DecRef(void *), PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void), *PyTuple_New(intptr_t), *PyTuple_GetItem(void *, intptr_t);
void *PyCFunction_NewEx(Method *, void *, void *), *PyCapsule_GetPointer(void *, const char *);
int PyTuple_SetItem(void *, intptr_t, void *);
long long PyLong_AsLongLongAndOverflow(void *, int *);

static void **numpy, *ndarray, *float64, *dtypes[BLOCKS];
static char *constants;
static Spread *spread;

static void *held(void *object) {{ Py_IncRef(object); return object; }}
"""

_LAUNCH = """
static void *launch(void *self, Array *const *arguments, intptr_t count) {
  char *blocks[BLOCKS];
  int overflow;
  long long entry = PyLong_AsLongLongAndOverflow(arguments[0], &overflow);
  long long stop = PyLong_AsLongLongAndOverflow(arguments[1], &overflow);
  for (int k = 0; k < BLOCKS; k++) blocks[k] = arguments[k + 2]->data;
  void *thread = PyEval_SaveThread();
  for (; entry < stop; entry++) entries[entry](blocks, spread);
  PyEval_RestoreThread(thread);
  return held(&_Py_NoneStruct);
}

void *bind(void *context, Spread *shared_spread, int which) {
  numpy = PyCapsule_GetPointer(PyTuple_GetItem(context, 0), 0);
  ndarray = PyTuple_GetItem(context, 1);
  float64 = PyTuple_GetItem(context, 2);
  constants = ((Array *)PyTuple_GetItem(context, 3))->data;
  for (int k = 0; k < BLOCKS - 2; k++) dtypes[k] = PyTuple_GetItem(context, 4 + k);
  spread = shared_spread;
  static Method methods[] = {{"launch", launch, FASTCALL}, {"direct", DIRECT, FASTCALL}};
  return PyCFunction_NewEx(&methods[which], context, 0);
}
"""


def has_direct(module: Module) -> bool:
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in module.outputs]
    is_small = max([module.workspace_bytes, *sizes]) < _MAX_DIRECT_BYTES
    return is_small and bool(sizes) and all(type(action) is Launch for action in module.actions)


def _accept(k: int, shape: Shape, dtype: np.dtype) -> list[str]:
    x = f"arguments[{k}]"
    kind = f"{x}->object.type"
    fits = [f"{kind} == ndarray", f"{x}->dtype == dtypes[{k}]", f"{x}->rank == {len(shape)}"]
    fits += [f"({x}->flags & CONTIGUOUS_AND_ALIGNED) == CONTIGUOUS_AND_ALIGNED"]
    fits += [f"{x}->shape[{axis}] == {extent}" for axis, extent in enumerate(shape)]
    lines = [f"if ({' && '.join(fits)}) blocks[{k}] = {x}->data;"]
    if not shape and dtype == np.float64:
        number = f"(char *)&((Float *){x})->value"
        lines += [f"else if ({kind} == &PyFloat_Type || {kind} == float64) blocks[{k}] = {number};"]
    if not shape and dtype == np.int64:
        read = f"(integer{k} = PyLong_AsLongLongAndOverflow({x}, &overflow), !overflow)"
        lines = [f"int64_t integer{k};", *lines]
        lines += [f"else if ({kind} == &PyLong_Type && {read}) blocks[{k}] = (char *)&integer{k};"]
    return [*lines, "else return held(&_Py_NotImplementedStruct);"]


def _allocate(k: int, block: int, shape: Shape) -> list[str]:
    new = "((void *(*)(void *, void *, int, intptr_t *, void *, void *, int, void *))numpy[NEW_FROM_DESCR])"
    extents = f"(intptr_t[]){{{', '.join(map(str, shape or [0]))}}}"
    return [
        f"results[{k}] = {new}(ndarray, held(dtypes[{block}]), {len(shape)}, {extents}, 0, 0, 0, 0);",
        f"if (!results[{k}]) {{ for (int k = 0; k < {k}; k++) Py_DecRef(results[k]); return 0; }}",
        f"blocks[{block}] = results[{k}]->data;",
    ]


def _direct(module: Module, entries: int) -> str:
    inputs, outputs = len(module.inputs), len(module.outputs)
    lines = [
        f"if (count != {inputs}) return held(&_Py_NotImplementedStruct);",
        f"char *blocks[BLOCKS], workspace[{module.workspace_bytes + 1}] __attribute__((aligned(64)));",
        f"Array *results[{outputs}];",
        "int overflow;",
        "blocks[BLOCKS - 2] = constants, blocks[BLOCKS - 1] = workspace;",
    ]
    for k, (shape, dtype) in enumerate(module.inputs):
        lines += _accept(k, shape, dtype)
    for k, (shape, _) in enumerate(module.outputs):
        lines += _allocate(k, inputs + k, shape)
    calls = [f"for (int k = 0; k < {entries}; k++) entries[k](blocks, spread);"]
    if module.operations > _MAX_LOCKED_OPERATIONS:
        calls = ["void *thread = PyEval_SaveThread();", *calls, "PyEval_RestoreThread(thread);"]
    unwrap = "((void *(*)(void *))numpy[UNWRAP_SCALAR])"
    results = [
        f"{'' if shape else unwrap}(results[{k}])" for k, (shape, _) in enumerate(module.outputs)
    ]
    lines += calls
    if outputs > 1:
        lines += [f"void *all = PyTuple_New({outputs});", "if (!all) return 0;"]
        lines += [f"PyTuple_SetItem(all, {k}, {result});" for k, result in enumerate(results)]
    lines += [f"return {'all' if outputs > 1 else results[0]};"]
    head = "static void *direct(void *self, Array *const *arguments, intptr_t count) {"
    return "\n  ".join([head, *lines]) + "\n}\n"


def _prototype(name: str) -> str:
    return f'__attribute__((visibility("hidden"))) void run_{name}(char *const *blocks, Spread *spread)'


def exported(name: str) -> str:
    """Source that follows the module's own, and lets the binding call that entry point."""
    return f"{_prototype(name)} {{ {name}(blocks, spread); }}"


def binding(module: Module) -> str:
    """Source that exports `bind`."""
    entries, is_direct = [x.name for x in launches(module)], has_direct(module)
    return "\n".join(
        [
            f"#define BLOCKS {len(module.inputs) + len(module.outputs) + 2}",
            f"#define DIRECT {'direct' if is_direct else 0}",
            _INTERFACE,
            *[f"{_prototype(name)};" for name in entries],
            f"static void (*const entries[])(char *const *, Spread *) = {{{', '.join([*[f'run_{name}' for name in entries], '0'])}}};",
            _direct(module, len(entries)) if is_direct else "",
            _LAUNCH,
        ]
    )
