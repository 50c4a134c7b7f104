"""Guarantee 4: a restored loader goes on as if it had never stopped."""

import itertools
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker import transforms as T
from tests.loader.support import checked_ids, counting, flat, order_of, write_counting

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")


def stored(loader):
    return json.loads(json.dumps(loader.state_dict()))


def endlessly(loader):
    while True:
        for batch in loader:
            yield batch["x"].tobytes()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"last": "pad"},
        {"last": "drop"},
        {"loop": True},
        {"shard": (2, 3)},
        {"loop": True, "shard": (1, 3)},
    ],
    ids=str,
)
@pytest.mark.parametrize("memory", ["2GB", "60kB"])
def test_restoring_at_every_step_equals_an_unbroken_run(compressed, options, memory):
    def make():
        source, transform = compressed.subset(range(900, 1201)), {"x": [T.RandomFlip(0)]}
        return stoker.Loader(
            source, 20, shuffle=True, seed=5, transform=transform, memory=memory, **options
        )

    unbroken, state = endlessly(make()), stored(make())
    for _ in range(35):
        loader = make()
        loader.load_state_dict(state)
        assert stored(loader) == state
        assert next(endlessly(loader)) == next(unbroken)
        state = stored(loader)


@settings(max_examples=60)
@given(
    legs=st.lists(
        st.tuples(
            st.integers(1, 4),
            st.integers(5, 40),
            st.sampled_from(["2GB", "100kB", "250kB"]),
            st.integers(0, 25),
        ),
        min_size=2,
        max_size=4,
    ),
    shuffle=st.booleans(),
    subset=st.sampled_from([slice(None), slice(None, None, -2)]),
)
def test_any_series_of_resizes_sees_the_epoch_once(compressed, legs, shuffle, subset):
    source, state, seen = compressed.subset(subset), None, []
    for number, (world, size, memory, steps) in enumerate(legs):
        states = []
        for rank in range(world):
            loader = stoker.Loader(
                source, size, shuffle=shuffle, last="pad", shard=(rank, world), memory=memory
            )
            if state:
                loader.load_state_dict(state)
            loader.set_epoch(0)
            seen += flat(
                order_of(itertools.islice(loader, steps if number < len(legs) - 1 else None))
            )
            states.append(stored(loader))
        state = states[0]
        assert states == [state] * world
    assert sorted(seen) == sorted(range(3000)[subset])
    assert len(json.dumps(state)) < 700


def test_a_resize_between_the_two_rebalanced_steps_loses_nothing():
    before = [stoker.Loader(counting(26), 6, shuffle=True, shard=(rank, 4)) for rank in range(4)]
    seen = [checked_ids(next(iter(loader))) for loader in before]
    after = stoker.Loader(counting(26), 6, shuffle=True)
    after.load_state_dict(stored(before[0]))
    assert after.remaining == 4
    assert sorted(flat(seen + order_of(after))) == list(range(26))


def test_a_remainder_smaller_than_the_new_world_names_pad():
    before = stoker.Loader(counting(10), 4)
    list(itertools.islice(before, 2))
    after = stoker.Loader(counting(10), 4, shard=(0, 3))
    after.load_state_dict(stored(before))
    with pytest.raises(stoker.ConfigError, match='"pad"'):
        list(after)


def test_a_loop_finishes_its_epoch_at_another_world_size():
    before = stoker.Loader(counting(30), 4, shuffle=True, loop=True)
    seen = flat(order_of(itertools.islice(before, 3)))
    for rank in range(2):
        after = stoker.Loader(counting(30), 3, shuffle=True, loop=True, shard=(rank, 2))
        after.load_state_dict(stored(before))
        seen += flat(order_of(itertools.islice(after, 3)))
        assert stored(after)["epoch"] == 1
    assert sorted(seen) == list(range(30))


def test_the_state_brings_its_seed_and_survives_set_epoch():
    before = stoker.Loader(counting(20), 4, shuffle=True, seed=9)
    before.set_epoch(3)
    running = iter(before)
    next(running)
    after = stoker.Loader(counting(20), 4, shuffle=True)
    after.load_state_dict(stored(before))
    after.set_epoch(3)
    assert order_of(after) == order_of(running)


def test_moved_files_are_accepted_and_other_data_is_refused(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    paths = write_counting(tmp_path / "a", [20, 20])
    state = stored(stoker.Loader(stoker.HDF5(paths), 4))
    moved = shutil.move(tmp_path / "a", tmp_path / "moved")
    stoker.Loader(stoker.HDF5(moved), 4).load_state_dict(state)
    others = [
        stoker.HDF5(sorted(moved.iterdir(), reverse=True)),
        stoker.HDF5(moved).subset(slice(None, None, -1)),
        stoker.HDF5(write_counting(tmp_path / "b", [20, 21])),
    ]
    for other in others:
        with pytest.raises(stoker.ConfigError, match="other data"):
            stoker.Loader(other, 4).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "upgrade"),
        ({"format": "other"}, "not a state"),
        ({"epoch": -1}, "damaged"),
        ({"segments": [{"progress": 1}]}, "damaged"),
        (
            {
                "segments": [
                    {"world_size": 1, "batch_size": 4, "window": 0, "last": "pad", "progress": 9}
                ]
            },
            "damaged",
        ),
        ({"shuffle": True}, "shuffle=True"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(change, message):
    loader = stoker.Loader(counting(20), 4)
    next(iter(loader))
    before = stored(loader)
    with pytest.raises(stoker.ConfigError, match=message):
        loader.load_state_dict(before | change)
    assert stored(loader) == before
