"""CatBoost's categories: hashes, one-hot tests and target statistics."""

import functools
import json

import catboost
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from support.catboost_models import QUIET, fit_mixed, mixed
from support.oracle import assert_agrees, hard_rows
from support.specs import covering, imported

import treefold
from treefold import backends
from treefold.importers.catboost import perfect_hash
from treefold.importers.catboost.exporting import export
from treefold.inputs.text import Hashed
from treefold.ir import ops
from treefold.ir.errors import ModelError
from treefold.ir.program import Dim, Program

X, y = mixed(600)
UNSEEN, _ = mixed(300, unseen=1)


def regressor(target=y, **params):
    return fit_mixed(CatBoostRegressor, X, target, **params)


def only(*ctrs):
    return regressor(simple_ctr=list(ctrs), combinations_ctr=list(ctrs))


def shrunk():
    model = regressor()
    model.shrink(2)
    return model


MODELS = {
    "combinations": lambda: regressor(iterations=25, nan_mode="Max"),
    "one_hot": lambda: regressor(one_hot_max_size=20),
    "classes": lambda: fit_mixed(CatBoostClassifier, X, np.digitize(y, [1, 3]), iterations=5),
}
VARIETIES = {
    "lossguide": lambda: regressor(grow_policy="Lossguide"),
    "borders": lambda: only("Borders:TargetBorderCount=3:Prior=0.3:CtrBorderCount=200"),
    "buckets": lambda: only("Buckets:TargetBorderCount=2"),
    "means": lambda: only("BinarizedTargetMeanValue:TargetBorderCount=3"),
    "counter": lambda: only("Counter"),
    "two_sets_of_borders": lambda: only(*(f"Borders:TargetBorderCount={n}" for n in (1, 3))),
    "two_targets": lambda: regressor(np.c_[y, (y - 2) ** 2], loss_function="MultiRMSE"),
    "two_labels": lambda: fit_mixed(
        CatBoostClassifier, X, np.c_[y > 2, y % 1 > 0.4] * 1, loss_function="MultiLogloss"
    ),
    "few_keys": lambda: regressor(ctr_leaf_count_limit=1),
    "shrunk": shrunk,
    "sum": lambda: catboost.sum_models([regressor(), regressor(y * y)]),
}


@functools.cache
def fitted(name):
    return (MODELS | VARIETIES)[name]()


def check(source, strategy="auto", backend="numpy"):
    fast = treefold.convert(source, backend, strategy=strategy)
    assert_agrees(source, fast, hard_rows(source, UNSEEN, limit=600), bit_identical=True)
    assert_agrees(source, fast, UNSEEN, bit_identical=True)


@pytest.mark.parametrize(("name", "strategy", "backend"), covering(MODELS))
def test_categories(name, strategy, backend):
    check(fitted(name), strategy, backend)


@pytest.mark.parametrize("name", VARIETIES)
def test_kinds_of_statistic(name):
    check(fitted(name))


def test_the_fixture_combines_every_kind_of_element():
    ctrs = export(fitted("combinations")).document["features_info"]["ctrs"]
    kinds = [[element["combination_element"] for element in ctr["elements"]] for ctr in ctrs]
    assert any(each.count("cat_feature_value") > 1 for each in kinds)
    assert {"float_feature", "cat_feature_exact_value"} < {kind for each in kinds for kind in each}


def test_the_op_count_does_not_follow_the_ctrs():
    source = fitted("combinations")
    assert len(export(source).document["features_info"]["ctrs"]) > 25
    assert len(imported(source).program.ops) < 100


def test_many_levels():
    rng = np.random.default_rng(0)
    rows = rng.integers(3000, size=(5000, 2))
    source = fit_mixed(CatBoostRegressor, rows, rows[:, 0] % 2, cat_features=[0, 1], iterations=4)
    assert_agrees(source, treefold.convert(source, "numpy"), rows + 7)


def test_hashes_of_every_length(tmp_path):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcXYZ 019"), size)) for size in [*range(200), 1000]]
    values = [*texts, *(text + "é東😀" for text in texts), -7, 2**62, np.int8(55), b"bytes"]
    pool = catboost.Pool([[value] for value in values], np.arange(len(values)), cat_features=[0])
    CatBoostRegressor(1, **QUIET).fit(pool).save_model(str(tmp_path / "m"), "json", pool=pool)
    listed = json.loads((tmp_path / "m").read_bytes())["features_info"]["cat_features_hash"]
    assert set(Hashed().encode(values) % 2**32) == {entry["hash"] for entry in listed}


