"""Each reference decodes and resizes with Pillow."""

import io

import numpy as np
from PIL import Image

from tests.sources.real_jobs import image_files
from tests.sources.real_jobs.image_files import COUNT
from tests.sources.real_jobs.support import AMPLE, cook, ids_of, samples_of, two_epochs


def assert_photos(loader, numbers, **others):
    """Sample `i` is photo `numbers[i]`, and `others` give its other fields from that number."""
    for batches in two_epochs(loader, AMPLE, compressed=False):
        assert sorted(ids_of(batches)) == list(range(len(numbers)))
        for sample in samples_of(batches):
            number = numbers[sample["_id"]]
            photo = Image.open(io.BytesIO(image_files.jpeg(number)))
            expected = np.asarray(photo.resize((224, 224), Image.Resampling.BILINEAR), int)
            assert abs(sample["image"].transpose(1, 2, 0) - expected).max() <= 1
            assert {x: sample[x] for x in others} == {x: y(number) for x, y in others.items()}


def test_a_flat_folder_and_a_table():
    image_files.leaves()
    names = cook("A flat folder and a table")
    files = [names["train"].name(k).rpartition("/")[2] for k in range(len(names["train"]))]
    numbers = [COUNT - int(name.removesuffix(".jpg")) for name in files]
    assert np.bincount(names["validation"].column("label")).tolist() == [2, 2, 2]
    assert_photos(names["loader"], numbers, label=lambda k: k % 3)


def test_masks_in_a_sibling_folder():
    image_files.voc()
    loader = cook("Masks in a sibling folder")["loader"]
    for batches in (list(loader), list(loader)):
        assert sorted(ids_of(batches)) == list(range(COUNT))
        for sample in samples_of(batches):
            mask, levels = sample["mask"][0], (sample["image"][0] * 0.25 + 0.45) * 255
            shown = np.array([255, 0, sample["_id"] + 1])[np.digitize(levels, [50, 150])]
            assert np.array_equal(mask == 255, shown == 255) and np.mean(mask == shown) > 0.97
            assert set(np.unique(mask)) <= {0, sample["_id"] + 1, 255}
        assert 0 < sum((x["mask"] == 255).any() for x in samples_of(batches)) < COUNT


def test_one_hdf5_dataset_for_each_image():
    image_files.isic()
    loader = cook("One HDF5 dataset for each image")["loader"]
    assert_photos(loader, range(COUNT), label=lambda k: k % 3)


def test_webdataset_shards():
    image_files.captions()
    loader = cook("WebDataset shards")["loader"]
    assert_photos(loader, range(8, COUNT), caption="photo {}".format, width=lambda k: 24 + k)


def test_class_folders_in_a_zip():
    image_files.birds()
    names = cook("Class folders in a zip")
    assert_photos(names["loader"], range(COUNT), label=lambda k: k // 10)
    assert [batch["label"].tolist() for batch in names["validating"]] == [[2]]


def test_hugging_faces_parquet():
    image_files.food()
    names = cook("Hugging Face's Parquet")
    assert names["names"] == image_files.BIRDS
    assert_photos(names["loader"], range(COUNT), label=lambda k: k % 3)


def test_detection():
    image_files.gear()
    with cook("Detection", batch_size=10)["loader"] as loader:
        samples = samples_of(list(loader))
    assert 15 <= sum(x["boxes_size"] for x in samples) <= COUNT
    for sample in samples:
        size = sample["boxes_size"]
        assert set(sample["classes"][:size]) <= {1, 2} and not sample["classes"][size:].any()
        for left, top, width, height in np.rint(sample["boxes"][:size]).astype(int):
            inside = sample["image"][:, top + 4 : top + height - 4, left + 4 : left + width - 4]
            assert inside.min() > 0.55


def test_an_existing_dataset():
    image_files.pets()
    assert_photos(cook("An existing Dataset")["loader"], range(40), label=lambda k: k % 2)


def test_boxes_from_cocos_json():
    image_files.coco()
    samples = samples_of(list(cook("Boxes from COCO's JSON")["loader"]))
    assert len(samples) == 12 and sum(x["bbox_size"] for x in samples) >= 6
    for sample in samples:
        inside, size = np.zeros((320, 320), bool), sample["bbox_size"]
        for left, top, width, height in np.rint(sample["bbox"][:size]).astype(int):
            inside[top : top + height, left : left + width] = True
        assert np.mean(inside != (sample["image"][0] > 0.5)) < 0.01
        assert sample["category_id"][:size].tolist() == [sample["_id"]] * size
