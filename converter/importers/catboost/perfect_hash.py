"""Finding int64 keys in tables by two look-ups, with no search.

Some bits of a key name its bucket, which holds a few keys. Each bucket has a multiplier, picked so
that no two keys of the table get the same slot.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...ir import ops
from ...ir.errors import ModelError
from ...ir.program import Array, Value, constant
from ...ir.trees import offsets

HIGH = 2**32  # the bits from this one up are well mixed, in a key and in a product
MOST_TRIES = 1000  # for a bucket; well-mixed keys need far fewer


class Tables(NamedTuple):
    """Several, one after another. A table's last slot stays free, for keys that it lacks."""

    first_bucket: Array  # (tables + 1,)
    first_slot: Array  # (tables + 1,)
    multipliers: Array  # (buckets,)
    keys: Array  # (slots,) 0 in a free one
    source: Array  # (slots,) each key's place in its table as that was given, or -1


def build(tables: list[Array]) -> Tables:
    """The keys of one table must be distinct."""
    counts = np.array([len(keys) for keys in tables])
    keys, table = np.concatenate(tables), np.repeat(np.arange(len(tables)), counts)
    first_bucket = offsets(np.array([1 << (len(x) // 2).bit_length() for x in tables]))
    first_slot = offsets(counts * 5 // 4 + 8)
    bucket = _bucket(keys, np.diff(first_bucket)[table]) + first_bucket[table]
    multipliers, held = np.ones(first_bucket[-1], np.int64), np.full(first_slot[-1], -1)
    random, sizes = np.random.default_rng(0), np.bincount(bucket)[bucket]
    for size in np.unique(sizes)[::-1]:  # the fullest buckets first, while most slots are free
        chosen = np.flatnonzero(sizes == size)
        left: Array = chosen[np.argsort(bucket[chosen])].reshape(-1, size)
        for _ in range(MOST_TRIES):
            own, tried = table[left], random.integers(2**62, size=(len(left), 1)) * 2 + 1
            slots = _slot(keys[left], tried, np.diff(first_slot)[own]) + first_slot[own]
            _, place, claims = np.unique(slots, return_inverse=True, return_counts=True)
            fits = ((held[slots] < 0) & (claims[place].reshape(slots.shape) == 1)).all(axis=1)
            held[slots[fits]], multipliers[bucket[left[fits]]] = left[fits], tried[fits]
            if not len(left := left[~fits]):
                break
        else:
            raise ModelError("The keys in the field 'ctr_data' are not hashes of CatBoost's.")
    source = np.append(np.arange(len(keys)) - offsets(counts)[table], -1)[held]
    return Tables(first_bucket, first_slot, multipliers, np.append(keys, 0)[held], source)


def find(tables: Tables, key: Value) -> Value:
    """(tables, n) int32: the key's slot in each table, or else a free one."""
    first_bucket, first_slot = tables.first_bucket[:, None], tables.first_slot[:, None]
    n_slots = np.diff(first_slot, axis=0)
    bucket = ops.cast(_bucket(key, np.diff(first_bucket, axis=0)), np.int32) + first_bucket[:-1]
    multiplier = ops.take(constant(tables.multipliers), bucket)
    slot = ops.cast(_slot(key, multiplier, n_slots), np.int32)
    held = ops.take(constant(tables.keys), slot + first_slot[:-1])
    return ops.where(ops.equal(held, key), slot, n_slots - 1)


def _bucket(key: Any, n_buckets: Array) -> Any:
    return (key & (n_buckets - 1) * HIGH) // HIGH


def _slot(key: Any, multiplier: Any, n_slots: Array) -> Any:
    fraction = ((key * multiplier) & (2**63 - 1)) // HIGH  # of 2**31
    return fraction * (n_slots - 1) // 2**31
