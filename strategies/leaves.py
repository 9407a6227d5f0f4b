"""From leaf numbers to scores, for every strategy."""

from __future__ import annotations

import numpy as np

from ..ir import ops
from ..ir.composites import LeafValues
from ..ir.costs import Costs
from ..ir.program import Array, Value, constant
from ..ir.trees import Trees, runs


def cost(trees: Trees, costs: Costs, block: int, rows: int) -> float:
    """For a block, of which only `rows` may be real. A lone sum waits for each term."""
    if block < 64:
        return max(block, 2) * len(trees) * costs.leaf
    # In a large block, small trees' values are in registers, which serve many rows at a time.
    return min(block, max(rows, 32)) * len(trees) * costs.leaf * min(trees.max_leaves / 100, 0.6)


def define(leaves: Value, start: Value, table: LeafValues) -> Value:
    """`sum_leaves`: look up each score's terms as (terms, scores, n), and add them up."""
    n_trees, n_scores = len(table.output), start.type.sized(1)[0]
    n_leaves, width = table.values.shape
    tree, slot = np.divmod(np.arange(n_trees * width), width)
    score = table.output[tree] + slot
    order = np.argsort(score, kind="stable")
    counts = np.bincount(score, minlength=n_scores)
    column, term = runs(counts)

    # A score with fewer terms than the others is padded with zeros, for which tree 0 is read.
    zeros = np.zeros(0 if counts.min() == counts.max() else table.first_leaf[1])
    values = table.values
    folded = start.name == "constant" and start.shape[1] == 1 and counts.min() > 0
    if folded:  # a sum that is taken in order then begins with `start`, as the source's does
        values = _with_start(table, order[term == 0], start.attrs["array"])
    flat = constant(np.concatenate([values.T.ravel(), zeros]), start.dtype)
    source = np.zeros((counts.max(), n_scores), np.int32)
    first = np.full(source.shape, n_leaves * width, np.int32)
    source[term, column] = tree[order]
    first[term, column] = (slot * n_leaves + table.first_leaf[tree])[order]
    if np.array_equal(source.ravel(), np.arange(n_trees)):
        leaves = ops.reshape(leaves, *source.shape)
    else:
        leaves = ops.reshape(leaves, n_trees, 1) if width == n_scores else ops.take(leaves, source)
    total = ops.total(ops.take(flat, leaves + first[..., None]))
    return total if folded else start + total


def _with_start(table: LeafValues, first_terms: Array, start: Array) -> Array:
    """The leaves' values, with each score's start added to those of its first term."""
    tree, slot = np.divmod(first_terms, table.values.shape[1])
    score, leaf = runs(np.diff(table.first_leaf)[tree])
    values = table.values.copy()
    with np.errstate(all="ignore"):
        values[table.first_leaf[tree[score]] + leaf, slot[score]] += start[score, 0]
    return values
