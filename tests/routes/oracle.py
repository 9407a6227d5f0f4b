"""Which answers are right, and whether the caller's data is as it was."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import scipy.sparse

from routes.containers import reordered


class Wrong(Exception):
    """A broken promise. The first line says which."""


class Unanswered(Exception):
    """The source has no answer to compare with."""


class Oracle:
    """The source's answers to one call, for rows in one container."""

    def __init__(self, trial, container, method, keywords):
        self.trial, self.method, self.keywords = trial, method, keywords
        self.answers = {}  # by the function that holds the rows
        self.refusal = None
        # Kept steps get training's table, once `test_input` has shown it.
        is_rebuilt = container.foreign and trial.keeps_steps and trial.has_test_input
        # mlxtend fits a stack's members on an array, so they read any frame by position.
        is_moved = container.make is reordered and "mlxtend" in trial.parts
        if (container.direct(trial.data) or is_moved) and not is_rebuilt:
            self._try(container.make)
        if not self.answers:
            # So do records, which have no dtypes of their own. Polars' float32 teaches nothing.
            knows_dtypes = trial.has_test_input and trial.data.form != "polars"
            is_exact = knows_dtypes and not container.foreign
            for hold in container.instead[:1] if is_exact else container.instead:
                self._try(hold)
        if not self.answers:
            raise Unanswered(self.refusal)

    def _try(self, hold):
        try:
            self.answers[hold] = self._ask(hold, self.trial.rows)
        except Exception as error:
            self.refusal = error

    def _ask(self, hold, rows, method=None):
        model, method = self.trial.model, method or self.method
        ask = model.leaves if method == "apply" else model.methods[method]
        return np.asarray(ask(hold(self.trial.data, rows), **self.keywords))

    def check(self, found, positions):
        """`found` holds treefold's answers for the rows at those positions."""
        wrong = np.ones(len(positions), bool)
        for wanted in self.answers.values():
            if found.shape != wanted[positions].shape:
                raise Wrong(f"another shape\n{found.shape}, for {wanted[positions].shape}")
            wrong &= self._differ(found, wanted[positions])
        for i in np.flatnonzero(wrong):
            at = positions[i]
            if self._is_settled(at):
                row = self.trial.rows.iloc[[at]].to_dict("records")[0]
                wanted = " or ".join(str(answer[at]) for answer in self.answers.values())
                raise Wrong(
                    f"another answer\n{self.method} differs on {wrong.sum()} of {len(wrong)} rows. "
                    f"Row {at}, {row}, gives {found[i]}, and the source {wanted}"
                )

    def _differ(self, found, wanted):
        if wanted.dtype.kind != "f":
            return (found != wanted).reshape(len(found), -1).any(axis=1)
        # The terms that are added are about as large as the largest score, or as 1.
        size = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        close = np.isclose(found, wanted, rtol=0, atol=self._tolerance * size, equal_nan=True)
        return ~close.reshape(len(found), -1).all(axis=1)

    @property
    def _tolerance(self):
        """XGBoost and ONNX Runtime add in float32, even where a wrapper then widens the result."""
        narrow = any(answer.dtype == np.float32 for answer in self.answers.values())
        return 1e-5 if narrow or any("XGBoost" in part for part in self.trial.parts) else 1e-9

    def _is_settled(self, at):
        """Whether the source gives that row the same answer alone, and no label is a near tie."""
        row = self.trial.rows.iloc[[at]]
        for hold, in_batch in self.answers.items():
            try:
                alone = self._ask(hold, row).reshape(in_batch[[at]].shape)
            except Exception:
                return False
            if self._differ(alone, in_batch[[at]])[0]:
                return False
            is_label = self.method == "predict" and in_batch.dtype.kind != "f"
            if is_label and "predict_proba" in self.trial.model.methods:
                second, best = np.sort(self._ask(hold, row, "predict_proba").ravel())[-2:]
                if best - second <= self._tolerance:
                    return False
        return True


def contents(X):
    """All that a caller can see of a container, in a form that can be compared."""
    if isinstance(X, pd.DataFrame):
        columns = [(name, str(column.dtype), column.tolist()) for name, column in X.items()]
        return repr((X.index.tolist(), columns))
    if isinstance(X, dict):
        return {key: contents(value) for key, value in X.items()}
    if scipy.sparse.issparse(X):
        return [contents(part) for part in (X.data, X.indices, X.indptr)]
    if hasattr(X, "tolist"):
        return repr((X.dtype, X.tolist(), isinstance(X, np.ndarray) and X.flags.writeable))
    if hasattr(X, "schema"):
        return repr((X.schema, X.rows() if hasattr(X, "rows") else X.to_pydict()))
    return repr(X)


@contextmanager
def unchanged(X):
    before = contents(X)
    try:
        yield
    finally:
        if contents(X) != before:
            raise Wrong("the caller's data was changed")
