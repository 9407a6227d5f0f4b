"""A program as a `torch.fx` module, for the torch back ends and for export.

The graph calls nothing but torch, keeps its tables as buffers, and indexes only by `index_select`
and slices, which accelerators' compilers turn into one op each.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx

from ...ir.program import Array, Dim, Program, Value

Tensor = Any  # an `fx.Proxy`, which records in the graph whatever is done to it

#: The ops that need only their operands. Each of the others is a method of `Lowering`.
OPS: dict[str, Callable[..., Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "exp": torch.exp,
    "log": torch.log,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "merge": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "equal": torch.eq,
    "isnan": torch.isnan,
    "where": torch.where,
    "transpose": lambda x: x.permute(1, 0).contiguous(),
    "concat": lambda *parts: torch.cat(parts),
    "max": lambda x: x.amax(0),
}

#: Ops whose operands may change places, and which can leave their result in one of them.
IN_PLACE = {"and": "bitwise_and_", "or": "bitwise_or_", "xor": "bitwise_xor_", "add": "add_"}
IN_PLACE["merge"] = IN_PLACE["or"]


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def _is_run(index: Value) -> bool:
    """Whether these are consecutive constants, so that a slice can take them."""
    known = index.attrs.get("array")
    return known is not None and known.size > 0 and bool((np.diff(known.ravel()) == 1).all())


def _spare(program: Program) -> set[Value]:
    """The values that are read once, and share their memory with no other."""
    uses = Counter([*(x for op in program.ops for x in op.operands), *program.outputs.values()])
    spare: set[Value] = set()
    for op in (op for op in program.ops if uses[op] == 1):
        is_view = op.name == "reshape" or (op.name == "take" and _is_run(op.operands[1]))
        is_copy = op.name == "cast" and op.dtype != op.operands[0].dtype
        is_fresh = is_copy or op.name in (*IN_PLACE, "shift_left", "take")
        if op.operands[0] in spare if is_view else is_fresh:
            spare.add(op)
    return spare


class Lowering:
    """Builds a program's graph. If it `overwrites`, some ops work in place."""

    def __init__(
        self, program: Program, adds_in_order: bool = False, overwrites: bool = False
    ) -> None:
        self.adds_in_order, self.has_whole_bytes = adds_in_order, False
        self.spare = _spare(program) if overwrites else set()
        self.program, self.graph, self.tables = program, fx.Graph(), torch.nn.Module()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.known = {
            value: fx.Proxy(self.graph.placeholder(value.attrs["label"]), self.tracer)
            for value in program.inputs
        }
        self.X = self.known[program.inputs[0]]
        rows = program.rows or self.X.size(0)
        self.sizes = {Dim.ROWS: rows, Dim.PACKED: (rows + 7) // 8}

    def round_up_rows(self) -> None:
        """Work on at least two whole bytes of rows, so that the outputs get some spare rows.

        `torch.export` keeps the row count free only if it can prove that sizes fit and are not 1.
        It can with this, and it asks for no proof that indices are in range, as it does of slices.
        """
        width, self.has_whole_bytes = self.X.size(0) // 8 + 2, True
        self.sizes = {Dim.ROWS: 8 * width, Dim.PACKED: width}
        padded = torch.constant_pad_nd(self.X, [0, 0, 0, 16])
        self.known[self.program.inputs[0]] = padded.index_select(0, self.count_to(8 * width))

    def outputs(self) -> list[Tensor]:
        """Emit the program's ops."""
        for op in self.program.ops:
            self.known[op] = self.emit(op)
        return [self.read(value) for value in self.program.outputs.values()]

    def emit(self, op: Value) -> Tensor:
        spare = [x for x in op.operands if x in self.spare and x.type == op.type]
        if op.name in IN_PLACE and spare:
            (other,) = (x for x in op.operands if x is not spare[0])
            return getattr(self.read(spare[0]), IN_PLACE[op.name])(self.read(other))
        if op.name in OPS:
            return OPS[op.name](*map(self.read, op.operands))
        return getattr(self, f"_{op.name}")(op, *op.operands)

    def module(self, result: Any) -> Any:
        """The finished module, which returns `result`."""
        self.graph.output(self.tracer.create_arg(result))
        return fx.GraphModule(self.tables, self.graph, "TreeEnsemble")

    def read(self, value: Value) -> Tensor:
        """A constant becomes a buffer only once an op reads it."""
        if value not in self.known:
            self.known[value] = self.table(value.attrs["array"])
        return self.known[value]

    def table(self, array: Array) -> Tensor:
        name = f"table_{len(self.graph.nodes)}"
        self.tables.register_buffer(name, torch.tensor(array, device="cpu"))
        return fx.Proxy(self.graph.get_attr(name), self.tracer)

    def look_up(self, table: Tensor, index: Tensor, shape: tuple[int | Dim, ...]) -> Tensor:
        return table.index_select(0, index.flatten()).reshape(self._sized(shape))

    def count_to(self, stop: Any) -> Tensor:
        options = {"dtype": torch.int32, "device": self.X.device}
        return self.tracer.create_proxy("call_function", torch.arange, (stop,), options)

    def _sized(self, shape: tuple[int | Dim, ...]) -> list[Any]:
        return [self.sizes[d] if isinstance(d, Dim) else d for d in shape]

    def _cast(self, op: Value, x: Value) -> Tensor:
        return self.read(x).to(torch_dtype(op.dtype))

    def _reshape(self, op: Value, x: Value) -> Tensor:
        return self.read(x).reshape(self._sized(op.shape))

    def _quotient(self, op: Value, x: Value, divisor: Value) -> Tensor:
        known = divisor.attrs.get("array")
        if known is not None and not (known & (known - 1)).any():  # torch divides one at a time
            shift = self.table(np.log2(known).astype(op.dtype))
            return torch.bitwise_right_shift(self.read(x), shift)
        return torch.div(self.read(x), self.read(divisor), rounding_mode="trunc")

    def _sqrt(self, op: Value, operand: Value) -> Tensor:
        """torch's root can be out by its last bit. Tuckerman's test finds the nearest."""
        x, half = self.read(operand), np.finfo(op.dtype).nmant // 2 + 1
        # A power of two keeps the residue clear of underflow and overflow.
        scale = torch.where(x < 1, torch.full_like(x, 2.0 ** (4 * half)), torch.full_like(x, 0.25))
        x = x * scale * scale
        root = torch.sqrt(x)
        spread = root * (2.0**half + 1)
        high = spread - (spread - root)  # the first half of the digits, so that products are exact
        low = root - high
        residue = x - high * high - 2 * high * low - low * low
        step = float(np.finfo(op.dtype).eps)
        below, above = root * (1 - step / 2), root + root * (step / 2 * (1 + step))  # neighbours
        nearest = torch.where(residue <= root * (below - root), below, root)
        return torch.where(residue > root * (above - root), above, nearest) / scale

    def _take(self, op: Value, table: Value, index: Value) -> Tensor:
        if _is_run(index):
            start, size = int(index.attrs["array"].flat[0]), index.attrs["array"].size
            return self.read(table)[start : start + size].reshape(self._sized(op.shape))
        if index.name == "constant":  # flat already, since each op costs microseconds
            flat = self.table(index.attrs["array"].ravel())
            found = self.read(table).index_select(0, flat)
            return found if len(index.shape) == 1 else found.reshape(self._sized(op.shape))
        return self.look_up(self.read(table), self.read(index), op.shape)

    def _pick(self, op: Value, table: Value, index: Value) -> Tensor:
        return self.look_up(self.read(table).flatten(), self.read(index), op.shape)

    def _row_numbers(self, op: Value, like: Value) -> Tensor:
        return self.count_to(*self._sized(op.shape))

    def _matmul(self, op: Value, a: Value, b: Value) -> Tensor:
        """TF32 and its like round the factors to as few as 8 bits, so a table goes in two parts."""
        if a.name == "constant":
            high = (a.attrs["array"].view(np.int32) & ~0xFFFF).view(np.float32)
            if (high != a.attrs["array"]).any():
                parts = high, a.attrs["array"] - high
                return operator.add(*(self.table(part).bmm(self.read(b)) for part in parts))
        return self.read(a).bmm(self.read(b))

    def _sum(self, op: Value, x: Value) -> Tensor:
        if x.shape[0] == 1:
            return self.read(x).squeeze(0)
        if self.adds_in_order and op.dtype.kind == "f":
            # Pooling is a plain loop in the terms' own dtype. `cumsum` would add in float64 on the
            # CPU, and `index_add` in any order on a GPU. A stride of 1 keeps `torch.compile` from
            # making a long window into a reduction, which it may reorder.
            image = self.read(x).reshape([1, x.shape[0], 1, -1]).permute(0, 3, 1, 2)
            pooled = torch.nn.functional.avg_pool2d(image, [x.shape[0], 1], 1, divisor_override=1)
            return pooled.reshape(self._sized(op.shape))
        return self.read(x).sum(0, dtype=torch_dtype(op.dtype))  # or int32 would become int64

    def _parity(self, op: Value, x: Value) -> Tensor:
        """Torch has no such reduction, so XOR the two halves until one row is left."""
        rest, count, odd = self.read(x), x.type.sized(0)[0], []
        xor = (lambda a, b: a.bitwise_xor_(b)) if x in self.spare else torch.bitwise_xor
        while count > 1:
            if count % 2:
                odd.append(rest[count - 1])
            count //= 2
            rest = xor(rest[:count], rest[count : 2 * count])
        return functools.reduce(torch.bitwise_xor, odd, rest[0])

    def _pack(self, op: Value, x: Value) -> Tensor:
        """With W bytes, row r is bit `r // W` of byte `r % W`, so that no access is strided."""
        *leading, rows = self._sized(x.shape)
        width = self._sized(op.shape)[-1]
        bits = torch.constant_pad_nd(self.read(x).to(torch.uint8), [0, 8 * width - rows])
        bits = torch.bitwise_left_shift(bits.reshape([*leading, 8, width]), self._bit_numbers())
        return bits.sum(-2, dtype=torch.uint8)

    def _unpack(self, op: Value, x: Value, like: Value) -> Tensor:
        rows = torch.cat([self.read(x)[bit] for bit in range(8)], -1)
        return rows if self.has_whole_bytes else rows.narrow(-1, 0, self._sized(op.shape)[-1])

    def _bit_numbers(self) -> Tensor:
        return self.table(np.arange(8, dtype=np.uint8)[:, None])
