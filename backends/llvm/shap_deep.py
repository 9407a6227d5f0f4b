"""The kernel for `credit_deep`. `ir/background.py` has the method, and the names.

Up to 64 rows meet 64 cells at a time, so that a set of either is one word.

    for each tree, and each word of its cells, depth first:
        at an edge:     note which rows and cells now fail its player
                        alive[row] loses those cells, if the row is one;  skip on if none is left
        at a leaf:      for each row, and each cell in alive[row]:
                            sums[row, positions] += the gains and losses
        after a player's first split:       values[player] += sums[its position], which is cleared

The lanes are a path's positions, and the sums are float64. An interaction is the change in a value
when one more player is known, so for pairs a leaf's work is done once for each of its positions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...ir.background import CELLS, Background, integrals
from ...ir.composites import Splits
from ...ir.program import Array, Value, constant
from ...ir.shap import Game
from ...ir.trees import offsets
from ..codegen.builder import INDEX, Pointer, Reg, llvm_type, narrowest
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, packed, records
from ..codegen.shap_steps import test_fields
from .turns import Turns

FLOAT = np.dtype(np.float64)
ABREAST = 4  # vectors of positions whose sums are kept in registers
SUMS_BYTES = 2**23  # fewer rows are taken at a time, if their sums would be larger
LEFT, RIGHT, AFTER = range(3)  # the kinds of step


class Steps(NamedTuple):
    """The order of work, for the trees that have deep leaves, and the splits above those."""

    trees: Array  # where each one's splits, steps, cells and words begin, and then where they end
    splits: Array
    steps: Array
    integrals: Array


class Side(NamedTuple):
    """What is known of the rows, or of the cells. Level 0 is the root's, where none has failed."""

    size: int
    failed: Buffer  # (levels,) those that fail the player of the edge that leads to each level
    counts: Buffer  # (levels, size) how many players each fails
    failing: Buffer  # (positions,) those that fail each, on the path so far


