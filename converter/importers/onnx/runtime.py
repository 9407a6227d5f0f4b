"""ONNX Runtime, asked for what each of a converted model's methods gives."""

from __future__ import annotations

from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from ...ir.errors import require
from ...ir.program import Array
from .columns import inputs_of
from .graph import read
from .nodes import GraphFindings, Node
from .outputs import Outputs
from .trees import has_one_score

LANES = 4  # of float32, in the vectors of its `Log`


class OnnxSession:
    """A model in ONNX Runtime. It uses one thread, since more change the order of its sums."""

    def __init__(self, model: Any) -> None:
        self.original, self.named = model, Outputs(model)
        self.model, self.inputs = deepcopy(model), inputs_of(model.graph, self.named.spare)
        graph = self.model.graph
        spare = self.named.spare - {each.name for each in graph.initializer}
        graph.ClearField("node")
        graph.node.extend(self.named.nodes)
        for listed in (graph.input, graph.output):
            for i in reversed([i for i, each in enumerate(listed) if each.name in spare]):
                del listed[i]
        names = {each.name for each in self.inputs}
        for each in graph.input:  # an exporter often fixes the count of rows at its example's
            if each.name in names:
                each.type.tensor_type.shape.dim[0].dim_param = "rows"
        for each in graph.output:
            if each.type.HasField("tensor_type"):
                each.type.tensor_type.ClearField("shape")
        graph.ClearField("value_info")
        self.session = _session(self.model)

    def answer(self, method: str, X: Any) -> Array | None:
        """Rows fill whole vectors, since a tensor's last few values may get other last bits."""
        if method == "apply":
            return None
        rows = np.arange(len(X) + -len(X) % LANES).clip(max=len(X) - 1)
        return self._answer(method, {name: x[rows] for name, x in self._feed(X).items()})[: len(X)]

    def _answer(self, method: str, feed: dict[str, Array]) -> Array:
        named = self.named
        if method == "predict_raw" and named.lone_trees is not None:
            session, one_score = self._untransformed
            (raw,) = session.run(None, feed)
            return raw[:, -1] if one_score or raw.shape[1] == 1 else raw
        other = named.others.get("decision_function" if method == "predict_raw" else method)
        own = [named.prediction] if method == "predict" or not named.scores else named.scores
        results = self.session.run([other] if other else own, feed)
        table = np.hstack(
            [self._as_table(each, len(next(iter(feed.values())))) for each in results]
        )
        if method == "predict_proba":
            return np.hstack([1 - table, table]) if named.is_second_class else table
        return table[:, 0] if table.shape[1] == 1 else table

    def _as_table(self, result: Any, count: int) -> Array:
        """Several targets' probabilities are put side by side."""
        if isinstance(result, list) and isinstance(result[0], dict):  # ZipMap's
            return np.array([[row[key] for key in self._keys] for row in result], np.float32)
        if isinstance(result, list):
            return np.hstack(result)
        if result.ndim == 3:
            return np.hstack([x[:, :size] for x, size in zip(result, self._widths, strict=True)])
        return np.reshape(result, (count, -1))

    @cached_property
    def _widths(self) -> list[int]:
        """Each target's count of classes. The graph pads their probabilities to the largest."""
        classes = read(self.original).classes
        return list(map(len, classes)) if isinstance(classes, list) else []

    @cached_property
    def _keys(self) -> list[Any]:
        """The runtime's maps are sorted, and the columns that they came from need not be."""
        proto = next(node for node in self.model.graph.node if node.op_type == "ZipMap")
        node = Node.of(proto, GraphFindings())
        return node.any_of("classlabels_strings", "classlabels_int64s").tolist()

    @cached_property
    def _untransformed(self) -> tuple[Any, bool]:
        """The graph up to its tree operator's raw scores, and whether it lists one score twice."""
        model = deepcopy(self.model)
        del model.graph.node[self.named.nodes.index(self.named.lone_trees) + 1 :]
        node = model.graph.node[-1]
        for attribute in [each for each in node.attribute if each.name == "post_transform"]:
            node.attribute.remove(attribute)
        model.graph.ClearField("output")
        model.graph.output.add(name=node.output[-1])
        classifies = node.op_type == "TreeEnsembleClassifier"
        return _session(model), classifies and has_one_score(Node.of(node, GraphFindings()))

    def _feed(self, X: Any) -> dict[str, Array]:
        if not isinstance(X, np.ndarray):
            X = np.asarray(X, object if self.inputs[1:] else None)
        feed = {}
        for each in (each for each in self.inputs if each.dtype):
            part = X[:, each.columns.start : each.columns.stop].reshape(-1, *each.shape[1:])
            feed[each.name] = np.ascontiguousarray(part, each.dtype)
        return feed


def _session(model: Any) -> Any:
    runtime = require("onnxruntime", "onnx", "Checking an ONNX model")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
