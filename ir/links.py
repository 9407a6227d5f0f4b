"""From raw scores to predictions. Scores are (outputs, n).

All are built from `exp` and `log`, since runtimes' own sigmoids round small probabilities to 0.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from . import ops
from .program import Value


def sigmoid(x: Value) -> Value:
    return 1 / (1 + ops.exp(-x))


def softmax(x: Value) -> Value:
    weights = ops.exp(x - ops.largest(x))
    return weights / ops.total(weights)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)), accurate where the result is tiny, and without overflow."""
    small = ops.exp(-absolute(x))
    rounded = 1 + small
    # The factor makes up for the rounding of 1 + small, as log1p would.
    tail = ops.where(ops.equal(rounded, 1), small, ops.log(rounded) * (small / (rounded - 1)))
    return ops.where(x > 0, x + tail, tail)


def absolute(x: Value) -> Value:
    return ops.where(x < 0, -x, x)


def clipped(x: Value, low: float, high: float) -> Value:
    """NaN stays."""
    return ops.where(x < low, low, ops.where(x > high, high, x))


def polynomial(x: Value, terms: Iterable[float]) -> Value:
    """The highest power comes first."""
    return reduce(lambda total, term: total * x + term, map(x.like, terms))


def both_classes(p: Value) -> Value:
    """[1 - p, p], from the second class's probability (1, n)."""
    return ops.concat(1 - p, p)


def argmax(x: Value) -> Value:
    """(n,) int32: the position of the first largest score."""
    count = x.type.sized(1)[0]
    countdown = ops.per_item(np.arange(count, 0, -1), np.int32)
    return count - ops.largest(ops.where(x < ops.largest(x), 0, countdown))


def class_probabilities(p: Value) -> Value:
    """(classes, n). A lone probability is that of the second of two classes."""
    return both_classes(p) if p.shape[0] == 1 else p


def round_to_float32(x: Value) -> Value:
    """In its own dtype. Arithmetic in float64 that is rounded so has the bits of float32's."""
    return ops.cast(ops.cast(x, np.float32), x.dtype)
