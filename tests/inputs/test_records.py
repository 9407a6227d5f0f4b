"""Records, mappings of columns, and the sources' own matrices."""

from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from types import MappingProxyType

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support.schemas import FINITE, coded
from support.specs import inside

import treefold
from treefold import inputs
from treefold.inputs import records
from treefold.ir.coders import Levels
from treefold.ir.errors import InputError, InputTypeError
from treefold.ir.schema import Schema

F64, NAN = np.dtype("float64"), np.nan
SCHEMA = Schema(2, F64, ("home_town", "n"), rules=coded({0: Levels(("x", "y"))}))
GOOD = {"home_town": "y", "n": 2}


def assert_reads(X, expected, schema=SCHEMA):
    np.testing.assert_array_equal(inputs.encode(X, schema, F64, {}), expected)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"c": rng.choice(list("pqrs"), 200), "n": rng.normal(size=200)})
    return X, X["c"].isin(["q", "s"]) + X["n"]


@pytest.mark.parametrize("hold", [dict, MappingProxyType, pd.Series])
def test_a_record_is_read_by_name(hold):
    record = hold({"extra": [{}], "n": 2, "home town": "y"})
    assert_reads(record, [[1, 2]])
    assert_reads([record, hold({"home_town": None, "n": None})], [[1, 2], [NAN, NAN]])


@pytest.mark.parametrize(
    ("value", "number"),
    [(True, 1), (Decimal("0.1"), 0.1), (np.int8(3), 3), (pd.NA, NAN), (2**70, 2.0**70)],
)
def test_numbers_of_every_kind(value, number):
    assert_reads(GOOD | {"n": value}, [[1, number]])


@pytest.mark.parametrize("hold", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_a_mapping_of_columns(hold):
    X = {"n": hold([2, 3]), "home_town": hold(["y", "new"]), "extra": 1}
    assert_reads(X, [[1, 2], [NAN, 3]])
    assert_reads(X | {"n": [None, 3]}, [[1, NAN], [NAN, 3]])
    with pytest.raises(InputError, match="'n' has 1 values, and 'home_town' has 2"):
        inputs.read(X | {"n": hold([2])}, SCHEMA, {})


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"home_town": "x"}, "Record 1 lacks the column 'n'"),
        (defaultdict(int, home_town="x"), "Record 1 lacks the column 'n'"),
        (GOOD | {"n": "3"}, "Record 1, key 'n': .*'3'"),
        (GOOD | {"n": "long" * 9999}, "Record 1, key 'n': .{,120}$"),
        (GOOD | {"n": [3]}, "Record 1, key 'n': it holds a list"),
        (GOOD | {"n": np.ones(1)}, "Record 1, key 'n': it holds a ndarray"),
        (GOOD | {"n": 10**400}, "Record 1, key 'n'"),
        (GOOD | {"n": 1j}, "Record 1, key 'n'"),
        (GOOD | {"home_town": {"a": 1}}, "Record 1, key 'home_town': it holds a dict"),
        (GOOD | {"home_town": 1}, "Record 1, key 'home_town': .*not their codes"),
        (["x", 2], "Record 1 is a list"),
    ],
)
def test_a_bad_record_is_named_with_its_key(record, message):
    with pytest.raises(InputError, match=message):
        inputs.read([GOOD, record], SCHEMA, {})
    if type(record) is dict:
        with suppress(InputError):  # either way, the quick route gives no row
            assert records.reader_of(SCHEMA).encode_one(record, False) is None


@pytest.mark.parametrize("value", [None, 1e39])
def test_a_value_that_the_source_refuses_is_named(value):
    schema = Schema(2, np.dtype("float32"), ("a", "b"), FINITE)
    with pytest.raises(InputError, match="Record 1, key 'b'"):
        inputs.read([{"a": 1, "b": 2}, {"a": 1, "b": value}], schema, {})


