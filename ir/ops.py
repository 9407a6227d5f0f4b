"""The primitive ops: each one's type rule, and the functions that build them.

The numpy back end defines what they compute. Between a program's inputs and outputs, rows are
the last axis, so reductions and look-ups work along the first. Nothing is cast implicitly.
Arithmetic, comparisons and bit operations are Python's operators on `Value`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .errors import ProgramError
from .program import RULES, Array, Dim, Operand, Shape, Type, Value, constant, make

Rule = TypeVar("Rule", bound=Callable[..., Type])

NUMBERS = ("int32", "int64", "float32", "float64")
FLOATS = ("float32", "float64")
BITS = ("bool", "uint8", "int32", "int64")

#: name: (the dtypes that it takes, whether it gives bool rather than its operands' dtype)
ARITHMETIC = {
    "add": (NUMBERS, False),  # integers wrap around
    "sub": (NUMBERS, False),
    "mul": (NUMBERS, False),
    "div": (FLOATS, False),
    "quotient": (("int32", "int64"), False),  # of a non-negative by a positive integer
    "exp": (FLOATS, False),
    "log": (FLOATS, False),
    "sqrt": (FLOATS, False),
    "and": (BITS, False),
    "or": (BITS, False),
    "xor": (BITS, False),
    "merge": (("uint8",), False),
    "shift_left": (("uint8",), False),  # by 0 to 7
    "shift_right": (("uint8",), False),
    "greater": (("uint8", *NUMBERS), True),
    "greater_equal": (("uint8", *NUMBERS), True),
    "equal": (("uint8", *NUMBERS), True),
    "isnan": (FLOATS, True),
}
UNARY = ("exp", "log", "sqrt", "isnan")  # the others take two operands
ELEMENTWISE = frozenset({*ARITHMETIC, "where", "cast"})
REDUCTIONS = {"sum": NUMBERS, "max": NUMBERS, "parity": ("uint8",)}
MARKS = frozenset({"end_level", "end_stage", "named"})


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register a function as the type rule of the named ops."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise ProgramError(complaint)


def _shared_dtype(types: Sequence[Type], allowed: Sequence[str] | None = None) -> np.dtype[Any]:
    dtype = types[0].dtype
    expect(all(t.dtype == dtype for t in types), "the operands differ in dtype")
    if allowed is not None and dtype not in allowed:  # numpy is slow to name a dtype
        raise ProgramError(f"it is not defined on {dtype}")
    return dtype


def _broadcast(*types: Type) -> Shape:
    shape: list[int | Dim] = []
    for axis in range(-max(len(t.shape) for t in types), 0):
        sizes = {t.shape[axis] for t in types if len(t.shape) >= -axis} - {1}
        expect(len(sizes) <= 1, "the shapes do not broadcast")
        shape.append(sizes.pop() if sizes else 1)
    return tuple(shape)


def _leading(x: Type) -> int:
    if not x.shape or isinstance(x.shape[0], Dim):
        raise ProgramError("the first axis must have a fixed size")
    return x.shape[0]


def _arithmetic_rule(name: str) -> Callable[..., Type]:
    (allowed, gives_bool), count = ARITHMETIC[name], 1 if name in UNARY else 2

    def infer(*types: Type) -> Type:
        expect(len(types) == count, f"it takes {count} operands")
        dtype = _shared_dtype(types, allowed)
        return Type(bool if gives_bool else dtype, _broadcast(*types))

    return infer


def _reduction_rule(allowed: Sequence[str]) -> Callable[..., Type]:
    def infer(x: Type) -> Type:
        expect(_leading(x) > 0, "there is nothing to reduce")
        return Type(_shared_dtype([x], allowed), x.shape[1:])

    return infer


RULES.update({name: _arithmetic_rule(name) for name in ARITHMETIC})
RULES.update({name: _reduction_rule(allowed) for name, allowed in REDUCTIONS.items()})


@rule("input")
def _input(*, label: str, type: Type) -> Type:
    return type


@rule("constant")
def _constant(*, array: Array) -> Type:
    return Type(array.dtype, array.shape)


@rule("end_level", "end_stage")
def _mark(x: Type) -> Type:
    return x


@rule("named")
def _named(x: Type, *, names: tuple[str, ...]) -> Type:
    expect(x.shape[:-1] == (len(names),), "there must be a name for each item")
    expect(all(isinstance(name, str) for name in names), "names must be text")
    return x


@rule("where")
def _where(condition: Type, yes: Type, no: Type) -> Type:
    expect(condition.dtype == bool, "the condition must be bool")
    return Type(_shared_dtype([yes, no], NUMBERS), _broadcast(condition, yes, no))


@rule("cast")
def _cast(x: Type, *, dtype: np.dtype[Any]) -> Type:
    return Type(dtype, x.shape)


@rule("transpose")
def _transpose(x: Type) -> Type:
    expect(len(x.shape) == 2, "it takes a matrix")
    return Type(x.dtype, x.shape[::-1])


@rule("reshape")
def _reshape(x: Type, *, leading: tuple[int, ...]) -> Type:
    fixed = [d for d in x.shape[:-1] if isinstance(d, int)]
    expect(len(fixed) == len(x.shape) - 1, "only the last axis may follow the rows")
    expect(math.prod(fixed) == math.prod(leading), f"the size does not fit {leading}")
    return Type(x.dtype, (*leading, x.shape[-1]))


@rule("concat")
def _concat(*parts: Type) -> Type:
    expect(len({part.shape[1:] for part in parts}) == 1, "the shapes differ after the first axis")
    return Type(_shared_dtype(parts), (sum(map(_leading, parts)), *parts[0].shape[1:]))


@rule("take")
def _take(table: Type, index: Type) -> Type:
    expect(index.dtype == np.int32, "the index must be int32")
    expect(_leading(table) > 0, "the table is empty")
    return Type(table.dtype, index.shape + table.shape[1:])


@rule("pick")
def _pick(table: Type, index: Type) -> Type:
    expect(index.dtype == np.int32, "the index must be int32")
    expect(0 not in table.shape, "the table is empty")
    return Type(table.dtype, index.shape)


@rule("row_numbers")
def _row_numbers(like: Type) -> Type:
    expect(like.shape, "a scalar has no rows")
    return Type(np.int32, like.shape[-1:])


@rule("matmul")
def _matmul(a: Type, b: Type) -> Type:
    expect(len(a.shape) == len(b.shape) == 3, "it takes two stacks of matrices")
    expect(a.shape[::2] == b.shape[:2], "the shapes do not match")
    return Type(_shared_dtype([a, b], ["float32"]), (*a.shape[:2], b.shape[2]))


@rule("pack")
def _pack(x: Type) -> Type:
    expect(x.dtype == bool and x.shape[-1] is not Dim.PACKED, "it takes a bool per row")
    return Type(np.uint8, (*x.shape[:-1], _packed(x.shape[-1])))


@rule("unpack")
def _unpack(x: Type, like: Type) -> Type:
    expect(x.dtype == np.uint8 and x.shape[-1] == _packed(like.shape[-1]), "it takes packed rows")
    expect(len(x.shape) > 1 and x.shape[0] == 8, "it takes a byte for each bit")
    return Type(np.uint8, (*x.shape[1:-1], like.shape[-1]))


def _packed(rows: int | Dim) -> int | Dim:
    return Dim.PACKED if isinstance(rows, Dim) else -(-rows // 8)


def placeholder(label: str, dtype: DTypeLike, shape: Shape) -> Value:
    """An input of a program."""
    return make("input", label=label, type=Type(dtype, shape))


def per_item(data: Any, dtype: DTypeLike | None = None) -> Value:
    """A constant with an added last axis of 1, which broadcasts along the rows."""
    return constant(np.asarray(data, dtype)[..., None])


def exp(x: Value) -> Value:
    return make("exp", x)


def log(x: Value) -> Value:
    return make("log", x)


def sqrt(x: Value) -> Value:
    return make("sqrt", x)


def isnan(x: Value) -> Value:
    return make("isnan", x)


def equal(x: Value, other: Operand) -> Value:
    return make("equal", x, x.like(other))


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    """Choose elementwise. A plain number or array takes the dtype of the other choice."""
    model = yes if isinstance(yes, Value) else no if isinstance(no, Value) else constant(yes)
    return make("where", condition, model.like(yes), model.like(no))


def cast(x: Value, dtype: DTypeLike) -> Value:
    """Convert as numpy does. A float that becomes an integer must be in that integer's range."""
    return x if x.dtype == dtype else make("cast", x, dtype=np.dtype(dtype))


