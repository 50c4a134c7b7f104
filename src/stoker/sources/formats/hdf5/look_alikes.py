"""Says what a file is that HDF5 cannot open."""

import re
import zlib
from pathlib import Path

from stoker.io.remote.url import Url
from stoker.io.storage import Location
from stoker.sources.formats.zarr.opening import has_root_document, looks_like_zarr
from stoker.sources.formats.zarr.stores import ROOT_DOCUMENTS
from stoker.sources.formats.zip_directory import ZIP_START

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_START_BYTES = 4096
_GZIP = b"\x1f\x8b"
_CONVERT = "which Stoker does not read; load it with {} and pass the arrays to stoker.Arrays"
_UNPACK = "; unpack it first"
_IMAGE = "it is one image; open the folder that holds it"
# Each signature, with its offset.
_FORMATS = {
    (0, b"CDF\x01"): "it is classic netCDF; convert it with nccopy -k nc4",
    (0, b"CDF\x02"): "it is classic netCDF; convert it with nccopy -k nc4",
    (0, b"CDF\x05"): "it is classic netCDF; convert it with nccopy -k nc4",
    (0, b"MATLAB 5"): "it is an older MATLAB file; save it with -v7.3",
    (0, b"\x0e\x03\x13\x01"): "it is HDF4; convert it with h4toh5",
    (0, b"version https://git-lfs"): "it is a Git LFS pointer; run git lfs pull",
    (344, b"n+1\0"): "it is NIfTI, " + _CONVERT.format("nibabel"),
    (344, b"ni1\0"): "it is NIfTI, " + _CONVERT.format("nibabel"),
    (4, b"n+2\0"): "it is NIfTI, " + _CONVERT.format("nibabel"),
    (128, b"DICM"): "it is DICOM, " + _CONVERT.format("pydicom"),
    (0, b"NRRD000"): "it is NRRD, " + _CONVERT.format("pynrrd"),
    (0, b"ObjectType = "): "it is MetaImage, " + _CONVERT.format("SimpleITK"),
    (208, b"MAP \x44"): "it is MRC, " + _CONVERT.format("mrcfile"),
    (0, b"SIMPLE  ="): "it is FITS, " + _CONVERT.format("astropy"),
    (0, b"GRIB\0"): "it is GRIB, " + _CONVERT.format("cfgrib"),
    (0, b"GRIB\xff"): "it is GRIB, " + _CONVERT.format("cfgrib"),
    (0, b"PAR1\x15"): "it is Parquet; open it with stoker.Parquet",
    (0, b"ARROW1\0"): "it is Arrow, " + _CONVERT.format("pyarrow"),
    (0, b"root\0"): "it is ROOT, " + _CONVERT.format("uproot"),
    (0, b"SQLite format 3\0"): "it is an SQLite database, " + _CONVERT.format("sqlite3"),
    (7, b'\0{"'): "it is safetensors, " + _CONVERT.format("safetensors"),
    **{(0, bytes([0x80, n])): "it is a pickle, " + _CONVERT.format("pickle") for n in range(2, 6)},
    (0, b"\x93NUMPY"): "it is a NumPy array; pass its path to stoker.Arrays",
    (0, ZIP_START): "it is a ZIP archive, as PyTorch's and NumPy's files are too" + _UNPACK,
    (257, b"ustar"): "it is a tar archive" + _UNPACK,
    (0, _GZIP): "it is compressed with gzip" + _UNPACK,
    (4, b"1AY&SY"): "it is compressed with bzip2" + _UNPACK,
    (0, b"\xfd7zXZ"): "it is compressed with xz" + _UNPACK,
    (0, b"\x28\xb5\x2f\xfd"): "it is compressed with zstd" + _UNPACK,
    (0, b"\xff\xd8\xff"): _IMAGE,
    (0, b"\x89PNG"): _IMAGE,
    (0, b"II*\0"): _IMAGE,
    (0, b"MM\0*"): _IMAGE,
}
_FAMILY = (
    "it is one member of a file that HDF5's family driver cut into several; join them with "
    "h5repart -family_to_single"
)


def other_format(path: Location) -> str:
    """What a file without HDF5's signature is, and what to do with it. Empty if unknown."""
    start = _start_of(path)
    if _describes_zarr(path):
        return f"it is part of the Zarr store {path.parent}; open that with stoker.Zarr"
    if start.startswith(ZIP_START) and looks_like_zarr(path):
        return "it is a Zarr store; open it with stoker.Zarr"
    if not start:
        return "it is empty"
    if start.startswith(_GZIP):  # NIfTI files mostly are.
        try:
            inner = _known_format(zlib.decompressobj(31).decompress(start, _START_BYTES))
        except zlib.error:
            inner = ""
        return inner or _known_format(start)
    if _follows_first_member(path):
        return _FAMILY
    return _known_format(start)


def partial_file(path: Location) -> str:
    """Why a file with HDF5's signature is only a part of the whole, if a file driver made it so."""
    start = _start_of(path)
    if b"NCSAmult" in start:
        return "it holds only the metadata of a file that HDF5's split or multi driver wrote"
    if b"NCSAfami" in start:
        return _FAMILY
    # The newer superblocks keep the driver's name elsewhere, so look for the second member.
    second = _sibling(path, 1)
    if second and second != path and second.is_file() and _follows_first_member(second):
        return _FAMILY
    return ""


def _describes_zarr(path: Location) -> bool:
    return path.name in (*ROOT_DOCUMENTS, ".zattrs") and has_root_document(path.parent)


def _known_format(start: bytes) -> str:
    return next((x for (at, magic), x in _FORMATS.items() if start.startswith(magic, at)), "")


def _follows_first_member(path: Location) -> bool:
    first = _sibling(path, 0)
    if not first or not first.is_file() or _start_of(path).startswith(SIGNATURE):
        return False
    start = _start_of(first)
    return start.startswith(SIGNATURE) and (b"NCSAfami" in start or _is_cut_short(first, start))


def _is_cut_short(path: Path, start: bytes) -> bool:
    """Whether a superblock of version 2 or 3 puts the file's end past its size."""
    if len(start) < 48 or start[8] < 2:
        return False
    width = start[9]
    return int.from_bytes(start[12 + 2 * width : 12 + 3 * width], "little") > path.stat().st_size


def _sibling(path: Location, number: int) -> Path | None:
    """The name with `number` in place of the last number in its stem. No URL is guessed."""
    found = re.fullmatch(r"(.*?)(\d+)(\D*)", path.stem)
    if found is None or isinstance(path, Url):
        return None
    names = (f"{found[1]}{number:0{width}}{found[3]}" for width in (len(found[2]), 1))
    return next((x for name in names if (x := path.with_stem(name)).is_file()), None)


def _start_of(path: Location) -> bytes:
    if isinstance(path, Url):
        return path.uncached().read_start(_START_BYTES)
    with path.open("rb") as stream:
        return stream.read(_START_BYTES)
