"""The chart in docs/speed.svg."""

from collections.abc import Mapping
from pathlib import Path

from .report import processor

#: contender: (marker, colour). The colours can be told apart with any colour vision.
STYLES = {
    "treefold": ("o", "#D55E00"),
    "source": ("s", "#000000"),
    "oneDAL": ("^", "#0072B2"),
    "lignum": ("*", "#332288"),
    "lleaves": ("v", "#009E73"),
    "TL2cgen": ("D", "#CC79A7"),
    "ONNX Runtime": ("X", "#56B4E9"),
    "nvForest": ("<", "#E69F00"),
    "Hummingbird": ("P", "#999999"),
}


def draw(times: Mapping[tuple[str, str, int], float], path: Path) -> None:
    """A panel for each row count, from seconds by (workload, contender, rows)."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    workloads = list(dict.fromkeys(workload for workload, _, _ in times))
    counts = sorted({count for _, _, count in times})
    figure = Figure(figsize=(11.5, 4.4), layout="constrained")
    panels = figure.subplots(1, len(counts), sharey=True, squeeze=False)[0]
    for panel, count in zip(panels, counts, strict=True):
        for name, (marker, colour) in STYLES.items():
            values = [1000 * times.get((each, name, count), float("nan")) for each in workloads]
            look = {"ms": 10, "zorder": 3} if name == "treefold" else {"ms": 7, "mfc": "none"}
            panel.plot(values, workloads, marker, color=colour, label=name, **look)
        panel.set(title=f"{count:,} row{'s' * (count > 1)}", xscale="log")
        panel.set_ylim(len(workloads) - 0.5, -0.5)
        panel.xaxis.set_major_formatter("{x:,g}")
        panel.tick_params(which="minor", labelbottom=False)
        panel.grid(color="#E5E5E5")
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"Milliseconds a call (left is faster), on {processor()}", size="medium")
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=9, frameon=False)
    with rc_context({"svg.hashsalt": "treefold"}):  # so that the same figures give the same file
        figure.savefig(path, metadata={"Date": None})
