"""`stoker preview`."""

from pathlib import Path, PurePath
from typing import Annotated, Any

import numpy as np
import typer

from stoker.cli import sources
from stoker.cli.objects import NamedObjects
from stoker.cli.pictures import save_grid
from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.loader import Loader
from stoker.native.hashing import make_key, permute
from stoker.sources.ops.encoded import decoded, encoded_fields
from stoker.sources.source import Source, view_of
from stoker.transforms.compiler.entries import Entries, split_steps
from stoker.transforms.compiler.uses import targets_by_image
from stoker.transforms.targets.kinds import Target

_BATCH_SIZE = 8


def preview(
    paths: Annotated[list[str] | None, sources.PATHS] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture.")] = Path("grid.png"),
    count: Annotated[int, typer.Option(min=1, max=1024, help="Samples to draw.")] = 64,
    *,
    options: sources.Options,
    transform: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="A loader's transform, to draw after.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="A source, in place of paths.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the transform's random draws.")] = 0,
) -> None:
    """Save a picture of some random samples, as they are stored or after a transform."""
    objects = NamedObjects()
    if bool(paths) == bool(source) or (source and options):
        raise ConfigError("give either paths and their options, or --source")
    opened = (
        objects.find(source, "--source") if source else sources.open_source(paths or [], options)
    )
    if not isinstance(opened, Source):
        raise ConfigError(f"{source} is a {type(opened).__name__}, not a source")
    ids = permute(np.arange(min(count, len(opened))), len(opened), make_key("preview"))
    entries = objects.find(transform, "--transform") if transform else []
    samples = _transformed(opened, ids, entries, seed) if transform else _stored(opened, ids)
    image, targets = _targets_in(entries, samples[0])
    places = [PurePath(opened.name(sample)).name for sample in ids]
    categories = {"label": opened.classes or (), **opened.categories}
    drawn = save_grid(samples, places, categories, output, image, targets)
    names = ", ".join(map(repr, [drawn, *(target.field for target in targets)]))
    print(f"{len(ids)} samples of {names} are in {output}")


def _stored(source: Source, ids: Array) -> list[dict[str, Any]]:
    samples = [source[sample] for sample in ids]
    for name in encoded_fields(view_of(source)):
        for sample, values in zip(ids, samples, strict=True):
            try:
                values[name] = decoded(values[name])
            except DataError as error:
                raise DataError(f"{source.name(sample)}, field {name!r}: {error}") from error
    return samples


def _transformed(source: Source, ids: Array, entries: Entries, seed: int) -> list[dict[str, Any]]:
    with Loader(source.subset(ids), _BATCH_SIZE, transform=entries, seed=seed) as loader:
        return [
            dict(zip(batch, values, strict=True))
            for batch in loader
            for values in zip(*(x.copy() for x in batch.values()), strict=True)
        ]


def _targets_in(entries: Entries, sample: dict[str, Any]) -> tuple[str | None, list[Target]]:
    """The first image that has masks, boxes or key points in its keys, and those."""
    runs = [x for x in split_steps(entries, "image") if not isinstance(x, tuple)]
    found = targets_by_image({place: x for run in runs for place, x in run.items()})
    image = next((name for name in found if name in sample), None)
    targets = found[image] if image else []
    # A MapBatch may have dropped some.
    return image, [x for x in dict.fromkeys(targets) if sample.keys() >= set(x.fields)]
