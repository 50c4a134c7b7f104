"""Goes through a source's files and groups, and joins what they hold."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import h5py

from stoker.io.file import absolute_name
from stoker.io.remote.url import Url
from stoker.io.storage import Storage
from stoker.sources.formats.conventions.arguments import SourceArguments
from stoker.sources.formats.conventions.fields import Wanted, resolve_fields
from stoker.sources.formats.conventions.meanings import telling
from stoker.sources.formats.hdf5.access import ITSELF, find_groups, open_file
from stoker.sources.formats.hdf5.columns import ColumnBuilder
from stoker.sources.formats.hdf5.netcdf import HIDDEN_PREFIX
from stoker.sources.formats.hdf5.nodes import H5Group
from stoker.sources.formats.hdf5.paths import FileName, location_of
from stoker.sources.formats.hdf5.plain import PlainDatasets
from stoker.sources.formats.hdf5.remote.opening import OpeningSteps
from stoker.sources.formats.hdf5.remote.trials import fetched_ahead
from stoker.sources.formats.hdf5.virtual import is_self_contained
from stoker.sources.formats.progress import Progress
from stoker.sources.model.columns import Member


class Joined(NamedTuple):
    """All that opening finds out. Files and groups without rows are left out."""

    members: dict[str, Member]
    wanted: list[Wanted]
    told: list[Wanted]  # Those whose numbers the first file or group may give a meaning.
    paths: tuple[FileName, ...]  # For each file or group, the absolute name of the file.
    labels: tuple[str, ...]
    first_group: str
    part_labels: tuple[str, ...]  # They differ from `labels` with a group axis.
    doubts: list[str]  # What to warn of.
    is_self_contained: bool  # Whether it is known to depend on no other files.


def join_files(
    files: Sequence[FileName],
    request: SourceArguments,
    groups: str | list[str] | None,
    decode: bool,
    cache: Storage | None,
) -> Joined | None:
    """None if none has rows."""
    several = len(files) > 1 or groups is not None
    steps = OpeningSteps(request, groups, decode, several, cache)
    builder, plain, paths, labels = None, PlainDatasets(), list[FileName](), list[str]()
    is_alone = several and cache is not None and not any(isinstance(x, Url) for x in files)
    whole = [x.absolute() if isinstance(x, Url) else absolute_name(x) for x in files]
    places = fetched_ahead(map(location_of, whole), steps.in_file)
    total, unit = (len(files), "files") if groups is None else (None, "groups")
    with Progress(f"Opening {files[0]}", total, unit) as progress:
        for given, path, place in zip(files, whole, places, strict=True):
            with open_file(place) as file:
                if is_local := isinstance(path, str):
                    plain.enter(file, str(path))
                for name, group in progress.counting(_groups_of(file, groups, request)):
                    label = f"{given}:{name}" if name else str(given)
                    if builder is None:
                        wanted = resolve_fields(H5Group(group), label, request)
                        doubts = _hidden_names(wanted, label) if request.fields is None else []
                        builder = ColumnBuilder(wanted, decode, several, cache)
                    find_plain = functools.partial(plain.rows, group, name) if is_local else None
                    if builder.add(group, label, find_plain):
                        if not paths:
                            told, first_group = telling(H5Group(group), wanted), name
                        paths.append(path)
                        labels.append(label)
                # Plain datasets lie in their own file. Only in the first is anything else read.
                is_known = builder and builder.was_plain and groups is None and len(paths) > 1
                is_alone = is_alone and bool(is_known or is_self_contained(file))
    if builder is None or not paths:
        return None
    members = builder.finish()
    where = tuple(paths), tuple(labels), first_group, tuple(builder.labels)
    return Joined(members, wanted, told, *where, doubts + builder.doubts, is_alone)


def _groups_of(
    file: Any, groups: str | list[str] | None, request: SourceArguments
) -> Iterator[tuple[str, Any]]:
    if groups is None:
        return iter([("", file)])
    kind = h5py.Dataset if ITSELF in (request.fields or {}).values() else h5py.Group
    return find_groups(file, groups, kind)


def _hidden_names(wanted: list[Wanted], label: str) -> list[str]:
    return [
        f"{label}: field {name!r} is netCDF's variable {own!r}; fields= takes that name"
        for name in dict.fromkeys(x.path for x in wanted)
        if (own := name.removeprefix(HIDDEN_PREFIX)) != name
    ]
