"""The guarantees of the order hold with `sample` and `bucket_by`, kept or streamed."""

import itertools
import json
import pickle

import h5py
import hypothesis
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import stoker
from stoker.loader.order import buckets, constants, pools
from tests.loader.support import flat, order_of, write_counting

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups", "ignore:last=.drop. leaves")

ROWS = 600
LENGTHS = np.random.default_rng(0).lognormal(3, 1, ROWS).astype(int)
SOURCES = {
    "plain": lambda x: x,
    "five": lambda x: x.subset(range(5)),
    "few": lambda x: x.sample(70),
    "weighted": lambda x: x.sample(weights="n"),
    "crowded": lambda x: x.sample(1300, weights=LENGTHS.astype(float) ** 4),
    "scattered": lambda x: x.subset(np.arange(ROWS) * 7 % ROWS).sample(500, weights="n"),
}
SETTINGS = st.fixed_dictionaries(
    {
        "world": st.integers(1, 4),
        "batch_size": st.integers(3, 24),
        "last": st.sampled_from(["partial", "drop", "pad"]),
        "memory": st.sampled_from(["70kB", "120kB", "1GB"]),
        "bucket_by": st.sampled_from([None, "n", "n"]),
    }
)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    paths = write_counting(tmp_path_factory.mktemp("lengths"), [251, ROWS - 251])
    for path, lengths in zip(paths, np.split(LENGTHS, [251]), strict=True):
        with h5py.File(path, "a") as file:
            file["n"] = lengths
    return {name: make(stoker.HDF5(paths)) for name, make in SOURCES.items()}


def loaders(source, world, state=None, **options):
    try:
        made = [stoker.Loader(source, shard=(k, world), threads=2, **options) for k in range(world)]
        for loader in made if state else ():
            loader.load_state_dict(json.loads(json.dumps(state)))
            next(iter(pickle.loads(pickle.dumps(loader))), None)
    except stoker.ConfigError as error:
        assume('pass last="pad"' not in str(error))
        raise
    return made


def draw_of(source, epoch):
    loader = stoker.Loader(source, 4096, seed=3)
    loader.set_epoch(epoch)
    return sorted(flat(order_of(loader)))


def assert_once(seen, drawn, dropped=0):
    left = np.bincount(drawn, minlength=ROWS) - np.bincount(np.array(seen, int), minlength=ROWS)
    assert left.min() >= 0
    assert left.sum() <= dropped


@hypothesis.settings(max_examples=20)
@given(
    name=st.sampled_from(list(SOURCES)),
    shuffle=st.booleans(),
    settings=st.lists(SETTINGS, min_size=1, max_size=3),
    small_pools=st.booleans(),
    data=st.data(),
)
def test_an_epoch_has_its_draw_exactly_once_across_any_restarts(
    sources, name, shuffle, settings, small_pools, data
):
    source, seen, state = sources[name], [], None
    with pytest.MonkeyPatch.context() as patch:
        if small_pools:  # Then this little data goes the ways that much data does.
            patch.setattr(pools, "KEPT_STEPS", 5)
            patch.setattr(buckets, "SMALL_POOL_STEPS", 4)
            patch.setattr(buckets, "STRETCH_BATCHES", 12)
            patch.setattr(constants, "SMALL_BLOCK_BYTES", 8000)
        for options in settings:
            ranks = loaders(source, state=state, shuffle=shuffle, seed=3, **options)
            rests = [order_of(pickle.loads(pickle.dumps(x))) for x in ranks]
            assert len(set(map(len, rests))) == 1
            assert [x.remaining for x in ranks] == [len(flat(x)) for x in rests]
            step = options["world"] * options["batch_size"]
            dropped = step - 1 if options["last"] == "drop" else 0
            assert_once(seen + flat(flat(rests)), draw_of(source, 0), dropped)
            if len(rests[0]) < 2:
                break
            steps = data.draw(st.integers(1, len(rests[0]) - 1))
            seen += flat(flat(order_of(itertools.islice(x, steps)) for x in ranks))
            state = ranks[-1].state_dict()
            again = loaders(source, state=state, shuffle=shuffle, **options)
            assert list(map(order_of, again)) == [rest[steps:] for rest in rests]
            # With "drop", a rest that fills no step is the epoch's end.
            if any(x["last"] == "drop" for x in settings) and len(source) - len(seen) < 96:
                break


@hypothesis.settings(max_examples=20)
@given(
    name=st.sampled_from(list(SOURCES)),
    shuffle=st.booleans(),
    settings=st.tuples(SETTINGS, SETTINGS),
    share=st.floats(0.1, 1.9),
)
def test_a_loop_has_each_epochs_draw_and_resumes_anywhere(sources, name, shuffle, settings, share):
    def turns(ranks, steps):
        batches = np.array([order_of(itertools.islice(x, steps)) for x in ranks])
        return batches.reshape(len(ranks), -1).T.ravel().tolist()

    source, common = sources[name], {"shuffle": shuffle, "loop": True, "seed": 3}
    step, later_step = (x["world"] * x["batch_size"] for x in settings)
    steps, total = int(share * len(source) / step) + 1, len(source)
    unbroken = turns(loaders(source, **common, **settings[0]), steps + total // step + 2)
    ranks = loaders(source, **common, **settings[0])
    seen, state = turns(ranks, steps), ranks[0].state_dict()
    rest = turns(loaders(source, state=state, **common, **settings[0]), total // step + 2)
    assert seen + rest == unbroken
    seen += turns(
        loaders(source, state=state, **common, **settings[1]), 3 * total // later_step + 1
    )
    for epoch in range(3):
        assert sorted(seen[epoch * total : (epoch + 1) * total]) == draw_of(source, epoch)


@pytest.mark.parametrize("bucket_by", [None, "n"])
def test_the_order_does_not_depend_on_threads_or_prefetch(sources, bucket_by):
    common = {"shuffle": True, "memory": "120kB", "bucket_by": bucket_by}
    first, *others = (
        order_of(stoker.Loader(sources["crowded"], 8, **common, **options))
        for options in ({"threads": 1, "prefetch": 1}, {"threads": 8}, {"prefetch": 64})
    )
    assert others == [first, first]


def test_a_state_of_another_draw_is_refused(sources):
    plain = sources["plain"]
    drawn = [plain, plain.sample(), plain.sample(weights="n"), plain.sample(weights="y")]
    drawn += [plain.sample(balance="n"), plain.sample(balance="y")]
    for one, other in itertools.permutations(drawn, 2):
        with pytest.raises(stoker.ConfigError, match="other data"):
            stoker.Loader(other, 8).load_state_dict(stoker.Loader(one, 8).state_dict())
