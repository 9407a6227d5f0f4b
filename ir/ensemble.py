"""A forest and its tests, in a form that says nothing of the library that it came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .errors import ModelError
from .program import Array
from .traffic import Outline, Traffic
from .trees import Trees, arrange, offsets


class Ranges(NamedTuple):
    """Category sets: `owner[i]` holds all from a finite `low[i]` to `high[i]`, which may be inf.

    Ranges, rather than codes, let an importer say how its library rounds a value to a category.
    """

    owner: Array
    low: Array
    high: Array

    @staticmethod
    def concat(parts: Iterable[Ranges]) -> Ranges:
        return Ranges(*map(np.concatenate, zip(NO_RANGES, *parts, strict=True)))


NO_RANGES = Ranges(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))
SAMPLED_RANGES = 100_000  # enough for an estimate; to sort millions would take seconds


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees, and the test at each split. Leaves' values are not here, but in the `Spec`'s ops.

    NaN goes left if `missing_left`. Any other value goes right if it is above `threshold` or, at
    a `categorical` split, if it lies in one of that split's `ranges`.
    """

    trees: Trees
    n_features: int
    feature: Array  # (splits,)
    threshold: Array  # (splits,) float64, never NaN
    missing_left: Array  # (splits,)
    categorical: Array  # (splits,)
    ranges: Ranges  # owned by splits
    leaf_node: Array  # (leaves,) each leaf's position in the arrays given to `from_nodes`
    leaf_id: Array  # (leaves,) that position, counted from its tree's root
    # How much of the training data reached each node, as the source measures it, if it says.
    split_cover: Array | None = None  # (splits,) float64
    leaf_cover: Array | None = None  # (leaves,) float64
    rounds: Array | None = None  # (trees,) the boosting round that made each, counted from 0
    # If cuts are values of the training data: 1 where those go right, and -1 where left. Not saved.
    ties: int = 0

    @classmethod
    def from_nodes(
        cls,
        sizes: ArrayLike,
        *,
        left: Array,
        right: Array,
        feature: Array,
        threshold: Array,
        missing_left: Array,
        n_features: int,
        categorical: Array | None = None,
        ranges: Ranges = NO_RANGES,
        cover: Array | None = None,
        rounds: ArrayLike | None = None,
        ties: int = 0,
    ) -> Ensemble:
        """Check and take over a source's nodes, laid out as `trees.arrange` describes.

        Each array has an entry per node, leaves included, and `ranges` are owned by nodes. `rounds`
        has an entry per tree.
        """
        sizes = np.asarray(sizes, np.int64)
        if categorical is None:
            categorical = np.zeros(len(left), bool)
        fields = [left, right, feature, threshold, missing_left, categorical]
        fields += [] if cover is None else [cover]
        if rounds is not None and (
            np.shape(rounds) != sizes.shape or np.min(rounds, initial=0) < 0
        ):
            raise ModelError("The trees and their boosting rounds do not match.")
        if any(np.shape(field) != (sizes.sum(),) for field in fields):
            raise ModelError("The arrays that describe the trees' nodes differ in length.")
        trees, node, leaf_node = arrange(sizes, left, right)
        start = offsets(sizes)

        def refuse(bad: Array, field: str, values: Array, why: str) -> None:
            if bad.any():
                s = np.argmax(bad)
                where = f"Tree {trees.tree[s]}, node {node[s] - start[trees.tree[s]]}"
                raise ModelError(f"{where}: the {field} is {values[s]}, {why}.")

        feature, categorical = feature[node], categorical[node].astype(bool)
        threshold = np.where(categorical, 0, threshold[node]).astype(np.float64)
        outside = (feature < 0) | (feature >= n_features)
        refuse(outside, "feature", feature, f"but the model has {n_features} features")
        refuse(np.isnan(threshold), "threshold", threshold, "which cannot be compared")

        owner, low, high = ranges
        if not np.all((owner >= 0) & (owner < len(left)) & np.isfinite(low) & (high > -np.inf)):
            raise ModelError("A category set names a node or a category that cannot exist.")
        split = np.full(len(left), -1, np.int32)
        split[node[categorical]] = np.flatnonzero(categorical)
        kept = split[owner] >= 0
        return cls(
            trees=trees,
            n_features=n_features,
            feature=feature.astype(np.int32),
            threshold=threshold,
            missing_left=missing_left[node].astype(bool),
            categorical=categorical,
            ranges=Ranges(split[owner[kept]], *(np.asarray(x[kept], float) for x in (low, high))),
            leaf_node=leaf_node,
            leaf_id=(leaf_node - np.repeat(start[:-1], trees.n_splits + 1)).astype(np.int32),
            split_cover=None if cover is None else np.asarray(cover[node], np.float64),
            leaf_cover=None if cover is None else np.asarray(cover[leaf_node], np.float64),
            rounds=None if rounds is None else np.asarray(rounds, np.int32),
            ties=ties,
        )

    def select(self, trees: Array) -> Ensemble:
        """The trees that this mask marks."""
        splits, leaves = trees[self.trees.tree], trees[self.trees.leaf_tree]
        owner, low, high = self.ranges
        kept = splits[owner]
        return Ensemble(
            trees=self.trees.select(trees),
            n_features=self.n_features,
            feature=self.feature[splits],
            threshold=self.threshold[splits],
            missing_left=self.missing_left[splits],
            categorical=self.categorical[splits],
            ranges=Ranges(offsets(splits)[owner[kept]], low[kept], high[kept]),
            leaf_node=self.leaf_node[leaves],
            leaf_id=self.leaf_id[leaves],
            split_cover=None if self.split_cover is None else self.split_cover[splits],
            leaf_cover=None if self.leaf_cover is None else self.leaf_cover[leaves],
            rounds=None if self.rounds is None else self.rounds[trees],
        )

    @staticmethod
    def concat(parts: Sequence[Ensemble]) -> Ensemble:
        """The trees of ensembles that test the same features. Their rounds are not kept."""

        def joined(field: str) -> Array:
            return np.concatenate([getattr(x, field) for x in parts])

        earlier = offsets(np.array([len(x.feature) for x in parts]))
        pairs = zip((x.ranges for x in parts), earlier, strict=False)
        covered = all(x.split_cover is not None for x in parts)
        return Ensemble(
            trees=Trees.concat([x.trees for x in parts]),
            n_features=parts[0].n_features,
            feature=joined("feature"),
            threshold=joined("threshold"),
            missing_left=joined("missing_left"),
            categorical=joined("categorical"),
            ranges=Ranges.concat(x._replace(owner=x.owner + first) for x, first in pairs),
            leaf_node=joined("leaf_node"),
            leaf_id=joined("leaf_id"),
            split_cover=joined("split_cover") if covered else None,
            leaf_cover=joined("leaf_cover") if covered else None,
        )

    @cached_property
    def n_categorical(self) -> int:
        return int(self.categorical.sum())

    @cached_property
    def set_bytes(self) -> float:
        """With a bit for each bin, about how many bytes of the distinct sets have members."""
        owner, low, high = (x[:SAMPLED_RANGES] for x in self.ranges)
        feature = self.feature[owner].astype(np.int64)
        with np.errstate(over="ignore"):
            cuts, code = np.unique(np.append(low, np.nextafter(high, np.inf)), return_inverse=True)
        edges, edge = np.unique(np.tile(feature, 2) * len(cuts) + code, return_inverse=True)
        start, stop = np.split(edge, 2)
        spanned = np.bincount(owner, np.maximum((stop - start) / 8, 1))
        most = np.zeros(len(spanned))
        most[owner] = np.ceil(np.bincount(edges // max(len(cuts), 1))[feature] / 8)
        fingerprint = np.bincount(owner, np.sin(start + np.sqrt(stop)))
        _, distinct = np.unique(fingerprint, return_index=True)
        scale = max(len(self.ranges.owner) / SAMPLED_RANGES, 1)
        return float(np.minimum(most, spanned)[distinct].sum()) * scale

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(self.trees, self.split_cover, self.categorical)

    @cached_property
    def outline(self) -> Outline:
        """An estimate of `Splits.outline`, which needs no tables."""
        owner, low, high = (x[:SAMPLED_RANGES] for x in self.ranges)
        numeric = ~self.categorical
        feature = np.concatenate([self.feature[numeric], *[self.feature[owner]] * 2])
        with np.errstate(over="ignore"):
            cuts = np.concatenate([self.threshold[numeric], low, high], dtype=np.float32)
        edges = np.unique(feature.astype(np.int64) << 32 | cuts.view(np.uint32)) >> 32
        kinds = np.where(numeric, self.missing_left, 2)
        source, kind = np.divmod(np.unique(3 * self.feature.astype(np.int64) + kinds), 3)
        n_bins = edges.searchsorted(source, "right") - edges.searchsorted(source) + 1 + kind // 2
        return Outline(self.traffic, self.symmetric, n_bins, n_bins[kind == 2])

    @cached_property
    def n_used_features(self) -> int:
        return int(np.count_nonzero(np.bincount(self.feature)))

    @cached_property
    def n_thresholds(self) -> int:
        """About how many of the numeric tests are distinct."""
        keys = np.sort(self.threshold.view(np.int64) ^ (2 * self.feature + self.missing_left))
        return int(np.count_nonzero(np.diff(keys))) + 1

    @cached_property
    def symmetric(self) -> bool:
        """Whether each level of each tree looks like one test. Category sets are not compared."""
        return self.trees.is_symmetric(self.feature, self.threshold, self.missing_left)

    def __str__(self) -> str:
        trees = self.trees
        return f"{len(trees):,} trees, {len(self.feature):,} splits, depth {trees.depth}"


def round_down(x: ArrayLike, dtype: DTypeLike) -> Array:
    """The largest floats of `dtype` not above `x`: `v > x` and `v > result` agree for its `v`."""
    with np.errstate(over="ignore"):
        near = np.asarray(x).astype(dtype)
        return np.where(near > np.asarray(x), np.nextafter(near, near.dtype.type(-np.inf)), near)
