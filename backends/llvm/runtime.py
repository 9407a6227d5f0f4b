"""Calling compiled code, on one thread or several."""

from __future__ import annotations

import copy
import functools
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int64, c_void_p, py_object
from typing import Any

import numpy as np

from ...ir.program import Array
from ..base import Executable
from ..codegen.artifact import Artifact, generating
from . import direct, shim
from .direct import Workspace
from .jit import MachineCode
from .shim import ALL

NAMES = shim.NAME, direct.NAME
SHIM = CFUNCTYPE(c_int64, c_void_p, c_void_p, c_int64, py_object)
HANDOFF_SECONDS = 100e-6  # a thread is worth waking for this much work
SLICE_SECONDS = 0.05  # the calling thread is back in Python this often, to see Ctrl-C


@functools.cache
def _pool(n_workers: int) -> ThreadPoolExecutor:
    """Its threads sleep between calls. A forked child has none of them, and starts a new pool."""
    return ThreadPoolExecutor(n_workers, "treefold")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def machine_code(artifact: Artifact, keep: Callable[[bytes], None] | None = None) -> MachineCode:
    with generating():
        sources = [artifact.code, shim.generate(artifact)]
        if direct.suits(artifact):
            sources.append(direct.generate(artifact))
    return MachineCode(sources, NAMES, artifact.target, keep)


def facts_of(artifact: Artifact) -> dict[str, Any]:
    """What a caller of its code must know, as JSON values."""
    outputs = [[x.sized(0)[1:], x.dtype.name] for x in artifact.outputs]
    return {
        "scratch_bytes": int(artifact.scratch_bytes),
        "block": artifact.block,
        "outputs": outputs,
    }


class NativeExecutable:
    """A loaded artifact. Any number of threads may call it at once; it releases the GIL."""

    def __init__(
        self, code: MachineCode, tables: Sequence[Array], facts: dict[str, Any], n_threads: int
    ) -> None:
        self._code, self._tables = code, tables
        self._directory = np.array([table.ctypes.data for table in tables], np.uint64)
        self._function = SHIM(code.addresses[shim.NAME])
        self._scratch_bytes = facts["scratch_bytes"]
        self._idle_scratch: list[tuple[int, Array]] = []
        self._outputs = [(tuple(shape), np.dtype(name)) for shape, name in facts["outputs"]]
        self._block, self._n_threads = facts["block"], n_threads
        self._block_seconds: float | None = None  # as last measured

    def only(self, place: int) -> Executable:
        """The same code and scratch space, giving one output and doing only the work for that."""
        own = copy.copy(self)  # which times its blocks apart
        (shape, dtype), block, work = self._outputs[place], self._block, own._work
        before, after = (None,) * place, (None,) * (len(self._outputs) - place - 1)

        def run(*inputs: Array) -> Sequence[Array]:
            rows = len(inputs[0])
            results = (np.empty((rows, *shape), dtype),)
            if rows <= block:
                work(None, 1, inputs + before + results + after)
            else:
                own._share(-(-rows // block), inputs + before + results + after)
            return results

        return run

    def direct(
        self, places: Sequence[int], limits: Array | None, keeps_gil: bool
    ) -> Callable[[Array], Any] | None:
        """See `Backend.direct`."""
        if not self._code.addresses[direct.NAME]:
            return None
        wanted = [place in places for place in range(len(self._outputs))]
        return direct.function(self._code, self._workspace, wanted, limits, keeps_gil)

    @functools.cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._tables, self._directory, self._scratch_bytes)

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        rows = len(inputs[0])
        outputs = [np.empty((rows, *shape), dtype) for shape, dtype in self._outputs]
        self._share(max(-(-rows // self._block), 1), (*inputs, *outputs))
        return outputs

    def _work(self, counter: Any, quota: int, arrays: tuple[Array | None, ...]) -> bool:
        """Score up to `quota` blocks, and say whether any may be left."""
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            space = shim.new_scratch(self._scratch_bytes, self._directory)
            scratch = space.ctypes.data, space
        more = self._function(counter, scratch[0], quota, arrays)
        self._idle_scratch.append(scratch)
        return more

    def _share(self, n_blocks: int, arrays: tuple[Array | None, ...]) -> None:
        """Work through the blocks, with as many helpers as the work is worth."""
        counter, each = (c_int64 * 1)(), self._block_seconds
        worth = n_blocks if each is None else int(n_blocks * each / HANDOFF_SECONDS)
        helpers: list[Future[bool]] = []
        stuck = None
        try:
            try:
                for _ in range(min(self._n_threads, n_blocks, worth) - 1):
                    pool = _pool(self._n_threads - 1)
                    helpers.append(pool.submit(self._work, counter, ALL, arrays))
            except RuntimeError:  # no thread can start: there is a limit, or Python is exiting
                stuck = pool
            # Alone, this call can be timed as a whole. Among helpers, only its first block can.
            quota = 1 if helpers or each is None else min(n_blocks, _quota(each))
            started = time.perf_counter()
            more = self._work(counter, quota, arrays)
            self._block_seconds = each = (time.perf_counter() - started) / quota
            while more:
                more = self._work(counter, _quota(each), arrays)
        finally:
            counter[0] = ALL  # after an interrupt, the helpers stop at their next block
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
            if stuck:  # it has queued the job that it refused, which holds this call's arrays
                _pool.cache_clear()
                stuck.shutdown(cancel_futures=True)


def _quota(block_seconds: float) -> int:
    return int(SLICE_SECONDS / max(block_seconds, 1e-9)) + 1
