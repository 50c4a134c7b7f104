import gzip
import struct

import numpy as np
import pytest

import stoker

IMAGES = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
LABELS = np.array([3, 1, 4, 1, 5, 9], np.uint8)


def idx(values):
    return (
        struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape) + values.tobytes()
    )


def write(folder, images=None, labels=None, suffix="", dash="-"):
    folder.mkdir(parents=True, exist_ok=True)
    contents = {
        f"images{dash}idx3": images or idx(IMAGES),
        f"labels{dash}idx1": labels or idx(LABELS),
    }
    for name, content in contents.items():
        packed = gzip.compress(content) if suffix else content
        (folder / f"train-{name}-ubyte{suffix}").write_bytes(packed)


@pytest.mark.parametrize(
    ("nested", "suffix", "dash"), [("", "", "-"), ("", "", "."), ("MNIST/raw", ".gz", "-")]
)
def test_each_usual_layout(tmp_path, nested, suffix, dash):
    write(tmp_path / nested, suffix=suffix, dash=dash)
    (batch,) = stoker.Loader(stoker.open(tmp_path), 6)
    np.testing.assert_array_equal(batch["image"], IMAGES[:, None], strict=True)
    np.testing.assert_array_equal(batch["label"], LABELS.astype(np.int64), strict=True)


def test_the_real_test_split(shared_data):
    source = stoker.Mnist(shared_data / "mnist", split="test")
    pixels = gzip.decompress((shared_data / "mnist" / "t10k-images-idx3-ubyte.gz").read_bytes())
    assert source.column("image").tobytes() == pixels[16:]
    assert source.column("label")[:5].tolist() == [7, 2, 1, 0, 4]
    with pytest.raises(stoker.DataError, match='split="test"'):
        stoker.Mnist(shared_data / "mnist")


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"images": idx(IMAGES)[:-1]}, "images.* is cut off"),
        ({"images": idx(IMAGES)[:9]}, "images.* cut off"),
        ({"labels": idx(LABELS[:5])}, "6 images, but .* 5 labels"),
        ({"labels": idx(LABELS + 1)}, "row 5: label 10"),
        ({"labels": idx(IMAGES)}, "labels.* not an idx file"),
    ],
)
def test_bad_files_are_named(tmp_path, damage, message, suffix):
    write(tmp_path, suffix=suffix, **damage)
    with pytest.raises(stoker.DataError, match=message):
        stoker.Mnist(tmp_path)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_any_flipped_header_bit_is_refused(tmp_path, suffix):
    for bit in range(16 * 8):
        content = bytearray(idx(IMAGES))
        content[bit // 8] ^= 1 << bit % 8
        write(tmp_path, images=bytes(content), suffix=suffix)
        with pytest.raises(stoker.DataError, match="train-images"):
            stoker.Mnist(tmp_path)


def write_emnist(folder, variant, labels):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"emnist-{variant}-test-images-idx3-ubyte").write_bytes(idx(IMAGES))
    (folder / f"emnist-{variant}-test-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(labels)))
    return folder / f"emnist-{variant}-test-images-idx3-ubyte"


@pytest.mark.parametrize(
    ("variant", "last", "name"), [("balanced", 46, "t"), ("byclass", 61, "z"), ("letters", 26, "z")]
)
def test_emnist(tmp_path, variant, last, name):
    labels = LABELS + (last - 9)
    file = write_emnist(tmp_path / "EMNIST" / "raw", variant, labels)
    source = stoker.open(tmp_path, split="test")
    np.testing.assert_array_equal(source.column("image"), IMAGES[:, None])
    assert source.classes[source[5]["label"]] == name == source.classes[-1]

    write_emnist(file.parent, "digits", LABELS)
    with pytest.raises(stoker.DataError, match=r"several kinds of EMNIST .* such as"):
        stoker.Mnist(tmp_path, "test")
    assert stoker.open(file).column("label").tolist() == labels.tolist()


@pytest.mark.parametrize(("folder", "last"), [("FashionMNIST", "Ankle boot"), ("KMNIST", "wo")])
def test_relatives_with_the_same_file_names(tmp_path, folder, last):
    write(tmp_path / folder / "raw")
    assert stoker.open(tmp_path).classes[9] == stoker.Mnist(tmp_path / folder).classes[9] == last
    write(tmp_path / "MNIST" / "raw")
    assert stoker.Mnist(tmp_path).classes[9] == "9"
