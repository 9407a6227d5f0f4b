"""The ways to hold rows, and what the source is asked in each case."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse

from routes.data import to_polars
from routes.dice import Entry, always
from routes.learners import is_numeric


def as_trained(data, rows):
    return data.as_trained(rows)


def without_polars(data, rows):
    """The source reads float32, and gaps in text, otherwise in Polars than in pandas or numpy."""
    return rows.copy() if data.form == "polars" else data.as_trained(rows)


def widened(data, rows):
    """As trained, but with Python's floats. Nothing says that those were once float32."""
    return data.as_trained(rows.astype(dict.fromkeys(rows.select_dtypes("float32"), "float64")))


def never(_):
    return False


@dataclass(frozen=True)
class Container(Entry):
    """`make(data, rows)` fills it. The source is given the same, if `direct(data)` and it answers.

    Otherwise it is given each of `instead`, and any of those answers is right.
    """

    direct: Callable = always
    instead: tuple = (as_trained,)
    foreign: bool = False  # whether it lacks numpy's dtypes


def cast(rows, dtype):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        rows = rows.astype("float64").fillna(0).round().clip(limits.min, limits.max)
    return rows.astype(dtype)


def array(dtype, weight, hold=np.ascontiguousarray, direct=always, foreign=False):
    def make(data, rows):
        return hold(cast(rows, dtype).to_numpy(copy=True))

    def same_values(data, rows):
        return without_polars(data, cast(rows, dtype))

    instead = PYTHON_FLOATS if foreign else (same_values,)
    return Container(make, weight, is_numeric, direct, instead, foreign)


def frame(dtype, weight):
    def make(data, rows):
        return rows.astype(dict.fromkeys(data.numbers, dtype))

    def same_values(data, rows):
        return data.as_trained(make(data, rows))

    return Container(make, weight, instead=(same_values,))


def rearranged(make, weight, when=always):
    """Training's columns of pandas or numpy, in a form about which the source is not asked."""
    return Container(make, weight, when, never, (without_polars,))


def tensor(values):
    import torch

    return torch.from_numpy(values)


def sparse(kind):
    """An absent entry means what the source takes it to mean, so nothing can stand in for it."""
    return Container(lambda data, rows: kind(rows.to_numpy()), 0.4, is_numeric, instead=())


def lists(data, rows):
    return rows.to_numpy("float64").tolist()


def reordered(data, rows):
    return rows[rows.columns[::-1]].copy()


def with_an_index_and_more(data, rows):
    return rows.assign(note="unused").set_axis(range(2 * len(rows), 0, -2))


def other_categories(data, rows):
    """The levels that these rows have, in another order."""
    levels = {name: sorted(set(rows[name].dropna()), reverse=True) for name in data.levels}
    columns = {name: pd.Categorical(rows[name].astype(object), levels[name]) for name in levels}
    return rows.assign(**columns)


def objects(data, rows):
    return rows.astype(dict.fromkeys(data.levels, object))


def nullable(data, rows):
    names = {"float32": "Float32", "float64": "Float64", "int64": "Int64", "bool": "boolean"}
    names |= {"str": "string"}
    return rows.astype({name: names.get(str(kind), kind) for name, kind in rows.dtypes.items()})


def plain_levels(data, rows):
    """Only text stays a category, since Polars has no other kind."""
    text = [name for name in data.levels if all(isinstance(x, str) for x in data.X[name].dropna())]
    return objects(data, rows).assign(**{name: rows[name] for name in text})


def polars(data, rows):
    return to_polars(plain_levels(data, rows))


def arrow(data, rows):
    import pyarrow

    return pyarrow.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()


def columns_of_lists(data, rows):
    def values(column):
        return [None if pd.isna(x) else x for x in column.astype(object)]

    return {name: values(rows[name]) for name in rows}


def columns_of_arrays(data, rows):
    return {name: column.to_numpy(copy=True) for name, column in objects(data, rows).items()}


def records(data, rows):
    """A lone record is not put in a list."""
    columns = columns_of_lists(data, rows)
    found = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return found[0] if len(found) == 1 else found


def series(data, rows):
    """Records as `iloc` gives them. A lone one is not put in a list."""
    found = [row for _, row in all_objects(data, rows).iterrows()]
    return found[0] if len(found) == 1 else found


def all_objects(data, rows):
    return rows.astype(object)


def is_pandas(data):
    return data.form == "pandas"


def has_levels(data):
    return bool(data.levels)


def fits_arrow(data):
    """Arrow has no intervals, and its names are text."""
    return not data.has("intervals") and (data.named or data.form == "array")


AS_TRAINED = Container(as_trained, 3)
PYTHON_FLOATS = (as_trained, widened)

# The manual departs from the source in two ways, and there the source is not asked directly: names
# count for more than positions, and None, NaN and null are all the missing value of training.
CONTAINERS = {
    "as trained": AS_TRAINED,
    "float32 array": array("float32", 2),
    "float64 array": array("float64", 2),
    "float32 array by columns": array("float32", 0.5, np.asfortranarray),
    "float16 array": array("float16", 0.1),
    "int64 array": array("int64", 0.6),
    "int32 array": array("int32", 0.3),
    "uint32 array": array("uint32", 0.2),
    "uint8 array": array("uint8", 0.3),
    "int8 array": array("int8", 0.2),
    "array of objects": array("float64", 0.2, lambda x: x.astype(object), foreign=True),
    "float32 tensor": array("float32", 0.3, tensor, never),
    "CSR": sparse(scipy.sparse.csr_matrix),
    "CSC": sparse(scipy.sparse.csc_matrix),
    "lists": Container(lists, 1, is_numeric, instead=PYTHON_FLOATS, foreign=True),
    "float32 frame": frame("float32", 1),
    "float64 frame": frame("float64", 1),
    "reordered frame": rearranged(reordered, 1.5, lambda data: data.named),
    "reordered positions": Container(reordered, 3, lambda data: is_pandas(data) and not data.named),
    "wider frame": rearranged(with_an_index_and_more, 0.7, lambda data: data.named),
    "other categories": rearranged(other_categories, 1.5, has_levels),
    "levels as objects": rearranged(objects, 1, has_levels),
    "nullable frame": Container(nullable, 1, direct=is_numeric, foreign=True),
    "Polars": Container(polars, 1.5, fits_arrow, is_numeric, foreign=True),
    "Arrow": Container(arrow, 1, fits_arrow, is_numeric, foreign=True),
    "records": Container(records, 3, direct=never, instead=PYTHON_FLOATS),
    "Series": Container(series, 0.4, direct=never, instead=PYTHON_FLOATS),
    "objects": Container(all_objects, 0.4, direct=is_numeric, instead=PYTHON_FLOATS, foreign=True),
    "columns of lists": Container(columns_of_lists, 0.7, direct=never, instead=PYTHON_FLOATS),
    "columns of arrays": rearranged(columns_of_arrays, 0.7),
}
