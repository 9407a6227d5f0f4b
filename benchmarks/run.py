"""treefold against its peers, on the six workloads.

By default the other back ends run only on a model or two, at the largest row count. One that is
named with --contender runs on everything.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from . import chart, ours, peers, report, workloads
from .peers import PEERS
from .process import Failed
from .report import figure, megabytes, milliseconds, speedup
from .timing import Effort, Entrant, Runner, Timer, in_turns

OTHER_BACKENDS = {
    "torch": ("xgb_d8", "lgbm_31"),
    "torch.jit": ("xgb_d8",),
    "torch.compile": ("xgb_d8",),
    "tvm": ("xgb_d8",),
    "onnx": ("xgb_d8",),
}
OURS = {"treefold": ours.treefold(), "avx2": ours.treefold(avx2=True)}
OURS |= {backend: ours.treefold(backend) for backend in OTHER_BACKENDS}
CONTENDERS = PEERS | OURS

CHECKED_ROWS = 10_000
# Loose enough for a peer that adds in float32, in any order: it counts wrong leaves, not rounding.
TOLERANCE = 1e-4


@dataclass
class Result:
    """Of one contender on one workload."""

    times: dict[int, float] = field(default_factory=dict)  # seconds, by row count
    start: tuple[float, float] = (0.0, 0.0)  # seconds and bytes, up to the first prediction
    wrong: int = 0
    failure: str = ""


Results = dict[str, Result]  # by contender


def race(workload: str, entries: dict[str, list[int]], effort: Effort) -> Results:
    """Time each contender at its row counts."""
    results: Results = {}
    timers: dict[tuple[str, int], Timer] = {}
    with Entrant() as oracle:
        enter(oracle, "source", workload)
        expected = oracle.call(Runner.outputs, CHECKED_ROWS)
    with ExitStack() as stack:
        for name, counts in entries.items():
            print(f"{workload}: starting {name}", file=sys.stderr)
            process = stack.enter_context(
                Entrant(peers.PYTHON if name in PEERS else sys.executable)
            )
            try:
                start = enter(process, name, workload)
                actual = process.call(Runner.outputs, CHECKED_ROWS)
            except Failed as failure:
                results[name] = Result(failure=str(failure))
                continue
            right = np.isclose(actual, expected, TOLERANCE, TOLERANCE).all(axis=1)
            results[name] = Result(start=start, wrong=int(np.sum(~right)))
            timers |= {(name, n): process.timer(n) for n in counts}
        by_rows = dict(sorted(timers.items(), key=lambda timer: timer[0][1]))
        for (name, count), seconds in in_turns(by_rows, effort).items():
            results[name].times[count] = seconds
    return results


def enter(process: Entrant, name: str, workload: str) -> tuple[float, float]:
    """Make a contender ready in its process. Gives the seconds and bytes that it needs for that."""
    first = peers.prepare(name, workload) if name in PEERS else (0.0, 0.0)
    if isinstance(first, str):
        raise Failed(first)
    start = process.start(CONTENDERS[name], partial(workloads.load, workload), CHECKED_ROWS)
    return first if name in peers.COMPILERS else start


def default_entries(workload: str, counts: list[int]) -> dict[str, list[int]]:
    names = [*PEERS, "treefold", *["avx2"] * (report.vectors() == "AVX-512")]
    others = [name for name, chosen in OTHER_BACKENDS.items() if workload in chosen]
    return dict.fromkeys(names, counts) | dict.fromkeys(others, counts[-1:])


def label(name: str) -> str:
    return name if name in (*PEERS, "treefold") else f"treefold, {name.replace('avx2', 'AVX2')}"


def fastest(results: Results, among: Iterable[str], count: int) -> str | None:
    timed = [name for name in among if name in results and count in results[name].times]
    return min(timed, key=lambda name: results[name].times[count], default=None)


@dataclass(frozen=True)
class Tables:
    """Each has a column for a workload, and a line for a contender."""

    results: dict[str, Results]
    counts: Sequence[int]

    def times(self) -> str:
        def cell(results: Results, name: str) -> str:
            times = results[name].times
            return " / ".join(milliseconds(times[n]) if n in times else "-" for n in self.counts)

        return self._table(f"Milliseconds for {self._rows()}.", self._lines(CONTENDERS, cell))

    def speedups(self, rival: str, among: Sequence[str], names: Iterable[str] = OURS) -> str:
        def ratio(results: Results, name: str, count: int) -> str:
            best, times = fastest(results, among, count), results[name].times
            if best is None or count not in times:
                return "-"
            return speedup(results[best].times[count] / times[count])

        def cell(results: Results, name: str) -> str:
            return " / ".join(ratio(results, name, count) for count in self.counts)

        def rivals(results: Results) -> str:
            return " / ".join(fastest(results, among, count) or "-" for count in self.counts)

        lines = self._lines(names, cell)
        if len(among) > 1:
            lines.append([rival, *map(rivals, self.results.values())])
        return self._table(f"Times faster than {rival} at {self._rows()}. Losses are bold.", lines)

    def starts(self) -> str:
        def cell(results: Results, name: str) -> str:
            seconds, memory = results[name].start
            return f"{figure(seconds)} {'CPU-' * (name in peers.COMPILERS)}s, {megabytes(memory)}"

        caption = (
            f"Time and peak memory added, to convert and score the first {CHECKED_ROWS:,} rows. "
            "CPU-s is CPU time, from when the cached code was built: it counts the C compiler, "
            "and the memory does not."
        )
        return self._table(caption, self._lines(CONTENDERS, cell))

    def wrong_rows(self) -> str:
        caption = (
            f"Rows, of {CHECKED_ROWS:,}, that differ from the source's by more than "
            f"{TOLERANCE:g} of (1 + its value)."
        )
        lines = self._lines(CONTENDERS, lambda results, name: f"{results[name].wrong:,}")
        return self._table(caption, lines)

    def failures(self) -> str:
        cases: dict[tuple[str, str], list[str]] = {}
        for workload, results in self.results.items():
            for name, result in results.items():
                if result.failure:
                    cases.setdefault((label(name), result.failure), []).append(f"`{workload}`")
        lines = [[name, ", ".join(where), why] for (name, why), where in sorted(cases.items())]
        return report.table("What did not run.", ["Contender", "Workloads", "Reason"], lines)

    def _lines(self, names: Iterable[str], cell: Callable[[Results, str], str]) -> list[list[str]]:
        def show(results: Results, name: str) -> str:
            if name not in results:
                return ""
            return "did not run" if results[name].failure else cell(results, name)

        columns = self.results.values()
        entered = [name for name in names if any(name in results for results in columns)]
        return [[label(name), *(show(results, name) for results in columns)] for name in entered]

    def _table(self, caption: str, lines: list[list[str]]) -> str:
        return report.table(caption, ["", *(f"`{name}`" for name in self.results)], lines)

    def _rows(self) -> str:
        return " / ".join(f"{count:,}" for count in self.counts) + " rows"


def setting() -> str:
    own = ["treefold", "numpy", "llvmlite", "torch", "apache-tvm", "onnxruntime"]
    theirs = ["xgboost", "xgboost-cpu", "lightgbm", "catboost", "scikit-learn"]
    theirs += ["scikit-learn-intelex", "lleaves", "tl2cgen", "onnxruntime", "hummingbird-ml"]
    theirs += ["nvforest-cu13", "pylignum"]
    folders = [*peers.ENVIRONMENT.glob("lib/*/site-packages"), peers.APART]
    return (
        f"On {report.processor()}, with Python {sys.version.split()[0]}.\n"
        f"Ours: {report.versions(own, sys.path)}.\nPeers: {report.versions(theirs, folders)}."
    )


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--workload", nargs="+", choices=workloads.FITS, default=workloads.FITS)
    parser.add_argument("--contender", nargs="+", choices=CONTENDERS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 100, 10_000])
    args = parser.parse_args()
    counts = sorted(set(args.rows))
    if counts[0] < 1 or counts[-1] > workloads.HELD_OUT:
        parser.error(f"--rows must be from 1 to {workloads.HELD_OUT}")
    if not peers.PYTHON.exists():
        parser.error(f"the peers are not installed in {peers.ENVIRONMENT}; `make bench` does that")

    named = dict.fromkeys(args.contender or (), counts)
    results = {
        workload: race(workload, named or default_entries(workload, counts), args.effort)
        for workload in args.workload
    }
    tables = Tables(results, counts)
    headline = tables.speedups("the fastest peer", list(PEERS), ["treefold", "avx2"])
    for name, text in {
        "setting": setting(),
        "times": tables.times(),
        "against-fastest": headline,
        "against-source": tables.speedups("the source library", ["source"]),
        "against-hummingbird": tables.speedups("Hummingbird's TorchScript", ["Hummingbird"]),
        "conversion": tables.starts(),
        "wrong-rows": tables.wrong_rows(),
        "failures": tables.failures(),
    }.items():
        report.publish(name, text, args.write)
    if args.write:
        times = {
            (workload, name, count): seconds
            for workload, column in results.items()
            for name, result in column.items()
            for count, seconds in result.times.items()
        }
        chart.draw(times, report.PAGE.with_name("speed.svg"))


if __name__ == "__main__":
    main()
