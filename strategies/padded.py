"""Paths in place of leaves: a row's turns in a tree that is padded to full depth, root's highest.

A sum needs no leaf numbers, since its values can be laid out by path.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from ..ir import ops
from ..ir.composites import LeafValues
from ..ir.program import Array, Value, make
from ..ir.trees import Trees, offsets

MOST_VALUES = 31  # in a leaf, for them to be repeated for each path

_tables: WeakKeyDictionary[LeafValues, LeafValues] = WeakKeyDictionary()


def define(paths: Value, trees: Trees) -> Value:
    """`leaf_of_path`."""
    leaves = _leaves(trees)
    return ops.take(leaves.ravel(), paths + np.arange(len(trees))[:, None] * leaves.shape[1])


def sum_by_paths(leaves: Value, start: Value, table: LeafValues) -> Value:
    """`sum_leaves`, straight from the paths if that is where the leaves come from."""
    found = leaves.operands[0] if leaves.name == "end_stage" else leaves
    if found.name != "leaf_of_path" or table.values.shape[1] > MOST_VALUES:
        return make("sum_leaves", leaves, start, table=table)
    if table not in _tables:  # so that all of a model's programs share it
        each = table.first_leaf[:-1, None] + _leaves(found.attrs["trees"])
        first_leaf = offsets(np.full(len(each), each.shape[1]))
        _tables[table] = LeafValues(first_leaf, table.values[each.ravel()], table.output)
    return make("sum_leaves", found.operands[0], start, table=_tables[table])


def _leaves(trees: Trees) -> Array:
    """(trees, paths)"""
    return ~trees.padded()[-1]
