"""Users' input, as arrays that a program takes. Each kind of container has a module here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir.errors import InputError, InputTypeError
from ..ir.program import Array
from ..ir.schema import Schema
from . import (
    arrays,
    categories,
    containers,
    derived,
    frames,
    matrices,
    records,
    sparse,
    tables,
    text,
)
from .arrays import NATIVE, as_array, read_margin
from .columns import Column, Memo, is_missing
from .names import check_shape
from .records import Encoded
from .sparse import is_sparse
from .tables import Table

__all__ = ["NATIVE", "Encoded", "Table", "as_array", "check_shape"]
__all__ += ["encode", "is_sparse", "opened", "read", "read_margin", "sliceable", "warm_up"]


def opened(X: Any, schema: Schema) -> Any:
    """Find the model's columns in a frame, records, a DMatrix or a Pool.

    That gives an array, a sparse matrix, a `Table` or `Encoded` rows. All else is returned as it
    is, so opening twice does no harm.
    """
    if schema.derived:
        return _with_derived_columns(X, schema)
    if isinstance(X, np.ndarray | Table | Encoded):
        return X
    if library := frames.library_of(X):
        X = frames.view_or_table(X, library, schema)
        check_shape(X.shape, schema)
        return X
    if is_sparse(X):
        return X
    if isinstance(X, list | tuple) and not X:  # no records, or no rows
        return np.empty((0, schema.n_features))
    if records.holds_records(X, schema):
        return records.read(X, schema)
    if matrices.is_dmatrix(X):
        return matrices.from_dmatrix(X, schema)
    return matrices.from_pool(X, schema) if matrices.is_pool(X) else X


def _with_derived_columns(X: Any, schema: Schema) -> Table | Encoded:
    if isinstance(X, derived.DerivedTable | Encoded):
        return X
    if records.holds_records(X, schema):
        return records.read(X, schema)
    if not isinstance(X := opened(X, schema.given), Table):
        if is_sparse(X):
            raise InputTypeError("This model takes no sparse matrix. Pass a frame or records.")
        X = as_array(X, schema.given, objects=True)
        X = Table(list(map(Column, schema.labels, X.T)), X.shape)
    return derived.table(X, schema)


def read(X: Any, schema: Schema, memo: Memo) -> tuple[int, Iterator[Array]]:
    """The row count, and the rows in one or more consecutive pieces, each of a native dtype."""
    X = opened(X, schema)
    if isinstance(X, Encoded):
        return len(X.rows), iter([X.rows])
    if isinstance(X, Table):
        # Every source keeps a frame's integers as exact as its floats, whatever it does to arrays.
        coders = categories.coders_for(X.columns, schema)
        pieces = tables.pieces(X, coders, schema, schema.dtype, memo)
    elif is_sparse(X):
        check_shape(X.shape, schema)
        pieces = sparse.pieces(X, schema)
    else:
        X = as_array(X, schema)
        pieces = arrays.pieces(X, schema)
    return X.shape[0], _checked(pieces, schema)


def _checked(pieces: Iterator[Array], schema: Schema) -> Iterator[Array]:
    done = 0
    for piece in pieces:
        yield schema.value_check.run(piece, first_row=done)
        done += len(piece)


def encode(X: Any, schema: Schema, dtype: np.dtype[Any], memo: Memo) -> Array:
    """All the rows, as one new array."""
    count, pieces = read(X, schema, memo)
    result, done = np.empty((count, schema.n_features), dtype), 0
    for piece in pieces:
        part = result[done : done + len(piece)]
        with np.errstate(over="ignore", invalid="ignore"):
            part[...] = piece
        if dtype.kind != "f" and (changed := part != piece).any():
            row, column = np.argwhere(changed)[0]
            raise InputError(
                f"Row {done + row}, column {column} is {piece[row, column]}, which "
                f"input_dtype={dtype} cannot hold. Convert the model with a float input_dtype."
            )
        done += len(piece)
    return result


def sliceable(X: Any, schema: Schema) -> tuple[int, Any]:
    """The row count, and the model's columns in a frame, array or CSR matrix, for the source."""
    count, _ = read(X, schema, {})  # which refuses what `predict` would
    if isinstance(X, Table):  # a data file's, which takes slices
        return count, X
    if schema.derived:
        return count, _given_rows(X, schema.given)
    if schema.separator is not None:
        return count, _as_records(X, schema)
    if library := frames.library_of(X):
        return count, frames.select(X, library, schema)
    if not records.holds_records(X, schema):
        X = opened(X, schema)
        return count, X.tocsr() if is_sparse(X) else as_array(X, schema)
    rows, table = encode(X, schema, schema.dtype, {}), records.as_table(X, schema)
    rows = rows.astype(object) if schema.rules.array_coders else rows
    for i in schema.rules.array_coders:
        values = table.columns[i].items(slice(0, count))
        gap = np.nan if ("None", None) in schema.rules[i].gaps else None
        rows[:, i] = [gap if value is None else value for value in values]
    return count, rows


def _given_rows(X: Any, schema: Schema) -> Any:
    if library := frames.library_of(X):
        return frames.select(X, library, schema)
    if not records.holds_records(X, schema):
        return as_array(X, schema, objects=True)
    table = records.as_table(X, schema)
    rows = np.empty(table.shape, object)
    for i, column in enumerate(table.columns):
        rows[:, i] = [np.nan if x is None else x for x in column.items(slice(0, len(rows)))]
    return rows


def _as_records(X: Any, schema: Schema) -> list[dict[Any, Any]]:
    if records.holds_records(X, schema):
        return list(map(dict, X if isinstance(X, list | tuple) else [X]))
    if not frames.library_of(X):
        return [dict(zip(schema.labels, row, strict=True)) for row in as_array(X, schema).tolist()]
    labels, columns = containers.labels_and_columns(X)
    read = {
        x: containers.values_of(c)
        for x, c in zip(labels, columns, strict=True)
        if x in schema.labels
    }
    return [
        {key: None if is_missing(x) else x for key, x in zip(read, row, strict=True)}
        for row in zip(*read.values(), strict=True)
    ]


def warm_up(schema: Schema) -> None:
    """Compile now whatever reading this model's input could otherwise compile later."""
    if schema.rules.coders or schema.unplaced_levels:
        text.compile_now()
