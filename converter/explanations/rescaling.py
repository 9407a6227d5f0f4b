"""SHAP values in the units of a curve of the trees' sums, such as a probability.

A row and a reference differ in their sums, and in each value that is computed from those. This
writes each such difference as the sums' differences times *factors*, which depend on the pair. The
sums' SHAP values times those factors then add up to the difference of the output.

    a curve of one value       its difference over that value's, which is shap's rule
    a sum of values            the sum of their factors
    a product or a quotient    the product rule, at the pair's midpoint
    softmax                    its derivative, with each probability's logarithmic mean in the pair

Ops that combine different values are *joints*, and so are the sums. Every other item is a curve of
one joint's item, whose ops are never looked into.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ..backends.numpy import evaluate
from ..ir import links, ops, origins
from ..ir.errors import ModelError
from ..ir.passes import expand
from ..ir.program import Array, Dim, Program, Value, constant
from ..ir.sums import DEFINITIONS
from .terms import LINEAR, LINEAR_IN_ONE

#: Two values this close, relative to their size, count as equal, since rounding would decide the
#: quotient of their differences. The factor is then the curve's slope over a STEP to either side.
#: So it is where that slope accounts for the curve's difference, up to rounding.
TIES = {np.dtype(np.float32): 1e-6, np.dtype(np.float64): 1e-10}
STEP = 0.01
TRIES = 32

#: By sum: (a value's items, the sum's scores, references, n). The last two may be 1, if constant.
Factors = dict[Value, Value]


class Term(NamedTuple):
    """How one sum moves the outputs."""

    weights: Array  # (outputs, groups)
    factors: Value | None  # (groups, scores, references, n). Without them, each score is a group


class Link:
    """The ops that lead from sums of trees to an output, (outputs, n)."""

    def __init__(self, output: Value) -> None:
        self._means: set[Value] = set()

        def average(total: Value, count: Value) -> Value:
            self._means.add(mean := total / count)
            return mean

        program = Program.of([], {"output": output})
        program = expand(program, {"average": average, "rescale": DEFINITIONS["rescale"]})
        self.output = program.outputs["output"]
        self.ops = _after_trees(self.output)
        self.sums = [op for op in self.ops if op.name == "sum_leaves"]
        self.joints: list[Value] = []
        self._first = [0]  # of each joint's items, which are numbered in one run
        self.origins: origins.Known = {}
        self.curved: set[Value] = set()  # those that are not linear in their joints
        for op in self.ops:
            self._place(op)

    def at(self, scores: Mapping[Value, Array]) -> dict[Value, Array]:
        """Each op's value, given those of the `sums`, (scores, references)."""
        return self.run({op: scores[op].astype(op.dtype) for op in self.sums})

    def with_starts(self, totals: Mapping[Value, Array]) -> dict[Value, Array]:
        """The `sums`, given what their trees add to their starts, (scores, references)."""
        scores = dict(totals)
        for op in self.sums:  # a start may follow from earlier sums
            start = op.operands[1]
            known = start.attrs["array"] if start.name == "constant" else self.at(scores)[start]
            scores[op] = scores[op] + known
        return scores

    def terms(self, scores: Mapping[Value, Array]) -> dict[Value, Term]:
        """For each sum. Where the outputs are `1 - p` and `p`, only the second has factors."""
        pairs = Pairs(self, scores)
        count = self.output.type.sized(1)[0]
        mirrored = count == 2 and self._adds_to_one()
        by_output = np.array([[0, -1.0], [0, 1]]) if mirrored else np.eye(count)
        joint, found = self.joints_of(self.output)[0], {}
        for total, factors in pairs.factors(self.output).items():
            follows = [at >= 0 and total in pairs.of_joint(self.joints[at]) for at in joint]
            if not len(groups := np.flatnonzero((by_output * follows).any(axis=0))):
                continue
            factors = ops.take(factors, groups)
            if factors.shape[-1] is Dim.ROWS:
                found[total] = Term(by_output[:, groups], factors)
            else:
                found[total] = Term(by_output[:, groups] @ _computed(factors)[..., 0, 0], None)
        return found

    def joints_of(self, value: Value) -> tuple[Array, Array]:
        """For each of a value's items: its joint's position or -1, and its item of that joint."""
        origin = origins.of(value, self.origins).ravel()
        joint = np.searchsorted(self._first, origin, "right") - 1
        return joint, origin - np.take(self._first, joint)

    def _place(self, op: Value) -> None:
        moving = [i for i, x in enumerate(op.operands) if x in self.origins]
        if op.name == "row_numbers" or not (moving or op.name == "sum_leaves"):
            return
        found = origins.computed(op, self.origins)
        if found is None or (found == origins.MIXED).any() or op in self._means:
            size = op.type.sized(1)
            self.origins[op] = self._first[-1] + np.arange(math.prod(size)).reshape(size)
            self.joints.append(op)
            self._first.append(self._first[-1] + math.prod(size))
            return
        self.origins[op] = np.broadcast_to(found, op.type.sized(1))
        is_linear = op.name in LINEAR or moving in [[i] for i in LINEAR_IN_ONE.get(op.name, ())]
        if not (is_linear and op.dtype.kind == "f" and self.curved.isdisjoint(op.operands)):
            self.curved.add(op)

    def run(self, given: Mapping[Value, Array], widens: bool = False) -> dict[Value, Array]:
        """If it `widens`, float64 is never rounded to float32."""
        known, count = dict(given), given[self.sums[0]].shape[-1]
        for op in (op for op in self.ops if op not in known):
            if op.name == "constant":
                known[op] = op.attrs["array"]
            elif op.name == "row_numbers":
                known[op] = np.zeros(count, np.int32)
            elif widens and op.name == "cast" and op.dtype.kind == "f":
                known[op] = known[op.operands[0]].astype(np.float64)
            else:
                known[op] = evaluate(op, *(known[x] for x in op.operands))
        return known

    def _adds_to_one(self) -> bool:
        """Whether the outputs do so for leaves that are picked at random."""
        rng, totals = np.random.default_rng(0), {}
        for op in self.sums:
            table, totals[op] = op.attrs["table"], np.zeros(op.type.sized(TRIES))
            ends = table.first_leaf[:-1, None], table.first_leaf[1:, None]
            values = table.values[rng.integers(*ends, (len(table.output), TRIES))]
            score = table.output[:, None] + np.arange(values.shape[2])
            np.add.at(totals[op], score, values.swapaxes(1, 2))
        found = self.at(self.with_starts(totals))[self.output]
        return bool(np.isclose(found.sum(axis=0), 1, 0, 1e-6).all())


