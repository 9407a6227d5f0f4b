"""A built-in function of Python's for a few rows, which take less time than ctypes and numpy would.

    def call(X):
        if a value of X is outside its column's limits:  return None
        make an array for each output that is wanted
        take the spare scratch space or, if another thread has it, allocate some
        shim.run(all of X), without the GIL unless it is to be kept
        return the array, or a list of several

It trusts its caller that `X` is a numpy array of the program's dtype and width. It uses only the
stable parts of Python's and numpy's C APIs.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from ...ir.program import Array
from ..codegen.artifact import Artifact
from ..codegen.builder import BYTES, INDEX, Code, Pointer, Reg
from ..codegen.memory import LINE
from . import shim
from .entry import INTEGER
from .jit import MachineCode
from .shim import DATA, ITEMS, SHAPE, STRIDES

NAME = "call"
MAX_BLOCK = 128  # beyond, the rows take long enough
#: The words that tell a function its model. After them is one for each output: if it is wanted.
TABLES, NONE, ARRAY_TYPE, FORMAT, LIMITS, SPARE, KEEPS_GIL, WANTED = range(8)
C_INT, VOID = ir.IntType(32), ir.VoidType()
METH_O = 8  # Python's flag for a function of one argument


def _from_numpy(place: int) -> int:
    """An address in the table that numpy keeps for extension modules."""
    kind = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    read = kind(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(read(np.empty.__self__._ARRAY_API, None)[place])  # type: ignore[attr-defined]


PYTHON = ["Py_BuildValue", "Py_DecRef", "PyErr_NoMemory", "PyMem_RawMalloc", "PyMem_RawFree"]
for _name in [*PYTHON, "PyEval_SaveThread", "PyEval_RestoreThread"]:
    _address = ctypes.cast(ctypes.pythonapi[_name], ctypes.c_void_p).value
    llvm.add_symbol(f"treefold_{_name}", _address)
llvm.add_symbol("treefold_PyArray_New", _from_numpy(93))


def suits(artifact: Artifact) -> bool:
    return artifact.block <= MAX_BLOCK and len(artifact.inputs) == 1


class Workspace:
    """What the functions of one artifact share."""

    def __init__(self, tables: Sequence[Array], directory: Array, scratch_bytes: int) -> None:
        self.tables, self.directory = tables, directory
        self.scratch = shim.new_scratch(scratch_bytes, self.directory)
        self.spare = np.array([self.scratch.ctypes.data], np.uint64)  # 0 while a call has it


def function(
    code: MachineCode,
    space: Workspace,
    wanted: Sequence[bool],
    limits: Array | None,
    keeps_gil: bool,
) -> Callable[[Array], Any]:
    """`limits` is as in `ValueCheck.limits`. The function keeps all that it reads alive."""
    layout = ctypes.create_string_buffer(
        b"N" if sum(wanted) == 1 else b"[%b]" % (b"N" * sum(wanted))
    )
    name = ctypes.create_string_buffer(b"predict")
    definition = np.array([ctypes.addressof(name), code.addresses[NAME], METH_O, 0], np.uint64)
    addresses = [space.directory.ctypes.data, id(None), id(np.ndarray), ctypes.addressof(layout)]
    addresses.append(0 if limits is None else limits.ctypes.data)
    words = np.array([*addresses, space.spare.ctypes.data, keeps_gil, *wanted], np.uint64)
    own = words, definition, name, layout, limits, space, code
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return kind(("PyCFunction_NewEx", ctypes.pythonapi))(definition.ctypes.data, own, None)


def generate(artifact: Artifact) -> str:
    code, n_outputs = Code(NAME, BYTES, [BYTES, BYTES]), len(artifact.outputs)
    code.module.triple = artifact.target.triple
    own, X = (Pointer(code, x, INDEX) for x in code.function.args)
    # `arrays` is laid out as the tuple that `shim.run` reads, and `made` has the wanted ones alone.
    arrays, made, shape = (_stack(code, n) for n in (ITEMS // 8 + 1 + n_outputs, n_outputs, 32))
    words = own.skip(ITEMS).follow(INDEX).skip(DATA).follow(INDEX)

    def word(place: int) -> Reg:
        return (words + place).load()

    def api(name: str, *arguments: Any, result: Any = INTEGER) -> Reg:
        return Reg(code, code.call(f"treefold_{name}", result, *arguments), INDEX)

    def give(address: Reg) -> None:
        code.llvm.ret(code.llvm.inttoptr(address.value, BYTES))

    build = ir.FunctionType(INTEGER, [INTEGER], var_arg=True)
    ir.Function(code.module, build, "treefold_Py_BuildValue")
    with code.llvm.if_then(_is_outside(X, words + LIMITS, artifact).value, likely=False):
        shape.store(code.index(0))  # an empty format, which stands for None
        give(api("Py_BuildValue", _number(shape).value))

    arrays.skip(ITEMS).store(_number(X))
    count, failed = code.variable(0), code.variable(code.constant(False, bool))
    for place, output in enumerate(artifact.outputs):
        (made + place).store(code.index(0))
        (item := arrays.skip(ITEMS) + 1 + place).store(word(NONE))
        for _ in code.range(word(WANTED + place)):  # one turn, or none
            sizes = [X.skip(SHAPE).follow(INDEX).load(), *map(code.index, output.sized(0)[1:])]
            for axis, size in enumerate(sizes):
                (shape + axis).store(size)
            kind = word(ARRAY_TYPE).value, C_INT(len(sizes)), shape.value, C_INT(output.dtype.num)
            defaults = BYTES(None), BYTES(None), C_INT(0), C_INT(0), BYTES(None)
            item.store(array := api("PyArray_New", *kind, *defaults))
            (made + count.now).store(array)
            count.now, failed.now = count.now + 1, failed.now | array.equals(0)

    slot = code.llvm.inttoptr(word(SPARE).value, INTEGER.as_pointer())
    spare = Reg(code, code.llvm.atomic_rmw("xchg", slot, INTEGER(0), "acquire"), INDEX)
    fresh = code.variable(0)
    for _ in code.range(spare.equals(0)):
        fresh.now = api("PyMem_RawMalloc", INTEGER(artifact.scratch_bytes + 3 * LINE))
    memory = code.finish(fresh) | spare

    def release() -> None:
        code.llvm.atomic_rmw("or", slot, spare.value, "release")
        api("PyMem_RawFree", fresh.now.value, result=VOID)

    with code.llvm.if_then((failed.now | memory.equals(0)).value, likely=False):
        release()
        for place in range(n_outputs):
            api("Py_DecRef", (made + place).load().value, result=VOID)
        give(api("PyErr_NoMemory"))
    scratch = Pointer(code, code.llvm.inttoptr(((memory + LINE - 1) & -LINE).value, BYTES), INDEX)
    scratch.store(words.load(2))  # `TABLES` and `NONE`, as `shim.new_scratch` leaves them

    thread = code.variable(0)
    for _ in code.range(1, word(KEEPS_GIL)):
        thread.now = api("PyEval_SaveThread")
    alone = INTEGER.as_pointer()(None)
    code.call(shim.NAME, INTEGER, alone, scratch.value, INTEGER(shim.ALL), arrays.value)
    for _ in code.range(1, word(KEEPS_GIL)):
        api("PyEval_RestoreThread", thread.now.value, result=VOID)
    release()
    results = ((made + place).load().value for place in range(n_outputs))
    give(api("Py_BuildValue", word(FORMAT).value, *results))
    return str(code.module)


def _is_outside(X: Pointer, slot: Pointer, artifact: Artifact) -> Reg:
    """Whether a value of the array is outside the limits whose address is in `slot`, if any is."""
    code, (rows,) = X.code, artifact.inputs
    data, strides = X.skip(DATA).follow(rows.dtype), X.skip(STRIDES).follow(INDEX)
    row_stride, column_stride, limits = strides.load(), (strides + 1).load(), slot.follow(float)
    outside = code.variable(code.constant(False, bool))
    for row in code.range(slot.load().equals(0).select(0, X.skip(SHAPE).follow(INDEX).load())):
        for column in code.range(rows.sized(0)[1]):
            x = data.skip(row * row_stride + column * column_stride).load().astype(float)
            low, high, needed = ((limits + column * 3 + n).load() for n in range(3))
            for _ in code.range(~((x >= low) & (x <= high))):  # seldom one turn
                outside.now |= ~x.isnan() | (needed > 0)
    return code.finish(outside)


def _stack(code: Code, n_words: int) -> Pointer:
    return Pointer(code, code.llvm.bitcast(code.llvm.alloca(INTEGER, n_words), BYTES), INDEX)


def _number(pointer: Pointer) -> Reg:
    return Reg(pointer.code, pointer.code.llvm.ptrtoint(pointer.value, INTEGER), INDEX)
