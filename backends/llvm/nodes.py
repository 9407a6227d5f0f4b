"""Steps of `walk` that pass one split each. They suit any trees, rows and CPU.

a few times: node = its left child + (the row's bin passes its test)
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...ir.composites import Splits
from ...ir.errors import ModelError
from ...ir.program import Array, Value
from ...ir.traffic import Outline
from ...ir.trees import Trees
from ..codegen.builder import INDEX, Pointer, Reg, narrowest
from ..codegen.lowering import Lowering
from ..codegen.memory import LINE, Buffer, aligned, packed
from ..codegen.target import Target
from . import crown

ABREAST, ABREAST_WITH_AVX512 = 8, 16  # walks whose instructions are interleaved
MAX_STEPS = 6  # in one pass
STEPS_BELOW_CROWN = 5


def cycles(target: Target, outline: Outline, block: int) -> float:
    """About how long a row takes. Below a crown, walks in flight share their tree's nodes."""
    traffic = outline.traffic
    spared = traffic.spared(block)
    each = (4 if spared else 5.5) * (2 if len(outline.set_bins) else 1)
    return (traffic.steps - spared + 2 * len(traffic.trees)) * each


@dataclass(frozen=True)
class Layout:
    """Each node is a word: from the lowest bit, its rank, the way to its left child, its column.

    The right child follows the left. A leaf leads to itself, by way of an extra column of zeros,
    and has its number for a rank. Where there is room, a rank is as wide as a bin, and is then
    compared just as it lies in the word.
    """

    words: Array
    roots: Array  # (trees + 1,)
    first_byte: Array | None  # of each node's category set
    rank_bits: int
    jump_bits: int

    def column(self, word: Reg) -> Reg:
        return (word >> (self.rank_bits + self.jump_bits)).astype(INDEX)

    def jump(self, word: Reg) -> Reg:
        return word.bits(self.rank_bits, self.jump_bits)

    def rank(self, word: Reg) -> Reg:
        mask = (1 << self.rank_bits) - 1
        return (word & mask).astype(narrowest(mask))


class Nodes:
    """A way for `walk.Kernel` to move on."""

    def __init__(self, lowering: Lowering, binned: Value, splits: Splits) -> None:
        memory, depth = lowering.memory, splits.trees.depth
        self.layout = layout = packed(_layout, splits)
        self.bins, self.nodes = _with_zero_column(lowering, binned, splits), layout.words
        self.table, self.roots = memory.table(layout.words), memory.table(layout.roots)
        self.abreast = ABREAST_WITH_AVX512 if lowering.target.vector_bytes == 64 else ABREAST
        self.n_steps = math.ceil(depth / math.ceil(depth / MAX_STEPS))
        if splits.traffic.spared(lowering.block):
            self.below_crown = packed(_below_crown, splits)
            self.n_steps = min(self.n_steps, STEPS_BELOW_CROWN)
        self.sets = None
        if layout.first_byte is not None:
            self.sets = memory.table(layout.first_byte), memory.table(splits.membership[1])

    def advance(self, at: Sequence[Reg], rows: Sequence[Pointer]) -> Iterator[tuple[Reg, Reg, Reg]]:
        """For each walk: its next node, that one's number if it is a leaf, and 1 if it is not."""
        for _ in range(self.n_steps):
            at = list(map(self._step, at, rows))
        for node in at:
            word = (self.table + node).load()
            yield node, self.layout.rank(word), (self.layout.jump(word) > 0).astype(INDEX)

    def _step(self, node: Reg, row: Pointer) -> Reg:
        word = (self.table + node).load()
        rank, value = (
            self.layout.rank(word),
            (row + self.layout.column(word) * self.bins.strides[0]).load(),
        )
        both = np.promote_types(rank.dtype, value.dtype)
        right = (rank.astype(both) < value.astype(both)).astype(INDEX)
        if self.sets:
            (first_byte, members), value = self.sets, value.astype(word.dtype)
            byte = (
                (members + (first_byte + node).load() + (value >> 3).astype(INDEX))
                .load()
                .astype(word.dtype)
            )
            right |= ((byte >> (value & 7)) & 1).astype(INDEX)
        return node + self.layout.jump(word) + right


def _with_zero_column(lowering: Lowering, binned: Value, splits: Splits) -> Buffer:
    """A copy of the bins. A row's lie side by side, unless too few are read for that to pay."""
    code, block, n_columns = lowering.code, lowering.block, len(splits.bins.source)
    space = lowering.memory.scratch((n_columns + 1, block), narrowest(splits.bins.n_bins.max() - 1))
    by_row = 2 * n_columns < splits.traffic.steps
    bins = Buffer(space.address, (1, n_columns + 1)) if by_row else space
    stored = lowering.buffer(binned)
    lanes = LINE // max(x.address().dtype.itemsize for x in (stored, bins))
    if by_row and block > 1:
        lowering.fill(bins, binned)
    else:  # scratch space comes in whole cache lines, and so has room for the last turn
        for i in code.range(n_columns * block, step=lanes):
            (bins.address() + i).store((stored.address() + i).load(lanes))
    for row in code.range(block):
        bins.store((code.index(n_columns), row), code.index(0))
    return bins


def _below_crown(splits: Splits) -> Array:
    trees = splits.trees
    place = np.empty(len(trees.tree), np.int64)  # of each split, among the nodes
    place[trees.nodes[trees.nodes >= 0]] = _places(trees)[trees.nodes >= 0]
    return crown.onward(splits, place[splits.traffic.crown.ends.clip(0)])


def _places(trees: Trees) -> Array:
    """Where `trees.nodes` lie. Tree after tree: the root, then each split's children in turn."""
    roots = 2 * trees.first_split[:-1] + np.arange(len(trees))
    left = 2 * np.arange(len(trees.tree)) + trees.tree + 1
    return np.concatenate([roots, (left[:, None] + [0, 1]).ravel()])


def _layout(splits: Splits) -> Layout:
    trees, n_columns, places = splits.trees, len(splits.bins.source), _places(splits.trees)
    roots, left = places[: len(trees)], places[len(trees) :: 2]
    node = np.empty(len(places), np.int64)
    node[places] = trees.nodes
    leaf, split = node < 0, node.clip(0)
    column = np.where(leaf, n_columns, splits.column[split]).astype(np.int64)
    jump = np.where(leaf, 0, left[split] - np.arange(len(node)))
    rank = np.where(leaf, ~node, splits.rank[split])

    bits = [int(field.max() | 1).bit_length() for field in (rank, jump, column)]
    if sum(bits) > 63:
        raise ModelError("These trees are too large for the llvm back end. Use backend='numpy'.")
    words = aligned(len(node), np.uint32 if sum(bits) <= 32 else np.uint64)
    whole = 8 * narrowest(rank.max()).itemsize
    if whole + bits[1] + bits[2] <= min(8 * words.itemsize, 63):
        bits[0] = whole
    words[:] = rank | (jump << bits[0]) | (column << (bits[0] + bits[1]))
    first_byte = None
    if len(splits.set_column):
        found = np.where(leaf, splits.first_byte[-1], splits.membership[0][split])
        first_byte = found.astype(narrowest(found.max()))
    return Layout(words, np.append(roots, 0).astype(np.uint32), first_byte, *bits[:2])
