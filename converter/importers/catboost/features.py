"""The columns, the features derived from categories, and the tests that splits make on them.

Every test becomes `feature > threshold`. After the columns comes a feature of 0 or 1 for each
one-hot test, and then one for each CTR.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...inputs.text import Hashed
from ...ir import ops
from ...ir.errors import ModelError
from ...ir.program import Array, Value
from ...ir.rules import Rules
from ...ir.schema import Schema
from ..formats.fields import Fields
from .ctrs import ctr_values

MAX_COLUMNS = 2**22
MAX_ELEMENTS = 64  # of a CTR, which can gain one at each level of a tree
MULTIPLIER = 0x4906BA494954CB65  # of the hash that combines a CTR's elements
KINDS = {"float_features", "categorical_features", "ctrs", "cat_features_hash"}
ESTIMATED = (
    "The model has text or embedding features, which need estimators outside the trees. Train it "
    "without text_features and embedding_features, or turn those into numbers first."
)


class Test(NamedTuple):
    """What a split tests. The first fields are in the file's terms, the rest in the ensemble's."""

    kind: str
    position: int  # among the features of its kind
    value: float  # a border, or a category's hash
    feature: int
    threshold: float
    missing_left: bool = True


def read_features(model: Fields) -> tuple[Schema, Value, Value, list[Test]]:
    """The schema, its placeholder, the float32 features, and the tests by their `split_index`."""
    info = model.child("features_info")
    for kind in sorted(info.data.keys() - KINDS):
        if kind.startswith(("text", "embedding", "estimated")):
            raise ModelError(ESTIMATED)
        raise info.error(kind, "is a kind of feature that treefold does not know")
    floats = info.children("float_features", "Float feature", [])
    categories = info.children("categorical_features", "Categorical feature", [])
    ctrs = info.children("ctrs", "CTR", [])

    schema = _schema(floats, categories)
    features = schema.features()
    derived = ops.cast(features, np.float32)
    tests = [test for feature in floats for test in _float_tests(feature)]
    column = {feature.integer("feature_index"): _column(feature) for feature in categories}

    pairs = [
        (feature.integer("feature_index"), value)
        for feature in categories
        for value in feature.array("values", np.int32, default=[]).tolist()
    ]
    if pairs:
        tests += [
            Test("OneHotFeature", *pair, feature, 0.5)
            for feature, pair in enumerate(pairs, schema.n_features)
        ]
        hashes = ops.take(features, [column[position] for position, _ in pairs])
        hot = ops.equal(hashes, [[value] for _, value in pairs])
        derived = ops.concat(derived, ops.cast(hot, np.float32))

    if ctrs:
        keys, projection = _keys(_projections(ctrs, column, tests), features, derived)
        derived = ops.concat(derived, ctr_values(ctrs, model.child("ctr_data"), keys, projection))
        tests += [
            Test("OnlineCtr", i, border, schema.n_features + len(pairs) + i, border)
            for i, ctr in enumerate(ctrs)
            for border in _borders(ctr)
        ]
    return schema, features, derived, tests


def tested_value(split: Fields) -> float:
    """The `Test.value` of a split, or of an element of a CTR."""
    if "value" in split:
        return split.number("value")
    with np.errstate(over="ignore"):
        return float(np.float32(split.number("border")))


def _schema(floats: list[Fields], categories: list[Fields]) -> Schema:
    features = floats + categories
    names = {_column(feature): feature.get("feature_id", str, "") for feature in features}
    if not features or len(names) < len(features):
        raise ModelError("The field 'features_info' lists no features, or two in one column.")
    count = max(names) + 1
    named = all(names.values()) and any(name != str(at) for at, name in names.items())
    if named and len(names) < count:
        raise ModelError(
            "Some of the model's columns have lost their names, as after drop_unused_features. "
            "Convert the model as it was before that call: unused columns cost nothing."
        )
    return Schema(
        count,
        np.dtype(np.float64 if categories else np.float32),
        names=tuple(names[at] for at in range(count)) if named else None,
        rules=Rules().with_coders({_column(feature): Hashed() for feature in categories}),
        numbered=all(names.values()) and not named,
    )


def _column(feature: Fields) -> int:
    return feature.integer("flat_feature_index", high=MAX_COLUMNS - 1)


def _borders(feature: Fields) -> list[float]:
    if feature.data.get("borders") is None:  # how older releases write an empty list
        return []
    return feature.array("borders", np.float32).tolist()


def _float_tests(feature: Fields) -> list[Test]:
    treatment = feature.get("nan_value_treatment", str)
    if treatment not in ("AsIs", "AsFalse", "AsTrue"):
        raise feature.error("nan_value_treatment", f"has the unknown value {treatment[:60]!r}")
    missing_left = not (treatment == "AsTrue" and feature.get("has_nans", bool))
    position, column = feature.integer("feature_index"), _column(feature)
    return [
        Test("FloatFeature", position, border, column, border, missing_left)
        for border in _borders(feature)
    ]


#: What a CTR groups rows by: the categories in some columns, and the results of some tests.
Projection = tuple[int | Test, ...]


def _projections(ctrs: list[Fields], column: dict[int, int], tests: list[Test]) -> list[Projection]:
    by_wording = {test[:3]: test for test in tests}

    def resolve(element: Fields) -> int | Test:
        kind = element.get("combination_element", str)
        found: int | Test | None = None
        if kind == "cat_feature_value":
            found = column.get(element.integer("cat_feature_index"))
        elif kind == "float_feature":
            position = element.integer("float_feature_index")
            found = by_wording.get(("FloatFeature", position, tested_value(element)))
        elif kind == "cat_feature_exact_value":
            position = element.integer("cat_feature_index")
            found = by_wording.get(("OneHotFeature", position, tested_value(element)))
        if found is None:
            raise ModelError(f"{element.where}: the model has no such feature or test.")
        return found

    projections = []
    for ctr in ctrs:
        projection = tuple(map(resolve, ctr.children("elements", f"{ctr.where}, element")))
        if not 0 < len(projection) <= MAX_ELEMENTS or isinstance(projection[0], Test):
            raise ctr.error("elements", f"needs a category, and at most {MAX_ELEMENTS} entries")
        projections.append(projection)
    return projections


def _keys(projections: list[Projection], features: Value, derived: Value) -> tuple[Value, Array]:
    """(keys, n) int64, and each projection's place there. Those that begin alike share steps.

    From 0, each element `e` makes the key `M * (key + M * e)`, modulo 2^64.
    """
    distinct = dict.fromkeys(element for projection in projections for element in projection)
    columns = [element for element in distinct if not isinstance(element, Test)]
    tests = [element for element in distinct if isinstance(element, Test)]
    hashes = ops.take(features, columns)
    # An export can be given any float, and only those in range may become integers.
    hashes = ops.cast(ops.where((hashes >= -(2**31)) & (hashes < 2**31), hashes, 0), np.int64)
    terms = hashes * MULTIPLIER
    if tests:
        x = ops.take(derived, [test.feature for test in tests])
        passed = x > [[test.threshold] for test in tests]
        passed |= ops.isnan(x) & [[not test.missing_left] for test in tests]
        terms = ops.concat(terms, ops.cast(passed, np.int64) * MULTIPLIER)

    row = {element: i for i, element in enumerate([*columns, *tests])}
    levels: list[Value] = []
    starts: list[dict[Projection, int]] = []  # of each length, with their places in its level
    for length in range(1, max(map(len, projections)) + 1):
        own = dict.fromkeys(p[:length] for p in projections if len(p) >= length)
        total = ops.take(terms, [row[p[-1]] for p in own])
        if levels:
            total += ops.take(levels[-1], [starts[-1][p[:-1]] for p in own])
        levels.append(total * MULTIPLIER)
        starts.append({p: i for i, p in enumerate(own)})
    place = {p: i for i, p in enumerate(p for each in starts for p in each)}
    return ops.concat(*levels), np.array([place[p] for p in projections])
