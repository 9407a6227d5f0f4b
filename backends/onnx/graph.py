"""A program as an ONNX model, in standard ops that ONNX Runtime has kernels for.

Its bit operations take one item at a time, so masks are held in 64-bit words.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from ...ir.errors import OptionError
from ...ir.masks import in_each_byte, kept_by
from ...ir.program import Dim, Program, Shape, Value
from ...ir.units import format_bytes
from . import trees

OPSET, IR_VERSION = 18, 8  # the first with bitwise ops
MAX_BYTES = 2**31 - 2**24  # of tables: protobuf's limit, less room for the nodes


class Graph:
    """A program's nodes, to which more can be added. Tensors are known by their names."""

    def __init__(self, program: Program, adds_in_order: bool = False) -> None:
        self.adds_in_order = adds_in_order
        self.nodes: list[Any] = []
        self.tables: list[Any] = []
        self.outputs: list[Any] = []
        self.names = {x: x.attrs["label"] for x in program.inputs}
        self.inputs = [_describe(name, x.dtype, x.shape) for x, name in self.names.items()]
        _check_size(program)
        self.names |= {x: self.constant(x.attrs["array"]) for x in program.constants}
        rows = self.add("Shape", self.names[program.inputs[0]], end=1)
        packed = self.add("Div", self.add("Add", rows, self.ints(63)), self.ints(64))
        self.sizes, masks = {Dim.ROWS: rows, Dim.PACKED: packed}, program.masks
        for op in program.ops:
            emit = ON_MASKS.get(op.name, OPS[op.name]) if op in masks else OPS[op.name]
            self.names[op] = emit(self, op, *(self.names[x] for x in op.operands))

    def add(self, kind: str, *operands: str, **attrs: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"  # ONNX Runtime before 1.22 confuses nameless nodes
        self.nodes.append(helper.make_node(kind, operands, [name], name, **attrs))
        return name

    def constant(self, data: ArrayLike) -> str:
        self.tables.append(numpy_helper.from_array(np.asarray(data), f"table_{len(self.tables)}"))
        return str(self.tables[-1].name)

    def ints(self, *numbers: int) -> str:
        return self.constant(np.array(numbers, np.int64))

    def shape(self, dims: Iterable[int | Dim]) -> str:
        parts = [self.sizes[d] if isinstance(d, Dim) else self.ints(d) for d in dims]
        return self.add("Concat", *parts, axis=0) if parts else self.ints()

    def reshape(self, x: str, *dims: int | Dim) -> str:
        return self.add("Reshape", x, self.shape(dims), allowzero=1)

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def output(self, name: str, x: str, dtype: np.dtype[Any], shape: Shape) -> None:
        self.nodes.append(helper.make_node("Identity", [x], [name], name))
        self.outputs.append(_describe(name, dtype, shape))

    def model(self) -> Any:
        read = {name for node in self.nodes for name in node.input}
        tables = [table for table in self.tables if table.name in read]
        graph = helper.make_graph(self.nodes, "treefold", self.inputs, self.outputs, tables)
        opsets, version = [helper.make_opsetid("", OPSET)], IR_VERSION
        if any(node.domain == trees.DOMAIN for node in self.nodes):
            opsets.append(helper.make_opsetid(trees.DOMAIN, trees.OPSET))
            version = trees.IR_VERSION
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="treefold"
        )


def _describe(name: str, dtype: np.dtype[Any], shape: Shape) -> Any:
    dims = [d.name.lower() if isinstance(d, Dim) else d for d in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), dims)


def _check_size(program: Program) -> None:
    size = sum(x.attrs["array"].nbytes for x in program.constants)
    if size > MAX_BYTES:
        raise OptionError(
            f"This model has {format_bytes(size)} of tables, and an ONNX model holds at most 2 GB. "
            "Use strategy='tree_traversal', whose tables are the smallest, or another back end."
        )


def _plain(kind: str, **attrs: Any) -> Callable[..., str]:
    return lambda graph, op, *operands: graph.add(kind, *operands, **attrs)


