"""ONNX-ML's tree operators, as ONNX Runtime computes them on one thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...folding.inexact import with_c_exp
from ...ir import links, ops
from ...ir.errors import ModelError
from ...ir.program import Array, Value
from ...ir.sums import Leaves, average
from ...ir.trees import MAX_NODES
from .forests import WeightedTrees, read_indexed, read_keyed
from .nodes import Node
from .tensors import COLUMN, Tensor

MAX_OUTPUTS = 2**20
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the order of `TreeEnsemble`'s numbers


class Scores:
    """The weights of the leaves that rows reach, gathered by target."""

    def __init__(self, node: Node, x: Value, forest: WeightedTrees, n_targets: int) -> None:
        if not 0 < n_targets <= MAX_OUTPUTS or not np.isin(forest.target, range(n_targets)).all():
            raise ModelError(f"its leaves do not fit its {n_targets:,} targets")
        self.forest, self.ensemble, self.n_targets = forest, forest.ensemble, n_targets
        self.dtype, self.leaves = x.dtype, Leaves(x, forest.ensemble)
        self.tree_of_leaf = self.ensemble.trees.leaf_tree
        node.findings.leaves.append(self.leaves.look_up(forest.leaf_id.astype("i4")))

    def aggregated(self, how: str) -> Value:
        if how not in AGGREGATES:
            raise ModelError(f"it has the unknown aggregate {how[:60]!r}")
        if how in ("MIN", "MAX"):
            sign = 1 if how == "MAX" else -1
            return self._largest(sign * self.forest.weight) * sign
        total = self._total(self.forest.weight)
        return average(total, len(self.ensemble.trees)) if how == "AVERAGE" else total

    def weighted(self, how: str) -> Value:
        """(targets, n) of bool: which targets got a weight. A constant, if all rows agree."""
        forest, trees, width = self.forest, self.ensemble.trees, self.n_targets
        leaf, target = np.divmod(np.unique(forest.leaf * width + forest.target), width)
        pairs, counts = np.unique(self.tree_of_leaf[leaf] * width + target, return_counts=True)
        tree, target = np.divmod(pairs, width)
        always = np.isin(range(width), target[counts > trees.n_splits[tree]])
        if always[target].all():
            return ops.per_item(always)
        count = self._largest if how in ("MIN", "MAX") else self._total
        return count(np.ones(len(forest.leaf))) > 0

    def name_one_class(self) -> bool:
        """Whether there is one tree, whose leaves each have one weight."""
        leaves = np.arange(len(self.tree_of_leaf))
        return len(self.ensemble.trees) == 1 and np.array_equal(self.forest.leaf, leaves)

    def _total(self, weights: Array) -> Value:
        forest, start = self.forest, ops.per_item(np.zeros(self.n_targets), self.dtype)
        tree, first = self.tree_of_leaf[forest.leaf], np.zeros(len(self.ensemble.trees), int)
        first[tree] = forest.target
        if (first[tree] == forest.target).all():  # as in boosting, each tree has one target
            values = np.bincount(forest.leaf, weights, len(self.tree_of_leaf))
            return self.leaves.sum(values, start, first)
        return self.leaves.sum(self._table(np.add, weights, 0), start)

    def _largest(self, weights: Array) -> Value:
        columns = self._table(np.maximum, weights, -np.inf).T
        each = (ops.largest(self.leaves.look_up(column)) for column in columns)
        best = ops.concat(*(ops.reshape(value, 1) for value in each))
        return ops.where(ops.equal(best, -np.inf), 0, best)

    def _table(self, combine: np.ufunc, weights: Array, empty: float) -> Array:
        """(leaves, targets)"""
        if len(self.tree_of_leaf) * self.n_targets > MAX_NODES:
            raise ModelError(f"its leaves times its targets come to over {MAX_NODES:,}")
        table = np.full((len(self.tree_of_leaf), self.n_targets), empty, self.dtype)
        combine.at(table, (self.forest.leaf, self.forest.target), weights.astype(self.dtype))
        return table


def regressor(node: Node, X: Tensor) -> Tensor:
    x = _features(X)
    forest, count = read_keyed(node, "target", len(X.items)), node["n_targets"]
    if count == 1:  # then only the first weight of a leaf counts
        leaf, first = np.unique(forest.leaf, return_index=True)
        target, weight = forest.target[first], forest.weight[first]
        forest = forest._replace(leaf=leaf, target=target, weight=weight)
    scores, how = Scores(node, x, forest, count), node.get("aggregate_function", "SUM")
    raw = scores.aggregated(how)
    if len(base := _base_values(node)) not in (0, count):
        raise ModelError(f"it has {len(base):,} base values for {count:,} targets")
    if len(base):  # of several targets, one that got no weight stays 0
        raw = ops.where(scores.weighted(how) | (count == 1), raw + base[:, None], 0)
    return _regression(node, ops.cast(raw, np.float32), node.get("post_transform", "NONE"))


def ensemble(node: Node, X: Tensor) -> Tensor:
    scores = Scores(node, _features(X), read_indexed(node, len(X.items)), node["n_targets"])
    how = dict(enumerate(AGGREGATES)).get(node.get("aggregate_function", 1), "?")
    transform = dict(enumerate(TRANSFORMS)).get(node.get("post_transform", 0), "?")
    return _regression(node, scores.aggregated(how), transform)


def classifier(node: Node, X: Tensor) -> tuple[Tensor, Tensor]:
    labels, base = node.any_of("classlabels_strings", "classlabels_int64s"), _base_values(node)
    forest, name = read_keyed(node, "class", len(X.items)), node.get("post_transform", "NONE")
    if len(labels) < 2 or len(base) > len(labels):
        raise ModelError(f"it has {len(labels):,} classes and {len(base):,} base values")
    if has_one_score(node):
        return _one_score(node, Scores(node, _features(X), forest, 1), labels, base, name)
    scores = Scores(node, _features(X), forest, len(labels))
    if len(labels) > 2 and not len(base) and name == "NONE" and scores.name_one_class():
        return _named_by_leaves(node, scores, labels)
    raw, weighted = scores.aggregated("SUM"), scores.weighted("SUM")
    if len(labels) == len(base) == 2:  # then the runtime makes both scores from the first
        second = ops.take(raw, [0]) + base[1]
        raw = ops.concat(-second, second)
    else:
        raw = raw + np.pad(base, (0, len(labels) - len(base)))[:, None]
    if len(labels) > 2:  # a class without a weight or a base value is never chosen
        counts = weighted | (np.arange(len(labels)) < len(base))[:, None]
        choice = ops.reshape(links.argmax(ops.where(counts, raw, -np.inf)), 1)
    elif not weighted.operands and weighted.attrs["array"].all():
        choice = ops.take(raw, [1]) > 0  # the runtime looks only at this score, and gives 0 or 1
        labels = labels if labels.dtype == object else np.arange(2)
    elif weighted.operands or not weighted.attrs["array"][1] or len(base) == 2:
        raise ModelError(
            "it has two classes, with weights in only some leaves, or with two base values and "
            "weights for one class. ONNX Runtime's answers for those do not follow from the trees"
        )
    else:
        raw = ops.where(weighted, raw, 0)
        choice = ops.take(raw, [1]) > (0.5 if (forest.weight >= 0).all() else 0)
    node.findings.raw.append(ops.cast(raw, np.float32))
    result = ops.cast(_transform(name)(raw), np.float32)
    return Tensor.coded(choice, COLUMN, labels), Tensor.of(result)


def _named_by_leaves(node: Node, scores: Scores, labels: Array) -> tuple[Tensor, Tensor]:
    """skl2onnx makes a class of each node of a tree that has several targets.

    A table of leaves by classes would then grow with the square of the tree.
    """
    choice = scores.leaves.look_up(scores.forest.target.astype(np.int32))
    weight = scores.leaves.look_up(scores.forest.weight.astype(np.float32))
    raw = ops.where(ops.equal(choice, np.arange(len(labels))[:, None]), weight, 0)
    node.findings.raw.append(raw)
    return Tensor.coded(choice, COLUMN, labels), Tensor.of(raw)


def has_one_score(node: Node) -> bool:
    """Whether a classifier has two classes and one score. That is listed under the first class."""
    labels = node.any_of("classlabels_strings", "classlabels_int64s")
    return len(labels) == 2 and not node["class_ids"].any() and len(_base_values(node)) < 2


def _one_score(
    node: Node, scores: Scores, labels: Array, base: Array, transform: str
) -> tuple[Tensor, Tensor]:
    """The score is the second class's: a probability if no weight is negative, or else a margin."""
    raw = scores.aggregated("SUM") + base.sum()
    node.findings.raw.append(ops.cast(raw, np.float32))
    is_probability = (node.any_of("class_weights_as_tensor", "class_weights") >= 0).all()
    if _transform(transform) is _probit:
        raise ModelError("it applies PROBIT to one score, for which ONNX Runtime leaves a gap")
    if transform == "LOGISTIC":
        result = _logistic(ops.concat(-raw, raw))
    else:
        result = ops.concat(1 - raw if is_probability else -raw, raw)
    choice = raw > (0.5 if is_probability else 0)
    return Tensor.coded(choice, COLUMN, labels), Tensor.of(ops.cast(result, np.float32))


