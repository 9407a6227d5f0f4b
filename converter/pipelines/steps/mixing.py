"""Steps that mix columns. They become ops, and their results new columns for the trees to test."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from ...folding.columns import Block, chosen
from ...folding.curves import constant
from ...folding.error_bounds import ErrorBound
from ...folding.features import FLOAT32, Feature, Matrix, Trace, as_sparse, is_sparse
from ...folding.inexact import ERRORS
from ...ir import links, ops
from ...ir.errors import ModelError, quietly
from ...ir.program import Array, Value
from .. import summing

#: A step as ops: from its input, (columns, n), to the outputs at some positions.
Way = Callable[[Value, Array], Value]

FEW_COLUMNS = 16  # for which the source's order costs little
MOST_TRIED = 2**22  # values in the batch that the live step is given
COMPARED = 16  # columns of its result, in one row out of as many


def multiply(step: Any, matrix: Matrix, trace: Trace) -> Matrix:
    """PolynomialFeatures. Its terms of one factor are left as they are, and still fold."""
    matrix = _finite(matrix, trace)
    terms = [np.repeat(np.arange(len(matrix)), powers) for powers in step.powers_]
    found = {0: [replace(matrix[0], curve=constant(1), stored=None)] * step.include_bias}
    found[1] = [matrix[term[0]] for term in terms if len(term) == 1]
    x = as_ops(matrix, trace)
    for degree in sorted({len(term) for term in terms} - {0, 1}):
        factors = np.array([term for term in terms if len(term) == degree])
        # The order of the factors decides the last bit.
        factors = factors if is_sparse(matrix) else factors[:, ::-1]

        def products(wanted: Array, factors: Array = factors) -> Value:
            return reduce(operator.mul, (ops.take(x, each) for each in factors[wanted].T))

        found[degree] = computed(len(factors), products, matrix[0], trace)
        note_errors(found[degree], matrix, trace)
    trace.record(trace.step, "computed")
    result = [feature for features in found.values() for feature in features]
    return as_sparse(result) if is_sparse(matrix) else result


def normalize(step: Any, matrix: Matrix, trace: Trace) -> Matrix:
    matrix = _finite(matrix, trace)
    x = as_ops(matrix, trace)

    def normalized(add: Callable[[Value], Value], x: Value, wanted: Array) -> Value:
        norm = add(x * x if step.norm == "l2" else links.absolute(x))
        norm = ops.sqrt(norm) if step.norm == "l2" else norm
        tiny = ops.equal(norm, 0) if is_sparse(matrix) else norm < 10 * np.finfo(x.dtype).eps
        shares = ops.cast(chosen(x, wanted), norm.dtype) / ops.where(tiny, 1, norm)
        return ops.cast(shares, x.dtype)

    if step.norm == "max":
        trace.record(trace.step, "computed")
        block, exact = partial(normalized, ops.largest, x), True
    else:
        trace.record(trace.step, "summed")
        orders = ops.total, summing.as_einsum, summing.pairwise, _total_in_float64
        way, exact = _matching(step, [partial(normalized, add) for add in orders], matrix, trace)
        block = partial(way, x)
    found = computed(len(matrix), block, matrix[0], trace)
    note_errors(found, matrix, trace, exact)
    return as_sparse(found) if is_sparse(matrix) else found


def project(step: Any, matrix: Matrix, trace: Trace) -> Matrix:
    """PCA and TruncatedSVD."""
    matrix, components = _finite(matrix, trace), step.components_
    like = replace(matrix[0], dtype=np.result_type(matrix[0].dtype, components.dtype))
    mean = getattr(step, "mean_", np.zeros(len(matrix), like.dtype))
    variance = step.explained_variance_
    scale = np.sqrt(variance).clip(np.finfo(variance.dtype).eps)
    whitens = getattr(step, "whiten", False)

    def projected(product: Callable[[Value, Array], Value], x: Value, wanted: Array) -> Value:
        result = product(ops.cast(x, like.dtype), components[wanted])
        if hasattr(step, "mean_"):
            result = _in_place(operator.sub, result, (mean[None] @ components.T)[0, wanted, None])
        return _in_place(operator.truediv, result, scale[wanted, None]) if whitens else result

    products = summing.ways_to_multiply(components, like.dtype)
    # The last bits of float64 are lost on trees that read float32, unless they are all there is.
    is_noise = variance.min() < 1e-12 * variance.max()
    matters = like.dtype == FLOAT32 or trace.findings.tests_float64 or is_noise
    if not matters and len(matrix) > FEW_COLUMNS:
        products = islice(products, 1)
    way, exact = _matching(step, (partial(projected, each) for each in products), matrix, trace)
    trace.record(trace.step, "summed")
    found = computed(len(components), partial(way, as_ops(matrix, trace)), like, trace)
    sizes = np.abs(components) @ (np.abs(mean) + np.sqrt(variance @ components**2))
    note_errors(found, matrix, trace, exact, sizes / scale if whitens else sizes)
    return found


def _matching(step: Any, ways: Iterable[Way], matrix: Matrix, trace: Trace) -> tuple[Way, bool]:
    """The first way that gives the live step's bits, or else the first. And whether it does."""
    if trace.findings.keep_sums:
        raise ModelError("its last bits decide a split")
    dtype, answers = matrix[0].dtype, trace.findings.answers
    key = "order", trace.step, dtype, is_sparse(matrix)
    if key not in answers:
        rows, theirs = _sample(step, matrix)
        wanted, ways = np.arange(theirs.shape[1]), list(ways)
        answers[key] = ways[0], False
        for way in ways:
            if np.array_equal(summing.computed(way, rows, wanted), theirs):
                answers[key] = way, True
                break
    way, exact = answers[key]
    return way, exact


