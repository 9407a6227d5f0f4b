"""Curves with the bits of ONNX Runtime on x86 Linux. A last bit can decide a split.

Its `Log`, and its `Exp` in float64, are those for vectors of numbers: the few that are left over at
a tensor's end go to the C library. Polynomials list the highest power first.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...folding.inexact import SHIFTER, c_exp2
from ...ir import links, ops
from ...ir.links import clipped, polynomial, round_to_float32
from ...ir.program import Value

#: The runtime's logistic function is a half, plus x times one polynomial in x² over another.
#: Below 1e-5, that is far from the true value.
OVER = [4.37031012579801e-11, 1.15627324459942e-7, 6.08574864600143e-5, 8.51377133304701e-3]
OVER += [2.48287947061529e-1]
UNDER = [6.10247389755681e-13, 5.76102136993427e-9, 6.29106785017040e-6, 1.70198817374094e-3]
UNDER += [1.16817656904453e-1, 9.93151921023180e-1]
WIDEST = 18  # beyond which it is level

#: Its exponential is a power of two, times this polynomial in what is left of x.
SERIES = [*map(float.fromhex, ["1.694p-10", "1.125edcp-7", "1.555b5ap-5", "1.55545p-3"])]
SERIES += [0.5 - 5 * 2.0**-25, 1, 1]
LOG2_PARTS = 0.693145752, 1.42860677e-6
#: In float64 it is a ratio instead, of an odd and an even part.
ODD = [1.26177193074810590878e-4, 3.02994407707441961300e-2, 1.0]
EVEN = [3.00198505138664455042e-6, 2.52448340349684104192e-3, 2.27265548208155028766e-1, 2.0]
WIDE_LOG2_PARTS = 0.693145751953125, 1.42860682030941723212e-6

#: Its logarithm of 1 + x has a ratio too, in float32 and in float64.
LOG_OVER, LOG_UNDER = [0.18256296349849254, 1, 1], [0.04961624795412004, 0.5992324959082352, 1.5, 1]
WIDE_LOG_OVER = [1.01875663804580931796e-4, 4.97494994976747001425e-1, 4.70579119878881725854]
WIDE_LOG_OVER += [14.4989225341610930846, 17.9368678507819816313, 7.70838733755885391666]
WIDE_LOG_UNDER = [1, 11.2873587189167450590, 45.2279145837532221105, 82.9875266912776603211]
WIDE_LOG_UNDER += [71.1544750618563894466, 23.1251620126765340583]

#: glibc's `powf` brings each of 16 spans from `FIRST_SPAN` on near to 1, by one of these factors.
FIRST_SPAN = 179 / 256
FACTORS = [1.398907162, 1.340314189, 1.286432210, 1.236715021, 1.190697717, 1.147982102]
FACTORS += [1.108225144, 1.071129741, 1.036437279, 1, 0.9492859796, 0.8951049429, 0.8476821620]
FACTORS += [0.8050314852, 0.7664671009, 0.7314286033]
#: Its series for log2(1 + x).
LOG2_SERIES = ["1.27616c9496e0bp-2", "-1.71969a075c67ap-2", "1.ec70a6ca7baddp-2"]
LOG2_SERIES += ["-1.7154748bef6c8p-1", "1.71547652ab82bp0", "0"]


def sigmoid(x: Value) -> Value:
    if x.dtype != np.float32:
        return links.sigmoid(x)
    x = clipped(x, -WIDEST, WIDEST)
    square = ops.cast(x * x, np.float64)
    over, under = (ops.cast(_fused(square, each), np.float32) for each in (OVER, UNDER))
    result = over * x / under + 0.5
    return ops.where(result < 0, 0, result)


def exp(x: Value) -> Value:
    if x.dtype != np.float32:
        return _wide_exp(x)
    rest = ops.cast(clipped(x, -104, 89), np.float64)  # from there on, 0 or infinity
    power = round_to_float32(rest * float(np.float32(1 / math.log(2))) + SHIFTER) - SHIFTER
    for part in LOG2_PARTS:
        rest = round_to_float32(rest - power * float(np.float32(part)))
    return ops.cast(_scaled(_fused(rest, SERIES), power, np.float32), np.float32)


def softmax(x: Value) -> Value:
    """In float32, the runtime adds a row up in eight lanes, and then adds those in pairs."""
    if x.dtype != np.float32:
        return links.softmax(x)
    weights, count = exp(x - ops.largest(x)), x.type.sized(1)[0]
    lanes = [ops.total(ops.take(weights, np.arange(i, count, 8))) for i in range(min(count, 8))]
    while len(lanes) > 1:
        lanes = [reduce(operator.add, lanes[i : i + 2]) for i in range(0, len(lanes), 2)]
    return weights * (1 / lanes[0])


def _wide_exp(x: Value) -> Value:
    rest = clipped(x, -746, 710)
    power = _floor(rest * (1 / math.log(2)) + 0.5)
    rest = reduce(operator.sub, (power * part for part in WIDE_LOG2_PARTS), rest)
    odd, even = (polynomial(rest * rest, terms) for terms in (ODD, EVEN))
    return _scaled(2 * (odd * rest / (even - odd * rest)) + 1, power, x.dtype)


def log(x: Value) -> Value:
    near_one, power = _split(x, math.sqrt(0.5), x.dtype)
    rest = near_one - 1
    if x.dtype == np.float32:
        small = rest * polynomial(rest, LOG_OVER) / polynomial(rest, LOG_UNDER)
    else:
        square = rest * rest
        cube = square * rest
        over, under = (
            polynomial(rest, terms[:3]) * cube + polynomial(rest, terms[3:])
            for terms in (WIDE_LOG_OVER, WIDE_LOG_UNDER)
        )
        small = rest + (over * cube / under - 0.5 * square)
    return ops.where((x > 0) & (x < np.inf), power * math.log(2) + small, ops.log(x))


def narrow_power(x: Value, exponent: Value) -> Value:
    """`powf` of numbers that have no sign, ahead of its rounding. All three are in float64."""
    near_one, power = _split(x, FIRST_SPAN, np.float32)
    span = _index(32 * (ops.where(near_one < 1, near_one, (near_one + 1) / 2) - FIRST_SPAN), 16)
    factor, shift = (ops.take(np.array(each), span) for each in (FACTORS, -np.log2(FACTORS)))
    log2 = power + shift + polynomial(near_one * factor - 1, map(float.fromhex, LOG2_SERIES))
    return c_exp2(ops.where((x > 0) & (x < np.inf), log2, ops.log(x)) * exponent)


def wide_power(x: Value, exponent: Value) -> Value:
    """`pow` of numbers that have no sign, to its last few bits.

    A short result, such as 10² or √9, can equal a cut or be a tie for float32. So one of 26 bits
    is taken if it lies within the error.
    """
    power = ops.log(x) * exponent
    result = ops.exp(power)
    spread = result * (2.0**27 + 1)
    short, error = spread - (spread - result), result * (links.absolute(power) + 2) * 2.0**-51
    return ops.where(links.absolute(result - short) < error, short, result)


def _split(x: Value, least: float, dtype: Any) -> tuple[Value, Value]:
    """A positive number as one from `least` up to twice that, and a power of two."""
    power = _floor(clipped(ops.log(x) * (1 / math.log(2)), -1100, 1100))
    rest = _scaled(x, -power, dtype)  # from about 1 to 2
    is_high = rest >= 2 * least
    return ops.where(is_high, rest / 2, rest), ops.where(is_high, power + 1, power)


def _scaled(x: Value, power: Value, dtype: Any) -> Value:
    """`x * 2**power`, in two factors, since the whole power may be beyond the dtype's range."""
    most = np.finfo(dtype).maxexp + np.finfo(dtype).nmant + 2
    powers, place = np.arange(-most, most + 1), _index(power + most, 2 * most + 1)
    halves = ((2.0**half).astype(x.dtype) for half in (powers // 2, powers - powers // 2))
    return reduce(operator.mul, (ops.take(half, place) for half in halves), x)


def _floor(x: Value) -> Value:
    """Of a small number. NaN gives 0."""
    whole = ops.cast(ops.cast(ops.where(ops.isnan(x), 0, x), np.int32), x.dtype)
    return ops.where(whole > x, whole - 1, whole)


def _index(x: Value, count: int) -> Value:
    return ops.cast(ops.where(ops.isnan(x), 0, clipped(x, 0, count - 1)), np.int32)


def _fused(x: Value, terms: Sequence[float]) -> Value:
    """A polynomial by float32's fused multiply-adds, which are made in float64 and then rounded."""
    each = (x.like(np.float32(term)) for term in terms)
    return reduce(lambda total, term: round_to_float32(total * x + term), each)
