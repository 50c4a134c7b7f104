"""MixUp and CutMix. What each batch drew is read from its labels, and checked on its images."""

import ml_dtypes
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import stoker
from stoker import transforms as T
from tests.loader.device.on_device import AUGMENT, IMAGES, Counted, assert_same, fetch
from tests.transforms.ragged.support import objects
from tests.transforms.support import samples

CLASSES = 7 * len(IMAGES)
BOTH = T.RandomChoice([T.MixUp(num_classes=CLASSES), T.CutMix(num_classes=CLASSES)])


def mixed(step, images, labels=None, size=6, **options):
    labels = np.arange(len(images)) % size if labels is None else labels
    source = stoker.Arrays({"image": images, "label": labels})
    return fetch(stoker.Loader(source, size, transform=step, **options))


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", ml_dtypes.bfloat16])
def test_mixup_blends_each_image_with_the_one_before(dtype, any_device):
    images = samples((3, 5, 7), dtype)
    batches = mixed(T.MixUp(num_classes=6), images, device=any_device)
    for batch, given in zip(batches, images.astype("f8").reshape(2, 6, 3, 5, 7), strict=True):
        share, eye = float(batch["label"][0, 0]), np.eye(6)
        assert 0 < share < 1 and batch["image"].dtype == dtype and batch["label"].dtype == "f4"
        assert_allclose(batch["label"], share * eye + (1 - share) * np.roll(eye, 1, 0), atol=1e-7)
        expected = share * given + (1 - share) * np.roll(given, 1, 0)
        rounding = 2 * float(ml_dtypes.finfo(dtype).eps)
        assert_allclose(batch["image"].astype("f8"), expected, rtol=rounding)


def test_a_mask_that_is_left_behind_is_pointed_out():
    images = samples((3, 5, 7), "f4")
    source = stoker.Arrays({"image": images, "gt": images[:, 0] > 0.5, "label": np.arange(12)})
    steps = [{("image", T.Mask("gt")): T.RandomHorizontalFlip()}, T.CutMix(num_classes=12)]
    with pytest.warns(stoker.StokerWarning, match=r"Mask\('gt'\) is not"):
        stoker.Loader(source, 6, transform=steps)


def test_a_batch_that_is_not_mixed_gets_shares_all_the_same(any_device):
    images, step = samples((3, 5, 7), "f4", 120), T.RandomApply([T.MixUp(num_classes=6)])
    batches = mixed(step, images, device=any_device)
    are_whole = [(batch["label"] == np.eye(6)).all() for batch in batches]
    are_same = [(x["image"] == y).all() for x, y in zip(batches, np.split(images, 20), strict=True)]
    assert are_whole == are_same and 4 < sum(are_same) < 16


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_cutmix_takes_one_box_and_weighs_labels_by_its_area(dtype, any_device):
    images = np.arange(120).astype(dtype).reshape(-1, 1, 1, 1, 1) * np.ones((2, 3, 9, 6), dtype)
    batches, shares = mixed(T.CutMix(num_classes=6), images, device=any_device), set()
    for batch, given in zip(batches, np.split(images, 20), strict=True):
        box = batch["image"][0, 0, 0] != given[0, 0, 0]
        assert_array_equal(box, np.outer(box.any(axis=1), box.any(axis=0)))
        assert_array_equal(batch["image"], np.where(box, np.roll(given, 1, 0), given))
        assert_allclose(batch["label"][1], [box.mean(), 1 - box.mean(), 0, 0, 0, 0], atol=1e-7)
        shares.add(box.mean())
    assert len(shares) > 5


@pytest.mark.parametrize("alpha", [0.2, 1, 30])
def test_weights_are_beta_distributed(alpha):
    step = T.MixUp(alpha=alpha)
    weights = [step._beta(seed) for seed in range(3000)]
    assert scipy.stats.kstest(weights, scipy.stats.beta(alpha, alpha).cdf).pvalue > 0.01


def test_labels_may_be_vectors_or_repeat():
    values = samples((4,), "f4", 6)
    (batch,) = mixed(T.MixUp(), values, values)
    assert_allclose(batch["label"], batch["image"], rtol=1e-6)
    assert not np.allclose(batch["image"], values)
    (batch,) = mixed(T.MixUp(num_classes=2), values, np.ones(6, bool))
    assert_allclose(batch["label"], [[0, 1]] * 6)


