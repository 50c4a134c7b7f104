"""`stoker stream`: print the features of a file or table as its windows come, and draw them."""

import collections
import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stoker.errors import ConfigError, DataError
from stoker.sources.text import printable
from stoker.units import parse_count

if TYPE_CHECKING:
    from stoker.streams import Feed, Stage
    from stoker.streams.recipe import Recipe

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
    "min:SIZE, max:SIZE, calendar, calendar:hour,month, fill, fill:LIMIT, fill:zero, standardize, "
    "standardize:UNTIL or none"
)
_COLUMN_WIDTH = 12
_PLOTTED_WINDOWS = 20_000


def _reading(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Reading", show_default=False)


def stream(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PATH_OR_URL", help="CSV or Parquet files, SQLite or a database URL."
        ),
    ],
    depth: Annotated[int | None, typer.Option(help="Rows in a window.", show_default="96")] = None,
    stage: Annotated[
        list[str] | None,
        typer.Option(help=f"Repeat to chain: {_STAGE_FORMS}.", show_default="zscore"),
    ] = None,
    block: Annotated[int, typer.Option(help="Rows from one window to the next.")] = 1,
    follow: Annotated[bool, typer.Option("--follow", help="Wait for rows until Ctrl-C.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many windows.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw raw and processed fields here.")] = None,
    device: Annotated[str, typer.Option(help="cpu, opencl:N or cuda:N.")] = "cpu",
    max_gap: Annotated[
        str | None, typer.Option(help="Refill after a longer step: 2h, auto or none.")
    ] = None,
    table: Annotated[str | None, _reading("The database's table or view.")] = None,
    schema: Annotated[str | None, _reading("The table's schema.")] = None,
    time: Annotated[list[str] | None, _reading("The time column; twice for date and time.")] = None,
    fields: Annotated[list[str] | None, _reading("A value column; repeat it.", "--field")] = None,
    tz: Annotated[str, _reading("The zone of times without one, and of calendar.")] = "UTC",
    unit: Annotated[str | None, _reading("Of numbers as times: s, ms, us, ns or excel.")] = None,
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
    backward: Annotated[str | None, _reading("Rows later than that: drop or error.")] = None,
    id: Annotated[list[str] | None, _reading("The column that tells series apart.")] = None,
    where: Annotated[list[str] | None, _reading("Only a table's rows with COLUMN=VALUE.")] = None,
    series: Annotated[
        str | None, typer.Option(help="Show only this id; a,b if it has two columns.")
    ] = None,
    after: Annotated[str | None, typer.Option(help="Go on after this UTC time, or latest.")] = None,
    every: Annotated[str | None, typer.Option(help="Make bars of this length, as 5min.")] = None,
    how: Annotated[
        list[str] | None,
        typer.Option(help="What a bar holds, as ohlc, or as volume=sum.", show_default="last"),
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(help="Take the depth and the stages from Windows.save's file.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="float32 or float64.")] = None,
) -> None:
    """Print the newest features of each window over a time series."""
    from stoker import streams
    from stoker.cli.stream_plot import check_target, draw
    from stoker.streams.clock import format_time
    from stoker.streams.feeds.feed import ids_seen
    from stoker.streams.preprocessor import serve_by

    if plot:
        check_target(plot)
    if how and not every:
        raise ConfigError("--how needs --every")
    if recipe and (depth or stage):
        raise ConfigError("--recipe settles --depth and --stage")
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
        backward=backward,
        id=id,
        where=_parse_where(where) if where else None,
    )
    if series is not None and not id:
        raise ConfigError("--series needs --id")
    if every:
        by_field = any("=" in text for text in how or ())
        statistics = _parse_pairs(how or [], "--how") if by_field else how or "last"
        feed = streams.resample(feed, every, statistics, tz=tz)
    steps = _make_recipe(feed, recipe, 96 if depth is None else depth, stage, tz, max_gap, dtype)
    options: dict[str, Any] = {"block": block, "device": device, "after": after}
    options["finds_gaps"] = not recipe and max_gap in (None, "auto")

    count, plotted = 0, series
    drawn: collections.deque[tuple[int, Any, Any]] = collections.deque(maxlen=_PLOTTED_WINDOWS)
    with (
        serve_by(steps, feed, **options) as live,
        contextlib.suppress(KeyboardInterrupt),
    ):
        names = ("id",) * bool(id) + live.fields
        _print_row("time", map(printable, names), names)
        chosen = (window for window in live if series in (None, _name_series(window.id)))
        for window in itertools.islice(chosen, limit):
            values = window.values.get() if hasattr(window.values, "get") else window.values
            newest, name = values[:, -1].copy(), _name_series(window.id)
            count, plotted = count + 1, name if plotted is None else plotted
            if plot and name == plotted:
                drawn.append((window.time, window.static, newest))
            cells = [printable(name)] * bool(id) + [f"{x:.6g}" for x in newest]
            _print_row(format_time(window.time), cells, names)

    seen = ", ".join(f"{number} {name}" for name, number in vars(feed.counts).items() if number)
    typer.echo(f"{count} windows; read {seen or '0 rows'}", err=True)
    if not count and (plot or not (follow or after)):
        known = [_name_series(id) for id in ids_seen(feed)]
        if series is not None and series not in known:
            raise DataError(f"no series is called {series!r}; there are {', '.join(known[:10])}")
        needed = steps.depth + live.history
        raise DataError(f"no window: one needs {needed} rows in a run; see --depth")
    if plot:
        draw(plot, drawn, steps.static, live.fields, f"Series {plotted}" if id else None)


