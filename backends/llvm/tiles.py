"""Steps of `walk` that pass several levels at once, for rows whose bins fit in a few registers.

A tree is cut into pieces of up to 15 splits. A piece grows from its root by the splits that most
rows reach, so busy paths cross few pieces. A tile is two cache lines with 16 lanes, each for a
split and an exit. It holds one large piece or several small ones. In a large block, the first
pieces grow from the ends of the tree's crown.

    right = the row's bins[tile.column] > tile.rank, for all its splits at once
    for each column with category sets: right |= sets[the row's bin, tile]
    take the piece's first exit, from the left, whose way turns left at no split in `right`
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.composites import Splits
from ...ir.program import Array, Value
from ...ir.traffic import Outline
from ...ir.trees import offsets, runs
from ..codegen.builder import INDEX, Pointer, Reg
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, aligned, packed
from ..codegen.target import Target
from . import crown, lookups

EXITS = 16
COLUMN, RANK, LEFT_TURNS, EXIT = range(4)  # a tile's fields, of a 16-bit word for each lane
GOES_ON = 2**15  # in an exit, whose other bits are then half the lanes to the next piece
MAX_LEAVES = 2**14  # in a tree, so that those bits suffice
MAX_COLUMNS = 128
MAX_SET_BINS = 512  # in all columns, since each adds two bytes to a tile
BY_BYTE = np.arange(2 * EXITS).reshape(-1, 2).T.ravel()  # words' low bytes, then their high ones


class Cut(NamedTuple):
    """Tiles lie tree by tree. A piece is known by its first lane, counted through all tiles."""

    split: Array  # (tiles, EXITS) -1 where there is none
    left_turns: Array  # (tiles, EXITS) for each exit, a bit for each split
    exit: Array  # (tiles, EXITS)
    roots: Array  # (trees + 1,) where each one's tiles begin
    first_pieces: Array  # of each tree, or each end of a crown


def cycles(target: Target, outline: Outline, block: int) -> float:
    """About how long a row takes. It is infinite where tiles cannot be used."""
    traffic, _, n_bins, set_bins = outline
    is_wide, trees = target.vector_bytes == 64, traffic.trees
    if not target.has("avx2") or not 0 < len(n_bins) <= MAX_COLUMNS:
        return np.inf
    if n_bins.max() > 2**16 or set_bins.sum() > MAX_SET_BINS or trees.max_leaves > MAX_LEAVES:
        return np.inf
    shuffles = 2 * (len(n_bins) > 64) + 1 if is_wide else -(-len(n_bins) // lookups.PART)
    steps = traffic.steps - traffic.spared(block) / 2
    return max(steps / 4.7, len(trees)) * (10 + 1.2 * shuffles + 3.5 * len(set_bins))


class Tiles:
    """A way for `walk.Kernel` to move on. A walk's node is a piece."""

    abreast = 4

    def __init__(self, lowering: Lowering, binned: Value, splits: Splits) -> None:
        self.code, memory, n_columns = lowering.code, lowering.memory, len(splits.bins.source)
        self.permutes = lowering.target.vector_bytes == 64
        self.part = 32 if self.permutes else lookups.PART
        self.n_parts = -(-n_columns // self.part)
        width = self.n_parts * self.part
        # Where a row's table begins. `_prepare` may overwrite its bins, unless sets need them.
        self.ahead = width if len(splits.set_column) and not self.permutes else 0
        space = memory.scratch((lowering.block, self.ahead + width), np.uint16)
        self.bins = lowering.fill(Buffer(space.address, space.strides[::-1]), binned)
        for row in self.code.range(0 if self.permutes else lowering.block):
            self._prepare(space.address() + row * space.strides[0])
        crowned = bool(splits.traffic.spared(lowering.block))
        tables = packed(_tables, splits, self.permutes, crowned)
        self.nodes, roots, sets, self.first_bins, self.below_crown = tables
        self.table, self.roots, self.sets = map(memory.table, (self.nodes, roots, sets))

    def advance(self, at: Sequence[Reg], rows: Sequence[Pointer]) -> Iterator[tuple[Reg, Reg, Reg]]:
        """As `Nodes.advance`."""
        return iter(list(map(self._step, at, rows)))

    def _parts(self, row: Pointer) -> list[Reg]:
        return [(row + n * self.part).load(self.part) for n in range(self.n_parts)]

    def _prepare(self, row: Pointer) -> None:
        """Make a row's bins a table for `_by_shuffles`."""
        parts = [x.view(np.uint8).shuffle(BY_BYTE) ^ lookups.SIGN for x in self._parts(row)]
        for n, part in enumerate(lookups.changes(parts)):
            (row + (self.ahead + n * self.part)).store(part.view(np.uint16))

    def _step(self, piece: Reg, row: Pointer) -> tuple[Reg, Reg, Reg]:
        own, start = self.table + (piece & -EXITS) * self.nodes[0].size, piece % EXITS
        column, rank, left_turns = ((own + n * EXITS).load(EXITS) for n in range(EXIT))
        compare = _by_permute if self.permutes else _by_shuffles
        right = compare(self._parts(row + self.ahead), column, rank)
        for number, first_bin in self.first_bins.items():
            line = (row + number).load().astype(INDEX) + first_bin
            right |= (self.sets + (line * (len(self.nodes) // EXITS) + piece // EXITS)).load()
        fitting = (left_turns & right).equals(0)
        if self.permutes:
            n_bytes = 2 * (fitting.view(np.uint16).astype(INDEX) >> start).lowest_bit()
        else:  # AVX2 is quicker to give a bit for each byte
            flags = fitting.select(self.code.constant(-1, np.int16), 0).view(np.int8) < 0
            n_bytes = (flags.view(np.uint32).astype(INDEX) >> 2 * start).lowest_bit()
        found = (own + EXIT * EXITS + start).skip(n_bytes).load().astype(INDEX)
        return piece + 2 * (found - GOES_ON), found, found // GOES_ON


def _by_permute(table: Sequence[Reg], column: Reg, rank: Reg) -> Reg:
    """`table[column] > rank`, with a bit for each lane."""
    found = lookups.permute(table, column.shuffle(range(32))).shuffle(range(EXITS))
    return (found > rank).view(np.uint16)


def _by_shuffles(table: Sequence[Reg], column: Reg, rank: Reg) -> Reg:
    """The same by AVX2. Low bytes and high bytes each keep to their own half of a register."""
    found = lookups.shuffle_bytes([x.view(np.int8) for x in table], column.view(np.uint8))
    rank = rank.view(np.int8)
    above, level = (x.view(np.uint32) for x in (found > rank, found.equals(rank)))
    return (above >> 16 | level >> 16 & above).astype(np.uint16)


def _tables(splits: Splits, permutes: bool, crowned: bool) -> tuple[Any, ...]:
    """The tiles; the trees' roots; the sets (bins, tiles); each column's first line there.

    And if walks begin below the crowns, where they do.
    """
    cut = _cut(splits, crowned)
    column = splits.column[cut.split]  # a lane with no split is on no exit's way
    tiles = aligned((len(column), 4, EXITS), np.uint16)
    tiles[:, COLUMN], tiles[:, RANK] = column, splits.rank[cut.split]
    if not permutes:
        bytes_ = tiles.view(np.uint8)
        bytes_[:, COLUMN] = np.tile(column, 2)
        bytes_[:, RANK] = bytes_[:, RANK, BY_BYTE] ^ lookups.SIGN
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
    onward = crown.onward(splits, cut.first_pieces) if crowned else None
    return tiles.reshape(-1, 4), cut.roots.astype(np.uint32), sets, first_bins, onward


def _cut(splits: Splits, crowned: bool) -> Cut:
    trees, reach = splits.trees, splits.traffic.reach
    layers, below, tree = [], trees.nodes[: len(trees)], [np.arange(len(trees))]
    if crowned:
        below, tree = splits.traffic.crown.ends, [splits.traffic.crown.trees.leaf_tree]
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
    exits, (first_pieces, others) = ~ends, np.split(place, [len(tree[0])])
    exits[ends >= 0] = GOES_ON + (others - place[np.nonzero(ends >= 0)[0]]) // 2
    fields, (piece, lane) = np.full((3, roots[-1]), -1, np.int32), runs(n_splits + 1)
    own = split[piece, lane], left_turns[piece, lane] << place[piece] % EXITS, exits[piece, lane]
    fields[:, place[piece] + lane] = own
    return Cut(*fields.reshape(3, -1, EXITS), roots, first_pieces)  # type: ignore[call-arg]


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
