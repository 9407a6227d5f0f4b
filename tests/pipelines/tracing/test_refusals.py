"""Code that cannot be traced is refused at its own line, and tracing changes nothing."""

import datetime
import functools
import gc
import pickle
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support import own_code

import treefold
from treefold.ir.errors import InputError, ModelError, OptionError, VerificationError
from treefold.pipelines.tracing.operations import OPERATIONS

X = own_code.rows(60)
Y = np.random.default_rng(0).normal(size=len(X))
SCOPE = globals()
TREE = DecisionTreeRegressor(random_state=0).fit(X[["c"]].to_numpy(), Y)


def refusal(function):
    with pytest.raises(ModelError) as caught:
        treefold.convert(TREE, "numpy", X, preprocess=function)
    return str(caught.value)


def centred(column):
    return column - column.median()


def swallowing(X):
    try:
        return X[["c"]] - X.c.mean()
    except BaseException:
        return X[["c"]]


def imports_its_clock(X):
    from datetime import date

    return X[["c"]] + date.today().year


class Calendar:
    def __init__(self):
        self.year = pd.Timestamp.now().year


def counting(X):
    seen = []
    return X.c.map(lambda x: seen.append(x) or len(seen))


class Lazy:
    @functools.cached_property
    def year(self):
        return pd.Timestamp.today().year


def carrying_forward(X):
    last = 0

    def filled(x):
        nonlocal last
        last = last if x > 1e9 else x
        return last

    return X.c.map(filled)


def filling_in_dummies(X):
    found = pd.get_dummies(X.kind)
    return X[["c"]].assign(c=found["rare"] * 2 if "rare" in found else 0)


NESTED = {"a": {"year": lambda: time.localtime().tm_year}}

#: By the expression that the error must quote.
OUTSIDE_THE_ROW = {
    "column.median()": lambda X: centred(X.c),
    "X.c.mean()": swallowing,
    "X.groupby('kind')": lambda X: X.groupby("kind").c.transform("mean"),
    "X.c.shift()": lambda X: X.c.shift(),
    "X.c.rank()": lambda X: X.c.rank(),
    "np.max(X.c.values)": lambda X: X.c / np.max(X.c.values),
    "X.c / len(X)": lambda X: X.c / len(X),
    "X.shape[0] - 1": lambda X: X.c / (X.shape[0] - 1),
    "X.index % 2": lambda X: X.c * (X.index % 2),
    "X.c.iloc[0]": lambda X: X.c - X.c.iloc[0],
    "X.c.values[::-1]": lambda X: X.c.values[::-1],
    "row.name": lambda X: X.apply(lambda row: row.name, axis=1),
    "X.c + pd.Series(X.c.values)": lambda X: (X.c + pd.Series(X.c.values)).fillna(0),
    "X.c.isin(X.a)": lambda X: X.c.isin(X.a),
    "X.a.isna().any()": lambda X: X.c * 2 if X.a.isna().any() else X.c,
    "pd.cut(X.c, 3)": lambda X: pd.cut(X.c, 3).cat.codes,
    "X.kind.astype('category').cat.codes": lambda X: X.kind.astype("category").cat.codes,
    "pd.get_dummies(X.kind).values": lambda X: pd.get_dummies(X.kind).values[:, 0],
    "seen.append": counting,
    "time.time()": lambda X: X.c + time.time(),
    "date.today()": imports_its_clock,
    "datetime.datetime.now()": lambda X: datetime.datetime.now().year - X.c,
    "pd.Timestamp('today')": lambda X: pd.Timestamp("today").year - X.c,
    "pd.Timestamp.now()": lambda X: Calendar().year - X.c,
    "pd.Timestamp.today": lambda X: Lazy().year - X.c,
    "time.localtime()": lambda X: NESTED["a"]["year"]() - X.c,
    "pd.Period.now('D')": lambda X: pd.Period.now("D").year - X.c,
    "pd.to_datetime(['today'])": lambda X: pd.to_datetime(["today"])[0].year - X.c,
    "> 'now'": lambda X: pd.to_datetime(X.c.astype(str), format="%Y", errors="coerce") > "now",
    "pd.Series([1]).sample()": lambda X: X.c * pd.Series([1]).sample().iloc[0],
    "def filled(x)": carrying_forward,
    "'rare' in found": filling_in_dummies,
    "X.c if X[X.c > -1e9].empty else -X.c": lambda X: X.c if X[X.c > -1e9].empty else -X.c,
    "hash(x)": lambda X: X.kind.map(lambda x: hash(x) % 7),
    "random.random()": lambda X: X.c * (random.random() < 2),
    "np.random.default_rng(0).random()": lambda X: X.c + np.random.default_rng(0).random(),
}


