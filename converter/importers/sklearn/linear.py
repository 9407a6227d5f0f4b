"""Linear models. They have no trees, so they convert only as members of a wrapper."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel
from sklearn.linear_model._glm import _GeneralizedLinearRegressor
from sklearn.linear_model._stochastic_gradient import BaseSGDRegressor

from ...ir import links, ops
from ...ir.errors import ModelError
from ...ir.intervals import finite
from ...ir.program import Value
from ...ir.rules import Rule, Rules
from ...ir.schema import Schema
from ...ir.spec import Spec, as_outputs
from ..classes import not_fitted, refuse_overrides
from .common import Results, best_class, names_of, regressor_results, with_sklearn_metadata
from .histogram import INVERSES

KINDS = (LinearModel, LinearClassifierMixin, _GeneralizedLinearRegressor, BaseSGDRegressor)


def load(model: Any) -> Spec:
    name, kinds = type(model).__name__, type(model).__mro__
    own = (x for x in kinds if x.__module__.startswith("sklearn.") and issubclass(x, KINDS))
    refuse_overrides(model, next(own))
    if not hasattr(model, "coef_"):
        raise not_fitted(model)
    coef = model.coef_.toarray() if hasattr(model.coef_, "toarray") else np.asarray(model.coef_)
    rules = Rules(Rule(allows_missing=False, accepted=finite(np.float64)))
    schema = Schema(coef.shape[-1], np.dtype(np.float64), names_of(model), rules)
    features = schema.features()
    sums = [ops.total(features * ops.per_item(row, np.float64)) for row in np.atleast_2d(coef)]
    raw = ops.concat(*(ops.reshape(x, 1) for x in sums))
    raw = raw + ops.per_item(np.atleast_1d(model.intercept_), np.float64)

    classes = model.classes_ if isinstance(model, LinearClassifierMixin) else None
    results = _regressor(model, raw) if classes is None else _classifier(model, raw)
    if coef.dtype == np.float32:  # the source then adds float32 input in float32
        results["predict_raw"] = ops.cast(results["predict_raw"], np.float32)
    outputs = as_outputs(**results)
    spec = Spec(name, schema, features, outputs, classes, classes, steps=((name, "summed"),))
    return with_sklearn_metadata(spec, model)


def _regressor(model: Any, raw: Value) -> Results:
    if isinstance(model, _GeneralizedLinearRegressor):
        raw = INVERSES[type(model._base_loss.link).__name__](raw)
    return regressor_results(raw)


def _classifier(model: Any, raw: Value) -> Results:
    count = len(model.classes_)
    targets = getattr(getattr(model, "_label_binarizer", None), "y_type_", "")
    if raw.shape[0] != (1 if count == 2 else count) or targets.startswith("multilabel"):
        raise ModelError(
            f"This {type(model).__name__} does not have one score for each class of one target. "
            "Use a LogisticRegression."
        )
    label = ops.cast(raw > 0, np.int32) if count == 2 else best_class(raw)
    results = {"predict_raw": raw, "decision_function": raw, "predict": label}
    if hasattr(model, "predict_proba"):
        results["predict_proba"] = _probabilities(model, raw)
    return results


def _probabilities(model: Any, raw: Value) -> Value:
    if _is_multinomial(model):
        return links.softmax(ops.concat(-raw, raw) if raw.shape[0] == 1 else raw)
    if getattr(model, "loss", None) == "modified_huber":
        each = (links.clipped(raw, -1, 1) + 1) / 2
    else:
        each = links.sigmoid(raw)
    if raw.shape[0] == 1:
        return links.both_classes(each)
    total = ops.total(each)
    return ops.where(ops.equal(total, 0), 1 / len(model.classes_), each / total)


def _is_multinomial(model: Any) -> bool:
    """If not, each class was fitted against the rest. Before 1.8, `multi_class` could choose."""
    chosen = getattr(model, "multi_class", None)
    if chosen in ("ovr", "multinomial"):
        return bool(chosen == "multinomial")
    joint = isinstance(model, linear_model.LogisticRegression | LinearDiscriminantAnalysis)
    return joint and len(model.classes_) > 2 and model.solver != "liblinear"
