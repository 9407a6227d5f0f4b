"""The driver: it runs a program on any number of rows, a cache-sized chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..ir.program import Array, Program

MAX_ROWS = 4096


def fitting_rows(program: Program, budget: int, most: int = MAX_ROWS) -> int:
    """The most rows, as a power of two, whose values alive at once fit in `budget` bytes."""
    live = peak = 0
    for op, finished in program.last_uses().items():
        live += op.type.nbytes(MAX_ROWS)
        peak = max(peak, live)
        live -= sum(value.type.nbytes(MAX_ROWS) for value in finished)
    rows = min(max(MAX_ROWS * budget // max(peak, 1), 16), most)
    return 1 << (rows.bit_length() - 1)


def even_share(count: int, most: int) -> int:
    """The rows in each of the fewest chunks that hold `count`, all about alike."""
    return -(-count // -(-count // most)) if count else 1


def keep_freed_memory() -> None:
    """Spare each chunk the page faults of getting back the memory that the last one freed.

    glibc returns free memory to the system once there is twice as much as the largest block that
    has been freed so far, up to 32 MB. So free such a block. Its pages are never touched.
    """
    np.empty(31 * 2**20, np.uint8)


def empty_outputs(program: Program, rows: int) -> list[Array]:
    return [np.empty((rows, *x.type.sized(0)[1:]), x.dtype) for x in program.outputs.values()]


def chunked(
    run: Callable[..., Sequence[Array]], program: Program, rows: int, *, pad: bool = False
) -> Callable[..., list[Array]]:
    """Wrap a function of up to `rows` rows. It gets just that many if it or the program must."""
    pad = pad or program.rows is not None
    keep_freed_memory()

    def run_all(*inputs: Array) -> list[Array]:
        count = len(inputs[0])
        outputs = empty_outputs(program, count)
        for start in range(0, count, rows):
            size = min(rows, count - start)
            chunk = [x[start : start + size] for x in inputs]
            if pad and size < rows:
                chunk = [np.pad(x, [(0, rows - size), (0, 0)], "edge") for x in chunk]
            for output, result in zip(outputs, run(*chunk), strict=True):
                output[start : start + size] = result[:size]
        return outputs

    return run_all
