"""The tvm back end: the whole program, compiled for the host CPU, for one block of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from ...ir.costs import Costs
from ...ir.program import Array, Program, Value
from .. import driver, parallel
from ..base import Backend, Executable, compiling
from .layout import ALIGNMENT, Layout, Pool
from .tir import BYTE_LANES, lower

FEW_ROWS = 16  # the block for calls that would leave most of a full one empty


class TvmBackend(Backend):
    name = "tvm"
    costs = Costs(
        step=1.2, perfect_step=1.3, product=0.04, split=0.008, category_set=0.8, tree=1.2, lanes=256
    )
    chunk_bytes = 24 * 2**20  # far less is used, since most values are never stored
    compiles_slowly = True
    max_depth = 100  # each level has its own code

    def __init__(self, device: str, n_threads: int | None) -> None:
        super().__init__(device, n_threads)
        self.refuse_other_devices()

    def chunk_rows(self, program: Program, block: int | None) -> int:
        """Packed rows fill one vector of bytes. Walks want a block's bins in the nearest cache."""
        most = 8 * BYTE_LANES if program.masks else 256
        return program.rows or min(super().chunk_rows(program, block), most)

    def compile(self, program: Program, chunk_rows: int) -> Executable:
        """Unless the program fixes its rows, each size of block is built when first needed."""
        built: dict[bool, Executable] = {}

        def in_blocks(rows: int, threads: int | None) -> Executable:
            run = driver.chunked(Block(program, rows), program, rows, pad=True)
            return parallel.spread(run, rows, threads)

        def run(*inputs: Array) -> Sequence[Array]:
            few = len(inputs[0]) <= chunk_rows // 8
            if few not in built:
                rows, threads = (FEW_ROWS, 1) if few else (chunk_rows, self.n_threads)
                with compiling:
                    built[few] = built.get(few) or in_blocks(rows, threads)
            return built[few](*inputs)

        return in_blocks(chunk_rows, self.n_threads) if program.rows else run


class Block:
    """A program's machine code for a fixed row count. Threads may share it."""

    def __init__(self, program: Program, rows: int) -> None:
        self.inputs, self.layout = program.inputs, Layout(program, rows)
        function, self.pools = lower(self.layout)
        self.module = _build(function)
        self._main = self.module["main"]
        self.tables = {pool: self._empty(pool) for pool in self.pools if pool[0] == "tables"}
        for pool, start, array in self.layout.tables:
            self.tables[pool][start : start + array.size] = array.ravel()
        self._idle: list[tuple[list[Any], list[Array], list[Array]]] = []

    def __call__(self, *inputs: Array) -> list[Array]:
        try:
            arguments, slots, results = workspace = self._idle.pop()
        except IndexError:
            arguments, slots, results = workspace = self._workspace()
        for slot, x in zip(slots, inputs, strict=True):
            slot[...] = x
        self._main(*arguments)
        outputs = [result.copy() for result in results]
        self._idle.append(workspace)
        return outputs

    def _workspace(self) -> tuple[list[Any], list[Array], list[Array]]:
        """Arguments for one thread, and the places of the inputs and the outputs in them."""
        arrays = {p: self.tables[p] if p in self.tables else self._empty(p) for p in self.pools}

        def view(value: Value) -> Array:
            place, shape = self.layout.places[value], self.layout.shape(value)
            flat = arrays[place.pool][place.starts[0] :][: math.prod(shape)]
            return flat.view(value.dtype).reshape(shape)

        arguments = [tvm.runtime.from_dlpack(array) for array in arrays.values()]
        return arguments, list(map(view, self.inputs)), list(map(view, self.layout.outputs))

    def _empty(self, pool: Pool) -> Array:
        size = self.layout.sizes[pool] * pool[1].itemsize
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(pool[1])


def _build(function: Any) -> Any:
    """Only the passes that code generation needs: the function is already scheduled."""
    features = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    host = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    target = tvm.target.Target(host | {"mattr": ["-+"[bool(on)] + x for x, on in features.items()]})
    module = tvm.IRModule({"main": function})
    for step in (
        tirx.transform.BindTarget(target.with_host(target)),
        tirx.transform.MakePackedAPI(),
        tirx.transform.LowerTVMBuiltin(),
        tirx.transform.LowerIntrin(),
    ):
        module = step(module)
    return tvm.target.codegen.build_module(module, target)
