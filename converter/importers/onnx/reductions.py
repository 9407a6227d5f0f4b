"""The operators that work along an axis of each row: sums, norms, and the order of its values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ...ir import links, ops
from ...ir.errors import ModelError
from ...ir.program import Array, Value
from ...ir.sums import average
from . import curves
from .nodes import Node
from .tensors import Layout, Tensor

#: It is given the values with their axis first: (size, n) or (size, others, n).
Along = Callable[[Value], Value]
LONGEST = 2**11  # axis, for the operators that take work for each pair of its values


def _axes_first(X: Tensor, axes: Sequence[int]) -> Value:
    size = math.prod(X.layout.sizes[axis] for axis in axes)
    places = np.moveaxis(X.places, axes, range(len(axes))).reshape(size, -1)
    x = X.picked(places).numbers
    return x if places.shape[1] == 1 else ops.reshape(x, *places.shape)


def _flat(x: Value) -> Value:
    return ops.reshape(x, math.prod(x.type.sized(1)))


def _reduced(node: Node, X: Tensor, axes: Sequence[int], function: Along) -> Tensor:
    axes, (sizes, rows) = sorted(map(X.axis, axes)), X.layout
    kept = Layout(tuple(1 if i in axes else size for i, size in enumerate(sizes)), rows)
    layout = kept if node.get("keepdims", 1) else X.layout.without(axes)
    return Tensor.of(_flat(function(_axes_first(X, axes))), layout)


def _put_back(X: Tensor, axis: int, result: Value) -> Tensor:
    """The reverse of `_axes_first`, though the axis may have another size now."""
    flat, others = Tensor.of(_flat(result)), X.layout.without([axis]).sizes
    return flat.picked(np.moveaxis(flat.places.reshape(-1, *others), 0, axis), X.layout.rows)


def _mapped(X: Tensor, axis: int, function: Along) -> Tensor:
    return _put_back(X, axis := X.axis(axis), function(_axes_first(X, [axis])))


def _positions(x: Value, extra_axes: int = 0) -> Array:
    """0, 1, 2 and so on, in a shape that lines up with the first axis."""
    return np.arange(x.type.sized(1)[0]).reshape(-1, *[1] * (len(x.shape) - 1 + extra_axes))


def _paired(x: Value) -> Value:
    """With a new second axis, so that an op on this and on `x` meets each pair of values."""
    size, *others = x.type.sized(1)[:-1]
    if size > LONGEST:
        raise ModelError(f"its axis has {size:,} values, and treefold takes up to {LONGEST:,}")
    return ops.reshape(x, size, 1, *others)


def reducing(function: Along) -> Callable[..., Tensor]:
    def run(node: Node, X: Tensor, axes: Array | None = None) -> Tensor:
        axes = node.get("axes", np.zeros(0)) if axes is None else axes
        return _reduced(node, X, axes.ravel().tolist() or range(X.places.ndim), function)

    return run


def total(node: Node, X: Tensor, axes: Array | None = None) -> Tensor:
    """`ReduceSum`. Ahead of the trees, the order of its terms can decide a split."""
    in_lanes = not node.findings.leaves and X.places.ndim == 2 and X.numbers.dtype.kind == "f"
    return reducing(_as_eigen if in_lanes else ops.total)(node, X, axes)


def _as_eigen(x: Value) -> Value:
    """As the runtime adds a row that starts on 16 bytes: in two vectors, and then the rest."""
    count, lanes = x.type.sized(1)[0], 16 // x.dtype.itemsize
    if count < lanes:
        return ops.total(x)
    vectors = np.arange(count - count % lanes).reshape(-1, lanes)
    paired = len(vectors) - len(vectors) % 2
    parts = (vectors[0:paired:2], vectors[1:paired:2], vectors[paired:])
    sums = reduce(operator.add, (ops.total(ops.take(x, part)) for part in parts if len(part)))
    whole = ops.total(ops.total(ops.reshape(sums, lanes // 2, 2)))
    return reduce(operator.add, (ops.take(x, i) for i in range(vectors.size, count)), whole)


def mean(x: Value) -> Value:
    return average(ops.total(x), x.type.sized(1)[0])


def product(x: Value) -> Value:
    return reduce(operator.mul, (ops.take(x, i) for i in range(x.type.sized(1)[0])))


def position_of_best(sign: int) -> Callable[[Node, Tensor], Tensor]:
    """`ArgMax`, or for a sign of -1, `ArgMin`."""

    def run(node: Node, X: Tensor) -> Tensor:
        if node.get("select_last_index"):
            raise ModelError("it has select_last_index")
        return _reduced(
            node, X, [node.get("axis", 0)], lambda x: first_largest(x if sign > 0 else -x)
        )

    return run


def first_largest(x: Value) -> Value:
    """The runtime keeps the first value until one is larger, so NaN wins there and nowhere else."""
    places = _positions(x)
    if x.dtype.kind == "f":
        x = ops.where(ops.isnan(x), np.where(places == 0, np.inf, -np.inf), x)
    countdown = ops.where(x < ops.largest(x), 0, ops.per_item((len(places) - places)[..., 0], "i4"))
    return ops.cast(len(places) - ops.largest(countdown), np.int64)


def softmax(node: Node, X: Tensor) -> Tensor:
    if X.places.ndim > 2:  # for which opset 13 changed its meaning
        raise ModelError("it does not work on the columns of a table")
    return _mapped(X, node.get("axis", -1), curves.softmax)


def normalize(node: Node, X: Tensor) -> Tensor:
    def divided(x: Value) -> Value:
        x = ops.cast(x, np.float32)
        if node["norm"] == "L2":
            total = ops.total(x * x)
            size = ops.sqrt(x * x / total)
            return ops.where(ops.equal(total, 0), x, ops.where(x < 0, -size, size))
        if node["norm"] == "L1":
            norm = ops.total(links.absolute(x))
        else:  # the runtime's maximum passes over NaN
            lowest = np.finfo(np.float32).min
            norm = ops.largest(ops.where(x > lowest, x, lowest))
        return ops.where(ops.equal(norm, 0), x, x / norm)

    return _mapped(X.as_table(), 1, divided)


def normalize_lp(node: Node, X: Tensor) -> Tensor:
    if (power := node.get("p", 2)) not in (1, 2):
        raise ModelError(f"its p is {power}, and not 1 or 2")

    def divided(x: Value) -> Value:
        norm = ops.total(links.absolute(x)) if power == 1 else ops.sqrt(ops.total(x * x))
        return ops.where(ops.equal(norm, 0), 0, x / norm)

    return _mapped(X, node.get("axis", -1), divided)


def running_total(node: Node, X: Tensor, axis: Array) -> Tensor:
    """`CumSum`. Each total is added up in order, with zeros for the values that come after it."""
    if node.get("exclusive") or node.get("reverse"):
        raise ModelError("it is exclusive or reversed")

    def totals(x: Value) -> Value:
        counts = ops.per_item((_positions(x, 1) <= _positions(x))[..., 0])
        return ops.total(ops.where(counts, _paired(x), 0))

    return _mapped(X, axis.item(), totals)


def top(node: Node, X: Tensor, count: Array | None = None) -> tuple[Tensor, Tensor]:
    """`TopK`. No op sorts, so each value's rank is counted. Of equal values, the first leads."""
    axis, size = X.axis(node.get("axis", -1)), node["k"] if count is None else count.item()
    x = _axes_first(X, [axis])
    if not (node.get("sorted", 1) and 0 < size <= X.layout.sizes[axis]):
        raise ModelError("it is not sorted, or its k does not fit its input")
    key = x if node.get("largest", 1) else -x
    is_earlier = ops.per_item((_positions(x, 1) < _positions(x))[..., 0])
    leads = (_paired(key) > key) | (ops.equal(_paired(key), key) & is_earlier)
    rank = ops.end_stage(ops.total(ops.cast(leads, np.int32)))
    own = ops.per_item(_positions(x, 1)[..., 0], np.int32)
    index = ops.total(ops.where(ops.equal(_paired(rank), _positions(x)[:size]), own, 0))
    index = ops.end_stage(index)
    return _put_back(X, axis, _at(x, index)), _put_back(X, axis, ops.cast(index, np.int64))


def gather_elements(node: Node, X: Tensor, index: Tensor) -> Tensor:
    axis = X.axis(node.get("axis", 0))
    if X.layout.without([axis]) != index.layout.without([axis]):
        raise ModelError("its index differs from its input on another axis")
    at = _axes_first(index, [axis])
    at = ops.where(at < 0, at + X.layout.sizes[axis], at)
    return _put_back(X, axis, _at(_axes_first(X, [axis]), at))


def _at(x: Value, index: Value) -> Value:
    """As `np.take_along_axis`. An index that is out of range gives 0."""
    return ops.total(ops.where(ops.equal(index, _positions(x, 1)), _paired(x), 0))
