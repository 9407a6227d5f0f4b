"""Which strategy to use: the one with the lowest estimated time, among those that fit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..ir.composites import Splits
from ..ir.costs import Costs
from ..ir.ensemble import Ensemble
from ..ir.errors import OptionError, check_choice
from ..ir.program import Value
from ..ir.trees import Trees
from ..ir.units import format_bytes
from . import bitslice, gemm, leaves, lookup, perfect, traversal
from .division import WORTH, Division, divide

MAX_TABLE_BYTES = 10**9
SCORE_BYTE = 0.1  # nanoseconds to fill and copy a byte of scores, beyond the first cache line


class Strategy(Protocol):
    """What each strategy's module provides."""

    def find_leaves(self, binned: Value, splits: Splits) -> Value:
        """Bins (columns, n) to leaf numbers (trees, n)."""

    def table_bytes(self, trees: Trees) -> float:
        """About how much memory its tables would take. It allocates nothing."""

    def cost(self, ensemble: Ensemble, costs: Costs, rows: int) -> float:
        """About how many nanoseconds one block of rows would take."""


STRATEGIES: dict[str, Strategy] = {
    "gemm": gemm,
    "tree_traversal": traversal,
    "perfect_tree_traversal": perfect,
    "bitslice": bitslice,
}
#: With the one that cannot be asked for.
ALL = STRATEGIES | {"lookup": lookup}


@dataclass(frozen=True)
class Plan:
    """How to serve calls of about one size."""

    strategy: str
    block: int | None  # rows at a time, on a back end that works in blocks
    estimates: Mapping[str, float] = field(compare=False)  # nanoseconds, by strategy considered
    divisions: tuple[Division, ...] = ()  # where some trees are walked, though `strategy` is not

    @property
    def n_walked(self) -> int:
        """How many trees those are."""
        return sum(
            len(x.parts["tree_traversal"].trees)
            for x in self.divisions
            if "tree_traversal" in x.parts
        )


def table_bytes(strategy: str, ensembles: Sequence[Ensemble]) -> float:
    return sum(ALL[strategy].table_bytes(ensemble.trees) for ensemble in ensembles)


def candidates(requested: str, ensembles: Sequence[Ensemble]) -> list[str]:
    """The strategies to choose from. One that is forced, and does not fit, is refused."""
    check_choice(requested, "strategy", ["auto", *STRATEGIES])
    fitting = [name for name in STRATEGIES if table_bytes(name, ensembles) <= MAX_TABLE_BYTES]
    # Traversal's tables are no larger than the model, so it is never refused.
    fitting = list(dict.fromkeys([*fitting, "tree_traversal"]))
    if requested == "auto":
        return fitting + ["lookup"] * (bool(ensembles) and all(map(lookup.suits, ensembles)))
    if requested not in fitting:
        depth = max(ensemble.trees.depth for ensemble in ensembles)
        most = max(ensemble.trees.max_leaves for ensemble in ensembles)
        raise OptionError(
            f"Strategy {requested!r} would need {format_bytes(table_bytes(requested, ensembles))} "
            f"of tables for trees up to {depth:,} deep with up to {most:,} leaves, and the limit "
            f"is {format_bytes(MAX_TABLE_BYTES)}. Use strategy='tree_traversal', or leave "
            "strategy unset to have one chosen."
        )
    return [requested]


class Planner:
    """Chooses among some strategies, for one model."""

    def __init__(
        self, names: Sequence[str], ensembles: Sequence[Ensemble], score_bytes: int
    ) -> None:
        """`score_bytes` is the size of a row's scores, which a block holds for all its rows."""
        self.names, self.ensembles, self.score_bytes = names, ensembles, score_bytes
        self._divisions: tuple[Division, ...] | None = None

    def choose(self, costs: Costs, rows: int) -> Plan:
        """The fastest way for this many rows, in its best size of block."""
        best = {
            name: self._best([Division(x, {name: x}) for x in self.ensembles], costs, rows)
            for name in self.names
        }
        winner = min(best, key=best.__getitem__)
        estimates = {name: nanoseconds for name, (nanoseconds, _) in best.items()}
        if math.isfinite(costs.join + estimates.get("bitslice", math.inf)) and len(best) > 1:
            self._divisions = self._divisions or tuple(divide(x, costs) for x in self.ensembles)
            time, block = self._best(self._divisions, costs, rows)
            if time < WORTH * estimates[winner]:
                return Plan("bitslice", -block, estimates | {"bitslice": time}, self._divisions)
        return Plan(winner, -best[winner][1] if costs.blocks else None, estimates)

    def _best(self, divisions: Sequence[Division], costs: Costs, rows: int) -> tuple[float, int]:
        """The least time, and minus its block, so that of equal times the larger block wins."""
        parts = [pair for each in divisions for pair in each.parts.items()]
        joined = sum(len(x.place) * costs.join for x in divisions if x.place is not None)

        def time(block: int) -> float:
            each = sum(ALL[name].cost(part, costs, block) for name, part in parts)
            values = (block + 1) * sum(part.n_used_features for _, part in parts)
            each += values * costs.feature * (1 + costs.misses(values / 2))
            each += sum(leaves.cost(part.trees, costs, block, rows) for _, part in parts)
            scoring = max(self.score_bytes - 64, 0) * SCORE_BYTE
            spilled = max(block * self.score_bytes - costs.cache_bytes / 2, 0)
            each += block * (joined + scoring * (1 + costs.misses(spilled)))
            count = math.ceil(rows / block)
            return min(count * each, math.ceil(count / costs.threads) * each + costs.handoff)

        return min((time(block), -block) for block in costs.blocks or (rows,))
