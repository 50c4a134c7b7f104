"""What each kind of column becomes, as pyarrow, pandas and Hugging Face write it."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from tests.sources.formats.parquet.support import lists, loader_of, png, write

CUBE = np.arange(5 * 2 * 3, dtype=np.int16).reshape(5, 2, 3)
NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
TIMES = ["M8[D]", "M8[ms]", "M8[ns]", "m8[us]"]
ARRAYS = {
    **{x: (pa.array(a), a) for x in NUMBERS + TIMES for a in [np.arange(-2, 3).astype(x)]},
    "fixed lists": (lists(CUBE), CUBE),
    "lists of bools": (lists(CUBE % 3 == 0), CUBE % 3 == 0),
    "plain lists of one length": (pa.array(list(CUBE[:, 0])), CUBE[:, 0]),
    "plain lists of one value": (pa.array(list(CUBE[:, 0, :1])), CUBE[:, 0, :1]),
    "nested large lists": (pa.array(CUBE.tolist(), pa.large_list(pa.list_(pa.int16()))), CUBE),
    "tensors": (pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE), CUBE),
    "decimals": (pa.array([decimal.Decimal("0.07")] * 5), np.full(5, 0.07)),
    "a time zone": (
        pa.array([datetime.datetime.fromisoformat("2020-01-01T01:00+01:00")] * 5),
        np.full(5, "2020-01-01", "M8[us]"),
    ),
}
OBJECTS = {
    "text": pa.array(["", "é", "007", "a\0b", "x"]),
    "large text": pa.array(["", "é", "b", "c", "d"], pa.large_string()),
    "categories": pa.array(["b", "a", "b", "c", "c"]).dictionary_encode(),
    "bytes": pa.array([b"", b"\0\xff", b"a", b"", b""]),
    "bytes of one length": pa.array([b"a\0"] * 5, pa.binary(2)),
    "ragged": pa.array([[1, 2], [], [3], [4, 5, 6], []]),
    "ragged, as many as if fixed": pa.array([[1, 2], [3, 4], [5], [6, 7, 8, 9], [0]]),
    "fixed but for an empty one": pa.array([[1, 2], [3, 4], [5, 6], [], [7, 8]]),
    "boxes": pa.array([[[1, 2]], [[3, 4], [5, 6]], [], [[7, 8]], []]),
    "lists of text": pa.array([["a", "é"], [], [""], ["b"], ["c"]]),
    "lists of ragged lists": pa.array([[[1], [2, 3]], [], [[]], [[4]], [[5]]]),
}


@pytest.mark.parametrize(("stored", "expected"), ARRAYS.values(), ids=ARRAYS)
def test_numbers(tmp_path, stored, expected):
    source = stoker.Parquet(write(tmp_path / "a.parquet", {"x": stored}, row_group_size=2))
    np.testing.assert_array_equal(source.column("x"), expected, strict=True)


@pytest.mark.parametrize("stored", OBJECTS.values(), ids=OBJECTS)
def test_rows_that_vary_in_length(tmp_path, stored):
    source = stoker.Parquet(write(tmp_path / "a.parquet", {"x": stored}, row_group_size=2))
    rows = [x.tolist() if isinstance(x, np.ndarray) else x for x in source.column("x")]
    assert rows == stored.to_pylist()


@pytest.mark.parametrize("codec", ["none", "gzip", "zstd", "lz4", "brotli"])
def test_a_row_group_larger_than_a_piece(tmp_path, codec):
    x = np.arange(1_200_000, dtype=np.int32).reshape(-1, 300) % 1000
    options = {"compression": codec, "data_page_version": "2.0"}
    source = stoker.Parquet(write(tmp_path / "a.parquet", {"x": lists(x)}, **options))
    np.testing.assert_array_equal(source.subset(slice(1, None, 3)).column("x"), x[1::3])


def test_members_of_structs_also_inside_lists(tmp_path):
    meta = [{"size": {"w": 1, "h": 2}, "id": "a"}, {"size": {"w": 3, "h": 4}, "id": "b"}]
    objects = [[{"box": [0, 1], "class": 7}], [{"box": [2, 3], "class": 8}] * 2]
    path = write(tmp_path / "a.parquet", {"meta": meta, "objects": objects})
    sample = {name: np.asarray(x).tolist() for name, x in stoker.Parquet(path)[1].items()}
    assert sample == {
        "meta.size.w": 3,
        "meta.size.h": 4,
        "meta.id": "b",
        "objects.box": [[2, 3], [2, 3]],
        "objects.class": [8, 8],
    }
    assert stoker.Parquet(path, {"s": "meta.size", "w": "meta.size.w"})[0] == {
        "s.w": 1,
        "s.h": 2,
        "w": 1,
    }


def test_a_data_frame_keeps_its_nans_and_loses_its_unnamed_index(tmp_path):
    vectors = np.array([[1, np.nan], [3, 4], [5, 6]], np.float32)
    frame = pd.DataFrame({"a": [0.5, np.nan, 1], "b": [1, 2, 3], "v": list(vectors)}, [4, 9, 5])
    frame.to_parquet(tmp_path / "a.parquet")
    source = stoker.open(tmp_path / "a.parquet")
    assert list(source.fields) == ["a", "b", "v"]
    np.testing.assert_array_equal(source.column("v"), vectors, strict=True)
    np.testing.assert_array_equal(source.select({"x": ["a", "b"]}).column("x"), frame[["a", "b"]])


def test_repeated_text_counts_at_its_decoded_size(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": ["a" * 5000, "b" * 5000] * 500}, row_group_size=10)
    assert sum(1 for _ in loader_of(stoker.Parquet(path))) == 63
    loader = loader_of(stoker.Parquet(path), "4MB")
    next(iter(loader))
    assert loader.state_dict()["segments"][0]["window"]


def test_columns_that_are_not_read_are_left_out_aloud(tmp_path):
    columns = {"m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "n": [None], "x": [3]}
    path = write(tmp_path / "a.parquet", columns)
    with pytest.warns(stoker.StokerWarning, match=r"left out: 'm' \(a map\), 'n' \(null\)"):
        assert stoker.Parquet(path)[0] == {"x": 3}
    with pytest.raises(stoker.DataError, match="'m' is a map, which is not read"):
        stoker.Parquet(path, "m")
    with pytest.raises(stoker.ConfigError, match="no column 'y'; it has 'm', 'n', 'x'"):
        stoker.Parquet(path, "y")


def test_hugging_faces_features(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 5, 4, 3), np.uint8)
    columns = {
        "photo": [{"bytes": png(x), "path": None} for x in pixels],
        "mask": [{"bytes": png(x[..., 0]), "path": "a.png"} for x in pixels],
        "kind": [1, 0, 1, -1, 0, 0],
        "tags": [[0], [0, 1], [], [1], [1], [1]],
        "grid": [[[1, 2]]] * 6,
    }
    names = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    features = {"photo": {"_type": "Image"}, "mask": {"_type": "Image"}, "kind": names}
    features |= {"tags": {"_type": "List", "feature": names | {"names": ["a", "b"]}}}
    path = write(tmp_path / "a.parquet", columns, features, row_group_size=4)
    source = stoker.Parquet(path, mode={"mask": "MASK"})
    assert list(source.fields) == list(columns)
    assert source.categories == {"kind": ["cat", "dog"], "tags": ["a", "b"]}
    assert stoker.Parquet(path, ["kind", "mask.path"]).classes == ["cat", "dog"]
    for batch in loader_of(source, transform={("photo", "mask"): [T.CenterCrop((5, 4))]}):
        expected = pixels[batch["_id"]].transpose(0, 3, 1, 2)
        np.testing.assert_array_equal(batch["photo"], expected)
        np.testing.assert_array_equal(batch["mask"], expected[:, :1])


def test_lists_of_labels_with_other_names_are_not_concatenated(tmp_path):
    def tagged(stem, names):
        features = {"tags": {"feature": {"_type": "ClassLabel", "names": names}}}
        return stoker.Parquet(write(tmp_path / stem, {"tags": [[0], [1, 0]]}, features))

    one = tagged("a", ["O", "PER"])
    both = stoker.concat([one, tagged("b", ["O", "PER", "LOC"])])
    assert both.categories["tags"] == ["O", "PER", "LOC"] and both[3]["tags"].tolist() == [1, 0]
    with pytest.raises(stoker.DataError, match=r"other categories in .*c than in .*a, "):
        stoker.concat([one, tagged("c", ["PER", "O"])])


@pytest.mark.parametrize("store_schema", [False, True])
def test_sparks_times_do_not_wrap_around(tmp_path, store_schema):
    times = np.array(["0001-01-01", "2024-02-29T12:00:00.000001", "9999-12-31"], "M8[us]")
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    path = write(tmp_path / "a", {"t": times}, **options)
    assert pq.read_metadata(path).schema.column(0).physical_type == "INT96"
    np.testing.assert_array_equal(stoker.Parquet(path).column("t"), times, strict=True)


def test_images_are_told_from_sound_without_hugging_faces_notes(tmp_path):
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    image, audio = ([{"bytes": x, "path": "a"}] for x in (png(pixels), b"RIFF....WAVE"))
    sample = stoker.Parquet(write(tmp_path / "a.parquet", {"image": image, "audio": audio}))[0]
    assert list(sample) == ["image", "audio.bytes", "audio.path"]
    np.testing.assert_array_equal(sample["image"], pixels.transpose(2, 0, 1))


def test_images_are_concatenated_with_those_of_a_folder(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 64, 64, 3), np.uint8)
    images = {"image": [{"bytes": png(x), "path": None} for x in pixels[2:]]}
    write(tmp_path / "a.parquet", images, {"image": {"_type": "Image"}}, row_group_size=2)
    for number in range(2):
        (tmp_path / f"{number}.png").write_bytes(png(pixels[number]))
    both = stoker.concat([stoker.ImageFolder(tmp_path), stoker.Parquet(tmp_path)])
    for memory in ("2GB", "400kB"):
        for batch in loader_of(both, memory, 2, transform={"image": [T.CenterCrop(64)]}):
            np.testing.assert_array_equal(
                batch["image"], pixels[batch["_id"]].transpose(0, 3, 1, 2)
            )


def test_real_photos_from_hugging_face(shared_data):
    path = shared_data / "shards" / "huggingface_photos.parquet"
    source, rows = stoker.open(path), pq.read_table(path).to_pylist()
    assert source.classes[:2] == ["n01503061_bird", "n02084071_dog"]
    for sample, row in zip(source, rows, strict=True):
        expected = np.asarray(Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB"))
        np.testing.assert_array_equal(sample["image"], expected.transpose(2, 0, 1))
        assert sample["label"] == row["label"]