@pytest.mark.parametrize("expression", OUTSIDE_THE_ROW)
def test_code_that_reads_outside_the_row_is_refused_at_its_line(expression):
    message = refusal(OUTSIDE_THE_ROW[expression])
    assert f"in {__file__}, line " in message
    assert expression in message.replace('"', "'")
    assert "depend on its batch" in message


def test_the_line_is_that_of_the_helper():
    assert f"line {centred.__code__.co_firstlineno + 1}," in refusal(lambda X: centred(X.c))


def test_dropped_rows_and_open_dummies_are_refused():
    assert "drops rows" in refusal(lambda X: X[X.c > -1][["c"]])
    assert "levels in the batch" in refusal(
        lambda X: pd.get_dummies(X[["kind"]]).drop(columns=["kind_x", "kind_y"])
    )


class Drifting:
    """Its state is out of the tracer's sight."""

    def __init__(self):
        self.calls = iter(range(100))

    def __call__(self, X):
        return X[["c"]] + next(self.calls)


def test_code_whose_result_changes_from_call_to_call_is_refused():
    assert "changes from call to call" in refusal(Drifting())


def test_code_that_treats_other_batches_differently_is_refused():
    def by_size(X):
        return X[["c"]] * (2 if repr(X).count("\n") == 1 else 1)

    assert "changes with the other rows" in refusal(by_size)


def halvings(x):
    steps = 0
    while x > 1:
        x, steps = x / 2, steps + 1
    return steps


def many_ways(x):
    return sum(1 for i in range(30) if x > i / 10)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (
            lambda X: np.sinc(X.c),
            # Python 3.10 knows only the line.
            "at `np.sinc(X.c)`, " * (sys.version_info >= (3, 11))
            + "treefold does not know the operation numpy.sinc",
        ),
        (lambda X: X.c.round(1, out=None), "does not know this use of it"),
        (lambda X: X.c.apply(halvings), "as a loop with no bound does"),
        (lambda X: X.c.apply(many_ways), "more than 1,024 ways"),
        (lambda X: X.nothing, "raises on test_input (AttributeError"),
    ],
)
def test_other_refusals(function, words):
    assert words in (message := refusal(function))
    assert "keep_steps=True" in message


def test_without_test_input_the_error_asks_for_it():
    with pytest.raises(ModelError, match="passed as test_input"):
        treefold.convert(TREE, "numpy", preprocess=lambda X: X[["c"]])
    with pytest.raises(OptionError, match="preprocess must be a function"):
        treefold.convert(TREE, "numpy", X, preprocess="c")


def unknown(X):
    return np.sinc(X[["c", "i"]].to_numpy())


def ratio(X):
    return (X[:, 0] / X[:, 1]).clip(-9, 9)[:, None]


def doubled(X):
    return X[["j"]] * 2


