"""Computed columns whose last bits may differ from the source's must fall on its side of a cut.

Rows lie on a cut where they repeat a training row. Such rows mostly hold small, round numbers, for
which the source's own `log` or power is looked up. For other rows, and after a sum whose order is
not known, the value is moved by its error, to the side where the trees send a value on a cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from ..ir import links, ops
from ..ir.ensemble import Ensemble
from ..ir.program import Array, Value, constant
from .curves import Curve
from .inexact import ERRORS

LISTED = 2047  # the source's results are looked up for this many inputs: the tenths around 0


class ErrorBound(NamedTuple):
    error: float  # relative
    always: bool  # if not, only in rows with a value that is not listed
    size: float = 0.0  # of the terms that were added, which may be larger than their sum
    cancels: bool = True  # if not, a small value has a small error
    taper: float = 0.0  # if not 0, `size` counts for this times the value's square root, up to 1


class ErrorBounds:
    """The error bounds of one pass through a pipeline, by column."""

    def __init__(self, features: Value) -> None:
        self.features, self.n_inputs = features, features.type.sized(0)[0]
        self.of: dict[int, ErrorBound] = {}
        self._unlisted: list[Value] = []  # (k, n) each: 1 where an input's value is not listed

    def combined(self, curves: Sequence[Curve]) -> ErrorBound:
        """The bound for a value that is computed from these curves. Its error may be 0."""
        found = [self.of[curve.column] for curve in curves if curve.column in self.of]
        found += [ErrorBound(_error(x), x.column >= self.n_inputs) for x in curves if _error(x)]
        return ErrorBound(max((x.error for x in found), default=0), any(x.always for x in found))

    def corrected(
        self, x: Value, curves: Sequence[Curve], dtypes: Sequence[np.dtype[Any]]
    ) -> Value:
        """The curves' values `x`, with the source's own where the input, of `dtypes`, is listed."""
        places = [i for i, c in enumerate(curves) if c.column < self.n_inputs and _error(c)]
        if not places:
            return x
        columns, tenths = [curves[i].column for i in places], (np.arange(LISTED) - LISTED // 2) / 10
        tables = [
            curves[i](np.append(tenths.astype(dtypes[column]).astype(float), np.nan))
            for i, column in zip(places, columns, strict=True)
        ]
        given = ops.take(self.features, columns)
        inside = ops.where(links.absolute(given) <= tenths[-1], given, 0)
        index = ops.cast(inside * 10 + LISTED / 2, np.int32)
        nearest = ops.cast(index - LISTED // 2, np.float64) / 10
        is_single = np.array([dtypes[column] == np.float32 for column in columns])[:, None]
        nearest = ops.where(constant(is_single), links.round_to_float32(nearest), nearest)
        listed = ops.equal(given, nearest) | ops.isnan(given)
        self._unlisted.append(ops.cast(~listed, np.int32))

        first = (LISTED + 1) * np.arange(len(places))[:, None]
        theirs = ops.take(
            np.concatenate(tables), ops.where(ops.isnan(given), LISTED, index) + first
        )
        order = np.arange(len(curves))
        order[places] = len(curves) + np.arange(len(places))
        return ops.take(ops.concat(x, ops.where(listed, theirs, ops.take(x, places))), order)

    def moved(self, x: Value, columns: Array, ensemble: Ensemble, tested: Array) -> Value:
        """Shift columns towards the side of a tie. `tested` is each split's column, or -1."""
        errors, sizes, always, tapers = np.zeros((4, len(columns), 1))
        for i, column in enumerate(columns.tolist()):
            cuts = np.abs(ensemble.threshold[tested == column])
            if column in self.of and len(cuts := cuts[cuts < np.finfo(np.float32).max]):
                errors[i], always[i], size, cancels, tapers[i] = self.of[column]
                sizes[i] = max(size, np.median(cuts)) * cancels
        if not (ensemble.ties and errors.any()):
            return x
        reach: Value | Array = sizes
        if tapers.any():
            share = ops.sqrt(links.absolute(x)) * tapers + (tapers == 0).astype(float)
            reach = ops.where(share > 1, 1, share) * sizes
        result = x + (links.absolute(x) + reach) * (errors * ensemble.ties)
        is_inexact = constant(always > 0)
        if self._unlisted:
            is_inexact = is_inexact | (ops.largest(ops.concat(*self._unlisted)) > 0)
        return ops.where(is_inexact & (links.absolute(x) < np.inf), result, x)


def _error(curve: Curve) -> float:
    """The relative error of a curve's formulas."""
    rest = list(dropwhile(lambda formula: formula.exact, curve.formulas or ()))
    is_single = any(formula.function is links.round_to_float32 for formula in rest)
    return ERRORS[np.dtype(np.float32 if is_single else np.float64)] if rest else 0.0
