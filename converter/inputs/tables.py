"""Tables that are read a column at a time: frames, and arrays that hold text or categories."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.coders import Coder, Levels
from ..ir.errors import InputError
from ..ir.program import Array
from ..ir.schema import Schema
from . import columns, gaps
from .columns import NUMBERS, Column, Memo, NumberLevels, Numbers, OwnCodes, Reading, Unused

PIECE_BYTES = 16 * 2**20
#: Each column of each piece costs a few calls, so a wide table's pieces must not get ever shorter.
LEAST_ROWS = 1024
PLAIN = frozenset([float, int, bool, type(None), *(np.dtype(x).type for x in "?bBhHiIlLqQefd")])

#: An array of (columns, rows), and the columns that are filled in.
PartialBlock = tuple[Array, Collection[int]]


@dataclass
class Table:
    """The columns that the model reads, in the model's order."""

    columns: list[Column]
    shape: tuple[int, int]

    def only_row(self) -> list[Any]:
        return [value for column in self.columns for value in column.items(slice(0, 1))]

    def start_block(self, span: slice, wanted: list[int], dtype: np.dtype[Any]) -> PartialBlock:
        """A block, with those of the `wanted` numeric columns that are quicker to copy together."""
        return np.empty((self.shape[1], span.stop - span.start), dtype), ()


def spans(count: int, width: int, least: int = 1) -> Iterator[slice]:
    """Consecutive runs of rows, each small enough to copy. No rows make one empty run."""
    step = max(least, PIECE_BYTES // (8 * max(width, 1)))
    return (slice(start, min(start + step, count)) for start in range(0, max(count, 1), step))


def pieces(
    table: Table,
    coders: Mapping[int, Coder | OwnCodes],
    schema: Schema,
    dtype: np.dtype[Any],
    memo: Memo,
) -> Iterator[Array]:
    """The table as numbers, some rows at a time."""
    count, width = table.shape
    if count == 1 and (row := _plain_row(table, coders, schema, dtype)):
        yield np.frombuffer(row, dtype)[None]
        return
    readings = readings_for(coders, schema)
    numeric = [i for i, reading in enumerate(readings) if isinstance(reading, Numbers)]
    for span in spans(count, width, LEAST_ROWS):
        with np.errstate(over="ignore"):
            block, filled = table.start_block(span, numeric, dtype)
            for i, column in enumerate(table.columns):
                if i in filled:
                    continue
                try:
                    block[i] = columns.read(column, span, readings[i], memo, i)
                except InputError as error:
                    raise error.at(_row_of(error, column, span, readings[i]), i) from None
        gaps.recode(block, table.columns, span, schema)
        yield block.T


def _row_of(error: InputError, column: Column, span: slice, reading: Reading) -> int | None:
    """The first row whose value alone gives this error."""
    if isinstance(reading, OwnCodes | Unused):
        return None
    for row, value in enumerate(column.items(span), span.start):
        try:
            reading.code(None if columns.is_missing(value) else value)
        except (InputError, TypeError) as own:
            if str(own) in str(error):
                return row
    return None


def _plain_row(
    table: Table, coders: Mapping[int, Coder | OwnCodes], schema: Schema, dtype: np.dtype[Any]
) -> array[float] | None:
    """The table's only row, unless it matters in what kind of column a value lies."""
    values = table.only_row()
    if schema.rules.gaps and gaps.need_recoding(values, table.columns, schema):
        return None
    for i, coder in coders.items():
        if type(coder) is Levels and coder.null_texts and columns.is_null_text(values[i], coder):
            return None
    return RowReader(coders, schema.rules.unused, dtype)(values)


def readings_for(coders: Mapping[int, Coder | OwnCodes], schema: Schema) -> list[Reading]:
    """How each of the model's columns is read."""
    found: dict[int, Reading] = {
        i: NumberLevels(rule.unseen_number, rule.number_levels or (), rule.takes_numerals)
        for i, rule in schema.rules.with_number_levels.items()
    }
    found |= {**coders, **dict.fromkeys(schema.rules.unused, Unused())}
    return [found.get(i, NUMBERS) for i in range(schema.n_features)]


class RowReader:
    """Encodes one row of plain values in a few microseconds, with no call to numpy."""

    def __init__(
        self, coders: Mapping[int, Coder | OwnCodes], unused: Collection[int], dtype: np.dtype[Any]
    ) -> None:
        self._coded = [
            (i, coder.code, not isinstance(coder, Levels) or coder.has_numbers)
            for i, coder in coders.items()
            if not isinstance(coder, OwnCodes) and i not in unused
        ]
        self._needs_columns = any(isinstance(coder, OwnCodes) for coder in coders.values())
        self._unused, self._typecode = unused, dtype.char

    def __call__(self, values: list[Any]) -> array[float] | None:
        """None if a value needs the slow path, as all refused ones do. Overwrites `values`."""
        if self._needs_columns:
            return None
        for i in self._unused:
            values[i] = 0
        try:
            for i, code, takes_numbers in self._coded:
                kind = type(value := values[i])
                if kind is str:
                    values[i] = code(value)
                elif kind not in PLAIN:
                    return None
                elif value is None or value != value:
                    values[i] = code(None)
                elif takes_numbers and -(2**53) < value < 2**53:  # pandas may round larger ones
                    values[i] = code(value)
                else:
                    return None
            if not PLAIN.issuperset(kinds := set(map(type, values))):
                return None
            if type(None) in kinds:
                values = [np.nan if x is None else x for x in values]
            return array(self._typecode, values)
        except (InputError, OverflowError):
            return None