def _logic(kind: str) -> Callable[..., str]:
    return lambda graph, op, a, b: graph.add(kind if op.dtype == bool else f"Bitwise{kind}", a, b)


def _comparison(kind: str) -> Callable[..., str]:
    def emit(graph: Graph, op: Value, a: str, b: str) -> str:
        if op.operands[0].dtype == np.uint8:  # only recent runtimes compare bytes
            a, b = graph.cast(a, np.int32), graph.cast(b, np.int32)
        return graph.add(kind, a, b)

    return emit


def _take(graph: Graph, op: Value, table: str, index: str) -> str:
    if len(op.operands[0].shape) == 1:
        return _pick(graph, op, table, index)
    return graph.add("Gather", table, index)


def _pick(graph: Graph, op: Value, table: str, index: str) -> str:
    """`Gather` would copy each element by a call of its own; `GatherElements` is a plain loop."""
    flat = graph.add("GatherElements", graph.reshape(table, -1), graph.reshape(index, -1))
    return graph.reshape(flat, *op.shape)


def _row_numbers(graph: Graph, op: Value, like: str) -> str:
    count = graph.cast(graph.reshape(graph.shape(op.shape)), np.int32)
    return graph.add("Range", graph.constant(np.int32(0)), count, graph.constant(np.int32(1)))


def _by_halves(graph: Graph, kind: str, x: str, axis: int, size: int) -> str:
    """Reduce an axis with a binary op, by joining its halves until one entry is left."""

    def part(start: int, stop: int) -> str:
        return graph.add("Slice", x, graph.ints(start), graph.ints(stop), graph.ints(axis))

    odd = []
    while size > 1:
        if size % 2:
            odd.append(part(size - 1, size))
        size //= 2
        x = graph.add(kind, part(0, size), part(size, 2 * size))
    for each in odd:
        x = graph.add(kind, x, each)
    return graph.add("Squeeze", x, graph.ints(axis))


def _parity(graph: Graph, op: Value, x: str) -> str:
    return _by_halves(graph, "BitwiseXor", x, 0, op.operands[0].type.sized(0)[0])


def _sum(graph: Graph, op: Value, x: str) -> str:
    if op.dtype.kind == "f" and graph.adds_in_order:
        sums = graph.add("CumSum", x, graph.constant(np.int64(0)))
        return graph.add("Gather", sums, graph.constant(np.int64(-1)))
    if op.dtype.kind == "f":
        return graph.add("ReduceSum", x, graph.ints(0), keepdims=0)
    # ONNX Runtime's `ReduceSum` rounds large integers, and saturates where they should wrap.
    return _by_halves(graph, "Add", x, 0, op.operands[0].type.sized(0)[0])


def _pack(graph: Graph, op: Value, x: str) -> str:
    """With W words, row r is in word r % W: in bit r // W // 8 of its byte r // W % 8."""
    leading, width = op.shape[:-1], graph.sizes[Dim.PACKED]
    room = graph.add("Mul", width, graph.ints(64))
    spare = graph.add("Sub", room, graph.sizes[Dim.ROWS])
    pads = graph.add("Concat", graph.ints(*[0] * (2 * len(leading) + 1)), spare, axis=0)
    x = graph.add("Pad", graph.cast(graph.cast(x, np.uint8), np.float32), pads)
    bit, byte = np.divmod(np.arange(64), 8)
    worth = (np.arange(8)[:, None] == byte) * np.float32(2) ** bit
    x = graph.reshape(x, *leading, 64, Dim.PACKED)
    x = graph.cast(graph.add("MatMul", graph.constant(worth.astype(np.float32)), x), np.uint64)
    x = graph.add("BitShift", x, _byte_shifts(graph), direction="LEFT")
    return _by_halves(graph, "Add", graph.cast(x, np.int64), -2, 8)


