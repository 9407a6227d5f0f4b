"""The kernel for `sum_leaves`. Each row's terms are added in model order, as the source adds them.

Where the CPU allows, small trees go to `permuted_sums`. Other values are loaded row by row, which
is faster than a gather on most CPUs.

    by loads:     for each batch of trees, and few rows: for each tree: sums += values[leaf]
    by leaf:      for each tree and row: for each part of the leaf that is not 0: scores += part
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.composites import LeafValues
from ...ir.program import Array, Value
from ...ir.trees import offsets, runs
from ..codegen.builder import INDEX, narrowest
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, aligned, packed, records
from . import permuted_sums

ROWS = 16  # whose sums are kept in registers
BATCH = 16  # trees whose values are kept in the first-level cache
PART = 8  # values of a wide leaf that are added, or left out, together
WIDE = 32  # values in a leaf, from which its zeros are worth leaving out
CACHE = 2**20  # bytes; larger tables are worth one more load to shrink


def emit(lowering: Lowering, op: Value) -> Buffer:
    table = op.attrs["table"]
    if table.values.shape[1] >= WIDE:
        return _by_leaf(lowering, op)
    leaves = lowering.buffer(op.operands[0])
    if form := permuted_sums.form_for(lowering, table, op.dtype):
        return permuted_sums.emit(lowering, op, leaves, table, form)
    return _by_loads(lowering, op, leaves, table)


def _by_loads(lowering: Lowering, op: Value, leaves: Buffer, table: LeafValues) -> Buffer:
    code, memory, start = lowering.code, lowering.memory, op.operands[1]
    n_scores, block = lowering.shape(op)
    values, codes, terms, batches = packed(_batches, table, op.dtype, block > 1)
    # A sum is a vector: of a row's scores where leaves hold several, and otherwise of some rows'.
    lanes, pitch = values.shape[-1], n_scores + values.shape[-1] - 1
    together = 1 if lanes > 1 else min(block, 16 // op.dtype.itemsize)
    n_rows, strides = min(block, 8 * together, ROWS), (1, pitch) if lanes > 1 else (block, 1)
    space = memory.scratch((block, pitch), op.dtype)
    result = lowering.fill(Buffer(space.address, strides), start, (n_scores, block))
    scores = space.address()

    first_value, first_term, first_batch = map(memory.table, (values, terms, batches))
    first_code = None if codes is None else memory.table(codes)
    for i in code.range(len(batches)):
        begin, end, score = (first_batch + i).fields()
        for row in code.range(lowering.real_rows, step=n_rows):
            first = scores + (score * strides[0] + row * strides[1])
            places = [first + n * strides[1] for n in range(0, n_rows, together)]
            sums = [code.variable(place.load(lanes * together)) for place in places]
            for j in code.range(end, begin):
                tree, first_leaf, value = (first_term + j).fields()
                reached = (leaves.address() + (tree * block + row)).items(n_rows)
                if first_code is not None:
                    own = first_code + first_leaf
                    reached = [(own + leaf).load().astype(INDEX) for leaf in reached]
                own = first_value + value
                for n, total in enumerate(sums):
                    some = reached[n * together :][:together]
                    total.now += code.vector([(own + leaf * lanes).load(lanes) for leaf in some])
            for place, total in zip(places, sums, strict=True):
                place.store(code.finish(total))
    return result


def _by_leaf(lowering: Lowering, op: Value) -> Buffer:
    """For leaves with many values, of which a fully grown classifier's have one that is not 0."""
    code, memory, (leaves, start) = lowering.code, lowering.memory, op.operands
    n_scores, block = lowering.shape(op)
    # To add 0 changes only -0, and a sum can be -0 only if it began so.
    begins = start.attrs["array"] if start.name == "constant" else -0.0
    skips = not (np.signbit(begins) & (begins == 0)).any()
    values, places, first_part, trees = packed(_parts, op.attrs["table"], op.dtype, skips)
    pitch = n_scores + PART - 1
    space = memory.scratch((block, pitch), op.dtype)
    result = Buffer(space.address, (1, pitch))
    for row in code.range(block):
        for score, lanes in code.vectors(n_scores):
            scores = code.ramp(score, lanes)
            space.store((row, scores), lowering.element(start, (scores, row)))
    for tree in code.range(len(trees)):
        first_leaf, first_score = (memory.table(trees) + tree).fields()
        for row in code.range(lowering.real_rows):
            leaf = first_leaf + lowering.element(leaves, (tree, row)).astype(INDEX)
            bounds, own = (
                memory.table(first_part) + leaf,
                space.address() + (row * pitch + first_score),
            )
            for part in code.range((bounds + 1).load(), bounds.load()):
                place = own + (memory.table(places) + part).load()
                place.store(place.load(PART) + (memory.table(values) + part * PART).load(PART))
    return result


def _parts(table: LeafValues, dtype: np.dtype[Any], skips: bool) -> tuple[Array, ...]:
    """Vectors of values and the place of each in its leaf; where each leaf's begin; the trees."""
    width = table.values.shape[1]
    starts = np.arange(0, width, PART)
    kept = np.logical_or.reduceat(table.values != 0, starts, axis=1) | (not skips)
    leaf, part = np.nonzero(kept)
    values = aligned((len(leaf), PART), dtype)
    for lane in range(PART):
        score = starts[part] + lane
        values[:, lane] = np.where(
            score < width, table.values[leaf, score.clip(max=width - 1)], -0.0
        )
    trees = records(first_leaf=table.first_leaf[:-1], first_score=table.output)
    return values, starts[part].astype(narrowest(width)), offsets(kept.sum(axis=1)), trees


def _palette(values: Array) -> tuple[Array, Array | None]:
    """Few distinct values, as a fully grown forest has, and each leaf's; or else all of them."""
    rows = np.ascontiguousarray(values).view(f"V{values[0].nbytes}")[:, 0]
    if values.nbytes > CACHE and len(np.unique(rows[:: len(rows) // 1024 + 1])) <= 128:
        _, first, codes = np.unique(rows, return_index=True, return_inverse=True)
        return values[first], codes.astype(narrowest(len(first) - 1))
    return values, None


def _batches(table: LeafValues, dtype: np.dtype[Any], short: bool) -> tuple[Any, ...]:
    """The values in vectors, any codes, a term per tree and vector, and batches for one score."""
    distinct, codes = _palette(table.values)
    count, width = distinct.shape
    lanes = min(1 << (width - 1).bit_length(), 4)
    padded = np.pad(distinct, [(0, 0), (0, -width % lanes)], constant_values=-0.0)
    values = aligned((padded.shape[1] // lanes, count, lanes), dtype)
    values[:] = padded.reshape(count, -1, lanes).swapaxes(0, 1)

    tree, vector = np.divmod(np.arange(len(table.output) * len(values)), len(values))
    score = table.output[tree] + vector * lanes
    # Terms may be regrouped only if that keeps the order within each score.
    order = np.argsort(score * (score % lanes == 0).all(), kind="stable")
    tree, vector, score = tree[order], vector[order], score[order]
    changes = np.flatnonzero(np.diff(score, prepend=-1, append=-1))
    begin = np.flatnonzero(runs(np.diff(changes))[1] % (BATCH if short else len(tree)) == 0)
    first, coded = table.first_leaf[tree], codes is not None
    value = (vector * count + first * (not coded)) * lanes
    terms = records(tree=tree, first_leaf=first * coded, value=value)
    batches = records(begin=begin, end=np.append(begin[1:], len(tree)), score=score[begin])
    return values, codes, terms, batches
