"""CTRs, CatBoost's target statistics: each is a number that a row's key selects from a table.

A table holds counts per key, and several CTRs share it, with different priors. Their values are
worked out here for every key, so that a program only has to find the key.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...ir import ops
from ...ir.errors import ModelError
from ...ir.program import Array, Value
from ...ir.trees import offsets
from ..formats.fields import Fields, as_vector
from . import perfect_hash

MAX_VALUES = 2**28
EMPTY = -1  # the key of a free slot in CatBoost's own hash table, which it saves too
COUNTERS = ("Counter", "FeatureFreq")  # the types that take no notice of the target
PARAMETERS = ("prior_numerator", "prior_denomerator", "shift", "scale")  # CatBoost's spelling
MULTI_TARGET = {
    *("MultiRMSE", "MultiRMSEWithMissingValues", "MultiLogloss", "MultiCrossEntropy"),
    *("SurvivalAft", "PythonUserDefinedMultiTarget"),
}
ALL_TABLES = (
    "This is a sum_models with several tables of statistics for one feature, as ctr_merge_policy="
    "'KeepAllTables' makes it, and CatBoost cannot save those. Sum with another policy, or convert "
    "a list of the models, which gives their mean."
)


class CtrTable(NamedTuple):
    keys: Array  # (keys,) int64
    counts: Array  # (keys + 1, columns), ending with zeros for an unseen key
    denominator: int


def ctr_values(ctrs: list[Fields], data: Fields, keys: Value, projection: Array) -> Value:
    """(ctrs, n) float32, from the keys (projections, n) and each CTR's projection."""
    names = [ctr.get("identifier", str) for ctr in ctrs]
    _, user, table = np.unique(np.array(names, object), return_index=True, return_inverse=True)
    if (projection != projection[user][table]).any():
        raise ModelError("Two CTRs have the same 'identifier', but other 'elements'.")
    tables = [_table(Fields(data.get(names[i], dict), f"The table of CTR {i}")) for i in user]
    if (count := sum(len(tables[t].counts) for t in table)) > MAX_VALUES:
        raise ModelError(f"The CTRs have {count:,} values; the limit is {MAX_VALUES:,}.")
    hashed = perfect_hash.build([each.keys for each in tables])
    rows = np.split(hashed.source, hashed.first_slot[1:])
    values = [_values(ctr, tables[t])[rows[t]] for ctr, t in zip(ctrs, table, strict=True)]
    first = offsets(np.diff(hashed.first_slot)[table])[:-1, None]
    slots = perfect_hash.find(hashed, ops.take(keys, projection[user]))
    return ops.take(np.concatenate(values), ops.take(slots, table) + first)


def is_sum(model: Fields) -> bool:
    """Whether `sum_models` made it, which keeps each summand's record under a prefix."""
    return any(key.startswith("model0:") for key in model.get("model_info", dict, {}))


def refuse_lost_tables(model: Fields, loss: str) -> None:
    """Refuse a JSON file in which tables may have overwritten others, as `binary` explains.

    The CTRs of one table are listed in order of their parameters, so a decrease reveals a second.
    """
    previous: dict[str, list[float]] = {}
    for ctr in model.child("features_info").children("ctrs", "CTR", []):
        name, place = ctr.data["identifier"], [*map(ctr.number, ("target_border_idx", *PARAMETERS))]
        per_target = loss in MULTI_TARGET and ctr.data["ctr_type"] not in COUNTERS
        is_second = place <= previous.get(name, [])
        if is_second and is_sum(model):
            raise ModelError(ALL_TABLES)
        if per_target or is_second:
            raise ModelError(
                f"{ctr.where}: the model has a table of statistics for each target, or each set of "
                "target borders, and CatBoost's JSON keeps only one. Save the model as .cbm."
            )
        previous[name] = place


def _table(table: Fields) -> CtrTable:
    entries = table.get("hash_map", list)
    stride = table.integer("hash_stride", low=2, high=max(len(entries), 2))
    texts, rest = entries[::stride], entries.copy()
    del rest[::stride]
    digits = [text for text in texts if type(text) is str and text.isdecimal() and len(text) <= 20]
    keys = as_vector(list(map(int, digits)), np.dtype(np.uint64))
    counts = as_vector(rest, np.dtype(np.float64))
    if keys is None or counts is None or len(keys) * stride != len(entries):
        raise table.error("hash_map", f"should hold keys, each with {stride - 1} numbers")

    keys, place = np.unique(keys.view(np.int64), return_index=True)
    counts = np.pad(counts.reshape(-1, stride - 1)[place[keys != EMPTY]], [(0, 1), (0, 0)])
    return CtrTable(keys[keys != EMPTY], counts, table.integer("counter_denominator"))


def _values(ctr: Fields, table: CtrTable) -> Array:
    """The CTR for each row of the table's counts, rounded at each step as CatBoost does."""
    with np.errstate(all="ignore"):
        good, total = (np.asarray(part, np.float32) for part in _fraction(ctr, table))
        numerator, denominator, shift, scale = (np.float32(ctr.number(p)) for p in PARAMETERS)
        return ((good + numerator) / (total + denominator) + shift) * scale


def _fraction(ctr: Fields, table: CtrTable) -> tuple[Array, Array | int]:
    kind, counts = ctr.get("ctr_type", str), table.counts
    width = counts.shape[1]
    if kind in COUNTERS and width == 1:
        return counts[:, 0], table.denominator
    if kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue") and width == 2:
        return counts[:, 0], counts[:, 1]
    if kind in ("Borders", "Buckets"):  # the counts are by class of the target
        border = ctr.integer("target_border_idx", high=width - 1)
        good = counts[:, border] if kind == "Buckets" else counts[:, border + 1 :].sum(axis=1)
        return good, counts.sum(axis=1)
    raise ctr.error("ctr_type", f"is {kind[:60]!r}, which is unknown or does not fit its table")
