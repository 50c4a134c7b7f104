"""From a file, list, glob or folder to Parquet files."""

import re
from pathlib import Path

from natsort import natsorted

from stoker.errors import ConfigError, DataError, warn
from stoker.io.failures import naming_errors
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import Location, Paths, Storage, listed, matches

MAGIC = b"PAR1"
_SUFFIXES = (".parquet", ".parq", ".pq")
_find_splits = re.compile(r"(?<![a-z])(train|test|val|validation)(?![a-z])").findall


def looks_like_parquet_name(path: Location) -> bool:
    return path.suffix.lower() in _SUFFIXES


def looks_like_parquet(path: Location) -> bool:
    """A file by its name or its start, or a folder by the names of what it holds."""
    if not path.is_file():
        return bool(_files_under(path)) if path.is_dir() else looks_like_parquet_name(path)
    if looks_like_parquet_name(path):
        return True
    if isinstance(path, Url):
        return path.read_start(len(MAGIC)) == MAGIC
    with path.open("rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def find_files(paths: Paths, storage: Storage) -> list[Location]:
    given = [storage.locate(path) for path in listed(paths)]
    if not given:
        raise ConfigError("the list of Parquet files is empty")
    each = in_parallel if any(isinstance(x, Url) for x in given) else map
    return [file for files in each(_expand, given) for file in files]


def _expand(path: Location) -> list[Location]:
    files: list[Location] = []
    with naming_errors(path):
        found = matches(path)
        for match in found:
            if match.is_file() or not match.is_dir():
                files += [match] if found == [path] or not _is_hidden(match.name) else []
            elif not (any(x.is_file() for x in found) and not looks_like_parquet_name(match)):
                inside = _files_under(match)
                _warn_of_splits(match, inside)
                _warn_of_old_versions(match)
                files += inside
    if not files:
        raise DataError(f"{path} holds no files named *.parquet")
    return files


def _files_under(folder: Location) -> list[Location]:
    """At any depth, as partitioned tables lie."""
    inside: dict[str, Location]
    if isinstance(folder, Path):
        named = (x for x in folder.rglob("*") if looks_like_parquet_name(x) and not x.is_dir())
        inside = {x.relative_to(folder).as_posix(): x for x in named}
    else:
        urls = (Url(folder.client, status.key, status) for status in folder.list_all())
        inside = {x.key.removeprefix(folder.prefix): x for x in urls if looks_like_parquet_name(x)}
    return [inside[name] for name in natsorted(inside) if not any(map(_is_hidden, name.split("/")))]


def _is_hidden(name: str) -> bool:
    """Spark and Hive keep their own notes, and unfinished files, under such names."""
    return name.startswith((".", "_"))


def _warn_of_old_versions(folder: Location) -> None:
    if (folder / "_delta_log").is_dir():
        warn(
            f"{folder} is a Delta table, whose log is not read, so rows that were changed or "
            "deleted may come too; pass the list of its current files"
        )


def _warn_of_splits(folder: Location, files: list[Location]) -> None:
    names = (str(file).removeprefix(str(folder)).lower() for file in files)
    splits = {split for name in names for split in _find_splits(name)[-1:]}
    if "train" in splits and len(splits) > 1:
        warn(
            f"{folder} seems to hold the splits {', '.join(sorted(splits))}, which are all read as "
            'one; pick one with a glob, such as "**/train*.parquet"'
        )
