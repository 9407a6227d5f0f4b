"""SciPy's sparse matrices: checked as they are stored, and made dense only a piece at a time."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..ir.errors import InputError, InputTypeError
from ..ir.program import Array
from ..ir.schema import Schema
from . import arrays
from .names import check_shape
from .tables import spans


class Entries(NamedTuple):
    """A CSR matrix's arrays, with no entry stored twice and the values as the source reads them."""

    first: Array  # (rows + 1,) int64
    columns: Array  # int32
    values: Array  # float32 or float64

    def as_stored(self) -> tuple[Array, Array, Array]:
        """The inputs that `ir.sparse` describes."""
        count, size = len(self.first) - 1, len(self.values)
        return (
            np.ndarray((count, 2), np.int64, self.first, strides=(8, 8)),
            np.ndarray((count, size), np.int32, self.columns, strides=(0, 4)),
            np.ndarray((count, size), self.values.dtype, self.values, 0, (0, self.values.itemsize)),
        )

    def dense(self, used: Array, absent: float) -> Iterator[Array]:
        """These ascending columns, in consecutive pieces."""
        for span in spans(len(self.first) - 1, len(used)):
            first = self.first[span.start : span.stop + 1]
            columns, values = (x[first[0] : first[-1]] for x in (self.columns, self.values))
            piece = np.full((len(first) - 1, len(used)), absent, values.dtype)
            row = np.repeat(np.arange(len(piece)), np.diff(first))
            place = used.searchsorted(columns)
            kept = used.take(place, mode="clip") == columns
            piece[row[kept], place[kept]] = values[kept]
            yield piece


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def holds_plain_numbers(schema: Schema) -> bool:
    """Whether all columns are read by one rule, so that stored values can be checked together."""
    return not (
        schema.rules.array_coders or schema.rules.frame_only or schema.value_check.by_column
    )


def pieces(X: Any, schema: Schema) -> Iterator[Array]:
    """All the columns, dense."""
    found = entries(X, schema)
    for piece in found.dense(np.arange(schema.n_features), absent_value(schema)):
        yield from arrays.pieces(piece, schema)


def absent_value(schema: Schema) -> float:
    if schema.absent is None:
        raise InputTypeError("This model refuses sparse matrices. Pass X.toarray().")
    return schema.absent


def entries(X: Any, schema: Schema, used: Array | None = None) -> Entries:
    """A matrix's entries. Those outside the `used` columns are checked, but may be left out."""
    check_shape(X.shape, schema)
    absent_value(schema)
    if X.format == "csc" and used is not None:  # to turn all of it would take a step a column
        _values(X.data[: X.nnz], schema)
        X = _without_duplicates(X[:, used].tocsr())
        columns = used[X.indices]
    else:
        X = _without_duplicates(X.tocsr())  # as the sources do, which sums a COO matrix's
        columns = X.indices
    size = min(X.nnz, len(columns), len(X.data))
    # Compiled code trusts these, so no negative or larger number may pass.
    first = np.minimum(X.indptr.astype(np.uint64), size).view(np.int64)
    return Entries(
        first, np.ascontiguousarray(columns[:size], np.int32), _values(X.data[:size], schema)
    )


def _without_duplicates(X: Any) -> Any:
    if X.has_canonical_format:
        return X
    summed = X.copy()
    summed.sum_duplicates()
    if summed.nnz != X.nnz:
        raise InputError(
            "X stores some entries twice, and source libraries do not agree on which counts "
            "in this format. Call X.sum_duplicates() first."
        )
    return summed


def dtype_of_values(given: np.dtype[Any], schema: Schema) -> np.dtype[Any]:
    return np.promote_types(arrays.cast_of(given, schema), np.float32)


def _values(data: Array, schema: Schema) -> Array:
    dtype = dtype_of_values(data.dtype, schema)
    values = np.ascontiguousarray(data if data.dtype == dtype else arrays.cast(data, dtype))
    if holds_plain_numbers(schema):  # or else they are checked once they are dense
        schema.value_check.run_anywhere(values)
    if schema.absent and not math.isnan(schema.absent) and (values == schema.absent).any():
        raise InputError(
            f"X stores the value {schema.absent!r}, which this model keeps as its mark for an "
            "absent entry. Replace it with 0."
        )
    return values
