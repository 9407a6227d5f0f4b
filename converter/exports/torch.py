"""`to_torch`: a module made only of torch's own classes, so that it loads without treefold."""

from __future__ import annotations

from typing import Any

from .. import backends
from ..inputs import tensors
from ..ir.errors import ModelError, require
from ..ir.passes import tests_sums
from ..ir.program import Array, Program
from .exporter import Exporter

torch = require("torch", "torch", "Exporting to torch")


def to_torch(exporter: Exporter) -> Any:
    """A module from rows to predictions, or to (labels, probabilities) for a classifier.

    Labels that are not numbers are given as their positions in `classes_`.
    """
    from ..backends.torch.graph import Lowering

    spec = exporter.spec
    names = tuple(name for name in ("predict", "predict_proba") if name in spec.outputs)
    program = exporter.program(backends.load("torch"), names)
    lowering = Lowering(program, tests_sums(spec.program))
    _check_input(lowering.X, program)
    if program.masks:
        lowering.round_up_rows()
    results = lowering.outputs()
    if spec.labels is not None and spec.labels.dtype.kind in "biuf":
        labels = lowering.table(_numbers(spec.labels))
        results[0] = lowering.look_up(labels, results[0], program.outputs["predict"].shape)
    if program.masks:
        rows = lowering.count_to(lowering.X.size(0))
        results = [result.index_select(0, rows) for result in results]
    _refuse_autocast(lowering.graph)
    _pin_dtypes(lowering)
    module = lowering.module(tuple(results) if len(results) > 1 else results[0])
    return torch.nn.Sequential(_cast_guard(module), module).eval()


def _numbers(labels: Array) -> Array:
    numbers = tensors.as_numbers(labels)
    if numbers is None:
        raise ModelError(
            f"The label {labels.max()} is too large for torch, so the export could not be exact. "
            "Fit the model on labels that int64 holds."
        )
    return numbers


def _check_input(X: Any, program: Program) -> None:
    dtype, width = program.inputs[0].dtype, program.inputs[0].shape[1]
    shape = f"X must be 2-D, with {width} columns."
    torch._assert(X.dim() == 2, shape)
    torch._assert(X.size(1) == width, shape)
    torch._assert(
        X.dtype == getattr(torch, dtype.name),
        f"X must be {dtype}. For another dtype, convert the model with input_dtype.",
    )


def _refuse_autocast(graph: Any) -> None:
    """Autocast would lower the precision of matrix products, and of no other op."""
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    for node in [node for node in graph.nodes if node.target == "bmm"]:
        with graph.inserting_before(node.next):
            torch._assert(
                torch.fx.Proxy(node, tracer).dtype == torch.float32,
                "The 'gemm' strategy is not exact under autocast. Turn it off for this module.",
            )


def _pin_dtypes(lowering: Any) -> None:
    """`torch.export` drops the other guards, but asserts the dtype of whatever it sees cast."""
    lowering.X.to(getattr(torch, lowering.program.inputs[0].dtype.name))
    for name, table in lowering.tables.named_buffers():
        if table.is_floating_point():
            torch.fx.Proxy(lowering.graph.get_attr(name), lowering.tracer).to(table.dtype)


def _cast_guard(module: Any) -> Any:
    """A layer that makes `.half()` and its like raise, before they round the tables after it.

    They all pass a function to each layer's `_apply`. Here that is a graph rather than a method,
    since a pickle can hold a graph's code.
    """
    graph, probes = torch.fx.Graph(), torch.nn.Module()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    convert = torch.fx.Proxy(graph.placeholder("convert"), tracer)
    for i, dtype in enumerate({table.dtype for table in module.buffers()}):
        probes.register_buffer(f"probe_{i}", torch.empty(0, dtype=dtype, device="cpu"))
        torch._assert(
            convert(torch.fx.Proxy(graph.get_attr(f"probe_{i}"), tracer)).dtype == dtype,
            "Casting a tree ensemble would change its answers. Pass only a device to .to().",
        )
    graph.output(None)
    guard = torch.nn.Identity()
    vars(guard)["_apply"] = torch.fx.GraphModule(probes, graph)
    return guard
