"""The trees of `bitslice` as AVX2 instructions, three to a split, with their masks in registers.

    for each split of a tree, depth first:
        middle = first & tests[its own]
        middle |= last
        plane ^= middle

A loop over a table spends most of its time to load and store those masks. LLVM would take minutes
over so much straight code, so its bytes are written here. Of the model, they hold offsets alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from ...ir.composites import Splits
from ...ir.program import Array
from ...ir.trees import Trees, offsets
from ..codegen.builder import BYTES, Code, Pointer
from ..codegen.memory import packed
from ..codegen.target import Target
from . import circuit

MOST_SPLITS = 2**18  # beyond, 128 rows take longer than by a table, and so does compiling
VECTOR = 32  # bytes

#: A mask of `past` has one of these slots. Those below `SPARE` are registers, the others memory.
N_SLOTS = 2 * MOST_SPLITS.bit_length()
ALL, NONE = N_SLOTS, N_SLOTS + 1  # the masks that a root begins with, which need none
SPARE, FIRST_PLANE, N_HELD = 11, 12, 4  # the last registers hold the planes that flip most often
TESTS, PLANES = 7, 6  # rdi and rsi, a function's two arguments
AND, OR, XOR, LOAD, STORE, RETURN = 0xDB, 0xEB, 0xEF, 0x6F, 0x7F, 0xC3
FUNCTION = ir.FunctionType(ir.VoidType(), [BYTES, BYTES])


def most_splits(target: Target) -> int:
    return MOST_SPLITS if target.has("avx2") else 0


def suits(target: Target, splits: Splits, width: int) -> bool:
    is_in_reach = packed(circuit.build, splits).n_masks * width < 2**31
    return is_in_reach and len(splits.column) <= most_splits(target)


def functions(code: Code, splits: Splits, width: int, group: int) -> tuple[Pointer, Array]:
    """Add a function for each group of trees to the module, and say where each begins.

    It serves a vector of each mask of `width` bytes, and writes the Gray code of each tree's leaf
    into planes as wide, which must be 0. It needs room for `N_SLOTS` masks ahead of those.
    """
    text, starts = _assemble(splits, width, group)
    holder = _Holder(code.module, FUNCTION, code.module.get_unique_name("trees"))
    holder.text, holder.linkage = bytearray(text), "internal"
    holder.attributes.add("nounwind")
    ir.IRBuilder(holder.append_basic_block()).unreachable()
    return Pointer(code, code.llvm.bitcast(holder, BYTES), np.dtype(np.uint8)), starts


def call(function: Pointer, tests: Pointer, planes: Pointer) -> None:
    llvm = function.code.llvm
    callee = llvm.bitcast(function.value, FUNCTION.as_pointer())
    llvm.call(callee, [tests.value, planes.value], cconv="x86_64_sysvcc")  # on Windows too


class _Holder(ir.Function):  # type: ignore[misc]
    """A function that begins with given bytes."""

    text: bytearray

    def descr_prototype(self, buf: list[str]) -> None:
        super().descr_prototype(buf)
        buf.append(f"prologue {ir.ArrayType(ir.IntType(8), len(self.text))(self.text)}\n")


def _schedule(trees: Trees) -> tuple[Array, Array]:
    """When each split is made, and the slots of `past` at its first, middle and last (3, splits).

    A split's smaller side goes first, so that few sides wait, each with its two slots.
    """
    turn = trees.first_split[trees.tree]
    slots = np.tile(np.array([[ALL], [0], [NONE]], np.int64), len(turn))
    waiting = np.zeros(len(turn), np.int64)  # a bit for each slot
    for level in trees.levels:
        taken = waiting[level] | 1 << slots[0, level] | 1 << slots[2, level]
        slots[1, level] = np.frexp(~taken & (taken + 1))[1] - 1  # the lowest that is free
        sizes = np.diff([trees.first[level], trees.middle[level], trees.last[level]], axis=0) - 1
        for side, children in enumerate(trees.children[level].T):
            has = children >= 0
            parent, child, is_later = level[has], children[has], sizes.argmin(axis=0)[has] != side
            slots[::2, child] = slots[side : side + 2, parent]
            sibling = 1 << slots[1, parent] | 1 << slots[2 - 2 * side, parent]
            waiting[child] = waiting[parent] | ~is_later * sibling
            turn[child] = turn[parent] + 1 + is_later * sizes[1 - side, has]
    return turn, slots


def _assemble(splits: Splits, width: int, group: int) -> tuple[Array, Array]:
    trees, n_bits = splits.trees, (splits.trees.max_leaves - 1).bit_length()
    turn, (first, middle, last) = packed(_schedule, trees)
    # A tree's turns are its splits', with one ahead of them, one after, and one to return in.
    turn, begin = turn + 3 * trees.tree + 1, trees.first_split + 3 * np.arange(len(trees) + 1)
    planes = np.arange(len(trees)) % group * n_bits * width
    turns = [np.append(begin[group:-1:group], begin[-1]) - 1]
    parts = [np.tile(np.array([RETURN, *[-1] * 8], np.int16), (len(turns[0]), 1))]

    def add(turn: Array, wanted: Any, *fields: Any) -> None:
        turn, wanted, *columns = np.broadcast_arrays(turn, wanted, *fields)
        turns.append(turn[wanted])
        parts.append(_encoded(width >= VECTOR, *(x[wanted] for x in columns)))

    def in_memory(slot: Array) -> tuple[int, Array]:
        return PLANES, (slot - N_SLOTS) * width

    own, test = middle.clip(max=SPARE), packed(circuit.build, splits).test * width
    add(turn, first < SPARE, AND, own, first, TESTS, test)
    add(turn, first >= SPARE, LOAD, own, 0, TESTS, test)
    add(turn, (first >= SPARE) & (first != ALL), AND, own, own, *in_memory(first))
    add(turn, last < SPARE, OR, own, own, last)
    add(turn, (last >= SPARE) & (last != NONE), OR, own, own, *in_memory(last))
    add(turn, middle >= SPARE, STORE, own, 0, *in_memory(middle))
    bit = np.frexp(trees.middle & -trees.middle)[1] - 1
    add(turn, bit < N_HELD, XOR, FIRST_PLANE + bit, FIRST_PLANE + bit, own)
    add(turn, bit >= N_HELD, XOR, SPARE, own, PLANES, planes[trees.tree] + bit * width)
    add(turn, bit >= N_HELD, STORE, SPARE, 0, PLANES, planes[trees.tree] + bit * width)
    for held in range(min(n_bits, N_HELD)):
        add(begin[:-1], True, XOR, FIRST_PLANE + held, 0, 0)
        add(begin[1:] - 2, True, STORE, FIRST_PLANE + held, 0, PLANES, planes + held * width)

    order = np.argsort(when := np.concatenate(turns), kind="stable")
    text = np.concatenate(parts)[order]
    starts = offsets((text >= 0).sum(axis=1))[when[order].searchsorted(begin[:-1:group])]
    return text[text >= 0].astype(np.uint8), starts


def _encoded(
    is_wide: bool, opcode: Array, to: Array, a: Array, b: Array, offset: Array | None = None
) -> Array:
    """(instructions, 9) in the VEX form, with -1 for no byte. With an offset, `b` is an address."""
    text = np.full((len(to), 9), -1, np.int16)
    is_low, prefix = (to < 8) << 7, (15 - a) << 3 | is_wide << 2 | 1
    text[:, 0] = np.where(b < 8, -1, 0xC4)
    text[:, 1] = np.where(b < 8, 0xC5, is_low | 0x41)
    text[:, 2] = np.where(b < 8, is_low | prefix, prefix)
    text[:, 3] = opcode
    text[:, 4] = (0xC0 if offset is None else 0x80) | to % 8 << 3 | b % 8
    if offset is not None:
        text[:, 5:] = offset.astype("<i4")[:, None].view(np.uint8)
    return text
