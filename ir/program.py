"""The program: a typed, immutable graph of values, in the order in which they are computed."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .errors import ProgramError
from .units import format_bytes

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]

DTYPES = tuple(map(np.dtype, ["bool", "int8", "uint8", "int32", "int64", "float32", "float64"]))


class Dim(enum.Enum):
    """A dimension that follows the row count."""

    ROWS = "n"
    PACKED = "n/8"  # bytes that hold a bit per row; a back end may use more than it needs

    def __str__(self) -> str:
        return self.value


Shape = tuple[int | Dim, ...]


@dataclass(frozen=True, init=False)
class Type:
    """A dtype and a shape, of which at most one dimension follows the row count."""

    dtype: np.dtype[Any]
    shape: Shape

    def __init__(self, dtype: DTypeLike, shape: Iterable[int | Dim]) -> None:
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "shape", tuple(d if isinstance(d, Dim) else int(d) for d in shape))
        if self.dtype not in DTYPES:
            raise ProgramError(f"{self.dtype} is not a portable dtype")
        if any(not isinstance(size, Dim) and size < 0 for size in self.shape):
            raise ProgramError(f"{self} has a negative dimension")
        if sum(isinstance(d, Dim) for d in self.shape) > 1:
            raise ProgramError(f"{self} has two row dimensions")

    def sized(self, rows: int) -> tuple[int, ...]:
        """The shape when the program runs on this many rows."""
        sizes = {Dim.ROWS: rows, Dim.PACKED: -(-rows // 8)}
        return tuple(sizes[d] if isinstance(d, Dim) else d for d in self.shape)

    def nbytes(self, rows: int) -> int:
        return math.prod(self.sized(rows)) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


#: For each op, the function from its operands' types and its attributes to its result's type.
RULES: dict[str, Callable[..., Type]] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of one op. Python's operators build ops, but for `==`, which is identity."""

    name: str
    operands: tuple[Value, ...]
    attrs: Mapping[str, Any]
    type: Type
    serial: int = field(default_factory=itertools.count().__next__)  # orders values by age

    __array_ufunc__ = None  # makes `array + value` call `value.__radd__`

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __repr__(self) -> str:
        return f"<{self.name}: {self.type}>"

    def __bool__(self) -> bool:
        raise ProgramError(f"{self} has no truth value until the program runs")

    def like(self, other: Operand) -> Value:
        """`other` as a value: a number or an array becomes a constant of this value's dtype."""
        return other if isinstance(other, Value) else constant(other, self.dtype)

    def __add__(self, other: Operand) -> Value:
        return make("add", self, self.like(other))

    def __sub__(self, other: Operand) -> Value:
        return make("sub", self, self.like(other))

    def __rsub__(self, other: Operand) -> Value:
        return make("sub", self.like(other), self)

    def __mul__(self, other: Operand) -> Value:
        return make("mul", self, self.like(other))

    def __truediv__(self, other: Operand) -> Value:
        return make("div", self, self.like(other))

    def __rtruediv__(self, other: Operand) -> Value:
        return make("div", self.like(other), self)

    def __floordiv__(self, other: Operand) -> Value:
        return make("quotient", self, self.like(other))

    def __neg__(self) -> Value:
        return self * -1

    def __and__(self, other: Operand) -> Value:
        return make("and", self, self.like(other))

    def __or__(self, other: Operand) -> Value:
        return make("or", self, self.like(other))

    def __xor__(self, other: Operand) -> Value:
        return make("xor", self, self.like(other))

    def __invert__(self) -> Value:
        return self ^ ~np.zeros((), self.dtype)

    def __lshift__(self, other: Operand) -> Value:
        return make("shift_left", self, self.like(other))

    def __rshift__(self, other: Operand) -> Value:
        return make("shift_right", self, self.like(other))

    def __gt__(self, other: Operand) -> Value:
        return make("greater", self, self.like(other))

    def __ge__(self, other: Operand) -> Value:
        return make("greater_equal", self, self.like(other))

    def __lt__(self, other: Operand) -> Value:
        return self.like(other) > self

    def __le__(self, other: Operand) -> Value:
        return self.like(other) >= self

    __radd__, __rmul__ = __add__, __mul__


Operand = Value | ArrayLike


def make(name: str, /, *operands: Value, **attrs: Any) -> Value:
    """Build an op, checking the types of its operands."""
    return Value(name, operands, MappingProxyType(attrs), result_type(name, operands, attrs))


