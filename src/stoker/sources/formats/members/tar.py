"""WebDataset shards, read where they lie."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from natsort import natsorted

from stoker.errors import ConfigError, DataError, warn
from stoker.io.failures import naming_errors
from stoker.io.objects import Objects
from stoker.io.packed_names import PackedNames
from stoker.io.remote.url import Url
from stoker.io.storage import (
    DEFAULT_CACHE_SIZE,
    Location,
    PathOrUrl,
    Paths,
    Storage,
    StorageOptions,
    file_at,
    listed,
)
from stoker.sources.formats.members.columns import Container, Surveyed, member_of
from stoker.sources.formats.members.contents import Content
from stoker.sources.formats.members.indexing import index_archives
from stoker.sources.formats.members.surveys import Notes
from stoker.sources.formats.members.tar_fields import KEY, TarFields, parse_fields, usual_fields
from stoker.sources.formats.members.tar_scan import scan_shard
from stoker.sources.formats.members.tar_walk import SUFFIXES, objects_of, walking
from stoker.sources.formats.progress import Progress
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.identified import IdentifiedPart
from stoker.sources.model.parts import ArrayPart, RowNames
from stoker.sources.reading.images import as_images
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource

_FIRST_MEMBERS = 32
_RANGE = re.compile(r"\{(?:(\d+)\.\.(\d+)|([\w.-]+(?:,[\w.-]+)+))\}")


class Tar(StoredSource):
    """The samples of WebDataset shards: the members of a tar file that share a key.

    A member's file name is cut at its first dot, into a key and an extension. Members are decoded
    by extension, as in `Files`. Opening goes through all headers, unless `cache` has the index.

    Args:
        paths: A file, folder, glob or range (`"{train,val}-{000..127}.tar"`), or a list of them.
            Each may be a URL.
        fields: Extensions, or a dict from names in the batch to them. `"jpg;png"` is the first of
            those that a sample has, `"json.width"` a value in its JSON, and `"__key__"` its key. By
            default, the usual extensions among the first members.
        mode: How images are decoded, as in `transforms.Decode`, or a dict of that by field.
        apply_exif_orientation: Whether to turn each photo upright by its EXIF tag.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes and indexes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
    """

    def __init__(
        self,
        paths: Paths,
        fields: TarFields = None,
        *,
        mode: str | Mapping[str, str] = "RGB",
        apply_exif_orientation: bool = True,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        named = None if fields is None else parse_fields(fields)
        storage = Storage(storage_options, cache, cache_size)
        shards = find_shards(paths, storage)
        named = named or usual_fields(str(shards[0]), first_names(shards[0]))
        wanted = list(dict.fromkeys(x for x in named.values() if x.extensions != (KEY,)))
        scan = functools.partial(scan_shard, wanted)
        indexed = index_archives(shards, storage, f"tar shard 3 {wanted}", scan)
        found = [
            (str(shard), _place(str(shard), objects, notes), notes)
            for shard, objects, (_, notes) in zip(shards, objects_of(indexed), indexed, strict=True)
            if len(notes["keys"])
        ]
        if not found:
            raise DataError(
                f"{shards[0]} holds no samples" + ", nor do the others" * (len(shards) > 1)
            )
        _warn_of_left_out(found, fields is None)
        members = {}
        for name, field in named.items():
            if field.extensions == (KEY,):
                members[name] = _keys(name, [place.names for _, place, _ in found])
            else:
                parts = [Surveyed(x, _own(notes, wanted.index(field))) for _, x, notes in found]
                members[name] = member_of(name, field.content, field.path, parts)
        view = stored_view([label for label, _, _ in found], members)
        images = [name for name, field in named.items() if field.content is Content.IMAGE]
        super().__init__(as_images(view, images, mode, bool(apply_exif_orientation)))


def looks_like_tar_name(location: Location) -> bool:
    return location.name.lower().endswith(SUFFIXES)


def is_range(location: Location) -> bool:
    return bool(_first_range(str(location)))


def find_shards(paths: Paths, storage: Storage) -> list[Location]:
    found: list[Location] = []
    for location in storage.expand([x for given in listed(paths) for x in _in_ranges(given)]):
        with naming_errors(location):
            is_folder = not looks_like_tar_name(location) and location.is_dir()
            inside = shards_in(location) if is_folder else [location]
        if not inside:
            raise DataError(f"{location} holds no tar files")
        found += inside
    if not found:
        raise ConfigError("paths is empty")
    return found


def shards_in(folder: Location) -> list[Location]:
    visible = (x for x in folder.iterdir() if not x.name.startswith("."))
    return natsorted(filter(looks_like_tar_name, visible), key=str)


def first_names(shard: Location) -> list[str]:
    """Those of the first few files in it."""
    with walking(file_at(shard), Progress(f"Listing {shard}")) as walk:
        return list(itertools.islice((x.name for x in walk if not x.isdir()), _FIRST_MEMBERS))


def _in_ranges(given: PathOrUrl | Url) -> Iterator[PathOrUrl | Url]:
    """WebDataset's way to name shards needs no listing, and so works over plain HTTP."""
    text = os.fsdecode(given) if isinstance(given, str | os.PathLike) else ""
    if text.startswith("pipe:"):  # The command is not shown, since it may hold a token.
        raise ConfigError("shards cannot be read from a pipe: command; give their URLs or paths")
    if not (match := _first_range(text)):
        yield given
        return
    for name in _names_in(match):
        yield from _in_ranges(f"{text[: match.start()]}{name}{text[match.end() :]}")


def _first_range(text: str) -> re.Match[str] | None:
    """Braces that a file or a folder really has in its name are none."""
    for match in _RANGE.finditer(text):
        if not os.path.lexists(text[: match.end()] + text[match.end() :].partition("/")[0]):
            return match
    return None


def _names_in(braces: re.Match[str]) -> Iterable[str]:
    first, last, names = braces.groups()
    if names:
        return names.split(",")
    return (f"{number:0{len(first)}}" for number in range(int(first), int(last) + 1))


def _warn_of_left_out(found: Sequence[tuple[str, Container, Notes]], is_default: bool) -> None:
    if strays := [(label, x) for label, _, notes in found for x in notes["stray"].tolist()]:
        warn(
            f"{strays[0][0]}: members such as {strays[0][1]!r} belong to no sample and are left "
            "out, as fields does not name their extension, which starts at a name's first dot"
        )
    label, _, notes = found[0]
    if is_default and (unused := notes["unused"].tolist()):
        warn(f"{label} also has members with the extensions {unused}; name them in fields=")


def _place(label: str, objects: Objects, notes: Notes) -> Container:
    names = RowNames(f"{label}, key ", PackedNames.of_packed(notes["keys"], "utf-8"))
    part = functools.partial(IdentifiedPart, identity=notes["identity"].tobytes())
    return Container(objects, names, part, is_archive=True)


def _own(notes: Notes, field: int) -> Notes:
    start = f"{field} "
    return {name.removeprefix(start): x for name, x in notes.items() if name.startswith(start)}


def _keys(name: str, by_shard: Sequence[RowNames]) -> Member:
    parts = (ArrayPart(np.array(list(x.names), object), x) for x in by_shard)
    return Member.whole(Column(name, tuple(parts)))
