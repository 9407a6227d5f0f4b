"""The compiled code of `text`."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from ..backends.codegen import hashing, target
from ..backends.codegen.builder import BYTES, INDEX, Code, Pointer, Reg, llvm_type
from ..backends.llvm.jit import MachineCode


@functools.cache
def compiled() -> tuple[Callable[..., int], MachineCode]:
    """`_emit`'s function, and its code, which the cache keeps for as long as the process lasts."""
    integer, host = llvm_type(INDEX), target.host()
    code = Code("encode", integer, [BYTES] * 4 + [integer] * 2)
    code.module.triple = host.triple
    data, offsets, index, codes = (Pointer(code, x, INDEX) for x in code.function.args[:4])
    offset_bytes, count = (Reg(code, x, INDEX) for x in code.function.args[4:])
    code.llvm.ret(_emit(data, offsets, index, codes.view(np.float64), offset_bytes, count).value)
    machine = MachineCode([str(code.module)], ["encode"], host)
    kind = ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 2)
    return kind(machine.addresses["encode"]), machine


def _emit(
    data: Pointer, offsets: Pointer, index: Pointer, codes: Pointer, offset_bytes: Reg, count: Reg
) -> Reg:
    """Write the code of each of some `Texts`, and return the last one's whole hash.

    for i in range(count):
        start, end = offsets[i], offsets[i + 1], or else up to the next zero byte
        hash = city_hash(data[start:end])
        codes[i] = look_up(index, hash, data[start:end]) if index else int32(hash)
    """
    code = data.code
    start, end, last = code.variable(0), code.variable(-1), code.variable(0)
    has_index = code.llvm.icmp_unsigned("!=", index.value, ir.Constant(BYTES, None))
    for i in code.range(count):
        for _ in code.range(offset_bytes.equals(0)):
            start.now = end.now + 1
            length = code.call("strlen", llvm_type(INDEX), data.skip(start.now).value)
            end.now = start.now + Reg(code, length, INDEX)
        for width in (4, 8):
            for _ in code.range(offset_bytes.equals(width)):
                here = offsets.view(f"i{width}") + i
                start.now, end.now = (code.index((here + k).load()) for k in (0, 1))
        text, size = data.skip(start.now), end.now - start.now
        last.now = hashed = hashing.emit(text, size).astype(INDEX)
        (codes + i).store(hashed.astype(np.int32))
        for _ in code.range(Reg(code, has_index, np.dtype(bool))):
            (codes + i).store(_look_up(index, hashed, text, size))
    return last.now


def _look_up(index: Pointer, hashed: Reg, text: Pointer, size: Reg) -> Reg:
    """The text's code in a `LevelIndex`, or NaN.

    bucket = hashed & mask
    for k in range(first[bucket], first[bucket + 1]):
        if level k has the size and the bytes of the text:  found = codes[k]
    """
    code = text.code
    first, levels, starts, sizes, codes = ((index + k).follow(INDEX) for k in range(1, 6))
    bucket, found = first + (hashed & index.load()), code.variable(code.constant(np.nan, float))
    for k in code.range((bucket + 1).load(), bucket.load()):
        for _ in code.range(size.equals((sizes + k).load())):
            level = levels.skip((starts + k).load())
            order = code.call("memcmp", ir.IntType(32), text.value, level.value, size.value)
            same = Reg(code, order, np.dtype(np.int32)).equals(0)
            found.now = same.select((codes + k).view(np.float64).load(), found.now)
    return code.finish(found)
