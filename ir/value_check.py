"""The one check of values, which every container meets once its categories are codes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from operator import gt, lt
from typing import Any

import numpy as np

from .coders import Levels
from .errors import InputError
from .intervals import ANY, finite
from .program import Array
from .rules import Rules


class ValueCheck:
    """What some rules refuse, laid out so that checking a row takes few calls."""

    def __init__(self, rules: Rules, labels: Sequence[Any]) -> None:
        self._rules, self._labels, default = rules, labels, rules.default
        #: Whether columns differ in what they refuse. If not, a value's place does not matter.
        self.by_column = any(
            rule.allows_missing != default.allows_missing or rule.accepted != default.accepted
            for rule in rules.exceptions.values()
        )
        self.refuses_any = self.by_column or not default.allows_missing or default.accepted != ANY
        # If columns do not differ, arrays of one item stand for them all.
        each = [rules[i] for i in range(len(labels))] if self.by_column else [default]
        self._lows = [rule.accepted.lows[0] for rule in each]
        self._highs = [rule.accepted.highs[-1] for rule in each]
        self._low, self._high = np.array(self._lows), np.array(self._highs)
        self._refuses_nan = np.array([not rule.allows_missing for rule in each])
        self._required = np.flatnonzero(self._refuses_nan).tolist()
        self._with_holes = [(i, x.accepted) for i, x in enumerate(each) if len(x.accepted.lows) > 1]

    @cached_property
    def limits(self) -> Array | None:
        """(columns, 3): the lowest value, the highest, and 1 if NaN is refused, if that is all."""
        each = np.stack([self._low, self._high, self._refuses_nan], axis=1)
        return None if self._with_holes else np.resize(each, (len(self._labels), 3))

    def run(self, rows: Array, first_row: int = 0) -> Array:
        """Return the rows, or raise an error that has the first refused value's row and column."""
        if self.by_column:
            if len(rows) == 1 and self._takes_row(rows[0].tolist()):
                return rows
        elif not self.refuses_any or self.takes_anywhere(rows):
            return rows
        if (refused := self.refused(rows)).any():
            row, column = np.argwhere(refused)[0].tolist()
            raise self._error(rows[row, column].item(), first_row + row, column)
        return rows

    def run_anywhere(self, values: Array) -> None:
        """For a vector of values whose places are unknown. The check must not be `by_column`."""
        if self.refuses_any and not self.takes_anywhere(values):
            raise self._error(values[self.refused(values[:, None]).argmax()].item(), None, None)

    def refused(self, rows: Array) -> Array:
        """(rows, columns) of bool."""
        found = (rows < self._low) | (rows > self._high)
        for column, accepted in self._with_holes:
            found[:, column] = accepted.outside(rows[:, column])
        if self._required:
            found |= np.isnan(rows) & self._refuses_nan
        return found

    def takes_anywhere(self, values: Array) -> bool:
        """Whether the default rule takes all of an array of any shape, which is not copied."""
        if values.dtype.kind != "f":
            return True
        # For a few values, one product is far quicker than reductions, and clears nearly all input.
        if values.size <= 4096 and float(np.vdot(values, values)) < 1e76:
            return True
        default = self._rules.default
        if not default.allows_missing and np.isnan(values.max()):
            return False
        ends = (float(extreme.reduce(values, None)) for extreme in (np.fmin, np.fmax))
        return default.accepted == ANY or not any(map(default.accepted.excludes, ends))

    def _error(self, value: float, row: int | None, column: int | None) -> InputError:
        default = self._rules.default
        place = "" if column is None else f" in column {self._labels[column]!r:.60}"
        if value != value and not default.allows_missing:
            advice = "which the source model refuses. Impute it first."
            error = InputError(f"X contains NaN{place}, {advice}")
            return error.at(row, column, f"is missing, {advice}")
        if column is None or default.accepted.excludes(value):
            large = f"too large for float{32 if default.accepted == finite(np.float32) else 64}"
            advice = "which the source model refuses. Clip or replace it first."
            error = InputError(f"X contains infinity or a value {large}{place}, {advice}")
            return error.at(row, column, f"is infinite or {large}, {advice}")
        if isinstance(coder := self._rules[column].coder, Levels):
            value = next((x for x, code in coder.codes.items() if code == value), value)
        return InputError(
            f"Column {self._labels[column]!r} holds {value!r:.60}, which a step of the source "
            "pipeline refuses, as missing, out of range or not seen in training. Replace it first. "
            "(A step of Spark's may instead answer by what its model does not record: the column's "
            "type, or how a zero is stored.)"
        ).at(row, column)

    def _takes_row(self, row: list[float]) -> bool:
        """Python tells that sooner than numpy does."""
        if any(map(lt, row, self._lows)) or any(map(gt, row, self._highs)):
            return False
        if any(row[i] != row[i] for i in self._required):
            return False
        return not any(accepted.excludes(row[i]) for i, accepted in self._with_holes)
