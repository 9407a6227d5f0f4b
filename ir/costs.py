"""What a back end tells the strategies about its speed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from .traffic import Outline


@dataclass(frozen=True)
class Costs:
    """Rough nanoseconds per row on one thread."""

    step: float  # tree_traversal: a level of a tree
    perfect_step: float  # perfect_tree_traversal: a level of a tree
    product: float  # gemm: a multiply-add
    split: float  # bitslice: a split
    category_set: float  # bitslice: a categorical split
    tree: float  # bitslice: turning a tree's bits into a leaf number
    set_byte: float = 0  # bitslice: eight bins of a category set, if it has any of them
    padded_split: float = math.inf  # bitslice: a place in a nearly perfect tree, for `split`
    unrolled_split: float = math.inf  # bitslice: for `split`, in other trees that become code
    most_unrolled: int = 0  # the splits up to which they do
    # tree_traversal: all the trees, in a block of so many rows, if it can do better than by steps
    quickest_walk: Callable[[Outline, int], float] | None = None
    leaf: float = 0  # adding a leaf's value, which depends on the size of the block
    join: float = math.inf  # bringing a tree's leaf number beside those of another strategy
    feature: float = 0  # binning a feature, which matters where rows are padded
    op: float = 0  # starting an op; this one is per call, not per row
    blocks: tuple[int, ...] = ()  # the row counts that it can work in, if not any
    lanes: int = 8  # bitslice costs no less for fewer rows than this
    stops_early: bool = False  # whether a walk's cost ends at its leaf, not at the tree's depth
    crowns: bool = False  # whether a large block's walks begin below the trees' crowns
    threads: int = 1  # how many blocks run at once
    handoff: float = 0  # waking the other threads; per call
    cache_bytes: float = math.inf  # tables of this size double the cost of reading them at random

    def misses(self, table_bytes: float) -> float:
        """How much time a table of this size adds, as a multiple of the time without it."""
        return min(table_bytes / self.cache_bytes, 8)
