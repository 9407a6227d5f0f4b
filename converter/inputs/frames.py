"""pandas, Polars and Arrow frames, each through a small class.

narwhals would stand in for these classes, but it takes ten times as long as they do to read a
pandas frame of one row. No library is imported here: whoever holds a frame has already done that.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..ir.errors import InputTypeError
from ..ir.program import Array
from ..ir.rules import Gap
from ..ir.schema import Schema
from . import columns, names, text
from .arrays import NATIVE
from .columns import GAPS, Column, Factors, Kind, Times, dtype_name
from .tables import PartialBlock, Table

FEW_COLUMNS = 40  # up to here, pandas hands over each sooner than it gathers them all
FEW_ROWS = 4096  # beyond, the copies that gathering makes cost more than it saves


class Frame(ABC):
    """A library's frame, as far as treefold needs it."""

    def __init__(self, X: Any) -> None:
        self.X = X

    @abstractmethod
    def labels(self) -> list[Any]: ...

    @abstractmethod
    def table(self, labels: list[Any], places: Sequence[int]) -> Table:
        """The columns at these places, none of which is read yet."""

    @abstractmethod
    def select(self, places: list[int]) -> Any:
        """The library's own frame of these columns."""

    def view(self) -> Array | None:
        """The frame's own memory, if that is one array of a native dtype."""
        return None


class PandasFrame(Frame):
    """It uses two of pandas' private names, which are only shortcuts: it works without them."""

    def labels(self) -> list[Any]:
        return self.X.columns.tolist()

    def table(self, labels: list[Any], places: Sequence[int]) -> Table:
        shape, array_at = (len(self.X), len(places)), self._array_at()
        found: list[Any]
        if len(places) <= FEW_COLUMNS:
            found = [PandasColumn(labels[i], array_at(i)) for i in places]
            return NarrowTable(found, shape)
        traits = [NUMPY_TRAITS.get(type(x)) or _other_traits(x) for x in self.X.dtypes.tolist()]
        found = [LazyColumn(labels[i], array_at, i, traits[i]) for i in places]
        return WideTable(found, shape, self.X, places, traits)

    def select(self, places: list[int]) -> Any:
        return self.X.iloc[:, places]

    def view(self) -> Array | None:
        # `values` would copy a frame of several blocks.
        is_one_block = getattr(getattr(self.X, "_mgr", None), "is_single_block", False)
        if not is_one_block or len(self.X.columns) < 2:
            return None
        return values if (values := self.X.values).dtype in NATIVE else None

    def _array_at(self) -> Callable[[int], Any]:
        """Gives a numpy array, or an extension array. A Series takes ten times as long to make."""

        def by_series(place: int) -> Any:
            series = self.X.iloc[:, place]
            return series.values if _traits(series.dtype).in_numpy else series.array

        return getattr(self.X, "_get_column_array", by_series)


class Traits(NamedTuple):
    """What a pandas dtype says about its column. The first four are as in `Column`."""

    kind: Kind
    dtype: str
    in_numpy: bool
    gaps: tuple[Gap, ...]
    numeric: bool  # one of numpy's own dtypes for numbers
    floats: bool
    arrow_type: bool  # Arrow's string views or dictionaries, which pandas holds but cannot read


def _traits(dtype: Any) -> Traits:
    letter = dtype.kind
    kind: Kind = "other"
    if letter in "OUST":
        kind = "category" if hasattr(dtype, "categories") else "text"
    in_numpy = isinstance(dtype, np.dtype) and letter not in "mM"
    name, numeric = dtype_name(dtype), in_numpy and letter in "biuf"
    arrow_type = name.startswith(("string_view", "dictionary"))
    gaps = GAPS.get(letter, ()) if in_numpy else ("number",) if letter in "biuf" else ()
    gaps = ("NaN",) if name in ("str", "category") else gaps  # the others hold pandas.NA
    return Traits(kind, name, in_numpy, gaps, numeric, letter == "f", arrow_type)


NUMPY_TRAITS = {type(dtype): _traits(dtype) for dtype in map(np.dtype, "?bBhHiIlLqQefdO")}
#: Those of pandas' usual dtypes for text, once they have been met.
TEXT_TRAITS: dict[str, Traits | None] = dict.fromkeys(["str", "string", "category"])


def _other_traits(dtype: Any) -> Traits:
    if (found := TEXT_TRAITS.get(name := dtype.name)) is None:
        found = _traits(dtype)
        if name in TEXT_TRAITS:
            TEXT_TRAITS[name] = found
    return found


