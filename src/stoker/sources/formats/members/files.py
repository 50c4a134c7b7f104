"""One file for each sample and field, read where it lies."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence

from stoker.errors import ConfigError, DataError
from stoker.io.file import status_of
from stoker.io.remote.client import RefusedError
from stoker.io.remote.threads import in_parallel
from stoker.io.storage import DEFAULT_CACHE_SIZE, PathOrUrl, Paths, Storage, StorageOptions, shown
from stoker.sources.formats.listed_files import ListedFiles
from stoker.sources.formats.members import file_lists
from stoker.sources.formats.members.columns import Container, Surveyed, member_of
from stoker.sources.formats.members.contents import MAX_MEMBER_BYTES, TOO_LARGE, Content
from stoker.sources.formats.members.file_lists import AT_ONCE, MISSING, Entry, SomeFiles
from stoker.sources.formats.members.surveys import survey_of
from stoker.sources.formats.progress import Progress
from stoker.sources.model.parts import RowNames
from stoker.sources.reading.images import as_images
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource

_ABSENT = "it does not exist"


class Files(StoredSource):
    """One file for each sample and field: `Files({"image": paths, "mask": paths})`.

    A field's extension says what it gives: an image, an array (.npy), an integer (.cls), text
    (.txt), a parsed value (.json), or else bytes.

    Args:
        fields: For each name in the batch, a list of paths or URLs in the samples' order, or a glob
            or folder, whose files go in natural order. All need as many files.
        mode: How images are decoded, as in `transforms.Decode`, or a dict of that by field.
        apply_exif_orientation: Whether to turn each photo upright by its EXIF tag.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
    """

    def __init__(
        self,
        fields: Mapping[str, Paths],
        *,
        mode: str | Mapping[str, str] = "RGB",
        apply_exif_orientation: bool = True,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        if (
            not isinstance(fields, Mapping)
            or not fields
            or not all(isinstance(x, str) for x in fields)
        ):
            raise ConfigError(
                f'Files takes a dict such as {{"image": paths}}, not {shown(fields)[:80]}'
            )
        storage = Storage(storage_options, cache, cache_size)
        entries = {x: file_lists.entries_of(x, paths, storage) for x, paths in fields.items()}
        if len({len(x) for x in entries.values()}) > 1:
            counts = ", ".join(
                f"{name!r} has {file_lists.counted(x)}" for name, x in entries.items()
            )
            raise DataError(f"each field needs one file for each sample, but {counts}")
        globs = [name for name, paths in fields.items() if isinstance(paths, str | os.PathLike)]
        file_lists.warn_if_out_of_step({x: entries[x] for x in globs if len(globs) > 1})
        runs, members, images = _runs(list(entries.values())), {}, []
        for name, files in entries.items():
            content = _content_of(name, files)
            parts = [_surveyed(file_lists.listed_files(files[run]), content) for run in runs]
            members[name] = member_of(name, content, (), parts)
            images += [name] * (content is Content.IMAGE)
        first = next(iter(members.values())).column
        labels = [part.row_names.prefix for part in first.parts if part.row_names]
        view = stored_view(labels, members)
        super().__init__(as_images(view, images, mode, bool(apply_exif_orientation)))


def _runs(by_field: Sequence[Sequence[Entry]]) -> list[slice]:
    """The rows of each part. A new one starts where any field's files move to another server."""
    clients = zip(*(map(file_lists.client_of, x) for x in by_field), strict=True)
    lengths = (sum(1 for _ in run) for _, run in itertools.groupby(clients))
    return [slice(*x) for x in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _content_of(name: str, files: Sequence[Entry]) -> Content:
    """A file whose extension says nothing is taken to be like the others."""
    by_extension = {str(x).rpartition(".")[2]: x for x in files}
    examples = {Content.of(extension): x for extension, x in by_extension.items()}
    examples.pop(Content.BYTES, None)
    if len(examples) > 1:
        one, other, *_ = examples.values()
        raise DataError(f"field {name!r} has files of different kinds, such as {one} and {other}")
    return next(iter(examples), Content.BYTES)


def _surveyed(files: SomeFiles, content: Content) -> Surveyed:
    files = file_lists.watched(files) if content is Content.ARRAY else files
    survey, count = survey_of(content, (), _ABSENT), len(files.names)
    place = Container(
        files.objects, RowNames(files.root, files.names), ListedFiles, is_archive=False
    )
    if not survey.wanted_bytes:  # Local files are not even looked at.
        for row, size in enumerate([0] * count if files.sizes is None else files.sizes.tolist()):
            if size != MISSING:
                survey.add(row, 0, size, b"")
        return Surveyed(place, survey.notes(count))
    look, each = (
        functools.partial(_look, files, survey.wanted_bytes),
        map if files.sizes is None else in_parallel,
    )
    with Progress(f"Listing {files.root}") as progress:
        for first in range(0, count, AT_ONCE):
            rows = range(first, min(first + AT_ONCE, count))
            for row, found in zip(rows, each(look, rows), strict=True):
                if isinstance(found, str):
                    survey.fail(row, found)
                else:
                    survey.add(row, 0, *found)
            progress.entries = rows.stop
            progress.report()
    return Surveyed(place, survey.notes(count))


def _look(files: SomeFiles, wanted_bytes: int, row: int) -> tuple[int, bytes] | str:
    """A file's size and its start, or why it cannot be read."""
    name = files.objects.name(row)
    try:
        size = status_of(name).st_size if files.sizes is None else int(files.sizes[row])
        if size == MISSING:
            return _ABSENT
        if wanted_bytes == MAX_MEMBER_BYTES < size:
            return TOO_LARGE
        return size, files.objects.read(row, 0, min(size, wanted_bytes))
    except RefusedError:  # The file may be sound.
        raise
    except DataError as error:
        return f"it cannot be read: {str(error).removeprefix(name).lstrip(': ')}"