def emit(lowering: Lowering, op: Value) -> Buffer:
    kernel, code = Kernel(lowering, op), lowering.code
    trees, width = lowering.memory.table(kernel.steps.trees), kernel.game.leaves.values.shape[1]
    n_sums = lowering.shape(op.operands[2])[0] if kernel.weights is not None else 1
    for first_row in code.range(lowering.real_rows, step=kernel.tile):
        for number in code.range(len(kernel.steps.trees) - 1):
            tree = trees + number
            kernel.test(tree, first_row)
            for word in code.range(tree.field("n_words")):
                for turn in code.range(n_sums * width):
                    kernel.begin(tree, word, turn // width, turn % width, first_row)
                    kernel.walk(tree)
    return kernel.values


class Kernel:
    def __init__(self, lowering: Lowering, op: Value) -> None:
        self.lowering, self.code, memory = lowering, lowering.code, lowering.memory
        self.game, self.background = op.attrs["game"], op.attrs["background"]
        self.order, self.weights = op.attrs["order"], (*op.operands, None)[2]
        self.steps = packed(_steps, self.game, op.attrs["splits"], self.background)
        most, n_levels = int(self.background.n_players.max()), self.game.trees.depth + 1

        self.lanes = lowering.target.vector_bytes // FLOAT.itemsize
        self.span = self.lanes * min(-(-most // self.lanes), ABREAST)
        sums = (most if self.order == 2 else 1, -(-most // self.span) * self.span)
        fitting = min(lowering.block, SUMS_BYTES // (sums[0] * sums[1] * FLOAT.itemsize))
        self.tile = next(rows for rows in (64, 16, 1) if rows <= max(fitting, 1))
        self.turns = Turns(lowering, op, self.tile)

        def zeros(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Buffer:
            return lowering.fill(memory.scratch(shape, dtype), constant(0, np.int32), shape)

        self.rows, self.cells = (
            Side(
                size,
                zeros((n_levels,), INDEX),
                zeros((n_levels, size), narrowest(most)),
                zeros(sums[1:], INDEX),
            )
            for size in (self.tile, CELLS)
        )
        self.right = memory.scratch((self.game.trees.max_leaves,), INDEX)  # the rows, by split
        self.alive = memory.scratch((n_levels, self.tile), INDEX)  # the cells, by level and row
        self.players = memory.scratch((most,), INDEX)  # by position
        self.own_weights = memory.scratch((self.tile, CELLS), FLOAT)
        self.sums, self.values = (
            zeros((self.tile, *sums), FLOAT),
            zeros(lowering.shape(op), op.dtype),
        )
        self.n_scores = lowering.shape(op)[0] // self.game.n_players**self.order

    def test(self, tree: Pointer, first_row: Reg) -> None:
        splits, first = self.lowering.memory.table(self.steps.splits), tree.field("split")
        for split in self.code.range((tree + 1).field("split") - first):
            right = self.turns.right(splits + (first + split), first_row)
            self.right.store((split,), _word(right > 0))

    def begin(self, tree: Pointer, word: Reg, score: Reg, column: Reg, first_row: Reg) -> None:
        """Turn to one word of a tree's cells, and one output of its leaves."""
        code, memory, background = self.code, self.lowering.memory, self.background
        output, first_cell = tree.field("output") + column, word * CELLS
        n_cells = ((tree + 1).field("cell") - tree.field("cell") - first_cell).min(CELLS)
        everyone = code.constant(2**64 - 1, np.uint64) >> (n_cells * -1 + CELLS).astype(np.uint64)
        self.alive.store((code.index(0), code.ramp(code.index(0), self.tile)), everyone)
        self.n_words, self.first_row = tree.field("n_words"), first_row
        self.their_turns = memory.table(background.turns).view(INDEX) + (tree.field("word") + word)
        self.leaf_values = memory.table(packed(_leaf_values, self.game)) + column
        if self.weights is None:
            self.score = output
            self.shares = memory.table(background.cell_shares) + (tree.field("cell") + first_cell)
            return
        self.score, self.shares = score, self.own_weights.address()
        for cell in code.range(n_cells):
            for row in code.range(self.tile):
                index = score, output, first_cell + cell, first_row + row
                self.own_weights.store((row, cell), self.lowering.element(self.weights, index))

    def walk(self, tree: Pointer) -> None:
        code, steps = self.code, self.lowering.memory.table(self.steps.steps)
        at, end = code.variable(tree.field("step")), (tree + 1).field("step")
        for _ in code.repeat(lambda: at.now < end):
            step, kind = steps + at.now, (steps + at.now).field("kind")
            at.now += 1
            for _ in code.range(kind.equals(AFTER)):  # one turn, or none
                self._leave(step)
            for _ in code.range(kind < AFTER):
                rows = self._enter(step, kind)
                at.now += rows.equals(0).select(step.field("skip"), 0)
                for row in self._members((step.field("n_players") > 0).select(rows, 0)):
                    self._leaf(step, row)
        code.finish(at)

    def _enter(self, step: Pointer, kind: Reg) -> Reg:
        """Go down an edge, and give the rows that still have a cell."""
        code, level, split = self.code, step.field("level"), step.field("split")
        position, previous = step.field("position"), step.field("previous")
        turns = self.right.load((split,)), (self.their_turns + split * self.n_words).load()
        failed = []
        for side, right in zip((self.rows, self.cells), turns, strict=True):
            before, each = side.failed.load((previous,)), code.ramp(code.index(0), side.size)
            failed.append(now := before | (right ^ (kind * -1)))
            side.failed.store((level + 1,), now)
            side.failing.store((position,), now)
            counts = side.counts.load((level, each))
            counts += _bools(now ^ before, side.size).astype(counts.dtype)
            side.counts.store((level + 1, each), counts)
        self.players.store((position,), step.field("player"))
        rows = code.ramp(code.index(0), self.tile)
        bits = code.constant((1 << np.arange(self.tile)).tolist() if self.tile > 1 else 1, INDEX)
        alive = self.alive.load((level, rows)) & ~(failed[0] & bits).equals(0).select(0, failed[1])
        self.alive.store((level + 1, rows), alive)
        return _word(~alive.equals(0))

    def _leave(self, step: Pointer) -> None:
        code, position, previous = self.code, step.field("position"), step.field("previous")
        for side in (self.rows, self.cells):
            side.failing.store((position,), side.failed.load((previous,)))
        player, is_first = step.field("player"), previous.equals(0)
        for other in code.range(is_first if self.order == 1 else is_first.select(position, 0)):
            credited, place = player, (code.index(0), position)
            if self.order == 2:
                credited = self.players.load((other,)) * self.game.n_players + player
                place = position, other
            lanes = min(self.tile, 8)
            for first in code.range(self.tile, step=lanes):
                source = code.ramp(first, lanes), *place
                to = credited * self.n_scores + self.score, code.ramp(self.first_row + first, lanes)
                total = self.values.load(to)
                self.values.store(to, total + self.sums.load(source).astype(total.dtype))
                self.sums.store(source, code.constant(0, FLOAT))

    def _leaf(self, step: Pointer, row: Reg) -> None:
        code, level, size = self.code, step.field("level") + 1, step.field("n_players")
        worth = (self.leaf_values + step.field("value")).load()
        cells, q = self.alive.load((level, row)), self.rows.counts.load((level, row)).astype(INDEX)
        pitch = len(self.steps.integrals)
        table = self.lowering.memory.table(self.steps.integrals) + ((q + 2) * pitch + 2)
        if self.order == 1:
            self._add(level, row, cells, table, worth, code.index(0), size)
            return
        for known in code.range(size, 1):  # it takes 1 from the exponent of whichever fails it
            ours = (self.rows.failing.load((known,)) >> row) & 1 > 0
            some = ours.select(cells, cells & self.cells.failing.load((known,)))
            lower = table + ours.select(-pitch, -1)
            self._add(level, row, some, lower, ours.select(worth * -1, worth), known, known)

    def _add(
        self, level: Reg, row: Reg, cells: Reg, table: Pointer, worth: Reg, known: Reg, size: Reg
    ) -> None:
        """A row's values against some cells, at `size` positions. `table[p]` is I(p, its q)."""
        code, lanes, nothing = self.code, self.lanes, self.code.constant(0, FLOAT)
        shares = self.shares + row * (0 if self.weights is None else CELLS)
        counts = self.cells.counts.at((level, code.index(0)))
        gaining, losing = table + -1, table + -len(self.steps.integrals)
        for first in code.range(size, step=self.span):
            places = [code.ramp(first + at, lanes) for at in range(0, self.span, lanes)]
            theirs = [self.cells.failing.load((place,)) for place in places]
            gains = [code.variable(code.constant(0, FLOAT, lanes)) for _ in places]
            losses = code.variable(nothing)
            for cell in self._members(cells):
                p, share = (counts + cell).load(), (shares + cell).load()
                gain = (gaining + p).load() * share
                losses.now += (losing + p).load() * share
                for total, words in zip(gains, theirs, strict=True):
                    total.now += _has(words, cell).select(gain, nothing)
            loss = code.finish(losses)
            for total, place in zip(gains, places, strict=True):
                lost = _has(self.rows.failing.load((place,)), row).select(loss, nothing)
                index = row, known, place
                self.sums.store(index, self.sums.load(index) + (code.finish(total) - lost) * worth)

    def _members(self, word: Reg) -> Iterator[Reg]:
        """A loop over the numbers of a word's set bits."""
        code = self.code
        rest = code.variable(word)
        for _ in code.repeat(lambda: ~rest.now.equals(0)):
            lowest = rest.now.lowest_bit()
            rest.now &= rest.now - 1
            yield lowest
        code.finish(rest)


def _has(words: Reg, number: Reg) -> Reg:
    return words << (number ^ 63) < 0


def _word(flags: Reg) -> Reg:
    return (flags if flags.lanes == 1 else flags.view(f"u{flags.lanes // 8}")).astype(INDEX)


def _bools(word: Reg, count: int) -> Reg:
    """A word's lowest bits."""
    if count == 1:
        return word & 1 > 0
    bits = word.astype(f"u{count // 8}").value
    return word.like(word.code.llvm.bitcast(bits, llvm_type(np.dtype(bool), count)), bool)


def _leaf_values(game: Game) -> Array:
    return np.ascontiguousarray(game.leaves.values, FLOAT)


def _steps(game: Game, splits: Splits, background: Background) -> Steps:
    trees, paths = game.trees, game.paths
    kept = paths.above(background.deep)
    before, split = offsets(kept), np.flatnonzero(kept)
    first_leaf, child = trees.first_leaf[trees.tree[split], None], trees.children[split]
    leaf = first_leaf + np.maximum(~child, 0)
    is_deep = (child < 0) & background.deep[leaf]

    # A split has a step for each edge that leads on to a deep leaf, and one after them.
    taken = np.column_stack([is_deep | ((child >= 0) & kept[child.clip(0)]), kept[split]])
    which, kind = np.nonzero(taken)
    bounds = first_leaf + np.column_stack(
        [x[split] for x in (trees.first, trees.middle, trees.last)]
    )
    level = trees.level[split][which]
    order = np.lexsort([np.where(kind == AFTER, ~level, level), bounds[taken]])
    place = np.argsort(order)
    skip = np.where(kind == AFTER, 0, np.roll(place, -1) - place - 1)[order]
    which, kind, level = which[order], kind[order], level[order]
    own, side = split[which], kind.clip(0, RIGHT)
    previous, at_leaf = paths.previous[own], is_deep[which, side] & (kind != AFTER)

    grown = np.flatnonzero(background.n_cells)
    starts = np.append(grown, len(trees))
    return Steps(
        trees=records(
            split=before[trees.first_split[starts]],
            step=trees.tree[own].searchsorted(starts),
            cell=offsets(background.n_cells)[starts],
            word=background.first_word(paths)[trees.first_split[starts]],
            n_words=np.append(background.n_words[grown], 0),
            output=np.append(game.leaves.output[grown], 0),
        ),
        splits=records(**test_fields(splits, split)),
        steps=records(
            kind=kind,
            split=which - before[trees.first_split[trees.tree[own]]],
            level=level,
            previous=np.where(previous < 0, 0, trees.level[previous // 2] + 1),
            position=paths.position[own],
            player=game.player[own],
            skip=skip,
            n_players=paths.n_players[own] * at_leaf,
            value=leaf[which, side] * game.leaves.values.shape[1] * at_leaf,
        ),
        integrals=integrals(int(background.n_players.max())),
    )
