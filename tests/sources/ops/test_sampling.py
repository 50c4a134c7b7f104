"""What `sample` draws, whatever reads it."""

import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker.sources.model.draws import Draw
from stoker.sources.source import view_of


def numbers(count, **fields):
    return stoker.Arrays({"y": np.arange(count), **fields})


def counts_of(draw, epoch, seed=0):
    """How often each sample comes. Both of a draw's lookups must agree on that."""
    drawn = draw.of_epoch(seed, epoch)
    ids = drawn.ids(np.arange(len(draw)))
    counts = np.bincount(ids, minlength=draw.count)
    assert (np.diff(ids) >= 0).all()
    assert drawn.tickets_before(np.arange(draw.count + 1)).tolist() == [0, *counts.cumsum()]
    return counts


def epochs_of(source, epochs):
    return np.array([counts_of(view_of(source).draw, epoch) for epoch in range(epochs)])


def assert_floor_or_ceiling(counts, expected):
    assert (counts >= np.floor(expected + 1e-9)).all()
    assert (counts <= np.ceil(expected - 1e-9)).all()


def drawn_by(kind, size, values):
    """A source, and its samples' expected counts."""
    source = numbers(len(values), w=values, label=values.astype(int) % 3)
    if kind == "even":
        return source.sample(size), np.full(len(values), size / len(values))
    if kind == "balance":
        _, which, members = np.unique(values.astype(int) % 3, False, True, True)
        return source.sample(size, balance="label"), size / len(members) / members[which]
    weights = "w" if kind == "field" else values
    return source.sample(size, weights=weights), size * values.astype(float) / values.sum(
        dtype=float
    )


KINDS = ["even", "balance", "field", "array"]


@given(
    kind=st.sampled_from(KINDS),
    count=st.integers(1, 300),
    size=st.integers(1, 1500),
    dtype=st.sampled_from(["f8", "f4", "f2", ">f8", "u1", "i8", "?"]),
    seed=st.integers(0, 99),
)
def test_each_sample_comes_the_floor_or_the_ceiling_of_its_count(kind, count, size, dtype, seed):
    random = np.random.default_rng(seed)
    values = (random.random(count) ** 4 * 50 * (random.random(count) < 0.8)).astype(dtype)
    values[random.integers(count)] = 1
    source, expected = drawn_by(kind, size, values)
    counts = epochs_of(source, 3)
    assert len(source) == size
    assert (counts.sum(axis=1) == size).all()
    assert_floor_or_ceiling(counts, expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [5, 100, 700])
def test_over_many_epochs_each_comes_as_often_as_expected(kind, size):
    source, expected = drawn_by(kind, size, np.random.default_rng(0).random(150) ** 2 * 4)
    counts, chance = epochs_of(source, 1000), expected % 1
    errors = np.abs(counts.mean(axis=0) - expected)
    assert (errors <= 4.5 * np.sqrt(chance * (1 - chance) / 1000) + 2e-3).all()


@pytest.mark.parametrize("weights", [None, np.ones(256)])
def test_neither_neighbours_nor_epochs_are_tied_to_each_other(weights):
    counts = epochs_of(numbers(256).sample(128, weights=weights), 600)
    assert np.abs(np.corrcoef(counts.T) - np.eye(256)).max() < 0.25
    assert abs(np.corrcoef(counts[1:].ravel(), counts[:-1].ravel())[0, 1]) < 0.02