def _unpack(graph: Graph, op: Value, x: str, like: str) -> str:
    x = graph.cast(x, np.uint64)  # only unsigned numbers can be shifted, and only signed ones added
    words = (graph.add("Gather", x, graph.constant(np.int64(bit))) for bit in range(8))
    parts, shifts = [], _byte_shifts(graph)
    for each in words:
        each = graph.add("Unsqueeze", each, graph.ints(-2))
        parts.append(graph.cast(graph.add("BitShift", each, shifts, direction="RIGHT"), np.uint8))
    room = graph.add("Mul", graph.sizes[Dim.PACKED], graph.ints(64))
    shape = graph.add("Concat", graph.shape(op.shape[:-1]), room, axis=0)
    x = graph.add("Reshape", graph.add("Concat", *parts, axis=-2), shape, allowzero=1)
    return graph.add("Slice", x, graph.ints(0), graph.sizes[Dim.ROWS], graph.ints(-1))


def _byte_shifts(graph: Graph) -> str:
    return graph.constant(np.arange(0, 64, 8, dtype=np.uint64)[:, None])


def _on_words(graph: Graph, op: Value, a: str, b: str) -> str:
    """Logic on masks. A number is spread over the word, and no bit is shifted out of its byte."""
    number = int(op.operands[1].attrs["array"]) if op.operands[1].name == "constant" else None
    kind = f"Bitwise{op.name.title()}"
    if number is not None and op.name.startswith("shift"):
        side = op.name.removeprefix("shift_").upper()
        a = graph.add(
            "BitShift", graph.cast(a, np.uint64), graph.constant(np.uint64(number)), direction=side
        )
        a = graph.cast(a, np.int64)
        kind, number = "BitwiseAnd", kept_by(op.name, number)
    return graph.add(
        kind, a, b if number is None else graph.constant(np.int64(in_each_byte(number)))
    )


def _tree_operator(graph: Graph, op: Value, features: str) -> str:
    rows = graph.add("Transpose", features, perm=[1, 0])
    attributes = trees.attributes(op.attrs["forest"], op.dtype)
    scores = graph.add("TreeEnsemble", rows, domain=trees.DOMAIN, **attributes)
    return graph.add("Transpose", scores, perm=[1, 0])


#: For each op, a function from the graph, the op and its operands' names to its result's name.
OPS: dict[str, Callable[..., str]] = {
    "add": _plain("Add"),
    "sub": _plain("Sub"),
    "mul": _plain("Mul"),
    "div": _plain("Div"),
    "quotient": _plain("Div"),
    "exp": _plain("Exp"),
    "log": _plain("Log"),
    "sqrt": _plain("Sqrt"),
    "and": _logic("And"),
    "or": _logic("Or"),
    "merge": _plain("BitwiseOr"),
    "xor": _logic("Xor"),
    "shift_left": _plain("BitShift", direction="LEFT"),
    "shift_right": _plain("BitShift", direction="RIGHT"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "equal": _comparison("Equal"),
    "isnan": _plain("IsNaN"),
    "where": _plain("Where"),
    "cast": lambda graph, op, x: graph.cast(x, op.dtype),
    "transpose": _plain("Transpose", perm=[1, 0]),
    "reshape": lambda graph, op, x: graph.reshape(x, *op.shape),
    "concat": _plain("Concat", axis=0),
    "take": _take,
    "pick": _pick,
    "row_numbers": _row_numbers,
    "matmul": _plain("MatMul"),
    "sum": _sum,
    "max": lambda graph, op, x: graph.add("ReduceMax", x, graph.ints(0), keepdims=0),
    "parity": _parity,
    "pack": _pack,
    "unpack": _unpack,
    "tree_operator": _tree_operator,
}
#: Those that differ where the result is a mask.
ON_MASKS: dict[str, Callable[..., str]] = {
    "merge": _plain("Add"),  # which takes a vector at a time
    "reshape": lambda graph, op, x: graph.reshape(x, *op.shape[:-1], Dim.PACKED),
}
ON_MASKS |= dict.fromkeys(["and", "or", "xor", "shift_left", "shift_right"], _on_words)
