"""Groups from ids or ends, and windows that are padded at their edges."""

import h5py
import numpy as np
import pytest

import stoker
from tests.sources.ops.support import epoch, write

EPISODES = np.array([2, 2, 2, 5, 9, 9])
X = np.arange(1, 7)


@pytest.fixture
def steps():
    return stoker.Arrays({"x": X, "episode": EPISODES, "name": np.array(list("aaabcc"))})


@pytest.mark.parametrize(
    "how", [{"by": "episode"}, {"by": "name"}, {"by": EPISODES}, {"ends": [3, 3, 4, 6]}]
)
def test_no_window_or_split_crosses_an_episode(steps, how):
    episodes = steps.grouped(**how)
    assert episodes.group_ids().tolist() == [0, 0, 0, 1, 2, 2]
    with pytest.warns(stoker.StokerWarning, match="too short"):
        assert episodes.windows(2).column("x").tolist() == [[1, 2], [2, 3], [5, 6]]
    parts = episodes.split([1, 1, 1], by="file")
    assert sorted(x.column("x").tolist() for x in parts) == [[1, 2, 3], [4], [5, 6]]


def test_an_id_that_comes_back_is_one_group_in_several_runs(steps):
    episodes = steps.grouped([7, 7, 3, 3, 7, 7])
    assert episodes.group_ids().tolist() == [1, 1, 0, 0, 1, 1]
    assert episodes.windows(2).column("x").tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({}, "either by="),
        ({"by": "episode", "ends": [6]}, "either by="),
        ({"ends": [3, 1, 2]}, "must not fall.*cumsum"),
        ({"ends": [2, 3, 5]}, "is 5, but the source has 6"),
        ({"ends": [3.0, 6.0]}, "integers"),
        ({"by": [0, 1]}, "one id for each of 6"),
        ({"by": [0, 0, np.nan, 1, 1, 1]}, "no id for sample 2"),
        ({"by": "nothing"}, "nothing"),
    ],
)
def test_groups_that_cannot_be_are_refused(steps, how, cause):
    with pytest.raises(stoker.ConfigError, match=cause):
        steps.grouped(**how)


@pytest.mark.parametrize(("pad", "mode"), [("edge", "edge"), ("zero", "constant")])
def test_a_padded_window_lies_at_every_row(steps, pad, mode):
    windows = steps.grouped("episode").windows({"w": ("x", range(-1, 3)), "x": ("x", 0)}, pad=pad)

    def expected(values, mode):
        padded = [np.pad(x, (1, 2), mode) for x in np.split(values, [3, 4])]
        return np.concatenate([np.lib.stride_tricks.sliding_window_view(x, 4) for x in padded])

    found = epoch(windows)
    assert list(found) == ["w", "x", "w_valid", "_id"] and (found["x"] == X).all()
    assert (found["w"] == expected(X, mode)).all()
    assert (found["w_valid"] == expected(X > 0, "constant")).all()


def test_zeros_are_zeros_after_unpacking(tmp_path):
    with h5py.File(write(tmp_path / "t.nc", t=X.astype("i2")), "a") as file:
        file["t"].attrs.update(scale_factor=2.0, add_offset=100.0)
    windows = stoker.HDF5(tmp_path / "t.nc", "t", decode=True).windows(2, pad="zero")
    assert windows[-1]["t"].tolist() == [112, 0]


def test_padding_that_cannot_be_is_refused(steps):
    with pytest.raises(stoker.ConfigError, match='"edge", "zero" or None'):
        steps.windows(2, pad=0)
    with pytest.raises(stoker.ConfigError, match="windows of windows"):
        steps.windows(2).windows(2, pad="edge")
    with pytest.raises(stoker.ConfigError, match="'x_valid'; rename"):
        steps.select({"x": "x", "x_valid": "x"}).windows(2, pad="edge")
    with pytest.raises(stoker.ConfigError, match="may span up to"):
        steps.windows({"x": ("x", [0, 1 << 40])}, pad="edge")


@pytest.mark.filterwarnings("ignore:only .* row groups")
def test_remote_text_is_streamed_in_padded_windows(tmp_path, http_server):
    words = np.array([f"{k:02000}" for k in range(600)], h5py.string_dtype())
    url = http_server.url(write(tmp_path / "words.h5", word=words).name)
    source = stoker.HDF5(url, storage_options=http_server.storage_options)
    found = epoch(source.windows({"w": ("word", [-2, 2])}, pad="edge"), 4, memory="1.1MB")
    assert (found["w"] == words[np.add.outer(found["_id"], [-2, 2]).clip(0, 599)]).all()


@pytest.mark.parametrize("dtype", [object, "string", "Int64"])
def test_a_missing_id_is_refused(dtype):
    ids = pytest.importorskip("pandas").Series([1, None, 2], dtype=dtype)
    with pytest.raises(stoker.ConfigError, match=r"no id for sample 1|none of them missing"):
        stoker.Arrays({"x": np.arange(3)}).grouped(ids)
