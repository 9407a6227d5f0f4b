"""Composite ops: coarse steps, with the tables that they read.

Each has a definition in primitive ops, in `strategies`. A back end gets that definition, unless it
has a kernel of its own for the op. Importers emit `find_leaves` and `sum_leaves`, through
`sums.py`; a strategy replaces the first with `bin`, and then `walk`, `bitslice` or primitives. The
ops for SHAP values are in `shap.py`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .ensemble import Ensemble
from .errors import ModelError
from .ops import expect, per_item, rule, take
from .program import Array, Type, Value, make
from .traffic import Outline, Traffic
from .trees import Trees

CREDITS = frozenset({"credit", "credit_pairs", "credit_counted", "credit_deep"})
COMPOSITES = CREDITS | {"find_leaves", "bin", "walk", "sum_leaves", "shap"}
COMPOSITES |= {"bitslice", "turns", "leaf_of_path"}


@dataclass(frozen=True, eq=False)
class Bins:
    """How features become columns of small integers: the count of edges below the value.

    A feature has a column for each way in which its tests treat NaN.
    """

    feature: Array  # (used,) the features that some test reads
    first_edge: Array  # (used + 1,)
    edges: Array  # each used feature's thresholds, ascending, in the features' dtype
    source: Array  # (columns,) ascending positions in `feature`
    missing: Array  # (columns,) the bin of NaN

    @cached_property
    def n_edges(self) -> Array:
        """(used,)"""
        return np.diff(self.first_edge)

    @cached_property
    def n_bins(self) -> Array:
        """(columns,)"""
        return np.maximum(self.n_edges[self.source], self.missing) + 1

    def __str__(self) -> str:
        return f"{len(self.feature):,} features, {len(self.edges):,} edges"


@dataclass(frozen=True, eq=False)
class Splits:
    """An ensemble's tests on bins. A row goes right if its bin is above `rank`, or in a set."""

    trees: Trees
    bins: Bins
    column: Array  # (splits,)
    rank: Array  # (splits,) at a categorical split, the column's highest bin
    category_set: Array  # (splits,) -1 at a numeric split
    set_column: Array  # (sets,) ascending
    first_byte: Array  # (sets + 1,)
    members: Array  # uint8: a bit for each bin of each set's column, low bit first
    traffic: Traffic

    @cached_property
    def membership(self) -> tuple[Array, Array]:
        """Each split's first byte, and `members` with an empty set added for numeric splits."""
        empty = np.zeros(self.bins.n_bins.max() // 8 + 1, np.uint8)
        return self.first_byte[self.category_set], np.concatenate([self.members, empty])

    @cached_property
    def symmetric(self) -> bool:
        return self.trees.is_symmetric(self.column, self.rank, self.category_set)

    @property
    def outline(self) -> Outline:
        n_bins = self.bins.n_bins
        return Outline(self.traffic, self.symmetric, n_bins, n_bins[np.unique(self.set_column)])

    @property
    def by_paths(self) -> bool:
        """Whether `bitslice` gives each row's path in the padded tree, and not its leaf."""
        return self.trees.nearly_perfect and not self.symmetric

    def __str__(self) -> str:
        return f"{len(self.trees):,} trees, {len(self.column):,} splits, depth {self.trees.depth}"


@dataclass(frozen=True, eq=False)
class LeafValues:
    """What each leaf adds to the scores."""

    first_leaf: Array  # (trees + 1,)
    values: Array  # (leaves, width)
    output: Array  # (trees,) a tree adds to `width` consecutive scores, starting with this one

    def __str__(self) -> str:
        return f"{len(self.values):,} leaves of width {self.values.shape[1]}"


@rule("find_leaves")
def _find_leaves(features: Type, *, ensemble: Ensemble) -> Type:
    expect(features.dtype.kind == "f", "features must be floats")
    expect(features.shape[:-1] == (ensemble.n_features,), "the ensemble has other features")
    expect(len(ensemble.trees), "the ensemble has no trees")
    return Type(np.int32, (len(ensemble.trees), features.shape[1]))


@rule("bin")
def _bin(features: Type, *, bins: Bins) -> Type:
    expect(features.dtype == bins.edges.dtype, "the edges have another dtype")
    width = features.shape[0]
    expect(isinstance(width, int) and bins.feature.max() < width, "a feature is out of range")
    return Type(np.int32, (len(bins.source), features.shape[1]))


@rule("walk", "bitslice")
def _leaves(binned: Type, *, splits: Splits) -> Type:
    expect(binned.dtype == np.int32, "bins must be int32")
    expect(binned.shape[:-1] == (len(splits.bins.source),), "the splits read other columns")
    return Type(np.int32, (len(splits.trees), binned.shape[1]))


@rule("turns")
def _turns(tests: Type, places: Type) -> Type:
    """Masks, and the one at each place of each padded tree, give `masks.turns`, deepest first."""
    expect(tests.dtype == np.uint8 and places.dtype == np.int32, "it takes masks and their places")
    n_places, n_trees = places.sized(0)
    return Type(np.uint8, (n_places.bit_length(), n_trees, tests.shape[-1]))


@rule("leaf_of_path")
def _leaf_of_path(paths: Type, *, trees: Trees) -> Type:
    expect(paths.dtype == np.int32 and paths.shape[:-1] == (len(trees),), "it takes trees' paths")
    return paths


@rule("sum_leaves")
def _sum_leaves(leaves: Type, start: Type, *, table: LeafValues) -> Type:
    expect(leaves.dtype == np.int32 and start.dtype.kind == "f", "it takes leaves and scores")
    expect(leaves.shape[:-1] == table.output.shape, "the table has other trees")
    expect(start.shape[1:] in ((1,), leaves.shape[1:]), "the start has other rows")
    return Type(start.dtype, (start.shape[0], leaves.shape[1]))


def find_leaves(features: Value, ensemble: Ensemble) -> Value:
    """(features, n) to (trees, n): the leaf that each row reaches, counted from the left."""
    return make("find_leaves", features, ensemble=ensemble)


def sum_leaves(
    leaves: Value, ensemble: Ensemble, values: Array, start: Value, output: ArrayLike = 0
) -> Value:
    """Add the leaves' values to `start`, tree by tree, in its dtype, giving (scores, n).

    `start` is (scores, 1) or (scores, n). `values` has an entry, or a row of entries, per leaf.
    Tree `t` adds to score `output[t]`, and to those after it if its leaves hold rows.
    """
    trees, n_scores = ensemble.trees, start.type.sized(1)[0]
    values = np.array(values[:, None] if values.ndim == 1 else values, start.dtype)
    expect(len(values) == trees.first_leaf[-1], "there must be a value for each leaf")
    first = np.broadcast_to(np.asarray(output, np.int64), len(trees)).copy()
    outside = (first < 0) | (first > n_scores - values.shape[1])
    if outside.any():
        tree = np.argmax(outside)
        raise ModelError(
            f"Tree {tree} adds to output {first[tree]}, but the model has {n_scores} outputs."
        )
    return make("sum_leaves", leaves, start, table=LeafValues(trees.first_leaf, values, first))


def look_up(leaves: Value, ensemble: Ensemble, table: Array) -> Value:
    """(trees, n): for each leaf reached, its entry in a table that has one per leaf."""
    return take(table, leaves + per_item(ensemble.trees.first_leaf[:-1], np.int32))
