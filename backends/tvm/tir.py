"""A program's kernels as one TIR function, with vectors along each value's last axis.

Every op's result is held in a variable, so code grows with the number of ops, however often each
is used. Nothing here goes through TVM's simplifier, which treats floats as real numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ...ir.ops import REDUCTIONS
from ...ir.program import Value
from .layout import LOOPS, Layout, Place, Pool, held_as

Expr = Any
Index = Sequence[Expr]  # an int32 scalar or vector for each axis

BYTE_LANES, LANES = 64, 16
INT32 = np.dtype(np.int32)


def _lanes(x: Expr) -> int:
    return int(str(x.ty.dtype).partition("x")[2] or 1)


def _dtype(x: Expr) -> str:
    return str(x.ty.dtype).partition("x")[0]


def _spread(x: Expr, lanes: int) -> Expr:
    return x if _lanes(x) == lanes else tirx.Broadcast(x, lanes)


def _number(number: Any, like: Expr) -> Expr:
    return _spread(tirx.const(number, _dtype(like)), _lanes(like))


def _int(number: int) -> Expr:
    return tirx.const(int(number), "int32")


def _cast(x: Expr, dtype: Any) -> Expr:
    return tirx.Cast(f"{dtype}x{_lanes(x)}" if _lanes(x) > 1 else str(dtype), x)


def _ramp(start: Expr, lanes: int) -> Expr:
    return tirx.Ramp(start, _int(1), lanes) if lanes > 1 else start


def _offset(start: Expr, column: Expr) -> Expr:
    """Their sum. A ramp stays a ramp, since that is what makes a load contiguous."""
    if isinstance(column, tirx.Ramp) and _lanes(start) == 1:
        return _ramp(start + column.base, _lanes(column))
    return start + column


def _wrapping(node: Any) -> Callable[[Expr, Expr], Expr]:
    """TVM tells LLVM that no integer overflows, even an unsigned one, so use twice the bits.

    LLVM narrows the op again, without that promise.
    """

    def emit(a: Expr, b: Expr) -> Expr:
        if not _dtype(a).startswith("int"):
            return node(a, b)
        wide = f"int{2 * np.iinfo(_dtype(a)).bits}"
        return _cast(node(_cast(a, wide), _cast(b, wide)), _dtype(a))

    return emit


def _multiply(a: Expr, b: Expr) -> Expr:
    """The fence keeps LLVM from contracting a product and a sum into one rounding."""
    product = _wrapping(tirx.Mul)(a, b)
    if not _dtype(a).startswith("float"):
        return product
    return tirx.call_llvm_pure_intrin(product.ty, "llvm.arithmetic.fence", product)


def _clamped(index: Expr, size: int) -> Expr:
    """So that no program, however it was made, reads outside a table."""
    unsigned = _cast(index, "uint32")
    return _cast(tirx.Min(unsigned, _number(size - 1, unsigned)), "int32")


def _is_zero(x: Expr) -> Expr:
    return tirx.EQ(x, _number(0, x))


#: The elementwise ops. Results are then cast to the op's dtype, and bools to bytes.
OPS: dict[str, Callable[..., Expr]] = {
    "add": _wrapping(tirx.Add),
    "sub": _wrapping(tirx.Sub),
    "mul": _multiply,
    "div": tirx.Div,
    "quotient": lambda a, b: tirx.Div(a, tirx.Max(b, _number(1, b))),  # padding must not trap
    "exp": tirx.exp,
    "log": tirx.log,
    "sqrt": tirx.sqrt,
    "and": tirx.BitwiseAnd,
    "or": tirx.BitwiseOr,
    "merge": tirx.BitwiseOr,
    "xor": tirx.BitwiseXor,
    "shift_left": tirx.LShift,
    "shift_right": tirx.RShift,
    "greater": tirx.GT,
    "greater_equal": tirx.GE,
    "equal": tirx.EQ,
    "isnan": lambda x: tirx.Not(tirx.EQ(x, x)),  # TIR's NE is false for NaN
    "where": lambda condition, yes, no: tirx.Select(_is_zero(condition), no, yes),
    "cast": lambda x: x,
}
#: How each op in `LOOPS` joins its terms.
JOINS = {
    "sum": OPS["add"],
    "max": tirx.Max,
    "parity": tirx.BitwiseXor,
    "matmul": tirx.Add,
    "pack": tirx.BitwiseOr,
}


def lower(layout: Layout) -> tuple[Any, list[Pool]]:
    """The function, and the pools that are its arguments."""
    pools = {
        pool: tirx.decl_buffer(size, pool[1].name, f"{pool[0]}_{pool[1]}", layout=None)
        for pool, size in layout.sizes.items()
    }
    loops = [Kernel(layout, pools, ops).emit() for ops in layout.kernels.values()]
    function = tirx.PrimFunc(list(pools.values()), tirx.stmt_seq(*loops))
    return function.with_attr({"global_symbol": "main", "tirx.noalias": True}), list(pools)


class Kernel:
    """The loops that fill one buffer. All its fused ops are computed at the same index."""

    def __init__(self, layout: Layout, pools: dict[Pool, Any], ops: list[Value]) -> None:
        self.layout, self.pools = layout, pools
        *self.fused, self.root = ops
        self.shape = layout.shape(self.root) or (1,)
        # TVM gathers lane by lane, so wide vectors would only make such code longer.
        wide = self.root.name == "matmul" or all(
            op.dtype.itemsize == 1 and op.name not in ("take", "pick", "transpose") for op in ops
        )
        self.lanes = min(BYTE_LANES if wide else LANES, self.shape[-1])
        self.body: list[Any] = []
        self.known: dict[Value, Expr] = {}

    def emit(self) -> Any:
        *leading, width = self.shape
        extents = [*leading, -(-width // self.lanes)]
        *lines, step = counters = [tirx.Var(f"i{axis}", "int32") for axis in range(len(extents))]
        column = step * self.lanes
        if width % self.lanes:  # the last vector overlaps the one before
            column = tirx.Min(column, _int(width - self.lanes))
        index = [*lines, _ramp(column, self.lanes)]
        if self.root.name in LOOPS:
            result = self._reduce(index)
        else:
            result = self._run([*self.fused, self.root], index)
        place = self.layout.places[self.root]
        address = self._address(place, self.shape, index)
        self.body.append(tirx.BufferStore(self.pools[place.pool], result, [address]))
        loop = tirx.stmt_seq(*self.body)
        for counter, extent in zip(counters[::-1], extents[::-1], strict=True):
            loop = _loop(counter, extent, loop)
        return loop

    def _reduce(self, index: Index) -> Expr:
        """Join the root's terms, in order, in a register."""
        op, dtype, k = self.root, held_as(self.root), tirx.Var("k", "int32")
        start = 0 if op.name != "max" else -np.inf if dtype.kind == "f" else np.iinfo(dtype).min
        total = self._variable(_spread(tirx.const(start, dtype.name), self.lanes))
        before, self.body = self.body, []
        count, term = self._term(index, k)
        self.body.append(tirx.BufferStore(total.source, JOINS[op.name](total, term), total.indices))
        self.body = [*before, _loop(k, count, tirx.stmt_seq(*self.body))]
        return total

    def _term(self, index: Index, k: Expr) -> tuple[int, Expr]:
        """How many terms the root has, and term `k`."""
        op, x = self.root, self.root.operands[0]
        shape = self.layout.shape(x)
        if op.name in REDUCTIONS:
            return shape[0], self._run([*self.fused, x], [k, *index][: len(shape)])
        if op.name == "matmul":
            stack, i, j = index
            a, b = self._read(x, [stack, i, k]), self._read(op.operands[1], [stack, k, j])
            return shape[2], _multiply(a, b)
        # With W bytes, row r is bit r // W of byte r % W.
        row = _offset(k * self.shape[-1], index[-1])
        if shape[-1] % 8:
            row = tirx.Min(row, _number(shape[-1] - 1, row))
        bit = self._run([*self.fused, x], [*index[:-1], row])
        return 8, tirx.LShift(bit, _spread(_cast(k, "uint8"), self.lanes))

    def _run(self, ops: list[Value], index: Index) -> Expr:
        """The last of these values, after computing those that are not in memory."""
        for op in ops:
            if op not in self.known and (op is self.root or op not in self.layout.places):
                result = _cast(_spread(self._compute(op, index), self.lanes), held_as(op))
                self.known[op] = self._variable(result)
        return self._read(ops[-1], index)

    def _variable(self, x: Expr) -> Expr:
        """A local that LLVM keeps in a register. TVM analyses a `Bind`, and fails on vectors."""
        local = tirx.decl_buffer(self.lanes, _dtype(x), "local", layout=None)  # on the stack
        whole = [_ramp(_int(0), self.lanes)]
        self.body += [tirx.AllocBuffer(local), tirx.BufferStore(local, x, whole)]
        return tirx.BufferLoad(local, whole)

    def _compute(self, op: Value, index: Index) -> Expr:
        x = op.operands[0]
        if op.name == "cast" and op.dtype == bool:
            return tirx.Not(_is_zero(self._read(x, index)))
        if op.name in OPS:
            return OPS[op.name](*(self._read(each, index) for each in op.operands))
        if op.name == "transpose":
            return self._read(x, index[::-1])
        if op.name == "row_numbers":
            return index[-1]
        if op.name == "unpack":
            return self._unpack(x, index)
        if op.name == "pick":
            place = self.layout.places[x]
            size = len(place.starts) * place.width
            return self._load(place, [size], [_clamped(self._read(op.operands[1], index), size)])
        axes = len(op.operands[1].shape)  # take
        entry = _clamped(self._read(op.operands[1], index[:axes]), self.layout.shape(x)[0])
        return self._read(x, [entry, *index[axes:]][: len(x.shape)])

    def _unpack(self, x: Value, index: Index) -> Expr:
        row, width = index[-1], self.layout.shape(x)[-1]
        aligned = isinstance(row, tirx.Ramp) and math.gcd(width, self.shape[-1]) % self.lanes == 0
        row = row.base if aligned else row  # if so, all lanes read the same bit of adjacent bytes
        byte, bit = tirx.truncmod(row, width), tirx.truncdiv(row, width)
        return self._read(x, [bit, *index[:-1], _ramp(byte, self.lanes) if aligned else byte])

    def _read(self, x: Value, index: Index) -> Expr:
        """A vector of `x`, which is broadcast to the index."""
        if x in self.known:
            return self.known[x]
        if x.name == "constant" and x.attrs["array"].size == 1 and x.dtype.kind != "f":
            return _spread(tirx.const(int(x.attrs["array"].item()), held_as(x).name), self.lanes)
        shape = self.layout.shape(x)
        index = [i if n > 1 else _int(0) for n, i in zip(shape[::-1], index[::-1], strict=False)]
        return self._load(self.layout.places[x], shape or (1,), index[::-1] or [_int(0)])

    def _load(self, place: Place, shape: Sequence[int], index: Index) -> Expr:
        address = self._address(place, shape, index)
        return _spread(tirx.BufferLoad(self.pools[place.pool], [address]), self.lanes)

    def _address(self, place: Place, shape: Sequence[int], index: Index) -> Expr:
        line, column = _int(0), index[-1]
        for size, i in zip(shape[:-1], index, strict=False):
            line = line * size + i
        if place.stride == place.width:
            return _offset(line * shape[-1] + int(place.starts[0]), column)
        if shape[-1] != place.width:
            flat = line * shape[-1] + column
            line, column = tirx.truncdiv(flat, place.width), tirx.truncmod(flat, place.width)
        if place.stride is not None:
            return _offset(line * place.stride + int(place.starts[0]), column)
        entry = line + self.layout.line_tables[place]
        return _offset(tirx.BufferLoad(self.pools["tables", INT32], [entry]), column)


def _loop(counter: Expr, extent: int, body: Any) -> Any:
    return tirx.For(counter, _int(0), _int(extent), tirx.ForKind.SERIAL, body)
