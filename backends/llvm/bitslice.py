"""The kernel for `bitslice`. `strategies.bitslice` explains the method.

    for each column: turn its bins into a mask for each of their bits
    for each gate, and then each category set: make its mask from earlier ones
    for each group of trees:
        for each split, parents first: past[middle] = past[last] | (past[first] & test)
        for each tree: XOR `past` into the planes of a Gray code, and turn those into numbers
    or, with AVX2: call the same steps as straight code, from `unrolled`
    or, for nearly perfect trees: choose each level's turn, and give the numbers of paths

Row `r` of a block is bit `r // width` of byte `r % width` of a mask that is `width` bytes long.
Masks and bytes per row then turn into each other by shifts alone, without a shuffle, on any CPU.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...ir import masks as logic
from ...ir.composites import Splits
from ...ir.program import Array, Value
from ...ir.trees import offsets, runs
from ..codegen.builder import Number, Pointer, Reg, narrowest
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, aligned, packed, records
from . import circuit, lookups, unrolled
from .circuit import ALWAYS, NEVER

WORD = np.dtype(np.uint64)
UNROLL = 4
#: What looking up a set costs, and each part of its table, in terms.
SET_TERMS, PART_TERMS = 1.5, 0.5
GROUP_SPLITS = 512  # small trees go level by level together, so that no split waits for its parent


def emit(lowering: Lowering, op: Value) -> Buffer:
    kernel = Kernel(lowering, op.attrs["splits"])
    kernel.make_tests(op.operands[0])
    return kernel.find_leaves()


class Kernel:
    """Tables name masks by their offset in words. New masks are always stored one after another."""

    def __init__(self, lowering: Lowering, splits: Splits) -> None:
        self.lowering, self.code, self.memory = lowering, lowering.code, lowering.memory
        self.splits, self.circuit = splits, packed(circuit.build, splits)
        self.width = lowering.block // 8
        self.words = self.width // 8
        self.part = min(self.width, lowering.target.vector_bytes)  # the bytes of one register
        self.n_bits = (splits.trees.max_leaves - 1).bit_length()
        self.zero = self.code.constant(0, WORD, self.words)
        self.masks = self._new_masks(self.circuit.n_masks + 8)

    def make_tests(self, binned: Value) -> None:
        """Run the circuit, whose masks are the planes, their complements, gates and sets."""
        masks, wires = self.masks, self.circuit
        columns, inverted, gates, terms = packed(_test_tables, self.splits, self.words)
        for n_bytes, table in columns.items():
            for _, record in self._each(table):
                planes, column = masks + record.field("plane"), record.field("column")
                for byte in range(n_bytes):
                    planes_of_byte = planes + 8 * byte * self.words
                    self._make_planes(binned, column, planes_of_byte, partial(_byte, byte))
        out = masks + wires.after_planes * self.words
        for i, record in self._each(inverted):
            (out + i * self.words).store(~self._load(masks, record.field("plane")))
        out += len(inverted) * self.words
        for i, gate in self._each(gates):
            base, a, b = (self._load(masks, place) for place in gate.fields())
            (out + i * self.words).store(base | (a & b))
        out += len(gates) * self.words
        if self._looks_up_sets():
            self._look_up_sets(binned, out)
        else:
            self._add_up_sets(self.memory.table(terms), out)

    def _looks_up_sets(self) -> bool:
        n_bins, has = self.splits.bins.n_bins[self.splits.set_column], self.lowering.target.has
        if not len(n_bins):
            return False
        if self.part == 64:
            return has("avx512vbmi") and n_bins.max() <= 256
        n_sets = -(-np.bincount(self.splits.set_column) // 8).sum() * 8
        terms_worth = n_sets * (SET_TERMS + -(-n_bins.max() // lookups.PART) * PART_TERMS)
        return has("avx2") and n_bins.max() <= 128 and terms_worth < self.circuit.terms.shape[1]

    def _add_up_sets(self, terms: Pointer, out: Pointer) -> None:
        for i, start, stop in self._spans(self.circuit.first_term):
            member = self.code.variable(self.zero)
            for j in self.code.range(stop, start):
                a, b = (self._load(self.masks, place) for place in (terms + j).fields())
                member.now |= a & b
            (out + i * self.words).store(self.code.finish(member))

    def _look_up_sets(self, binned: Value, out: Pointer) -> None:
        """Eight sets at a time: a byte for each bin has a bit for each of them."""
        part = 64 if self.part == 64 else lookups.PART
        eights, members = packed(_set_tables, self.splits, self.words, part)
        for i, record in self._each(eights):
            own, n_parts = self.memory.table(members) + i * members[0].size, members.shape[1]
            if part == 64:
                table = [(own + 64 * n).load(64) for n in range(n_parts)]
            else:
                table = lookups.changes(lookups.parts_at(own, n_parts, self.part))
            look_up = partial(lookups.permute if part == 64 else lookups.shuffle_bytes, table)
            self._make_planes(binned, record.field("column"), out + record.field("plane"), look_up)

    def find_leaves(self) -> Buffer:
        trees = self.splits.trees
        shape = (len(trees), self.lowering.block)
        leaves = self.memory.scratch(shape, narrowest(trees.max_leaves - 1))
        if self.splits.symmetric:
            for tree, record in self._each(packed(_symmetric_table, self.splits, self.words)):
                self._number([self.masks + place for place in record.fields()], leaves, tree)
        elif self.splits.by_paths:
            self._choose_turns(leaves)
        elif unrolled.suits(self.lowering.target, self.splits, self.width):
            self._call_unrolled(leaves)
        else:
            self._pass_down(leaves)
        return leaves

    def _choose_turns(self, leaves: Buffer) -> None:
        table, depth = packed(_padded_table, self.splits, self.words), self.splits.trees.depth
        for tree in self.code.range(len(table)):
            own = self.memory.table(table) + tree * table.shape[1]
            for at in self.code.range(self.width, step=self.part):
                turns = logic.turns(depth, partial(self._load_part, own, at))
                self._store_numbers(turns[::-1], leaves, tree, at)

    def _call_unrolled(self, leaves: Buffer) -> None:
        """The same as `_pass_down`. A group's instructions stay decoded for its further vectors."""
        n_trees, code = len(self.splits.trees), self.code
        group = max(GROUP_SPLITS // self.splits.trees.max_leaves, 1)
        text, starts = unrolled.functions(code, self.splits, self.width, group)
        room = self.memory.scratch((unrolled.N_SLOTS + group * self.n_bits, self.words), WORD)
        space = room.address() + unrolled.N_SLOTS * self.words
        for number, start in self._each(starts):
            for i in code.range(group * self.n_bits):
                (space + i * self.words).store(self.zero)
            for at in code.range(self.width, step=unrolled.VECTOR):
                unrolled.call(text + start.load(), self.masks.skip(at), space.skip(at))
            for i in code.range((code.index(n_trees) - number * group).min(group)):
                own = space + i * (self.n_bits * self.words)
                planes = [own + bit * self.words for bit in range(self.n_bits)]
                self._number(planes, leaves, number * group + i, gray=True)

    def _pass_down(self, leaves: Buffer) -> None:
        """For a group of trees at a time: `past` at each split, and then each tree's numbers."""
        trees, code = self.splits.trees, self.code
        group = max(GROUP_SPLITS // trees.max_leaves, 1)
        splits, first_split, order, first_leaf = packed(
            _tree_tables, self.splits, self.words, group
        )
        past = self._new_masks(2 + group * trees.max_leaves + UNROLL)
        # The end of a full tree flips one plane more, by nothing.
        space = self.memory.scratch((max(self.n_bits, 3) + 1, self.words), WORD).address()
        planes = [space + bit * self.words for bit in range(max(self.n_bits, 3))]
        for number, start, stop in self._spans(first_split):
            table = self.memory.table(splits) + start
            for i in code.unrolled(stop - start, UNROLL):  # any extra splits are the next group's
                test, first, last = map(self._load, (self.masks, past, past), (table + i).fields())
                (past + (i + 2) * self.words).store(last | (first & test))
            some = number * group, ((number + 1) * group).min(len(trees))
            for tree, start, stop in self._spans(first_leaf, *some):
                self._gray_code(past, self.memory.table(order) + start, stop - start, planes)
                self._number(planes[: self.n_bits], leaves, tree, gray=True)

    def _make_planes(
        self, binned: Value, column: Reg, planes: Pointer, byte_of: Callable[[Reg], Reg]
    ) -> None:
        """Turn a byte that follows from a column's bin into a mask for each bit, lowest first.

        It always writes eight. The masks that are made next overwrite any too many.
        """
        for at in self.code.range(self.width, step=self.part):
            rows = [self.code.ramp(at + j * self.width, self.part) for j in range(8)]
            bins = [self.lowering.element(binned, (column, some)) for some in rows]
            parts = [byte_of(x).astype(np.uint8).view(WORD) for x in bins]
            for bit, plane in enumerate(_transpose_bits(parts)):
                (planes + bit * self.words).skip(at).store(plane)

    def _gray_code(self, past: Pointer, order: Pointer, count: Reg, planes: list[Pointer]) -> None:
        """XOR `past(1)`, `past(2)` and so on into the planes that flip there, eight at a time."""
        code = self.code
        for plane in planes[3:]:
            plane.store(self.zero)
        low = [code.variable(self.zero) for _ in range(3)]
        for done in code.range(count, step=8):
            eight = [self._load(past, place) for place in (order + done).items(8)]
            for bit, flipped in enumerate(low):
                flips = eight[(1 << bit) - 1 :: 2 << bit]
                flipped.now = functools.reduce(operator.xor, flips, flipped.now)
            if self.n_bits > 3:  # the eighth flips the plane of its number's lowest set bit
                plane = planes[0] + (done + 8).lowest_bit() * self.words
                plane.store(plane.load(self.words) ^ eight[7])
        for plane, flipped in zip(planes, low, strict=False):
            plane.store(code.finish(flipped))

    def _number(self, planes: list[Pointer], leaves: Buffer, tree: Reg, gray: bool = False) -> None:
        """Turn a tree's bit planes, lowest first, into a leaf number for each row."""
        for at in self.code.range(self.width, step=self.part):
            bits = [plane.skip(at).load(self.part // 8) for plane in planes]
            for bit in reversed(range(len(bits) - 1) if gray else []):
                bits[bit] ^= bits[bit + 1]
            self._store_numbers(bits, leaves, tree, at)

    def _store_numbers(self, bits: list[Reg], leaves: Buffer, tree: Reg, at: Reg) -> None:
        """The same for one register of each plane, which begins at byte `at`."""
        dtype = leaves.address().dtype
        bits = bits + [self.code.constant(0, WORD, self.part // 8)] * (-len(bits) % 8)
        bytes_ = [_transpose_bits(bits[bit : bit + 8]) for bit in range(0, len(bits), 8)]
        for j, parts in enumerate(zip(*bytes_, strict=True)):
            shifted = (x.view(np.uint8).astype(dtype) << 8 * n for n, x in enumerate(parts))
            rows = self.code.ramp(at + j * self.width, self.part)
            leaves.store((tree, rows), functools.reduce(operator.or_, shifted))

    def _new_masks(self, count: int) -> Pointer:
        masks = self.memory.scratch((count, self.words), WORD).address()
        (masks + ALWAYS * self.words).store(~self.zero)
        (masks + NEVER * self.words).store(self.zero)
        return masks

    def _load(self, masks: Pointer, offset: Number) -> Reg:
        return (masks + offset).load(self.words)

    def _load_part(self, offsets: Pointer, at: Reg, place: int) -> Reg:
        return (self.masks.skip(at) + (offsets + place).load()).load(self.part // 8)

    def _each(self, table: Array) -> Iterator[tuple[Reg, Pointer]]:
        start = self.memory.table(table)
        return ((i, start + i) for i in self.code.range(len(table)))

    def _spans(
        self, bounds: Array, start: Number = 0, stop: Number | None = None
    ) -> Iterator[tuple[Reg, Reg, Reg]]:
        """A loop over runs, given where each begins and the last ends: its number and ends."""
        table = self.memory.table(bounds)
        for i in self.code.range(len(bounds) - 1 if stop is None else stop, start):
            yield i, (table + i).load(), (table + i + 1).load()


def _byte(place: int, x: Reg) -> Reg:
    return x >> 8 * place


def _transpose_bits(x: list[Reg]) -> list[Reg]:
    """In every byte at once: bit `j` of `x[i]` changes places with bit `i` of `x[j]`."""
    x = list(x)
    for shift, keep in logic.SWAPS:
        for i in (i for i in range(8) if not i & shift):
            x[i], x[i + shift] = logic.swapped(x[i], x[i + shift], shift, keep * 0x0101010101010101)
    return x


def _test_tables(splits: Splits, words: int) -> tuple[dict[int, Array], Array, Array, Array]:
    """The columns, by the bytes in a bin; the planes to invert; the gates; the sets' terms."""
    wires = packed(circuit.build, splits)
    n_bytes = (wires.n_bits + 7) // 8
    alike = {int(size): np.flatnonzero(n_bytes == size) for size in np.unique(n_bytes)}
    (base, a, b), terms = wires.gates * words, wires.terms * words
    return (
        {n: records(column=c, plane=wires.first_plane[c] * words) for n, c in alike.items()},
        records(plane=wires.inverted * words),
        records(base=base, a=a, b=b),
        records(a=terms[0], b=terms[1]),
    )


def _set_tables(splits: Splits, words: int, part: int) -> tuple[Array, Array]:
    """For each eight sets of a column: that and their first mask; and each bin's byte."""
    sets = packed(circuit.build, splits).sets
    column, n_bytes = splits.set_column[sets], np.diff(splits.first_byte)[sets]
    bit = runs(np.bincount(column))[1] % 8
    first, eight = np.flatnonzero(bit == 0), np.cumsum(bit == 0) - 1
    owner, byte = runs(n_bytes)
    n_parts = -(-8 * n_bytes.max() // part)
    members = np.zeros((len(first), n_parts * part // 8, 8), np.uint8)
    members[eight[owner], byte, bit[owner]] = splits.members[splits.first_byte[sets[owner]] + byte]
    bits = np.unpackbits(members[:, :, None], axis=2, bitorder="little")
    table = aligned((len(first), n_parts, part), np.uint8)
    table[:] = np.packbits(bits, axis=3, bitorder="little").reshape(table.shape)
    return records(column=column[first], plane=first * words), table


def _symmetric_table(splits: Splits, words: int) -> Array:
    """For each tree, the tests that are the bits of its leaf numbers."""
    split = splits.trees.split_per_bit()
    tests = np.where(split < 0, NEVER, packed(circuit.build, splits).test[split]) * words
    return records(**{f"bit{bit}": test for bit, test in enumerate(tests)})


def _padded_table(splits: Splits, words: int) -> Array:
    """For each tree, the test at each place of it, level by level. Below a leaf, any will do."""
    split = np.hstack(splits.trees.padded()[:-1])
    tests = np.where(split < 0, NEVER, packed(circuit.build, splits).test[split.clip(0)]) * words
    return tests.astype(narrowest(tests.max()))


def _tree_tables(splits: Splits, words: int, group: int) -> tuple[Array, Array, Array, Array]:
    """The splits, level by level in each group of trees, and where each group's begin.

    Then, for each tree, where to find `past(1)`, `past(2)` and so on, in whole eights, and where
    each tree's entries begin.
    """
    trees, test = splits.trees, packed(circuit.build, splits).test
    team = trees.tree.astype(np.int64) // group
    turn = np.argsort(team * trees.depth + trees.level, kind="stable")
    first_split = np.append(trees.first_split[:-1:group], len(turn))
    first_entry = offsets(-(-trees.n_splits // 8) * 8)
    entry = first_entry[trees.tree] - 1  # to which a split adds a leaf's number
    order = np.full(first_entry[-1] + 1, NEVER)
    order[(entry + trees.middle)[turn]] = 2 + np.arange(len(turn)) - first_split[team[turn]]
    first = np.where(trees.first == 0, ALWAYS, order[entry + trees.first])
    last = np.where(trees.last > trees.n_splits[trees.tree], NEVER, order[entry + trees.last])
    table = records(test=test[turn] * words, first=first[turn] * words, last=last[turn] * words)
    return table, first_split, (order * words).astype(narrowest(order.max() * words)), first_entry
