import itertools
import threading

import numpy as np
import pytest

import stoker
from stoker import ConfigError, DataError, StokerWarning
from stoker import transforms as T
from stoker.textures import feed
from stoker.textures.tensors import packing
from tests.textures import reference
from tests.textures.support import noise, on_gpu


def loader_of(images, batch_size=4, **options):
    source = stoker.Arrays({"image": images, "label": np.arange(len(images))})
    return stoker.Loader(source, batch_size, **options)


def as_tensors(images):
    planes = images.reshape(len(images), -1, *images.shape[-2:])
    return np.pad(planes.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, -planes.shape[1] % 4)])


class Damaged(stoker.Source):
    fields = {"image": stoker.Field((3, 2, 2), np.dtype("uint8"))}  # noqa: RUF012

    def __len__(self):
        return 12

    def read(self, ids, out):
        if 9 in ids:
            raise OSError("bad sector")
        out["image"][:] = np.reshape(ids, (-1, 1, 1, 1))


@pytest.mark.parametrize("shape", [(5, 7), (1, 5, 7), (3, 5, 7), (4, 5, 7), (42, 5, 7)])
def test_each_sample_arrives_on_the_gpu_in_the_layout_asked_for(gl, shape):
    images, options = noise(10, *shape), {"pad": 2, "reserved": 4, "units": 2}
    storages = feed(loader_of(images), "image", device=gl, **options)
    for storage, tensor in zip(storages, as_tensors(images), strict=True):
        assert storage.device_is_current
        np.testing.assert_array_equal(on_gpu(storage), reference.texture_stack(tensor, **options))


def test_kept_storages_never_change_while_others_are_recycled(gl):
    images = noise(600, 3, 2, 2)
    samples = feed(loader_of(images, 100, shuffle=True), "image", "label", device=gl)
    kept = {int(label): storage.view() for storage, label in samples if label % 7 == 0}
    assert sorted(kept) == list(range(0, 600, 7))
    for label, view in kept.items():
        tensor = as_tensors(images)[label]
        np.testing.assert_array_equal(view.read(), tensor)
        np.testing.assert_array_equal(on_gpu(view.storage)[0, 1:-1, 1:-1], tensor)


def test_an_endless_loader_reuses_a_few_textures(gl, calls):
    images, made = noise(8, 3, 2, 2), calls("Context", "texture")
    storages = feed(loader_of(images, loop=True), "image", device=gl)
    for storage, tensor in zip(storages, [*as_tensors(images)] * 25, strict=False):
        np.testing.assert_array_equal(on_gpu(storage)[0, 1:-1, 1:-1], tensor)
    assert len(made) <= 40


def test_workers_pack_ahead_and_stop_when_the_loop_is_left(desktop, monkeypatch):
    packers, ahead, pack = [], threading.Event(), packing.pack_planes

    def spy(*arguments):
        packers.append(threading.current_thread())
        pack(*arguments)
        if len(packers) > 1:
            ahead.set()

    monkeypatch.setattr(packing, "pack_planes", spy)
    for _ in feed(loader_of(noise(40, 3, 2, 2)), "image"):
        assert ahead.wait(30)
        break
    assert not any(thread.is_alive() for thread in packers)


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_floats_are_rounded_and_padding_is_left_out(own_context, output):
    images = noise(6, 3, 2, 2)
    loader = loader_of(images, last="pad", transform={"image": [T.ToFloat()]}, output=output)
    storages = list(feed(loader, "image", device=own_context))
    assert storages[0].device is stoker.device(own_context)
    np.testing.assert_array_equal([storage.read() for storage in storages], as_tensors(images))


def test_an_error_comes_after_the_good_batches_before_it(desktop):
    storages = feed(stoker.Loader(Damaged(), 4), "image")
    assert [storage.read()[0, 0, 0] for storage in itertools.islice(storages, 8)] == [*range(8)]
    with pytest.raises(stoker.StokerError, match="bad sector"):
        next(storages)


def test_a_masked_sample_is_left_out(desktop):
    storages = feed(stoker.Loader(Damaged(), 1, on_error="mask"), "image")
    assert [storage.read()[0, 0, 0] for storage in storages] == [*range(9), 10, 11]


def test_a_loader_of_tuples_is_fed_by_name_and_keeps_its_place(desktop):
    images = noise(6, 3, 2, 2)
    loader = loader_of(images, as_tuple=True, last="pad")
    samples = list(feed(loader, "image", "label"))
    assert [label for _, label in samples] == [*range(6)]
    np.testing.assert_array_equal([storage.read() for storage, _ in samples], as_tensors(images))
    assert loader.remaining == 0
    assert isinstance(next(iter(loader)), tuple)


def test_batches_may_differ_in_shape(gl):
    batches = [{"image": noise(1, 3, side, side)} for side in (2, 9, 2)]
    for storage, batch in zip(feed(batches, "image", device=gl), batches, strict=True):
        np.testing.assert_array_equal(storage.read(), as_tensors(batch["image"])[0])


def test_batches_must_be_dicts_on_the_host(desktop, opencl_device):
    with pytest.raises(ConfigError, match="dicts, not tuples"):
        next(feed([(noise(2, 3, 2, 2),)], "image"))
    batch = {"image": opencl_device.allocate((2, 3, 2, 2), "uint8").native}
    with pytest.raises(ConfigError, match="'image' must be an array on the host"):
        next(feed([batch], "image"))


def test_channels_last_is_noticed(desktop):
    with pytest.warns(StokerWarning, match="ChannelsFirst"):
        next(feed(loader_of(noise(2, 8, 8, 3)), "image"))


@pytest.mark.parametrize(
    ("images", "fields", "error", "message"),
    [
        (noise(2, 3, 2, 2), ["picture"], ConfigError, "no field 'picture'.*image, label"),
        (noise(2, 3, 2, 2), ["image", "lable"], ConfigError, "no field 'lable'"),
        (noise(2, 3, 2, 2), ["label"], ConfigError, r"'label' must be \(channels"),
        (np.zeros((2, 3, 2, 2), np.int64), ["image"], ConfigError, "'image' must be uint8"),
        (np.full((2, 3, 2, 2), -2, np.float32), ["image"], DataError, "'image' runs from -2"),
    ],
)
def test_mistakes_are_named(desktop, images, fields, error, message):
    with pytest.raises(error, match=message):
        next(feed(loader_of(images), *fields))
