"""A kernel for `walk` on a few rows: the lanes are trees, and every split is tested.

Leaves are numbered from left to right, so a row's place in a tree is known from the first leaf
below it. Only splits on the row's path begin at that leaf when their turn comes.

    for each row, with its bins in registers:
        for each group of 32 or 64 trees:
            leaf = 0
            for each split of theirs, parents first:
                if leaf == split.first and bins[split.column] > split.rank:
                    leaf += the leaves on the split's left

That makes several times the tests of a walk, but many at once, and none waits for a load. In
symmetric trees, one split stands for its whole level.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from ...ir.composites import Splits
from ...ir.program import Array, Value
from ...ir.traffic import Outline
from ...ir.trees import Trees, offsets, runs
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, aligned, packed
from ..codegen.target import Target
from . import lookups
from .lookups import SIGN

MAX_BLOCK = 16


def cycles(target: Target, outline: Outline, block: int) -> float:
    """About how long a row takes. It is infinite unless everything fits in bytes."""
    (lanes, part), (traffic, symmetric, n_bins, set_bins) = _widths(target), outline
    if block > MAX_BLOCK or not target.has("avx2") or len(set_bins) or not len(n_bins):
        return np.inf
    if max(n_bins.max(), traffic.trees.max_leaves, len(n_bins) * 64 // lanes) > 256:
        return np.inf
    n_turns = _turns(traffic.trees, symmetric, lanes)[1][-1]
    return float(n_turns * (lanes / 10 + -(-len(n_bins) // part)))


def emit(lowering: Lowering, op: Value) -> Buffer:
    code, memory, block, splits = lowering.code, lowering.memory, lowering.block, op.attrs["splits"]
    lanes, part = _widths(lowering.target)
    table, first_turn = packed(_tables, splits, lanes)
    n_groups, n_parts = len(first_turn) - 1, -(-len(splits.bins.source) // part)
    leaves = memory.scratch((n_groups * lanes, block), np.uint8)
    rows = memory.scratch((block, n_parts * part), np.uint8)
    lowering.fill(Buffer(rows.address, rows.strides[::-1]), op.operands[0])

    for row in code.range(block):
        own = rows.address() + row * n_parts * part
        if part == lanes:
            bins = [(own + n * part).load(part) ^ SIGN for n in range(n_parts)]
            look_up = partial(lookups.permute, bins)
        else:
            bins = [x ^ SIGN for x in lookups.parts_at(own, n_parts)]
            look_up = partial(lookups.shuffle_bytes, lookups.changes(bins))
        for group in code.range(n_groups):
            start, stop = ((memory.table(first_turn) + group + end).load() for end in (0, 1))
            turns, leaf = memory.table(table), code.variable(code.constant(0, np.uint8, lanes))
            for turn in code.range(stop, start):
                fields = (turns + (turn * table[0].size + n * lanes) for n in range(len(table[0])))
                column, rank, left, *first = (field.load(lanes) for field in fields)
                step = (look_up(column).view(np.int8) > rank.view(np.int8)).select(left, 0)
                leaf.now += leaf.now.equals(*first).select(step, 0) if first else step
            leaves.store((code.ramp(group * lanes, lanes), row), code.finish(leaf))
    return leaves


def _widths(target: Target) -> tuple[int, int]:
    """The trees in a register, and the bins that one instruction looks up in."""
    return (64, 64) if target.has("avx512vbmi") else (32, lookups.PART)


def _turns(trees: Trees, symmetric: bool, lanes: int) -> tuple[Array, Array]:
    """How many each tree takes, and where each group's begin."""
    counts = trees.depths if symmetric else trees.n_splits
    return counts, offsets(np.maximum.reduceat(counts, np.arange(0, len(counts), lanes)))


def _tables(splits: Splits, lanes: int) -> tuple[Array, Array]:
    """(turns, fields, lanes), in which zeros change no leaf; and where each group's turns begin."""
    trees, (counts, first_turn) = splits.trees, _turns(splits.trees, splits.symmetric, lanes)
    fields = np.stack([splits.column, splits.rank ^ SIGN, trees.middle - trees.first, trees.first])
    fields = fields[:3, trees.first == 0] if splits.symmetric else fields
    table, (tree, place) = aligned((first_turn[-1], len(fields), lanes), np.uint8), runs(counts)
    table[first_turn[tree // lanes] + place, :, tree % lanes] = fields.T
    return table, first_turn
