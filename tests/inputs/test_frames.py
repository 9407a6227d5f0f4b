"""pandas, Polars and Arrow frames: names, categories, missing values and copies."""

from dataclasses import dataclass, field

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.schemas import coded

import treefold
from treefold import inputs
from treefold.inputs import tables
from treefold.ir.coders import Levels
from treefold.ir.errors import InputError, InputTypeError
from treefold.ir.schema import Schema

F64, NAN = np.dtype("float64"), np.nan
XY = Levels(("x", "y"))


def in_chunks(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return pa.concat_tables([table[:1], table[1:]])


@pytest.fixture(
    params=[pd.DataFrame, pl.from_pandas, in_chunks, pa.RecordBatch.from_pandas],
    ids=["pandas", "polars", "table", "batch"],
)
def hold(request):
    """Turns a pandas frame into each library's."""
    return request.param


def assert_reads(X, schema, expected, memo=None):
    np.testing.assert_array_equal(
        inputs.encode(X, schema, F64, {} if memo is None else memo), expected
    )


@dataclass
class Recording:
    """A coder that notes what it is asked."""

    asked: list = field(default_factory=list)
    in_arrays, hashes = True, False

    def code(self, value):
        return self.encode([value])[0]

    def encode(self, values):
        self.asked += values
        return XY.encode(values)


def test_numeric_nullable_and_bool_columns(hold):
    frame = pd.DataFrame(
        {
            "big": [2**24 + 1, 0],
            "single": np.array([0.1, NAN], np.float32),
            "flag": [True, False],
            "count": pd.array([None, 3], "Int64"),
            "ratio": pd.array([0.1, None], "Float64"),
            "maybe": pd.array([None, True], "boolean"),
            "arrow": pd.array([4, None], "int8[pyarrow]"),
        }
    )
    expected = [[2**24 + 1, np.float32(0.1), 1, NAN, 0.1, NAN, 4], [0, NAN, 0, 3, NAN, 1, NAN]]
    schema = Schema(7, F64, others_as_float32=True)
    assert_reads(hold(frame), schema, expected)
    assert_reads(hold(frame[:0]), schema, np.zeros((0, 7)))
    assert_reads(frame.to_numpy(), Schema(7, F64), expected)


def test_columns_are_matched_by_name(hold):
    frame = pd.DataFrame({"note": ["?"], "b c": [2.0], "a": [1.0]})
    assert_reads(hold(frame), Schema(2, F64, ("a", "b c")), [[1, 2]])
    assert_reads(hold(frame), Schema(2, F64, ("a", "b_c")), [[1, 2]])
    assert_reads(hold(frame[["b c", "a"]]), Schema(2, F64), [[2, 1]])
    with pytest.raises(InputError, match="lacks the column 'd'"):
        inputs.read(hold(frame), Schema(2, F64, ("a", "d")), {})
    with pytest.raises(InputError, match="3 columns"):
        inputs.read(hold(frame), Schema(2, F64), {})


def test_pandas_labels_that_are_not_strings_or_not_unique():
    def frame(labels):
        return pd.DataFrame([[1.0, 2.0, 3.0]], columns=labels)

    assert_reads(frame([5, 6, 7]), Schema(2, F64, ("7", "5")), [[3, 1]])
    nested = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])
    assert_reads(frame(nested), Schema(2, F64, ("b 1", "a 2")), [[3, 2]])
    assert_reads(frame(["a b", "a_b", "c"]), Schema(2, F64, ("a_b", "a b")), [[2, 1]])
    assert_reads(frame(["a", "a", "b"]), Schema(1, F64, ("b",)), [[3]])
    with pytest.raises(InputError, match="'a' more than once"):
        inputs.read(frame(["a", "a", "b"]), Schema(2, F64, ("a", "b")), {})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_pandas_frame_of_one_dtype_is_not_copied(dtype):
    frame = pd.DataFrame(np.ones((5, 2), dtype), columns=["a", "b"])
    for names in (None, ("a", "b")):
        (piece,) = inputs.read(frame, Schema(2, F64, names), {})[1]
        assert np.shares_memory(piece, frame["a"].to_numpy())


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_categories_are_coded_by_value_a_piece_at_a_time(hold, dtype, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_BYTES", 16)
    monkeypatch.setattr(tables, "LEAST_ROWS", 1)
    frame = pd.DataFrame({"a": pd.Series(["y", None, "new", "x", "y"], dtype=dtype)})
    schema = Schema(1, F64, rules=coded({0: XY}))
    assert [len(piece) for piece in inputs.read(hold(frame), schema, {})[1]] == [2, 2, 1]
    assert_reads(hold(frame), schema, [[1], [NAN], [NAN], [0], [1]])
    assert_reads(hold(frame[:0]), schema, np.zeros((0, 1)))


@pytest.mark.parametrize("dtype", ["category", "Int64"])
def test_integer_categories(hold, dtype):
    if hold is pl.from_pandas and dtype == "category" and pl.__version__.startswith("1.0."):
        pytest.skip("Polars 1.0 cannot hold such a column")
    frame = pd.DataFrame({"a": pd.Series([30, None, 10], dtype="Int64").astype(dtype)})
    assert_reads(hold(frame), Schema(1, F64, rules=coded({0: Levels((10, 30))})), [[1], [NAN], [0]])
    assert_reads(hold(frame), Schema(1, F64), [[30], [NAN], [10]])


def test_arrow_chunks_with_their_own_dictionaries():
    chunks = [pa.array(values).dictionary_encode() for values in (["y", "x"], ["x", None])]
    table = pa.table({"a": pa.chunked_array(chunks)})
    assert_reads(table, Schema(1, F64, rules=coded({0: XY})), [[1], [0], [0], [NAN]])


def test_coders_see_each_value_that_occurs_once(hold):
    values = pd.Categorical(["y", "x", None] * 100, ["unused", "y", "x"])
    coder = Recording()
    inputs.encode(
        hold(pd.DataFrame({"a": values})), Schema(1, F64, rules=coded({0: coder})), F64, {}
    )
    assert sorted(coder.asked, key=str) == [None, "x", "y"]


def test_codes_are_remembered_only_while_the_levels_are_the_same():
    coder, memo = Recording(), {}
    schema = Schema(1, F64, rules=coded({0: coder}))
    frame = pd.DataFrame({"a": pd.Categorical(["x", "x", "y"])})
    assert_reads(frame[:2], schema, [[0], [0]], memo)
    assert_reads(frame, schema, [[0], [0], [1]], memo)
    assert_reads(frame[1:], schema, [[0], [1]], memo)
    assert coder.asked == ["x", "y"]
    frame["a"] = frame["a"].cat.rename_categories(["y", "x"])
    assert_reads(frame, schema, [[1], [1], [0]], memo)


def test_a_refused_category_is_named_with_its_column(hold):
    schema = Schema(1, F64, rules=coded({0: Levels(("x",), unseen=None)}))
    with pytest.raises(InputError, match="Column 'a': the category 'z'"):
        inputs.encode(hold(pd.DataFrame({"a": pd.Categorical(["x", "z"])})), schema, F64, {})


def test_coders_in_order_follow_the_order_of_training(hold):
    schema = Schema(
        3, F64, ("a", "n", "b"), category_dtype="in_order", unplaced_levels=(XY, Levels(("y", "x")))
    )
    frame = pd.DataFrame({"extra": ["x"], "b": ["x"], "n": [5], "a": ["x"]})
    assert_reads(hold(frame), schema, [[0, 5, 1]])
    frame = frame.astype(dict.fromkeys(["extra", "a", "b"], "category"))
    assert_reads(hold(frame), schema, [[0, 5, 1]])
    with pytest.raises(InputError, match=r"2 category columns, but X has 1 \(the column 'b'"):
        inputs.read(hold(frame.assign(a=0)), schema, {})


def test_own_codes():
    frame = pd.DataFrame({"a": pd.Categorical(["x", None, "y"], ["y", "x"])})
    enum = pl.DataFrame({"a": pl.Series(["x", None, "y"], dtype=pl.Enum(["y", "x"]))})
    for X in (frame, in_chunks(frame), enum):
        assert_reads(X, Schema(1, F64, category_dtype="codes"), [[1], [NAN], [0]])


@pytest.mark.parametrize(
    "values",
    [["1", "two"], pd.Categorical(["x", "y"]), pd.to_datetime([0, 1]), [[1, 2], [3, 4]]],
    ids=["text", "category", "time", "list"],
)
def test_a_column_that_is_not_numeric_is_named(hold, values):
    with pytest.raises(InputTypeError, match="Column 'odd'"):
        inputs.encode(hold(pd.DataFrame({"a": [1, 2], "odd": values})), Schema(2, F64), F64, {})


def test_a_lazy_frame_is_refused():
    with pytest.raises(InputTypeError, match="collect"):
        inputs.read(pl.LazyFrame({"a": [1]}), Schema(1, F64), {})


def test_a_model_gives_its_sources_answers_for_a_rearranged_frame(hold):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "home town": pd.Categorical(rng.choice(list("pqrs"), 300)),
            "second": 1_700_000_000 + rng.integers(9, size=300),
            "grade": pd.Categorical(rng.choice(list("uvw"), 300)),
        }
    )
    y = frame["home town"].cat.codes % 2 + frame["second"] % 3 + frame["grade"].cat.codes
    source = lightgbm.LGBMRegressor(n_estimators=4, n_jobs=1, verbose=-1).fit(frame, y)
    moved = frame.iloc[:, ::-1].assign(extra="?")
    moved["grade"] = moved["grade"].cat.reorder_categories(list("wvu"))
    fast = treefold.convert(source, "numpy", test_input=hold(moved))
    leaves = source.predict(frame, pred_leaf=True)
    np.testing.assert_array_equal(fast.apply(hold(moved)), leaves)
    np.testing.assert_array_equal(fast.apply(fast.encode(hold(moved))), leaves)
    assert fast.feature_names_in_.tolist() == source.feature_name_


