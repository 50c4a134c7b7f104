"""Which files `read` was given, and of which kind each is."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from natsort import natsorted

from stoker.errors import ConfigError, DataError

_TABLE_NAME = re.compile(r"(?i)\.(parquet|pq|(csv|tsv)(\.(gz|bz2|zst|lz4))?)$")
# How other files begin, what they are, and what reads them.
_OTHER_KINDS = [
    (rb"SQLite format 3\x00", "a SQLite database", "name its table, with sql or --table"),
    (rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"', "JSON", "pass read the DataFrame from pandas.read_json"),
    (
        rb"PK\x03\x04",
        "a workbook or a zip",
        "pass read the DataFrame from pandas, or save it as CSV",
    ),
    (rb"\xd0\xcf\x11\xe0", "a workbook", "pass read the DataFrame from pandas.read_excel"),
    (rb"ARROW1", "a Feather file", "pass read the DataFrame from pandas.read_feather"),
]
_START_BYTES = 64


def find_files(path: Any) -> tuple[Path, list[Path]]:
    """The absolute path, and the files that it stands for, in the natural order of their names."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(
            f"read needs a path or a DataFrame, not a {type(path).__name__}; Push takes rows"
        )
    if "://" in str(path):  # It is not repeated, since it may hold a password.
        raise ConfigError("read takes a local file, not a URL; sql reads a database")
    root = Path(path).expanduser().absolute()
    if root.is_file():
        return root, [root]
    if root.is_dir():
        files = [x for x in root.rglob("*") if _TABLE_NAME.search(x.name) and _is_shown(x, root)]
    else:
        pattern = str(Path(path).expanduser())
        files = [Path(x).absolute() for x in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    if files := natsorted((file for file in files if file.is_file()), key=str):
        return root, files
    if root.exists():
        raise DataError(f"{root} is no file, and holds no CSV or Parquet file")
    raise DataError(f"{root} does not exist")


def _is_shown(file: Path, root: Path) -> bool:
    """Spark and editors keep their own files under such names."""
    return not any(part.startswith((".", "_")) for part in file.relative_to(root).parts)


def is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None
    for pattern, kind, advice in _OTHER_KINDS:
        if re.match(pattern, start):
            raise ConfigError(f"{path} is {kind}, not CSV or Parquet; {advice}")
    return start.startswith(b"PAR1") or path.suffix.lower() == ".parquet"
