"""One variant at work: it reads opened rows a piece at a time, and runs the code for each piece."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np

from .. import inputs
from ..backends.base import Backend, Executable
from ..backends.cuda.arrays import DeviceArray
from ..inputs import sparse, tensors
from ..inputs.columns import Memo
from ..ir.errors import InputError, ModelError
from ..ir.program import Array
from ..ir.pruning import weighted_sums
from ..ir.spec import Spec
from ..ir.units import format_bytes
from .cache import Cache
from .compiler import MANY_ROWS, Compiler, Options, Signature
from .gpu import GpuSupport
from .sparse_scoring import SparseCompiler

#: From here on, `warm_up` compiles code for sparse rows too. Narrower ones are then made dense.
MANY_COLUMNS = 500
FEW_ROWS = 16  # up to here, the trees are all that can make a call worth several threads
FEW_VALUES = 1024  # up to here, compiled code checks them one by one sooner than numpy can begin

#: Consecutive rows, as the arrays that a program takes, and the dtype of their values.
Piece = tuple[tuple[Any, ...], np.dtype[Any]]
#: Answers for an array like an earlier one. It may give None for values that would be refused.
Shortcut = Callable[[Array], Any]


class Runner:
    """One `Spec`, and one cache of the code that has been compiled for it."""

    def __init__(self, spec: Spec, backend: Backend, options: Options) -> None:
        self.spec, self.compiler = spec, Compiler(spec, backend, options)
        self._cache = Cache()
        self._memo: Memo = {}
        rules = spec.schema.rules
        self._arrays_are_numbers = not (rules.array_coders or rules.frame_only)
        self._gpu = GpuSupport(backend, spec, self._cache) if backend.name == "cuda" else None

    def answer(self, method: str, X: Any, base_margin: Any = None) -> Any:
        """A method's result for opened rows, with labels in place of their positions."""
        try:
            result = self.run(method, X, base_margin)
        except MemoryError:
            raise _too_many_rows(self.spec, method) from None
        if method != "predict" or self.spec.labels is None:
            return result
        if type(result) is np.ndarray:
            return _labelled(self.spec.labels, result)
        return (self._gpu or tensors).label(self.spec.labels, result)

    def run(self, output: str, X: Any, base_margin: Any = None) -> Any:
        """One of the `Spec`'s outputs. A tensor or a GPU's array gives a result of its own kind."""
        if self._gpu and isinstance(X, DeviceArray):
            return self._run_on_gpu(self._gpu, output, X, base_margin)
        compiler, count, pieces = self._read(X)
        margins, result, done = self._margins(base_margin, count), None, 0
        for arrays, dtype in pieces:
            span = slice(done, done + len(arrays[0]))
            run = self.executable(output, dtype, len(arrays[0]), bool(margins), compiler)
            part = run(*arrays, *[each[span] for each in margins])[0]
            if len(part) == count:
                return part
            if result is None:
                result = np.empty((count, *part.shape[1:]), part.dtype)
            result[span], done = part, span.stop
        return result

    def encode(self, X: Any, dtype: np.dtype[Any]) -> Array:
        """Opened rows, checked, as one new array."""
        return inputs.encode(X, self.spec.schema, dtype, self._memo)

    def executable(
        self,
        output: str,
        dtype: np.dtype[Any],
        count: int,
        margin: bool = False,
        compiler: Compiler | None = None,
    ) -> Executable:
        """Code for this many rows, whose first result is this output."""
        compiler = compiler or self.compiler
        key = (output, dtype, (count - 1).bit_length(), margin, compiler)
        if (run := self._cache.get(key)) is None:
            names = compiler.backend.shared_outputs(output, compiler.outputs)
            shared = self.compiled(Signature(names, dtype, margin), count, compiler)
            run = self._cache[key] = compiler.backend.only(shared, names.index(output))
        return run

    def compiled(
        self, signature: Signature, count: int, compiler: Compiler | None = None
    ) -> Executable:
        """Code for several outputs. Row counts that have one plan share it."""
        compiler = compiler or self.compiler
        plan = compiler.plan(count)
        return self._cache.compiled((signature, plan, compiler), compiler.compile, signature, plan)

    def reads_in_place(self, dtype: np.dtype[Any]) -> bool:
        """Whether a program takes an array of this dtype as it is."""
        return self._arrays_are_numbers and dtype in inputs.NATIVE

    def shortcut(self, method: str, dtype: np.dtype[Any], count: int) -> Shortcut:
        """`answer` for arrays of this dtype and size."""
        spec, check = self.spec, self.spec.schema.value_check.run
        labels = spec.labels if method == "predict" else None
        if direct := self._direct((method,), dtype, count, keeps_gil=False):
            return direct if labels is None else lambda X: _labelled(labels, direct(X))
        run = self.executable(method, dtype, count)

        def answer(X: Array) -> Any:
            try:
                result = run(check(X))[0]
            except MemoryError:
                raise _too_many_rows(spec, method) from None
            return result if labels is None else _labelled(labels, result)

        return answer

    def sparse_shortcut(self, method: str, X: Any) -> Shortcut | None:
        """`answer` for sparse matrices of this one's dtype and size, if they are read as stored."""
        if not (self._skips_absent and self._sparse_compiler.reads_stored):
            return None
        spec, compiler = self.spec, self._sparse_compiler
        labels = spec.labels if method == "predict" else None
        dtype = sparse.dtype_of_values(X.dtype, spec.schema)
        run = self.executable(method, dtype, X.shape[0], compiler=compiler)

        def answer(X: Any) -> Any:
            result = run(*sparse.entries(X, compiler.schema, compiler.used).as_stored())[0]
            return result if labels is None else _labelled(labels, result)

        return answer

    def row_shortcut(self, methods: tuple[str, ...], dtype: np.dtype[Any]) -> Shortcut:
        """For a server: one row and several methods, in one run if they share their code.

        A direct call keeps the GIL, since handing it to another thread takes longer than a row.
        """
        made = [name for name in self.compiler.outputs if name in methods]
        direct = self._direct(methods, dtype, 1, keeps_gil=True) or self._together(made, dtype)
        if direct is None:
            each = [self.shortcut(method, dtype, 1) for method in methods]
            return lambda row: _all_or_none([run(row) for run in each])
        labels, order = self.spec.labels, list(map(made.index, methods))
        labelled = made.index("predict") if "predict" in made and labels is not None else None

        def answer(row: Array) -> list[Any] | None:
            if (results := direct(row)) is None:
                return None
            results = results if len(made) > 1 else [results]
            if labelled is not None:
                results[labelled] = _labelled(labels, results[labelled])
            return [results[i] for i in order]

        return answer

    def _together(self, methods: list[str], dtype: np.dtype[Any]) -> Shortcut | None:
        """Several results for one row, on a back end whose program makes them all in any case."""
        backend, check = self.compiler.backend, self.spec.schema.value_check.run
        names = backend.shared_outputs(methods[0], self.compiler.outputs)
        if len(methods) < 2 or not set(methods) <= set(names):
            return None
        run, pick = (
            self.compiled(Signature(names, dtype), 1),
            itemgetter(*map(names.index, methods)),
        )
        return lambda row: list(pick(run(check(row))))

    def _direct(
        self, methods: tuple[str, ...], dtype: np.dtype[Any], count: int, keeps_gil: bool
    ) -> Shortcut | None:
        """`Backend.direct`, for the row counts that are served as this one is."""
        backend, check = self.compiler.backend, self.spec.schema.value_check
        names = backend.shared_outputs(methods[0], self.compiler.outputs)
        most, plan = 1 << (count - 1).bit_length(), self.compiler.plan(count)
        is_quick = most <= FEW_ROWS and plan.estimates[plan.strategy] < backend.costs.handoff
        if not set(methods) <= set(names) or not (is_quick or most <= (plan.block or 0)):
            return None
        is_few = most * self.spec.schema.n_features <= FEW_VALUES
        limits = check.limits if check.refuses_any and is_few else None
        run, places = self.compiled(Signature(names, dtype), count), list(map(names.index, methods))
        direct = backend.direct(run, places, limits, keeps_gil)
        if direct and check.refuses_any and limits is None:
            return lambda X: direct(check.run(X))
        return direct

    def warm_up(self, output: str, dtypes: Sequence[np.dtype[Any]], max_rows: int) -> None:
        """Each program is run once, since some back ends finish compiling then."""
        schema = self.spec.schema
        is_wide = schema.n_features >= MANY_COLUMNS and schema.absent is not None
        self._skips_absent = is_wide and self._skips_absent
        sizes = range((min(max_rows, MANY_ROWS) - 1).bit_length() + 1)
        for dtype, bits in product(dtypes, sizes):
            self.executable(output, dtype, 1 << bits)(np.zeros((1, schema.n_features), dtype))
            if self._skips_absent and not output.startswith("shap_"):
                self.executable(output, dtype, 1 << bits, compiler=self._sparse_compiler)

    def _read(self, X: Any) -> tuple[Compiler, int, Iterable[Piece]]:
        """The compiler whose programs take these rows, their count, and the checked rows."""
        schema, backend = self.spec.schema, self.compiler.backend
        if inputs.is_sparse(X) and self._skips_absent:
            return self._sparse_compiler, X.shape[0], self._sparse_compiler.pieces(X)
        if backend.takes_tensors and self._arrays_are_numbers and tensors.is_tensor(X):
            rows, dtype = tensors.read(X, schema, backend.device)
            return self.compiler, len(rows), [((rows,), dtype)]
        count, pieces = inputs.read(tensors.to_host(X), schema, self._memo)
        return self.compiler, count, (((piece,), piece.dtype) for piece in pieces)

    def _run_on_gpu(self, gpu: GpuSupport, output: str, X: DeviceArray, base_margin: Any) -> Any:
        """The rows stay where they are if a program can take them."""
        library = X.library
        if not (self.reads_in_place(X.dtype) and gpu.admits(X)):
            return library.hand_back(library.holding(self.run(output, X.to_numpy(), base_margin)))
        margins = list(map(library.holding, self._margins(base_margin, len(X))))
        run = self.executable(output, X.dtype, len(X), bool(margins))
        return library.hand_back(run(X, *margins)[0])

    def _margins(self, base_margin: Any, count: int) -> list[Array]:
        """The program's second input, if the call has one."""
        if base_margin is None:
            return []
        return [inputs.read_margin(tensors.to_host(base_margin), self.spec, count)]

    @cached_property
    def _skips_absent(self) -> bool:
        """Whether sparse matrices are scored from their stored values, and not made dense.

        `warm_up` turns this off for a model of few columns. The two ways give the same bits unless
        a member is linear, so for such a model it is off from the start.
        """
        is_narrow = self.spec.schema.n_features < MANY_COLUMNS
        is_plain = sparse.holds_plain_numbers(self.spec.schema)
        return is_plain and not (is_narrow and weighted_sums(self.spec))

    @cached_property
    def _sparse_compiler(self) -> SparseCompiler:
        return SparseCompiler(self.compiler)


def _all_or_none(results: list[Any]) -> list[Any] | None:
    return None if any(x is None for x in results) else results


def _labelled(labels: Any, positions: Array | None) -> Array | None:
    try:
        return None if positions is None else labels.take(positions)
    except IndexError:  # only a saved file that was tampered with can do this
        raise ModelError("The model predicts a class that it has no label for.") from None


def _too_many_rows(spec: Spec, method: str) -> InputError:
    size = format_bytes(spec.outputs[method].type.nbytes(1))
    return InputError(
        f"There is not enough memory for this call, whose result takes {size} a row. Pass fewer "
        "rows at a time."
    )
