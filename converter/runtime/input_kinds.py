"""What kind of input some rows are, and so which of a model's variants serves them.

A step computes in float32 if that is the joint dtype of its group of columns. Input on which that
cannot be told is refused here.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..inputs import Encoded, Table, encode, is_sparse
from ..inputs.columns import dtype_name
from ..ir.errors import InputError, InputTypeError
from ..ir.schema import Schema
from . import overflow
from .variants import DEFAULT, INTEGERS, SPARSE, Group, InputKind, Variants

SMALL_INTEGERS = {"bool", "int8", "uint8", "int16", "uint16"}
FIT_FLOAT32 = SMALL_INTEGERS | {"float16", "float32"}
FOREIGN = "foreign "  # before the name of a dtype that is not numpy's own


class AmbiguousDtypes(InputError):
    """The steps might compute in float32 or in float64."""


def kind_of(X: Any, variants: Variants, dtypes: Sequence[str] = ()) -> InputKind:
    """For opened rows. `dtypes` are those that the columns had, if kept steps have widened them."""
    if len(variants.specs) == 1 and not variants.integer_limits:
        return DEFAULT
    if isinstance(X, Encoded) and variants.float32_columns:  # records have no dtypes of their own
        return kind_of_dtypes(variants, variants.column_dtypes)
    schema = variants.default.schema
    if variants.groups or variants.integer_limits:
        dtypes = dtypes or dtypes_of(X, schema)
        plain = [name.removeprefix(FOREIGN) for name in dtypes]
        overflow.refuse(variants.integer_limits, schema, X, plain)
        _check_dtypes_unambiguous(variants, dtypes, plain)
        _check_scalars_unambiguous(variants, X)
    if SPARSE in variants.specs and is_sparse(X):
        return SPARSE
    if INTEGERS in variants.specs and _holds_integers(X):
        return INTEGERS
    if variants.rounds_frames and isinstance(X, Table):
        _refuse_rounded(X, schema)
    return kind_of_dtypes(variants, plain) if variants.groups else DEFAULT


def kind_of_dtypes(variants: Variants, dtypes: Sequence[str]) -> InputKind:
    """For dense rows whose columns have these of numpy's dtypes."""
    if "float32" not in dtypes and "float16" not in dtypes:
        return DEFAULT
    float32 = set()
    for group in variants.groups:
        found = {dtypes[i] for i in group}
        if found <= FIT_FLOAT32 and "float32" in found:
            float32.add(group)
        elif found <= FIT_FLOAT32 and "float16" in found:
            raise InputTypeError("The pipeline's steps would compute in float16. Pass float32.")
    return InputKind(frozenset(float32))


def dtypes_of(X: Any, schema: Schema) -> list[str]:
    """The dtype of each column of opened rows."""
    if isinstance(X, Table):
        return [x.dtype if x.in_numpy else FOREIGN + x.dtype for x in X.columns]
    dtype, count = getattr(X, "dtype", "float64"), schema.n_features
    if isinstance(dtype, np.dtype):
        return [FOREIGN * (not dtype.isnative) + dtype_name(dtype.newbyteorder("="))] * count
    return [str(dtype).removeprefix("torch.").replace("bfloat", "float")] * count


def _check_dtypes_unambiguous(variants: Variants, dtypes: Sequence[str], plain: list[str]) -> None:
    """scikit-learn widens a foreign float32, unless an earlier step has made an array of it."""
    for group in variants.groups if "float32" in plain else ():
        found = {plain[i] for i in group} - SMALL_INTEGERS - {"category"}
        if found == {"float32"} and any(plain[i] != dtypes[i] for i in group):
            raise _ambiguous(variants, group)
    for group in variants.small_integer_groups:
        if SMALL_INTEGERS.issuperset(small := {plain[i] for i in group}):
            raise _ambiguous(variants, group, f" ({', '.join(sorted(small))})")


def _check_scalars_unambiguous(variants: Variants, X: Any) -> None:
    """Whether scikit-learn widens float32 in lists and records depends on the first step."""
    if variants.groups and isinstance(X, list | tuple) and X:
        if np.iterable(X[0]) and any(isinstance(x, np.float32) for x in X[0]):
            raise _ambiguous(variants, variants.groups[0])
    elif variants.groups and isinstance(X, Encoded):
        schema = variants.default.schema
        for number, values in enumerate(X.values):
            if np.float32 not in map(type, values):
                continue
            grouped = {i for group in variants.groups for i in group}
            for i in sorted(grouped.difference(schema.rules.coders)):
                if isinstance(values[i], np.float32):
                    raise AmbiguousDtypes(
                        f"Record {number}, key {schema.labels[i]!r}: with a float32 value, "
                        "treefold cannot tell whether the pipeline would compute in float32 or in "
                        "float64. Pass Python's floats, or a frame."
                    )


def _ambiguous(variants: Variants, group: Group, dtypes: str = "") -> AmbiguousDtypes:
    return AmbiguousDtypes(
        f"With the dtypes of the columns {variants.labels(group)}{dtypes}, treefold cannot tell "
        "whether the pipeline would compute in float32 or in float64. Cast them to float64, or to "
        "numpy's float32 in an array or a pandas frame."
    )


def _holds_integers(X: Any) -> bool:
    if isinstance(X, Table | Encoded) or is_sparse(X):
        return False
    if isinstance(X, list | tuple):
        return all(np.asarray(row).dtype.kind in "iu" for row in X)
    return "int" in str(getattr(X, "dtype", ""))


def _refuse_rounded(X: Table, schema: Schema) -> None:
    if X.shape[0] and all(isinstance(value, Integral) for value in X.only_row()):
        rows = encode(X, schema, np.dtype(np.float64), {})
        if len(columns := np.nonzero(np.abs(rows - rows.astype(np.float32)) > 0)[1]):
            raise InputError(
                f"Column {schema.labels[columns[0]]!r} has integers beyond 2^24. The source "
                "makes one array of a frame of integers, and LightGBM rounds that to float32. "
                "Pass X.to_numpy() for the same answers, or floats to have nothing rounded."
            )
