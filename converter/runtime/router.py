"""The way of every call: open the input, choose its variant, and hand both to that one's runner."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import combinations
from typing import Any

import numpy as np

from .. import inputs
from ..backends.base import Backend
from ..backends.cuda.arrays import is_on_a_gpu
from ..explanations import backgrounds, results, shap
from ..inputs import arrays, matrices, records, tensors, unseen
from ..ir.errors import InputError, OptionError
from ..ir.per_tree import with_values_by_tree
from ..ir.program import Array
from ..ir.spec import METHODS, Spec
from ..ir.subnormals import keeping_subnormals
from . import gpu
from .compiler import MANY_ROWS, Options
from .input_kinds import kind_of
from .runner import FEW_ROWS, Runner, Shortcut
from .variants import DEFAULT, SPARSE, InputKind, Variants

Derive = Callable[[Spec], Spec]

#: Methods that have a program of their own, which is made from a variant when first called.
DERIVED: dict[str, Derive] = {
    "predict_per_tree": with_values_by_tree,
    shap.OUTPUT: shap.derive,
    shap.INTERACTIONS: shap.derive_interactions,
}
MOST_RUNNERS, MOST_MAPPED = 64, 16  # in a model's caches; the one used longest ago goes first
FEW_GROUPS = 3  # up to here, `warm_up` compiles each mix of float32 and float64 groups
FLOATS: tuple[np.dtype[Any], ...] = (np.dtype(np.float32), np.dtype(np.float64))


class Router:
    """A model's variants, with the back end and the options that they run with."""

    def __init__(self, variants: Variants, backend: Backend, options: Options) -> None:
        self.variants, self.backend, self.options = variants, backend, options
        if options.precision == "float32":
            _refuse_computed_code(variants.default)
        served = variants.map(partial(unseen.applied, unseen=options.unseen))
        # These caches do not refer back to the router, so a model is freed as soon as it is unused.
        self._runner = lru_cache(MOST_RUNNERS)(partial(_new_runner, served, backend, options))
        self._mapped = lru_cache(MOST_MAPPED)(partial(_new_router, variants, backend, options))
        # By methods for a record, and by method, dtype, width and range of row counts for an array.
        # A sparse matrix has its whole shape there, and is known by the type of the last one.
        self._remembered: dict[Hashable, Shortcut] = {}
        self._sparse_type: Any = None
        self.spec = self.runner(DEFAULT).spec
        self._encode_record = records.reader_of(self.spec.schema).encode_one
        self._rounds_records = bool(variants.float32_columns)
        self._float32_matters = bool(variants.groups) and not self._rounds_records

    @property
    def methods(self) -> list[str]:
        """What `answer` takes."""
        return [*(name for name in METHODS if name in self.spec.outputs), *DERIVED]

    @property
    def strategy(self) -> str:
        """The strategy for large batches."""
        return self.runner(DEFAULT).compiler.plan(MANY_ROWS).strategy

    def answer(self, method: str, X: Any, base_margin: Any = None) -> Any:
        """A method's result as one array. Several targets' probabilities stay side by side."""
        # One row takes microseconds, so a call like an earlier one repeats that one's choice.
        if type(X) is np.ndarray and base_margin is None and X.ndim == 2:
            count, width = X.shape
            run = self._remembered.get((method, X.dtype, width, (count - 1).bit_length()))
            if run and (result := run(X)) is not None:
                return result
        elif base_margin is None and type(X) is self._sparse_type:
            if run := self._remembered.get((method, X.dtype, X.shape)):
                return run(X)
        elif base_margin is None and (result := self._again(method, X)) is not None:
            return result

        if method in shap.ORDERS:
            return self._shap_values(method, X, base_margin)
        rows, kind = self.choose(X)
        runner = self.runner(kind, DERIVED.get(method))
        if base_margin is None and method not in DERIVED:
            base_margin = matrices.margin_of(X)  # a DMatrix may carry one
        result = runner.answer(method, rows, base_margin)
        if base_margin is None and type(X) in (np.ndarray, dict) and not self.variants.kept:
            self._remember(runner, method, rows, type(X))
        elif base_margin is None and rows is X and inputs.is_sparse(X):
            self._remember_sparse(runner, method, X)
        return result

    def answer_each(self, methods: tuple[str, ...], X: Any) -> list[Any]:
        """The results of several of the `Spec`'s own methods, from one reading of the rows."""
        if (found := self._again(methods, X)) is not None:
            return found
        rows, kind = self.choose(X)
        runner = self.runner(kind)
        found = [runner.answer(method, rows, matrices.margin_of(X)) for method in methods]
        if type(X) is dict and isinstance(rows, inputs.Encoded) and not self.variants.kept:
            self._remembered[methods] = runner.row_shortcut(methods, rows.rows.dtype)
        return found

    def choose(self, X: Any) -> tuple[Any, InputKind]:
        """The rows, opened and past any kept steps, and the kind that selects their variant."""
        schema = self.spec.schema
        dtypes: Sequence[str] = ()
        if kept := self.variants.kept:
            X = tensors.to_host(X)
            shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", (1,))
            if not shape:
                inputs.check_shape(shape, schema)  # which refuses a single number
            if shape[0] == 0:  # most steps would refuse an empty table
                return np.empty((0, schema.n_features)), DEFAULT
            X, dtypes = kept(X)
        if self.backend.name == "cuda" and is_on_a_gpu(X):
            rows = gpu.as_device_array(X, schema, self.backend)
        else:
            rows = inputs.opened(X, schema)
        kind = kind_of(rows, self.variants, dtypes)
        if isinstance(rows, inputs.Encoded) and self._rounds_records:
            self.runner(kind).spec.schema.value_check.run(self._as_trained(rows.rows))
        return rows, kind

    def runner(self, kind: InputKind, derive: Derive | None = None) -> Runner:
        """The runner of the variant for this kind of input, or of a spec derived from that."""
        return self._runner(kind, derive)

    def run_derived(self, derive: Derive, output: str, X: Any) -> Any:
        """An output of the spec that is derived from the variant for these rows."""
        rows, kind = self.choose(X)
        return self.runner(kind, derive).run(output, rows)

    def mapped(self, change: Callable[..., Spec], *arguments: Hashable) -> Router:
        """The model in which each variant is `change(variant, *arguments)`."""
        return self._mapped(change, *arguments)

    @keeping_subnormals()
    def with_shap(self, background: Any, output: str) -> Router:
        """The background is read as rows to predict are, and so in its own variant."""

        def read(derive: Derive, X: Any) -> tuple[Spec, Any]:
            rows, kind = self.choose(X)
            return self.runner(kind).spec, self.runner(kind, derive).run(backgrounds.READ, rows)

        settings = backgrounds.settings_for(self.spec, background, output, read)
        variants = self.variants.map(partial(replace, shap=settings))
        router = Router(variants, self.backend, self.options)
        shap.expected_value(router.spec)  # which refuses a model that has no such values
        return router

    def empty_answer(self, method: str) -> Array:
        """No rows, in the result's dtype and width."""
        if method in shap.ORDERS:
            return results.empty(self.spec, method)
        result = self.runner(DEFAULT, DERIVED.get(method)).spec.outputs[method]
        labels = self.spec.labels if method == "predict" else None
        return np.empty(result.type.sized(0), (result if labels is None else labels).dtype)

    def warm_up(self, method: str, max_rows: int = MANY_ROWS) -> None:
        """Compile a method for every likely variant, row count and float type."""
        if method not in self.methods:
            known = ", ".join(self.methods)
            raise OptionError(f"There is no {method!r:.60} to warm up. This model has {known}.")
        inputs.warm_up(self.spec.schema)
        variants, derive = self.variants, DERIVED.get(method)
        for kind in {*map(variants.kind_of_dtype, FLOATS), SPARSE} & variants.specs.keys():
            self.runner(kind, derive).warm_up(method, self._floats_of(kind), max_rows)
        if len(variants.groups) > FEW_GROUPS:
            return
        for count in range(1, len(variants.groups)):
            for float32 in combinations(variants.groups, count):
                with suppress(InputError):  # a frame with this mix is refused
                    runner = self.runner(InputKind(frozenset(float32)), derive)
                    runner.warm_up(method, [self.spec.schema.dtype], max_rows)

    def _floats_of(self, kind: InputKind) -> Sequence[np.dtype[Any]]:
        """The float types in which rows can reach this variant's programs."""
        variants, schema = self.variants, self.spec.schema
        if schema.rules.array_coders or schema.rules.frame_only or schema.derived:
            return [schema.dtype]  # since even arrays are read as tables
        is_for_float64 = variants.groups and kind == DEFAULT and not variants.kept
        if is_for_float64 and schema.dtype == np.float64 and not schema.others_as_float32:
            return [schema.dtype]
        return FLOATS

    def _again(self, methods: Hashable, record: Any) -> Any:
        """What a remembered shortcut gives for a record. None if this must take all the steps."""
        if type(record) is not dict or (run := self._remembered.get(methods)) is None:
            return None
        try:
            if (row := self._encode_record(record, self._float32_matters)) is None:
                return None
            if self._rounds_records:  # it is checked both before and after
                row = self._as_trained(self.spec.schema.value_check.run(row))
            return run(row)
        except InputError:  # which those steps tell in a record's terms
            return None

    def _as_trained(self, rows: Array) -> Array:
        """Round records' numbers, in place, in the columns that were float32 in training."""
        columns = self.variants.float32_columns
        rows[:, columns] = arrays.cast(rows[:, columns], np.dtype(np.float32))
        return rows

    def _remember(self, runner: Runner, method: str, rows: Any, container: type) -> None:
        """Keep a choice that depended on nothing but the container, its dtype and its size."""
        if isinstance(rows, inputs.Encoded) and len(rows.rows) == 1:
            self._remembered[method] = runner.shortcut(method, rows.rows.dtype, 1)
        elif container is type(rows) is np.ndarray and runner.reads_in_place(rows.dtype):
            if rows.dtype.kind != "f" and self.variants.integer_limits:
                return  # `kind_of` must see the values of each call
            key = (method, rows.dtype, rows.shape[1], (len(rows) - 1).bit_length())
            self._remembered[key] = runner.shortcut(method, rows.dtype, len(rows))

    def _remember_sparse(self, runner: Runner, method: str, X: Any) -> None:
        is_plain = X.dtype.kind == "f" and not self.variants.kept
        if is_plain and X.shape[0] <= FEW_ROWS and (run := runner.sparse_shortcut(method, X)):
            self._remembered[method, X.dtype, X.shape], self._sparse_type = run, type(X)

    def _shap_values(self, method: str, X: Any, base_margin: Any) -> Any:
        if base_margin is not None:
            raise OptionError("SHAP values take no base_margin. It only shifts the expected value.")
        return results.answer(self.spec, method, X, self.run_derived)


@keeping_subnormals()
def _refuse_computed_code(spec: Spec) -> None:
    """pandas computes in float64 wherever an integer or a table takes part, even for float32."""
    if spec.formulas and (names := spec.steps_with("computed", "rounded", "summed")):
        raise OptionError(
            f"precision='float32' would round the arithmetic of {', '.join(names)}, and send some "
            "rows to other leaves than the source does. Leave precision out."
        )


def _new_runner(
    variants: Variants, backend: Backend, options: Options, kind: InputKind, derive: Derive | None
) -> Runner:
    """Choose the variant before deriving: derived specs cannot be spliced."""
    spec = variants.select(kind)
    return Runner(derive(spec) if derive else spec, backend, options)


@keeping_subnormals()
def _new_router(
    variants: Variants,
    backend: Backend,
    options: Options,
    change: Callable[..., Spec],
    *arguments: Hashable,
) -> Router:
    return Router(variants.map(lambda spec: change(spec, *arguments)), backend, options)