def _regression(node: Node, raw: Value, name: str) -> Tensor:
    """With one target, the runtime ignores every transform but PROBIT."""
    node.findings.raw.append(raw)
    transform = _transform(name)
    return Tensor.of(transform(raw) if raw.shape[0] != 1 or name == "PROBIT" else raw)


def _features(X: Tensor) -> Value:
    """Where trees test a member's probability, its last bits are those of C's `expf`."""
    x = with_c_exp(X.as_table().numbers, wide_sums=False)
    return x if x.dtype == np.float64 else ops.cast(x, np.float32)


def _base_values(node: Node) -> Any:
    return node.any_of("base_values_as_tensor", "base_values", default=np.zeros(0)).ravel()


def _transform(name: str) -> Callable[[Value], Value]:
    if name not in TRANSFORMS:
        raise ModelError(f"it has the unknown post_transform {name[:60]!r}")
    return TRANSFORMS[name]


def _in_float32(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """The runtime's transforms work in float32, whatever they are given."""
    return lambda x: ops.cast(function(ops.cast(x, np.float32)), x.dtype)


@_in_float32
def _logistic(x: Value) -> Value:
    upper = links.sigmoid(links.absolute(x))
    return ops.where(x < 0, 1 - upper, upper)


@_in_float32
def _softmax_zero(x: Value) -> Value:
    """Scores near 0 stay near it."""
    top = ops.largest(x)
    counts = links.absolute(x) > 1e-7
    weights = ops.where(counts, ops.exp(x - top), x * ops.exp(-top))
    return weights / ops.total(weights)


@_in_float32
def _probit(p: Value) -> Value:
    """Through Winitzki's approximation of the inverse error function, as in the runtime."""
    a, x = np.float32(0.147), 2 * p - 1
    log = ops.cast(ops.log(ops.cast((1 - x) * (1 + x), np.float64)), np.float32)
    middle = 2 / (np.float32(np.pi) * a) + 0.5 * log
    size = ops.sqrt(ops.sqrt(middle * middle - 1 / a * log) - middle)
    return ops.where(x < 0, -size, size) * np.sqrt(2)


#: In the order in which the runtime reads `TreeEnsemble`'s numbers. The specification has SOFTMAX
#: as 1 and LOGISTIC as 2.
TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "LOGISTIC": _logistic,
    "SOFTMAX": _in_float32(links.softmax),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}
