"""How many rows reach each split, and so which splits are each tree's crown.

To test a split on vectors of rows costs the same whether or not any of them reaches it, and to walk
it costs far more for each row that does. So the busy splits at the top of a deep tree are worth
testing for all rows, and the many quiet ones below them are not.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .program import Array
from .trees import Trees, runs

LEAST_BLOCK = 64  # rows, for crowns to be used at all
LEAST_REACH = 0.03  # what a test for all rows costs, in steps of a walk
TREE_STEPS = 1.5  # and what it costs to go on from a crown's end
MOST_SPLITS = 255  # in one crown, so that its ends are numbered in a byte


class Crown(NamedTuple):
    kept: Array  # (splits,) whether each is in it
    trees: Trees  # of just those
    ends: Array  # for each leaf of those, the node of the whole tree: a split, or ~leaf
    gain: float  # the steps that it saves a row, less what it costs


class Outline(NamedTuple):
    """All that the time of a walk depends on. It can be estimated before any table is made."""

    traffic: Traffic
    symmetric: bool
    n_bins: Array  # (columns,)
    set_bins: Array  # the same, for the columns with category sets


@dataclass(frozen=True, eq=False)
class Traffic:
    trees: Trees
    cover: Array | None  # (splits,) without it, every leaf of a tree is as likely as another
    categorical: Array  # (splits,) these are left to the walk

    @cached_property
    def reach(self) -> Array:
        """(splits,) the share of the rows that pass each split."""
        trees, cover = self.trees, self.cover
        root = trees.first_split[trees.tree]
        if cover is None or not (np.isfinite(cover).all() and (cover[root] > 0).all()):
            cover = trees.last - trees.first
        return (cover.clip(0, cover[root]) / cover[root]).astype(np.float32)

    @cached_property
    def steps(self) -> float:
        """The splits that a row passes in all the trees."""
        return float(self.reach.sum(dtype=float))

    @cached_property
    def crown(self) -> Crown:
        """A small tree is all crown, so each tree of a mixed forest is treated as suits it."""
        trees, claim = self.trees, np.where(self.categorical, 0, self.reach)
        for level in trees.levels[:MOST_SPLITS]:  # so that no split is kept without its parent
            for child in trees.children[level].T:
                below = child[child >= 0]
                claim[below] = np.minimum(claim[below], claim[level[child >= 0]])
        busy = np.flatnonzero((claim >= LEAST_REACH) & (trees.level < MOST_SPLITS))
        busy = busy[np.lexsort((-claim[busy], trees.tree[busy]))]  # stable, so parents come first
        kept = np.zeros(len(claim), bool)
        kept[busy[runs(np.bincount(trees.tree[busy]))[1] < MOST_SPLITS]] = True
        gain = (self.reach[kept] - LEAST_REACH).sum(dtype=float) - TREE_STEPS * len(trees)
        return Crown(kept, *trees.pruned(kept), float(gain))

    def spared(self, block: int) -> float:
        """The crowns' `gain` in blocks of this many rows. It is 0 where they are not used."""
        return max(self.crown.gain, 0) if block >= LEAST_BLOCK else 0
