import itertools

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from tests.loader.support import counting, flat, order_of, write_counting


def take(loader, steps):
    return order_of(itertools.islice(loader, steps))


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("steps", range(4))
def test_it_goes_on_as_a_restored_loader_would(steps, loop):
    old, restored = (stoker.Loader(counting(10), 4, shuffle=True, loop=loop) for _ in range(2))
    old.set_epoch(5)
    take(old, steps)
    state = old.state_dict()
    restored.load_state_dict(state)
    new = old.replace(threads=1)
    assert [take(new, 3), take(new, 3)] == [take(restored, 3), take(restored, 3)]
    assert old.state_dict() == state


@pytest.mark.filterwarnings("ignore:only .* row groups")
@pytest.mark.parametrize("change", [{"batch_size": 7}, {"memory": "1GB"}, {"last": "pad"}])
def test_the_rest_of_a_streamed_epoch_comes_once(tmp_path, change):
    old = stoker.Loader(
        stoker.HDF5(write_counting(tmp_path, [2000])), 16, shuffle=True, memory="300KB"
    )
    seen = take(old, 20)
    assert old.state_dict()["segments"][0]["window"]
    assert sorted(flat(seen + order_of(old.replace(**change)))) == list(range(2000))


def test_images_change_size_inside_an_epoch(tmp_path):
    for number in range(6):
        Image.new("RGB", (20 + number, 24), (number,) * 3).save(tmp_path / f"{number}.png")
    source = stoker.Files({"image": str(tmp_path / "*.png")})
    old = stoker.Loader(source, 2, shuffle=True, transform={"image": [T.RandomResizedCrop(8)]})
    first = next(iter(old))["image"]
    (rest,) = old.replace(batch_size=4, transform={"image": [T.RandomResizedCrop(16)]})
    assert (first[0].size, rest["image"][0].size) == (3 * 8 * 8, 3 * 16 * 16)
    assert sorted(int(x.max()) for x in (*first, *rest["image"])) == list(range(6))


@pytest.mark.parametrize("change", [{"source": counting(12)}, {"shuffle": False}, {"seed": 1}])
def test_the_order_changes_only_between_epochs(change):
    arguments = {"source": counting(10), "batch_size": 4, "shuffle": True}
    old, fresh = stoker.Loader(**arguments), stoker.Loader(**arguments | change)
    assert order_of(old.replace(**change)) == order_of(fresh)
    batches = iter(old)
    next(batches)
    with pytest.raises(stoker.ConfigError, match="under way"):
        old.replace(**change)
    list(batches)
    assert order_of(old.replace(**change)) == order_of(fresh)


def test_a_restored_seed_and_a_subclass_are_kept():
    class Named(stoker.Loader):
        pass

    seeded, old = (
        stoker.Loader(counting(10), 5, shuffle=True, seed=3),
        Named(counting(10), 4, shuffle=True),
    )
    old.title = f"batches of {old.batch_size}"
    old.load_state_dict(seeded.state_dict())
    new = old.replace(batch_size=np.int64(5))
    assert (type(new), new.title, new.batch_size) == (Named, "batches of 4", 5)
    assert order_of(new) == order_of(seeded)


@pytest.mark.parametrize("change", [{"size": 3}, {"batch_size": 0}, {"memory_is_default": True}])
def test_arguments_are_checked(change):
    with pytest.raises(stoker.ConfigError, match=next(iter(change))):
        stoker.Loader(counting(10), 4).replace(**change)
