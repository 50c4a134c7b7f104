"""The transforms themselves are compared with torchvision elsewhere."""

import itertools

import numpy as np
from PIL import Image

from tests.sources.real_jobs import image_files
from tests.sources.real_jobs.support import cook, ids_of, samples_of


def test_imagenet_goes_on_with_larger_images():
    image_files.imagenet()
    names = cook("ImageNet")
    batches = [names["first"], *names["loader"]]
    assert [x["image"].shape for x in batches] == [(64, 3, 176, 176), (8, 3, 224, 224)]
    assert sorted(ids_of(batches)) == list(range(72))
    for batch in batches:
        own = np.eye(1000)[batch["_id"] // 24]
        partner = np.roll(own, 1, axis=0)
        share = batch["label"][own > partner][0]
        assert np.allclose(batch["label"], share * own + (1 - share) * partner, atol=1e-6)


def test_each_of_ten_crops_draws_on_its_own():
    image_files.imagenet()
    with cook("Many crops of each photo", batch_size=4)["loader"] as loader:
        views = [x for name, x in next(iter(loader)).items() if name != "_id"]
    assert [x.shape for x in views] == [(4, 3, 224, 224)] * 2 + [(4, 3, 96, 96)] * 8
    assert not any(np.array_equal(a, b) for a, b in itertools.combinations(views, 2))


def test_super_resolution():
    image_files.div2k()
    (batch,) = cook("Super-resolution")["loader"]
    for large, small in zip(batch["large"], batch["small"], strict=True):
        expected = Image.fromarray(large.transpose(1, 2, 0)).resize((48, 48), Image.BICUBIC)
        assert abs(small.transpose(1, 2, 0) - np.asarray(expected, int)).max() <= 2


def test_clips_from_folders_of_frames():
    image_files.videos()
    samples = samples_of(list(cook("Clips from folders of frames")["loader"]))
    assert len(samples) == 4 * 6
    for sample in samples:
        frames, videos, classes = np.rint(sample["clip"].mean(axis=(2, 3)).T * 255 / 20)
        assert np.diff(frames).tolist() == [2, 2, 2] and len(set(videos)) == 1
        assert set(classes) == {sample["label"]}
