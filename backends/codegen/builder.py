"""A small language over llvmlite's builder, so that kernels read like the loops that they make.

A `Reg` is a scalar or a vector with a numpy dtype. Operators work as in numpy, and spread numbers
and scalars across vectors. `for i in code.range(n)` runs its body once, to emit a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

INDEX = np.dtype(np.int64)
BYTES = ir.IntType(8).as_pointer()


def llvm_type(dtype: np.dtype[Any], lanes: int = 1) -> Any:
    if dtype.kind == "f":
        item = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        item = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return item if lanes == 1 else ir.VectorType(item, lanes)


def narrowest(largest: int) -> np.dtype[Any]:
    """The smallest unsigned dtype that holds a number."""
    return np.min_scalar_type(max(int(largest), 0))


def _operator(signed: str, unsigned: str = "", real: str = "") -> Callable[[Reg, Number], Reg]:
    def apply(self: Reg, other: Number) -> Reg:
        a, b = self.code.align(self, other)
        name = {"f": real, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return a.like(getattr(a.code.llvm, name)(a.value, b.value))

    return apply


def _comparison(sign: str) -> Callable[[Reg, Number], Reg]:
    def apply(self: Reg, other: Number) -> Reg:
        a, b = self.code.align(self, other)
        name = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return a.like(getattr(a.code.llvm, name)(sign, a.value, b.value), bool)

    return apply


@dataclass(eq=False)
class Reg:
    """A value in the code that is being built."""

    code: Code
    value: Any
    dtype: np.dtype[Any]
    start: Reg | None = None  # known, if the lanes are `start`, `start + 1` and so on

    __array_ufunc__ = None
    __add__ = __radd__ = _operator("add", real="fadd")
    __mul__ = __rmul__ = _operator("mul", real="fmul")
    __sub__ = _operator("sub", real="fsub")
    __truediv__ = _operator("", real="fdiv")
    __floordiv__ = _operator("udiv")  # nothing here divides a negative number
    __mod__ = _operator("urem")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __invert__(self) -> Reg:
        return self.like(self.code.llvm.xor(self.value, ir.Constant(self.value.type, -1)))

    @property
    def lanes(self) -> int:
        return getattr(self.value.type, "count", 1)

    def like(self, value: Any, dtype: DTypeLike | None = None) -> Reg:
        return Reg(self.code, value, self.dtype if dtype is None else np.dtype(dtype))

    def isnan(self) -> Reg:
        return self.like(self.code.llvm.fcmp_unordered("uno", self.value, self.value), bool)

    def select(self, yes: Number, no: Number) -> Reg:
        """`yes` where this is true, and `no` elsewhere."""
        a, b = self.code.align(yes, no, lanes=self.lanes)
        return a.like(self.code.llvm.select(self.value, a.value, b.value))

    def min(self, other: Number) -> Reg:
        return (self > other).select(other, self)

    def max(self, other: Number) -> Reg:
        return (self < other).select(other, self)

    def astype(self, dtype: DTypeLike) -> Reg:
        old, new = self.dtype, np.dtype(dtype)
        wider = new.itemsize > old.itemsize or old.kind == "b"
        if new == old:
            return self
        if new.kind == "b":
            return ~self.equals(0)
        if old.kind == "f":
            name = "fpext" if wider else "fptrunc"
            name = {"f": name, "i": "fptosi", "u": "fptoui"}[new.kind]
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif wider:
            name = "sext" if old.kind == "i" else "zext"
        else:
            name = "trunc" if new.itemsize < old.itemsize else "bitcast"
        value = getattr(self.code.llvm, name)(self.value, llvm_type(new, self.lanes))
        if old.kind == "f" and new.kind != "f":
            value = self.code.freeze(value)  # out of range, it would be poison
        return self.like(value, new)

    def view(self, dtype: DTypeLike) -> Reg:
        """The same bits as another dtype. Bools are one bit each."""
        bits = self.lanes * (1 if self.dtype == bool else 8 * self.dtype.itemsize)
        dtype = np.dtype(dtype)
        kind = llvm_type(dtype, bits // (8 * dtype.itemsize))
        return self.like(self.code.llvm.bitcast(self.value, kind), dtype)

    def bits(self, start: int, count: int) -> Reg:
        """A bit field of an unsigned integer, as an index."""
        return ((self >> start) & ((1 << count) - 1)).astype(INDEX)

    def lowest_bit(self) -> Reg:
        """The place of the lowest bit that is set. There must be one."""
        return self.like(self.code.llvm.cttz(self.value, ir.IntType(1)(1)))

    def lane(self, number: int) -> Reg:
        if self.start is not None:
            return self.start + number
        if self.lanes == 1:
            return self
        return self.like(self.code.llvm.extract_element(self.value, ir.IntType(32)(number)))

    def shuffle(self, order: Iterable[int], other: Reg | None = None) -> Reg:
        """The lanes at these positions. Those of `other` are numbered after this one's."""
        places = list(map(int, order))
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
        return self.like(self.code.llvm.shuffle_vector(self.value, (other or self).value, mask))


