"""SplineTransformer, which is computed, and skl2onnx's CastTransformer."""

import numpy as np
import pytest
import xgboost
from sklearn.compose import make_column_transformer as by_columns
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    PowerTransformer,
    SplineTransformer,
    StandardScaler,
)
from support import flights
from support.flights import lgbm, xgb

import treefold
from treefold.pipelines import summing
from treefold.pipelines.steps import splines

pytestmark = pytest.mark.filterwarnings("ignore")

COLUMNS = ["hour", "distance"]
SETTINGS = [
    {},
    {"extrapolation": "periodic", "n_knots": 7},
    {"extrapolation": "linear", "degree": 2, "include_bias": False},
    {"extrapolation": "continue", "knots": "quantile", "n_knots": 20, "degree": 1},
    {"extrapolation": "continue", "degree": 0, "n_knots": 2},
    {"extrapolation": "periodic", "knots": np.linspace([0, 0.1], [24, 700.3], 5)},
]


def fitted(*steps, dtype="float64"):
    X, y = flights.train()
    return make_pipeline(*steps).fit(X[COLUMNS].astype(dtype), y)


def beyond_the_knots(dtype="float64"):
    X = flights.held_out()[COLUMNS].astype(dtype)
    X[::5], X[1::7] = X[::5] * -3, X[1::7] * 40
    return X


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("settings", SETTINGS, ids=range(len(SETTINGS)))
def test_the_ops_give_the_steps_values(settings, dtype):
    step = fitted(SplineTransformer(**settings), dtype=dtype)[0]
    rows = np.vstack([beyond_the_knots(dtype), np.transpose([x.t for x in step.bsplines_])])
    rows, wanted = rows.astype(dtype), np.arange(step.n_features_out_)
    found = summing.computed(lambda x: splines._splines(step, x, wanted), rows)
    close = 4 * np.finfo(dtype).eps  # SciPy may be built to fuse multiply-adds
    np.testing.assert_allclose(found, step.transform(rows), rtol=close, atol=close)


@pytest.mark.parametrize(("settings", "dtype"), [(0, "float64"), (1, "float32")])
def test_rows_on_the_cuts_of_splines_reach_the_sources_leaves(settings, dtype, tmp_path):
    source = fitted(SplineTransformer(**SETTINGS[settings]), xgb(), dtype=dtype)
    flights.check(source, 3, tmp_path, beyond_the_knots(dtype))


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_a_spline_of_an_inexact_value_stays_below_a_cut_just_above_0(degree):
    X = np.random.default_rng(0).uniform(-3, 3, (4000, 1)).astype(np.float32)
    X[:3, 0] = -3, 3, 2e-7  # the last is just past the middle knot
    steps = make_pipeline(FunctionTransformer(np.arcsinh), SplineTransformer(3, degree))
    y = np.sign(steps.fit_transform(X)[:, -1])
    trees = xgboost.XGBRegressor(n_estimators=2, max_bin=5000)
    source = make_pipeline(steps, trees).fit(X, y)
    fast = treefold.convert(source, "numpy", X, verify=False)
    np.testing.assert_array_equal(fast.predict(X), source.predict(X))


def test_gaps_become_zeros_where_the_step_says_so(tmp_path):
    if "handle_missing" not in SplineTransformer().get_params():
        pytest.skip("this scikit-learn has no handle_missing")
    step = by_columns((SplineTransformer(handle_missing="zeros"), flights.GAPPY))
    flights.check(make_pipeline(step, lgbm()).fit(*flights.train()), 0, tmp_path)


def test_what_the_step_refuses_is_refused():
    fast = treefold.convert(fitted(SplineTransformer(extrapolation="error"), lgbm()), "numpy")
    fast.predict({"hour": 12, "distance": 500})
    for hour in (99, None):
        with pytest.raises(treefold.TreefoldError, match="'hour' holds"):
            fast.predict({"hour": hour, "distance": 500})


def test_sparse_splines_are_refused_by_name():
    with pytest.raises(treefold.TreefoldError, match=r"SplineTransformer.*sparse.*keep_steps"):
        treefold.convert(fitted(SplineTransformer(sparse_output=True), lgbm()), "numpy")


def test_splines_that_jump_are_refused_after_an_inexact_step():
    source = fitted(
        PowerTransformer(), SplineTransformer(degree=0, extrapolation="periodic"), lgbm()
    )
    with pytest.raises(treefold.TreefoldError, match=r"SplineTransformer.*jumps.*keep_steps"):
        treefold.convert(source, "numpy")


def test_a_cast_sets_the_dtype_of_the_steps_after_it(tmp_path):
    cast = pytest.importorskip("skl2onnx.sklapi").CastTransformer
    for steps, dtype in [
        ([cast(dtype=np.float64), StandardScaler(), cast()], "float32"),
        ([cast(), StandardScaler()], "float64"),
    ]:
        source = fitted(*steps, lgbm(), dtype=dtype)
        flights.check(source, 0, tmp_path, beyond_the_knots(dtype) / 3)
    with pytest.raises(treefold.TreefoldError, match="casts to int32"):
        treefold.convert(fitted(cast(dtype=np.int32), lgbm()), "numpy")
