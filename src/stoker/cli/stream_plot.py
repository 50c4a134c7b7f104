"""The picture of `stoker stream --plot`: raw fields beside processed ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import ConfigError, StokerError, import_extra
from stoker.fields import Array

_MOST_FIELDS = 16


def check_target(path: Path) -> None:
    """Fail before the stream is read, which may take hours."""
    formats = _new_figure().canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ConfigError(f"--plot needs a name that ends in .png, .svg or .pdf, not {path}")
    if not path.parent.is_dir():
        raise ConfigError(f"--plot: the folder {path.parent} does not exist")


def draw(
    path: Path,
    rows: Sequence[tuple[int, Array, Array]],
    raw_fields: Sequence[str],
    processed_fields: Sequence[str],
    heading: str | None,
) -> None:
    """Each of `rows` is a window's time, and its newest raw and processed values."""
    times, raw, processed = (np.array(part) for part in zip(*rows, strict=True))
    height = min(max(len(raw_fields), len(processed_fields)), _MOST_FIELDS)
    figure = _new_figure(figsize=(13, 1 + 1.2 * height), layout="constrained")
    if heading:
        figure.suptitle(heading, parse_math=False)
    sides = [("Raw", raw_fields, raw, "C0"), ("Processed", processed_fields, processed, "C1")]
    for side, (title, names, values, colour) in zip(figure.subfigures(1, 2), sides, strict=True):
        shown = names[:_MOST_FIELDS]
        side.suptitle(title if shown == names else f"{title}: {len(shown)} of {len(names)} fields")
        panels = side.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        for panel, name, series in zip(panels, shown, values.T, strict=False):
            marker = "." if len(times) < 100 else ""
            panel.plot(times.view("M8[ns]"), series, marker=marker, color=colour, linewidth=0.7)
            panel.set_title(name, loc="left", fontsize="small", pad=2, parse_math=False)
        axis = panels[-1].xaxis
        dates = import_extra("matplotlib.dates", "plot")
        axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator()))
        axis.set_label_text("UTC")
    try:
        figure.savefig(path)
    except OSError as error:
        raise StokerError(f"{path} cannot be written: {error.strerror}") from None


def _new_figure(**options: Any) -> Any:
    return import_extra("matplotlib.figure", "plot").Figure(**options)
