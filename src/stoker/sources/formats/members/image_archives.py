"""The class folders in a zip or tar file, by the rules of those on a disk."""

import collections
import functools
import hashlib
import itertools
import zipfile
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import EXTENT
from stoker.io.packed_names import PackedNames
from stoker.io.storage import Location, Storage
from stoker.io.zipped_rows import ZIPPED_ROW, unzip_rows
from stoker.sources.formats import image_listing
from stoker.sources.formats.image_listing import Listing
from stoker.sources.formats.members import tar_walk
from stoker.sources.formats.members.contents import MAX_MEMBER_BYTES, TOO_LARGE
from stoker.sources.formats.members.indexing import Archive, index_archives
from stoker.sources.formats.members.surveys import Notes, Survey
from stoker.sources.formats.members.tar_fields import is_clutter
from stoker.sources.formats.progress import Progress
from stoker.sources.formats.zarr.stores import ROOT_DOCUMENTS
from stoker.sources.formats.zip_directory import common_folder, read_directory
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.excerpts import EXCERPT_BYTES, FILE_EXCERPTS
from stoker.sources.model.faults import KnownFaults
from stoker.sources.model.identified import IdentifiedPart
from stoker.sources.model.parts import ArrayPart, RowIndex, RowNames

_SUFFIXES = (".zip", *tar_walk.SUFFIXES)
_SAYS_UTF8, _UNIX = 0x800, 3


class InArchive(NamedTuple):
    """An archive, and a folder in it."""

    archive: Location
    folder: str  # Empty, or with its last slash.

    @classmethod
    def at(cls, root: Location) -> "InArchive | None":
        """For "photos.zip" or "photos.zip/train". A real folder may have such a name too."""
        folder = ""
        while root.name:
            if root.name.lower().endswith(_SUFFIXES) and root.is_file():
                return cls(root, folder)
            root, folder = root.parent, f"{root.name}/{folder}"
        return None


def archived_images(
    place: InArchive, storage: Storage, classes: Collection[str]
) -> tuple[Listing, Member]:
    """Folders around all the images are left out, unless they are among `classes`."""
    is_zip = place.archive.name.lower().endswith(".zip")
    scan = _scan_zip if is_zip else _scan_tar
    ((file, notes),) = indexed = index_archives([place.archive], storage, "archive files 2", scan)
    names = notes["names"].tobytes().decode(errors="surrogateescape").split("\0")[:-1]
    folder = _root_folder(names, place.folder, classes)
    # Of members with the same name, the last counts, as it does on unpacking.
    rows = {x[len(folder) :]: k for k, x in enumerate(names) if x.startswith(folder)}
    root = place.archive / folder if folder else place.archive
    listing = _listing(root, rows)
    picked = np.array([rows[name] for name in listing.names])
    codes = notes["fault"][picked].astype(np.int32)
    causes = notes["causes"].tolist()
    references = np.zeros(len(picked), ZIPPED_ROW if is_zip else EXTENT)
    references["offset"], references["size"] = notes["offset"][picked], notes["size"][picked]
    if is_zip:
        references["unpacked"] = notes["unpacked"][picked] * (codes == 0)
        sizes = functools.partial(np.maximum, references["size"], references["unpacked"])
        index = RowIndex(ArrayPart(references), bytes, file, unzip_rows, sizes=sizes)
    else:
        index = RowIndex(ArrayPart(references), bytes, tar_walk.objects_of(indexed)[0])
    named = PackedNames(listing.names, "utf-8")
    part = IdentifiedPart(
        references.shape,
        np.dtype(object),
        row_index=index._replace(in_archive=True),
        row_names=RowNames(f"{root}/", named),
        identity=hashlib.blake2b(named.packed.tobytes() + notes["identity"].tobytes()).digest(),
    )
    return listing, Member.whole(Column("image", (part,)), [KnownFaults.of(codes, causes)])


def zip_holds_images(file: Archive) -> bool:
    """A Zarr store may hold a few too, and does not count."""
    names = [x.filename for x in read_directory(file, file.path)[0]]
    if any(name.rpartition("/")[2] in ROOT_DOCUMENTS for name in names):
        return False
    return any(_is_image(_tidy(name)) for name in names)


