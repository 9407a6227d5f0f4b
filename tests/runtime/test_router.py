"""The router's choices, remembered or not, and input that never reaches a variant."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, StackingRegressor, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import KNNImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import treefold
from treefold.runtime import kept, router

X = np.random.default_rng(0).normal(size=(200, 3)).round(1)


def with_a_kept_step():
    source = make_pipeline(KNNImputer(), DecisionTreeRegressor(max_depth=2)).fit(X, X[:, 0])
    return treefold.convert(source, "numpy", keep_steps=True, verify=False)


@pytest.mark.parametrize("value", [np.float64(1), np.array(1.0)])
def test_a_single_number_is_refused_ahead_of_kept_steps(value):
    with pytest.raises(treefold.TreefoldError, match="must be 2-D"):
        with_a_kept_step().predict(value)


def test_encode_gives_no_rows_that_have_skipped_a_kept_step():
    with pytest.raises(treefold.TreefoldError, match=r"cannot be exported.*KNNImputer"):
        with_a_kept_step().encode(X)


@pytest.mark.parametrize("final", ["booster", "vote"])
def test_a_kept_steps_sparse_output_leaves_float32_columns_their_variant(final, monkeypatch):
    monkeypatch.setattr(kept, "DENSE_CELLS", 0)  # as for a large batch
    frame = pd.DataFrame(X, columns=["a", "b", "c"], dtype=np.float32)
    frame["text"] = [f"word{i % 40}" for i in range(len(X))]
    steps = make_column_transformer(
        (StandardScaler(), ["a", "b", "c"]), (CountVectorizer(), "text")
    )
    member = make_pipeline(steps, XGBRegressor(n_estimators=8, n_jobs=1))
    last = XGBRegressor(n_estimators=4, n_jobs=1)
    if final == "vote":
        last = VotingRegressor([("booster", last), ("tree", DecisionTreeRegressor(max_depth=2))])
    y = X.sum(axis=1) + np.sin(np.arange(len(X)) % 40) * 3
    source = StackingRegressor([("member", member)], last, cv=2).fit(frame, y)
    model = treefold.convert(source, "numpy", keep_steps=True, verify=False)
    np.testing.assert_allclose(model.predict(frame), source.predict(frame), atol=1e-6)


def test_answers_last_when_runners_and_ranges_of_rounds_leave_their_caches(monkeypatch):
    """XGBoost's cuts are training values, so the other dtype's variant would move many rows."""
    monkeypatch.setattr(router, "MOST_RUNNERS", 1)
    monkeypatch.setattr(router, "MOST_MAPPED", 1)
    last = XGBRegressor(n_estimators=4, n_jobs=1)
    source = make_pipeline(StandardScaler(), last).fit(X, X.sum(axis=1))
    model = treefold.convert(source, "numpy", verify=False)
    calls = [{}, {"iteration_range": (0, 2)}, {"iteration_range": (1, 3)}]
    for keywords in calls * 2:
        for rows in [X, X.astype(np.float32), pd.DataFrame(X, dtype=np.float32)] * 2:
            expected = source.predict(rows, **keywords)
            np.testing.assert_array_equal(model.predict(rows, **keywords), expected)
        record = dict(enumerate(X[0].tolist()))
        np.testing.assert_array_equal(model.predict(record), source.predict(X[:1]))


@pytest.mark.parametrize("backend", ["llvm", "numpy", "torch"])
def test_several_answers_for_a_record_are_those_of_each_method(backend):
    frame = pd.DataFrame(X, columns=["a", "b", "c"], dtype=np.float32)
    source = make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=3))
    source.fit(frame, np.where(X[:, 0] > X[:, 1], "yes", "no"))
    own = treefold.convert(source, backend, frame, verify=False)._router
    methods, wanted = ("predict_proba", "predict"), source.predict_proba(frame)
    for i, row in enumerate(X[:30].tolist()):  # all but the first repeat its choice
        probabilities, labels = own.answer_each(methods, dict(zip("abc", row, strict=True)))
        np.testing.assert_allclose(probabilities, wanted[[i]], rtol=1e-14)
        assert labels.tolist() == [source.classes_[wanted[i].argmax()]]
    for value in (None, 1e39):
        with pytest.raises(treefold.TreefoldError, match="Record 0, key 'b'"):
            own.answer_each(methods, {"a": 1, "b": value, "c": 1})


def test_a_program_that_makes_all_answers_runs_once_for_a_record(monkeypatch):
    frame, runs = pd.DataFrame(X, columns=["a", "b", "c"]), []
    source = GradientBoostingClassifier(n_estimators=3).fit(frame, X[:, 0] > X[:, 1])
    own = treefold.convert(source, "numpy", verify=False)._router
    compile_ = own.backend.compile

    def counting(*arguments):
        run = compile_(*arguments)
        return lambda *rows: runs.append(rows) or run(*rows)

    monkeypatch.setattr(own.backend, "compile", counting)
    monkeypatch.setattr(own.backend, "shared_outputs", lambda _, outputs: outputs)
    for i, record in enumerate(frame[:3].to_dict("records")):
        runs.clear()
        labels, shares = own.answer_each(("predict", "predict_proba"), record)
        np.testing.assert_allclose(shares, source.predict_proba(frame[i : i + 1]), rtol=1e-14)
        assert labels == source.predict(frame[i : i + 1])
    assert len(runs) == 1
