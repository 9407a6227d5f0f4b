"""An ONNX graph as a `Spec`: its inputs side by side as columns, its nodes, and its outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir import ops, passes
from ...ir.errors import ModelError, ModelTypeError, ProgramError
from ...ir.program import Array
from ...ir.schema import Schema
from ...ir.spec import Spec, as_outputs
from .columns import inputs_of, long_ids, schema_of, tensor_of
from .naming import with_mixed_names
from .nodes import GraphFindings, Node, as_numpy
from .operators import OPERATORS, UINT32, only_passes_on
from .outputs import TREES, Outputs
from .results import output, results_of
from .tensors import Edge, Spelled, Tensor

DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
#: What is not held as ONNX has it, and so may go only to these inputs of these operators.
#: A shape holds the count of rows, on which no row's answer may depend.
READERS = {
    "shape": {("ConstantOfShape", 0), ("Reshape", 1)},
    "sequence": {("Identity", 0), ("output", 0)},
    "uint32": {("Cast", 0)},
}
MALFORMED = (ArithmeticError, AttributeError, LookupError, ProgramError, TypeError, ValueError)


def read(model: Any) -> Spec:
    _refuse_without_trees(model.graph)
    named = Outputs(model)
    naming = {id(node) for node in named.naming} if named.choice is not None else ()
    nodes = [node for node in named.nodes if id(node) not in naming]
    _refuse_unknown_operators(named.nodes)
    _refuse_other_readers(nodes, [each.name for each in model.graph.output])
    inputs = inputs_of(model.graph, named.spare)
    all_float32 = all(each.dtype in (np.float32, object, None) for each in inputs)
    plain = Schema(inputs[-1].columns.stop, np.dtype(np.float32 if all_float32 else np.float64))
    features = plain.features()

    def run(ids: dict[int, Array]) -> tuple[dict[str, Tensor], dict[str, Edge], GraphFindings]:
        given = {x.name: tensor_of(x, features, ids) for x in inputs}
        findings = GraphFindings(takes_one_row=inputs[0].shape[0] == 1)
        return given, _run(model, nodes, dict(given), findings), findings

    given, edges, findings = run({})
    if ids := long_ids(findings):
        given, edges, findings = run(ids)
    if not findings.leaves:
        raise ModelError("The graph's trees read none of its inputs.")

    with _reading("the graph's outputs"):
        given_labels = None if named.choice is None else _ml_net_labels(model, named, edges)
        results, classes, labels = results_of(named, edges, given_labels)
    if named.lone_trees is not None:
        results["predict_raw"] = findings.raw[0]
    outputs = as_outputs(apply=ops.concat(*findings.leaves), **results)
    with np.errstate(all="ignore"):
        schema = schema_of(inputs, given, findings, features)
    spec = with_mixed_names(Spec("ONNX-ML model", schema, features, outputs, classes, labels))
    return replace(spec, steps=(("exponentials", "rounded"),)) if _shows_rounding(spec) else spec


def _shows_rounding(spec: Spec) -> bool:
    """Whether trees, or scores in float64, could show the last bits of a float32 `exp`."""
    is_wide = spec.outputs["predict_raw"].dtype == np.float64
    program = passes.drop_dead_code(spec.program, ["predict_raw"])
    steps = (program if is_wide else passes.ahead_of_trees(spec.program)).ops
    return any(op.name == "exp" and op.dtype == np.float32 for op in steps)


def _kinds(nodes: Sequence[Any]) -> list[str]:
    return [f"{x.domain}.{x.op_type}" if x.domain not in DOMAINS else x.op_type for x in nodes]


def _refuse_without_trees(graph: Any) -> None:
    if not set(names := _kinds(graph.node)).intersection(TREES):
        listed = ", ".join(str(name)[:40] for name in list(dict.fromkeys(names))[:5])
        raise ModelTypeError(f"This ONNX graph has no tree operator, only {listed or 'nothing'}.")


def _refuse_unknown_operators(nodes: Sequence[Any]) -> None:
    if unknown := [name for name in _kinds(nodes) if name not in (*OPERATORS, "Constant")]:
        raise ModelError(
            f"treefold does not know the ONNX operator {unknown[0][:60]!r}. Convert the model that "
            "the graph was exported from, or export its trees alone and pass them what the "
            "earlier steps make of the rows."
        )


def _refuse_other_readers(nodes: Sequence[Any], outputs: list[str]) -> None:
    made = {name: _restricted(node) for node in nodes for name in node.output}
    reads = [(x, (node.op_type, i)) for node in nodes for i, x in enumerate(node.input)]
    for name, reader in [*reads, *((name, ("output", 0)) for name in outputs)]:
        kind = made.get(name)
        if (kind and reader not in READERS[kind]) or (reader[0] == "ConstantOfShape" and not kind):
            raise ModelError(
                f"treefold cannot follow the {kind or 'shape'} {name[:60]!r} into this graph's "
                f"{reader[0]}. Convert the model that the graph was exported from."
            )


def _restricted(node: Any) -> str | None:
    if node.op_type == "Shape" and node.attribute:
        raise ModelError("treefold reads the ONNX operator 'Shape' only without a start or an end.")
    if node.op_type == "Cast" and any(x.name == "to" and x.i == UINT32 for x in node.attribute):
        return "uint32"
    return {"Shape": "shape", "SequenceConstruct": "sequence"}.get(node.op_type)


def _refuse_unknown_attributes(proto: Any, opsets: dict[str, int]) -> None:
    from onnx import defs

    domain = "" if proto.domain == "ai.onnx" else proto.domain
    try:
        known = defs.get_schema(proto.op_type, opsets.get(domain, 0), domain)
    except defs.SchemaError:
        raise ModelError("the model's opset has no such operator") from None
    if unknown := {each.name for each in proto.attribute} - known.attributes.keys():
        raise ModelError(f"it has the unknown attribute {min(unknown)[:60]!r}")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        is_ours = isinstance(error, ModelError)
        reason = str(error) if is_ours else f"it is malformed ({error!r:.150})"
        raise ModelError(f"treefold cannot read {what}: {reason.rstrip('.')}.") from None


def _run(
    model: Any, nodes: Sequence[Any], edges: dict[str, Edge], findings: GraphFindings
) -> dict[str, Edge]:
    """Add what each node gives to `edges`."""
    opsets = {each.domain: each.version for each in model.opset_import}
    opsets.setdefault("", opsets.get("ai.onnx", 1))
    with _reading("a constant"):
        edges |= {each.name: as_numpy(each) for each in model.graph.initializer}
    for proto in nodes:
        with _reading(f"the {proto.op_type} that gives {str(list(proto.output))[1:-1]:.60}"):
            results = _apply(proto, opsets, edges, findings)
        edges |= zip(
            proto.output, results if isinstance(results, tuple) else [results], strict=False
        )
    return edges


def _apply(
    proto: Any, opsets: dict[str, int], edges: dict[str, Edge], findings: GraphFindings
) -> Any:
    _refuse_unknown_attributes(proto, opsets)
    if lost := [name for name in proto.input if name and name not in edges]:
        raise ModelError(f"no earlier node gives its input {lost[0][:60]!r}")
    node = Node.of(proto, findings, opsets.get("ai.onnx.ml", 0))
    given = [edges.get(name) for name in proto.input]
    if not (tensors := [edge for edge in given if isinstance(edge, Tensor)]):
        return _on_constants(proto, opsets, edges)
    if proto.op_type != "LabelEncoder" and any(isinstance(x, Spelled) for x in tensors):
        raise ModelError("it reads text that was made of numbers")
    if not only_passes_on(proto.op_type, node, given):
        findings.computed_with.update(x.column for each in tensors for x in each.items if x.is_id)
    return OPERATORS[proto.op_type](node, *given)


def _on_constants(proto: Any, opsets: dict[str, int], edges: dict[str, Edge]) -> tuple[Array, ...]:
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(proto, opsets=opsets)
        results = evaluator.run(None, {name: edges[name] for name in proto.input if name})
    except RuntimeError as error:
        raise ValueError(error) from None
    return tuple(x.astype(object) if x.dtype.kind == "U" else x for x in map(np.asarray, results))


def _ml_net_labels(model: Any, named: Outputs, edges: dict[str, Edge]) -> Array:
    """The graph's last nodes, asked about each position."""
    count = max(len(output(edges, named.scores[0]).items), 2)
    positions = np.arange(count, dtype="i8" if named.choice.op_type == "ArgMax" else "f4")
    asked = edges | {named.choice.output[0]: positions[:, None]}
    labels = _run(model, named.naming, asked, GraphFindings())[named.prediction]
    if isinstance(labels, Tensor) or labels.size != count:
        raise ModelError("This ML.NET graph's PredictedLabel does not come from its Score alone.")
    return labels.ravel()
