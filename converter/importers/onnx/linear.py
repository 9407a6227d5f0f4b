"""Products with a matrix, and the linear models. These give the bits of ONNX Runtime on x86."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...folding import products
from ...ir import links, ops
from ...ir.errors import ModelError
from ...ir.program import Array, Value
from .curves import sigmoid, softmax
from .nodes import Node
from .reductions import first_largest
from .tensors import COLUMN, Tensor

#: The runtime adds a row's products in chains of up to this many. That of the linear models also
#: depends on the count of rows and classes, so no one order has its bits for every call.
MATMUL_CHAIN, LINEAR_CHAIN = 256, products.LONGEST_CHAIN
TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "LOGISTIC": sigmoid,
    "SOFTMAX": lambda x: (softmax if x.type.sized(1)[0] > 4 else links.softmax)(x),  # as it chooses
}


def _product(x: Value, weights: Array, chain: int) -> Value:
    """`weights @ x`"""
    width = x.type.sized(1)[0]
    if weights.shape[1] != width or x.dtype.kind != "f":
        raise ModelError(f"its weights do not fit its {width:,} columns of {x.dtype}")
    if x.dtype == np.float32:
        return products.widened_product(x, weights, np.arange(0, width, chain))
    is_short = width <= products.MOST_SPLIT[x.dtype]
    return (products.fused_product if is_short else products.plain_product)(x, weights)


def matmul(node: Node, X: Tensor, weights: Array) -> Tensor:
    if not isinstance(weights, np.ndarray) or weights.ndim not in (1, 2):
        raise ModelError("it does not multiply the rows by a constant matrix")
    result = _product(X.as_table().numbers, weights.reshape(len(weights), -1).T, MATMUL_CHAIN)
    return Tensor.of(result, COLUMN if weights.ndim == 1 else None)


def _scores(node: Node, X: Tensor, count: int) -> Value:
    x = ops.cast(X.as_table().numbers, np.float32)
    scores = _product(x, node["coefficients"].reshape(count, -1), LINEAR_CHAIN)
    intercepts = node.get("intercepts", ())
    return scores + intercepts[:, None] if len(intercepts) == count else scores


def regressor(node: Node, X: Tensor) -> Tensor:
    if (name := node.get("post_transform", "NONE")) != "NONE":
        raise ModelError(f"it has the post_transform {name[:60]!r}")
    return Tensor.of(_scores(node, X, node.get("targets", 1)))


def classifier(node: Node, X: Tensor) -> tuple[Tensor, Tensor]:
    labels = node.any_of("classlabels_strings", "classlabels_ints")
    if (name := node.get("post_transform", "NONE")) not in TRANSFORMS:
        raise ModelError(f"it has the post_transform {name[:60]!r}")
    if not len(labels) == len(node["intercepts"]) > 1:
        raise ModelError("it lacks a score for each class")
    scores = _scores(node, X, len(labels))
    choice = ops.reshape(first_largest(scores), 1)
    return Tensor.coded(choice, COLUMN, labels), Tensor.of(TRANSFORMS[name](scores))
