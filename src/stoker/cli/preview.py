"""`stoker preview`."""

from pathlib import Path, PurePath
from typing import Annotated

import numpy as np
import typer

from stoker.cli import sources, storage
from stoker.cli.pictures import save_grid
from stoker.errors import DataError
from stoker.native.hashing import make_key, permute
from stoker.sources.ops.encoded import decoded, encoded_fields
from stoker.sources.source import view_of


def preview(
    paths: sources.PathsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture.")] = Path("grid.png"),
    count: Annotated[int, typer.Option(min=1, max=1024, help="Samples to draw.")] = 64,
    field: sources.FieldOption = None,
    groups: sources.GroupsOption = None,
    sample_axis: sources.SampleAxisOption = None,
    group_axis: sources.GroupAxisOption = None,
    constant: sources.ConstantOption = None,
    offsets: sources.OffsetsOption = None,
    decode: sources.DecodeOption = False,
    split: sources.SplitOption = None,
    mode: sources.ModeOption = None,
    storage_option: storage.StorageOption = None,
    cache: storage.CacheOption = None,
    cache_size: storage.CacheSizeOption = None,
) -> None:
    """Save a picture of some random samples."""
    options = sources.options_of(field, groups, sample_axis, decode, split, mode)
    options |= sources.layout_of(group_axis, constant, offsets)
    options |= storage.options_of(storage_option, cache, cache_size)
    source = sources.open_source(paths, options)
    ids = permute(np.arange(min(count, len(source))), len(source), make_key("preview"))
    samples = [source[sample] for sample in ids]
    for name in encoded_fields(view_of(source)):
        for sample, values in zip(ids, samples, strict=True):
            try:
                values[name] = decoded(values[name])
            except DataError as error:
                raise DataError(f"{source.name(sample)}, field {name!r}: {error}") from error
    places = [PurePath(source.name(sample)).name for sample in ids]
    drawn = save_grid(samples, places, {"label": source.classes or (), **source.categories}, output)
    print(f"{len(ids)} samples of {drawn!r} are in {output}")
