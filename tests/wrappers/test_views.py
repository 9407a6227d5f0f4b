"""Members that read one input differently."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from scipy import sparse
from sklearn import ensemble as e
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from support.wrapper_models import (
    BOOSTED,
    CAT,
    FOREST,
    FRAME,
    HIST,
    KINDS,
    LGB,
    SCALED,
    TAGS,
    THREE,
    TREE,
    TWO,
    XGB,
    X,
    assert_same,
    calibrated,
    converted,
    needs_sklearn,
    voting,
)

import treefold
from treefold.wrappers.views import ABSENT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HOLES = sparse.csr_matrix(np.where(np.abs(X) > 0.6, X, 0))
CODES = (THREE + 2 * TAGS[:, 2] + 3 * TAGS[:, 1]) % 7
TEXTS = FRAME.assign(e=pd.Categorical(np.array(list("gcafbed"))[CODES]))
NUMBERED = FRAME.assign(e=pd.Categorical(np.array([30, -5, 2, 700, 0, 1, 9])[CODES]))
XGB_LEVELS = clone(XGB).set_params(enable_categorical=True)
LGB_LEVELS = clone(LGB).set_params(min_data_per_group=3, min_child_samples=3, cat_smooth=1)
CAT_LEVELS = CatBoostClassifier(**CAT, cat_features=("e",), one_hot_max_size=9)
HIST_LEVELS = clone(HIST).set_params(categorical_features=[3])


def soft(*members):
    return voting(*members, voting="soft")


def encoded(encoder, last):
    return make_pipeline(make_column_transformer((encoder, ["e"]), remainder="passthrough"), last)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (soft(XGB, FOREST, LGB, LogisticRegression()), THREE),
        (calibrated(soft(XGB, FOREST), "sigmoid"), TWO),
        (e.BaggingClassifier(XGB, 2, max_features=3, random_state=0), TWO),
        (e.StackingClassifier([("tree", TREE)], XGB, cv=2, passthrough=True), TWO),
        (ClassifierChain(XGB), TAGS),
    ],
)
def test_each_member_reads_absent_entries_in_its_own_way(model, y):
    source = clone(model).fit(HOLES, y)
    fast = converted(source, HOLES)
    assert np.abs(source.predict_proba(HOLES) - source.predict_proba(HOLES.toarray())).max() > 0.01
    stored_zeros = HOLES.copy()
    stored_zeros.data[::3] = 0
    for rows in (HOLES, stored_zeros, HOLES.toarray()):
        assert_same(source, fast, rows)


def test_a_stored_nan_is_not_an_absent_entry():
    source, rows = soft(XGB, LGB).fit(np.where(X > 1, np.nan, X), TWO), HOLES.copy()
    rows.data[::3] = np.nan
    fast = converted(source, X)
    assert_same(source, fast, rows)
    assert_same(source, fast, np.full((1, 4), ABSENT))
    with pytest.raises(treefold.TreefoldError):
        fast.predict(sparse.csr_matrix(np.full((1, 4), ABSENT)))


def test_a_pipeline_may_hand_its_sparse_output_to_a_vote():
    source = make_pipeline(OneHotEncoder(), soft(XGB, FOREST)).fit(TEXTS[["e"]], TWO)
    assert_same(source, converted(source, TEXTS[["e"]]), TEXTS[["e"]])


@pytest.mark.parametrize("training", [X, np.where(X > 0.5, np.nan, X)])
def test_an_isolation_forest_sends_a_stored_nan_right(training):
    needs_sklearn(1, 6)
    source, rows = e.IsolationForest(n_estimators=9, random_state=0).fit(training), HOLES.copy()
    rows.data[::2] = np.nan
    assert (source.score_samples(rows) != source.score_samples(rows.toarray())).any()
    fast = converted(source, rows)
    assert_same(source, fast, rows)
    assert_same(source, fast, rows.toarray())


def test_only_lightgbm_rounds_large_integers():
    rows = (2**30 + 300 * X).astype(np.int64)
    source = soft(HIST, LGB).fit(rows.astype(float), TWO)
    assert (source.predict_proba(rows) != source.predict_proba(rows.astype(float))).any()
    fast = converted(source, rows)
    for each in (rows, rows.tolist(), rows.astype(float), pd.DataFrame(rows)):
        np.testing.assert_allclose(fast.predict_proba(each), source.predict_proba(each), 1e-9)


@pytest.mark.parametrize("beside", [[], [LGB]])
def test_a_frame_that_bagging_would_hand_lightgbm_as_large_integers_is_refused(beside):
    frame = (2**30 + 300 * FRAME).astype(np.int64)
    source = soft(e.BaggingClassifier(LGB, 2, random_state=0), *beside).fit(
        frame.astype(float), TWO
    )
    fast = converted(source, None)
    with pytest.raises(treefold.TreefoldError, match=r"'a' has integers beyond 2\^24"):
        fast.predict(frame)
    assert fast.predict_proba(frame[:0]).shape == (0, 2)
    for rows in (frame.to_numpy(), frame.astype({"d": float}), frame // 128 * 128):
        np.testing.assert_allclose(fast.predict_proba(rows), source.predict_proba(rows), 1e-9)


@pytest.mark.parametrize(
    ("members", "frame"),
    [
        ((LGB_LEVELS, XGB_LEVELS), TEXTS),
        ((LGB_LEVELS, XGB_LEVELS, CAT_LEVELS), TEXTS),
        ((LGB_LEVELS, HIST_LEVELS, encoded(OrdinalEncoder(), FOREST)), TEXTS),
        ((CAT_LEVELS, encoded(OneHotEncoder(), LogisticRegression())), TEXTS),
        ((LGB_LEVELS, FOREST, LogisticRegression(max_iter=999)), NUMBERED),
        ((XGB_LEVELS, HIST_LEVELS), NUMBERED),
        ((CAT_LEVELS, FOREST, LGB_LEVELS), NUMBERED),
        ((CAT_LEVELS, FOREST), NUMBERED.astype({"e": int})),
        ((calibrated(soft(LGB_LEVELS, CAT_LEVELS), "sigmoid"), XGB_LEVELS), TEXTS),
    ],
)
def test_each_member_has_its_own_categories(members, frame):
    needs_sklearn(1, 4)
    source = soft(*members).fit(frame, THREE)
    fast = converted(source, frame)
    assert_same(source, fast, frame)
    record = frame.to_dict("records")[5]
    np.testing.assert_allclose(fast.predict_proba(record), source.predict_proba(frame)[5:6], 1e-5)
    if frame.e.dtype == "category":
        turned = frame.assign(e=frame.e.cat.reorder_categories(frame.e.cat.categories[::-1]))
        np.testing.assert_array_equal(fast.predict_proba(turned), fast.predict_proba(frame))


@pytest.mark.parametrize(
    ("other", "frame", "unseen"), [(CAT_LEVELS, TEXTS, "new"), (FOREST, NUMBERED, 4)]
)
def test_a_level_that_lightgbm_never_saw_still_counts_for_the_others(other, frame, unseen):
    source = soft(LGB_LEVELS, other).fit(frame, THREE)
    rows = frame.assign(e=frame.e.cat.add_categories([unseen]).where(TWO == 0, unseen))
    assert_same(source, converted(source, rows), rows)


@pytest.mark.parametrize(
    "backend",
    ["llvm", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("torch", "onnx", "tvm"))],
)
def test_views_run_on_each_back_end(backend):
    source = soft(CAT_LEVELS, FOREST, LGB_LEVELS).fit(NUMBERED, TWO)
    fast = treefold.convert(source, backend, verify=False)
    np.testing.assert_allclose(fast.predict_proba(NUMBERED), source.predict_proba(NUMBERED), 1e-9)
    source = soft(XGB, FOREST).fit(HOLES, TWO)
    fast = treefold.convert(source, backend, verify=False)
    np.testing.assert_allclose(fast.predict_proba(HOLES), source.predict_proba(HOLES), 1e-5)


def test_folds_may_have_seen_different_levels():
    def fold(rows):
        frame = TEXTS[rows].assign(e=TEXTS.e[rows].cat.remove_unused_categories())
        return clone(LGB_LEVELS).fit(frame, TWO[rows])

    folds = [fold(CODES != 2), fold(CODES > 1)]
    fast, rows = converted(folds, TEXTS), TEXTS.assign(e=TEXTS.e.where(TAGS[:, 0] == 0))
    expected = np.mean([each.predict_proba(rows) for each in folds], axis=0)
    np.testing.assert_allclose(fast.predict_proba(rows), expected, 1e-9)
    with pytest.raises(treefold.TreefoldError, match=r"'e'.*Pass a frame"):
        fast.predict(fast.encode(rows))


@pytest.mark.parametrize("handling", ["ignore", "infrequent_if_exist"])
def test_calibration_over_a_one_hot_pipeline_with_rare_levels(handling):
    frame = TEXTS.astype({"e": object})
    frame.loc[[3, 4, 200], "e"] = ["rare", "rarer", "rarest"]
    encoder = OneHotEncoder(handle_unknown=handling, min_frequency=2 if "if" in handling else None)
    source = calibrated(encoded(encoder, LGB), "sigmoid", cv=3).fit(frame, TWO)
    frame.loc[::9, "e"] = "new"
    assert_same(source, converted(source, frame), frame)


def test_what_any_member_refuses_is_refused():
    fast = converted(soft(LGB, BOOSTED).fit(X, TWO), X)
    for rows, message in [(X * np.nan, "NaN"), (X * 1e39, "too large"), (KINDS, "categor")]:
        with pytest.raises(treefold.TreefoldError, match=message):
            fast.predict(rows)
    with pytest.raises(treefold.TreefoldError, match="sparse"):
        converted(soft(XGB, HIST).fit(X, TWO), X).predict(HOLES)

    strict = soft(LGB_LEVELS, encoded(OneHotEncoder(), FOREST)).fit(TEXTS, TWO)
    with pytest.raises(treefold.TreefoldError, match=r"'e'.*'new'"):
        converted(strict, TEXTS).predict(TEXTS.assign(e="new"))


def test_a_number_too_large_to_pair_with_its_hash_is_refused():
    frame = NUMBERED.astype({"e": int})
    fast = converted(soft(CAT_LEVELS, FOREST).fit(frame, TWO), frame)
    with pytest.raises(treefold.TreefoldError, match=r"'e'.*whole numbers"):
        fast.predict(frame.assign(e=2**20))


def test_members_follow_the_precision_of_what_they_are_handed():
    rows = (1000 + X / 1000).astype(np.float32)
    for model in (
        soft(SCALED, LGB),
        e.BaggingClassifier(SCALED, 2, max_features=3, random_state=0),
    ):
        source = clone(model).fit(rows, TWO)
        fast = converted(source, rows)
        assert_same(source, fast, rows)
        assert_same(source, fast, rows.astype(float))
