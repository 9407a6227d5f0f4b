"""The torch back ends: one graph, run eagerly, by TorchScript or by `torch.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...ir.costs import Costs
from ...ir.errors import OptionError
from ...ir.program import Program, Value
from .. import driver
from ..base import Backend, Executable
from .graph import Lowering, torch_dtype
from .words import WordLowering


class TorchBackend(Backend):
    name = "torch"
    costs = Costs(
        step=3.5,
        perfect_step=3.2,
        product=0.03,
        split=0.06,
        padded_split=0.013,
        category_set=5,
        tree=2.6,
        op=3000,
    )
    takes_tensors = True

    def __init__(self, device: str, n_threads: int | None) -> None:
        super().__init__(device, n_threads)
        if n_threads is not None:
            raise OptionError(
                f"The {self.name!r} back end cannot honour n_threads, since torch has one thread "
                "count for the whole process. Call torch.set_num_threads, or use backend='llvm'."
            )
        try:
            self.place = torch.zeros(1, device=device).device
            torch.zeros(1, device=device).item()  # a device such as "meta" holds no values
        except Exception as error:  # each kind of device fails in a way of its own
            reason = str(error).partition("\n")[0][:200]
            raise OptionError(
                f"torch cannot run on device {device!r} here ({reason}). "
                "Name a device that this machine and this build of torch have, such as 'cpu'."
            ) from None

    def chunk_rows(self, program: Program, block: int | None) -> int:
        budget, most = self.chunk_bytes, driver.MAX_ROWS
        if program.masks:  # packed rows are an eighth as long, and torch is slow on short ones
            budget, most = (4 * budget, most // 2) if self.pads else (10 * budget, 2 * most)
        scale = 1 if self.place.type == "cpu" else 16  # an accelerator needs more to keep it busy
        return program.rows or scale * driver.fitting_rows(program, budget, most)

    def compile(self, program: Program, chunk_rows: int) -> Executable:
        if self.place.type == "mps" and any(x.dtype == np.float64 for x in program.values):
            raise OptionError("Device 'mps' lacks float64. Use precision='float32' and such input.")
        driver.keep_freed_memory()
        lowering = self.lowering(program, chunk_rows)
        module = lowering.module(tuple(lowering.outputs())).to(self.place)
        run = self.prepare(module, program, chunk_rows)
        padded = chunk_rows if self.pads or program.rows else None

        def run_all(*inputs: Any) -> Sequence[Any]:
            count, arrays = len(inputs[0]), isinstance(inputs[0], np.ndarray)
            # Made outside inference mode, so that callers get ordinary tensors.
            outputs = [
                _ones(value, count, "cpu" if arrays else self.place)
                for value in program.outputs.values()
            ]
            step = padded or driver.even_share(count, chunk_rows)
            with self.inference():
                for start in range(0, count, step):
                    span = slice(start, start + step)
                    results = run(*(self._chunk(x[span], padded) for x in inputs))
                    for output, result in zip(outputs, results, strict=True):
                        output[span] = result[: count - start]
            return [output.numpy() for output in outputs] if arrays else outputs

        return run_all

    def lowering(self, program: Program, chunk_rows: int) -> Lowering:
        """Ops reuse their operands' memory, which is still in the cache."""
        return Lowering(program, self.adds_in_order, overwrites=True)

    def prepare(self, module: Any, program: Program, chunk_rows: int) -> Callable[..., Any]:
        """The function that runs the module on one chunk."""
        return module.forward

    @contextmanager
    def inference(self) -> Iterator[None]:
        """No gradients, and none of the caller's autocast. Both are settings of this thread."""
        kind = self.place.type
        casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        with (
            torch.inference_mode(),
            torch.autocast(kind, enabled=False) if casts else nullcontext(),
        ):
            yield

    def _chunk(self, rows: Any, padded: int | None) -> Any:
        if isinstance(rows, np.ndarray):  # torch cannot share a read-only or reversed array
            rows = torch.from_numpy(rows.copy())
        if padded is None:
            return rows.to(self.place)
        chunk = rows.new_ones((padded, *rows.shape[1:]), device=self.place)
        chunk[: len(rows)] = rows
        return chunk


class ScriptBackend(TorchBackend):
    name = "torch.jit"
    costs = replace(TorchBackend.costs, op=2000)
    max_depth = 1000

    def prepare(self, module: Any, program: Program, chunk_rows: int) -> Callable[..., Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch has deprecated TorchScript
            scripted = torch.jit.script(module)

        def run(*chunk: Any) -> Any:
            # The optimiser would recompile for new shapes, and its fuser may round differently.
            with torch.jit.optimized_execution(False):
                return scripted(*chunk)

        return run


class InductorBackend(TorchBackend):
    name = "torch.compile"
    # Matrix products are the one op that is not fused.
    costs = replace(
        TorchBackend.costs, step=2.2, perfect_step=1.8, product=1, category_set=0.6, tree=1.2, op=0
    )
    kernels = frozenset({"turns"})
    pads = True
    compiles_slowly = True
    max_depth = 64

    def lowering(self, program: Program, chunk_rows: int) -> Lowering:
        return WordLowering(program, self.adds_in_order, chunk_rows)

    def shared_outputs(self, wanted: str, outputs: tuple[str, ...]) -> tuple[str, ...]:
        """Every call computes them all, and the leaves are too large to give unasked."""
        scores = tuple(name for name in outputs if name != "apply")
        return scores if wanted in scores else (wanted,)

    def prepare(self, module: Any, program: Program, chunk_rows: int) -> Callable[..., Any]:
        with warnings.catch_warnings(), self.inference():
            warnings.simplefilter("ignore")  # torch's compiler uses parts that torch has deprecated
            # Torch limits how often one function is compiled, and each `forward` is a new one.
            run = torch.compile(module.forward, fullgraph=True, dynamic=False, options=_options())
            try:
                run(*(_ones(value, chunk_rows, self.place) for value in program.inputs))
            except torch._dynamo.exc.BackendCompilerFailed as error:
                reason = str(error).partition("\n")[0]
                raise OptionError(
                    f"torch.compile failed ({reason}). It needs a C++ compiler, or Triton on a "
                    "GPU. backend='torch' needs neither."
                ) from error
        return run


def _options() -> dict[str, int]:
    """Those of these options that this torch has."""
    from torch._inductor import list_options

    # Against fused multiply-adds and rough division on GPUs.
    wanted = {"emulate_precision_casts": True, "eager_numerics.division_rounding": True}
    # Its vector loops are slower for look-ups, and with AVX2 can test bytes wrongly.
    quick = {"cpp.simdlen": 1, "assert_indirect_indexing": False}  # see `WordLowering._look_up`
    return {name: x for name, x in (wanted | quick).items() if name in list_options()}


def _ones(like: Value, rows: int, device: Any) -> Any:
    """Not zeros, which as input might be divided by."""
    shape = (rows, *like.type.sized(0)[1:])
    return torch.ones(shape, dtype=torch_dtype(like.dtype), device=device)
