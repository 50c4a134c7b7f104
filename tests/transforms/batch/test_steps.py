import pickle
import threading

import numpy as np
import pytest

import stoker
from stoker import transforms as T
from stoker.transforms.compiler.fused import FusedStage
from tests.codecs.images.support import encode, opened, photo, planar
from tests.loader.device.on_device import (
    AUGMENT,
    IMAGES,
    LABELS,
    Counted,
    assert_same,
    fetch,
    pictures,
)
from tests.transforms.ragged.support import (
    assert_equal,
    batches_of,
    objects,
    padded,
    ragged,
    stored,
)

FLIP = {"image": T.RandomHorizontalFlip()}


def derive(batch):
    return {"image": batch["image"], "red": batch["image"][:, 0], "twice": batch["label"] * 2}


def joined(batches, name):
    return np.concatenate([batch[name] for batch in batches])


def test_a_step_adds_and_drops_fields():
    loader = stoker.Loader(pictures(), 50, transform=T.MapBatch(derive), ids=True, as_tuple=True)
    image, red, twice, ids = map(
        np.concatenate, zip(*pickle.loads(pickle.dumps(loader)), strict=True)
    )
    assert_equal(image, IMAGES)
    assert_equal(red, IMAGES[:, 0])
    assert_equal(twice, LABELS * 2)
    assert_equal(ids, np.arange(len(IMAGES)))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_step_sees_exactly_one_batch_on_a_worker(threads):
    seen = []

    def note(batch):
        seen.append((batch["label"].tolist(), threading.current_thread()))
        return batch

    loader = stoker.Loader(
        pictures(), 8, shuffle=True, transform=[T.MapBatch(note)], threads=threads
    )
    assert [len(labels) for labels, _ in seen] == [8]
    delivered = [batch["label"].tolist() for batch in loader]
    assert sorted(labels for labels, _ in seen[1:]) == sorted(delivered)
    assert threading.current_thread() not in [thread for _, thread in seen[1:]]


def test_the_first_step_draws_as_a_dict_does_and_later_ones_anew():
    def images(transform):
        return joined(batches_of(pictures(), transform, 50), "image")

    alone, same = images(FLIP), T.MapBatch(lambda batch: batch)
    assert_equal(images([FLIP]), alone)
    assert_equal(images([FLIP, same]), alone)
    assert_equal(images([{}, FLIP]), images([same, FLIP]))
    agree = (images([{}, FLIP]) == alone).all(axis=(1, 2, 3)).mean()
    assert 0.35 < agree < 0.65


def test_dicts_that_follow_each_other_are_one_pass():
    loader = stoker.Loader(pictures(), 8, transform=[{"image": x} for x in AUGMENT])
    (stage,) = loader._engine._stages.plan.by_field["image"]
    assert isinstance(stage, FusedStage)


def test_seeds_follow_the_seed_epoch_place_and_batch_alone():
    step = T.MapBatch(lambda batch, seeds: {"seeds": seeds})

    def seeds(transform=(step,), batch_size=8, epoch=0, **options):
        loader = stoker.Loader(pictures(), batch_size, transform=transform, **options)
        loader.set_epoch(epoch)
        return joined(loader, "seeds")

    first = seeds(threads=1)
    assert first.dtype == np.uint64 and len(set(first.tolist())) == len(IMAGES)
    assert_equal(seeds(threads=3, prefetch=2), first)
    for other in (seeds(seed=1), seeds(epoch=1), seeds([{}, step]), seeds(batch_size=9)):
        assert not (other == first).any()


def test_a_restored_loader_goes_on_with_the_same_batches():
    transform = [FLIP, T.MapBatch(lambda batch, seeds: {**batch, "seeds": seeds}), FLIP]
    loader, restored = (
        stoker.Loader(pictures(), 50, shuffle=True, transform=transform) for _ in "ab"
    )
    batches = iter(loader)
    next(batches)
    restored.load_state_dict(loader.state_dict())
    assert_same(fetch(restored), fetch(batches))


def test_what_a_function_keeps_is_copied_and_what_it_passes_on_is_not():
    kept, rows, given = np.zeros(8), objects([[0]] * 8), {}

    def reuse(batch):
        kept[:] = batch["label"]
        given[batch["label"][0]] = batch["image"].ctypes.data
        return {**batch, "kept": kept, "again": batch["image"], "rows": rows}

    batches = batches_of(pictures(), T.MapBatch(reuse), 8, threads=1, last="drop")
    assert_equal(joined(batches, "kept"), LABELS[:400].astype(float))
    assert_equal(joined(batches, "image"), IMAGES[:400])
    for batch in batches:
        assert batch["image"].ctypes.data == given[batch["label"][0]]
        assert not np.shares_memory(batch["image"], batch["again"])
        assert batch["rows"][0] == [0] and batch["rows"][0] is not rows[0]


def test_a_function_may_change_its_batch_and_return_tensors_or_lists():
    torch = pytest.importorskip("torch")

    def change(batch):
        batch["label"] += 1
        names = [f"n{label}" for label in batch["label"]]
        return {
            "label": torch.from_numpy(batch["label"]),
            "name": names,
            "big": batch["label"].astype(">f8"),
        }

    source = pictures()
    for _ in range(2):
        batches = batches_of(source, T.MapBatch(change), 50, output="torch")
        assert torch.cat([x["big"] for x in batches]).tolist() == (LABELS + 1).tolist()
        assert batches[0]["name"][:3].tolist() == ["n1", "n8", "n15"]


