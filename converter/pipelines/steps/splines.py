"""SplineTransformer. A spline is not monotone in its last bits, so it is computed, not folded."""

from __future__ import annotations

from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ...folding import arithmetic
from ...folding.curves import rounded
from ...folding.features import FLOAT64, Matrix, Trace
from ...ir import ops
from ...ir.errors import ModelError, quietly
from ...ir.program import Array, Value
from .. import summing
from . import mixing

SAMPLED = 64  # values between and around each column's knots, on which the live step is asked
#: See `ErrorBound`. A curved spline's slope is within a few times its square root, and a straight
#: one's falls only at 0.
CURVED_TAPER, STRAIGHT_TAPER = 4, 1e4


def expand(step: Any, matrix: Matrix, trace: Trace) -> Matrix:
    if getattr(step, "sparse_output", False):
        raise ModelError("which zeros its sparse output stores depends on the batch")
    if step.degree < {"constant": 1, "linear": 2}.get(step.extrapolation, 0):
        raise ModelError(f"it has {step.extrapolation} extrapolation at degree {step.degree}")
    matrix = trace.floats(matrix)
    if step.degree == 0 and trace.columns.bounds.combined([x.curve for x in matrix]).error:
        raise ModelError("at degree 0 it jumps at its knots, where its input's last bits decide")
    trace.check(matrix, nan=getattr(step, "handle_missing", "error") == "zeros")
    if step.extrapolation == "error":
        for feature, low, high in zip(matrix, *_ends(step), strict=True):
            curve = rounded(feature.curve, feature.dtype).broken_at([low[0], high[0]])
            trace.require(curve, ~((curve.samples < low) | (curve.samples > high)))
    way, answers = partial(_splines, step), trace.findings.answers
    if (key := ("splines", trace.step, matrix[0].dtype)) not in answers:
        answers[key] = _is_exact(step, way, matrix[0].dtype)
    if trace.findings.keep_sums and not answers[key]:
        raise ModelError("its last bits decide a split")
    trace.record(trace.step, "computed" if answers[key] else "rounded")
    block = partial(way, mixing.as_ops(matrix, trace))
    found = mixing.computed(step.n_features_out_, block, matrix[0], trace)
    # A spline flattens out towards 0, where most of its values lie, and so does its error.
    taper = CURVED_TAPER if step.degree > 1 else STRAIGHT_TAPER
    mixing.note_errors(found, matrix, trace, answers[key], sizes=1, taper=taper)
    return found


def _ends(step: Any) -> Array:
    """(2, columns, 1): the range that the knots cover."""
    return np.array([each.t[[step.degree, -step.degree - 1]] for each in step.bsplines_]).T[
        ..., None
    ]


def _splines(step: Any, given: Value, wanted: Array) -> Value:
    """The outputs at the `wanted` positions, from the input, (columns, n)."""
    column, spline = np.divmod(wanted, step.n_features_out_ // len(step.bsplines_))
    x, (low, high) = ops.cast(given, FLOAT64), _ends(step)
    inside = ops.where(ops.isnan(x), low, x)
    if step.extrapolation == "periodic":
        period = x.like(np.where(high > low, high - low, 1))
        for _ in ("scikit-learn", "SciPy"):  # each wraps it around, and so rounds it
            inside = arithmetic.remainder(inside - low, period) + low
    knots = np.array([each.t for each in step.bsplines_])
    piece, basis = _de_boor(inside, knots, step.degree)

    weights = np.array([step.bsplines_[i].c[:, j] for i, j in zip(column, spline, strict=True)])
    first = ops.take(piece, column) + np.arange(len(wanted))[:, None] * weights.shape[1]
    terms = (
        ops.take(weights.ravel(), first + i) * ops.take(b, column) for i, b in enumerate(basis)
    )
    found, x = reduce(add, terms), ops.take(x, column)
    if step.extrapolation in ("constant", "linear"):
        from_edge = step.bsplines_[0].c.shape[1] - 1 - spline
        for end, beyond, place in (
            (low, x < low[column], spline),
            (high, x > high[column], from_edge),
        ):
            found = ops.where(beyond, _outside(step, x, end, column, spline, place), found)
    return ops.cast(ops.where(ops.isnan(x), 0, found), given.dtype)


def _de_boor(x: Value, knots: Array, degree: int) -> tuple[Value, list[Value]]:
    """Each value's piece, and the `degree + 1` splines that are not 0 there, in SciPy's order."""
    inner = knots[:, degree + 1 : -degree - 1].T[:, :, None]
    piece = ops.cast(x > np.inf, np.int32)
    if len(inner):
        piece = ops.total(ops.cast(x >= inner, np.int32))
    start = piece + (np.arange(len(knots)) * knots.shape[1] + degree)[:, None]
    knot = {i: ops.take(knots.ravel(), start + i) for i in range(1 - degree, degree + 1)}
    basis = [x.like(1) + ops.cast(piece * 0, FLOAT64)]
    for order in range(1, degree + 1):
        raised = [x.like(0)]
        for i, lower in enumerate(basis, 1):
            left, right = knot[i - order], knot[i]
            share = ops.where(ops.equal(left, right), 0, lower / (right - left))
            raised[-1:] = raised[-1] + share * (right - x), share * (x - left)
        basis = raised
    return piece, basis


def _outside(step: Any, x: Value, end: Array, column: Array, spline: Array, place: Array) -> Any:
    """Beyond an end, only the `degree` splines whose `place` is nearest to it go on."""
    value, slope = (
        np.array([each(at[0], nu=nu) for each, at in zip(step.bsplines_, end, strict=True)])
        for nu in (0, 1)
    )
    value, slope = (
        np.where(place < step.degree, t[column, spline], 0)[:, None] for t in (value, slope)
    )
    return value if step.extrapolation == "constant" else value + (x - end[column]) * slope


def _is_exact(step: Any, way: mixing.Way, dtype: np.dtype[Any]) -> bool:
    """Whether the ops give the live step's bits. SciPy may be built to fuse multiply-adds."""
    low, high = _ends(step)
    reach = (0.01, 0.99) if step.extrapolation == "error" else (-1.5, 2.5)
    shares = np.random.default_rng(0).uniform(*reach, (len(low), SAMPLED))
    rows = (low + shares * (high - low)).T.astype(dtype)
    with quietly():
        theirs = np.asarray(step.transform(rows))
    ours = summing.computed(way, rows, np.arange(step.n_features_out_))
    if not np.allclose(ours, theirs, rtol=1e-5, atol=1e-6):
        raise ModelError("treefold does not get its values from its knots")
    return np.array_equal(ours, theirs)
