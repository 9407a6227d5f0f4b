"""`bitslice`: each distinct test is made once, a bit per row, and trees are logic on those bits.

Write `past(k)` for the rows whose leaf is number `k` or later. The rows that reach a split are in
`past(first)` but not in `past(last)`, so, parents first,

    past(middle) = past(last) | (past(first) & test).

Bit `b` of a leaf number's Gray code flips at the odd multiples of `2^b`, so it is the XOR of
`past(k)` over those `k`. Every split is thus used once, however deep or lopsided its tree.

Nearly perfect trees take a shorter way, `masks.turns`. That gives each row's path, and `padded`
goes on from there.
"""

from __future__ import annotations

import math

import numpy as np

from ..ir import masks, ops
from ..ir.composites import Splits
from ..ir.costs import Costs
from ..ir.ensemble import Ensemble
from ..ir.program import Array, Value, constant, make
from ..ir.trees import Trees, offsets, runs
from .decisions import in_set

ALWAYS, NEVER = 0, 1  # two tests that every table of tests begins with
HALVINGS = 2  # of a bin into digits; fixed, so that the op count does not follow the bins


def find_leaves(binned: Value, splits: Splits) -> Value:
    found = make("bitslice", binned, splits=splits)
    if not splits.by_paths:
        return found
    return make("leaf_of_path", ops.end_stage(found), trees=splits.trees)


def table_bytes(trees: Trees) -> float:
    return 32.0 * len(trees.tree)


def cost(ensemble: Ensemble, costs: Costs, rows: int) -> float:
    trees = ensemble.trees
    if costs.blocks and rows < 128:  # a kernel's masks are at least a vector long
        return math.inf
    n_tests = ensemble.n_thresholds + ensemble.n_categorical
    logic = (trees.depths.sum() if ensemble.symmetric else len(trees.tree)) * costs.split
    if trees.nearly_perfect:
        logic = min(logic, (len(trees) << trees.depth) * costs.padded_split)
    elif len(trees.tree) <= costs.most_unrolled:
        logic = min(logic, len(trees.tree) * costs.unrolled_split)
    logic += n_tests * costs.split + ensemble.n_categorical * costs.category_set
    logic += ensemble.set_bytes * costs.set_byte
    logic *= 1 + costs.misses(n_tests * rows / 80)  # masks are read in a kinder order than nodes
    n_ops = (
        0 if ensemble.symmetric else 4 << trees.depth if trees.nearly_perfect else 16 * trees.depth
    )
    dispatch = (100 + n_ops) * costs.op
    return float((max(rows, costs.lanes) + 48) * logic + rows * len(trees) * costs.tree + dispatch)


def define(binned: Value, splits: Splits) -> Value:
    """`bitslice`."""
    trees = splits.trees
    tests, test = _make_tests(binned, splits)
    if splits.symmetric:
        split = trees.split_per_bit()
        return _numbers(ops.take(tests, np.where(split < 0, NEVER, test[split])), binned)
    if splits.by_paths:
        split = np.hstack(trees.padded()[:-1]).T
        places = constant(np.where(split < 0, NEVER, test[split.clip(0)]), np.int32)
        return _numbers(ops.end_stage(make("turns", tests, places)), binned)
    past, order = _pass_down(tests, test, trees)
    return _numbers(_binary(_gray_planes(past, order, trees)), binned)


def _make_tests(binned: Value, splits: Splits) -> tuple[Value, Array]:
    """The distinct tests (tests, n/8), and each split's place among them."""
    n_bins, numeric = int(splits.bins.n_bins.max()), splits.category_set < 0
    column = np.append([0, 0], splits.column[numeric]).astype(np.int64)
    rank = np.append([-1, n_bins], splits.rank[numeric])  # `ALWAYS` and `NEVER` come first
    tests, place = _exceeds(binned, n_bins, column, rank, HALVINGS)
    test = splits.category_set + tests.type.sized(0)[0]
    test[numeric] = place[2:]
    if len(splits.set_column):
        first_byte = ops.per_item(splits.first_byte[:-1], np.int32)
        member = in_set(ops.take(binned, splits.set_column), first_byte, constant(splits.members))
        tests = ops.concat(tests, ops.pack(member))
    return ops.end_stage(tests), test


