"""Archives, tables, downloads and images."""

import gzip
import io
import json
import re
import struct
import tarfile
import zipfile
import zlib
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from PIL import Image, ImageOps

import stoker
from stoker import transforms as T
from tests.sources.formats.members.support import npy, png, write_tar
from tests.stress.caps import SCALE
from tests.stress.damage.harms import in_bytes, in_json, sealed, within
from tests.stress.damage.places import locate
from tests.stress.damage.trials import ROWS, Specimen, by_row, numbers, read_source

X = numbers(6, 8)
_SIDE, _CROP = int(40 * SCALE**0.5), 16
_PHOTO = np.random.default_rng(0).integers(64, size=(_SIDE, _SIDE + 8, 3), dtype=np.uint8)


def _reader(make, path, folder, remote=False):
    def read(dice):
        place, access = locate(path, folder, remote)
        return read_source(make(place, **access), dice)

    return read


def npy_file(folder, remote=False, order="C"):
    np.save(path := folder / "a.npy", np.asarray(X, order=order))
    read = _reader(lambda x, **access: stoker.Arrays({"x": x}, **access), path, folder, remote)
    return Specimen({path: in_bytes(b"'descr", reach=60)}, read, lambda: {"x": np.load(path)})


def cifar(folder, packed):
    records = numbers(3073, dtype="u1")
    (path := folder / "data_batch_1.bin").write_bytes(records.tobytes())

    def reference():
        found = np.fromfile(path, np.uint8).reshape(-1, 3073)
        return {"image": found[:, 1:].reshape(-1, 3, 32, 32), "label": found[:, 0]}

    if packed:
        whole = write_tar(folder / "a.tar", {path.name: records.tobytes()}).read_bytes()
        (path := folder / "cifar.tar.gz").write_bytes(gzip.compress(whole, 1, mtime=0))
    read = _reader(stoker.Cifar, path, folder)
    return Specimen({path: in_bytes(reach=16)}, read, None if packed else reference)


def mnist(folder, suffix=""):
    images, labels = (folder / f"train-{x}-ubyte{suffix}" for x in ("images-idx3", "labels-idx1"))
    pack = partial(gzip.compress, mtime=0) if suffix else bytes
    images.write_bytes(pack(struct.pack(">4i", 0x803, ROWS, 6, 8) + X.astype("u1").tobytes()))
    labels.write_bytes(pack(struct.pack(">2i", 0x801, ROWS) + numbers(dtype="u1").tobytes()))

    def reference():
        count, *sides = struct.unpack(">3i", images.read_bytes()[4:16])
        pixels = np.fromfile(images, np.uint8, offset=16).reshape(count, 1, *sides)
        return {"image": pixels, "label": np.fromfile(labels, np.uint8, offset=8)}

    harms = dict.fromkeys([images, labels], in_bytes(reach=16))
    return Specimen(harms, _reader(stoker.Mnist, folder, folder), None if suffix else reference)


_PARSERS = {
    "npy": lambda x: np.load(io.BytesIO(x)),
    "cls": int,
    "txt": bytes.decode,
    "json": lambda x: json.loads(x)["box"],
}
_FIELDS = {"npy": "npy", "cls": "cls", "txt": "txt", "json": "json.box"}


def _members(key):
    box = json.dumps({"box": [key, 0.5]}).encode()
    return {"npy": npy(X[key]), "cls": b"%d" % key, "txt": b"row %d" % key, "json": box}


class _Parsed(list):
    """Each member is parsed only when it is asked for."""

    def __getitem__(self, k):
        extension, data = super().__getitem__(k)
        return _PARSERS[extension](data)


def _seal_tar(data):
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def _in_tar_sizes(data, dice):
    """In base 256, which has room for any size, and sometimes as an extension's."""
    at = dice.choice([x.start() - 257 for x in re.finditer(b"ustar", data)])
    size = dice.choice([-1, -512, -1024, -(2**70), 2**33, 2**50, 2**63, 2**80])
    field = (size % 2**96 | 1 << 95).to_bytes(12)
    kind = dice.choice([b"0", b"0", b"x", b"g", b"L", b"S"])
    changed = data[: at + 124] + field + data[at + 136 : at + 156] + kind + data[at + 157 :]
    return changed, f"the header at {at} has type {kind} and size {size}"