def test_an_integer_is_its_text():
    fast, texts = treefold.convert(fitted("combinations"), "numpy"), UNSEEN.copy()
    texts[:, 1] = list(map(str, texts[:, 1]))
    np.testing.assert_array_equal(fast.apply(texts), fast.apply(UNSEEN))


@pytest.mark.parametrize("value", [1.5, 2.0, np.nan, None])
def test_what_catboost_refuses_as_a_category(value):
    source, rows = fitted("one_hot"), X[:3].copy()
    rows[1, 4] = value
    with pytest.raises((catboost.CatBoostError, TypeError)):
        source.predict(rows)
    with pytest.raises(treefold.TreefoldError, match="only strings and integers"):
        treefold.convert(source, "numpy").predict(rows)


def test_frames_are_matched_by_name():
    def frame(rows):
        table = pd.DataFrame(rows, columns=["größe", "n", "a b", "switch", "city"])
        return table.astype({"größe": float, "n": int, "a b": float, "city": "category"})

    source = fit_mixed(CatBoostRegressor, frame(X), y)
    fast, rows = treefold.convert(source, "numpy"), frame(UNSEEN)
    assert list(fast.feature_names_in_) == source.feature_names_
    assert_agrees(source, fast, rows)
    np.testing.assert_array_equal(fast.apply(rows.iloc[:, ::-1]), fast.apply(rows))


def test_generated_names_do_not_count():
    source = fit_mixed(CatBoostRegressor, pd.DataFrame(X), y, iterations=1)
    assert imported(source).schema.names is None


def test_columns_without_names_among_named_ones_are_refused():
    table = pd.DataFrame({"unused": 0.0, "used": y})
    source = CatBoostRegressor(2, **QUIET).fit(table, y)
    source.drop_unused_features()
    with pytest.raises(treefold.TreefoldError, match="drop_unused_features"):
        imported(source)


@pytest.mark.parametrize("kind", ["text_features", "embedding_features"])
def test_text_and_embeddings_are_refused(kind):
    cells = [f"{a} {b}" for a, b in X[:, 3:]] if kind == "text_features" else list(np.c_[y, y * y])
    source = CatBoostClassifier(2, **{kind: [0]}, **QUIET)
    source.fit(pd.DataFrame({0: cells, 1: y}), y > 2)
    with pytest.raises(treefold.TreefoldError, match="text or embedding features"):
        imported(source)


@pytest.mark.parametrize("option", [{"precision": "float32"}, {"input_dtype": "float32"}])
def test_hashes_are_never_rounded(option):
    with pytest.raises(treefold.TreefoldError, match="32-bit hashes"):
        treefold.convert(regressor(), "numpy", **option)


def test_a_sum_that_keeps_all_tables_is_refused_with_advice(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.integers(9, size=(200, 2))
    settings = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "cat_features": [0]}
    halves = [catboost.CatBoostRegressor(3, **settings).fit(x, x[:, 0]) for x in np.split(rows, 2)]
    total = catboost.sum_models(halves, [0.5, 0.5], "KeepAllTables")
    total.save_model(str(tmp_path / "sum.json"), format="json")
    for given in (total, tmp_path / "sum.json"):
        with pytest.raises(treefold.TreefoldError, match=r"KeepAllTables.*a list of the models"):
            treefold.convert(given, "numpy")
    np.testing.assert_allclose(treefold.convert(halves, "numpy").predict(rows), total.predict(rows))


def test_every_key_finds_its_own_slot_and_any_other_a_free_one():
    random = np.random.default_rng(0)
    tables = [random.integers(-(2**63), 2**63, size) for size in (0, 1, 2, 9, 50_000)]
    tables[3][0] = 0  # which free slots hold too
    hashed, asked = perfect_hash.build(tables), np.concatenate([*tables, [-1, 1]])
    X = ops.placeholder("X", np.int64, (Dim.ROWS, 1))
    program = Program.of([X], {"y": ops.transpose(perfect_hash.find(hashed, ops.transpose(X)))})
    (slots,) = backends.load("llvm").compile(program, 128)(asked[:, None])
    for keys, found in zip(tables, hashed.source[slots + hashed.first_slot[:-1]].T, strict=True):
        place = {key: i for i, key in enumerate(keys.tolist())}
        assert found.tolist() == [place.get(key, -1) for key in asked.tolist()]


def test_keys_that_are_no_hashes_are_refused():
    random = np.random.default_rng(0)  # without high bits, they all fall in one bucket
    with pytest.raises(ModelError, match="not hashes"):
        perfect_hash.build([random.integers(2**32, size=500)])
