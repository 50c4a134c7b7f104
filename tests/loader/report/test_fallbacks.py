"""No slower route is taken without a word."""

import json

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import stoker
from stoker import transforms as T
from stoker.cli import app
from tests.codecs.images import support as images
from tests.sources.formats.hdf5.support import numbers, run_python, write, write_virtual

PHOTO = images.photo(24, 24)
CROP = {"image": [T.CenterCrop(16), T.ToFloat()]}

WITHOUT_NATIVE_ROUTES = """
import json, warnings
from typer.testing import CliRunner
import stoker
from stoker.cli import app
from stoker.codecs.chunks import symbols
from stoker.sources.formats.hdf5 import library

def addresses(codec, *functions):
    raise symbols.Unavailable("a test hid it")

symbols.addresses = addresses
said = {}
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    for path in sys.argv[1:] * 2:
        source = stoker.open(path)
        crop = {"image": stoker.transforms.CenterCrop(16)} if "image" in source.fields else None
        loader = stoker.Loader(source, 2, transform=crop)
        next(iter(loader))
        inspected = CliRunner().invoke(app, ["inspect", path]).stdout
        said[path] = loader.stats().fallbacks, inspected
    library._library = object
    for _ in range(2):
        stoker.HDF5(sys.argv[1])
    version = CliRunner().invoke(app, ["--version"]).stdout
warned = [str(x.message) for x in seen if x.category is stoker.StokerWarning]
print(json.dumps([warned, list(said.values()), version]))
"""


def after_an_epoch(source, **options):
    loader = stoker.Loader(source, 4, **options)
    list(loader)
    stats = loader.stats()
    assert all(f"\nFallback: {sentence}\n" in str(stats) for sentence in stats.fallbacks)
    return stats.fallbacks


def inspected(path):
    lines = CliRunner().invoke(app, ["inspect", str(path)]).stdout.splitlines()
    return tuple(x.removeprefix("Fallback: ") for x in lines if x.startswith("Fallback: "))


def test_a_missing_library_warns_once_and_shows_everywhere(tmp_path):
    large = write(tmp_path / "a.h5", {"x": np.zeros((40, 10**6), "u1")}, compression="gzip")
    folder = images.write(tmp_path / "photos", [images.encode(PHOTO)] * 2)
    warned, said, version = json.loads(run_python(WITHOUT_NATIVE_ROUTES, large, folder))

    causes = ["gzip codec cannot be reached", "libjpeg cannot be reached", "H5Pget_chunk_opts"]
    assert len(warned) == len(causes)
    assert all(cause in warning for cause, warning in zip(causes, warned, strict=True))
    for cause, ([sentence], shown) in zip(causes[:2], said, strict=True):
        assert cause in sentence
        assert "a test hid it" in sentence
        assert f"Fallback: {sentence}" in shown
    for line in ("HDF5 chunks: through h5py", "gzip: through h5py", "JPEG: through Pillow"):
        assert line in version


@pytest.mark.parametrize("storage", ["scaleoffset", "virtual"])
def test_small_data_through_h5py_gets_a_line_and_no_warning(tmp_path, storage):
    values = numbers((20, 8), "i4")
    if storage == "virtual":
        path = write_virtual(tmp_path, [values, values])
    else:
        path = write(tmp_path / "a.h5", {"x": values}, scaleoffset=0)
    [sentence] = after_an_epoch(stoker.HDF5(path))
    assert sentence.startswith("'x' is read through h5py, one thread at a time")
    assert storage in sentence
    assert inspected(path) == (sentence,)


def test_much_data_through_h5py_warns_once_if_it_is_used(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("a", "b"):
            file.create_dataset(name, data=np.zeros((40, 250_000), "i4"), scaleoffset=0)
        file["label"] = np.arange(40)
    source = stoker.HDF5(tmp_path / "a.h5")
    with pytest.warns(stoker.StokerWarning, match="'a' is read .* 40 MB.* 'b' is read") as seen:
        stoker.Loader(source, 4)
    assert len(seen) == 1
    assert after_an_epoch(source.select("label")) == ()


def test_only_the_files_that_need_h5py_are_counted(tmp_path):
    values = {"x": numbers((20, 8), "i4"), "text": np.array(["a"] * 20, h5py.string_dtype())}
    plain = write(tmp_path / "a.h5", values, compression="gzip")
    assert after_an_epoch(stoker.HDF5(plain)) == ()
    odd = write(tmp_path / "b.h5", {"x": values["x"]}, scaleoffset=0)
    [sentence] = after_an_epoch(stoker.HDF5([plain, odd], ["x"]))
    assert "in 1 of 2 files" in sentence


def test_pngs_get_a_line_and_no_warning(tmp_path):
    images.write(tmp_path, {"a.JPG": images.encode(PHOTO)})
    assert after_an_epoch(stoker.ImageFolder(tmp_path), transform=CROP) == inspected(tmp_path) == ()
    images.write(tmp_path, {"b.png": images.encode(PHOTO, "PNG")})
    expected = ("In 'image', images that are not JPEG are decoded whole, through Python.",)
    assert after_an_epoch(stoker.ImageFolder(tmp_path), transform=CROP) == expected
    assert inspected(tmp_path) == expected


def test_what_only_decoding_shows_is_in_the_stats(tmp_path):
    images.write(tmp_path, [images.encode(PHOTO.convert("CMYK"))])
    [sentence] = after_an_epoch(stoker.ImageFolder(tmp_path), transform=CROP)
    assert "CMYK" in sentence

    stored = stoker.Arrays({"image": np.frombuffer(images.encode(PHOTO, "PNG"), "u1")[None]})
    [sentence] = after_an_epoch(stored, transform={"image": [T.Decode(), *CROP["image"]]})
    assert "not JPEG" in sentence
