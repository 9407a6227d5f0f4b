"""`sum_leaves` for small trees: a vector of rows looks up a tree's values in registers.

A value is looked up in planes, of a byte or two each, which are then interleaved.

    for each batch of trees that add to one score, and each vector of rows:
        for each tree: sums += its values[leaves]

Interleaving mixes up the rows, but always alike, so they are sorted only at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...ir.composites import LeafValues
from ...ir.program import Array, Value
from ...ir.trees import runs
from ..codegen.builder import Pointer, Reg
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, aligned, packed, records
from . import lookups

T = TypeVar("T")
BATCH_BYTES = 2**13  # of values, which are kept in the first-level cache
MOST_IN_BATCH = 16


class Form(NamedTuple):
    """All in bytes."""

    vector: int  # which is also the rows that it serves
    part: int  # of a plane, that one register holds
    unit: int  # of a value, in one plane


def form_for(lowering: Lowering, table: LeafValues, dtype: np.dtype[Any]) -> Form | None:
    most_leaves, has = np.diff(table.first_leaf).max(), lowering.target.has
    if lowering.block < 64:
        return None
    if has("avx512bw") and most_leaves <= 64:
        return Form(64, 64, 2)
    if has("avx512vbmi") and most_leaves <= 256:
        return Form(64, 64, 1)
    return (
        Form(32, lookups.PART, 1) if has("avx2") and most_leaves * dtype.itemsize <= 256 else None
    )


def emit(lowering: Lowering, op: Value, leaves: Buffer, table: LeafValues, form: Form) -> Buffer:
    code, memory, start = lowering.code, lowering.memory, op.operands[1]
    (n_scores, block), size, n_rows = lowering.shape(op), op.dtype.itemsize, form.vector
    scores = lowering.fill(memory.scratch((n_scores, block), op.dtype), start, (n_scores, block))
    planes, trees, batches = packed(_tables, table, op.dtype, form)
    mixed, lanes = _row_order(form, size), n_rows // size

    def reorder(order: Array) -> None:
        for first in code.range(n_scores * block, step=n_rows):
            own = scores.address() + first
            own.store(own.load(n_rows).shuffle(order))

    if start.shape[-1] != 1:
        reorder(mixed)
    for i in code.range(len(batches)):
        begin, end, score = (memory.table(batches) + i).fields()
        first_plane, first_tree = memory.table(planes), memory.table(trees)
        for row in code.range(lowering.real_rows, step=n_rows):
            places = [scores.at((score, row + n * lanes)) for n in range(size)]
            sums = [code.variable(place.load(lanes)) for place in places]
            for term in code.range(end, begin):
                tree = code.index((first_tree + term).load())
                leaf = leaves.load((tree, code.ramp(row, n_rows))).astype(np.uint8)
                found = _look_up(first_plane + term * planes[0].size, planes.shape[1:3], leaf, form)
                for total, x in zip(sums, found, strict=True):
                    total.now += x.view(op.dtype)
            for place, total in zip(places, sums, strict=True):
                place.store(code.finish(total))
    reorder(np.argsort(mixed))
    return scores


def _look_up(own: Pointer, shape: tuple[int, ...], leaf: Reg, form: Form) -> list[Reg]:
    n_planes, n_parts = shape
    planes = [own.skip(n * n_parts * form.part) for n in range(n_planes)]
    if form.part == lookups.PART:
        found = [lookups.shuffle_bytes(lookups.parts_at(x, n_parts), leaf) for x in planes]
        return _interleave(found, form, Reg.shuffle)
    tables = [[x.skip(64 * n).load(64 // form.unit) for n in range(n_parts)] for x in planes]
    # As a word, a pair of leaves is the first, since a permute ignores the high bits.
    indices = [leaf] if form.unit == 1 else [leaf.view(np.uint16) >> shift for shift in (0, 8)]
    each = ([lookups.permute(x, index).view(np.uint8) for x in tables] for index in indices)
    return [x for found in each for x in _interleave(found, form, Reg.shuffle)]


def _row_order(form: Form, size: int) -> Array:
    """The row of each value that `_look_up` gives."""

    def shuffle(a: Array, order: Array, b: Array) -> Array:
        return np.concatenate([a, b])[order]

    rows = np.arange(form.vector) // form.unit * form.unit
    each = [_interleave([rows + n] * (size // form.unit), form, shuffle) for n in range(form.unit)]
    return np.ravel(each)[::size]


def _interleave(planes: list[T], form: Form, shuffle: Callable[[T, Any, T], T]) -> list[T]:
    """Join planes into whole numbers, by the cheap shuffles that stay within 16 bytes."""
    byte, apart = np.arange(form.vector), 1
    while apart < len(planes):
        unit = apart * form.unit
        item, place = np.divmod(byte % 16, unit)
        low = byte // 16 * 16 + item // 2 * unit + place + item % 2 * form.vector
        pairs = [(i, i + apart) for i in range(len(planes)) if not i & apart]
        planes = [shuffle(planes[a], low + half, planes[b]) for a, b in pairs for half in (0, 8)]
        apart *= 2
    return planes


def _tables(table: LeafValues, dtype: np.dtype[Any], form: Form) -> tuple[Array, Array, Array]:
    """(terms, planes, parts, leaves in a part), score by score; each term's tree; the batches."""
    sizes, width, unit = np.diff(table.first_leaf), table.values.shape[1], f"u{form.unit}"
    in_part = form.part // form.unit
    n_parts = -(-sizes.max() // in_part)
    values = np.zeros((len(sizes), n_parts * in_part, width, 1), dtype)
    values[runs(sizes)] = table.values[..., None]
    score = (table.output[:, None] + np.arange(width)).ravel()
    order = np.argsort(score, kind="stable")
    planes = aligned((len(order), dtype.itemsize // form.unit, n_parts, in_part), unit)
    planes[:] = values.view(unit).transpose(0, 2, 3, 1).reshape(planes.shape)[order]
    if form.part == lookups.PART:  # for `shuffle_bytes`
        planes[:, :, 1:] ^= planes[:, :, :-1].copy()
    batch = min(BATCH_BYTES // planes[0].nbytes, MOST_IN_BATCH)
    begin = np.flatnonzero(runs(np.bincount(score))[1] % batch == 0)
    batches = records(begin=begin, end=np.append(begin[1:], len(order)), score=score[order][begin])
    return planes, (order // width).astype(np.uint32), batches