class Pairs:
    """The factors of a link's values, for each pair of a row and a reference."""

    def __init__(self, link: Link, scores: Mapping[Value, Array]) -> None:
        self.link, self.known = link, link.at(scores)
        self.count = scores[link.sums[0]].shape[-1]
        joints = {x: self.known[x] for x in link.joints}
        floats = {x: found.astype(float) for x, found in joints.items() if x.dtype.kind == "f"}
        self._below, self._above = (
            link.run(joints | {x: found + step for x, found in floats.items()}, widens=True)
            for step in (-STEP, STEP)
        )
        self._rounding = 2 * max(np.finfo(x.dtype).eps for x in link.ops if x.dtype.kind == "f")
        self._of_joint: dict[Value, Factors | None] = {}
        for joint in link.joints:  # some, such as the parts of a softmax, are never asked for
            try:
                self._of_joint[joint] = self._through(joint)
            except ModelError:
                self._of_joint[joint] = None

    def of_joint(self, joint: Value) -> Factors:
        if (found := self._of_joint[joint]) is None:
            raise ModelError(
                "it combines sums of trees by choosing among them, as a median or a vote among "
                "several classes does. If it wraps other models, convert and explain those"
            )
        return found

    def factors(self, value: Value) -> Factors:
        if value in self._of_joint:
            return self.of_joint(value)
        joint, item = self.link.joints_of(value)
        parts = []
        for at in np.unique(joint[joint >= 0]):
            own = self.link.joints[at]
            items = np.where(joint == at, item, 0)
            found = _taken(self.of_joint(own), items)
            parts.append(_times(found, self._ratio(value, own, items, joint == at)))
        return _added(*parts)

    def _ratio(self, value: Value, joint: Value, items: Array, follows: Array) -> Value:
        """The value's difference over that of these items of its joint, where it `follows` them."""
        with np.errstate(all="ignore"):
            rise = self._flat(value, self._above) - self._flat(value, self._below)
        slope = np.nan_to_num(rise / (2 * STEP), posinf=0, neginf=0) * follows[:, None, None, None]
        if value not in self.link.curved:
            return constant(np.median(slope, axis=2, keepdims=True))
        now, before = ops.take(_now(joint), items), self._flat(joint, self.known)[items]
        least = np.where(follows[:, None, None, None], np.abs(before) * TIES[joint.dtype], np.inf)
        level = self._flat(value, self.known)
        change, step = _now(value) - level, now - before
        bends = links.absolute(change - step * slope) > np.abs(level) * self._rounding
        return ops.where((links.absolute(step) > least) & bends, change / step, slope)

    def _through(self, joint: Value) -> Factors:
        """A joint's factors, from those of its operands."""
        xs = joint.operands
        if joint.shape[-1] is not Dim.ROWS or joint.dtype.kind != "f":
            raise ModelError("it is not a list of floats for each row")
        if joint.name == "sum_leaves":
            own = {joint: constant(np.eye(joint.type.sized(1)[0])[..., None, None])}
            return _added(own, self.factors(xs[1]))
        if joint.name == "sum":
            size = math.prod(joint.type.sized(1))
            terms = np.arange(math.prod(xs[0].type.sized(1))).reshape(-1, size)
            return _mapped(ops.total, _taken(self.factors(xs[0]), terms))
        if joint.name in ("add", "sub"):
            first, second = (self._spread(x, joint)[0] for x in xs)
            return _added(first, second if joint.name == "add" else _times(second, -1))
        if (scores := _softmax_of(joint)) is not None:
            return self._softmax(scores)
        if joint.name == "mul":
            (first, a), (second, b) = (self._spread(x, joint) for x in xs)
            return _added(_times(first, b), _times(second, a))
        if (quotient := _quotient_of(joint)) is not None:
            (above, _), (below, divisor) = (self._spread(x, joint) for x in quotient.operands)
            inverse = ops.where(ops.equal(divisor, 0), 0, 1 / divisor)
            return _times(_added(above, _times(below, -self._spread_mean(joint, joint))), inverse)
        raise ModelError(f"there is no rule for {joint.name}")

    def _softmax(self, scores: Value) -> Factors:
        """With L the means, a probability's difference is L times that of its logarithm.

        That is its score's less a common part, which follows from the differences adding up to 0.
        """
        now, before = (_log_softmax(x) for x in (_now(scores), self._constant(scores)))
        step, p, q = now - before, ops.exp(now), ops.exp(before)
        mean = ops.where(links.absolute(step) > 1e-6, (p - q) / step, (p + q) / 2)
        share = mean / ops.total(mean)
        return _mapped(lambda x: (x - ops.total(x * share)) * mean, self.factors(scores))

    def _spread(self, x: Value, op: Value) -> tuple[Factors, Value]:
        """An operand's factors and its midpoint, for each item of an elementwise op."""
        return _taken(self.factors(x), _broadcast(x, op)), self._spread_mean(x, op)

    def _spread_mean(self, x: Value, op: Value) -> Value:
        if x not in self.link.origins:
            return constant(self._flat(x, self.known)[_broadcast(x, op), :, :1])
        return ops.take((_now(x) + self._constant(x)) / 2, _broadcast(x, op))

    def _constant(self, value: Value) -> Value:
        return constant(self._flat(value, self.known))

    def _flat(self, value: Value, known: Mapping[Value, Array]) -> Array:
        """(items, 1, references, 1)"""
        found = known[value] if Dim.ROWS in value.shape else known[value].reshape(-1, 1)
        found = found.reshape(-1, found.shape[-1]).astype(np.float64)
        return np.broadcast_to(found, (len(found), self.count))[:, None, :, None]