def _exceeds(
    x: Value, size: int, column: Array, limit: Array, halvings: int
) -> tuple[Value, Array]:
    """The distinct masks `x[column] > limit`, and each one's place. `x` is from 0 up to `size`.

    A number is split into two digits, and so are those. Only the last digits are compared row by
    row; a test is then logic on their results, on eight rows at a time.
    """
    keys = np.select([limit < 0, limit >= size - 1], [ALWAYS, NEVER], column * size + limit + 2)
    keys, place = np.unique(keys, return_inverse=True)
    column, limit = np.divmod(np.maximum(keys - 2, 0), size)
    limit = np.select([keys == ALWAYS, keys == NEVER], [-1, size], limit)
    if not halvings:
        return ops.pack(ops.take(x, column) > limit[:, None]), place
    radix = 1 << ((size - 1).bit_length() + 1) // 2
    high, (upper, lower) = x // radix, np.divmod(limit, radix)
    both = np.tile(column, 2), np.concatenate([upper, upper - 1])
    highs, at = _exceeds(high, -(-size // radix), *both, halvings - 1)
    above, not_below = (ops.take(highs, half) for half in np.split(at, 2))
    lows, at = _exceeds(x - high * radix, radix, column, lower, halvings - 1)
    return above | (not_below & ops.take(lows, at)), place


def define_turns(tests: Value, places: Value) -> Value:
    """`turns`, a place at a time, so that what each op reads and writes stays in the cache."""
    table = places.attrs["array"]
    depth = len(table).bit_length()
    made = masks.turns(depth, lambda place: ops.take(tests, table[place]), ops.merge)
    return ops.reshape(ops.concat(*reversed(made)), depth, table.shape[1])


def _pass_down(tests: Value, test: Array, trees: Trees) -> tuple[Value, Array]:
    """`past(middle)` for every split and then an empty row, and the splits in that order."""
    bounds = np.tile([ALWAYS, NEVER], (len(test), 1))  # where in `known` a split finds its two
    known, past = tests, []
    for level in trees.levels:
        first, last = (ops.take(known, bounds[level, side]) for side in (0, 1))
        past.append(ops.end_level(last | (first & ops.take(tests, test[level]))))
        known = ops.concat(first, past[-1], last)
        for side in (0, 1):
            child = trees.children[level, side]
            place = np.flatnonzero(child >= 0)
            bounds[child[place]] = place[:, None] + len(level) * np.array([side, side + 1])
    return ops.concat(*past, ops.take(tests, [NEVER])), np.concatenate(trees.levels)


def _gray_planes(past: Value, order: Array, trees: Trees) -> Value:
    """(bits, trees, n/8). The XOR is made in two rounds, since one would be mostly padding."""
    n_bits = (trees.max_leaves - 1).bit_length()
    middle = trees.middle[order]
    plane = np.log2(middle & -middle).astype(np.int64) * len(trees) + trees.tree[order]
    counts = np.bincount(plane, minlength=n_bits * len(trees))
    size = math.isqrt(counts.max())
    n_groups = -(-counts // size)
    owner, place = runs(counts)
    members = np.full((size, n_groups.sum() + 1), len(order))  # the last group stays empty
    members[place % size, offsets(n_groups)[owner] + place // size] = plane.argsort(kind="stable")
    owner, place = runs(n_groups)
    groups = np.full((n_groups.max(), len(counts)), len(owner))
    groups[place, owner] = np.arange(len(owner))
    partial = ops.parity(ops.take(past, members))
    return ops.parity(ops.take(partial, groups.reshape(-1, n_bits, len(trees))))


def _binary(gray: Value) -> Value:
    """Each bit of a number is the XOR of its Gray code's bits from there up."""
    n_bits = gray.type.sized(0)[0]
    planes, bit = ops.concat(gray, ops.take(gray, [0]) & 0), np.arange(n_bits + 1)
    for step in range(max(n_bits - 1, 7).bit_length()):
        planes ^= ops.take(planes, np.minimum(bit + (1 << step), n_bits))
    return ops.take(planes, bit[:-1])


def _numbers(planes: Value, like: Value) -> Value:
    """Bit planes (bits, trees, n/8), lowest first, as integers (trees, n)."""
    n_bits = planes.type.sized(0)[0]

    def byte(start: int) -> Value:
        """A missing plane is stood in for by another, whose bit is then cleared."""
        bits, order, count = planes, np.arange(8), min(n_bits - start, 8)
        place = np.minimum(start + order, n_bits - 1)  # of each plane, in `bits`
        for shift, keep in masks.SWAPS:
            halves = order[order & shift == 0], order[order & shift > 0]
            low, high = (ops.take(bits, place[half]) for half in halves)
            bits = ops.concat(*masks.swapped(low, high, shift, keep))
            place = np.concatenate(halves).argsort()
        found = ops.unpack(ops.take(bits, place), like)
        return ops.cast(found if count == 8 else found & (1 << count) - 1, np.int32)

    number = byte(0)
    for start in range(8, n_bits, 8):
        number += byte(start) * (1 << start)
    return number