def _sample(step: Any, matrix: Matrix) -> tuple[Array, Array]:
    """Some rows of a large batch, and the first columns of what the live step makes of them."""
    count = np.clip(MOST_TRIED // len(matrix), 4, summing.TRIED_ROWS)
    rows = np.random.default_rng(0).normal(size=(count, len(matrix))).astype(matrix[0].dtype)
    with quietly():
        result = step.transform(sparse.csr_matrix(rows) if is_sparse(matrix) else rows.copy())
    result = result.toarray() if sparse.issparse(result) else np.asarray(result)
    count = max(count // COMPARED, 4)
    return rows[:count], result[:count, :COMPARED]


def note_errors(
    found: Matrix,
    matrix: Matrix,
    trace: Trace,
    exact: bool = True,
    sizes: Any = 0,
    taper: float = 0,
) -> None:
    """`exact` is whether the step gives the source's bits, if its input, `matrix`, has them."""
    bounds = trace.columns.bounds
    error, always, *_ = bounds.combined([feature.curve for feature in matrix])
    if error and trace.findings.keep_sums:
        raise ModelError("its input's last bits decide a split")
    if error := max(error, 0 if exact else ERRORS[found[0].dtype]):
        for feature, size in zip(found, np.broadcast_to(sizes, len(found)), strict=True):
            bound = ErrorBound(error, always or not exact, float(size), taper=taper)
            bounds.of[feature.curve.column] = bound


def _total_in_float64(terms: Value) -> Value:
    return ops.total(ops.cast(terms, np.float64))


def _in_place(operation: Callable[[Value, Array], Value], x: Value, y: Array) -> Value:
    """As numpy, which computes in the wider of the two dtypes."""
    return ops.cast(operation(ops.cast(x, np.result_type(x.dtype, y.dtype)), y), x.dtype)


def _finite(matrix: Matrix, trace: Trace) -> Matrix:
    matrix = trace.floats(matrix)
    trace.check(matrix, nan=False)
    return matrix


def as_ops(matrix: Matrix, trace: Trace) -> Value:
    curves, dtypes = [x.curve for x in matrix], [x.dtype for x in trace.inputs]
    x = trace.columns.bounds.corrected(trace.columns.values(curves), curves, dtypes)
    return ops.cast(x, matrix[0].dtype)


def computed(count: int, block: Block, like: Feature, trace: Trace) -> Matrix:
    return [Feature(curve, like.dtype, like.origins) for curve in trace.columns.add(count, block)]