def _make_recipe(
    feed: "Feed",
    path: Path | None,
    depth: int,
    stages: list[str] | None,
    tz: str,
    max_gap: str | None,
    dtype: str | None,
) -> "Recipe":
    """Every field is static, so that a window brings along its newest raw row for the plot."""
    from stoker.streams.gaps import parse_max_gap
    from stoker.streams.known import KnownFields
    from stoker.streams.recipe import Recipe, parse_dtype

    if path:
        recipe = Recipe.load(path, [])
    else:
        parsed = [_parse_stage(text, tz, feed) for text in stages or ["zscore"] if text != "none"]
        recipe = Recipe(feed.fields, parse_count(depth, "depth"), tuple(parsed))
    if max_gap not in (None, "auto"):
        recipe = dataclasses.replace(
            recipe, max_gap=parse_max_gap(None if max_gap == "none" else max_gap)
        )
    dtype = parse_dtype(dtype or recipe.dtype)
    return dataclasses.replace(
        recipe, known=KnownFields(), static=recipe.fields, nan="keep", dtype=dtype
    )


def _parse_pairs(texts: list[str], option: str) -> dict[str, list[str]]:
    pairs = collections.defaultdict(list)
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise ConfigError(f"{option} takes COLUMN=VALUE, not {text!r}")
        pairs[name].append(value)
    return pairs


def _parse_where(texts: list[str]) -> dict[str, Any]:
    return {name: x if len(x) > 1 else x[0] for name, x in _parse_pairs(texts, "--where").items()}


def _name_series(id: object) -> str:
    return ",".join(map(str, id if isinstance(id, tuple) else (id,)))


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


def _parse_stage(text: str, tz: str, feed: "Feed") -> "Stage":
    from stoker import streams

    name, _, argument = text.lower().partition(":")
    if name == "calendar":
        return streams.Calendar(*([argument.split(",")] if argument else []), tz=tz)
    if name == "standardize":
        return streams.Standardize.fit(feed, text.partition(":")[2] or None)
    if name == "fill":
        return (
            streams.Fill(limit=int(argument))
            if argument.isdecimal()
            else streams.Fill(argument or "forward")
        )
    if name in _STAGES and (not argument or argument.isdecimal()):
        with contextlib.suppress(TypeError):  # It needs a number, or takes none.
            stage: Stage = getattr(streams, _STAGES[name])(*([int(argument)] if argument else []))
            return stage
    raise ConfigError(f"--stage must be {_STAGE_FORMS}, not {text!r}")


def _print_row(time: str, cells: Iterable[str], fields: Sequence[str]) -> None:
    pairs = zip(cells, fields, strict=True)
    row = " ".join(cell.rjust(max(len(field), _COLUMN_WIDTH)) for cell, field in pairs)
    print(f"{time:<20} {row}", flush=True)
