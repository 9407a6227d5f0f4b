"""Records: a mapping or a pandas Series, a list of them, or a mapping of columns."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache, partial
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..ir.coders import Coder, Levels
from ..ir.errors import InputError, InputTypeError
from ..ir.program import Array
from ..ir.schema import Schema
from . import categories, columns, derived, frames, gaps, names, tables
from .columns import NumberLevels, Numbers, OwnCodes, Reading, Unused
from .containers import is_vector
from .tables import RowReader, Table

_readers: WeakKeyDictionary[Schema, Reader] = WeakKeyDictionary()


@dataclass(frozen=True)
class Encoded:
    """Rows whose categories are codes already."""

    rows: Array
    values: list[list[Any]]  # as they were given

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape


class Reader:
    """What can be worked out for a schema before any record comes."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema = replace(schema)  # a copy, or `_readers` would keep its key alive
        self._places = lru_cache(64)(partial(_places, schema.given))
        self._derive = derived.Deriver(schema).row if schema.derived else None
        self._coders, self._names = categories.known_coders(schema), schema.given.names
        self._row = RowReader(self._coders or {}, schema.rules.unused, schema.dtype)
        self._dtype = schema.dtype
        optional = range(0 if schema.separator is None else schema.n_features)
        self._if_absent = [(*schema.rules[i].if_absent, None)[0] for i in optional]
        self._nan_codes = {
            i: code for i, gap, code in schema.rules.gaps if gap == "NaN" and code is not None
        }

    def encode_one(self, record: dict[Any, Any], float32_matters: bool) -> Array | None:
        """(1, columns), unchecked, in a microsecond or two. None if the record needs `read`."""
        values = self._ordered(tuple(record), [*record.values()])
        if self._derive:
            values = self._derive(values)
        if self._coders is None or (float32_matters and np.float32 in map(type, values)):
            return None
        if self._nan_codes and any(gaps.is_nan(values[i]) for i in self._nan_codes):
            return None
        row = self._row(values)
        return np.ndarray((1, len(row)), self._dtype, row) if row else None

    def values(self, record: Any) -> list[Any]:
        """The record's values for the model's columns, in order."""
        if isinstance(record, dict | Mapping):
            return self._ordered(tuple(record), list(record.values()))
        is_named = self._schema.names is not None  # a Series has an order, as a frame has
        keys = record.index.tolist() if is_named else range(len(record))
        return self._ordered(tuple(keys), list(record.array))

    def _ordered(self, keys: tuple[Any, ...], values: list[Any]) -> list[Any]:
        if keys == self._names:
            return values
        values += self._if_absent
        return [values[i] for i in self._places(keys)]

    def rows(self, records: Sequence[Any]) -> list[list[Any]]:
        found = []
        for number, record in enumerate(records):
            if not is_record(record):
                raise InputTypeError(
                    f"Record {number} is a {type(record).__name__}, where a mapping is needed."
                )
            try:
                found.append(self.values(record))
            except InputError as error:
                raise InputError(f"Record {number}{str(error).removeprefix('X')}") from None
        return found

    def encode(self, rows: list[list[Any]]) -> Array:
        schema = self._schema
        coders: Mapping[int, Coder | OwnCodes] | None = self._coders
        read_row = self._row
        if coders is None:
            coders = categories.coders_for(_table_of(rows, schema).columns, schema)
            read_row = RowReader(coders, schema.rules.unused, schema.dtype)
        numbers: array[float] = array(schema.dtype.char)
        readings = None
        for number, values in enumerate(rows):
            if (row := read_row(values.copy())) is None:
                readings = readings or tables.readings_for(coders, schema)
                row = array(numbers.typecode, _encode_slowly(values, number, readings, schema))
            for i, code in self._nan_codes.items():
                if gaps.is_nan(values[i]):
                    row[i] = code
            numbers += row
        return np.frombuffer(numbers, schema.dtype).reshape(len(rows), schema.n_features)


def reader_of(schema: Schema) -> Reader:
    if schema not in _readers:
        _readers[schema] = Reader(schema)
    return _readers[schema]


def is_record(X: Any) -> bool:
    if isinstance(X, Mapping):
        return not hasattr(X, "tocsr")  # SciPy's DOK matrix is a dict
    return frames.known_class(X) == ("pandas", "Series")


def holds_records(X: Any, schema: Schema) -> bool:
    """Series whose labels are none of the model's names are rows like any others in a list."""
    if not isinstance(X, list | tuple):
        return is_record(X)
    if not X or not is_record(X[0]):
        return False
    if isinstance(X[0], Mapping) or schema.names is None:
        return True
    return not set(schema.names).isdisjoint(X[0].index)


def read(X: Any, schema: Schema) -> Table | Encoded:
    """A mapping of arrays as a table, and any other records encoded and checked."""
    held = _gather(X, schema.given)
    if isinstance(held, Table):
        return derived.table(held, schema)
    if schema.derived:
        held = derived.deriver_of(schema).rows(held)
    rows = reader_of(schema).encode(held)
    try:
        return Encoded(schema.value_check.run(rows), held)
    except InputError as error:
        assert error.column is not None
        number, key = error.row, schema.labels[error.column]
        located = InputError(f"Record {number}, key {key!r}: {error}")
        raise located.at(error.row, error.column, error.problem) from None