def test_a_sparse_draw_has_no_period():
    ids = numbers(100_000).sample(100, weights=np.ones(100_000)).column("y")
    assert len(set(ids % 1000 // 100)) == 10


@pytest.mark.parametrize(
    "weights", [[0.1, 0.2, 0.7], [1e-320, 2e-320, 7e-320], [2e307, 4e307, 14e307]]
)
def test_whole_counts_come_exactly(weights):
    assert (epochs_of(numbers(3).sample(10, weights=weights), 50) == [1, 2, 7]).all()


@pytest.mark.parametrize(
    "classes",
    [[5, -3, 90], [2**40, 7, -(2**62)], [False, True], ["cat", "dog", "é"], [0.0, 1.0, 4.0]],
    ids=str,
)
def test_balance_gives_each_class_its_share(classes):
    which = np.random.default_rng(0).permutation(
        np.arange(len(classes)).repeat([3, 200, 17][: len(classes)])
    )
    source = numbers(len(which), label=np.array(classes)[which]).sample(100, balance="label")
    for counts in epochs_of(source, 10):
        assert_floor_or_ceiling(np.bincount(which, counts), 100 / len(classes))


def test_the_size_is_by_default_the_sources_and_may_be_far_larger():
    assert len(numbers(7).sample(weights="y")) == 7
    huge = numbers(4).sample(6 * 10**8, weights="y")
    assert [huge[k * 10**8]["y"] for k in range(6)] == [1, 2, 2, 3, 3, 3]


def test_outside_a_loader_it_is_the_first_draw_of_seed_0():
    source = numbers(50).sample(80, weights="y")
    (batch,) = stoker.Loader(source, 80, ids=True)
    assert batch["_id"].tolist() == batch["y"].tolist() == source.column("y").tolist()
    assert [sample["y"] for sample in source] == batch["y"].tolist()
    assert source.name(79).endswith("row 49")
    assert pickle.loads(pickle.dumps(source)).column("y").tolist() == batch["y"].tolist()


def test_a_long_stored_field_gives_the_draw_of_its_values(tmp_path):
    values = np.random.default_rng(0).integers(300, size=70_001)
    for name, own in zip("ab", np.split(values, [30_003]), strict=True):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("w", data=own[:, np.newaxis], chunks=(5000, 1), compression=1)
    stored, held = stoker.HDF5(tmp_path / "*.h5"), numbers(len(values), w=values)
    for arguments in ({"weights": "w"}, {"balance": "w"}):
        counts = epochs_of(stored.sample(**arguments), 1)
        assert (counts == epochs_of(held.sample(**arguments), 1)).all()
    assert_floor_or_ceiling(np.bincount(values, counts[0]), len(values) / 300)


def test_tickets_have_the_same_samples_before_and_after_all_are_listed():
    weights = np.random.default_rng(0).random(5000) ** 8
    drawn = view_of(numbers(5000).sample(weights=weights)).draw.of_epoch(0, 0)
    some = np.random.default_rng(1).integers(5000, size=200)
    assert drawn.ids(some).tolist() == drawn.ids(np.arange(5000))[some].tolist()


def test_weights_are_copied():
    weights = np.array([1.0, 0, 0])
    source = numbers(3).sample(weights=weights)
    weights[:] = [0, 0, 1]
    assert source.column("y").tolist() == [0, 0, 0]


def test_chained_draws_are_independent_and_keep_their_sizes():
    half = view_of(numbers(100).sample(50)).draw
    chained = Draw.chained([half, None, None, half], [100, 0, 7, 100])
    first, middle, last = np.split(counts_of(chained, 0), [100, 107])
    assert (first.sum(), middle.tolist(), last.sum()) == (50, [1] * 7, 50)
    assert (first != last).any()


def test_a_drawn_sample_brings_all_its_children():
    draw = view_of(numbers(20).sample(30, weights="y")).draw
    for firsts in (3, np.arange(21) * 3):
        assert (counts_of(draw.for_children(firsts), 4) == counts_of(draw, 4).repeat(3)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_unequal_children_are_each_expected_as_often_as_their_parent(kind):
    source, expected = drawn_by(kind, 900, np.arange(30.0))
    children = np.arange(34) % 4 + 1
    chained = Draw.chained([view_of(source).draw, None], [30, 4])
    draw = chained.for_children(np.append(0, children.cumsum()))
    expected = np.append(expected, [1] * 4).repeat(children)
    assert len(draw) == round(expected.sum())
    assert np.abs(counts_of(draw, 0) - expected).max() < 1.02


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_is_named(tmp_path, bad):
    weights = np.array([1, 2, 3, 4, bad, 6.0])
    for name, values in zip("ab", np.split(weights, 2), strict=True):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["w"] = values
    source = stoker.HDF5(tmp_path / "*.h5")
    with pytest.raises(stoker.DataError, match=r"b\.h5, row 1, field 'w': weights="):
        source.sample(weights="w")
    with pytest.raises(stoker.ConfigError, match=r"sample 4 \(.*b\.h5, row 1\)"):
        source.sample(weights=weights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 0}, "size must be"),
        ({"size": 2.5}, "size must be"),
        ({"size": 10**30}, "loop=True"),
        ({"weights": [1, 2]}, "each of the 3 samples"),
        ({"weights": ["a", "b", "c"]}, "each of the 3 samples"),
        ({"weights": [0, 0, 0]}, "are 0"),
        ({"weights": "zero"}, "field 'zero': all the weights are 0"),
        ({"weights": "wide"}, "field 'wide': weights= needs one number"),
        ({"weights": "absent"}, "no field 'absent'"),
        ({"balance": "wide"}, "field 'wide': balance= needs one class"),
        ({"balance": "real"}, "row 1, field 'real': balance= needs a class, not 0.5"),
        ({"balance": True}, "name of a field, not a bool"),
        ({"balance": "y", "weights": "y"}, "not both"),
    ],
)
def test_what_cannot_be_drawn_is_refused(arguments, message):
    source = numbers(3, zero=np.zeros(3), wide=np.ones((3, 2)), real=np.arange(3) / 2)
    with pytest.raises(stoker.StokerError, match=message):
        source.sample(**arguments)


def test_nothing_that_picks_samples_follows_a_draw():
    drawn = numbers(9).sample(5)
    for refused in (drawn.sample, lambda: drawn.split([0.5, 0.5]), lambda: drawn.subset([0])):
        with pytest.raises(stoker.ConfigError, match=r"sample\(\)"):
            refused()
    with pytest.raises(stoker.ConfigError, match="no samples"):
        numbers(9).subset([]).sample(5)


def test_masked_weights_are_refused():
    with pytest.raises(stoker.ConfigError, match="masked"):
        stoker.Arrays({"x": np.arange(3)}).sample(weights=np.ma.masked_equal([1, 99, 2], 99))
