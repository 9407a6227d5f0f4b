"""How trees become ops. Each strategy goes from bins to leaf numbers; the rest is shared."""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import partial

import numpy as np

from ..ir import ops, passes, sums
from ..ir.background import Background
from ..ir.composites import Splits
from ..ir.ensemble import Ensemble
from ..ir.program import Program, Value, make
from ..ir.shap import Game
from . import binning, bitslice, leaves, lookup, padded, shap, shap_background, traversal
from .choice import ALL, Plan
from .division import Division

#: The composite ops, in terms of primitive ones.
DEFINITIONS: dict[str, Callable[..., Value]] = {
    "bin": binning.define,
    "walk": traversal.define,
    "bitslice": bitslice.define,
    "turns": bitslice.define_turns,
    "leaf_of_path": padded.define,
    "sum_leaves": leaves.define,
    "credit": shap.define,
    "credit_pairs": shap.define,
    "credit_counted": shap_background.define_counted,
    "credit_deep": shap_background.define_deep,
    **sums.DEFINITIONS,
}


def lower(program: Program, plan: Plan, kernels: Set[str] = frozenset()) -> Program:
    """Turn a `Spec`'s trees into ops, leaving only the composite ops named in `kernels`."""
    divisions = {each.whole: each for each in plan.divisions}

    def find_leaves(features: Value, ensemble: Ensemble) -> Value:
        division = divisions.get(ensemble) or Division(ensemble, {plan.strategy: ensemble})
        return division.find_leaves(partial(_find_leaves, features))

    program = passes.expand(
        program, {"find_leaves": find_leaves, "sum_leaves": padded.sum_by_paths, "shap": _shap}
    )
    defined = {name: define for name, define in DEFINITIONS.items() if name not in kernels}
    while any(op.name in defined for op in program.ops):
        program = passes.expand(program, defined)
    return program


def _find_leaves(features: Value, strategy: str, ensemble: Ensemble) -> Value:
    if not ensemble.trees.depth:
        return ops.for_each_row(ops.per_item(np.zeros(len(ensemble.trees)), np.int32), features)
    binned, splits = _binned(features, ensemble, one_column=strategy == "lookup")
    return ops.end_stage(ALL[strategy].find_leaves(binned, splits))


def _shap(
    features: Value, *more: Value, game: Game, order: int, background: Background | None
) -> Value:
    binned, splits = _binned(features, game.ensemble)
    names = ["credit" if order == 1 else "credit_pairs"]
    if background:
        kinds = {"credit_counted": background.counted, "credit_deep": background.deep}
        names = [name for name, leaves in kinds.items() if leaves.any()]
    attrs = {"splits": splits, "game": game, "order": order, "background": background}
    first, *others = (ops.end_stage(make(name, binned, *more, **attrs)) for name in names)
    return sum(others, first)


def _binned(features: Value, ensemble: Ensemble, one_column: bool = False) -> tuple[Value, Splits]:
    if features.name == "cast" and features.operands[0].dtype == np.float32:
        features = features.operands[0]  # narrowing the thresholds is cheaper, and as exact
    splits = binning.tabulate(ensemble, features.dtype)
    bins = lookup.with_one_column(splits.bins) if one_column else splits.bins
    return ops.end_stage(make("bin", features, bins=bins)), splits
