"""Every strategy on every back end, against a plain walk of forests of many shapes."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support.forests import SHAPES, Forest, shaped
from support.specs import QUICK_BACKENDS, STRATEGIES, covering, model_of, runner_of
from xgboost import XGBRegressor

import treefold
from treefold.strategies.binning import tabulate


@pytest.mark.parametrize(("shape", "strategy", "backend"), covering(SHAPES))
def test_leaves_and_sums(shape, strategy, backend):
    forest, spec = shaped(shape)
    model = model_of(spec, backend, strategy=strategy)
    for dtype in (np.float64, np.float32):
        X = forest.rows(600, dtype)
        np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    expected = forest.scores(X)
    tolerance = 1e-5 if expected.dtype == np.float32 else 1e-9  # the terms are of size 1
    np.testing.assert_allclose(model.predict_raw(X), expected, rtol=0, atol=tolerance)
    assert model.predict_raw(X).dtype == expected.dtype


@given(
    leaves=st.lists(st.integers(1, 40), min_size=1, max_size=6),
    seed=st.integers(0, 2**32),
    n_features=st.integers(1, 5),
    n_thresholds=st.sampled_from([0, 3, 300]),
    lean=st.sampled_from([0, 0.5]),
    n_levels=st.sampled_from([0, 1, 7, 8, 70, 300]),
    count=st.sampled_from([0, 1, 2, 63, 65, 511, 513]),
    dtype=st.sampled_from([np.float32, np.float64]),
    strategy=st.sampled_from(["auto", *STRATEGIES]),
    backend=st.sampled_from(QUICK_BACKENDS),
)
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
def test_drawn_forests_and_rows(count, dtype, strategy, backend, **growth):
    forest = Forest(**growth)
    X = forest.rows(count, dtype)
    spec = forest.spec()
    assume(strategy != "perfect_tree_traversal" or spec.ensembles[0].trees.depth <= 16)
    np.testing.assert_array_equal(
        model_of(spec, backend, strategy=strategy).apply(X), forest.walk(X)
    )


@pytest.mark.parametrize(
    ("growth", "rows", "expected"),
    [
        ({"leaves": [30] * 200}, 1, "tree_traversal"),
        ({"leaves": [30] * 200}, 10_000, "bitslice"),
        ({"leaves": [20_000]}, 10_000, "tree_traversal"),
    ],
)
def test_auto_follows_the_shape_and_the_row_count(growth, rows, expected):
    assert runner_of(model_of(Forest(**growth).spec())).compiler.plan(rows).strategy == expected


def test_auto_slices_a_pipeline_whose_sparse_output_turns_numbers_into_sets():
    """XGBoost reads an absent 0 as missing, so a split on a number becomes a set of ranges."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(1e5, 1e4, (3000, 3)), rng.integers(60, size=3000)])
    steps = make_column_transformer((StandardScaler(), [0, 1, 2]), (OneHotEncoder(), [3]))
    y = np.sin(X[:, :3] / 3e3).sum(axis=1) + X[:, 3] % 2
    source = make_pipeline(steps, XGBRegressor(n_estimators=200, n_jobs=1)).fit(X, y)
    compiler = runner_of(treefold.convert(source, verify=False)).compiler
    (ensemble,) = compiler.spec.ensembles
    real = np.count_nonzero(tabulate(ensemble, np.dtype(np.float64)).members)
    assert real / 2 < ensemble.set_bytes < real * 2
    assert compiler.plan(10_000).strategy == "bitslice"


@pytest.mark.parametrize("small", [1, 12])
def test_auto_walks_the_large_trees_of_a_forest_and_slices_the_rest(small, monkeypatch):
    if small == 1:  # a sliced part with no split gains too little to be chosen on every CPU
        monkeypatch.setattr("treefold.strategies.choice.WORTH", np.inf)
    forest = Forest([small] * 20 + [12_000, small, 12_000] + [small] * 20, n_levels=5)
    forest.trees += forest.trees[19:]
    model, X = model_of(forest.spec(n_scores=2)), forest.rows(1500)
    assert runner_of(model).compiler.plan(len(X)).n_walked == 4
    assert "bitslice with tree_traversal for 4 large trees" in model.explain()
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    np.testing.assert_array_equal(model.predict(X), forest.scores(X))
    forced = model_of(forest.spec(), strategy="bitslice")
    assert not runner_of(forced).compiler.plan(len(X)).n_walked


@pytest.mark.parametrize("backend", ["torch", "torch.compile", "onnx"])
def test_auto_slices_full_trees_on_tensors_and_walks_them_for_a_few_rows(backend):
    spec = Forest([150] * 60, depth=8).spec()
    plan = runner_of(model_of(spec, backend)).compiler.plan
    assert plan(10_000).strategy == "bitslice"
    assert (plan(10).strategy == "bitslice") == (backend == "torch.compile")  # which pads them


@pytest.mark.parametrize("shape", ["bushy", "categories", "many_thresholds", "wide", "deep_sets"])
def test_the_planner_foresees_the_columns_and_about_their_bins(shape):
    ensemble = shaped(shape)[0].ensemble()
    estimate, real = ensemble.outline, tabulate(ensemble, np.dtype(np.float32)).outline
    assert len(estimate.set_bins) == len(real.set_bins)
    np.testing.assert_allclose(np.sort(estimate.n_bins), np.sort(real.n_bins), rtol=0.5, atol=3)