def _is_image(name: str) -> bool:
    return name.lower().endswith(image_listing.SUFFIXES)


def _root_folder(names: Sequence[str], given: str, classes: Collection[str]) -> str:
    """A `given` folder may leave out those that are around all the images."""
    images = sorted(filter(_is_image, names))
    around = common_folder(images).split("/")[:-1]
    if not given:
        return "".join(f"{x}/" for x in itertools.takewhile(lambda x: x not in classes, around))
    starts = itertools.accumulate((f"{x}/" for x in around), initial="")
    folders = (start + given for start in starts)
    return next((x for x in folders if any(name.startswith(x) for name in images)), given)


def _listing(root: Location, names: Collection[str]) -> Listing:
    by_folder, skipped = collections.defaultdict[str, list[str]](list), []
    for name in names:
        top, slash, _ = name.partition("/")
        images = by_folder[top if slash else ""]
        if _is_image(name):
            images.append(name)
        elif name.lower().endswith(image_listing.UNSUPPORTED):
            skipped.append(name)
        elif slash and not name.endswith("/") and "." not in name.rpartition("/")[2]:
            skipped.append(name)  # Only reading it would tell whether it is an image.
    for images in by_folder.values():
        images.sort(key=lambda name: name.rpartition("/"))
    loose = by_folder.pop("", [])
    return Listing.of(root, loose, dict(sorted(by_folder.items())), skipped)


def _tidy(name: str) -> str:
    """Empty for clutter. Some archivers on Windows write backslashes."""
    name = name.replace("\\", "/").removeprefix("./").lstrip("/")
    return "" if is_clutter(name) or "/../" in f"/{name}" else name


def _name_in_zip(entry: zipfile.ZipInfo) -> str:
    """Archivers on Linux and macOS write the file system's UTF-8, and may not say so."""
    if entry.flag_bits & _SAYS_UTF8 or entry.create_system != _UNIX:
        return entry.filename
    return entry.filename.encode("cp437", "replace").decode(errors="surrogateescape")


def _scan_zip(file: Archive, progress: Progress) -> Notes:
    listed, entries = read_directory(file, file.path)
    progress.entries, survey = len(listed), Survey("it is not a plain file")
    for row, (header, _, end, _, size, _, method) in enumerate(entries.tolist()):
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            how = zipfile.compressor_names.get(method, f"method {method}")  # type: ignore[attr-defined]
            if _is_image(listed[row].filename):
                raise DataError(
                    f"{file.path} is packed with {how}; unpack it, or pack it with zip -0"
                )
        elif size > MAX_MEMBER_BYTES:
            survey.fail(row, TOO_LARGE)
        else:
            survey.add(row, header, end - header, b"")
    names = [_tidy(_name_in_zip(x)) for x in listed]
    return _notes(names, survey, entries["crc"].astype("<u4")) | {"unpacked": entries["size"]}


def _scan_tar(file: Archive, progress: Progress) -> Notes:
    names, survey, digest, last = (
        list[str](),
        Survey("it is not a plain file"),
        hashlib.blake2b(),
        None,
    )
    with tar_walk.walking(file, progress) as walk:
        for row, info in enumerate(walk):
            names.append(_tidy(info.name + "/" * info.isdir()))
            last = row if _is_image(names[-1]) else last
            if info.type not in tar_walk.PLAIN_TYPES or info.sparse is not None:
                survey.fail(row, tar_walk.NOT_PLAIN)
                continue
            survey.add(row, info.offset_data, info.size, b"")
            digest.update(info.size.to_bytes(8, "little"))
            digest.update(walk.read(info, EXCERPT_BYTES) if row < FILE_EXCERPTS else b"")
    if walk.damage and last is not None:
        survey.fail(last, walk.damage)
    return _notes(names, survey, np.frombuffer(digest.digest(), np.uint8)) | walk.notes()


def _notes(names: list[str], survey: Survey, identity: Array) -> Notes:
    packed = PackedNames(names, "utf-8").packed
    return survey.notes(len(names)) | {"names": packed, "identity": identity}
