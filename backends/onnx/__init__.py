"""The onnx back end: a program in standard ONNX ops, run by ONNX Runtime."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.costs import Costs
from ...ir.errors import OptionError, require
from ...ir.ops import placeholder
from ...ir.program import Array, Program
from .. import driver, parallel
from ..base import Backend, Executable

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxBackend(Backend):
    name = "onnx"
    costs = Costs(
        step=2.3,
        perfect_step=1.9,
        product=0.02,
        split=0.07,
        padded_split=0.011,
        category_set=4.5,
        tree=3,
        op=2500,
    )
    #: With these, `auto` never slices: GPUs' providers and other runtimes lack its bit operations.
    portable_costs = replace(costs, tree=math.inf)
    chunk_bytes = 16 * 2**20

    def __init__(self, device: str, n_threads: int | None) -> None:
        super().__init__(device, n_threads)
        require("onnx", "onnx", "The 'onnx' back end")
        if device != "cpu":
            self.chunk_bytes = 2**30
            self.costs = self.portable_costs
            self._check_device()

    def compile(self, program: Program, chunk_rows: int) -> Executable:
        session = self._session(program)
        labels = [x.attrs["label"] for x in program.inputs]

        def run(*inputs: Array) -> list[Array]:
            arrays = (np.require(x, requirements=["C", "A"]) for x in inputs)
            return session.run(None, dict(zip(labels, arrays, strict=True)))

        threads = self.n_threads if self.device == "cpu" else 1
        chunked = driver.chunked(run, program, chunk_rows)
        return parallel.spread(chunked, chunk_rows, threads, any_count=program.rows is None)

    def _session(self, program: Program) -> Any:
        from .graph import Graph

        graph = Graph(program, self.adds_in_order)
        for number, value in enumerate(program.outputs.values()):
            graph.output(f"output_{number}", graph.names[value], value.dtype, value.shape)
        runtime = _runtime()
        options = runtime.SessionOptions()
        # Most of these ops would use one thread whatever this said, so threads share out chunks.
        options.intra_op_num_threads = 1
        # Some rewrites round differently, such as (1 / x) * y to y / x.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3  # errors only
        cuda = (CUDA, {"device_id": self.device.partition(":")[2] or "0", "use_tf32": "0"})
        providers = [CPU] if self.device == "cpu" else [cuda, CPU]
        data = graph.model().SerializeToString()
        return runtime.InferenceSession(data, options, providers, enable_fallback=0)

    def _check_device(self) -> None:
        """ONNX Runtime moves to the CPU when CUDA fails to load, so a small program is tried."""
        refusal = OptionError(
            f"The 'onnx' back end cannot run on device {self.device!r:.60}. It runs on 'cpu', and "
            "on 'cuda' or 'cuda:N' where onnxruntime-gpu is installed and finds that GPU."
        )
        known = re.fullmatch(r"cuda(:\d+)?", self.device)
        if not known or CUDA not in _runtime().get_available_providers():
            raise refusal
        x = placeholder("X", np.float32, (1, 1))
        try:
            providers = self._session(Program.of([x], {"sum": x + x})).get_providers()
        except Exception as error:  # the runtime's errors have no base class of their own
            raise refusal from error
        if CUDA not in providers:
            raise refusal


def _runtime() -> Any:
    """Imported late, since exporting does not need it."""
    return require("onnxruntime", "onnx", "The 'onnx' back end")
