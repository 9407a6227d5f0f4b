"""Rows that lie on a cut of a computed value fall on the source's side of it."""

import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from lightgbm import LGBMRegressor
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from support.specs import imported, inside
from xgboost import XGBClassifier, XGBRegressor

import treefold
from treefold.ir import ops
from treefold.ir.errors import VerificationError
from treefold.pipelines import summing

pytestmark = pytest.mark.filterwarnings("ignore")
WIDE = pytest.mark.exhaustive
RNG = np.random.default_rng(0)
COUNTS = RNG.integers(4, size=(2000, 5)).astype(float)
Y = COUNTS @ RNG.normal(size=5) + COUNTS[:, 0] * COUNTS[:, 1] + RNG.normal(size=len(COUNTS))

TREES = {
    "xgboost": XGBRegressor(n_estimators=10, n_jobs=1),
    "histogram": HistGradientBoostingRegressor(max_iter=10),
    "lightgbm": LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1),
    "forest": RandomForestRegressor(3, max_depth=8, random_state=0),
}
LOG = pre.FunctionTransformer(np.log1p)
STEPS = {
    "pca": [pre.StandardScaler(), PCA(4)],
    "l2": [pre.Normalizer()],
    "l1": [pre.StandardScaler(), pre.Normalizer("l1")],
    "one component": [PCA(1)],
    "whitened": [PCA(3, whiten=True)],
    "incremental": [IncrementalPCA(3)],
    "svd": [TruncatedSVD(3, random_state=0)],
    "sparse": [pre.OneHotEncoder(), pre.Normalizer(), TruncatedSVD(4, random_state=0)],
    "noise": [pre.OneHotEncoder(sparse_output=False), PCA()],
    "log": [LOG, pre.Normalizer()],
    "power": [pre.PowerTransformer(), PCA(4)],
    "quantile": [pre.QuantileTransformer(output_distribution="normal"), PCA(3)],
}


def fit(steps, trees, X):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make_pipeline(*map(clone, steps), clone(TREES[trees])).fit(X[:1000], Y[:1000])


def assert_same(source, predict, X, method="predict"):
    """On every row for which the source has one answer, alone and in a batch."""
    ask = getattr(source, method)
    ours, theirs = (np.reshape(x, (len(X), -1)) for x in (predict(X), ask(X)))
    for i in np.flatnonzero(np.abs(ours - theirs).max(axis=1) > 1e-4):
        assert np.abs(np.ravel(ask(X[i : i + 1])) - theirs[i]).max() > 1e-4, f"row {i}"


@pytest.mark.parametrize(
    ("dtype", "trees"),
    [
        ("float32", "xgboost"),
        ("float64", "histogram"),
        pytest.param("float64", "xgboost", marks=WIDE),
        pytest.param("float32", "histogram", marks=WIDE),
        *(pytest.param(x, y, marks=WIDE) for x in ("f4", "f8") for y in ("lightgbm", "forest")),
    ],
)
@pytest.mark.parametrize("steps", STEPS)
def test_rows_that_repeat_training_rows(steps, dtype, trees):
    source = fit(STEPS[steps], trees, X := COUNTS.astype(dtype))
    assert_same(source, treefold.convert(source, "numpy").predict, X)


@pytest.mark.parametrize("backend", ["llvm", "torch", "onnx", pytest.param("tvm", marks=WIDE)])
@pytest.mark.parametrize(("dtype", "trees"), [("float32", "xgboost"), ("float64", "histogram")])
def test_every_back_end_adds_alike(backend, dtype, trees):
    pytest.importorskip("tvm" if backend == "tvm" else "numpy")
    steps = [pre.PolynomialFeatures(2), LOG, pre.Normalizer(), PCA(5), PCA(4)]
    source = fit(steps, trees, X := COUNTS.astype(dtype))
    assert_same(source, treefold.convert(source, backend, verify=False).predict, X)


def test_a_saved_model_adds_alike(tmp_path):
    source = fit([LOG, pre.Normalizer(), PCA(3)], "xgboost", X := COUNTS.astype("float32"))
    treefold.convert(source, "numpy", verify=False).save(path := tmp_path / "model.treefold")
    assert_same(source, treefold.load(path, "numpy").predict, X)
    assert_same(source, treefold.load(path, "numpy", batch_size=64).predict, X)


@pytest.mark.parametrize("steps", ["pca", "l2", "power"])
def test_float32_precision_keeps_to_the_cuts_of_float32_input(steps):
    source = fit(STEPS[steps], "xgboost", X := COUNTS.astype("float32"))
    assert_same(source, treefold.convert(source, "numpy", X, precision="float32").predict, X)


def test_exports_add_alike(tmp_path):
    steps = [pre.PolynomialFeatures(3), pre.Normalizer()]
    source = fit(steps, "xgboost", X := COUNTS.astype("float32"))
    fast = treefold.convert(source, "numpy", input_dtype="float32", verify=False)
    fast.to_onnx(path := tmp_path / "model.onnx")
    session, module = onnxruntime.InferenceSession(path), fast.to_torch()
    assert_same(source, lambda X: session.run(None, {"X": X})[0], X)
    assert_same(source, lambda X: module(torch.from_numpy(X)).numpy(), X)


