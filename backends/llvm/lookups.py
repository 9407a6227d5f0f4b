"""Looking up in tables that are held in vector registers, by x86's shuffles and permutes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ..codegen.builder import Pointer, Reg

PART = 16  # the bytes that AVX2 looks up in at once
SIGN = 0x80  # flipped in bins and ranks, since AVX2 compares only signed bytes


def permute(table: Sequence[Reg], index: Reg) -> Reg:
    """`table[index]` by AVX-512, in one to four vectors of 16-bit words or, with VBMI, of bytes.

    An index's bits beyond the table's size, rounded up to a power of two, are ignored.
    """
    index = index.astype(table[0].dtype)
    if len(table) > 2:
        is_low = (index & 2 * index.lanes).equals(0)
        return is_low.select(permute(table[:2], index), permute(table[2:], index))
    name, item = "vpermi2var" if len(table) == 2 else "permvar", "qh"[index.dtype.itemsize - 1]
    return _intrinsic(f"avx512.{name}.{item}i.512", table[0], index, *table[1:])


def shuffle_bytes(changes: Sequence[Reg], index: Reg) -> Reg:
    """`table[index]` by AVX2, given how each part of the table differs from the one before.

    A negative index gives 0, so the parts up to the right one add up.
    """
    index = index.astype(np.uint8)
    name = "ssse3.pshuf.b.128" if index.lanes == PART else "avx2.pshuf.b"
    parts = (_intrinsic(name, x, index - PART * n) for n, x in enumerate(changes))
    return functools.reduce(operator.xor, parts)


def parts_at(table: Pointer, count: int, lanes: int = 2 * PART) -> list[Reg]:
    """Parts of a table of bytes, each repeated to fill a register."""
    parts = (table.view(np.uint8).skip(n * PART).load(PART) for n in range(count))
    return [x.shuffle(np.arange(lanes) % PART) for x in parts]


def changes(parts: Sequence[Reg]) -> list[Reg]:
    """What `shuffle_bytes` takes."""
    return [parts[0], *(a ^ b for a, b in zip(parts[1:], parts, strict=False))]


def _intrinsic(name: str, x: Reg, *others: Reg) -> Reg:
    operands = [each.value for each in (x, *others)]
    return x.like(x.code.call(f"llvm.x86.{name}", x.value.type, *operands))