def test_a_model_without_names_takes_positions_for_keys():
    schema = Schema(2, F64)
    for X in ({1: 5, 0: 4}, {"1": 5, "0": 4}, pd.Series([4, 5], ["b", "a"])):
        assert_reads(X, [[4, 5]], schema)
    with pytest.raises(InputError, match="without column names"):
        inputs.read({"a": 4, "b": 5}, schema, {})
    assert_reads([pd.Series([1, 5])], [[1, 5]])  # labels that name nothing leave a plain row


def test_a_pipeline_takes_records_and_builds_no_frame(data, monkeypatch):
    X, y = data
    steps = make_column_transformer((OneHotEncoder(), ["c"]), (StandardScaler(), ["n"]))
    source = make_pipeline(steps, DecisionTreeRegressor(max_depth=5)).fit(X.assign(dropped=0), y)
    rows, expected = X.to_dict("records"), source.predict(X)
    fast = treefold.convert(source, "numpy", test_input=rows)
    monkeypatch.delattr(pd.DataFrame, "__init__")
    np.testing.assert_array_equal(fast.predict(rows), expected)
    np.testing.assert_array_equal([fast.predict(row) for row in rows[:9]], expected[:9, None])
    with pytest.raises(InputError, match="key 'c': the category 'new'"):
        fast.predict({"c": "new", "n": 0})
    with pytest.raises(InputError, match=r"key 'c'.*refuses"):
        fast.predict({"c": None, "n": 0})
    with pytest.raises(InputError, match=r"key 'n'.*float32"):
        fast.predict({"c": "p", "n": np.float32(0)})


def test_a_dmatrix_brings_its_names_categories_and_margin(data):
    X, y = data[0].astype({"c": "category"}), data[1]
    X.loc[::7, "n"] = NAN
    matrix = xgboost.DMatrix(X, y, enable_categorical=True, base_margin=np.arange(200))
    source = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, y, enable_categorical=True), 3)
    fast = treefold.convert(source, "numpy", verify=False)
    np.testing.assert_allclose(fast.predict(matrix), source.predict(matrix), 1e-6)
    if inside(fast).spec.schema.rules.coders:  # which XGBoost keeps from 3.1 on
        X["c"] = X["c"].cat.reorder_categories(list("srqp"))
    moved = xgboost.DMatrix(X[["n", "c"]], enable_categorical=True)
    np.testing.assert_array_equal(fast.apply(moved), source.predict(matrix, pred_leaf=True))
    with pytest.raises(InputTypeError, match="only the bins"):
        fast.predict(xgboost.QuantileDMatrix(X[["n"]]))
    with pytest.raises(InputTypeError, match="for XGBoost models"):
        inputs.read(matrix, SCHEMA, {})


def test_a_pool_is_read_where_it_gives_its_values_back(data):
    X, schema = pd.DataFrame({"b": [1.0], "a": [NAN]}), Schema(2, F64, ("a", "b"))
    assert_reads(catboost.Pool(X), [[NAN, 1]], schema)
    assert_reads(catboost.Pool(X.to_numpy()), [[1, NAN]], schema)
    with pytest.raises(InputError, match="baseline"):
        inputs.read(catboost.Pool(X, baseline=[[1.0]]), schema, {})
    with pytest.raises(InputTypeError, match="categories"):
        inputs.read(catboost.Pool(data[0].astype({"c": object}), cat_features=["c"]), schema, {})


@pytest.mark.parametrize("hold", [pd.array, pd.Index, pd.Categorical])
def test_columns_may_be_what_pandas_holds_in_a_series(hold):
    assert_reads({"home_town": hold(["y", None]), "n": hold([None, 3])}, [[1, NAN], [NAN, 3]])


def test_no_records_give_an_empty_result(data):
    steps = make_column_transformer((OneHotEncoder(), ["c"]), (StandardScaler(), ["n"]))
    fast = treefold.convert(make_pipeline(steps, DecisionTreeRegressor()).fit(*data), "numpy")
    assert fast.predict([]).shape == (0,)
    assert_reads([], np.empty((0, 2)))