class NarrowTable(Table):
    """Its columns' arrays are at hand."""

    columns: list[PandasColumn]  # type: ignore[assignment]

    def only_row(self) -> list[Any]:
        if any(x.traits.arrow_type for x in self.columns):
            return super().only_row()
        return [x.data.item(0) if x.in_numpy else x.data[0] for x in self.columns]

    def start_block(self, span: slice, wanted: list[int], dtype: np.dtype[Any]) -> PartialBlock:
        block, _ = super().start_block(span, wanted, dtype)
        plain = {i for i in wanted if self.columns[i].traits.numeric}
        for i in plain:
            block[i] = self.columns[i].data[span]
        return block, plain


@dataclass
class WideTable(Table):
    """It asks pandas for many columns at once."""

    X: Any
    places: Sequence[int]
    traits: list[Traits]  # of all the frame's columns

    def only_row(self) -> list[Any]:
        if all(x.in_numpy for x in self.traits):
            values = self.X.to_numpy(object)[0].tolist()
        elif any(x.arrow_type for x in self.traits):
            return super().only_row()
        elif any(x.kind == "text" or x.floats for x in self.traits):
            values = self.X.iloc[0].tolist()
        else:  # pandas 2 could give the row an integer dtype, though a category is missing
            return super().only_row()
        return [values[i] for i in self.places]

    def start_block(self, span: slice, wanted: list[int], dtype: np.dtype[Any]) -> PartialBlock:
        traits, count = self.traits, span.stop - span.start
        plain = [i for i in wanted if traits[self.places[i]].numeric]
        places = [self.places[i] for i in plain]
        if len(traits) <= 2 * len(plain) and all(x.numeric for x in traits):
            values = _rows(self.X, span).to_numpy(dtype).T
            if len(plain) == self.shape[1]:
                in_order = places == list(range(len(traits)))
                return values if in_order else values[places], range(len(plain))
            values = values[places]
        elif len(plain) > FEW_COLUMNS and count <= FEW_ROWS:
            values = _rows(self.X, span).take(places, axis=1).to_numpy(dtype).T
        else:
            return super().start_block(span, wanted, dtype)
        block, _ = super().start_block(span, wanted, dtype)
        block[plain] = values
        return block, set(plain)


def _rows(X: Any, span: slice) -> Any:
    return X if span.stop - span.start == len(X) else X.iloc[span]


class PandasColumn(Column):
    """`data` is a numpy array, or one of pandas' extension arrays."""

    kind: Kind = "other"
    dtype, in_numpy = "", False
    gaps: tuple[Gap, ...] = ()

    def __init__(self, name: Any, data: Any) -> None:
        self.name, self.data, dtype = name, data, data.dtype
        self.traits = traits = NUMPY_TRAITS.get(type(dtype)) or _other_traits(dtype)
        self.kind, self.dtype, self.in_numpy, self.gaps = traits[:4]

    def items(self, span: slice) -> list[Any]:
        if self.traits.arrow_type:
            return self._in_arrow().items(span)
        part = _part(self.data, span)
        return (np.asarray(part, object) if self.kind == "text" else part).tolist()

    def numbers(self, span: slice) -> Array | None:
        if self.in_numpy:
            return super().numbers(span)
        if self.data.dtype.kind not in "biuf":
            return None
        return _part(self.data, span).to_numpy(np.float64, na_value=np.nan)

    def texts(self, span: slice) -> text.Texts | None:
        is_arrow = getattr(self.data.dtype, "storage", "").startswith("pyarrow")
        if is_arrow and (held := self._in_arrow()).kind == "text":
            return held.texts(span)
        return super().texts(span)

    def times(self, span: slice) -> Times | None:
        if (dtype := self.data.dtype).kind not in "mM":
            return None
        if hasattr(dtype, "pyarrow_dtype"):
            return self._in_arrow().times(span)
        counts = _part(self.data, span).asi8.view(f"{dtype.kind}8[{self.data.unit}]")
        return Times(counts, str(getattr(dtype, "tz", "")))

    def factors(self, span: slice) -> Factors:
        if self.kind == "category":
            return Factors(self.data.codes[span], self.data.dtype.categories)
        if self.traits.arrow_type:
            return self._in_arrow().factors(span)
        return Factors(*sys.modules["pandas"].factorize(_part(self.data, span)))

    def _in_arrow(self) -> Column:
        return ArrowColumn(self.name, self.data.__arrow_array__())


