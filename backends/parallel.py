"""Threads for back ends whose runtimes release the GIL: each takes a share of the chunks.

The runtimes' own pools pin threads to cores, spin when idle and do not survive a fork. These
threads last for one call.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..ir.program import Array
from . import cores
from .base import Executable


def spread(
    run: Executable, rows: int, n_threads: int | None, any_count: bool = False
) -> Executable:
    """Wrap a function that works `rows` rows at a time, and that threads may share.

    With `any_count`, fewer rows take less time, so shares need not be whole chunks.
    """
    threads = n_threads or cores.available()

    def run_all(*inputs: Array) -> list[Array]:
        count = len(inputs[0])
        share = (
            max(-(-count // threads), rows) if any_count else -(-count // (rows * threads)) * rows
        )
        if count <= share:
            return list(run(*inputs))
        first, *others = ([x[at : at + share] for x in inputs] for at in range(0, count, share))
        with ThreadPoolExecutor(len(others)) as pool:
            try:
                pending = [pool.submit(run, *each) for each in others]
            except RuntimeError:  # no thread can start: there is a limit, or Python is exiting
                pool.shutdown(cancel_futures=True)
                return list(run(*inputs))
            parts = [run(*first), *(each.result() for each in pending)]
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]

    return run_all
