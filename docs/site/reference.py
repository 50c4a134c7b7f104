"""The reference's pages: all that the public modules export, grouped by where it is defined."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

from stoker.loader.report.stats import Stats
from tests.test_public_surface import HANDED_OUT, MODULES

# Each page's headings, with the modules and packages whose public names stand under them, in order.
PAGES = {
    "Sources": {
        "Opening data": "sources.opening sources.formats.hdf5 sources.formats.zarr "
        "sources.formats.parquet sources.formats.image_folder sources.formats.members "
        "sources.formats.arrays sources.formats sources.formats.dataset",
        "What every source can do": "sources.source fields",
        "Combining sources": "sources.combined",
    },
    "Loader": {"Making batches": "loader.loader loader.report", "Devices": "devices"},
    "Transforms": {
        "Decoding and resizing": "transforms.ops.sizing transforms.ops.random_sizes",
        "Crops, flips and padding": "transforms.ops.geometry transforms.ops.iou_crop "
        "transforms.ops.borders transforms.ops.padding",
        "Warps": "transforms.ops.warps",
        "Types and scales": "transforms.ops.values",
        "Colour, blur and noise": "transforms.ops.color transforms.ops.tones transforms.ops.blur "
        "transforms.ops.noise transforms.ops.erasing",
        "Policies and choices": "transforms.ops.policies transforms.ops.random_apply "
        "transforms.ops.random_choice",
        "Mixing samples": "transforms.ops.mixing",
        "Volumes": "transforms.ops.volume_warps transforms.ops.gamma",
        "Masks, boxes and key points": "transforms.targets",
        "From other libraries": "transforms.bridges transforms.ops.per_sample",
        "Your own": "transforms.ops.mapping transforms.ops.kernel_transform transforms.compiler",
    },
    "Errors": {"Errors and warnings": "errors"},
    "Streams": {
        "Feeds": "streams.feeds.files streams.feeds.database streams.feeds.push streams.feeds "
        "streams.feeds.feed",
        "Training": "streams.windows",
        "Serving": "streams.preprocessor streams.window",
        "Stages": "streams.stages",
        "Your own stages": "streams.stages.stage",
    },
    "Textures": {
        "Networks": "textures.network",
        "Tensors": "textures.tensors.storage textures.tensors textures.feeding",
        "Operations": "textures.ops",
        "Your own shaders": "textures.rendering",
    },
    "Volumes": {
        "Photographs and cameras": "volume.photos.views volume.photos.cameras volume.photos",
        "Scenes": "volume.scene volume.model volume.exports",
        "Tracing": "volume.tracing.tracer volume.tracing",
    },
}
PLACES = [x for page in PAGES.values() for places in page.values() for x in places.split()]

PATHS = {Stats: "stoker.Loader.stats()"} | {
    value: f"{module.__name__}.{name}"
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
    if not inspect.ismodule(value := getattr(module, name))
}


def pages() -> Iterator[tuple[str, str]]:
    """Each page's title and text."""
    by_place: dict[str, list[Any]] = {place: [] for place in PLACES}
    for value in sorted(PATHS, key=lambda x: (x.__module__, inspect.getsourcelines(x)[1])):
        by_place[_place(value)].append(value)
    for title, page in PAGES.items():
        groups = {
            heading: [x for place in places.split() for x in by_place[place]]
            for heading, places in page.items()
        }
        parts = [f"# {title}", _overview(groups)]
        for heading, values in groups.items():
            parts += [f"## {heading}", *map(_entry, values)]
        yield title, "\n\n".join(parts)


def _place(value: Any) -> str:
    """The narrowest of the places that hold it."""
    holding = [x for x in PLACES if f"{value.__module__}.".startswith(f"stoker.{x}.")]
    if not holding:
        raise SystemExit(
            f"{PATHS[value]} is missing from the reference; add its module, {value.__module__}, "
            "to PAGES in docs/site/reference.py"
        )
    return max(holding, key=len)


def _overview(groups: dict[str, list[Any]]) -> str:
    """It links to every name, so the build fails if one was not rendered."""
    return "\n".join(f"- **{x}:** {', '.join(map(_link, groups[x]))}" for x in groups)


def _entry(value: Any) -> str:
    lines = [f"::: {_identifier(value)}", "    options:", f"      heading: {PATHS[value]}"]
    if PATHS[value] in HANDED_OUT:
        lines.append("      merge_init_into_class: false")
    # Inherited members stand once, with the class that they come from.
    if bases := [x for x in getattr(value, "__mro__", ())[1:] if x in PATHS]:
        lines += ["", f"A subclass of {_link(bases[0])}.", "{ .base }"]
    return "\n".join(lines)


def _link(value: Any) -> str:
    return f"[`{value.__name__}`][{_identifier(value)}]"


def _identifier(value: Any) -> str:
    return f"{Stats.__module__}.Stats" if value is Stats else PATHS[value]
