"""The kernel for `walk`: many walks in flight, without a branch, replaced as they finish.

A work list holds walks, each a node and a slot, which stands for a row in a tree. A pass moves all
of them down a few levels and keeps those that have not reached a leaf; then new ones fill the list.
Slots go tree by tree, so one row runs across trees, and a large block stays within one at a time.

    while walks are left:
        fill the list: from a root or, in a large block, from where the row left the tree's crown
        for each walk, several at a time:
            move on, by a tile or by a few nodes
            leaves[slot] = the node's number, and keep the walk unless that is a leaf
"""

from __future__ import annotations

import math

import numpy as np

from ...ir.composites import Splits
from ...ir.program import Value
from ...ir.traffic import Outline
from ..codegen.builder import INDEX, Reg, Variable, narrowest
from ..codegen.lowering import Lowering
from ..codegen.memory import LINE, Buffer
from ..codegen.target import Target
from . import across, crown, nodes, tiles

ROOM = 512  # the walks in the list
BATCH = 8  # walks that begin together
FETCH = 0.5  # cycles to bring a split into the cache, which a block's rows share
FEW = 64  # rows; a smaller block reaches only some of the splits
GHZ = 3.2  # of the CPU whose cycles were counted


def quickest_walk(target: Target, outline: Outline, block: int) -> float:
    """See `Costs.quickest_walk`."""
    fetching = FETCH * len(outline.traffic.trees.tree) / (block + FEW)
    by_tiles = tiles.cycles(target, outline, block) + fetching
    return min(by_tiles, across.cycles(target, outline, block)) / GHZ


def emit(lowering: Lowering, op: Value) -> Buffer:
    """By the quickest of the three ways."""
    splits, code = op.attrs["splits"], lowering.code
    case = lowering.target, splits.outline, lowering.block
    way = min((nodes, tiles, across), key=lambda each: each.cycles(*case))
    if way is across:
        return across.emit(lowering, op)
    steps = (nodes.Nodes if way is nodes else tiles.Tiles)(lowering, op.operands[0], splits)
    kernel = Kernel(lowering, op.operands[0], splits, steps)
    total = len(splits.trees) * lowering.block
    begun, count = code.variable(0), code.variable(0)  # slots so far, and walks in the list
    for _ in code.repeat(lambda: (count.now > 0) | (begun.now < total)):
        for _ in code.repeat(lambda: (count.now <= ROOM - kernel.batch) & (begun.now < total)):
            begun.now = kernel.begin(begun.now, count)
        count.now = kernel.advance(count.now)
    code.finish(begun)
    code.finish(count)
    return kernel.leaves


class Kernel:
    """A walk is 64 bits: its node, and above that its slot, which is its place in `leaves`."""

    def __init__(
        self, lowering: Lowering, binned: Value, splits: Splits, steps: nodes.Nodes | tiles.Tiles
    ) -> None:
        self.code, self.block, memory = lowering.code, lowering.block, lowering.memory
        self.trees = trees = splits.trees
        self.steps = steps
        self.leaves = memory.scratch((len(trees), self.block), narrowest(trees.max_leaves - 1))
        self.rows, self.pitch = steps.bins.address(), steps.bins.strides[1]
        self.batch, self.real_rows = min(self.block, BATCH), lowering.real_rows
        self.crown = None
        if splits.traffic.spared(self.block):
            ends, top = crown.emit(lowering, binned, splits).address(), splits.traffic.crown.trees
            self.crown = ends, *map(memory.table, (top.first_leaf, steps.below_crown))
        self.results = self.leaves.address()
        self.work = memory.scratch((ROOM + steps.abreast,), np.uint64).address()

    def begin(self, first: Reg, count: Variable) -> Reg:
        """Add the walks of the next few slots to the list, and give the slot after them.

        Rows that only pad the block are not walked, and stay at leaf 0.
        """
        roots, table = self.steps.roots, self.steps.nodes
        if self.block == 1:
            stop = (first + ROOM - count.now).min(len(self.trees))
            for tree in self.code.range(stop, first):
                self._add((roots + tree).load().astype(INDEX), tree, count)
                count.now += 1
            return stop
        tree, real = first // self.block, self.real_rows - first % self.block
        (self.results + first).store(self.code.constant(0, self.results.dtype, self.batch))
        if self.crown:
            ends, first_end, below = self.crown
            own = below + (first_end + tree).load()
            for _ in self.code.range(real > 0):  # one turn, or none
                for lane in range(self.batch):
                    end = own + (ends + first + lane).load()
                    (self.results + first + lane).store(end.field("leaf"))
                    self._add(end.field("node"), first + lane, count)
                    count.now += end.field("goes_on")
        else:
            root = (roots + tree).load().astype(INDEX)
            self._add(root, self.code.ramp(first, self.batch), count)
            count.now += real.max(0).min(self.batch)
        # A large block visits most of a tree, so each walk fetches a share of the next one.
        share = math.ceil(table.nbytes / (len(self.trees) * self.block))
        ahead = self.steps.table + (roots + tree + 1).load().astype(INDEX) * table[0].size
        for part in self.code.range(self.batch * share if share <= 4 * LINE else 0, step=LINE):
            ahead.skip(first % self.block * share + part).prefetch()
        return first + self.batch

    def _add(self, node: Reg, slot: Reg, count: Variable) -> None:
        (self.work + count.now).store(node | (slot << 32))

    def advance(self, count: Reg) -> Reg:
        """One pass. It gives the number of walks that are left, at the front of the list."""
        code, work, abreast = self.code, self.work, self.steps.abreast
        # Copies of the last walk make up a multiple of `abreast`. To repeat one does no harm.
        (work + count).store(code.align((work + (count - 1).max(0)).load(), lanes=abreast)[0])
        kept = code.variable(0)
        for i in code.range(count, step=abreast):
            walks = [(work + i + lane).load() for lane in range(abreast)]
            at = [walk.bits(0, 32) for walk in walks]
            rows = [self.rows + walk.bits(32, 32) % self.block * self.pitch for walk in walks]
            for lane, (node, leaf, goes_on) in enumerate(self.steps.advance(at, rows)):
                slot = (work + i + lane).view(np.uint32).skip(4).load()
                (self.results + slot).store(leaf)  # the last to be stored is a leaf's
                self._add(node, slot.astype(INDEX), kept)
                kept.now += goes_on
        return code.finish(kept)