def test_a_step_sees_damage_and_padding_as_a_consumer_does_and_may_reorder():
    def reverse(batch):
        is_damaged = ~batch["_valid"] & (batch["_id"] >= 0)
        assert not batch["image"][is_damaged].any()
        return {
            name: x[::-1] + (name == "label") if name == "label" else x[::-1]
            for name, x in batch.items()
        }

    options = {"on_error": "mask", "last": "pad", "ids": True}
    expected = batches_of(Counted({0, 57}), None, 50, **options)
    found = batches_of(Counted({0, 57}), T.MapBatch(reverse), 50, **options)
    for batch in expected:
        batch["label"] += batch["_valid"] | (batch["_id"] < 0)
    assert_same(found, [{name: x[::-1] for name, x in batch.items()} for batch in expected])


def test_an_error_comes_at_its_batch():
    def fail(batch):
        return {"inverse": np.array([1 / (label - 700) for label in batch["label"].tolist()])}

    for source, step, error, cause in [
        (pictures(), fail, stoker.StokerError, r"MapBatch\(fail\) raised ZeroDivisionError"),
        (Counted({100}), derive, stoker.DataError, "row 100.*unreadable"),
    ]:
        batches = iter(stoker.Loader(source, 50, transform=T.MapBatch(step)))
        next(batches), next(batches)
        for _ in range(2):
            with pytest.raises(error, match=cause):
                next(batches)


def test_steps_after_padding_see_its_sizes_and_may_vary_too(any_device):
    def attend(batch):
        return {**batch, "mask": np.arange(batch["x_size"].max()) < batch["x_size"][:, None]}

    rows = ragged(dtype="u1")
    transform = [
        {"x": T.PadTo("longest")},
        {"x_size": T.Map(abs)},
        T.MapBatch(attend),
        {("x", "mask"): T.ToFloat()},
    ]
    for batch in batches_of(stored(rows, "objects", None), transform, device=any_device):
        expected = padded([rows[k] for k in batch["y"]])
        assert list(batch) == ["x", "y", "x_size", "mask"]
        assert_equal(batch["x"], expected / np.float32(255))
        assert_equal(batch["mask"], (expected > 0).astype("f4"))


def test_ragged_rows_and_files_may_be_evened_out_after_a_step():
    rows, files = ragged(8), [encode(photo(9 + k, 12)) for k in range(8)]
    files[6] = b"nothing"
    source = stoker.Arrays({"x": objects(rows), "file": objects(files)})
    transform = [
        T.MapBatch(
            lambda batch: {"half": objects([x[::2] for x in batch["x"]]), "file": batch["file"]}
        ),
        {"half": T.PadTo("longest"), "file": [T.Decode(), T.PadTo(16)]},
    ]
    first, second = batches_of(source, transform, 4, on_error="mask")
    assert_equal(first["half"], padded([x[::2] for x in rows[:4]]))
    assert_equal(first["file"], padded([planar(opened(x)) for x in files[:4]], (3, 16, 16)))
    assert second["_valid"].tolist() == [True, True, False, True] and not second["half"][2].any()
    with pytest.raises(stoker.DataError, match="row 6, field 'file'"):
        batches_of(source, transform, 4)


def test_the_last_dicts_run_on_the_device(compute_device):
    transform = [FLIP, T.MapBatch(derive), {"image": AUGMENT}]
    options = {
        "transform": transform,
        "shuffle": True,
        "last": "pad",
        "on_error": "mask",
        "ids": True,
    }
    loader = stoker.Loader(Counted({5}), 50, device=compute_device, device_memory="1GB", **options)
    assert loader._engine._placement.transfers["image"].field.dtype == np.uint8
    assert_same(fetch(list(loader)), fetch(stoker.Loader(Counted({5}), 50, **options)))


def test_what_a_step_adds_counts_toward_memory():
    step = T.MapBatch(lambda batch: {"large": np.zeros((len(batch["label"]), 10**5), "f4")})
    with pytest.raises(stoker.ConfigError, match="three batches"):
        stoker.Loader(pictures(), 10, transform=step, memory="10MB")


@pytest.mark.parametrize(
    "transform, cause",
    [
        ([T.ToFloat()], r"as in {'image': \[...\]}"),
        ([derive], r"MapBatch\(fn\)"),
        ({"image": T.MapBatch(derive)}, "a step of its own"),
        ([T.MapBatch(derive), {"label": []}], "names 'label'; the fields are.*twice"),
        (T.MapBatch(lambda batch: None), "returned None"),
        (T.MapBatch(lambda batch: {}), "at least one field"),
        (T.MapBatch(lambda batch: {"x": batch["label"][1:]}), r"'x' of shape \(7,\) for 8 samples"),
        (T.MapBatch(lambda batch: {"x": 1}), r"'x' of shape \(\)"),
        (T.MapBatch(lambda batch: {**batch, "_id": batch["_id"] / 2}), "'_id' of float64"),
    ],
)
def test_what_cannot_work_is_refused_on_construction(transform, cause):
    with pytest.raises(stoker.ConfigError, match=cause):
        stoker.Loader(pictures(), 8, transform=transform, ids=True)


@pytest.mark.parametrize(
    "later, cause",
    [
        ({"y": np.ones((8, 4), "f4")}, r"fields \['y'\], after \['x'\]"),
        ({"x": np.ones((8, 4), "f8")}, "float64.*after float32"),
        ({"x": np.ones((8, 5), "f4")}, r"'x' has samples of \(5,\)"),
    ],
)
def test_a_later_batch_must_fit_what_was_made_for_the_first(later, cause, any_device):
    step = T.MapBatch(lambda batch: later if batch["label"][0] else {"x": np.ones((8, 4), "f4")})
    with pytest.raises(stoker.ConfigError, match=cause):
        batches_of(pictures(), [step, {"x": T.Normalize(1, 2)}], 8, device=any_device)