def result_type(name: str, operands: tuple[Value, ...], attrs: Mapping[str, Any]) -> Type:
    if name not in RULES:
        raise ProgramError(f"there is no op called {name!r}")
    try:
        return RULES[name](*(x.type for x in operands), **attrs)
    except ProgramError as error:
        raise ProgramError(f"{name}({', '.join(str(x.type) for x in operands)}): {error}") from None


def constant(data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    """A value that is known at conversion. It owns a read-only copy of `data`."""
    array = np.array(data, dtype, order="C")
    array.flags.writeable = False
    return make("constant", array=array)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A function from rows to named results. Inputs and outputs have their rows first."""

    inputs: tuple[Value, ...]
    values: tuple[Value, ...]  # inputs, constants and ops, each after its operands
    outputs: Mapping[str, Value]
    cuts: tuple[int, ...] = ()  # the positions in `ops` at which a new stage begins

    @classmethod
    def of(cls, inputs: Iterable[Value], outputs: Mapping[str, Value]) -> Program:
        """The program that computes `outputs`, and nothing that they do not need."""
        inputs = tuple(inputs)
        needed = {*inputs, *outputs.values()}
        pending = list(needed)
        while pending:
            fresh = set(pending.pop().operands) - needed
            needed |= fresh
            pending += fresh
        values = tuple(sorted(needed, key=lambda value: value.serial))
        return cls(inputs, values, MappingProxyType(dict(outputs)))

    @property
    def constants(self) -> tuple[Value, ...]:
        return tuple(value for value in self.values if value.name == "constant")

    @property
    def ops(self) -> tuple[Value, ...]:
        """The values that are computed at run time."""
        return tuple(value for value in self.values if value.operands)

    @property
    def stages(self) -> tuple[tuple[Value, ...], ...]:
        """The ops in groups. A back end may fuse inside a group, and never across two."""
        ops = self.ops
        return tuple(ops[a:b] for a, b in itertools.pairwise((0, *self.cuts, len(ops))))

    @property
    def rows(self) -> int | None:
        """The row count, if the program is built for just one."""
        rows = self.inputs[0].shape[0]
        return None if isinstance(rows, Dim) else rows

    @property
    def masks(self) -> set[Value]:
        """The values that hold packed rows, in words of whatever size a back end likes."""
        found: set[Value] = set()
        for op in self.ops:
            if op.name == "pack" or (op.name != "unpack" and not found.isdisjoint(op.operands)):
                found.add(op)
        return found

    def last_uses(self) -> dict[Value, list[Value]]:
        """For each op, the computed values that nothing needs after it."""
        last = {x: op for op in self.ops for x in op.operands if x.operands}
        for output in self.outputs.values():
            last.pop(output, None)
        done: dict[Value, list[Value]] = {op: [] for op in self.ops}
        for value, op in last.items():
            done[op].append(value)
        return done

    def __str__(self) -> str:
        return _render(self)

    def __repr__(self) -> str:
        return f"<Program: {len(self.ops)} ops in {len(self.stages)} stages>"


def _render(program: Program) -> str:
    """One line per op, under its stage. Scalars are shown in place, and tables by their size."""
    names: dict[Value, str] = {x: x.attrs["label"] for x in program.inputs}
    lines = [f"program({', '.join(f'{names[x]}: {x.type}' for x in program.inputs)})"]
    tables = [value for value in program.constants if value.shape]
    names.update({c: str(c.attrs["array"]) for c in program.constants if not c.shape})
    names.update({table: f"c{i}" for i, table in enumerate(tables)})
    names.update({op: f"v{i}" for i, op in enumerate(program.ops)})
    if tables:
        lines.append(f"  constants: {format_bytes(sum(c.type.nbytes(0) for c in tables))}")
        lines += [f"    {names[c]}: {c.type}  # {format_bytes(c.type.nbytes(0))}" for c in tables]
    for number, stage in enumerate(program.stages):
        lines.append(f"  stage {number}:")
        for op in stage:
            arguments = ", ".join(names[x] for x in op.operands)
            notes = [str(x) for key, x in op.attrs.items() if key not in ("dtype", "leading")]
            comment = "".join(f"  # {note}" for note in notes)
            lines.append(f"    {names[op]}: {op.type} = {op.name}({arguments}){comment}")
    results = ", ".join(f"{name}={names[value]}" for name, value in program.outputs.items())
    return "\n".join([*lines, f"  return {results}"])
