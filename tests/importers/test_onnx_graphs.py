"""skl2onnx's graphs of wrappers and of steps that mix columns, against ONNX Runtime."""

import io

import numpy as np
import pytest
import skl2onnx
from onnx import helper, numpy_helper
from sklearn import decomposition, ensemble, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support.onnx_models import (
    assert_matches_runtime,
    edge_rows,
    graph,
    keyed,
    ml_node,
    rows_at_cuts,
    runtime_of,
)

import treefold
from treefold.ir.errors import ModelError

pytestmark = pytest.mark.filterwarnings("ignore")
rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(120, 2)), rng.integers(5, size=(120, 2))]).astype(np.float32)
VALUE = X[:, 0] + X[:, 1] * X[:, 2]
TWO = (VALUE > 0).astype(int)
THREE = TWO + (X[:, 3] > 2)
WORDS = np.array(["low", "mid", "top"])[THREE]
PLAIN = {"zipmap": False}


def forest():
    return ensemble.RandomForestClassifier(2, max_depth=4, random_state=0)


def boosted():
    return ensemble.GradientBoostingClassifier(n_estimators=2, random_state=0)


def regressor():
    return ensemble.RandomForestRegressor(2, max_depth=4, random_state=0)


def exported(model, y, rows=X, options=None):
    opsets = {"": 18, "ai.onnx.ml": 3}
    return skl2onnx.to_onnx(model.fit(rows, y), rows[:1], options=options, target_opset=opsets)


def beside_trees(first, *others):
    return [(str(i), member) for i, member in enumerate([first, *others])]


def after(step, rows=X):
    return make_pipeline(step, forest()), THREE, rows


def vote(*members, **settings):
    members = beside_trees(forest(), *members)
    return ensemble.VotingClassifier(members, flatten_transform=False, **settings)


def stack(final, **settings):
    members = beside_trees(boosted(), linear_model.LogisticRegression())
    return ensemble.StackingClassifier(members, final, cv=2, **settings)


def sgd(loss):
    return linear_model.SGDClassifier(loss=loss, random_state=0)


LINEAR = (linear_model.Ridge(), linear_model.PoissonRegressor(), linear_model.BayesianRidge())
WIDE = np.hstack([X, rng.normal(size=(120, 266)).astype(np.float32)])
CASES = {
    "PCA": after(decomposition.PCA(3, whiten=True)),
    "Yeo-Johnson": after(preprocessing.PowerTransformer()),
    "polynomial": after(preprocessing.PolynomialFeatures(3)),
    "quantiles": after(preprocessing.QuantileTransformer(n_quantiles=6)),
    "L1 in float64": after(preprocessing.Normalizer("l1"), X.astype(float)),
    "bagging": (ensemble.BaggingClassifier(n_estimators=2, max_features=3, random_state=0), WORDS),
    "AdaBoost's median": (ensemble.AdaBoostRegressor(n_estimators=5, random_state=0), VALUE),
    "one against the rest": (OneVsRestClassifier(boosted()), THREE),
    "isotonic": (CalibratedClassifierCV(forest(), cv=2, method="isotonic"), TWO),
    "stack": (stack(linear_model.LogisticRegression()), WORDS),
    "stack into trees": (stack(forest(), passthrough=True), TWO),
    "soft vote": (vote(sgd("log_loss"), sgd("modified_huber"), voting="soft"), THREE),
    "linear regressors": (ensemble.VotingRegressor(beside_trees(regressor(), *LINEAR)), abs(VALUE)),
}
MORE = {
    "PCA in float64": after(decomposition.PCA(3), X.astype(float)),
    "PCA of many columns": after(decomposition.PCA(3, random_state=0), WIDE),
    "SVD": after(decomposition.TruncatedSVD(2, random_state=0)),
    "Box-Cox": after(preprocessing.PowerTransformer("box-cox"), abs(X) + 1),
    "clipped": after(preprocessing.MinMaxScaler(clip=True)),
    "L2 in float64": after(preprocessing.Normalizer(), X.astype(float)),
    "largest as the norm": after(preprocessing.Normalizer("max")),
    "bagged values": (ensemble.BaggingRegressor(n_estimators=3, random_state=0), VALUE),
    "several values": (MultiOutputRegressor(regressor()), X[:, :2]),
    "one against the other": (OneVsRestClassifier(forest()), TWO),
    "several labels": (OneVsRestClassifier(forest()), np.c_[TWO, THREE == 1]),
    "sigmoid": (CalibratedClassifierCV(boosted(), cv=2), WORDS),
    "isotonic, three classes": (CalibratedClassifierCV(forest(), cv=2, method="isotonic"), THREE),
    "hard vote": (vote(LinearSVC(), linear_model.RidgeClassifier(), sgd("hinge")), WORDS),
    "discriminant": (vote(LinearDiscriminantAnalysis(), voting="soft"), TWO),
    "stack in float64": (stack(linear_model.LogisticRegression()), THREE, X.astype(float), PLAIN),
    "stack of values": (ensemble.StackingRegressor(beside_trees(regressor()), cv=2), VALUE),
}


