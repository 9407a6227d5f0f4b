"""A call like an earlier one takes a shortcut, which must answer and refuse as the first did."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import treefold
from treefold.ir.errors import InputError
from treefold.model import router_of

X = np.random.default_rng(0).normal(size=(300, 5)) * 20
LABELS = np.array(["a", "b", "c"])[(X[:, 0] > 0) * 1 + (X[:, 1] > 0)]
FOREST = RandomForestClassifier(7, random_state=0).fit(X, LABELS)  # which takes NaN
BOOSTED = GradientBoostingClassifier(n_estimators=5, random_state=0).fit(X, LABELS)


@pytest.fixture(scope="module")
def forest():
    return treefold.convert(FOREST)


def unaligned(rows):
    return np.frombuffer(b"-" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        unaligned,
        lambda rows: rows[::-1, ::-1].astype(np.float32),
        lambda rows: np.broadcast_to(rows[0], rows.shape),
        lambda rows: np.where(rows > 9, np.nan, rows),
        lambda rows: rows.astype(np.int8),
        lambda rows: rows.astype(">f8"),
    ],
)
def test_any_layout_gives_the_sources_answer(forest, arrange):
    for count in (1, 1, 2, 4, 3, 16, 9, 1, 128, 100):
        rows = arrange(X[count : 2 * count])
        np.testing.assert_array_equal(forest.predict(rows), FOREST.predict(rows), strict=True)
        np.testing.assert_array_equal(forest.apply(rows), FOREST.apply(rows))


def test_no_rows_after_two(forest):
    forest.predict_proba(X[:2])
    assert forest.predict_proba(X[:0]).shape == (0, 3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e39])
@pytest.mark.parametrize("count", [1, 3])
def test_a_refused_value_is_still_refused_in_the_same_words(value, count):
    model, bad = treefold.convert(BOOSTED, verify=False), X[:count].copy()
    bad[-1, -1] = value
    for given, good in ((bad, X[:count]), (dict(enumerate(bad[-1])), dict(enumerate(X[0])))):
        with pytest.raises(InputError) as first:
            model.predict(given)
        assert model.predict(good)[0] == model.predict(good)[0] == BOOSTED.predict(X[:1])[0]
        with pytest.raises(InputError) as later:
            model.predict(given)
        assert str(later.value) == str(first.value)


def test_a_record_may_change_the_order_of_its_keys():
    frame = pd.DataFrame(X, columns=list("vwxyz"))
    source = RandomForestClassifier(3, random_state=0).fit(frame, LABELS)
    router = router_of(treefold.convert(source), "the test")
    for number, record in enumerate(frame[:9].to_dict("records")):
        record = dict(reversed(record.items())) if number % 2 else record
        shares, label = router.answer_each(("predict_proba", "predict"), record)
        np.testing.assert_array_equal(shares, source.predict_proba(frame[number : number + 1]))
        assert (
            label == source.predict(frame[number : number + 1]) == router.answer("predict", record)
        )


def test_results_are_ordinary_arrays_and_nothing_is_kept(forest):
    row = X[:1].copy()
    first, references = forest.predict_proba(row), sys.getrefcount(row)
    result = forest.predict_proba(row)
    assert result.flags.owndata and result.flags.writeable and not np.shares_memory(first, result)
    kept = weakref.ref(result)
    del result
    assert kept() is None and sys.getrefcount(row) == references


def test_a_shortcut_keeps_its_code_alive():
    model = treefold.convert(FOREST)
    model.apply(X[:1])
    shortcut = router_of(model, "the test")._remembered["apply", X.dtype, 5, 0]
    del model
    gc.collect()
    treefold.convert(BOOSTED)  # which frees all unused code
    np.testing.assert_array_equal(shortcut(X[1:2]), FOREST.apply(X[1:2]))


def test_threads_do_not_mix_up_their_rows(forest):
    with ThreadPoolExecutor(8) as pool:
        found = np.concatenate(list(pool.map(forest.apply, np.tile(X, (10, 1))[:, None])))
    np.testing.assert_array_equal(found, np.tile(FOREST.apply(X), (10, 1)))


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csr_array, sparse.csc_matrix])
def test_sparse_rows_are_answered_and_refused_as_the_first_were(layout):
    model, rows = treefold.convert(BOOSTED, verify=False), np.where(X > 5, X, 0)
    for start, count in enumerate((1, 1, 1, 3, 3, 1)):
        for dtype in np.float64, np.float32:
            some = layout(rows[start : start + count].astype(dtype))
            np.testing.assert_array_equal(model.predict(some), BOOSTED.predict(some), strict=True)
            np.testing.assert_array_equal(model.apply(some), model.apply(some.toarray()))
    with pytest.raises(InputError, match="NaN"):
        model.predict(layout([[0, np.nan, 0, 0, 0]]))
    with pytest.raises(InputError, match="4"):
        model.predict(layout(rows[:1, :4]))
