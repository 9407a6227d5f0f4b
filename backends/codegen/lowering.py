"""The generic lowering: the loops that compute any program on one block of rows.

Most ops are never stored: `element` computes an item where it is needed, so that chains of them
fuse into one loop. What is stored is computed several rows at a time, as vectors.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ...ir.ops import ELEMENTWISE, REDUCTIONS
from ...ir.program import Program, Value
from . import arithmetic
from .builder import INDEX, Code, Reg, narrowest
from .memory import Buffer, Index, Memory, row_major
from .target import Target

INLINE = ELEMENTWISE | {"transpose", "reshape", "take", "pick", "row_numbers", "pack", "unpack"}
MAX_CHAIN = 64  # ops that are inlined one into the next; `element` recurses through them


class Readable(Protocol):
    def load(self, index: Index) -> Reg: ...


#: Emits the code of a composite op, and says where that leaves its result.
Kernel = Callable[["Lowering", Value], Buffer]


class Lowering:
    """Emits a program's ops. Kernels get their operands and their memory through it."""

    def __init__(self, code: Code, memory: Memory, target: Target, block: int) -> None:
        self.code, self.memory, self.target, self.block = code, memory, target, block
        self.stored: dict[Value, Readable] = {}
        self.real_rows = code.index(block)  # the block's others are padding, whose results are lost

    def emit(self, program: Program, kernels: Mapping[str, Kernel]) -> list[Buffer]:
        """Compute the outputs, row-major. The inputs must be in `stored` already."""
        reads = self.schedule(program)
        last_reader = {x: op for op, operands in reads.items() for x in operands}
        releases = {}
        for op, operands in reads.items():
            if op.name in kernels:
                self.stored[op] = kernels[op.name](self, op)
            else:
                self.stored[op] = self.store(op)
            releases[op] = self.memory.lease()
            for x in operands:
                if last_reader[x] is op and x not in program.outputs.values():
                    releases.pop(x)()
        return [self._plain(x) for x in program.outputs.values()]

    def schedule(self, program: Program) -> dict[Value, list[Value]]:
        """The ops whose results go to memory, in order, each with those of them that it reads."""
        return _stored_ops(program)

    def _plain(self, value: Value) -> Buffer:
        """The value, row-major and in its own dtype, as a kernel may not have left it."""
        stored, shape = self.stored.get(value), self.shape(value)
        if isinstance(stored, Buffer) and value.name in INLINE and _storage(value) == value.dtype:
            return stored
        return self.fill(self.memory.scratch(shape, value.dtype), value)

    def shape(self, value: Value) -> tuple[int, ...]:
        return value.type.sized(self.block)

    def buffer(self, value: Value) -> Buffer:
        """Where a constant or a kernel's operand lies. Its dtype there may be a narrower one."""
        if value.name == "constant":
            array = value.attrs["array"]
            return Buffer(lambda: self.memory.table(array), row_major(array.shape))
        stored = self.stored[value]
        assert isinstance(stored, Buffer)
        return stored

    def element(self, value: Value, index: Index) -> Reg:
        """The value at an index, or at a vector of them. The index broadcasts as in numpy."""
        shape = self.shape(value)
        index = index[len(index) - len(shape) :]
        index = tuple(
            self.code.index(0) if n == 1 else i for i, n in zip(index, shape, strict=True)
        )
        if value in self.stored:
            return self.stored[value].load(index).astype(value.dtype)
        if value.name == "constant":
            array = value.attrs["array"]
            if array.size == 1:
                return self.code.constant(array.item(), value.dtype)
            return self.buffer(value).load(index)
        if value.name == "quotient" and (shift := _power_of_two(value.operands[1])) is not None:
            return self.element(value.operands[0], index) >> shift
        if value.name in ELEMENTWISE:
            known = {x: self.element(x, index) for x in dict.fromkeys(value.operands)}
            return arithmetic.OPS[value.name](*(known[x] for x in value.operands), **value.attrs)
        return getattr(self, f"_{value.name}")(value, index, *value.operands)

    def store(self, op: Value) -> Buffer:
        buffer = self.memory.scratch(self.shape(op), _storage(op))
        if op.name != "concat":
            return self.fill(buffer, op)
        first = 0
        for part in op.operands:
            self.fill(buffer.from_row(first), part)
            first += self.shape(part)[0]
        return buffer

    def fill(self, buffer: Buffer, value: Value, shape: Sequence[int] = ()) -> Buffer:
        """Copy a value into a buffer, broadcast to `shape` if that is given."""
        lanes = 32 if value.name == "matmul" else 8  # more sums at once hide their latency
        for index in self.loops(shape or self.shape(value), lanes):
            buffer.store(index, self.element(value, index))
        return buffer

    def loops(self, shape: Sequence[int], lanes: int, axis: int | None = None) -> Iterator[Index]:
        """Loops over a shape. The last axis that can be cut into vectors is."""
        if axis is None:
            axis = max((i for i, size in enumerate(shape) if size % 8 == 0), default=-1)
        if not shape:
            yield ()
            return
        step = math.gcd(lanes, shape[0]) if axis == 0 else 1
        for i in self.code.range(shape[0], step=step):
            for rest in self.loops(shape[1:], lanes, axis - 1):
                yield (self.code.ramp(i, step), *rest)

    def _transpose(self, op: Value, index: Index, x: Value) -> Reg:
        return self.element(x, index[::-1])

    def _reshape(self, op: Value, index: Index, x: Value) -> Reg:
        new = self.shape(op)[:-1]
        terms = zip(index[:-1], row_major(new), new, strict=True)
        flat = [i * stride if stride > 1 else i for i, stride, size in terms if size > 1]
        position = functools.reduce(operator.add, flat or [self.code.index(0)])
        return self.element(x, (*_unravel(position, self.shape(x)[:-1]), index[-1]))

    def _take(self, op: Value, index: Index, table: Value, at: Value) -> Reg:
        rank = len(at.shape)
        row = _clamped(self.element(at, index[:rank]), self.shape(table)[0])
        return self.element(table, (row, *index[rank:]))

    def _pick(self, op: Value, index: Index, table: Value, at: Value) -> Reg:
        size = math.prod(self.shape(table))
        position, stored = _clamped(self.element(at, index), size), self.stored.get(table)
        if type(stored) is Buffer and stored.strides == row_major(self.shape(table)):
            return Buffer(stored.address, (1,)).load((position,)).astype(op.dtype)
        return self.element(table, _unravel(position, self.shape(table)))

    def _row_numbers(self, op: Value, index: Index, like: Value) -> Reg:
        return index[0].astype(op.dtype)

    def _pack(self, op: Value, index: Index, x: Value) -> Reg:
        rows = [(index[-1] * 8 + bit).min(self.block - 1) for bit in range(8)]
        bits = [self.element(x, (*index[:-1], row)).astype(np.uint8) for row in rows]
        return functools.reduce(operator.or_, (bit << place for place, bit in enumerate(bits)))

    def _unpack(self, op: Value, index: Index, x: Value, like: Value) -> Reg:
        return self.element(x, (index[-1] & 7, *index[:-1], index[-1] >> 3))

    def _sum(self, op: Value, index: Index, x: Value) -> Reg:
        return self._fold(op, index, x, -0.0, lambda k, s: s + self.element(x, (k, *index)))

    def _max(self, op: Value, index: Index, x: Value) -> Reg:
        lowest = -np.inf if op.dtype.kind == "f" else np.iinfo(op.dtype).min
        return self._fold(op, index, x, lowest, lambda k, s: s.max(self.element(x, (k, *index))))

    def _parity(self, op: Value, index: Index, x: Value) -> Reg:
        return self._fold(op, index, x, 0, lambda k, s: s ^ self.element(x, (k, *index)))

    def _matmul(self, op: Value, index: Index, a: Value, b: Value) -> Reg:
        stack, i, j = index

        def step(k: Reg, total: Reg) -> Reg:
            return total + self.element(a, (stack, i, k)) * self.element(b, (stack, k, j))

        return self._fold(op, index, a, 0, step, axis=2)

    def _fold(
        self,
        op: Value,
        index: Index,
        x: Value,
        start: float,
        step: Callable[[Reg, Reg], Reg],
        axis: int = 0,
    ) -> Reg:
        """Reduce along an axis of `x`, in order."""
        lanes = max((i.lanes for i in index), default=1)
        result = self.code.variable(self.code.constant(start, op.dtype, lanes))
        for k in self.code.range(self.shape(x)[axis]):
            result.now = step(k, result.now)
        return self.code.finish(result)