def tar(folder, harm, packed=False, remote=False):
    count = ROWS // 4
    members = {f"{k:04}.{x}": data for k in range(count) for x, data in _members(k).items()}
    path = write_tar(folder / "a.tar", members)
    if packed:
        path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))

    def reference():
        samples = {}
        with tarfile.open(path) as archive:
            try:
                for info in archive:
                    key, _, extension = info.name.partition(".")
                    if extension.lower() in _FIELDS and info.isfile():
                        sample = samples.setdefault(key, {})
                        sample[extension.lower()] = archive.extractfile(info).read()
            except (tarfile.TarError, ValueError, OSError):
                pass  # What came before still counts.
        return {x: _Parsed((x, y.get(x)) for y in samples.values()) for x in _FIELDS}

    read = _reader(partial(stoker.Tar, fields=_FIELDS), path, folder, remote)
    return Specimen({path: harm}, read, None if packed else reference)


def json_members(folder):
    members = {f"{k}.json": _members(k)["json"] for k in range(3)}
    (loose := folder / "1.json").write_bytes(members["1.json"])

    def read(dice):
        path = write_tar(folder / "a.tar", members | {loose.name: loose.read_bytes()})
        found = read_source(stoker.Tar(path, {"json": "json.box"}), dice)
        return {key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in found.items()}

    def reference():
        return {
            "json": _Parsed(
                ("json", x) for x in (members | {"1.json": loose.read_bytes()}).values()
            )
        }

    return Specimen({loose: in_json}, read, reference)


