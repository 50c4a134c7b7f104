"""`stoker stream`: print the features of a file or table as its windows come, and draw them."""

import collections
import contextlib
import inspect
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stoker.errors import ConfigError, DataError
from stoker.sources.text import printable

if TYPE_CHECKING:
    from stoker.streams import Feed, Stage

_STAGES = {
    "zscore": "ZScore",
    "minmax": "MinMax",
    "diff": "Diff",
    "logreturn": "LogReturn",
    "ema": "EMA",
    "mean": "RollingMean",
    "std": "RollingStd",
    "min": "RollingMin",
    "max": "RollingMax",
    "calendar": "Calendar",
}
_STAGE_FORMS = (
    "zscore, minmax, diff, diff:LAG, logreturn, logreturn:LAG, ema:SPAN, mean:SIZE, std:SIZE, "
    "min:SIZE, max:SIZE, calendar, calendar:hour,month or none"
)
_COLUMN_WIDTH = 12
_PLOTTED_WINDOWS = 20_000


def _reading(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Reading", show_default=False)


def stream(
    source: Annotated[
        str, typer.Argument(metavar="PATH_OR_URL", help="CSV, Parquet, SQLite or a database URL.")
    ],
    depth: Annotated[int, typer.Option(help="Rows in a window.")] = 96,
    stage: Annotated[
        list[str] | None,
        typer.Option(help=f"Repeat to chain: {_STAGE_FORMS}.", show_default="zscore"),
    ] = None,
    block: Annotated[int, typer.Option(help="Rows from one window to the next.")] = 1,
    follow: Annotated[bool, typer.Option("--follow", help="Wait for rows until Ctrl-C.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many windows.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw raw and processed fields here.")] = None,
    device: Annotated[str, typer.Option(help="cpu, opencl:N or cuda:N.")] = "cpu",
    max_gap: Annotated[str | None, typer.Option(help="Refill after a longer step, as 2h.")] = None,
    table: Annotated[str | None, _reading("The database's table or view.")] = None,
    schema: Annotated[str | None, _reading("The table's schema.")] = None,
    time: Annotated[list[str] | None, _reading("The time column; twice for date and time.")] = None,
    fields: Annotated[list[str] | None, _reading("A value column; repeat it.", "--field")] = None,
    tz: Annotated[str, _reading("The zone of times without one, and of calendar.")] = "UTC",
    unit: Annotated[str | None, _reading("Of times that are numbers: s, ms, us or ns.")] = None,
    dayfirst: Annotated[
        bool | None, _reading("How to read 01/02/2024.", "--dayfirst/--monthfirst")
    ] = None,
    time_format: Annotated[str | None, _reading("As for strptime.")] = None,
    missing: Annotated[list[str] | None, _reading("A value that stands for missing.")] = None,
    separator: Annotated[str | None, _reading("Between the cells of a line.")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark.")] = None,
    encoding: Annotated[str | None, _reading("If it is not UTF-8.")] = None,
    duplicates: Annotated[str | None, _reading("Equal times: keep, first, last or error.")] = None,
    lateness: Annotated[str | None, _reading("How late a row may come, as 5s.")] = None,
) -> None:
    """Print the newest features of each window over a time series."""
    from stoker import streams
    from stoker.cli.stream_plot import RawValues, check_target, draw
    from stoker.streams.clock import format_time

    if plot:
        check_target(plot)
    stages = [_parse_stage(text, tz) for text in stage or ["zscore"] if text != "none"]
    feed = _open_feed(
        source,
        table=table,
        schema=schema,
        time=time,
        fields=fields,
        follow=follow,
        tz=tz,
        unit=unit,
        dayfirst=dayfirst,
        time_format=time_format,
        missing=missing,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        duplicates=duplicates,
        lateness=lateness,
    )
    raw, count = RawValues(), 0
    drawn: collections.deque[tuple[int, Any, Any]] = collections.deque(maxlen=_PLOTTED_WINDOWS)
    options: dict[str, Any] = {"block": block, "device": device, "max_gap": max_gap}
    with (
        streams.Preprocessor(feed, depth, [raw, *stages] if plot else stages, **options) as live,
        contextlib.suppress(KeyboardInterrupt),
    ):
        _print_row("time", map(printable, live.fields), live.fields)
        for window in itertools.islice(live, limit):
            values = window.values.get() if hasattr(window.values, "get") else window.values
            newest = values[:, -1].copy()
            count += 1
            if plot:
                drawn.append((window.time, raw.newest[0], newest))
            _print_row(format_time(window.time), (f"{x:.6g}" for x in newest), live.fields)

    seen = ", ".join(f"{number} {name}" for name, number in vars(feed.counts).items() if number)
    typer.echo(f"{count} windows; read {seen or '0 rows'}", err=True)
    if not count and (plot or not follow):
        raise DataError(f"no window: one needs {depth + live.history} rows in a run; see --depth")
    if plot:
        draw(plot, drawn, feed.fields, live.fields)


def _open_feed(source: str, **options: Any) -> "Feed":
    from stoker import streams

    given = {name: value for name, value in options.items() if value is not None}
    is_database = "table" in given or "://" in source
    if is_database and "table" not in given:
        raise ConfigError("a database needs --table")
    reader: Any = streams.sql if is_database else streams.read
    if unknown := given.keys() - inspect.signature(reader).parameters.keys():
        option = min(unknown).replace("_", "-")
        raise ConfigError(f"--{option} is not for a {'database' if is_database else 'file'}")
    feed: Feed = reader(source, **given)
    return feed


def _parse_stage(text: str, tz: str) -> "Stage":
    from stoker import streams

    name, _, argument = text.lower().partition(":")
    if name == "calendar":
        return streams.Calendar(*([argument.split(",")] if argument else []), tz=tz)
    if name in _STAGES and (not argument or argument.isdecimal()):
        with contextlib.suppress(TypeError):  # It needs a number, or takes none.
            stage: Stage = getattr(streams, _STAGES[name])(*([int(argument)] if argument else []))
            return stage
    raise ConfigError(f"--stage must be {_STAGE_FORMS}, not {text!r}")


def _print_row(time: str, cells: Iterable[str], fields: Sequence[str]) -> None:
    pairs = zip(cells, fields, strict=True)
    row = " ".join(cell.rjust(max(len(field), _COLUMN_WIDTH)) for cell, field in pairs)
    print(f"{time:<20} {row}", flush=True)
