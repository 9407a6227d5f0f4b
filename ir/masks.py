"""Logic on masks, which have a bit per row: in a program's values or a kernel's registers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

Mask = Any  # whatever has Python's bit operators

SPELLED = 3  # the first turns, for which each way has a mask: a test then costs an AND and an OR
#: The rounds of an 8 x 8 transposition of bits: how far each moves them, and which it moves to.
SWAPS = ((4, 0x0F), (2, 0x33), (1, 0x55))


def turns(
    depth: int, test: Callable[[int], Mask], merge: Callable[[Mask, Mask], Mask] = operator.or_
) -> list[Mask]:
    """In a perfect tree, the rows that go right at each level. `test` counts places level by level.

    A level's turn is the test of the split that the earlier turns lead to. That is one choice for
    each place, and no place's mask is kept. `merge` joins masks that have no row in common.
    """

    def chosen(first: int, step: int, later: list[Mask]) -> Mask:
        if not later:
            return functools.reduce(merge, (test(first + i * step) & x for i, x in enumerate(ways)))
        half = 1 << (len(later) - 1)
        left, right = chosen(first, step, later[1:]), chosen(first + half, step, later[1:])
        return left ^ ((left ^ right) & later[0])

    made = [test(0)]
    ways = [~made[0], made[0]]
    for level in range(1, depth):
        if 1 < level <= SPELLED:
            rights = [way & made[-1] for way in ways]
            ways = [
                x for way, right in zip(ways, rights, strict=True) for x in (way ^ right, right)
            ]
        made.append(chosen((1 << level) - 1, (1 << level) // len(ways), made[SPELLED:]))
    return made


def in_each_byte(byte: int) -> int:
    """A signed 64-bit word that holds it eight times."""
    return int.from_bytes(bytes([byte]) * 8, "little", signed=True)


def kept_by(shift: str, count: int) -> int:
    """The bits of a byte that `shift_left` or `shift_right` fills from that same byte."""
    return 255 >> count if shift == "shift_right" else 255 << count & 255


def swapped(low: Mask, high: Mask, shift: int, keep: int) -> tuple[Mask, Mask]:
    """The bits of `high` that `keep` marks change places with those of `low` just above them."""
    change = ((low >> shift) ^ high) & keep
    return low ^ (change << shift), high ^ change
