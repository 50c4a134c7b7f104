"""Draws the loader's workloads, from the rates of one run."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

PANELS = {
    "cifar": "CIFAR-10: crop, flip, normalise",
    "jpeg": "JPEG folder: resized crop, flip, normalise",
    "h5-plain": "HDF5, uncompressed",
    "h5-gzip": "HDF5, gzip, four times the memory budget",
}
_OURS, _THEIRS, _LIMIT = "#d9480f", "#74808c", "#d3d8dd"


def draw(results: Mapping[str, Mapping[str, float]], machine: str, path: Path) -> None:
    figure = Figure(figsize=(11, 5.4), layout="constrained")
    figure.suptitle(f"Shuffled samples a second, on {machine}")
    for axes, (workload, title) in zip(figure.subplots(2, 2).flat, PANELS.items(), strict=True):
        rates = _shown(results.get(workload, {}))
        colours = [_OURS if x == "Stoker" else _LIMIT if "Limit" in x else _THEIRS for x in rates]
        bars = axes.barh(list(rates), list(rates.values()), color=colours)
        axes.bar_label(bars, [f"{float(f'{x:.3g}'):,.0f}" for x in rates.values()], padding=3)
        axes.set_title(title, loc="right", fontsize=11)
        axes.set_xticks([])
        axes.margins(x=0.3)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)


def _shown(rates: Mapping[str, float]) -> dict[str, float]:
    """Slowest first, with only the first of Stoker's variants."""
    ours = [rate for name, rate in rates.items() if name.startswith("Stoker")]
    shown = {name: rate for name, rate in rates.items() if not name.startswith("Stoker")}
    shown |= {"Stoker": ours[0]} if ours else {}
    return dict(sorted(shown.items(), key=lambda entry: entry[1]))