EXTRAS = {
    "nothing": {},
    "number": {"extra": 1},
    "text": {"extra": "z"},
    "time": {"extra": pd.Timestamp("2024-01-31")},
}


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("held", ["number", "object", "string", "category"])
@pytest.mark.parametrize("count", [1, 3, 400, 5000])
def test_each_way_to_gather_pandas_columns_reads_the_same(count, held, extra):
    rng = np.random.default_rng(0)
    dtypes = dict(zip("abcdef", ["f8", "i8", "f4", "bool", "u1", "f8"], strict=True))
    expected = rng.integers(2, size=(count, 7)) * [0.1, 2**40 + 1, 0.5, 1, 200, -3, 1.0]
    frame = pd.DataFrame(expected, columns=[*dtypes, "kind"]).astype(dtypes)
    if held != "number":
        frame["kind"] = frame["kind"].map({0: "x", 1: "y"}).astype(held)
        frame.loc[2:2, "kind"], expected[2:3, 6] = None, NAN
    schema = Schema(7, F64, tuple(frame), rules=coded({} if held == "number" else {6: XY}))
    frame = frame.assign(**EXTRAS[extra])
    for each in (frame, frame.iloc[:, ::-1]):
        before = each.copy()
        assert_reads(each, schema, expected)
        pd.testing.assert_frame_equal(each, before)


@pytest.mark.parametrize("levels", [(7, 8), (False, True)])
def test_a_missing_category_in_a_row_without_floats(levels):
    frame = pd.DataFrame({"a": pd.Categorical([None], levels), "b": [levels[1]]})
    assert_reads(frame, Schema(2, F64, rules=coded({0: Levels(levels)})), [[NAN, levels[1]]])


@pytest.mark.parametrize("count", [1, 3])
def test_a_frame_is_read_alike_without_the_private_shortcuts_of_pandas(count):
    class Public(pd.DataFrame):
        @property
        def _get_column_array(self):
            raise AttributeError

        __getattr__ = object.__getattribute__

    text, numbers = ["y", None, "x"], pd.array([1, None, 3], "Int64")
    frame = pd.DataFrame({"t": text, "c": pd.Categorical(text), "i": numbers, "f": [0.5, 1, 2]})
    schema = Schema(4, F64, tuple(frame), coded({0: XY, 1: XY}))
    expected = [[1, 1, 1, 0.5], [NAN, NAN, NAN, 1], [0, 0, 3, 2]]
    assert not hasattr(Public(frame), "_get_column_array")
    assert_reads(Public(frame[:count]), schema, expected[:count])
