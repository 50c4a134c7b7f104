"""`stoker bench`."""

import copy
import time
import warnings
from typing import Annotated, Any, NamedTuple

import typer
from rich.console import Console
from rich.progress import Progress

from stoker.cli import sources
from stoker.loader import Loader
from stoker.sources.image_folder import ImageFolder
from stoker.transforms import RandomResizedCrop
from stoker.transforms.entries import Entries
from stoker.units import format_bytes

_REDRAW_SECONDS = 0.1
_IMAGE_SIDE = 224


class Rate(NamedTuple):
    samples: float
    nbytes: float

    def __str__(self) -> str:
        return f"{self.samples:,.0f} samples/s, {format_bytes(int(self.nbytes))}/s"


def bench(
    paths: sources.PathsArgument,
    batch_size: sources.BatchSizeOption = 256,
    memory: sources.MemoryOption = "2GB",
    threads: Annotated[int | None, typer.Option(min=1, help="Default: all cores.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to go on.")] = 3.0,
    field: sources.FieldOption = None,
    groups: sources.GroupsOption = None,
    sample_axis: sources.SampleAxisOption = None,
    decode: sources.DecodeOption = False,
    split: sources.SplitOption = None,
) -> None:
    """Measure how fast shuffled batches arrive, and say what limits them."""
    source = sources.open_source(paths, field, groups, sample_axis, decode, split)
    transform: Entries | None = None
    if isinstance(source, ImageFolder):
        print(f"Images are cropped at random and resized to {_IMAGE_SIDE} x {_IMAGE_SIDE}.")
        transform = {"image": RandomResizedCrop(_IMAGE_SIDE)}
    with Loader(
        source, batch_size, shuffle=True, transform=transform, memory=memory, threads=threads
    ) as loader:
        for name, rate in measure_epochs(loader, seconds).items():
            print(f"{name}: {rate}")
        print(loader.stats())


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
                total[1] += sum(values.nbytes for values in batch.values())
                total[2] += now - before
                if now - redrawn > _REDRAW_SECONDS:
                    progress.update(bar, completed=(redrawn := now) - started)
                if now - started >= seconds:
                    break
        progress.update(bar, completed=seconds or 1)
    return {name: Rate(n / spent, size / spent) for name, (n, size, spent) in totals.items()}
