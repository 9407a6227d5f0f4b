"""Steps of `walk` that pass several levels at once, for rows whose bins fit in a few registers.

A tree is cut into pieces of up to 15 splits. A piece grows from its root by the splits that most
rows reach, so busy paths cross few pieces. A tile is two cache lines with 16 lanes, each for a
split and an exit. It holds one large piece or several small ones.

    right = the row's bins[tile.column] > tile.rank, for all its splits at once
    for each column with category sets: right |= sets[the row's bin, tile]
    take the piece's first exit, from the left, whose way turns left at no split in `right`
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...ir.composites import Splits
from ...ir.program import Array, Value
from ...ir.traffic import Outline
from ...ir.trees import offsets, runs
from ..codegen.builder import INDEX, Pointer, Reg
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, aligned, packed
from ..codegen.target import Target
from . import lookups

EXITS = 16
COLUMN, RANK, LEFT_TURNS, EXIT = range(4)  # a tile's fields, of a 16-bit word for each lane
GOES_ON = 2**15  # in an exit, whose other bits are then half the lanes to the next piece
MAX_LEAVES = 2**14  # in a tree, so that those bits suffice
MAX_SET_BINS = 512  # in all columns, since each adds two bytes to a tile


class Cut(NamedTuple):
    """Tiles lie tree by tree. A piece is known by its first lane, counted through all tiles."""

    split: Array  # (tiles, EXITS) -1 where there is none
    left_turns: Array  # (tiles, EXITS) for each exit, a bit for each split
    exit: Array  # (tiles, EXITS)
    roots: Array  # (trees + 1,)


def cycles(target: Target, outline: Outline, block: int) -> float:
    """About how long a row takes. It is infinite where tiles cannot be used."""
    traffic, _, n_bins, set_bins = outline
    is_wide, trees = target.vector_bytes == 64, traffic.trees
    if not target.has("avx2") or not 0 < len(n_bins) <= (128 if is_wide else 64):
        return np.inf
    if n_bins.max() > 2**16 or set_bins.sum() > MAX_SET_BINS or trees.max_leaves > MAX_LEAVES:
        return np.inf
    shuffles = 2 * (len(n_bins) > 64) + 1 if is_wide else -(-len(n_bins) // 8)
    return max(traffic.steps / 4.7, len(trees)) * (10 + 1.7 * shuffles + 3.5 * len(set_bins))


class Tiles:
    """A way for `walk.Kernel` to move on. A walk's node is a piece."""

    abreast = 4

    def __init__(self, lowering: Lowering, binned: Value, splits: Splits) -> None:
        self.code, memory, n_columns = lowering.code, lowering.memory, len(splits.bins.source)
        self.permutes = lowering.target.vector_bytes == 64
        # Signed numbers are quicker to compare.
        self.kind = np.int16 if splits.bins.n_bins.max() <= 2**15 else np.uint16
        part = 32 if self.permutes else lookups.PART // 2
        self.n_parts = -(-n_columns // part)
        space = memory.scratch((lowering.block, self.n_parts * part), np.uint16)
        self.bins = lowering.fill(Buffer(space.address, space.strides[::-1]), binned)
        self.nodes, roots, sets, self.first_bins = packed(_tables, splits, self.permutes)
        self.table, self.roots, self.sets = map(memory.table, (self.nodes, roots, sets))

    def advance(self, at: Sequence[Reg], rows: Sequence[Pointer]) -> Iterator[tuple[Reg, Reg, Reg]]:
        """As `Nodes.advance`."""
        return iter(list(map(self._step, at, rows)))

    def _step(self, piece: Reg, row: Pointer) -> tuple[Reg, Reg, Reg]:
        own, start = self.table + (piece & -EXITS) * self.nodes[0].size, piece % EXITS
        column, rank, left_turns = ((own + n * EXITS).load(EXITS) for n in range(EXIT))
        right = (self._look_up(row, column).view(self.kind) > rank.view(self.kind)).view(np.uint16)
        for number, first_bin in self.first_bins.items():
            line = (row + number).load().astype(INDEX) + first_bin
            right |= (self.sets + (line * (len(self.nodes) // EXITS) + piece // EXITS)).load()
        fitting = (left_turns & right).equals(0).view(np.uint16).astype(INDEX) >> start
        first = self.code.llvm.cttz(fitting.value, self.code.constant(True, bool).value)
        found = (own + EXIT * EXITS + start + fitting.like(first)).load().astype(INDEX)
        return piece + 2 * (found - GOES_ON), found, found // GOES_ON

    def _look_up(self, row: Pointer, column: Reg) -> Reg:
        if self.permutes:
            table = [(row + 32 * n).load(32) for n in range(self.n_parts)]
            return lookups.permute(table, column.shuffle(range(32))).shuffle(range(EXITS))
        table = lookups.changes(lookups.parts_at(row, self.n_parts))
        return lookups.shuffle_bytes(table, column.view(np.uint8))


def _tables(splits: Splits, permutes: bool) -> tuple[Array, Array, Array, dict[int, int]]:
    """The tiles; the trees' roots; the sets (bins, tiles); each column's first line there."""
    cut = _cut(splits)
    column = splits.column[cut.split]  # a lane with no split is on no exit's way
    tiles = aligned((len(column), 4, EXITS), np.uint16)
    tiles[:, COLUMN] = column if permutes else 2 * column * 0x101 + 0x100  # its two bytes
    tiles[:, RANK] = splits.rank[cut.split]
    tiles[:, LEFT_TURNS], tiles[:, EXIT] = cut.left_turns, cut.exit

    set_columns = np.unique(splits.set_column)
    first_bin = offsets(splits.bins.n_bins[set_columns])
    sets = aligned((first_bin[-1], len(tiles)), np.uint16)
    category_set = np.where(cut.split < 0, -1, splits.category_set[cut.split])
    for number, lines in zip(set_columns, np.split(sets, first_bin[1:]), strict=False):
        for lane in range(EXITS):
            tile = np.flatnonzero((category_set[:, lane] >= 0) & (column[:, lane] == number))
            byte = (
                splits.first_byte[category_set[tile, lane]]
                + np.arange(0, len(lines), 8)[:, None] // 8
            )
            bits = np.unpackbits(splits.members[byte], 0, len(lines), "little")
            lines[:, tile] |= bits.astype(np.uint16) << lane
    first_bins = dict(zip(set_columns.tolist(), first_bin.tolist(), strict=False))
    return tiles.reshape(-1, 4), cut.roots.astype(np.uint32), sets, first_bins


def _cut(splits: Splits) -> Cut:
    trees, reach = splits.trees, splits.traffic.reach
    layers, below = [], trees.nodes[: len(trees)]
    tree = [np.arange(len(trees))]
    while len(below):
        layers.append(_grow(below, trees.children, reach))
        below = (ends := layers[-1][-1])[ends >= 0]
        tree.append(trees.tree[below])
    split, left_turns, ends = map(np.concatenate, zip(*layers, strict=True))
    n_splits, owner = (split >= 0).sum(axis=1), np.concatenate(tree)
    # In powers of two, the largest first, no piece straddles two tiles or precedes its parent.
    room = 2 << np.log2(n_splits.clip(1)).astype(int)
    order = np.lexsort([-room, owner])
    used = offsets(np.bincount(owner, room).astype(int))
    roots = offsets(-(-np.diff(used) // EXITS) * EXITS)
    place = np.empty(len(order), int)
    place[order] = offsets(room[order])[:-1] + (roots - used)[owner[order]]
    # Each end that is a split roots a piece of the next layer, in the same order.
    exits = ~ends
    exits[ends >= 0] = GOES_ON + (place[len(trees) :] - place[np.nonzero(ends >= 0)[0]]) // 2
    fields, (piece, lane) = np.full((3, roots[-1]), -1, np.int32), runs(n_splits + 1)
    own = split[piece, lane], left_turns[piece, lane] << place[piece] % EXITS, exits[piece, lane]
    fields[:, place[piece] + lane] = own
    return Cut(*fields.reshape(3, -1, EXITS), roots)  # type: ignore[call-arg]


def _grow(roots: Array, children: Array, reach: Array) -> tuple[Array, Array, Array]:
    """A piece from each root: its splits, and its exits' left turns and nodes, left to right."""
    shape, lanes = (len(roots), EXITS), np.arange(EXITS)
    split, ends, left_turns = (np.full(shape, x, np.int32) for x in (-1, ~0, 0))
    ends[:, 0], tile = roots, np.flatnonzero(roots >= 0)
    for lane in range(EXITS - 1):
        own = ends[tile]
        busiest = np.where(own < 0, -1, reach[own.clip(0)]).argmax(axis=1)
        split[tile, lane] = chosen = ends[tile, busiest]
        source = lanes - (lanes > busiest[:, None])  # which doubles that exit
        ends[tile], left_turns[tile] = (x[tile[:, None], source] for x in (ends, left_turns))
        ends[tile, busiest], ends[tile, busiest + 1] = children[chosen].T
        left_turns[tile, busiest] |= 1 << lane
        tile = tile[(ends[tile] >= 0).any(axis=1)]
    return split, left_turns, ends