@pytest.mark.parametrize(("dtype", "trees"), [("float32", "xgboost"), ("float64", "histogram")])
@pytest.mark.parametrize("width", [40, pytest.param(700, marks=WIDE)])
def test_wide_projections(width, dtype, trees):
    X = np.hstack([COUNTS, np.random.default_rng(0).integers(3, size=(2000, width - 5))])[:1000]
    source = fit([PCA(4, svd_solver="randomized", random_state=0)], trees, X := X.astype(dtype))
    assert_same(source, treefold.convert(source, "numpy", verify=False).predict, X)
    assert len(imported(source).program.ops) < 700


@pytest.mark.parametrize(("dtype", "trees"), [("float32", "xgboost"), ("float64", "histogram")])
def test_cuts_move_where_the_bits_are_not_known(dtype, trees):
    X = (COUNTS * 1.37 + 0.01).astype(dtype)
    source = fit([pre.PowerTransformer(), PCA(4)], trees, X)
    assert_same(source, treefold.convert(source, "numpy", X).predict, X)


def with_unknown_order(monkeypatch):
    """Trees that split on rounding noise, and a BLAS whose order is none of ours."""

    def backwards(x, weights):
        return summing.plain_product(ops.take(x, np.arange(20)[::-1]), weights[:, ::-1])

    monkeypatch.setattr(summing, "ways_to_multiply", lambda *_: iter([backwards]))
    return fit(STEPS["noise"], "histogram", COUNTS)


@pytest.mark.parametrize("rows", [None, COUNTS[:200]])
def test_a_step_that_still_differs_is_refused_or_kept(rows, monkeypatch):
    source = with_unknown_order(monkeypatch)
    with pytest.raises(VerificationError, match=r"PCA at step 1.*keep_steps=True"):
        treefold.convert(source, "numpy", rows)
    fast = treefold.convert(source, "numpy", rows, keep_steps=True)
    assert dict(inside(fast).spec.steps)["PCA at step 1 ('pca')"] == "kept"
    assert_same(source, fast.predict, COUNTS)


@pytest.mark.parametrize("count", [1, 300])
def test_rows_on_which_the_source_wavers_do_not_refuse_it(count):
    """A frame's batch is added in another order than its lone rows, and BLAS has the like."""
    X = pd.DataFrame(COUNTS.astype("float32"), columns=list("abcde"))
    for steps in STEPS["pca"], STEPS["l1"] + STEPS["l2"]:
        source = fit(steps, "xgboost", X)
        fast = treefold.convert(source, "numpy", verify=False)
        alone = np.concatenate([source.predict(X[i : i + 1]) for i in range(40)])
        first = np.abs(fast.predict(X[:40]) - alone).argmax()
        assert_same(source, treefold.convert(source, "numpy", X[first:][:count]).predict, X[:300])


@pytest.mark.parametrize("backend", ["numpy", "llvm", "torch"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_stack_fitted_on_its_members_own_probabilities(classes, backend):
    X, y = COUNTS.astype("float32"), np.digitize(Y, [0, 3][: classes - 1])
    members = [XGBClassifier(n_estimators=20, n_jobs=1), LogisticRegression()]
    members = [(str(i), x.fit(X, y)) for i, x in enumerate(members)]
    final = XGBClassifier(n_estimators=10, n_jobs=1)
    source = StackingClassifier(members, final, cv="prefit").fit(X, y)
    fast = treefold.convert(source, backend, verify=False)
    assert_same(source, fast.predict_proba, X, "predict_proba")


@pytest.mark.parametrize("backend", ["numpy", "llvm", "torch"])
def test_a_stack_cuts_where_the_c_librarys_exp_is_not_the_nearest_float(backend):
    X = np.random.default_rng(0).normal(size=(20_000, 4)).astype("float32")
    member = XGBClassifier(n_estimators=20, n_jobs=1).fit(X[:2000], np.arange(2000) % 3)
    raw = member.predict(X, output_margin=True)
    weights = np.exp(raw - raw.max(axis=1, keepdims=True), dtype=float).astype("float32")
    nearest = weights / weights.sum(axis=1, keepdims=True, dtype=float).astype("float32")
    X = X[np.argsort((nearest == member.predict_proba(X)).all(axis=1), kind="stable")[:60]]
    final = XGBClassifier(n_estimators=10, min_child_weight=0, n_jobs=1)
    source = StackingClassifier([("member", member)], final, cv="prefit").fit(X, np.arange(60) % 3)
    assert_same(source, treefold.convert(source, backend).predict_proba, X, "predict_proba")


@pytest.mark.parametrize("trees", ["xgboost", "histogram"])
def test_a_stack_fitted_on_a_linear_members_own_scores(trees):
    X = COUNTS
    members = [("linear", Ridge().fit(X, Y))]
    source = StackingRegressor(members, clone(TREES[trees]), cv="prefit").fit(X, Y)
    assert_same(source, treefold.convert(source, "numpy", X).predict, X)
