"""Exactly one choice is applied, as often as its weight says."""

import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.transforms.ragged.support import objects
from tests.transforms.support import apply, load, samples
from tests.transforms.targets.painted import encoded


def add(amount):
    return T.GaussianNoise(amount, 0, clip=False)


def assert_shares(values, shares):
    found, counts = np.unique(values, return_counts=True)
    assert found.tolist() == list(shares)
    np.testing.assert_allclose(counts / values.size, list(shares.values()), atol=0.04)


def test_each_sample_gets_one_choice_by_weight(device):
    choice = T.RandomChoice([add(1), add(2), add(4), [add(8), add(16)]], p=[1, 0, 2, 5])
    result = apply([choice], np.zeros((2000, 1), "f4"), device)
    assert_shares(result, {1: 1 / 8, 4: 2 / 8, 24: 5 / 8})


def test_choices_nest_and_may_need_stages_of_their_own():
    inner = T.RandomChoice([T.Map(lambda x: x + 1), add(2)])
    result = apply([T.RandomApply([T.RandomChoice([inner, add(4)])])], np.zeros((2000, 1), "f4"))
    assert_shares(result, {0: 1 / 2, 1: 1 / 8, 2: 1 / 8, 4: 1 / 4})


def test_a_choice_of_flips_is_shared_and_works_before_sizing():
    images = samples((1, 6, 6), "u1", 40)
    varying = [*images[:-1], images[-1, :, :5]]
    flips = [T.RandomChoice([T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)]), T.CenterCrop(6)]
    boxed = np.fromiter(varying, object)
    batch = load({("x", "y"): flips[:1]}, {"x": images, "y": images})
    across, down = ((batch["x"] == np.flip(images, k)).all(axis=(1, 2, 3)) for k in (3, 2))
    assert (across ^ down).all() and 10 < across.sum() < 30
    np.testing.assert_array_equal(batch["y"], batch["x"])
    early = load({("x", "y"): flips}, {"x": boxed, "y": boxed})
    np.testing.assert_array_equal(early["x"][:-1], batch["x"][:-1])


@pytest.mark.parametrize("vary", [False, True])
@pytest.mark.parametrize(
    ("choices", "after"),
    [
        ([[T.Resize((6, 7))], [T.CenterCrop((6, 7))], [T.Resize(12), T.CenterCrop((6, 7))]], []),
        ([[T.CenterCrop(12), T.RandomInvert(1)], [T.Resize((4, 5))], []], [T.Resize((8, 8))]),
        ([[T.RandomApply([T.CenterCrop(5)], 1)], [T.CenterCrop((9, 10))]], [T.PadTo(12)]),
    ],
)
def test_choices_may_crop_and_resize(choices, after, vary):
    """Each sample is what one choice alone makes of it."""
    images = samples((2, 9, 10), "u1", 30)
    if vary:
        images = np.fromiter((x[:, : 8 - k % 2] for k, x in enumerate(images)), object)
    found = apply([T.RandomChoice(choices), *after], images)
    alone = [apply([*choice, *after], images) for choice in choices]
    matches = np.array([(found == x).all(axis=(1, 2, 3)) for x in alone])
    assert (matches.sum(axis=0) == 1).all() and matches.any(axis=1).all()


@pytest.mark.parametrize("back", [T.Resize(8), T.Resize((8, 8))])
def test_images_that_keep_their_one_size_can_go_on_to_a_map(back):
    images = samples((3, 8, 8), "u1")
    files = objects([encoded(image, "PNG") for image in images])
    steps = [T.RandomApply([T.RandomCrop(5), back]), T.Map(np.invert), T.CenterCrop(6)]
    expected = apply([T.RandomFlip(-1, 0), *steps], images)  # The steps have the same places.
    np.testing.assert_array_equal(apply([T.Decode(), *steps], files), expected)


def adding_in_place(amount):
    return T.MapBatch(lambda batch: {"x": np.add(batch["x"], amount, out=batch["x"])})


def test_each_batch_gets_one_step_whatever_the_threads():
    source = stoker.Arrays({"x": np.zeros(2400)})
    step = T.RandomChoice([adding_in_place(1), adding_in_place(2)], p=[3, 1])
    one, three = (
        np.array([x["x"] for x in stoker.Loader(source, 3, transform=[step], threads=threads)])
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(one, three)
    assert (one == one[:, :1]).all()
    assert_shares(one, {1: 0.75, 2: 0.25})


def test_a_step_may_be_left_out():
    step = T.RandomApply([T.RandomChoice([adding_in_place(1), adding_in_place(2), []])], 0.6)
    batches = stoker.Loader(stoker.Arrays({"x": np.zeros(1500)}), 1, transform=step)
    assert_shares(np.array([x["x"] for x in batches]), {0: 0.6, 1: 0.2, 2: 0.2})


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda: T.RandomChoice([]), "at least one"),
        (lambda: T.RandomChoice([add(1)], p=[1, 1]), "1 weights"),
        (lambda: T.RandomChoice([add(1), add(2)], p=[0, 0]), "not all 0"),
        (lambda: T.RandomChoice([add(1), adding_in_place(1)]), "step of its own"),
        (lambda: {"x": [T.RandomChoice([adding_in_place(1)])]}, "step of its own"),
        (lambda: {"x": [T.RandomApply([adding_in_place(1)])]}, "step of its own"),
        (lambda: [T.RandomChoice([add(1)])], "belongs in a dict"),
        (
            lambda: T.RandomChoice([adding_in_place(1), T.MapBatch(lambda x: {"y": x["x"]})]),
            "same fields",
        ),
    ],
)
def test_a_choice_that_cannot_work_is_refused(transform, message):
    with pytest.raises(stoker.ConfigError, match=message):
        load(transform(), {"x": np.zeros((4, 1), "f4")})
