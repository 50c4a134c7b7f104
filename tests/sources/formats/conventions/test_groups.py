"""Groups that are listed by name, or that lie along an axis."""

import itertools

import numpy as np
import pytest
import xarray

import stoker
from tests.sources.formats.conventions.support import assert_rows, categorical, genes, sparse
from tests.sources.formats.conventions.test_anndata import matrix

DEMOS = {f"data/demo_{k}/x": np.full(k + 1, k) for k in range(4)}


@pytest.mark.parametrize("kind", [list, np.array, lambda names: np.array(names, "S")])
def test_listed_groups_come_in_the_given_order(anywhere, kind):
    source = anywhere.of([DEMOS], groups=kind(["data/demo_2", "/data/demo_0", "data/demo_1"]))
    assert_rows(source, "x", [2, 2, 2, 0, 1, 1])
    assert source.name(3).endswith(":/data/demo_0, row 0")


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (["data/demo_0", "demo_1"], "has no group 'demo_1'; it has data/demo_0/x"),
        (["data/demo_*"], r"has no group 'data/demo_\*'"),
        (["data/demo_0/x"], "has no group"),
        ([], "groups must be"),
        ({"data/demo_0"}, "groups must be"),
    ],
)
def test_groups_that_cannot_be_found(local, groups, cause):
    with pytest.raises(stoker.ConfigError, match=cause):
        local.of([DEMOS], groups=groups)


def trajectories(seed, count, steps):
    rng = np.random.default_rng(seed)
    shapes = {"u": (count, steps, 4, 5, 2), "e": (count, steps), "nu": (count,), "h": (count, 4, 5)}
    return {name: rng.random(shape, np.float32) for name, shape in shapes.items()} | {"@Re": seed}


def test_each_index_on_the_group_axis_is_a_group(anywhere):
    files = [trajectories(1, 3, 4), trajectories(2, 2, 5)]
    options = {"group_axis": 0, "sample_axis": {"h": None}, "constants": {"Re": "@Re"}}
    source = anywhere.of(files, **options)
    for name in ("u", "e"):
        assert_rows(source, name, [row for x in files for group in x[name] for row in group])
    for name in ("nu", "h"):
        repeated = (x[name].repeat(x["e"].shape[1], axis=0) for x in files)
        assert_rows(source, name, np.concatenate([*repeated]))
    assert_rows(source, "Re", [1] * 12 + [2] * 10)
    assert source.name(18).endswith("[1], row 1")
    assert source.group_ids().tolist() == np.repeat(range(5), [4, 4, 4, 5, 5]).tolist()
    windows = source.select(["e"]).windows(4).column("e")
    expected = [x[k : k + 4] for file in files for x in file["e"] for k in range(len(x) - 3)]
    np.testing.assert_array_equal(windows, expected)


@pytest.mark.parametrize(
    ("group_axis", "sample_axis"), list(itertools.product([0, 1, -1], [0, -1, None]))
)
def test_the_sample_axis_counts_in_what_remains(local, group_axis, sample_axis):
    values = np.arange(60).reshape(3, 4, 5)
    source = local.of([{"x": values}], group_axis=group_axis, sample_axis=sample_axis)
    groups = np.moveaxis(values, group_axis, 0)
    if sample_axis is not None:
        groups = [row for group in groups for row in np.moveaxis(group, sample_axis, 0)]
    assert_rows(source, "x", groups)


def test_text_and_records_lie_along_a_group_axis_too(local):
    text = np.array([["a", "bb", "c"], ["d", "", "ff"]])
    table = np.arange(12, dtype="i2").reshape(2, 6).view([("p", "i2"), ("q", "i2")])
    source = local.of([{"text": text, "table": table}], group_axis=0)
    assert_rows(source, "text", text.ravel())
    assert_rows(source, "table.q", table["q"].ravel())


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_files_may_number_their_groups_differently(local):
    paths = [local.folder / name for name in "ab"]
    for k, path in enumerate(paths):
        variables = {"u": (("run", "time"), np.full((2, 3), k + 1))}
        data = xarray.Dataset(variables, {"run": [2 * k, 2 * k + 1]})
        (data.to_netcdf if local.is_hdf5 else data.to_zarr)(path)
    assert_rows(local.open(paths, "u", group_axis=0), "u", [1] * 6 + [2] * 6)


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        (np.ones((2, 4)), {}, "number of groups: 'x' has 3 but 'y' has 2"),
        (np.ones((3, 5)), {}, "number of rows: 'x' has 4 but 'y' has 5"),
        (1.0, {}, r"'y' has shape \(\), so no group_axis 0.*constants="),
        (np.ones(3), {"fields": "y"}, "sample_axis=None makes each group one sample"),
        (np.ones((3, 4)), {"sample_axis": 1}, r"each group of .*'x' has shape \(4,\)"),
        (np.ones((3, 4)), {"group_axis": "0"}, "group_axis must be"),
    ],
)
def test_group_axes_that_cannot_work(local, other, options, cause):
    with pytest.raises(stoker.StokerError, match=cause):
        local.of(
            [{"x": np.ones((3, 4)), "y": other}],
            **{"fields": ["x", "y"], "group_axis": 0} | options,
        )


def test_more_files_are_opened_in_no_more_round_trips(remote):
    noise = np.random.default_rng(0).random((9, 2000))
    content = sparse("X", matrix(0, width=3000)) | genes(f"g{k}" for k in range(3000))
    content |= categorical("obs/y", ["a", "b"], [0] * 9) | {"lsm": noise, "f/u": noise, "f/u@nu": 1}
    content |= {"hits": noise.ravel(), "at": np.arange(10) * 9}
    options = {"offsets": {"hits": "at"}, "constants": {"land": "lsm", "nu": "f/u@nu"}}
    paths, counts = remote.write_all(*[content] * 5), []
    for some in (paths[:2], paths):
        with remote.server.round_trips(0.2) as trips:
            remote.open(some, ["X", "obs/y", "hits"], **options)
        counts.append(trips.count)
    assert counts[1] <= counts[0] + 1 <= 8