def transpose(x: Value) -> Value:
    return make("transpose", x)


def reshape(x: Value, *leading: int) -> Value:
    """Regroup the axes before the last, which stays as it is."""
    return x if x.shape[:-1] == leading else make("reshape", x, leading=tuple(map(int, leading)))


def concat(*parts: Value) -> Value:
    """Join along the first axis."""
    return parts[0] if len(parts) == 1 else make("concat", *parts)


def take(table: Operand, index: Operand) -> Value:
    """`table[index]`, along the first axis. Indices must be in range."""
    table = table if isinstance(table, Value) else constant(table)
    return make("take", table, index if isinstance(index, Value) else constant(index, np.int32))


def pick(table: Value, index: Value) -> Value:
    """`table.flat[index]`. Unlike `take`, it can read from a table that has a row axis first."""
    return make("pick", table, index)


def row_numbers(like: Value) -> Value:
    """0, 1, 2 and so on, for each row of `like`, whose contents are not read."""
    return make("row_numbers", like)


def matmul(a: Value, b: Value) -> Value:
    """(stack, i, k) times (stack, k, j)."""
    return make("matmul", a, b)


def total(x: Value) -> Value:
    """The sum along the first axis. For the order of its terms, see `Backend.adds_in_order`."""
    return make("sum", x)


def largest(x: Value) -> Value:
    """The maximum along the first axis. Where there is a NaN, the result is unspecified."""
    return make("max", x)


def parity(x: Value) -> Value:
    """XOR along the first axis."""
    return make("parity", x)


def merge(a: Value, b: Value) -> Value:
    """OR, of masks that have no row in common. So a back end may add them."""
    return make("merge", a, b)


def pack(x: Value) -> Value:
    """Store one bit per row. Which bit is the back end's affair: only use bitwise ops on it."""
    return make("pack", x)


def unpack(x: Value, like: Value) -> Value:
    """(8, ..., n/8) to (..., n). A row that `pack` puts in bit `j` gets its byte of `x[j]`."""
    return make("unpack", x, like)


def for_each_row(x: Value, like: Value) -> Value:
    """Repeat a column (k, 1) for each row of `like`."""
    return pick(x, per_item(np.arange(_leading(x.type)), np.int32) + row_numbers(like) * 0)


def end_level(x: Value) -> Value:
    """Mark that a tree level ends with `x`. `passes.group_stages` turns marks into stages."""
    return make("end_level", x)


def end_stage(x: Value) -> Value:
    """Mark that a stage must end with `x`."""
    return make("end_stage", x)


def named(x: Value, names: Sequence[str]) -> Value:
    """Mark the items of `x` that are features made from several columns. The others have ""."""
    return make("named", x, names=tuple(names)) if any(names) else x