def test_padding_and_damage_are_never_mixed_in(any_device):
    options = {"last": "pad", "on_error": "mask", "ids": True, "device": any_device}
    steps = [{"image": T.ToFloat()}, T.MixUp(num_classes=CLASSES)]
    source = Counted({0, 2, 3, 401}).subset([0, 1, 2, 3, 4, 5, 400, 401])
    batches = fetch(stoker.Loader(source, 6, transform=steps, **options))
    assert [x["_valid"].tolist() for x in batches] == [[0, 1, 0, 0, 1, 1], [1, 0, 0, 0, 0, 0]]
    for batch, real in zip(batches, [[1, 4, 5], [400]], strict=True):
        shares = batch["label"][batch["_valid"]][:, np.multiply(real, 7)]
        assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)
        assert ((shares > 0).sum(axis=1) == min(len(real), 2)).all()
        expected = np.tensordot(shares, IMAGES[real] / 255, 1)
        assert_allclose(batch["image"][batch["_valid"]], expected, atol=1e-6)
    assert not batches[0]["image"][[0, 2, 3]].any() and not batches[0]["label"][[0, 2, 3]].any()


@pytest.mark.parametrize("between", [[], [T.MapBatch(dict), {"image": AUGMENT[1]}], [BOTH]])
def test_a_device_gives_the_hosts_batches_and_takes_the_work_before(between, compute_device):
    options = {"transform": [{"image": AUGMENT}, *between, BOTH], "shuffle": True, "last": "pad"}
    loader = stoker.Loader(Counted({5}), 50, device=compute_device, on_error="mask", **options)
    crossing = loader._engine._placement.transfers["image"]
    assert crossing.stages and crossing.field.dtype == ("f4" if len(between) == 2 else "u1")
    assert_same(fetch(loader), fetch(stoker.Loader(Counted({5}), 50, on_error="mask", **options)))


def test_a_choice_follows_its_weights_and_draws_follow_the_epoch_but_not_the_threads():
    step = T.RandomChoice([T.MixUp(num_classes=2), T.CutMix(num_classes=2)], p=[1, 3])
    labels = np.arange(400) % 2
    source = stoker.Arrays(
        {"image": labels[:, None, None] * np.ones((4, 4), "f4"), "label": labels}
    )
    one, three = (stoker.Loader(source, 2, transform=step, threads=n) for n in (1, 3))
    first, second = fetch(one), fetch(one)
    assert_same(fetch(three), first)
    assert any((x["label"] != y["label"]).any() for x, y in zip(first, second, strict=True))
    assert np.mean([(x["image"] % 1).any() for x in first + second]) == pytest.approx(
        0.25, abs=0.06
    )


@pytest.mark.parametrize("label", [-1, 6])
def test_a_label_out_of_range_is_never_masked(label):
    with pytest.raises(stoker.ConfigError, match=f"field 'label'.*0 to 5, not {label}"):
        mixed(T.MixUp(num_classes=6), np.ones(8), np.array([0] * 7 + [label]), on_error="mask")


@pytest.mark.parametrize(
    ("step", "images", "labels", "message"),
    [
        (T.MixUp(), np.ones(6), None, "needs num_classes"),
        (T.MixUp(num_classes=6), IMAGES, None, r"put ToFloat\(\) before"),
        (T.MixUp(num_classes=6, label="y"), np.ones(6), None, "pass label= one of"),
        (T.MixUp(num_classes=6), np.ones(6), np.ones(6), "must be one integer"),
        (T.MixUp(num_classes=6), np.ones(6), np.array([*"abcdef"]), "for text, number it first"),
        ([[T.MixUp(num_classes=6)]], np.ones(6), None, r"put \* before a list"),
        (T.MixUp(num_classes=6), np.ones(6), np.ones((6, 1), int), "each of the 6 classes"),
        (T.CutMix(num_classes=6), np.ones((6, 3)), None, "a height and a width"),
        (
            [{"image": T.PadTo(3)}, T.MixUp(num_classes=6)],
            objects([np.ones(2), np.ones(3)] * 3),
            None,
            "the padding that PadTo gives",
        ),
    ],
)
def test_what_cannot_be_mixed_is_refused(step, images, labels, message):
    with pytest.raises(stoker.ConfigError, match=message):
        mixed(step, images, labels)


def test_class_numbers_in_a_column_are_doubted():
    images, labels = samples((3, 5, 7), "f4"), np.arange(12)[:, None]
    with pytest.warns(stoker.StokerWarning, match="numbers themselves are blended"):
        mixed(T.MixUp(), images, labels)
    mixed(T.MixUp(), images, labels % 2)


def test_cutmix_doubts_channels_last():
    with pytest.warns(stoker.StokerWarning, match="channels-last"):
        mixed(T.CutMix(num_classes=6), samples((8, 8, 3), "u1"))


def test_a_later_batch_of_another_shape_is_refused(any_device):
    def grow(batch):
        return {**batch, "image": np.ones((2, 4 + batch["label"][0]), "f4")}

    with pytest.raises(stoker.ConfigError, match=r"'image' has samples of \(6,\)"):
        steps = [T.MapBatch(grow), T.MixUp(num_classes=4)]
        mixed(steps, np.ones(4), np.arange(4), size=2, device=any_device)