Number = Reg | int | float | np.number[Any]


@dataclass(frozen=True)
class Pointer:
    """An address, and the dtype of the items there. It may be a record, with fields.

    Nothing is assumed of alignment, since users' arrays may have none, unless `code.aligned`.
    """

    code: Code
    value: Any
    dtype: np.dtype[Any]

    def __add__(self, items: Number) -> Pointer:
        return self.skip(self.code.index(items) * self.dtype.itemsize)

    def skip(self, n_bytes: Number) -> Pointer:
        moved = self.code.llvm.gep(self.value, [self.code.index(n_bytes).value])
        return Pointer(self.code, moved, self.dtype)

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.code, self.value, np.dtype(dtype))

    def field(self, name: str) -> Reg:
        """Load a field of this record, as an index."""
        assert self.dtype.fields is not None
        dtype, offset = self.dtype.fields[name][:2]
        return self.skip(offset).view(dtype).load().astype(INDEX)

    def fields(self) -> list[Reg]:
        """This record's fields. Shifts cost less than loads, so a short record is read whole."""
        assert self.dtype.fields is not None
        if self.dtype.itemsize > 8:
            return [self.field(name) for name in self.dtype.fields]
        word = self.view(np.uint64).load()
        places = (field[:2] for field in self.dtype.fields.values())
        return [word.bits(8 * offset, 8 * dtype.itemsize) for dtype, offset in places]

    def items(self, count: int) -> list[Reg]:
        """The next few unsigned integers as indices, likewise read a word at a time."""
        size = self.dtype.itemsize
        per_word = min(count, 8 // size)
        words = [(self + i).view(f"u{size * per_word}").load() for i in range(0, count, per_word)]
        return [word.bits(8 * size * i, 8 * size) for word in words for i in range(per_word)]

    def follow(self, dtype: DTypeLike) -> Pointer:
        """The pointer that is stored here."""
        stored = self.code.llvm.bitcast(self.value, BYTES.as_pointer())
        return Pointer(self.code, self.code.llvm.load(stored), np.dtype(dtype))

    def load(self, lanes: int = 1) -> Reg:
        if self.dtype == bool:
            return self.view(np.uint8).load(lanes).astype(bool)
        typed = self.code.llvm.bitcast(self.value, llvm_type(self.dtype, lanes).as_pointer())
        alignment = lanes * self.dtype.itemsize if self.code.aligned else 1
        return Reg(self.code, self.code.llvm.load(typed, align=alignment), self.dtype)

    def prefetch(self) -> None:
        """Have this line brought to the second-level cache. The address need not be valid."""
        options = (ir.IntType(32)(x) for x in (0, 2, 1))  # to be read, fairly soon, as data
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.value, *options)

    def store(self, x: Reg) -> None:
        """Store all of its lanes, as this pointer's dtype."""
        x = x.astype(np.uint8 if self.dtype == bool else self.dtype)
        typed = self.code.llvm.bitcast(self.value, x.value.type.as_pointer())
        alignment = x.lanes * x.dtype.itemsize if self.code.aligned else 1
        self.code.llvm.store(x.value, typed, align=alignment)


class Variable:
    """A value that changes from one turn of a loop to the next."""

    def __init__(self, now: Reg) -> None:
        self.now = now


