"""The export that uses ONNX-ML's tree operator, and the metadata of both kinds of export."""

import functools
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from support.forests import SHAPES, Forest, shaped
from support.saved_models import families, table
from support.specs import inside, model_of
from xgboost import XGBRegressor

import treefold
from treefold.verification.probes import probe_rows

families = functools.cache(families)


def exported(model, path, trees="operator"):
    model.to_onnx(path / "model.onnx", trees=trees)
    onnx.checker.check_model(str(path / "model.onnx"), full_check=True)
    return onnxruntime.InferenceSession(path / "model.onnx")


def described(session):
    return [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]


@pytest.mark.parametrize("precision", ["source", "float32"])
@pytest.mark.parametrize("shape", SHAPES)
def test_trees_of_every_shape(shape, precision, tmp_path):
    forest, spec = shaped(shape)
    model = model_of(spec, "numpy", precision=precision)
    rows = model.encode(forest.rows(300, np.float32 if precision == "float32" else np.float64))
    (ours,) = exported(model, tmp_path).run(None, {"X": rows})
    expected = model.predict(rows)
    np.testing.assert_allclose(ours, expected, 0, 1e-9 if ours.dtype == float else 1e-5)
    node = next(x for x in onnx.load(tmp_path / "model.onnx").graph.node if x.domain)
    ints = {x.name: np.array(x.ints, int) for x in node.attribute}
    differ = ints["nodes_truenodeids"] != ints["nodes_falsenodeids"]
    assert node.op_type == "TreeEnsemble"
    assert differ[ints["tree_roots"]].all()  # older runtimes would take such a root for a leaf


@pytest.mark.parametrize(
    "name",
    [
        "xgboost",
        "lightgbm",
        "lightgbm_linear",
        "catboost",
        "forest",
        "histogram",
        "adaboost",
        "pipeline",
        "calibrated",
        "isolation",
    ],
)
def test_both_kinds_take_and_give_the_same(name, tmp_path):
    model = treefold.convert(families()[name], "numpy")
    rows = model.encode(table()[0])
    edges = probe_rows(inside(model).spec, 300, rows.dtype)
    operator, tensors = (exported(model, tmp_path, trees) for trees in ("operator", "tensors"))
    assert described(operator) == described(tensors)
    for X in (rows, edges, rows[:1], rows[:0]):
        for ours, theirs in zip(
            operator.run(None, {"X": X}), tensors.run(None, {"X": X}), strict=True
        ):
            if ours.dtype.kind == "f":
                unit = 1e-9 if ours.dtype == float else 1e-5
                np.testing.assert_allclose(ours, theirs, unit, unit)
            else:
                np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_large_sets_and_odd_codes_follow_the_source(library, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(200, size=(6000, 2)).astype(np.float32)
    X[::11, 0] = np.nan
    y = rng.normal(size=201)[np.nan_to_num(X, nan=200).astype(int)].sum(axis=1)
    if library == "lightgbm":
        source = LGBMRegressor(n_estimators=4, min_data_per_group=5, n_jobs=1, verbose=-1)
        source.fit(X, y, categorical_feature=[0, 1])
    else:
        source = XGBRegressor(n_estimators=4, feature_types=["c", "c"], enable_categorical=True)
        source.fit(X, y)
    model = treefold.convert(source, "numpy", input_dtype="float32")
    assert inside(model).spec.ensembles[0].n_categorical > 20
    odd = rng.choice([-1, -0.5, 0, 0.5, 1.5, 63.9, 64, 1e9, np.nan], (200, 2))
    rows = np.vstack([X[:2000], odd, X[:200] + 0.25]).astype(np.float32)
    (ours,) = exported(model, tmp_path).run(None, {"X": rows})
    np.testing.assert_allclose(ours, source.predict(rows), 0, 1e-9 if ours.dtype == float else 1e-5)


def test_a_runtime_that_flushes_subnormals_keeps_zero_on_its_side(tmp_path):
    X = np.array([[-1.0], [0.0], [1.0]] * 9, np.float32)
    source = XGBRegressor(n_estimators=1).fit(X, X[:, 0] >= 0)
    treefold.convert(source, "numpy").to_onnx(tmp_path / "model.onnx", trees="operator")
    (node,) = (x for x in onnx.load(tmp_path / "model.onnx").graph.node if x.domain)
    tensors = {x.name: onnx.numpy_helper.to_array(x.t) for x in node.attribute if x.t.dims}
    assert (tensors["nodes_modes"].tolist(), tensors["nodes_splits"].tolist()) == ([1], [0])
    (ours,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
    np.testing.assert_allclose(ours, source.predict(X), 1e-6)


@pytest.mark.parametrize("trees", ["tensors", "operator"])
def test_the_metadata_is_enough_to_encode_rows(trees, tmp_path):
    source, X = families()["xgboost"], table()[0]
    session = exported(treefold.convert(source, "numpy"), tmp_path, trees)
    facts = {k: json.loads(x) for k, x in session.get_modelmeta().custom_metadata_map.items()}
    assert facts["treefold.classes"] == [0, 1, 2]
    rows = X[facts["treefold.columns"]].to_numpy(object)
    (entry,) = facts["treefold.categories"]
    assert entry["unseen"] == "error"
    rows[:, entry["column"]] = list(map(entry["levels"].index, rows[:, entry["column"]]))
    labels, _ = session.run(None, {"X": rows.astype(np.float32)})
    np.testing.assert_array_equal(labels, source.predict(X))


@pytest.mark.parametrize("levels", [["b", "a"], [30, 10]])
@pytest.mark.parametrize(("unseen", "word"), [("raise", "error"), ("missing", "missing")])
def test_the_metadata_follows_the_option_unseen(levels, unseen, word, tmp_path):
    X = np.array(levels * 30, object)[:, None]
    source = HistGradientBoostingRegressor(max_iter=1, categorical_features=[0])
    model = treefold.convert(source.fit(X, [0, 1] * 30), "numpy", verify=False, unseen=unseen)
    facts = exported(model, tmp_path).get_modelmeta().custom_metadata_map
    (entry,) = json.loads(facts["treefold.categories"])
    assert entry["unseen"] == word
    codes = dict(zip(entry["levels"], entry.get("codes", range(2)), strict=True))
    assert [codes[x] for x in levels] == model.encode(X[:2])[:, 0].tolist()


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(treefold.TreefoldError, match="trees must be"):
        model_of(shaped("bushy")[1], "numpy").to_onnx(tmp_path / "model.onnx", trees="ml")


def test_a_file_has_bit_operations_only_if_they_are_asked_for(tmp_path):
    spec = Forest([64] * 100, depth=6).spec()
    assert model_of(spec, "onnx").strategy == "bitslice"
    for strategy in ("auto", "bitslice"):
        model_of(spec, "onnx", strategy=strategy).to_onnx(tmp_path / "model.onnx")
        kinds = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
        assert ("BitShift" in kinds) == (strategy == "bitslice")