class LazyColumn(PandasColumn):
    """Its values are not asked of pandas until they are needed."""

    def __init__(self, name: Any, read: Callable[[int], Any], place: int, traits: Traits) -> None:
        self.name, self._read, self._place, self.traits = name, read, place, traits
        self.kind, self.dtype, self.in_numpy, self.gaps = traits[:4]

    @cached_property
    def data(self) -> Any:
        return self._read(self._place)


class PolarsFrame(Frame):
    def labels(self) -> list[Any]:
        return self.X.columns

    def table(self, labels: list[Any], places: Sequence[int]) -> Table:
        series = self.X.get_columns()
        found: list[Column] = [PolarsColumn(labels[i], series[i]) for i in places]
        return Table(found, (len(self.X), len(found)))

    def select(self, places: list[int]) -> Any:
        return self.X[:, places]


class PolarsColumn(Column):
    @cached_property
    def _type(self) -> str:
        return self.data.dtype.base_type().__name__

    @property
    def kind(self) -> Kind:
        # A Categorical's codes depend on what else the process has read, so only its text counts.
        if self._type == "Enum":
            return "category"
        return "text" if self._type in ("String", "Categorical", "Object") else "other"

    def items(self, span: slice) -> list[Any]:
        return _part(self.data, span).to_list()

    def numbers(self, span: slice) -> Array | None:
        if self.kind != "other" or self.data.dtype.is_nested():
            return None
        part = _part(self.data, span)
        if self._type in ("Date", "Int128", "UInt128"):  # a date counts days, for scikit-learn too
            part = part.to_physical().cast(float)
        return Column(self.name, part.to_numpy()).numbers(slice(None))

    def texts(self, span: slice) -> text.Texts | None:
        if "pyarrow" not in sys.modules or self._type != "String":
            return super().texts(span)
        return text.of_arrow(_part(self.data, span).to_arrow())

    def times(self, span: slice) -> Times | None:
        if self._type not in ("Date", "Datetime", "Duration"):
            return None
        zone = getattr(self.data.dtype, "time_zone", None)
        return Times(_part(self.data, span).to_numpy(), zone or "")

    def factors(self, span: slice) -> Factors:
        polars, part = sys.modules["polars"], _part(self.data, span)
        if self._type in ("String", "Categorical"):
            part = part.cast(polars.String)
            part = part.cast(polars.Enum(part.drop_nulls().unique()))
        elif self.kind != "category":
            rounded = part.dtype.is_integer() and (part.null_count() or "128" in self._type)
            if rounded or part.dtype.is_nested() or part.dtype.is_temporal():
                return columns.ListColumn(self.name, part.to_list()).factors(slice(None))
            return Column(self.name, part.to_numpy()).factors(slice(None))
        index = part.to_physical().cast(polars.Int32).fill_null(-1)
        return Factors(index.to_numpy(), part.dtype.categories.to_numpy())


class ArrowFrame(Frame):
    def labels(self) -> list[Any]:
        return self.X.schema.names

    def table(self, labels: list[Any], places: Sequence[int]) -> Table:
        found: list[Column] = [ArrowColumn(labels[i], self.X.column(i)) for i in places]
        return Table(found, (len(self.X), len(found)))

    def select(self, places: list[int]) -> Any:
        return self.X.select(places)


