"""The first half of a large block's `walk`: every test in the trees' crowns, on vectors of rows.

A crown's ends are numbered from left to right, so a row's place is known from the first end below
it, as in `across`. Here the lanes are rows.

    for each tree, and a few vectors of rows:
        end = 0
        for each split of the crown, parents first:
            if end == split.first and bins[split.column] > split.rank:
                end += the ends on the split's left
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.composites import Splits
from ...ir.program import Array, Value
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, packed, records

VECTORS = 4  # that share the loading of a split


def emit(lowering: Lowering, binned: Value, splits: Splits) -> Buffer:
    """(trees, rows): the end of each crown that each row reaches."""
    code, memory, block = lowering.code, lowering.memory, lowering.block
    stored = lowering.buffer(binned)
    dtype = stored.address().dtype
    if splits.bins.n_bins.max() <= 1 << (8 * dtype.itemsize - 1):
        dtype = np.dtype(f"i{dtype.itemsize}")  # signed numbers are quicker to compare
    first_split, *fields = map(memory.table, packed(_tables, splits, dtype))
    lanes = min(block, VECTORS * lowering.target.vector_bytes)
    ends = memory.scratch((len(splits.trees), block), np.uint8)
    for tree in code.range(len(splits.trees)):
        start, stop = ((first_split + tree + side).load() for side in (0, 1))
        for row in code.range(block, step=lanes):
            rows, end = code.ramp(row, lanes), code.variable(code.constant(0, np.uint8, lanes))
            for split in code.range(stop, start):
                column, rank, first, left = ((field + split).load() for field in fields)
                right = stored.load((code.index(column), rows)).view(dtype) > rank
                end.now += (right & end.now.equals(first)).select(left, 0)
            ends.store((tree, rows), code.finish(end))
    return ends


def onward(splits: Splits, places: Array) -> Array:
    """A record for each end of each crown, given where a walk from there begins."""
    ends = splits.traffic.crown.ends
    return records(node=places, leaf=(~ends).clip(0), goes_on=ends >= 0)


def _tables(splits: Splits, dtype: np.dtype[Any]) -> tuple[Array, ...]:
    """Where each crown's splits begin, and their four fields.

    Bins from a lookup table may be stored in a `dtype` that some ranks do not fit; no bin is above
    those.
    """
    kept, trees, _, _ = splits.traffic.crown
    rank = splits.rank[kept].clip(max=min(np.iinfo(dtype).max, 2**31 - 1)).astype(dtype)
    first, left = (x.astype(np.uint8) for x in (trees.first, trees.middle - trees.first))
    return trees.first_split, splits.column[kept], rank, first, left
