"""What a failed verification most likely means, and what to do about it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from ..importers.frames import as_frame
from ..inputs.containers import copied
from ..ir.errors import ModelError, VerificationError, quietly
from ..ir.spec import Spec
from ..runtime.kept.preparing import steps_in
from .asking import Form, Refused

TEST_INPUT = "test_input"


class RoundingError(VerificationError):
    """A row lies so close to a cut that a computed value's last bits decide its side."""


def refused(spec: Spec, detail: str, name: str) -> Refused:
    if name == TEST_INPUT:
        advice = "Pass rows as test_input that the source itself can score."
    else:
        advice = (
            "Check that the source can still predict, and was fitted with the installed releases "
            "of its libraries. If so, please report it."
        )
    return Refused(_message(spec, detail, advice))


def rounded(spec: Spec, detail: str, precision: str) -> VerificationError:
    if precision == "float32":
        advice = "The row lies within float32's rounding of a cut. Leave precision='float32' out."
        return VerificationError(_message(spec, detail, advice))
    names = spec.inexact_steps
    cause = (
        "The row lies on a cut, where the last bits of a computed value decide, and treefold "
        f"cannot reproduce those of: {', '.join(names) or 'the members'}."
    )
    if any(" at step " in name for name in names):
        advice = "Convert with keep_steps=True, to run such steps in their own library."
    else:
        advice = "Convert the members one by one, and combine their answers in their own library."
    return RoundingError(_message(spec, detail, f"{cause} {advice}"))


def differs(spec: Spec, detail: str, name: str, same_leaves: bool) -> VerificationError:
    if same_leaves:
        advice = (
            "Every row reaches the source's leaves, so the difference arises after the trees. The "
            "likely cause is a method that was replaced, or a setting that changes predictions. "
            "Convert the plain model, and apply that rule to its answers."
        )
    elif spec.kept_steps:
        advice = (
            "The likely cause is a kept step whose result depends on chance or on earlier calls. "
            "Run it yourself, and convert the rest."
        )
    elif name == TEST_INPUT:
        advice = (
            "The generated rows agree, so the likely cause is how these rows are read. Give them "
            "the columns, dtypes and categories of the training data."
        )
    else:
        advice = (
            "The likely cause is code that changes the rows on their way to the trees, such as a "
            "subclass's, or else a release of the library that treefold does not know."
        )
    return VerificationError(
        _message(spec, detail, f"{advice} If that is not it, please report it.")
    )


def refuse_shared_edits(source: Any, form: Form) -> None:
    """A wrapper hands the same rows to each member, so one's edits reach the next."""
    if not _members(source):
        return
    forms = [form()]
    if isinstance(forms[0], np.ndarray) and hasattr(source, "feature_names_in_"):
        forms.append(as_frame(forms[0], source.feature_names_in_))  # a step may edit just one
    for before in forms:
        after = copied(before)
        with quietly(), suppress(Exception):
            source.predict(after)
        if str(np.asarray(before).tolist()) != str(np.asarray(after).tolist()):
            raise ModelError(
                f"A member of this {type(source).__name__} edits the rows that the next one reads. "
                "Give its steps copy=True, or have them return a new table, and fit again."
            )


def refuse_unchecked_edits(source: Any) -> None:
    """With no rows to try, only a member's settings can show that it writes to its input."""
    steps = list(steps_in(_members(source)[:-1]))
    later = {id(x) for step in steps for _, x in getattr(step, "steps", ())[1:]}
    if any(getattr(step, "copy", True) is False and id(step) not in later for step in steps):
        raise ModelError(
            f"A member of this {type(source).__name__} has a step with copy=False, which may edit "
            "the rows that the next one reads. Pass test_input, so that this can be checked."
        )


def _members(source: Any) -> list[Any]:
    folds = [fold.estimator for fold in getattr(source, "calibrated_classifiers_", ())]
    return folds or list(getattr(source, "estimators_", ()))


def _message(spec: Spec, detail: str, advice: str) -> str:
    return f"The converted {spec.source} failed verification. {detail}\n{advice}"
