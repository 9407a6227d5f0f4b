"""`to_onnx`: a model as an ONNX file."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

from ..backends.onnx import OnnxBackend
from ..inputs.text import Hashed
from ..ir.coders import Coder, Levels
from ..ir.errors import ModelError, OptionError, require
from ..ir.passes import tests_sums
from ..ir.program import Array
from ..ir.spec import Spec
from ..runtime.compiler import Compiler
from ..saving.atomic import replacing
from .exporter import Exporter

#: The methods that are exported where the model has them, and their outputs' names.
OUTPUTS = {"predict": "prediction", "predict_proba": "probabilities", "score_samples": "scores"}


def to_onnx(exporter: Exporter, path: str | os.PathLike[str], trees: str) -> None:
    """The input is "X". If predictions are classes, the first output is called "label"."""
    if not isinstance(trees, str) or trees not in ("tensors", "operator"):
        raise OptionError(f'trees must be "tensors" or "operator", not {trees!r:.60}.')
    require("onnx", "onnx", "to_onnx")
    from ..backends.onnx.graph import Graph
    from .onnx_trees import OperatorCompiler

    spec = exporter.spec
    labels = None if spec.labels is None else _portable(spec.labels)
    methods = tuple(method for method in OUTPUTS if method in spec.outputs)
    compiler_class = OperatorCompiler if trees == "operator" else Compiler
    backend = OnnxBackend("cpu", None)
    backend.costs = backend.portable_costs
    program = exporter.program(backend, methods, compiler_class)
    graph = Graph(program, tests_sums(spec.program))
    for method, value in program.outputs.items():
        if method == "predict" and labels is not None:
            label = graph.add("Gather", graph.constant(labels), graph.names[value])
            graph.output("label", label, labels.dtype, value.shape)
        else:
            graph.output(OUTPUTS[method], graph.names[value], value.dtype, value.shape)
    model = graph.model()
    for key, value in _metadata(spec).items():
        model.metadata_props.add(key=f"treefold.{key}", value=json.dumps(value, default=_plain))
    data = model.SerializeToString()
    with replacing(path) as file:
        file.write(data)


def _metadata(spec: Spec) -> dict[str, Any]:
    """What a caller without treefold needs in order to build "X" and to read the outputs."""
    schema = spec.schema
    coders = [*schema.rules.coders.items(), *((None, x) for x in schema.unplaced_levels)]
    return {
        "columns": schema.names,
        "classes": spec.classes,
        "categories": [{"column": column} | _table(coder) for column, coder in coders],
    }


def _table(coder: Coder) -> dict[str, Any]:
    if not isinstance(coder, Levels):
        return {"hash": "CityHash64 1.0" if isinstance(coder, Hashed) else "treefold's encode"}
    unseen = coder.unseen
    return {
        "levels": [None if level != level else level for level in coder.values],
        "unseen": "error" if unseen is None else "missing" if np.isnan(unseen) else unseen,
    } | ({"codes": coder.values} if coder.own_values else {})


def _plain(value: Any) -> Any:
    """What JSON lacks: numpy's types, and levels such as dates, which become their text."""
    is_numpy = isinstance(value, np.ndarray | np.generic)
    return value.tolist() if is_numpy else str(value)


def _portable(labels: Array) -> Array:
    """The labels as an array that an ONNX tensor holds without changing them."""
    values = labels.tolist()
    if all(isinstance(value, str) for value in values):
        return labels.astype(object)
    plain = np.array(values) if labels.dtype == object else labels
    if plain.dtype.kind not in "biuf" or plain.itemsize > 8 or plain.tolist() != values:
        raise ModelError(
            f"ONNX holds labels that are all strings, or numbers of one type, not {labels[:3]!r}. "
            "Fit the model on integer codes, and look the labels up after the export has run."
        )
    return plain
