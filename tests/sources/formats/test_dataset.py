"""`from_dataset`, against what the dataset itself gives."""

import collections
import pickle
import threading

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.prefetch import pool

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 12, 14, 3), np.uint8)
Pair = collections.namedtuple("Pair", "x y")


class Made:
    classes = ("even", "odd")

    def __init__(self, make, count=100):
        self.make, self.count, self.asked = make, count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        assert type(index) is int
        self.asked.append(index)
        return self.make(index)


def photo(index):
    return Image.fromarray(PIXELS[index, : 8 + index % 5, : 8 + index % 7]), index % 2


def test_it_gives_what_a_dataloader_does():
    torch = pytest.importorskip("torch")

    def make(k):
        tensors = {"x": torch.full((2, 3), k / 7, requires_grad=True), "n": torch.tensor(k)}
        return {**tensors, "w": k / 3, "on": k % 2 == 0, "name": f"n{k}", "a": PIXELS[k]}

    ours = stoker.Loader(stoker.from_dataset(Made(make)), 16, output="torch", threads=3)
    for batch, expected in zip(ours, torch.utils.data.DataLoader(Made(make), 16), strict=True):
        assert batch.pop("name").tolist() == expected.pop("name")
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)
    half = stoker.from_dataset([torch.tensor([1.5], dtype=torch.bfloat16)])[0]["0"]
    assert (half.dtype.name, half.tolist()) == ("bfloat16", [1.5])


@pytest.mark.parametrize(
    ("sample", "fields", "expected"),
    [
        ((1, 2), None, {"0": 1, "1": 2}),
        ([1, 2], ["a", "b"], {"a": 1, "b": 2}),
        ((1, 2, 3), {"c": 2}, {"c": 3}),
        (Pair(1, 2), None, {"x": 1, "y": 2}),
        (Pair(1, 2), ["y"], {"y": 2}),
        ((1, {"area": 2, "id": "a"}), ["x", "t"], {"x": 1, "t.area": 2, "t.id": "a"}),
        ({"a": 1, "b": {"c": 2, "d": 3}}, ["b.d", "a"], {"b.d": 3, "a": 1}),
        ({"a": 1, "b": {"c": 2}}, {"z": "b"}, {"z.c": 2}),
        (
            {"notes": [{"id": 1}], "words": ["a", "b"]},
            None,
            {"notes": [{"id": 1}], "words": ["a", "b"]},
        ),
        (7, "x", {"x": 7}),
    ],
)
def test_the_names_of_fields(sample, fields, expected):
    assert stoker.from_dataset([sample], fields)[0] == expected


def test_pillow_images_of_any_size_are_transformed_once_each_and_resume():
    dataset = Made(photo)
    source = stoker.from_dataset(dataset, ["image", "label"])
    assert source.classes == Made.classes
    options = {"shuffle": True, "ids": True, "transform": {"image": [T.CenterCrop(8)]}}
    loader = stoker.Loader(source, 16, **options)
    dataset.asked.clear()
    batches = list(loader)
    assert sorted(dataset.asked) == list(range(100))
    for batch in batches:
        for index, image in zip(batch["_id"].tolist(), batch["image"], strict=True):
            whole = np.asarray(photo(index)[0]).transpose(2, 0, 1)
            top, left = (round((side - 8) / 2) for side in whole.shape[1:])
            np.testing.assert_array_equal(image, whole[:, top : top + 8, left : left + 8])

    stopped = stoker.Loader(source, 16, **options)
    next(iter(stopped))
    resumed = pickle.loads(pickle.dumps(loader))
    resumed.load_state_dict(stopped.state_dict())
    np.testing.assert_array_equal(next(iter(resumed))["image"], batches[1]["image"])


def test_grey_photos_among_coloured_ones_get_three_channels():
    images = [Image.fromarray(x).convert("L" if k == 1 else "RGB") for k, x in enumerate(PIXELS)]
    source = stoker.from_dataset(images, "image")
    assert source.fields["image"] == stoker.Field((3, 12, 14), np.uint8)
    np.testing.assert_array_equal(source[1]["image"], [np.asarray(images[1])] * 3)


def test_a_mask_without_a_name_warns():
    with pytest.warns(stoker.StokerWarning, match="'1' of list has a palette"):
        stoker.from_dataset([(Image.new("RGB", (2, 2)), Image.new("P", (2, 2)))])


