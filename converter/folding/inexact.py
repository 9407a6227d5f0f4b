"""Computed values whose last bits depend on the library, and must fall on its side of a cut."""

from __future__ import annotations

import math

import numpy as np

from ..ir import links, ops, passes
from ..ir.program import Program, Value
from ..ir.spec import Spec

#: The relative error of our value against the source's, by the dtype that it is rounded to.
ERRORS = {np.dtype(np.float32): 4 * 2.0**-23, np.dtype(np.float64): 256 * 2.0**-52}
SHIFTER = 1.5 * 2**23  # adding it in float32 rounds to a whole number
#: glibc's series for 2^x within a 64th of 0, with the highest power first.
EXP2_SERIES = ["1.c6af84b912394p-5", "1.ebfce50fac4f3p-3", "1.62e42ff0c52d6p-1", "1"]


def c_exp(x: Value) -> Value:
    """glibc's `expf`, on every back end. For one value in 1,700, that is not the nearest float."""
    return ops.cast(c_exp2(ops.cast(x, np.float64) * (1 / math.log(2))), np.float32)


def c_exp2(x: Value) -> Value:
    """2^x in float64, as glibc's `expf` and `powf` have it ahead of their rounding."""
    x = links.clipped(x, -151, 129)  # from there on, 0 or infinity
    coarse = (links.round_to_float32(32 * x + SHIFTER) - SHIFTER) / 32
    fine = links.polynomial(x - coarse, map(float.fromhex, EXP2_SERIES))
    return ops.exp(coarse * math.log(2)) * fine


def with_c_exp(scores: Value, wide_sums: bool = True) -> Value:
    """A member's scores, with `c_exp` for its float32 `exp`. XGBoost adds those up in float64."""

    def change(op: Value, operands: tuple[Value, ...]) -> Value:
        if op.dtype == np.float32 and op.name == "exp":
            return c_exp(operands[0])
        adds_exps = op.name == "sum" and op.operands[0].name == "exp"
        if op.dtype == np.float32 and adds_exps and wide_sums:
            return ops.cast(passes.rebuild(op, (ops.cast(operands[0], np.float64),)), np.float32)
        return op if operands == op.operands else passes.rebuild(op, operands)

    return passes.rewrite(Program.of([], {"scores": scores}), change).outputs["scores"]


def toward_ties(scores: Value, member: Spec, reader: Spec) -> Value:
    """A member's inexact scores, moved by their error to where `reader` sends a tie."""
    sides = {ensemble.ties for ensemble in reader.ensembles} - {0}
    names = {op.name for op in Program.of([], {"scores": scores}).ops if op.dtype == np.float64}
    is_linear = bool(member.steps) and not member.ensembles
    if len(sides) != 1 or not (is_linear or "exp" in names):
        return scores
    # A linear member's source may add in float32, and its terms may cancel.
    dtype = member.outputs["predict_raw"].dtype if is_linear else np.dtype(np.float64)
    sizes = links.absolute(scores) + (is_linear and "exp" not in names)
    return scores + sizes * (sides.pop() * ERRORS[dtype])
