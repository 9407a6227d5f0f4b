"""`tree_traversal`: a cursor per row and tree steps down one level at a time."""

from __future__ import annotations

import numpy as np

from ..ir import ops
from ..ir.composites import Splits
from ..ir.costs import Costs
from ..ir.ensemble import Ensemble
from ..ir.program import Value, constant, make
from ..ir.trees import Trees
from .decisions import Decisions, Rows


def find_leaves(binned: Value, splits: Splits) -> Value:
    return make("walk", binned, splits=splits)


def table_bytes(trees: Trees) -> float:
    return 16.0 * (2 * len(trees.tree) + len(trees))


def lookups(ensemble: Ensemble, costs: Costs) -> int:
    """How many a step makes. In compiled code, if any split has a set, every step looks one up."""
    return 2 if costs.stops_early and ensemble.n_categorical else 1


def cost(ensemble: Ensemble, costs: Costs, rows: int) -> float:
    trees, traffic, width = ensemble.trees, ensemble.traffic, ensemble.n_used_features
    steps = traffic.steps if costs.stops_early else trees.depths.sum()
    steps -= traffic.spared(rows) if costs.crowns else 0
    steps *= lookups(ensemble, costs)
    cold = costs.misses(table_bytes(trees) / 4) / (1 + rows / 24)  # a block's rows share nodes
    cold += costs.misses(rows * width)  # of bins
    each = (steps + 2 * len(trees)) * costs.step * (1 + cold)
    if costs.quickest_walk:
        each = min(each, costs.quickest_walk(ensemble.outline, rows))
    each += width * costs.feature / 2  # laying bins out row by row
    return float(rows * each + 8 * trees.depth * costs.op)


def define(binned: Value, splits: Splits) -> Value:
    """`walk`. Leaves lead to themselves, and trees are set aside once they must have finished."""
    trees, rows = splits.trees, Rows(binned)
    nodes = trees.nodes
    decisions = Decisions(splits, nodes)
    left = constant(np.where(nodes < 0, np.arange(len(nodes)), len(trees) + 2 * nodes), np.int32)

    order = np.argsort(-trees.depths, kind="stable")
    node = ops.per_item(order, np.int32)  # (active trees, n) after the first step
    active, finished = len(trees), []
    for level in range(trees.depth):
        deeper = int((trees.depths > level).sum())
        if level and deeper <= 0.8 * active:  # fewer would not pay for the copy
            finished.append(ops.take(node, np.arange(deeper, active)))
            node, active = ops.take(node, np.arange(deeper)), deeper
        node = ops.end_level(ops.take(left, node) + ops.cast(decisions.at(node, rows), np.int32))
    if finished or (order != np.arange(len(trees))).any():
        node = ops.take(ops.concat(node, *reversed(finished)), np.argsort(order))
    return ops.take((~nodes).astype(np.int32), node)