@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(name, marks=pytest.mark.exhaustive) for name in MORE)]
)
def test_it_has_the_runtimes_answers_on_both_sides_of_each_cut(name):
    source, y, rows, options = (*(case := (CASES | MORE)[name]), *(X, None)[len(case) - 2 :])
    model = exported(source, y, rows, options)
    fast = treefold.convert(model, "numpy")
    assert "Verified" in fast.explain()
    assert_matches_runtime(model, fast, np.vstack([rows, rows_at_cuts(model, rows)]))


@pytest.mark.parametrize(
    "backend", ["llvm", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("torch", "onnx"))]
)
@pytest.mark.parametrize("name", ["AdaBoost's median", "stack into trees"])
def test_a_saved_file_runs_on_other_back_ends(name, backend):
    model = exported(*CASES[name])
    treefold.convert(model.SerializeToString(), "numpy").save(file := io.BytesIO())
    assert_matches_runtime(model, treefold.load(file.getvalue(), backend), rows_at_cuts(model, X))


@pytest.mark.parametrize(
    ("source", "y"),
    [
        (forest(), np.c_[TWO * 5, THREE + 7]),
        (DecisionTreeClassifier(max_depth=4, random_state=0), np.c_[X[:, 3] > 2, TWO]),
        (MultiOutputClassifier(forest()), np.c_[np.array(["no", "yes"])[TWO], WORDS]),
    ],
    ids=["forest", "tree", "a model for each"],
)
def test_several_targets_come_as_scikit_learn_gives_them(source, y):
    model = exported(source, y, options=PLAIN)
    fast, rows = treefold.convert(model, "numpy"), rows_at_cuts(model, X)
    labels, scores = runtime_of(model).run(None, {"X": rows})
    assert list(map(list, fast.classes_)) == list(map(list, source.classes_))
    np.testing.assert_array_equal(fast.predict(rows), labels, strict=True)
    for ours, theirs, classes in zip(fast.predict_proba(rows), scores, fast.classes_, strict=True):
        np.testing.assert_allclose(ours, theirs[:, : len(classes)], 1e-6, strict=True)


def test_outputs_that_options_add():
    def both(*case):
        model = exported(*case)
        return treefold.convert(model, "numpy"), runtime_of(model).run(None, {"X": X})

    fast, (labels, *columns) = both(forest(), WORDS, X, {"zipmap": "columns"})
    np.testing.assert_array_equal(fast.predict(X), labels)
    np.testing.assert_array_equal(fast.predict_proba(X), np.column_stack(columns))
    fast, (values, _) = both(regressor(), VALUE, X, {"decision_leaf": True})
    np.testing.assert_array_equal(fast.predict(X), values[:, 0])
    assert fast.apply(X).shape == (len(X), 2)
    outliers = ensemble.IsolationForest(n_estimators=2, max_samples=8, random_state=0)
    fast, (_, decisions, scores) = both(outliers, None, X, {"score_samples": True})
    np.testing.assert_allclose(fast.decision_function(X), decisions[:, 0], atol=1e-6)
    np.testing.assert_allclose(fast.score_samples(X), scores[:, 0], atol=1e-6)


