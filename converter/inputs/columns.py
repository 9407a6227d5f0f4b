"""One column of a frame or of an array, and how its values become numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, Literal, NamedTuple

import numpy as np

from ..ir.coders import Coder, Levels
from ..ir.errors import InputError, InputTypeError
from ..ir.likeness import likeness, numeral, with_plain_times
from ..ir.program import Array
from ..ir.rules import Gap
from . import text

FEW_ROWS = 16  # up to here, hashing each text is quicker than a call to compiled code
SOME_ROWS = 256  # up to here, looking each up is quicker than that, or than finding distinct ones
#: Only the dtypes that bear on a step's precision. All others, float64 too, are named "other".
NAMES = {dtype: dtype.name for dtype in map(np.dtype, "?bBhHiIqQef")}
UNKNOWN = -np.inf  # in a table of codes, a level that no row has needed yet
#: By the letter of a numpy dtype, the missing values that it can hold.
GAPS: dict[str, tuple[Gap, ...]] = {"O": ("None", "NaN"), "f": ("NaN", "number")}

Kind = Literal["category", "text", "other"]
#: By column: the coder and the levels last seen, and their codes. A pandas category dtype keeps one
#: immutable object for its levels, so a stream of frames of that dtype encodes each level once.
Memo = dict[int, tuple[Any, Any, Array]]


class Factors(NamedTuple):
    """Values as positions in `levels`, which has `take` and `tolist`. -1 is a missing value."""

    position: Array
    levels: Any


class Times(NamedTuple):
    """numpy's datetime64 or timedelta64. Moments that have a zone are in UTC."""

    values: Array
    zone: str = ""


class Column:
    """A column in a numpy array. Each frame library has a subclass."""

    def __init__(self, name: Any, data: Any) -> None:
        self.name, self.data = name, data

    @property
    def kind(self) -> Kind:
        """Objects count as text, since they may be."""
        return "text" if self.data.dtype.kind in "OUST" else "other"

    @property
    def dtype(self) -> str:
        """The dtype's name, which is numpy's for integers and narrow floats."""
        return dtype_name(self.data.dtype)

    @property
    def in_numpy(self) -> bool:
        """Whether the dtype is one of numpy's own."""
        return isinstance(self.data, np.ndarray)

    @property
    def gaps(self) -> tuple[Gap, ...]:
        """The ways of writing a missing value that it allows. A null is none of them."""
        return GAPS.get(self.data.dtype.kind, ()) if self.in_numpy else ()

    def items(self, span: slice) -> list[Any]:
        values = self.data[span]
        return list(values) if values.dtype.kind in "mM" else values.tolist()  # never as integers

    def numbers(self, span: slice) -> Array | None:
        """The values, with NaN for a missing one, or None if they need the slow path."""
        values = self.data[span]
        if values.dtype.kind in "biuf":
            return values
        try:
            return values.astype(np.float64) if values.dtype.kind in "OUST" else None
        except (TypeError, ValueError, OverflowError):
            return None

    def texts(self, span: slice) -> text.Texts | None:
        """The values of a text column as bytes, or None if they need the slow path."""
        return text.of_objects(self.items(span))

    def times(self, span: slice) -> Times | None:
        """The values, if the dtype is one for timestamps, dates or durations."""
        return Times(self.data[span]) if self.data.dtype.kind in "mM" else None

    def factors(self, span: slice) -> Factors:
        values = self.data[span]
        if values.dtype != object:
            levels, index = np.unique(values, return_inverse=True)
            return Factors(index, with_plain_times(levels))
        items = values.tolist()
        position = {level: i for i, level in enumerate(dict.fromkeys(items))}
        index = np.fromiter(map(position.__getitem__, items), np.intp, len(items))
        return Factors(index, np.fromiter(position, object, len(position)))


class ListColumn(Column):
    """Python's own values, as from records, where None is the only way to write a null."""

    gaps = ("NaN",)

    def __init__(self, name: Any, values: Sequence[Any] | Array) -> None:
        self.name, self.data = name, np.fromiter(values, object, len(values))


@dataclass(frozen=True)
class Numbers:
    """Marks a numeric column, and encodes its values where they are held as something else."""

    def encode(self, values: Sequence[Any]) -> Array:
        return np.array([self.code(value) for value in values])

    def code(self, value: Any) -> float:
        try:
            return np.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            raise InputTypeError(
                f"the model needs numbers here, but it holds {value!r:.60}. Encode the column as "
                "it was encoded for training."
            ) from None


@dataclass(frozen=True)
class NumberLevels(Numbers):
    """Marks a column whose categories are numbers. Without `takes_numerals`, "1" is not 1."""

    unseen: float | None  # a number that is no level; None if the source refuses those
    levels: tuple[float, ...] = field(compare=False)
    takes_numerals: bool = False

    def code(self, value: Any) -> float:
        if not isinstance(value, str | bytes):
            return super().code(value)
        if isinstance(number := likeness(value), float) and number in self.levels:
            if self.takes_numerals and value == numeral(number):
                return number
            raise InputTypeError(
                f"it holds the {type(value).__name__} {value!r:.60}, where training had that "
                "number. Give the column the type that it had in training."
            )
        if self.unseen is None:
            raise InputError(
                f"the text {value!r:.60} was not seen in training, where the categories were "
                "numbers. Convert the column to numbers."
            )
        return self.unseen