class ArrowColumn(Column):
    """`data` is an array, in one chunk or several."""

    @cached_property
    def _type(self) -> str:
        return str(self.data.type)

    @cached_property
    def _unified(self) -> Any:
        """With one dictionary for all chunks, so that codes mean the same in each."""
        if self.kind != "category":
            return self.data
        if self.data.num_chunks > 1 and any(x.dictionary.null_count for x in self.data.chunks):
            raise InputTypeError(
                "its chunks have nulls in their dictionaries, and Arrow cannot join those. Cast "
                "it to the type of its values."
            )
        return self.data.unify_dictionaries()

    @property
    def kind(self) -> Kind:
        if self._type.startswith("dictionary"):
            return "category"
        return "text" if self._type in ("string", "large_string", "string_view") else "other"

    @property
    def dtype(self) -> str:
        return dtype_name(self.data.type)

    def items(self, span: slice) -> list[Any]:
        return _part(self.data, span).to_pylist()

    def numbers(self, span: slice) -> Array | None:
        if self.kind != "other":
            return None
        part = _part(self.data, span)
        if self._type.startswith("date"):  # the count that it holds, as for scikit-learn
            part = part.cast(f"int{part.type.bit_width}")
        return Column(self.name, part.to_numpy(zero_copy_only=False)).numbers(slice(None))

    def texts(self, span: slice) -> text.Texts | None:
        return text.of_arrow(self._joined(span))

    def times(self, span: slice) -> Times | None:
        if not self._type.startswith(("date", "timestamp", "duration")):
            return None
        values = _part(self.data, span).to_numpy(zero_copy_only=False)
        return Times(values, getattr(self.data.type, "tz", None) or "")

    def factors(self, span: slice) -> Factors:
        part = self._joined(span)
        times = "date" in self._type or "time" in self._type or "duration" in self._type
        if self.kind == "other" and not (times or self._type.startswith(("int", "uint"))):
            return Column(self.name, part.to_numpy(zero_copy_only=False)).factors(slice(None))
        part = part.dictionary_encode()
        index = part.indices.cast("int32").fill_null(-1)
        levels = part.dictionary
        if times or levels.null_count:  # numpy would drop a time zone, or round integers
            return Factors(index.to_numpy(), np.fromiter(levels.to_pylist(), object, len(levels)))
        return Factors(index.to_numpy(), levels.to_numpy(zero_copy_only=False))

    def _joined(self, span: slice) -> Any:
        if not hasattr(self.data, "num_chunks"):
            return _part(self.data, span)
        part = _part(self._unified, span)
        return part.chunk(0) if part.num_chunks == 1 else part.combine_chunks()


def _part(data: Any, span: slice) -> Any:
    """A slice takes microseconds to make, and most calls want the whole."""
    return data if span.stop - span.start == len(data) else data[span]


FRAMES: dict[str, type[Frame]] = {
    "pandas": PandasFrame,
    "polars": PolarsFrame,
    "pyarrow": ArrowFrame,
}
TABLES = ("DataFrame", "Table", "RecordBatch")
COLUMNS = ("Series", "Array", "ChunkedArray", "ExtensionArray", "Index")


def library_of(X: Any) -> str | None:
    """The library whose frame this is, if it is one."""
    library, name = known_class(X)
    if name == "LazyFrame":
        raise InputTypeError("X is a Polars LazyFrame. Pass X.collect().")
    return library if name in TABLES else None


def known_class(X: Any) -> tuple[str, str]:
    """The library and the name of the table or series class that this inherits, or blanks."""
    return _known_class(type(X))  # type: ignore[arg-type]


@lru_cache(256)
def _known_class(kind: type) -> tuple[str, str]:
    for base in kind.__mro__:
        library = base.__module__.partition(".")[0]
        if library in FRAMES and base.__name__ in (*TABLES, *COLUMNS, "LazyFrame"):
            return library, base.__name__
    return "", ""


def column_of(name: Any, values: Any) -> Column | None:
    """A library's series or array as a column."""
    library, kind = known_class(values)
    if library == "pandas" and kind in COLUMNS:
        frame = sys.modules["pandas"].Series(values, copy=False).to_frame()
        return PandasFrame(frame).table([name], [0]).columns[0]
    if kind in COLUMNS:
        return (PolarsColumn if library == "polars" else ArrowColumn)(name, values)
    return Column(name, values) if type(values) is np.ndarray and values.ndim == 1 else None


def view_or_table(X: Any, library: str, schema: Schema) -> Array | Table:
    """A view of the frame's memory if that holds just what the model reads, or else a `Table`."""
    frame = FRAMES[library](X)
    labels = frame.labels()
    places = names.positions(labels, schema)
    rules = schema.rules
    needs_no_encoding = isinstance(places, range) and not (
        rules.coders or rules.unused or rules.frame_only or schema.unplaced_levels
    )
    view = frame.view() if needs_no_encoding else None
    return frame.table(labels, places) if view is None else view


def columns_of(X: Any, library: str, schema: Schema) -> list[Column]:
    """The frame's columns, in the model's order."""
    frame = FRAMES[library](X)
    labels = frame.labels()
    return frame.table(labels, names.positions(labels, schema)).columns


def select(X: Any, library: str, schema: Schema) -> Any:
    """The frame with just the model's columns, in the model's order."""
    frame = FRAMES[library](X)
    found = list(names.positions(labels := frame.labels(), schema))
    if schema.names is not None:  # leave out the stand-ins for unused columns
        lacking = {i for i in schema.rules.unused if str(labels[found[i]]) != schema.names[i]}
        found = [place for i, place in enumerate(found) if i not in lacking]
    return frame.select(found)