def beside_a_tree(nodes, **constants):
    """A graph whose prediction is what the nodes make of X, under the name "Z"."""
    zeros = keyed(np.random.default_rng(0), "target", lambda: [0], 0, n_trees=1, high=0)
    rest = [
        ml_node("TreeEnsembleRegressor", ["X"], ["zero"], n_targets=1, **zeros),
        helper.make_node("Cast", ["Z"], ["F"], to=1),
        helper.make_node("Add", ["F", "zero"], ["Y"]),
    ]
    return graph([*nodes, *rest], ["Y"], constants={k: np.array(x) for k, x in constants.items()})


def node(kind, inputs="X", outputs="Z", **attributes):
    return helper.make_node(kind, inputs.split(" "), outputs.split(), **attributes)


POWERS = np.float32([[0, 1, 2], [3, -1, 0.37], [-2.5, 0.5, -2]])
SPECIAL = [
    *(beside_a_tree([node("Pow", "X e")], e=exponents) for exponents in POWERS),
    *(beside_a_tree([node(kind)]) for kind in ("Sigmoid", "Exp", "Log")),
    beside_a_tree([node("Sign")]),
    beside_a_tree([node("ArgMax", axis=1)]),
    beside_a_tree([node("ArgMin", axis=-1)]),
    beside_a_tree([node("Clip", "X  high")], high=np.float32(2)),
    beside_a_tree([node("LpNormalization", p=1)]),
    beside_a_tree([node("CumSum", "X axis")], axis=1),
    beside_a_tree([node("ReduceProd", axes=[1])]),
]


@pytest.mark.parametrize("model", SPECIAL, ids=lambda model: model.graph.node[0].op_type)
def test_gaps_infinities_and_zeros(model):
    rows = edge_rows(np.float32)
    rows = np.vstack([rows, np.linspace(-20, 20, 300, dtype=np.float32).reshape(-1, 3)])
    (theirs,) = runtime_of(model).run(None, {"X": rows})
    ours = treefold.convert(model.SerializeToString(), "numpy").predict(rows)
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, 2e-7, 1e-38)


@pytest.mark.parametrize("largest", [0, 1])
def test_of_equal_values_the_first_is_on_top(largest):
    model = beside_a_tree([node("TopK", "X k", "values Z", largest=largest)], k=[2])
    rows = rng.integers(3, size=(60, 3)).astype(np.float32)
    assert_matches_runtime(model, treefold.convert(model, "numpy"), rows)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("ReduceMean", axes=[0])],
        [node("ReduceSum")],
        [node("CumSum", "X zero_")],
        [node("Transpose", "X", "T"), node("ArgMax", "T", axis=1)],
        [node("Transpose", "X", "T"), node("Add", "T X")],
        [node("Transpose", "X", "T"), node("Reshape", "T table")],
        [node("Reshape", "X turned")],
    ],
)
def test_no_row_may_see_another(nodes):
    model = beside_a_tree(nodes, zero_=0, table=[-1, 3], turned=[3, -1])
    with pytest.raises(ModelError, match="across rows"):
        treefold.convert(model)


def test_a_graph_for_one_row_may_reshape_to_one_row():
    model = beside_a_tree([node("Reshape", "X row")], row=[1, -1])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    fast = treefold.convert(model.SerializeToString(), "numpy")
    np.testing.assert_array_equal(fast.predict(X[:, :3]), X[:, :3])


@pytest.mark.parametrize("backend", ["llvm", "torch"])
def test_exp_over_its_whole_range_and_within_a_bit_in_float32(backend):
    rows = np.random.default_rng(0).uniform(-106, 90, (5000, 3)).astype(np.float32)
    model = beside_a_tree([node("Exp")])
    (expected,) = runtime_of(model).run(None, {"X": rows})
    np.testing.assert_array_equal(treefold.convert(model, backend).predict(rows), expected)
    narrow = treefold.convert(model, backend, precision="float32")
    np.testing.assert_array_max_ulp(narrow.predict(rows), expected, 1)