class OwnCodes:
    """Marks a category column that is read as its own codes."""


class Unused:
    """Marks a column that is not read."""


NUMBERS = Numbers()
#: How one column is read.
Reading = Coder | Numbers | OwnCodes | Unused


def read(column: Column, span: slice, reading: Reading, memo: Memo, place: int) -> Array:
    """Some rows of the column as numbers. Errors name the column."""
    try:
        return _read(column, span, reading, memo, place)
    except InputError as error:
        raise type(error)(f"Column {column.name!r:.60}: {error}") from None
    except TypeError as error:
        raise InputTypeError(
            f"Column {column.name!r:.60} must hold a number or a category in each row: {error}."
        ) from None


def _read(column: Column, span: slice, reading: Reading, memo: Memo, place: int) -> Array:
    if isinstance(reading, Unused):
        return np.zeros(1)
    if isinstance(reading, OwnCodes):
        index = column.factors(span).position
        return np.where(index < 0, np.nan, index)
    count = span.stop - span.start
    if isinstance(reading, Levels) and reading.null_texts and is_categorical(column):
        _refuse_null_texts(column, span, reading)
    if isinstance(reading, Numbers):
        plain = reading is NUMBERS or column.kind == "other"
        if plain and (numbers := column.numbers(span)) is not None:
            return numbers
    elif count and column.kind == "text":
        few = SOME_ROWS if isinstance(reading, Levels) else FEW_ROWS
        compiled = count > few and text.is_worth_compiling(reading, count)
        if compiled and (texts := column.texts(span)):
            return text.encode(texts, reading)
        if count <= SOME_ROWS:
            items = column.items(span)
            return reading.encode(
                [x if type(x) is str or not is_missing(x) else None for x in items]
            )
    index, levels = column.factors(span)
    if isinstance(reading, Levels) and column.kind == "other":
        refuse_codes(levels.tolist(), reading)
    last = memo.get(place)
    if last is None or last[0] is not reading or last[1] is not levels:
        last = reading, levels, np.full(len(levels) + 1, UNKNOWN)
        if column.kind == "category":
            memo[place] = last
    return _look_up(reading, levels, last[2], index)


def _look_up(coder: Coder | Numbers, levels: Any, table: Array, index: Array) -> Array:
    """`table[index]`, encoding only levels that occur: an unused one may be one that is refused."""
    codes = table.take(index)
    unknown = codes == UNKNOWN
    if not unknown.any():
        return codes
    needed = np.zeros(len(table), bool)
    needed[index[unknown]] = True
    found = levels.take(np.flatnonzero(needed[:-1])).tolist()
    values = [x if type(x) in (str, int) or not is_missing(x) else None for x in found]
    table[needed] = coder.encode([*values, None] if needed[-1] else values)
    return table.take(index)


def refuse_codes(values: Iterable[Any], coder: Levels) -> None:
    """Where all levels are text, a number would pass for an unseen one, and is likelier a code."""
    for value in () if coder.has_numbers else values:
        if isinstance(value, Number) and not is_missing(value):
            raise InputTypeError(
                f"it holds the number {value!r:.60}, but its categories are such as "
                f"{coder.values[0]!r:.60}. Pass the categories themselves, and not their codes."
            )


def is_categorical(column: Column) -> bool:
    """Polars' Categorical is read as text, but has a category dtype all the same."""
    return column.kind == "category" or column.dtype.startswith("categorical")


def _refuse_null_texts(column: Column, span: slice, coder: Levels) -> None:
    index, levels = column.factors(span)
    for value in levels.take(np.unique(index[index >= 0])).tolist():
        if is_null_text(value, coder):
            raise InputError(
                f"it has the category {value!r:.60}, which the source reads as missing in a column "
                "of text, as in training, but not in a category column. Pass the column as text."
            )


def is_null_text(value: Any, coder: Levels) -> bool:
    return isinstance(value, str) and (" " if value.isspace() else value) in coder.null_texts


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas.NA, which has no truth value."""
    if value is None or type(value).__name__ == "NAType":
        return True
    unequal = value != value
    return unequal is True or unequal is np.True_


def dtype_name(dtype: Any) -> str:
    """numpy takes microseconds to name a dtype. Other libraries' names are close to its own."""
    if isinstance(dtype, np.dtype):
        return NAMES.get(dtype, "other")
    if type(dtype).__name__ == "SparseDtype":
        return dtype_name(dtype.subtype)
    name = getattr(dtype, "name", None) or str(dtype)
    return {"float": "float32", "boolean": "bool"}.get(name := name.lower().split("[")[0], name)
