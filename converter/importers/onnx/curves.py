"""Curves in float32, with the bits of ONNX Runtime on x86. A last bit can decide a split.

A fused multiply-add is made in float64, and then rounded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ...ir import links, ops
from ...ir.links import round_to_float32
from ...ir.program import Value

#: The runtime's logistic function is a half, plus x times one polynomial in x² over another.
#: Below 1e-5, that is far from the true value. The highest power comes first.
OVER = [4.37031012579801e-11, 1.15627324459942e-7, 6.08574864600143e-5, 8.51377133304701e-3]
OVER += [2.48287947061529e-1]
UNDER = [6.10247389755681e-13, 5.76102136993427e-9, 6.29106785017040e-6, 1.70198817374094e-3]
UNDER += [1.16817656904453e-1, 9.93151921023180e-1]
WIDEST = 18  # beyond which it is level

#: Its exponential is a power of two, times this polynomial in what is left of x.
SERIES = [*map(float.fromhex, ["1.694p-10", "1.125edcp-7", "1.555b5ap-5", "1.55545p-3"])]
SERIES += [0.5 - 5 * 2.0**-25, 1, 1]
POWERS = np.arange(-150, 129)
LOG2_PARTS = 0.693145752, 1.42860677e-6
SHIFTER = 1.5 * 2**23  # adding it rounds to a whole number


def sigmoid(x: Value) -> Value:
    if x.dtype != np.float32:
        return links.sigmoid(x)
    x = _clipped(x, -WIDEST, WIDEST)
    square = ops.cast(x * x, np.float64)
    over, under = (ops.cast(_polynomial(square, each), np.float32) for each in (OVER, UNDER))
    result = over * x / under + 0.5
    return ops.where(result < 0, 0, result)


def exp(x: Value) -> Value:
    if x.dtype != np.float32:
        return ops.exp(x)
    rest = ops.cast(_clipped(x, -104, 89), np.float64)  # from there on, 0 or infinity
    power = round_to_float32(rest * float(np.float32(1 / math.log(2))) + SHIFTER) - SHIFTER
    for part in LOG2_PARTS:
        rest = round_to_float32(rest - power * float(np.float32(part)))
    place = ops.cast(ops.where(ops.isnan(power), 0, power) - POWERS[0], np.int32)
    # In two factors, since under precision="float32" the whole power may be out of range.
    low, high = (ops.take(2.0**x, place) for x in (POWERS // 2, POWERS - POWERS // 2))
    return ops.cast(_polynomial(rest, SERIES) * low * high, np.float32)


def log(x: Value) -> Value:
    """The nearest float32, as the runtime gives for a lone number. In a batch it may not."""
    return ops.cast(ops.log(ops.cast(x, np.float64)), x.dtype) if x.dtype == "f4" else ops.log(x)


def _clipped(x: Value, low: float, high: float) -> Value:
    return ops.where(x < low, low, ops.where(x > high, high, x))


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    each = (x.like(np.float32(term)) for term in terms)
    return reduce(lambda total, term: round_to_float32(total * x + term), each)