@pytest.mark.parametrize("in_a_union", [False, True])
def test_keep_steps_keeps_only_that_step(in_a_union):
    steps = [FunctionTransformer(unknown), FunctionTransformer(ratio), StandardScaler()]
    if in_a_union:
        steps = [make_union(FunctionTransformer(unknown), FunctionTransformer(doubled))]
    source = make_pipeline(*steps, DecisionTreeRegressor(max_depth=4)).fit(X, Y)
    fast = treefold.convert(source, "numpy", X, keep_steps=True)
    (kept,) = (line for line in fast.explain().splitlines() if line.startswith("Kept"))
    assert kept.count("FunctionTransformer at") == 1
    assert "StandardScaler" not in kept
    own_code.assert_agrees(source, pickle.loads(pickle.dumps(fast)), own_code.held_out())


def test_verification_notices_wrong_ops_and_keep_steps_then_keeps_the_step(monkeypatch):
    wrong = OPERATIONS["divide"]._replace(as_ops=lambda x, y: x / y + 1)
    monkeypatch.setitem(OPERATIONS, "divide", wrong)
    step = FunctionTransformer(lambda X: (X.i / X.c).to_frame("ratio"))
    source = make_pipeline(step, DecisionTreeRegressor(max_depth=4)).fit(X, Y)
    with pytest.raises(VerificationError):
        treefold.convert(source, "numpy", X)
    fast = treefold.convert(source, "numpy", X, keep_steps=True)
    own_code.assert_agrees(source, fast, own_code.held_out())


@pytest.mark.parametrize(
    ("function", "record", "key"),
    [
        (lambda X: X.c.astype(int), {"c": None}, "c"),
        (lambda X: X.i % 10, {"i": 2**53 + 1}, "i"),  # which float64 would round
        (lambda X: X.kind.map(lambda x: {"x": 1, "y": 5, "z": 2}[x]), {"kind": "w"}, "kind"),
        (
            lambda X: X.apply(lambda row: row.i / (row.c + row.j + 9), axis=1),
            {"c": 1, "j": -10},
            "c",
        ),
    ],
)
def test_a_row_on_which_the_code_would_raise_is_refused_at_prediction(function, record, key):
    fast = treefold.convert(TREE, "numpy", X, preprocess=lambda X: function(X).to_frame().values)
    good = X.iloc[0].to_dict()
    assert fast.predict(good) == TREE.predict(function(X[:1]).to_numpy()[:, None])
    with pytest.raises(InputError, match=f"'{key}'") as caught:
        fast.predict([good, good | record])
    assert caught.value.row == 1 or "Record 1" in str(caught.value)


class Editing(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.calls_ = []
        return self

    def transform(self, X):
        self.calls_.append(1)
        X["c"] *= 2
        return X[["c"]]


def test_tracing_and_verification_change_neither_the_rows_nor_the_step():
    source = make_pipeline(Editing(), DecisionTreeRegressor(max_depth=3)).fit(X.copy(), Y)
    rows = X.copy()
    treefold.convert(source, "numpy", rows)
    pd.testing.assert_frame_equal(rows, X)
    assert source[0].calls_ == [1]


def test_a_timer_of_garbage_collections_is_not_taken_for_the_code():
    def littering(X):
        litter = [[] for _ in range(5000)]
        return X[["c"]] + len(litter[0])

    gc.callbacks.append(lambda *_: time.perf_counter())
    try:
        fast = treefold.convert(TREE, "numpy", X, preprocess=littering)
    finally:
        gc.callbacks.pop()
    np.testing.assert_array_equal(fast.predict(X), TREE.predict(X[["c"]].to_numpy()))


def test_other_threads_see_the_real_pandas_while_code_is_traced():
    seen, look = [], "id(pd.concat), id(pd.Series.fillna), id(np.asarray), id(len)"
    with ThreadPoolExecutor(1) as pool:

        def looking(X):
            seen.append((repr(X)[:9], pool.submit(eval, look, SCOPE).result()))
            return X[["c"]]

        treefold.convert(TREE, "numpy", X, preprocess=looking, verify=False)
    assert "<treefold" in [shown for shown, _ in seen]
    assert {found for _, found in seen} == {eval(look)}
