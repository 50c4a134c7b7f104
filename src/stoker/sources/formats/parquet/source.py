"""The Parquet source."""

from collections.abc import Mapping, Sequence

from stoker.errors import DataError
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import DEFAULT_CACHE_SIZE, PathOrUrl, Paths, Storage, StorageOptions
from stoker.sources.formats.conventions.arguments import Fields, parse_paths
from stoker.sources.formats.parquet import schemas
from stoker.sources.formats.parquet.columns import member_of
from stoker.sources.formats.parquet.file import ParquetFile
from stoker.sources.formats.parquet.leaves import pyarrow
from stoker.sources.formats.parquet.paths import find_files
from stoker.sources.formats.parquet.unmarked import mark_images
from stoker.sources.formats.progress import Progress
from stoker.sources.model.columns import Member
from stoker.sources.reading.images import as_images
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource


class Parquet(StoredSource):
    """The rows of Parquet files, counted through the files in order.

    It needs the extra `parquet`. Hugging Face's `Image` columns give images, and its `ClassLabel`
    columns codes, which `categories` names.

    Args:
        paths: A file, folder or glob, or a list of them. Each may be a URL.
        fields: Columns, or a dict from names in the batch to them. `"a.b"` is a member of a struct,
            and `"a"` gives all its members. By default, all but pandas' unnamed index.
        mode: How images are decoded, as in `transforms.Decode`, or a dict of that by field.
        apply_exif_orientation: Whether to turn each photo upright by its EXIF tag.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
    """

    def __init__(
        self,
        paths: Paths,
        fields: Fields = None,
        *,
        mode: str | Mapping[str, str] = "RGB",
        apply_exif_orientation: bool = True,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        wanted = None if fields is None else parse_paths(fields, "fields", "column")
        pyarrow("pyarrow.parquet")
        found = find_files(paths, Storage(storage_options, cache, cache_size))
        each = in_parallel if any(isinstance(x, Url) for x in found) else map
        with Progress(f"Opening {found[0]}", len(found)) as progress:
            files = [x for x in progress.counting(each(ParquetFile, found)) if x.starts[-1]]
        if not files:
            others = f", nor has any of the other {len(found) - 1} files" * (len(found) > 1)
            raise DataError(f"{found[0]} has no rows{others}")

        mark_images(files, None if wanted is None else wanted.values())
        columns = _columns_by_field(files, wanted)
        leaves = {name: schemas.leaves_named(files, name) for name in columns.values()}
        with Progress(f"Opening {found[0]}", len(files) * len(leaves), "columns") as progress:
            joined = each(lambda x: member_of(files, x, progress), leaves.values())
            made = dict(zip(leaves, joined, strict=True))
        members = {field: made[name] for field, name in columns.items()}
        view = stored_view([file.label for file in files], members)
        images = [field for field, name in columns.items() if leaves[name][0].is_image]
        view = as_images(view, images, mode, bool(apply_exif_orientation))
        super().__init__(view, _classes(members))


def _columns_by_field(
    files: Sequence[ParquetFile], wanted: dict[str, str] | None
) -> dict[str, str]:
    if wanted is None:
        return {name: name for name in schemas.default_names(files)}
    return {
        field + member.removeprefix(name): member
        for field, name in wanted.items()
        for member in schemas.members_of(files[0], name)
    }


def _classes(members: Mapping[str, Member]) -> list[str] | None:
    """Those of the field "label", or else of the only field that has any."""
    named = {name: x.categories for name, x in members.items() if x.categories is not None}
    found = named.get("label") or (next(iter(named.values())) if len(named) == 1 else None)
    return list(map(str, found)) if found else None
