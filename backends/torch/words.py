"""The graph for `torch.compile`, which holds masks in 32-bit words.

Its loops take as many items at a time as a vector has floats, however narrow the items are.
"""

from __future__ import annotations

import numpy as np
import torch

from ...ir.program import Dim, Program, Value
from .graph import OPS, Lowering, Tensor

SPELLED = 4  # the turns whose ways the first sum is over
TESTS = ("greater", "greater_equal", "equal")


class WordLowering(Lowering):
    """With W words, row r is in word r % W: in bit r // W // 4 of its byte r // W % 4."""

    def __init__(self, program: Program, adds_in_order: bool, rows: int) -> None:
        super().__init__(program, adds_in_order)
        self.masks, self.width = program.masks, -(-rows // 32)
        self.sizes = {Dim.ROWS: rows, Dim.PACKED: self.width}

    def emit(self, op: Value) -> Tensor:
        if op.name in ("take", "pick") and op.operands[1].name != "constant":
            return self._look_up(op, *op.operands)
        if op.dtype == bool and op.operands[0].dtype == np.uint8 and op.name in (*TESTS, "cast"):
            # With AVX2, the compiler's tests of bytes may overwrite the results beside theirs.
            wide = (self.read(x).to(torch.int32) for x in op.operands)
            return OPS.get(op.name, lambda x: x != 0)(*wide)
        if op.name == "transpose":
            return _stored(super().emit(op))
        if op not in self.masks or op.name in ("pack", "turns"):
            return super().emit(op)
        x, last = self.read(op.operands[0]), op.operands[-1]
        if op.name in ("take", "reshape"):
            x = x if op.name == "reshape" else x.index_select(0, self.read(last).flatten())
            return x.reshape([*op.shape[:-1], self.width])
        if last.name != "constant":
            return super().emit(op)
        name, byte = op.name, int(last.attrs["array"])
        if name.startswith("shift"):  # no bit may leave its byte
            x = OPS[name](x, byte)
            name, byte = "and", 255 >> byte if name == "shift_right" else 255 << byte & 255
        return OPS[name](x, np.full(4, byte, np.uint8).view(np.int32).item())

    def _look_up(self, op: Value, table: Value, index: Value) -> Tensor:
        """A clamped index spares the compiler's own checks, which take longer."""
        x = self.read(table).flatten() if op.name == "pick" else self.read(table)
        return self.look_up(x, self.read(index).clamp(0, x.size(0) - 1), op.shape)

    def _sum(self, op: Value, x: Value) -> Tensor:
        """Rows go word by word, so that the loop reads `unpack`'s words in vectors."""
        if (
            not self.masks
            or self.adds_in_order
            or self.sizes[Dim.ROWS] % 32
            or op.shape[-1] != self.program.inputs[0].shape[0]
            or op.dtype.kind != "f"
        ):
            return super()._sum(op, x)
        return self.read(x).reshape([*x.shape[:-1], 32, self.width]).sum(0).flatten(-2)

    def _turns(self, op: Value, tests: Value, places: Value) -> Tensor:
        """A level is two sums, which become loops. A place at a time takes a minute to compile."""
        made: list[Tensor] = []
        for level in np.split(places.attrs["array"], 2 ** np.arange(1, op.type.sized(0)[0]) - 1):
            x = self.read(tests).index_select(0, self.table(level.ravel()))
            for some in filter(None, (made[:SPELLED], made[SPELLED:])):
                ways = _stored(_ways(some)).unsqueeze(1)
                x = x.reshape([2 ** len(some), -1, *op.shape[1:-1], self.width]) & ways
                x = x.sum(0, dtype=torch.int32)
            made.append(x.reshape([1, *op.shape[1:-1], self.width]))
        return torch.cat(made[::-1])

    def _pack(self, op: Value, x: Value) -> Tensor:
        spare = 32 * self.width - self.sizes[Dim.ROWS]
        bits = torch.constant_pad_nd(self.read(x).to(torch.int32), [0, spare])
        bit, byte = np.divmod(np.arange(32, dtype=np.int32)[:, None], 4)
        bits = bits.reshape([*op.shape[:-1], 32, self.width])
        return torch.bitwise_left_shift(bits, self.table(8 * byte + bit)).sum(-2, dtype=torch.int32)

    def _unpack(self, op: Value, x: Value, like: Value) -> Tensor:
        shifts = self.table(np.arange(0, 32, 8, dtype=np.int32)[:, None])
        found = torch.bitwise_right_shift(self.read(x).movedim(0, -2).unsqueeze(-2), shifts)
        return found.flatten(-3).narrow(-1, 0, self.sizes[Dim.ROWS]).to(torch.uint8)


def _stored(x: Tensor) -> Tensor:
    """Have the compiler keep it in memory, in this order, and not work it out at each use."""
    x = x.contiguous()
    return x.as_strided(x.size(), x.stride())


def _ways(turns: list[Tensor]) -> Tensor:
    """For each way through these turns, from the left, the rows that take it."""
    ways = torch.cat([~turns[0], turns[0]])
    return (ways.unsqueeze(1) & _ways(turns[1:])).flatten(0, 1) if turns[1:] else ways