def _after_trees(output: Value) -> list[Value]:
    """The values that lead to the output, from the sums on."""
    found, pending = {output}, [output]
    while pending:
        op = pending.pop()
        is_sum = op.name == "sum_leaves" and op.operands[0].name == "find_leaves"
        fresh = set(() if op.name == "row_numbers" else op.operands[is_sum:]) - found
        found |= fresh
        pending += fresh
    names = {op.name for op in found}
    if "sum_linear" in names:
        raise ModelError(
            "it has linear leaves, whose values follow the row. Train without linear_tree"
        )
    if names & {"input", "find_leaves", "median"}:
        raise ModelError(
            "its score is not made from sums of trees alone. A median is not one, and nor is a "
            "linear model or an EBM"
        )
    return sorted(found, key=lambda op: op.serial)


def _softmax_of(op: Value) -> Value | None:
    """The scores, if the op is their softmax. Each source's last bits take other ops, so try it."""
    earlier = _after_trees(op)[::-1] if op.name in ("div", "mul") else []
    for name in ("max", "exp"):
        scores = next((_uncast(x.operands[0]) for x in earlier if x.name == name), op)
        if scores.shape == op.shape and scores.dtype.kind == "f" and _gives_softmax(scores, op):
            return scores
    return None


def _gives_softmax(scores: Value, op: Value) -> bool:
    tried = np.random.default_rng(0).normal(0, 3, scores.type.sized(TRIES)).astype(scores.dtype)
    known: dict[Value, Array] = {scores: tried}
    for each in _after_trees(op):
        if each.name == "constant":
            known[each] = each.attrs["array"]
        elif each not in known and each.operands and all(x in known for x in each.operands):
            known[each] = evaluate(each, *(known[x] for x in each.operands))
    weights = np.exp(tried)
    return op in known and np.allclose(known[op], weights / weights.sum(axis=0), 1e-5, 0)


