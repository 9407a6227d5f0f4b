"""The numpy back end: the definition of each primitive op."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..ir.costs import Costs
from ..ir.errors import ModelError
from ..ir.program import Array, Program, Value
from . import driver
from .base import Backend, Executable


def _sum(x: Array) -> Array:
    """In order. numpy adds whole rows one by one, but a lone column pairwise."""
    if x.size == len(x):
        return np.asarray(x.cumsum(axis=0, dtype=x.dtype)[-1])
    return np.asarray(np.ascontiguousarray(x).sum(axis=0, dtype=x.dtype))


OPS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "quotient": np.floor_divide,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "merge": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "equal": np.equal,
    "isnan": np.isnan,
    "where": np.where,
    "cast": lambda x, dtype: x.astype(dtype),
    "transpose": lambda x: np.ascontiguousarray(x.T),
    "reshape": lambda x, leading: x.reshape(*leading, x.shape[-1]),
    "concat": lambda *parts: np.concatenate(parts),
    "take": lambda table, index: table.take(index, axis=0),
    "pick": lambda table, index: table.take(index),
    "row_numbers": lambda like: np.arange(like.shape[-1], dtype=np.int32),
    # `np.matmul` would start the threads of BLAS, which `n_threads` could not limit.
    "matmul": lambda a, b: np.einsum("sik,skj->sij", a, b),
    "sum": _sum,
    "max": lambda x: x.max(axis=0),
    "parity": lambda x: np.bitwise_xor.reduce(x, axis=0),
    "pack": lambda x: np.packbits(x, axis=-1, bitorder="little"),
    "unpack": lambda x, like: np.stack(x, -1).reshape(*x.shape[1:-1], -1)[..., : like.shape[-1]],
}


def evaluate(op: Value, *operands: Array) -> Array:
    """Compute one op. As everywhere, floats overflow to infinity and integers wrap, silently."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(OPS[op.name](*operands, **op.attrs))
    except IndexError as error:  # loading cannot check an index that depends on the rows
        raise ModelError(f"The model is damaged ({error}). Convert its source again.") from None


def interpreter(program: Program) -> Callable[..., list[Array]]:
    """The program as a function from its inputs to its outputs."""
    constants = {value: value.attrs["array"] for value in program.constants}
    steps = program.last_uses()

    def run(*inputs: Array) -> list[Array]:
        known = constants | dict(zip(program.inputs, inputs, strict=True))
        for op, finished in steps.items():
            known[op] = evaluate(op, *(known[x] for x in op.operands))
            for value in finished:
                del known[value]
        return [known[value] for value in program.outputs.values()]

    return run


class NumpyBackend(Backend):
    name = "numpy"
    costs = Costs(
        step=4.5,
        perfect_step=3.5,
        product=0.15,
        split=0.1,
        padded_split=0.035,
        category_set=4,
        tree=5,
        op=3000,
    )

    def __init__(self, device: str, n_threads: int | None) -> None:
        super().__init__(device, n_threads)
        self.refuse_other_devices()

    def compile(self, program: Program, chunk_rows: int) -> Executable:
        return driver.chunked(interpreter(program), program, chunk_rows)
