"""Splits with each class in proportion."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import stoker


def labelled(labels):
    return stoker.Arrays({"y": np.arange(len(labels)), "label": np.asarray(labels)})


def ids_of(parts):
    return [part.column("y").tolist() for part in parts]


@given(
    members=st.lists(st.sampled_from([1, 1, 2, 3, 5, 6, 40]), min_size=6, max_size=30),
    shares=st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any),
    shuffle=st.booleans(),
)
def test_each_class_gets_the_floor_or_the_ceiling_of_its_share(members, shares, shuffle):
    labels = np.random.default_rng(0).permutation(np.arange(len(members)).repeat(members))
    source, fractions = labelled(labels), np.array(shares) / sum(shares)
    parts = ids_of(source.split(fractions, shuffle=shuffle, stratify="label"))
    assert list(map(len, parts)) == list(map(len, source.split(fractions)))
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    for ids in parts:
        expected = np.array(members) * len(ids) / len(labels)
        assert np.abs(np.bincount(labels[ids], minlength=len(members)) - expected).max() < 1


def test_the_seed_decides_and_without_a_shuffle_the_first_of_each_class_come_first():
    source = labelled(list("aaaabbbbbbbb"))
    a, same, b = (ids_of(source.split([0.5, 0.5], seed, stratify="label")) for seed in (1, 1, 2))
    assert a == same != b
    in_order = source.split([0.75, 0.25], shuffle=False, stratify="label")
    assert ids_of(in_order) == [[0, 1, 2, 4, 5, 6, 7, 8, 9], [3, 10, 11]]


def test_whole_files_are_dealt_by_their_class(tmp_path):
    for number in range(12):
        with h5py.File(tmp_path / f"{number:02}.h5", "w") as file:
            file["y"] = np.full(number + 2, number)
            file["label"] = np.full(number + 2, number < 4)
            file["mixed"] = np.arange(number + 2) * (number == 7)
    source = stoker.HDF5(tmp_path / "*.h5")
    for seed in range(5):
        first, second = map(
            set, ids_of(source.split([0.75, 0.25], seed, by="file", stratify="label"))
        )
        assert sorted([*first, *second]) == list(range(12))
        assert sorted(number < 4 for number in second) == [False, False, True]
    with pytest.raises(stoker.ConfigError, match=r"'mixed'.*07\.h5, row 0 and .*07\.h5, row 1"):
        source.split([0.5, 0.5], by="file", stratify="mixed")


@pytest.mark.parametrize("stratify", [None, "label"])
def test_the_groups_of_an_image_folder_stay_whole(tmp_path, stratify):
    for number in range(24):
        (folder := tmp_path / "ab"[number // 12]).mkdir(exist_ok=True)
        Image.new("L", (1, 1)).save(folder / f"{number:02}.png")
    patients = stoker.ImageFolder(tmp_path).grouped(np.arange(24) // 3)
    for part in patients.split([0.5, 0.5], by="file", stratify=stratify):
        assert np.unique(part.group_ids(), return_counts=True)[1].tolist() == [3] * 4
        assert not stratify or part.column("label").sum() == 6


def test_a_field_that_holds_no_classes_is_refused():
    with pytest.raises(stoker.DataError, match="row 1, field 'label': stratify= needs a class"):
        labelled([1.0, np.nan]).split([0.5, 0.5], stratify="label")


def test_values_in_the_place_of_a_name_are_refused():
    with pytest.raises(stoker.ConfigError, match="stratify= takes the name of a field, not a list"):
        labelled([0, 1]).split([1, 1], stratify=[0, 1])
