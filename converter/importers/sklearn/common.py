"""What the families of estimators share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Set
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier, is_regressor

from ...ir import links, ops
from ...ir.errors import ModelError
from ...ir.likeness import with_plain_times
from ...ir.program import Array, Value
from ...ir.spec import EXTRA_METHODS, Spec

#: Each method's result, with the rows last: (k, n). A classifier's "predict" holds positions in
#: `classes_`, with the classes of several targets laid end to end.
Results = dict[str, Value]

Release = tuple[int, ...]


def parsed_release(text: str) -> Release:
    return tuple(int(part) for part in re.findall(r"\d+", text)[:3])


VERSION = parsed_release(sklearn.__version__)
RELEASE = "_treefold_release"  # marks the objects of a file that another release wrote


def release_of(model: Any) -> Release:
    """The release whose answers are wanted for this object."""
    return getattr(model, RELEASE, VERSION)


def refuse_unknown_fields(nodes: Array, known: Set[str]) -> None:
    """A later release may add kinds of split, which must not be read as the old kind."""
    unknown = sorted(set(nodes.dtype.names or ()) - known)
    if unknown:
        raise ModelError(
            f"The trees of scikit-learn {sklearn.__version__} have the node field {unknown[0]!r}, "
            "which treefold does not know. Upgrade treefold, or train with an earlier scikit-learn."
        )


def joined(records: Iterable[Array], field: str) -> Array:
    return np.concatenate([each[field] for each in records])


def known_levels(is_categorical: Array, encoder: Any) -> dict[int, list[Any]]:
    """By column, the levels that a model's own OrdinalEncoder saw in training, but NaN."""
    found = {}
    columns = np.flatnonzero(is_categorical).tolist()
    for column, levels in zip(columns, encoder.categories_, strict=True):
        found[column] = with_plain_times(levels[levels == levels]).tolist()
        if None in found[column]:
            raise ModelError(
                f"Column {column} held None in training. scikit-learn takes that for a category, "
                "apart from NaN, and treefold reads both as missing. Train with NaN or a label."
            )
    return found


def clip_probabilities(p: Value, dtype: Any) -> Value:
    """Keep them that dtype's epsilon away from 0 and 1."""
    eps = float(np.finfo(dtype).eps)
    return links.clipped(p, eps, 1 - eps)


def best_class(scores: Value) -> Value:
    """(classes, n) to (1, n): the first of the largest."""
    return ops.reshape(links.argmax(scores), 1)


def boosted_results(raw: Value, proba: Value, *, zero_is_second: bool = False) -> Results:
    """A boosted classifier's results. Two classes have one raw score between them."""
    if raw.shape[0] == 1:
        label = ops.cast(raw >= 0 if zero_is_second else raw > 0, np.int32)
    else:
        label = best_class(raw)
    return {"predict_raw": raw, "decision_function": raw, "predict_proba": proba, "predict": label}


def probability_results(proba: Value) -> Results:
    """The results of a classifier that has no other scores."""
    return {"predict_raw": proba, "predict_proba": proba, "predict": best_class(proba)}


def regressor_results(raw: Value) -> Results:
    return {"predict_raw": raw, "predict": raw}


def names_of(model: Any) -> tuple[str, ...] | None:
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else tuple(map(str, names))


def with_sklearn_metadata(spec: Spec, model: Any) -> Spec:
    """Add what scikit-learn's conventions say: the metric of `score`, and the extra methods."""
    scores = getattr(type(model), "score", None)
    known = getattr(scores, "__module__", "").startswith("sklearn.")
    metric: Literal["accuracy", "r2"] | None = None
    if is_classifier(model) or scores is ClassifierMixin.score:  # mlxtend's tags do not say
        metric = "accuracy"
    elif is_regressor(model) or scores is RegressorMixin.score:
        metric = "r2"
    extra = tuple(method for method in EXTRA_METHODS if hasattr(model, method))
    return replace(spec, library="sklearn", metric=metric if known else None, extra_methods=extra)