def curve_of(curve, dtype, **constants):
    """Its prediction has all the bits of "C": those that float32 keeps, and twice what it loses."""
    nodes = [curve, node("Concat", "C lost last", axis=1)]
    for x, rest in ("C", "lost"), ("lost", "last"):
        nodes[-1:-1] = [
            node("Cast", x, f"near_{x}", to=1),
            node("Cast", f"near_{x}", f"back_{x}", to=TYPES[dtype]),
            node("Sub", f"{x} back_{x}", rest),
        ]
    model = beside_a_tree(nodes, **{k: dtype(x) for k, x in constants.items()})
    model.graph.input[0].type.tensor_type.elem_type = TYPES[dtype]
    return model


TYPES = {np.float32: 1, np.float64: 11}
SIZES = np.exp(np.random.default_rng(0).normal(size=(12_000, 3)) * [0.3, 3, 15])
CURVES = {
    "exp": (node("Exp", "X", "C"), np.log(SIZES), {}),
    "log": (node("Log", "X", "C"), SIZES, {}),
    "square": (node("Pow", "X e", "C"), -(SIZES**0.4), {"e": 2}),
    "cube": (node("Pow", "X e", "C"), -(SIZES**0.3), {"e": 3}),
    "powers": (node("Pow", "X e", "C"), SIZES, {"e": [2, -1.7, 0.37]}),
    "powers of a constant": (node("Pow", "b X", "C"), np.log(SIZES), {"b": 2.5}),
}


@pytest.mark.parametrize("backend", ["llvm", "torch"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(x, dtype) for x in CURVES for dtype in TYPES if dtype is np.float32 or "powers" not in x],
)
def test_curves_have_the_runtimes_bits(name, dtype, backend):
    curve, rows, constants = CURVES[name]
    model, rows = curve_of(curve, dtype, **constants), rows.astype(dtype)
    (expected,) = runtime_of(model).run(None, {"X": rows})
    np.testing.assert_array_equal(treefold.convert(model, backend).predict(rows), expected)
    narrow = treefold.convert(model, backend, precision="float32", verify=False)
    np.testing.assert_allclose(narrow.predict(rows)[:, :3], expected[:, :3], 1e-5, 1e-7)


@pytest.mark.parametrize(
    ("dtype", "exponent", "rows"),
    [
        (np.float64, np.float64(0.5), np.arange(1, 301) ** 2),
        (np.float64, np.float64(-3), 2.0 ** np.arange(-30, 30)),
        (np.float32, np.int64(4), np.arange(1, 301)),  # 69**4 is halfway between two floats
    ],
)
def test_short_powers_are_exact(dtype, exponent, rows):
    model = curve_of(node("Pow", "X e", "C"), dtype, e=exponent)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.array(exponent), "e"))
    rows = rows.reshape(-1, 3).astype(dtype)
    (expected,) = runtime_of(model).run(None, {"X": rows})
    np.testing.assert_array_equal(treefold.convert(model).predict(rows), expected)


def test_a_softmax_operator_is_explained():
    model = exported(forest(), THREE, options=PLAIN)
    model.graph.node.append(node("Softmax", model.graph.output[1].name))
    model.graph.output[1].name = "Z"
    fast = treefold.convert(model, "numpy")
    values = fast.with_shap(X[:1], "probability").shap_values(X[5:9])
    moved = fast.predict_proba(X[5:9]) - fast.predict_proba(X[:1])
    np.testing.assert_allclose(values.sum(axis=1), moved, atol=1e-5)


@pytest.mark.parametrize("count", [2, 5, 13])
def test_softmax_has_the_runtimes_bits(count):
    weights = rng.normal(size=(3, count)).astype(np.float32)
    scores = [node("MatMul", "X w", "S"), node("Softmax", "S")]
    settings = {"classlabels_ints": range(count), "intercepts": [0.0] * count}
    settings |= {"coefficients": weights.T.ravel().tolist(), "post_transform": "SOFTMAX"}
    linear = [ml_node("LinearClassifier", ["X"], ["label", "Z"], **settings)]
    rows = np.log(SIZES[:2000]).astype(np.float32) / 3
    for nodes in [scores, linear][: 1 + (count > 4)]:
        model = beside_a_tree(nodes, w=weights)
        (expected,) = runtime_of(model).run(None, {"X": rows})
        np.testing.assert_array_equal(treefold.convert(model).predict(rows), expected)