class Code:
    """One function, as it is being built."""

    aligned = False  # whether each load and store lies at a multiple of its size

    def __init__(self, name: str, result: Any, arguments: Sequence[Any]) -> None:
        self.module = ir.Module()
        self.function = ir.Function(self.module, ir.FunctionType(result, arguments), name)
        self.function.attributes.add("nounwind")
        self.llvm = ir.IRBuilder(self.function.append_basic_block())
        self._variables: list[Variable] = []

    def constant(self, data: Any, dtype: DTypeLike, lanes: int = 1) -> Reg:
        """A number in every lane, or a sequence with a number for each."""
        array = np.asarray(data, dtype)
        kind = llvm_type(array.dtype, max(lanes, array.size))
        return Reg(self, ir.Constant(kind, array.tolist()), array.dtype)

    def index(self, x: Number) -> Reg:
        return x.astype(INDEX) if isinstance(x, Reg) else self.constant(x, INDEX)

    def ramp(self, start: Reg, lanes: int) -> Reg:
        """The indices `start`, `start + 1` and so on, as a vector."""
        if lanes == 1:
            return start
        return Reg(self, (start + self.constant(np.arange(lanes), INDEX)).value, INDEX, start)

    def vector(self, items: Sequence[Reg]) -> Reg:
        if len(items) == 1:
            return items[0]
        value = ir.Constant(llvm_type(items[0].dtype, len(items)), ir.Undefined)
        for number, item in enumerate(items):
            value = self.llvm.insert_element(value, item.value, ir.IntType(32)(number))
        return items[0].like(value)

    def align(self, *xs: Number, lanes: int = 1) -> list[Reg]:
        """The operands, all with as many lanes, and numbers in the dtype of the others."""
        regs = [x for x in xs if isinstance(x, Reg)]
        dtype, lanes = regs[0].dtype if regs else INDEX, max([lanes, *(x.lanes for x in regs)])
        assert all(x.dtype == dtype for x in regs), [x.dtype for x in regs]

        def spread(x: Number) -> Reg:
            if not isinstance(x, Reg):
                return self.constant(x, dtype, lanes)
            return x if x.lanes == lanes else self.vector([x, x]).shuffle([0] * lanes)

        return [spread(x) for x in xs]

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [x.type for x in arguments]), name)
        return self.llvm.call(self.module.globals[name], arguments)

    def freeze(self, value: Any) -> Any:
        """Some fixed value in place of poison. llvmlite's builder lacks this instruction."""
        frozen = ir.Instruction(self.llvm.block, value.type, "freeze", [value])
        self.llvm._insert(frozen)
        return frozen

    def variable(self, start: Number) -> Variable:
        """It lasts until the end of the loop in which it is made."""
        self._variables.append(Variable(start if isinstance(start, Reg) else self.index(start)))
        return self._variables[-1]

    def finish(self, variable: Variable) -> Reg:
        """Its last value. Later loops no longer carry it."""
        self._variables.remove(variable)
        return variable.now

    def repeat(self, condition: Callable[[], Reg]) -> Iterator[None]:
        """A loop that runs while the condition holds."""
        body, done = self.function.append_basic_block(), self.function.append_basic_block()
        variables = list(self._variables)

        def branch() -> tuple[Any, list[Reg]]:
            self.llvm.cbranch(condition().value, body, done)
            return self.llvm.block, [variable.now for variable in variables]

        def merge(block: Any) -> list[Any]:
            self.llvm.position_at_end(block)
            for variable in variables:
                variable.now = variable.now.like(self.llvm.phi(variable.now.value.type))
            return [variable.now.value for variable in variables]

        entry = branch()
        inside = merge(body)
        yield
        self._variables = list(variables)
        again = branch()
        for phis in (inside, merge(done)):
            for block, values in (entry, again):
                for phi, value in zip(phis, values, strict=True):
                    phi.add_incoming(value.value, block)

    def range(self, stop: Number, start: Number = 0, step: int = 1) -> Iterator[Reg]:
        """A counted loop."""
        if not isinstance(stop, Reg) and not isinstance(start, Reg) and stop <= start + step:
            yield from [self.index(start)] * bool(stop > start)
            return
        counter = self.variable(self.index(start))
        for _ in self.repeat(lambda: counter.now < self.index(stop)):
            index = counter.now
            yield index
            counter.now = index + step
        self.finish(counter)

    def vectors(self, count: int) -> Iterator[tuple[Reg, int]]:
        """Loops over some items, in vectors and then singly: the first of each, and how many."""
        for lanes, first, stop in ((8, 0, count // 8 * 8), (1, count // 8 * 8, count)):
            yield from ((i, lanes) for i in self.range(stop, first, lanes))

    def unrolled(self, stop: Number, times: int) -> Iterator[Reg]:
        """A loop whose body is repeated in each turn. It runs on to a multiple of `times`."""
        return (i + extra for i in self.range(stop, step=times) for extra in range(times))
