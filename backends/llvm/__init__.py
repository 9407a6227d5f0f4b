"""The LLVM back end: programs compiled in-process for the host CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import llvmlite
import numpy as np
from llvmlite.binding import llvm_version_info

from ...ir.costs import Costs
from ...ir.program import Array, Program
from .. import cores
from ..base import Binary, Executable, StoringBackend
from ..codegen import target
from ..codegen.artifact import Artifact, GeneratingBackend, generating
from ..codegen.lowering import Kernel
from . import (
    binning,
    bitslice,
    entry,
    runtime,
    shap,
    shap_counted,
    shap_deep,
    shim,
    stored,
    sums,
    unrolled,
    walk,
)
from .jit import MachineCode

KERNELS: dict[str, Kernel] = {
    "bin": binning.emit,
    "bin_stored": stored.emit,
    "bitslice": bitslice.emit,
    "walk": walk.emit,
    "sum_leaves": sums.emit,
    "credit": shap.emit,
    "credit_pairs": shap.emit,
    "credit_counted": shap_counted.emit,
    "credit_deep": shap_deep.emit,
}


class LlvmBackend(GeneratingBackend, StoringBackend):
    name = "llvm"
    kernels = frozenset(KERNELS)

    def __init__(
        self, device: str, n_threads: int | None, cpu: target.Target | None = None
    ) -> None:
        super().__init__(device, n_threads)
        self.refuse_other_devices()
        self.target = cpu or target.host()
        wide = self.target.vector_bytes // 16
        self.costs = Costs(  # fitted to `FITTED` in benchmarks/grid.py
            step=0.75,
            perfect_step=1.05,
            product=0.1,
            split=0.0016 + 0.0044 / wide,
            category_set=0.002,
            set_byte=0.004 / wide,
            tree=0.25 / wide,
            quickest_walk=partial(walk.quickest_walk, self.target),
            leaf=0.5,
            padded_split=0.0005 + 0.0015 / wide,
            unrolled_split=0.0021,
            most_unrolled=unrolled.most_splits(self.target),
            join=0.5,
            feature=1.6,
            blocks=(1, 16, 128, 256, 512, 1024),
            lanes=192 + 48 * wide,
            stops_early=True,
            crowns=True,
            threads=int(n_threads or cores.available()),
            handoff=1e9 * runtime.HANDOFF_SECONDS,
            cache_bytes=600_000,
        )

    def generate(self, program: Program, block: int, name: str = "score") -> Artifact:
        return entry.generate(program, block, self.target, KERNELS, name)

    def load(self, artifact: Artifact) -> Executable:
        code, facts = runtime.machine_code(artifact), runtime.facts_of(artifact)
        return runtime.NativeExecutable(code, artifact.tables, facts, self.costs.threads)

    def machine(self) -> Any:
        return self.target, llvmlite.__version__, llvm_version_info, shim.DATA, shim.ITEMS

    def to_binary(self, program: Program, chunk_rows: int) -> Binary:
        with generating():
            artifact = self.generate(program, chunk_rows)
        code = bytearray()
        runtime.machine_code(artifact, code.extend)
        return Binary(runtime.facts_of(artifact), [np.frombuffer(code, np.uint8), *artifact.tables])

    def from_binary(self, binary: Binary) -> Executable:
        code = MachineCode(binary.parts[0].tobytes(), runtime.NAMES, self.target)
        return runtime.NativeExecutable(code, binary.parts[1:], binary.facts, self.costs.threads)

    def shared_outputs(self, wanted: str, outputs: tuple[str, ...]) -> tuple[str, ...]:
        return outputs

    def only(self, run: Executable, place: int) -> Executable:
        assert isinstance(run, runtime.NativeExecutable)
        return run.only(place)

    def direct(
        self, run: Executable, places: Sequence[int], limits: Array | None, keeps_gil: bool
    ) -> Callable[[Array], Any] | None:
        assert isinstance(run, runtime.NativeExecutable)
        return run.direct(places, limits, keeps_gil)
