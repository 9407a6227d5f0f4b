"""The elementwise ops, on scalars or vectors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from .builder import Reg

#: They add up to log(2). The first has so few digits that its product with an exponent is exact.
LOG2_HIGH, LOG2_LOW = 0.693359375, -2.1219444005469058277e-4


def exp(x: Reg) -> Reg:
    """`2^k * exp(r)` for a small `r`, within an ulp or two, and alike on every CPU and width."""
    info, whole = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    limit = (info.maxexp + info.nmant + 2) * math.log(2)  # from here on, 0 or infinity
    x = x.max(-limit).min(limit)
    shifter = 1.5 * 2.0**info.nmant  # adding it rounds to an integer, held in the lowest bits
    shifted = x * (1 / math.log(2)) + shifter
    k = shifted - shifter
    r = (x - k * LOG2_HIGH) - k * LOG2_LOW

    degree = 13 if x.dtype == np.float64 else 7
    series = r * (1 / math.factorial(degree))
    for power in range(degree - 1, 0, -1):
        series = (series + 1 / math.factorial(power)) * r

    exponent = shifted.view(whole) - int(np.array(shifter, x.dtype).view(whole))
    result = series + 1
    for half in (exponent >> 1, exponent - (exponent >> 1)):  # 2^k itself may be out of range
        result *= ((half + (info.maxexp - 1)) << info.nmant).view(x.dtype)
    return result


def log(x: Reg) -> Reg:
    """`k * log(2) + log(1 + f)` for a small `f`, within an ulp. It calls no maths library."""
    info, whole = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    subnormal = x < float(info.smallest_normal)
    bits = subnormal.select(x * 2.0**info.nmant, x).view(whole)
    exponent = (bits - int(np.array(math.sqrt(0.5), x.dtype).view(whole))) >> info.nmant
    f = (bits - (exponent << info.nmant)).view(x.dtype) - 1  # from -0.29 to 0.41
    k = subnormal.select(exponent - info.nmant, exponent).astype(np.int32).astype(x.dtype)

    # log(1 + f) = 2s + 2s^3/3 + 2s^5/5 + ..., where 2s = f - f^2/2 + s * f^2/2.
    s, half_square = f / (f + 2), f * f * 0.5
    square, degree = s * s, 21 if x.dtype == np.float64 else 9
    series = square * (2 / degree)
    for power in range(degree - 2, 1, -2):
        series = (series + 2 / power) * square
    small = s * (half_square + series) + k * LOG2_LOW
    result = k * LOG2_HIGH + (f - (half_square - small))

    result = x.equals(0).select(-math.inf, (x < math.inf).select(result, x))
    return (x < 0).select(math.nan, result)


def sqrt(x: Reg) -> Reg:
    """Correctly rounded: every target has an instruction for it."""
    kind = f"v{x.lanes}" * (x.lanes > 1) + f"f{8 * x.dtype.itemsize}"
    return x.like(x.code.call(f"llvm.sqrt.{kind}", x.value.type, x.value))


OPS: dict[str, Callable[..., Reg]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "quotient": lambda a, b: a // b.max(1),  # dividing by 0 would kill the process
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "and": operator.and_,
    "or": operator.or_,
    "merge": operator.or_,
    "xor": operator.xor,
    "shift_left": lambda a, b: a << (b & 7),
    "shift_right": lambda a, b: a >> (b & 7),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Reg.equals,
    "isnan": Reg.isnan,
    "where": Reg.select,
    "cast": Reg.astype,
}
