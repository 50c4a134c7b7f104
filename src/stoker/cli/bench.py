"""`stoker bench`."""

import copy
import time
import warnings
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress

from stoker.cli import sources, storage
from stoker.fields import VARIES, Array
from stoker.loader import Loader
from stoker.loader.container import DEFAULT_MEMORY
from stoker.sources.ops.encoded import encoded_fields
from stoker.sources.source import Source, view_of
from stoker.sources.text import printable
from stoker.transforms import Decode, RandomResizedCrop
from stoker.transforms.compiler.entries import Entries
from stoker.units import format_bytes

_REDRAW_SECONDS = 0.1
_IMAGE_SIDE = 224
_PATCH_SIDE, _PATCHES_PER_SAMPLE = 64, 8
_BATCH_SIZE, _BATCH_BYTES = 256, 16 << 20


class Rate(NamedTuple):
    """A measured speed, in samples and in bytes per second."""

    samples: float
    nbytes: float

    def __str__(self) -> str:
        return f"{self.samples:,.0f} samples/s, {format_bytes(int(self.nbytes))}/s"


def bench(
    paths: sources.PathsArgument,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Default: 256, or fewer if samples are large.")
    ] = None,
    memory: Annotated[str | None, typer.Option(help="The budget. Default: the loader's.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Default: all cores.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to go on.")] = 3.0,
    *,
    options: sources.Options,
) -> None:
    """Measure how fast shuffled batches arrive, and say what limits them."""
    source, transform = in_one_size(sources.open_source(paths, options))
    batch_size = batch_size or fitting_batch_size(source)
    memory = DEFAULT_MEMORY if memory is None else memory
    with Loader(
        source, batch_size, shuffle=True, transform=transform, memory=memory, threads=threads
    ) as loader:
        for name, rate in measure_epochs(loader, seconds).items():
            print(f"{name}: {rate}")
        stats = loader.stats()
    if storage.remote_places(paths, source) and not stats.requests:  # Else the figures have them.
        holder = "the cache" if view_of(source).table.is_remote else "memory since opening"
        print(f"0 bytes fetched in 0 requests, 0 of them retries: the data was in {holder}")
    print(*map(printable, str(stats).split("\n")), sep="\n")


def in_one_size(source: Source) -> tuple[Source, Entries | None]:
    """A source and a transform that make batches, as training on such data usually does."""
    view = view_of(source)
    if (in_rows := encoded_fields(view)) or view.encodings:
        print(f"Images are cropped at random and resized to {_IMAGE_SIDE} x {_IMAGE_SIDE}.")
        crop = RandomResizedCrop(_IMAGE_SIDE)
        names = [*view.encodings, *in_rows]
        return source, {x: [Decode(), crop] if x in in_rows else [crop] for x in names}
    if view.shapes_vary:
        shape, column = max(
            (
                (layout.element_shape, layout.members[0].column)
                for layout in view.layouts.values()
                if layout.varies
            ),
            key=lambda found: len(found[0]) - found[0].index(VARIES),
        )
        smallest = column.shapes[:, 1 + shape.index(VARIES) :].min(axis=0)
        size = tuple(smallest.clip(max=_PATCH_SIDE).tolist())
        print(f"The samples differ in shape, so random patches of {size} are taken.")
        return source.patches(size, per_sample=_PATCHES_PER_SAMPLE), None
    return source, None


def fitting_batch_size(source: Source) -> int:
    """The usual size, or less if samples are large."""
    sample_bytes = sum(abs(field.nbytes) for field in view_of(source).fields.values())
    return min(max(_BATCH_BYTES // sample_bytes, 1), _BATCH_SIZE)


def measure_epochs(loader: Loader, seconds: float) -> dict[str, Rate]:
    """The rates of the first epoch, and of the later ones that `seconds` leaves time for."""
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Streaming", total=seconds or 1)
        # A copy loads the kernels, so that the first epoch still reads and decodes everything.
        with warnings.catch_warnings(action="ignore"), copy.copy(loader) as rehearsal:
            next(iter(rehearsal))
        started = redrawn = now = time.perf_counter()
        totals: dict[str, list[Any]] = {}
        while not totals or now - started < seconds:
            total = totals.setdefault("later epochs" if totals else "first epoch", [0, 0, 0.0])
            for batch in loader:
                before, now = now, time.perf_counter()
                total[0] += len(next(iter(batch.values())))
                total[1] += sum(map(_bytes_in, batch.values()))
                total[2] += now - before
                if now - redrawn > _REDRAW_SECONDS:
                    progress.update(bar, completed=(redrawn := now) - started)
                if now - started >= seconds:
                    break
        progress.update(bar, completed=seconds or 1)
    return {name: Rate(n / spent, size / spent) for name, (n, size, spent) in totals.items()}


def _bytes_in(values: Array) -> int:
    """Ragged rows count with their own sizes."""
    if values.dtype.hasobject and isinstance(values.flat[0], np.ndarray):
        return sum(row.nbytes for row in values.flat)
    return values.nbytes