def test_ragged_rows_are_padded():
    source = stoker.from_dataset(Made(lambda k: {"boxes": [[k, 0.5]] * (k % 3)}))
    batch = next(iter(stoker.Loader(source, 3, transform={"boxes": [T.PadTo("longest")]})))
    assert batch["boxes"].tolist() == [[[0, 0]] * 2, [[1, 0.5], [0, 0]], [[2, 0.5]] * 2]
    assert batch["boxes_size"].ravel().tolist()[:: batch["boxes_size"][0].size] == [0, 1, 2]


def test_source_methods():
    source = stoker.from_dataset(Made(lambda k: (PIXELS[k], k, [k] * (k % 3))), ["x", "n", "r"])
    assert source.subset([5, 3]).column("n").tolist() == [5, 3]
    np.testing.assert_array_equal(source.windows(2).slice({"n": np.s_[...]})[4]["x"], PIXELS[4:6])
    both = stoker.concat([source, source.subset([8])])
    joined = stoker.join([both, stoker.Arrays({"m": np.arange(101)})])[100]
    assert (joined["n"], joined["m"], joined["r"].tolist()) == (8, 100, [8, 8])


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda: 1 / 0, "row 1: indexing it failed: ZeroDivisionError"),
        (lambda: {"x": [1, 2, 3]}, r"row 1, field 'x': its shape is \(3,\).* stoker.Field"),
        (lambda: {"x": 1}, r"row 1, field 'x': its shape is \(\)"),
        (lambda: {"x": [1, 2.5]}, "float64, and does not fit the others' int64"),
        (lambda: {"x": "ab"}, "it is a str"),
        (lambda: {"x": None}, "it is None"),
        (lambda: {"y": [1, 2]}, "has no such item"),
    ],
)
def test_an_odd_sample_is_named_or_masked(odd, message):
    source = stoker.from_dataset(Made(lambda k: odd() if k == 1 else {"x": [k, k]}))
    with pytest.raises(stoker.DataError, match=f"Made, .*{message}"):
        list(stoker.Loader(source, 4))
    batch = next(iter(stoker.Loader(source, 3, on_error="mask")))
    assert batch["x"].tolist() == [[0, 0], [0, 0], [2, 2]]
    assert batch["_valid"].tolist() == [True, False, True]


def test_a_shape_that_rarely_varies_can_be_declared():
    dataset = Made(lambda k: ([k] * (3 if k == 1 else 2), k))
    fields = {"x": stoker.Field((-1,), np.int16), "y": stoker.Field((), np.float32)}
    sample = stoker.from_dataset(dataset, fields)[1]
    np.testing.assert_array_equal(sample["x"], np.ones(3, np.int16), strict=True)
    assert sample["y"].dtype == np.float32


@pytest.mark.parametrize(
    ("dataset", "fields", "message"),
    [
        (iter([1]), None, "__len__ and __getitem__"),
        ([], None, "no samples"),
        (Made(lambda k: 1 / 0), None, "row 0: .*ZeroDivisionError"),
        ([(1, 2)], ["a"], "1 names, but a sample has 2 items"),
        ([{"a": 1}], ["b"], r"no item 'b'; it has \['a'\]"),
        ([(1, 2)], 3, "fields must be names"),
        ([{"a": [1]}, {"a": [[1]]}], None, "as many axes"),
    ],
)
def test_what_cannot_work_is_refused(dataset, fields, message):
    with pytest.raises(stoker.StokerError, match=message):
        stoker.from_dataset(dataset, fields)


def test_a_ragged_row_is_copied_out_of_memory_that_the_dataset_uses_again():
    class Reusing:
        buffer = np.zeros(9, np.int64)

        def __len__(self):
            return 8

        def __getitem__(self, index):
            self.buffer[:] = index
            return {"x": self.buffer[: index + 1]}

    (batch,) = stoker.Loader(stoker.from_dataset(Reusing()), 8, threads=1)
    assert [x.tolist() for x in batch["x"]] == [[k] * (k + 1) for k in range(8)]


def test_a_closed_loader_asks_for_no_more_samples(monkeypatch):
    monkeypatch.setattr(pool, "_PATIENCE_SECONDS", 0)
    reached, closed, workers = threading.Event(), threading.Event(), []

    def make(row):
        if row == 11:  # In the second batch, and not among those that tell the types.
            workers.append(threading.current_thread())
            reached.set()
            closed.wait(60)
        return row

    dataset = Made(make)
    with stoker.Loader(stoker.from_dataset(dataset), 10, threads=1) as loader:
        batches = iter(loader)
        next(batches)
        assert reached.wait(60)
    closed.set()
    workers[0].join()
    assert dataset.asked[-1] == 11