def _gather(X: Any, schema: Schema) -> Table | list[list[Any]]:
    """The values of the model's columns: as a table if they are in arrays, or else as rows."""
    rows = reader_of(schema).rows(X if isinstance(X, list | tuple) else [X])
    unused = schema.rules.unused
    used = [i for i in range(schema.n_features) if i not in unused]
    may_be_columns = isinstance(X, Mapping) and schema.separator is None
    if not may_be_columns or not used or not all(is_vector(rows[0][i]) for i in used):
        return rows
    # It is a mapping of columns, so its one "row" holds a vector for each.
    labels, count = schema.labels, len(rows[0][used[0]])
    if uneven := [i for i in used if len(rows[0][i]) != count]:
        raise InputError(
            f"The column {labels[uneven[0]]!r} has {len(rows[0][uneven[0]])} values, and "
            f"{labels[used[0]]!r} has {count}. Give every column one value for each row."
        )
    vectors = [np.zeros(count) if i in unused else x for i, x in enumerate(rows[0])]
    found = list(map(frames.column_of, labels, vectors))
    if not any(found[i] for i in used):  # all are Python's own lists
        return list(map(list, zip(*vectors, strict=True)))
    listed = (x or columns.ListColumn(labels[i], vectors[i]) for i, x in enumerate(found))
    return Table(list(listed), (count, len(found)))


def as_table(X: Any, schema: Schema) -> Table:
    """The columns that the user gives."""
    held = _gather(X, schema.given)
    return held if isinstance(held, Table) else _table_of(held, schema.given)


def _table_of(rows: list[list[Any]], schema: Schema) -> Table:
    found = (columns.ListColumn(x, [row[i] for row in rows]) for i, x in enumerate(schema.labels))
    return Table(list(found), (len(rows), schema.n_features))


def _places(schema: Schema, keys: tuple[Any, ...]) -> Sequence[int]:
    if schema.separator is not None:
        return _optional_places(schema, keys, schema.separator)
    if schema.names is not None:
        return names.positions(keys, schema)
    # A mapping's order means nothing, so only positions can be keys.
    places = {str(key).removeprefix("Column_"): i for i, key in enumerate(keys)}
    if lacking := [i for i in range(schema.n_features) if str(i) not in places]:
        raise InputError(
            f"X lacks the key {lacking[0]}. The model was fitted without column names, so its keys "
            f"are 0 to {schema.n_features - 1}. Or pass a list of rows, each in training's order."
        )
    if str(schema.n_features) in places:
        raise InputError(f"X has more than the {schema.n_features} columns of the model.")
    return [places[str(i)] for i in range(schema.n_features)]


def _optional_places(schema: Schema, keys: tuple[Any, ...], separator: str) -> list[int]:
    """A column whose key is absent gets a place after the record's own values."""
    labels, rules = schema.labels, schema.rules
    places = {key: i for i, key in enumerate(keys)}
    for key in places.keys() - set(labels):
        if (name := names.joined_alike(str(key), labels, separator)) is not None:
            raise InputError(
                f"X has the key {key!r:.60}, which the source's DictVectorizer may have joined "
                f"with a level as it does {name!r:.60}. Drop the key, or convert with a "
                "test_input that has it."
            )
    needed = (x for i, x in enumerate(labels) if not (rules[i].if_absent or rules[i].unused))
    if lacking := [name for name in needed if name not in places]:
        raise InputError(
            f"X lacks {names.listed(lacking)}, whose absence the members read in different ways."
        )
    return [places.get(name, len(keys) + i) for i, name in enumerate(labels)]


def _encode_slowly(
    values: list[Any], number: int, readings: list[Reading], schema: Schema
) -> list[float]:
    found = []
    for key, value, reading in zip(schema.labels, values, readings, strict=True):
        try:
            found.append(_number(value, reading))
        except InputError as error:
            raise type(error)(f"Record {number}, key {key!r}: {error}") from None
    return found


def _number(value: Any, reading: Reading) -> float:
    if isinstance(reading, Unused | OwnCodes):
        return 0
    if np.iterable(value) and not isinstance(value, str | bytes):
        raise InputTypeError(f"it holds a {type(value).__name__}, where one value is needed.")
    value = None if columns.is_missing(value) else value
    if isinstance(reading, Levels):
        columns.refuse_codes([value], reading)
    elif isinstance(reading, Numbers) and not isinstance(value, Real | Decimal | np.bool_ | None):
        is_level = isinstance(reading, NumberLevels) and isinstance(value, str)
        if not is_level:
            raise InputTypeError(f"the model needs a number here, but it holds {value!r:.60}.")
    try:
        return reading.code(value)
    except InputError:
        raise
    except TypeError:  # it cannot be hashed
        raise InputTypeError(f"a {type(value).__name__} cannot be a category.") from None
