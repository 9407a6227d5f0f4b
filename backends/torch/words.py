"""The graph for `torch.compile`. Its loops take an item at a time, so masks are in 64-bit words."""

from __future__ import annotations

import numpy as np
import torch

from ...ir.masks import in_each_byte, kept_by
from ...ir.program import Dim, Program, Value
from .graph import OPS, Lowering, Tensor

TURNS_PER_SUM = 4


class WordLowering(Lowering):
    """With W words, row r is in word r % W: in bit r // W // 8 of its byte r // W % 8."""

    def __init__(self, program: Program, adds_in_order: bool, rows: int) -> None:
        super().__init__(program, adds_in_order)
        self.masks, self.rows, self.width = program.masks, rows, -(-rows // 64)
        self.sizes = {Dim.ROWS: rows, Dim.PACKED: self.width}

    def emit(self, op: Value) -> Tensor:
        if op.name in ("take", "pick") and op.operands[1].name != "constant":
            return self._look_up(op, *op.operands)
        if op.name == "transpose":
            return _stored(super().emit(op))
        if op not in self.masks or op.name in ("pack", "turns"):
            return super().emit(op)
        x, last = self.read(op.operands[0]), op.operands[-1]
        if op.name == "take":
            x = _stored(x).index_select(0, self.read(last).flatten())
        if op.name in ("take", "reshape"):
            return x.reshape([*op.shape[:-1], self.width])
        if last.name != "constant":
            return super().emit(op)
        name, byte = op.name, int(last.attrs["array"])
        if name.startswith("shift"):  # no bit may leave its byte
            x = OPS[name](x, byte)
            name, byte = "and", kept_by(name, byte)
        return OPS[name](x, in_each_byte(byte))

    def _look_up(self, op: Value, table: Value, index: Value) -> Tensor:
        """Clamping is quicker than the compiler's checks. Constant indices were checked before."""
        x = self.read(table).flatten() if op.name == "pick" else self.read(table)
        return self.look_up(x, self.read(index).clamp(0, x.size(0) - 1), op.shape)

    def _sum(self, op: Value, x: Value) -> Tensor:
        """Rows go word by word, so that the loop need not divide to read `unpack`'s words."""
        in_words = self.masks and op.type.sized(self.rows)[-1] == 64 * self.width
        if not in_words or self.adds_in_order or op.dtype.kind != "f":
            return super()._sum(op, x)
        return self.read(x).reshape([*x.shape[:-1], 64, self.width]).sum(0).flatten(-2)

    def _turns(self, op: Value, tests: Value, places: Value) -> Tensor:
        """A level is two sums, which become loops. A place at a time takes a minute to compile."""
        shape, table = [*op.shape[1:-1], self.width], _stored(self.read(tests))
        made: list[Tensor] = []
        ways: list[Tensor] = []  # for each few turns, the rows that take each way through them
        for level in np.split(places.attrs["array"], 2 ** np.arange(1, op.type.sized(0)[0]) - 1):
            x = table.index_select(0, self.table(level.ravel()))
            for some in ways:
                x = (x.reshape([some.size(0), -1, *shape]) & some.unsqueeze(1)).sum(0)
            made.append(turn := _stored(x.reshape([1, *shape])))
            both = torch.cat([~turn, turn])
            if len(made) % TURNS_PER_SUM != 1:
                both = (ways.pop().unsqueeze(1) & both).flatten(0, 1)
            ways.append(_stored(both))
        return torch.cat(made[::-1])

    def _pack(self, op: Value, x: Value) -> Tensor:
        bits = torch.constant_pad_nd(self.read(x).to(torch.int64), [0, 64 * self.width - self.rows])
        bit, byte = np.divmod(np.arange(64, dtype=np.int64)[:, None], 8)
        bits = bits.reshape([*op.shape[:-1], 64, self.width])
        return (bits * self.table(1 << 8 * byte + bit)).sum(-2)

    def _unpack(self, op: Value, x: Value, like: Value) -> Tensor:
        shifts = self.table(np.arange(0, 64, 8, dtype=np.int64)[:, None])
        found = torch.bitwise_right_shift(self.read(x).movedim(0, -2).unsqueeze(-2), shifts)
        return found.flatten(-3).narrow(-1, 0, self.rows).to(torch.uint8)


def _stored(x: Tensor) -> Tensor:
    """Have the compiler keep it in memory, in this order, and not work it out at each use."""
    x = x.contiguous()
    return x.as_strided(x.size(), x.stride())
