"""Where the llvm back end's time goes, in cycles per row and tree on one thread."""

import ctypes
from collections.abc import Callable
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np

import treefold
from treefold.backends import llvm
from treefold.backends.codegen import target
from treefold.backends.codegen.builder import INDEX, Code, Reg, llvm_type
from treefold.backends.llvm import bitslice
from treefold.backends.llvm.jit import MachineCode

from . import ours, report, workloads
from .peers import scoring_method

ROWS = 10_000
PARTS = ("bin", "tests", "trees", "sum_leaves")


def ticks(code: Code) -> Reg:
    return Reg(code, code.call("llvm.readcyclecounter", llvm_type(INDEX)), INDEX)


def timed(emit: Callable[..., Any], total: np.ndarray) -> Callable[..., Any]:
    """The same emitter, with code around it that adds the ticks that it took to `total`."""

    def emit_timed(owner: Any, *arguments: Any) -> Any:
        before, result = ticks(owner.code), emit(owner, *arguments)
        place = owner.memory.table(total)
        place.store(place.load() + ticks(owner.code) - before)
        return result

    return emit_timed


def clocks() -> tuple[float, float]:
    """The core's cycles per second, and per tick. A chain of products takes 3 cycles a link."""
    code, links = Code("chain", llvm_type(INDEX), []), 50_000_000
    before = ticks(code)
    x = code.variable(before | 1)
    for _ in code.range(links):
        x.now *= x.now
    code.llvm.ret((ticks(code) - before + x.now.equals(0).astype(INDEX)).value)
    machine, began = MachineCode([str(code.module)], ["chain"], target.host()), perf_counter()
    spent = ctypes.CFUNCTYPE(ctypes.c_int64)(machine.addresses["chain"])()
    return 3 * links / (perf_counter() - began), 3 * links / spent


def profile(name: str) -> list[str]:
    workload, totals = workloads.load(name), {part: np.zeros(1, np.int64) for part in PARTS}
    kernels = {op: timed(llvm.KERNELS[op], totals[op]) for op in ("bin", "sum_leaves")}
    kernels["walk"], sliced = timed(llvm.KERNELS["walk"], totals["trees"]), bitslice.Kernel
    with (
        patch.dict(llvm.KERNELS, kernels),
        patch.object(sliced, "make_tests", timed(sliced.make_tests, totals["tests"])),
        patch.object(sliced, "find_leaves", timed(sliced.find_leaves, totals["trees"])),
    ):
        model, runs = treefold.convert(workload.model, n_threads=1, verify=False), []
        for start in np.arange(40) % 10 * ROWS:
            for total in totals.values():
                total[0] = 0
            began = perf_counter()
            scoring_method(model)(workload.rows[start : start + ROWS])
            runs.append([perf_counter() - began, *(total[0] for total in totals.values())])
    (seconds, *parts), (per_second, per_tick) = np.median(runs, axis=0), clocks()
    pairs = ROWS * model.apply(workload.rows[:1]).shape[1]
    cycles, whole = np.array(parts) * per_tick / pairs, seconds * per_second / pairs
    cells = [f"{x:.2f}" for x in (*cycles, max(whole - cycles.sum(), 0), whole)]
    return [f"`{name}`", model.strategy, *cells, report.milliseconds(seconds)]


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--workload", nargs="+", choices=workloads.FITS, default=workloads.FITS)
    args = parser.parse_args()
    header = ["", "Strategy", "Binning", "Tests", "Trees", "Leaf sums", "The rest", "All", "ms"]
    caption = f"On {report.processor()}, at {clocks()[0] / 1e9:.1f} GHz."
    lines = [profile(name) for name in args.workload]
    if report.vectors() == "AVX-512":
        ours.hold_to_avx2()
        lines += [[f"{name}, AVX2", *cells] for name, *cells in map(profile, args.workload)]
    report.publish("profile", report.table(caption, header, lines), args.write)


if __name__ == "__main__":
    main()