def _storage(op: Value) -> np.dtype[Any]:
    """Integers that come out of a table of small ones are stored small."""
    if op.name == "take" and op.dtype == np.int32 and op.operands[0].name == "constant":
        table = op.operands[0].attrs["array"]
        return narrowest(table.max()) if table.min() >= 0 else op.dtype
    return op.dtype


def _power_of_two(x: Value) -> int | None:
    """Which one it is, if it is one. Vectors are divided a lane at a time."""
    number = x.attrs["array"].item() if x.name == "constant" and x.attrs["array"].size == 1 else 0
    return number.bit_length() - 1 if number > 0 and not number & (number - 1) else None


def _clamped(position: Reg, size: int) -> Reg:
    """So that no program, however it was made, reads outside a table."""
    return position.astype(np.uint32).min(min(size, 2**31) - 1).astype(INDEX)


def _unravel(position: Reg, shape: Sequence[int]) -> Index:
    if sum(size > 1 for size in shape) <= 1:
        return (position,) * len(shape)  # `element` reads an axis of size 1 at 0
    return tuple(position // s % size for s, size in zip(row_major(shape), shape, strict=True))


def _stored_ops(program: Program) -> dict[Value, list[Value]]:
    ops = program.ops
    stage = {op: number for number, group in enumerate(program.stages) for op in group}
    uses = Counter([*(x for op in ops for x in set(op.operands)), *program.outputs.values()])
    stored = {op for op in ops if op.name not in INLINE or uses[op] > 1}
    chain = dict.fromkeys(ops, 1)
    for op in ops:
        for x in (x for x in op.operands if x.operands):
            # `x` is inlined only where it is computed just once, and in its own stage.
            repeated = x.shape != op.shape and op.name in ELEMENTWISE
            simple = op.name in {*ELEMENTWISE, *REDUCTIONS, "transpose", "reshape", "concat"}
            is_index = op.name in ("take", "pick") and x is op.operands[1] and x.shape == op.shape
            fuses = (simple or is_index) and not repeated and stage[x] == stage[op]
            if not fuses or chain[x] >= MAX_CHAIN:
                stored.add(x)
            if x not in stored:
                chain[op] = max(chain[op], chain[x] + 1)

    views = set(program.inputs)  # read in place, however often
    reads: dict[Value, list[Value]] = {}
    for op in ops:
        if op.name in ("transpose", "cast") and op.operands[0] in views:
            views.add(op)
            stored.discard(op)
        found = (y for x in op.operands for y in ([x] if x in stored else reads.get(x, [])))
        reads[op] = list(dict.fromkeys(found))
    return {op: reads[op] for op in ops if op in stored or op in program.outputs.values()}