def image_zip(folder, method, remote=False):
    with zipfile.ZipFile(path := folder / "a.zip", "w") as archive:
        for k in range(ROWS // 4):
            archive.writestr(zipfile.ZipInfo(f"{k:04}.png"), png(k), method)

    def read(dice):
        """By the images' own content, since a damaged name moves one or hides it."""
        place, access = locate(path, folder, remote)
        found = read_source(stoker.ImageFolder(place, **access), dice)
        return {("image", x.tobytes()): True for x in found.values() if np.ndim(x)}

    return Specimen({path: in_bytes(b"PK", reach=50)}, read)


def parquet(folder, **options):
    columns = {
        "label": numbers(),
        "vector": pa.FixedSizeListArray.from_arrays(X.ravel().astype("f4"), 48),
        "tokens": [list(range(k % 5)) for k in range(ROWS)],
        "text": [f"row {k}" for k in range(ROWS)],
    }
    notes = {"info": {"features": {"label": {"_type": "ClassLabel", "names": [*"abcdefghi"]}}}}
    table = pa.table(columns).replace_schema_metadata({"huggingface": json.dumps(notes)})
    pq.write_table(table, path := folder / "a.parquet", row_group_size=ROWS // 2, **options)
    footer = int.from_bytes(path.read_bytes()[-8:-4], "little")

    class Cells:
        def __init__(self, name):
            self._name, self._file = name, pq.ParquetFile(path)
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            self._starts = np.cumsum([0, *(x.num_rows for x in groups)])
            self.shape = (self._starts[-1],)

        def __getitem__(self, row):
            group = int(self._starts.searchsorted(row, "right") - 1)
            cell = self._file.read_row_group(group, [self._name])[0][row - self._starts[group]]
            return cell.as_buffer().to_pybytes() if cell.type == pa.string() else cell.as_py()

    harm = in_bytes(b"(?s).(?=.{%d}\\Z)" % (footer + 8), reach=footer)

    def read(dice):
        """A damaged schema may make a column a struct, whose members have other names."""
        found = read_source(stoker.Parquet(path, list(columns)), dice)
        return {key: x for key, x in found.items() if key[0] in columns}

    return Specimen({path: harm}, read, lambda: {x: Cells(x) for x in columns})


def parquet_notes(folder):
    """Hugging Face's and pandas' JSON. It may change what codes are called, but no number."""
    features = {"label": {"_type": "ClassLabel", "names": [*"abcdefghi"]}, "x": {"_type": "Value"}}
    features["grid"] = {"_type": "Array2D", "shape": [6, 8]}
    about = {"name": "x", "field_name": "x", "pandas_type": "float32", "numpy_type": "float32"}
    notes = {
        "huggingface": {"info": {"features": features}},
        "pandas": {"index_columns": ["label"], "columns": [about]},
    }
    for name, content in notes.items():
        (folder / name).write_text(json.dumps(content))
    table = pa.table({"label": numbers(), "x": numbers(dtype="f4"), "grid": X.tolist()})

    def read(dice):
        noted = table.replace_schema_metadata({x: (folder / x).read_bytes() for x in notes})
        pq.write_table(noted, folder / "a.parquet")
        return read_source(stoker.Parquet(folder / "a.parquet"), dice)

    return Specimen({folder / x: in_json for x in notes}, read)


def _seal_png(data):
    at, data = 8, bytearray(data)
    while (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        data[end : end + 4] = zlib.crc32(data[at + 4 : end]).to_bytes(4)
        at = end + 4
    return bytes(data)


def _image(path, harm, reference, mode="RGB"):
    """The whole image, and a crop through a loader, which decodes only what it needs."""

    def read(dice):
        source = stoker.ImageFolder(path.parent, mode=mode)
        on_error, crop = dice.choice(["raise", "mask"]), {"image": T.CenterCrop(_CROP)}
        with stoker.Loader(source, 1, transform=crop, on_error=on_error, output="numpy") as loader:
            (batch,) = loader
            crops = [batch["image"][0].copy()] if batch.get("_valid", [True])[0] else []
        whole = source[0]["image"]
        return by_row(
            {"whole": [whole]} | ({"crop": crops} if min(whole.shape[1:]) >= _CROP else {})
        )

    def both():
        whole = reference()
        top, left = (round((side - _CROP) / 2) for side in whole.shape[1:])
        return {"whole": [whole], "crop": [whole[:, top : top + _CROP, left : left + _CROP]]}

    return Specimen({path: harm}, read, both if reference else None)


def picture(folder, name, harm, mode="RGB", checked=False, turned=False, **options):
    if turned:
        options["exif"] = exif = Image.Exif()
        exif[0x112] = 6
    Image.fromarray(_PHOTO).convert(mode).save(path := folder / name, **options)

    def reference():
        with Image.open(path) as image:
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB")).transpose(2, 0, 1)

    return _image(path, harm, None if checked else reference)


def png_orientation(folder):
    data = next(iter(picture(folder, "a.png", None, turned=True).harms)).read_bytes()
    start = data.index(b"eXIf") + 4
    harm = within([(start, int.from_bytes(data[start - 8 : start - 4]) + 4)])
    return picture(folder, "a.png", harm, checked=True, turned=True)


def tiff(folder, **options):
    bands = _PHOTO.transpose(2, 0, 1).astype("u2")
    tifffile.imwrite(path := folder / "a.tif", bands, photometric="minisblack", **options)

    def reference():
        with tifffile.TiffFile(path) as file:
            pages = [file.pages[0]]
            pages += [
                x for x in file.pages[1:] if (x.shape, x.dtype) == (pages[0].shape, pages[0].dtype)
            ]
            return np.stack([x.asarray() for x in pages])

    return _image(path, in_bytes(b"\0\1\4\0\1\0\0\0", reach=160), reference, "STORED")


_TAR = in_bytes(rb"\d{4}\.\w+\0", b"\x93NUMPY", reach=160)
_TAR_HEADER = sealed(in_bytes(b"0000644\0", reach=60), _seal_tar)
_JPEG, _PNG = in_bytes(b"\xff[\xc0-\xe1]", reach=24), in_bytes(b"IHDR|PLTE|IDAT|eXIf", reach=20)
KINDS = {
    "npy": npy_file,
    "npy at a URL": partial(npy_file, remote=True, order="F"),
    "cifar": partial(cifar, packed=False),
    "cifar packed": partial(cifar, packed=True),
    "mnist": mnist,
    "mnist packed": partial(mnist, suffix=".gz"),
    "tar": partial(tar, harm=_TAR),
    "tar headers": partial(tar, harm=_TAR_HEADER),
    "tar at a URL": partial(tar, harm=_TAR_HEADER, remote=True),
    "tar sizes": partial(tar, harm=sealed(_in_tar_sizes, _seal_tar)),
    "tar packed": partial(tar, harm=in_bytes(), packed=True),
    "tar json": json_members,
    "zip": partial(image_zip, method=zipfile.ZIP_DEFLATED),
    "zip at a URL": partial(image_zip, method=zipfile.ZIP_STORED, remote=True),
    "parquet": parquet,
    "parquet plain": partial(parquet, compression="none", store_schema=False),
    "parquet notes": parquet_notes,
    "jpeg": partial(picture, name="a.jpg", harm=_JPEG, turned=True),
    "jpeg progressive": partial(picture, name="a.jpg", harm=_JPEG, progressive=True),
    "jpeg cmyk": partial(picture, name="a.jpg", harm=_JPEG, mode="CMYK"),
    "png": partial(picture, name="a.png", harm=_PNG, checked=True),
    "png orientation": png_orientation,
    "png sealed": partial(picture, name="a.png", harm=sealed(_PNG, _seal_png)),
    "png palette": partial(picture, name="a.png", harm=sealed(_PNG, _seal_png), mode="P"),
    "webp": partial(picture, name="a.webp", harm=in_bytes(reach=40)),
    "bmp": partial(picture, name="a.bmp", harm=in_bytes(reach=54)),
    "tiff": tiff,
    "tiff tiles": partial(tiff, tile=(32, 32), compression="zlib"),
}