def _quotient_of(op: Value) -> Value | None:
    """The op if it is a division, or the division that it makes unless the divisor is 0."""
    if op.name == "where":
        test, instead, op = op.operands
        is_guard = test.name == "equal" and instead.name == test.operands[1].name == "constant"
        if not (is_guard and op.operands[1:] == test.operands[:1]):
            return None
    return op if op.name == "div" else None


def _uncast(x: Value) -> Value:
    return _uncast(x.operands[0]) if x.name == "cast" else x


def _log_softmax(x: Value) -> Value:
    x = x - ops.largest(x)
    return x - ops.log(ops.total(ops.exp(x)))


def _now(value: Value) -> Value:
    """(items, 1, 1, n): the rows' own values."""
    return ops.reshape(ops.cast(value, np.float64), math.prod(value.type.sized(1)), 1, 1)


def _broadcast(x: Value, op: Value) -> Array:
    """The item of `x` that each item of an elementwise op reads."""
    size = x.type.sized(1)
    return np.broadcast_to(np.arange(math.prod(size)).reshape(size), op.type.sized(1)).ravel()


def _computed(value: Value) -> Array:
    """A value that is made from constants alone."""
    known: dict[Value, Array] = {}
    for op in Program.of([], {"value": value}).values:
        xs = [known[x] for x in op.operands]
        known[op] = evaluate(op, *xs) if xs else op.attrs["array"]
    return known[value]


def _mapped(change: Callable[[Value], Value], factors: Factors) -> Factors:
    return {total: change(x) for total, x in factors.items()}


def _taken(factors: Factors, items: Array) -> Factors:
    def take(x: Value) -> Value:
        return x if np.array_equal(items, np.arange(x.type.sized(1)[0])) else ops.take(x, items)

    return _mapped(take, factors)


def _times(factors: Factors, by: Any) -> Factors:
    return _mapped(lambda x: x * by, factors)


def _added(*parts: Factors) -> Factors:
    totals = dict.fromkeys(total for part in parts for total in part)
    return {total: reduce(add, (x[total] for x in parts if total in x)) for total in totals}
