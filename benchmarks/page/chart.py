"""Draws the headline workloads, each beside the other loaders."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.page.run import Race, rounded

_OURS, _THEIRS, _LIMIT = "#d9480f", "#74808c", "#d3d8dd"


def draw(panels: Mapping[str, Race], machine: str, path: Path) -> None:
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    figure.suptitle(f"Shuffled samples a second, on {machine}")
    for axes, (title, race) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
        rates = {"Stoker": race.ours} | race.others
        if race.limits:
            rates["The limit"] = min(race.limits.values())
        names = sorted(rates, key=rates.__getitem__)
        colours = [{"Stoker": _OURS, "The limit": _LIMIT}.get(name, _THEIRS) for name in names]
        bars = axes.barh(names, [rates[name] for name in names], color=colours)
        axes.bar_label(bars, [rounded(rates[name]) for name in names], padding=3)
        axes.set_title(title, loc="right", fontsize=11, fontweight="bold")
        axes.set(xticks=[], ylim=(len(names) - max(len(names), 4) - 0.6, len(names) - 0.4))
        axes.margins(x=0.4)
        axes.spines[["top", "right", "bottom", "left"]].set_visible(False)
        axes.tick_params(left=False)
    figure.savefig(path, dpi=100)
