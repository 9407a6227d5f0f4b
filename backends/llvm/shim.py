"""The function that Python calls. It is added to an artifact when that is loaded.

    def run(counter, scratch, quota, arrays) -> bool:
        repeat `quota` times:
            claim the next block from `counter`, or return False if there is none
            entry(tables, scratch, that block of each input and output)
        return True

Threads share `counter`; one that works alone passes null. `arrays` is a tuple of the inputs and
outputs, with None for an output that is not wanted. It and its numpy arrays are read in place,
since asking Python for an address, or passing one more argument, takes much of a row's time.

The code holds no address, so that another process can run it. The two that it needs are in the
first cache line of `scratch`.
"""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from ...ir.program import Array
from ..codegen.artifact import Artifact
from ..codegen.builder import BYTES, INDEX, Code, Pointer, Reg
from ..codegen.memory import LINE, aligned
from .entry import INTEGER, row_bytes

NAME = "run"
ALL = 2**40  # more blocks than any call has
# Where numpy's C API, whose layout is stable, has these fields of an array.
DATA, SHAPE, STRIDES = (object.__basicsize__ + offset for offset in (0, 16, 24))
ITEMS = tuple.__basicsize__  # where a tuple's items begin


def new_scratch(size: int, directory: Array) -> Array:
    """For an entry that needs `size` bytes. `directory` holds the tables' addresses."""
    space = aligned(LINE + size, np.uint8)
    space[:16].view(np.uint64)[:] = directory.ctypes.data, id(None)
    return space


def generate(artifact: Artifact) -> str:
    block, n_inputs = artifact.block, len(artifact.inputs)
    code = Code(NAME, INTEGER, [INTEGER.as_pointer(), BYTES, INTEGER, BYTES])
    code.module.triple = artifact.target.triple
    counter, scratch, quota, objects = code.function.args
    space = Pointer(code, scratch, INDEX)
    directory, none = space.follow(INDEX), (space + 1).follow(INDEX)
    items = Pointer(code, objects, INDEX).skip(ITEMS)
    arrays = [(items + i).follow(INDEX) for i in range(n_inputs + len(artifact.outputs))]
    n_rows = arrays[0].skip(SHAPE).follow(INDEX).load()

    own = code.llvm.alloca(INTEGER)
    code.llvm.store(INTEGER(0), own)
    counter = code.llvm.select(code.llvm.icmp_unsigned("==", counter, own.type(None)), own, counter)
    left, first = code.variable(Reg(code, quota, INDEX)), code.variable(0)

    def claim() -> Reg:
        wanted = left.now > 0
        number = code.llvm.atomic_rmw("add", counter, wanted.astype(INDEX).value, "monotonic")
        first.now = Reg(code, number, INDEX) * block
        return wanted & (first.now < n_rows)

    def rows_from(array: Pointer, row_stride: Reg | int) -> Pointer:
        return array.skip(DATA).follow(INDEX).skip(first.now * row_stride)

    for _ in code.repeat(claim):
        left.now -= 1
        given = [directory.value, space.skip(LINE).value, (n_rows - first.now).min(block).value]
        for array in arrays[:n_inputs]:
            strides = [(array.skip(STRIDES).follow(INDEX) + axis).load() for axis in (0, 1)]
            given += [rows_from(array, strides[0]).value, *(x.value for x in strides)]
        for array, output in zip(arrays[n_inputs:], artifact.outputs, strict=True):
            absent = code.llvm.icmp_unsigned("==", array.value, none.value)
            readable = Pointer(code, code.llvm.select(absent, arrays[0].value, array.value), INDEX)
            place = rows_from(readable, row_bytes(output))
            given.append(code.llvm.select(absent, BYTES(None), place.value))
        code.call(artifact.entry, ir.VoidType(), *given)
    code.llvm.ret((first.now < n_rows).astype(INDEX).value)
    return str(code.module)
