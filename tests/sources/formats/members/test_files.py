import json

import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.sources.formats.members.support import assert_images, damaged, epoch, npy, png, samples
from tests.sources.formats.remote_copies import BOTH_KINDS_OF_URL, assert_same

KINDS = ("png", "cls", "txt", "json", "npy", "ragged.npy")


@pytest.fixture
def names(tmp_path):
    members = samples(range(5)) | {f"{k:04}.npy": npy(np.full((2, 3), k, "f4")) for k in range(5)}
    members |= {f"{k:04}.ragged.npy": npy(np.arange(k + 1)) for k in range(5)}
    (tmp_path / "data").mkdir()
    for name, data in members.items():
        (tmp_path / "data" / name).write_bytes(data)
    return {kind: [f"data/{k:04}.{kind}" for k in (3, 1, 4, 0, 2)] for kind in KINDS}


def at(place, names):
    return {field: [place(name) for name in own] for field, own in names.items()}


def test_each_kind_of_file_is_decoded_in_the_order_given(tmp_path, names, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = stoker.Files(names)
    monkeypatch.chdir("/")
    got = epoch(source, 5, transform={"ragged.npy": T.PadTo(5)})
    assert got["cls"].tolist() == [3, 1, 4, 0, 2]
    assert_images(got["png"], got["cls"])
    for place, k in enumerate(got["cls"]):
        assert got["txt"][place] == (tmp_path / names["txt"][place]).read_text()
        assert got["json"][place] == json.loads((tmp_path / names["json"][place]).read_text())
        np.testing.assert_array_equal(got["npy"][place], np.full((2, 3), k, "f4"), strict=True)
        np.testing.assert_array_equal(got["ragged.npy"][place], np.arange(5) * (np.arange(5) <= k))
    assert source.name(0) == str(tmp_path / "data/0003.png")


@pytest.mark.parametrize("kind", BOTH_KINDS_OF_URL)
def test_urls_give_the_same(tmp_path, names, http_server, kind):
    remote = stoker.Files(
        at(getattr(http_server, kind), names), storage_options=http_server.storage_options
    )
    local = stoker.Files(at(tmp_path.joinpath, names))
    assert_same(remote, local, transform={"ragged.npy": T.PadTo(5)})


def test_a_list_may_mix_servers_and_the_disk(tmp_path, names, http_server):
    places = [
        http_server.url,
        http_server.url,
        tmp_path.joinpath,
        http_server.s3_url,
        tmp_path.joinpath,
    ]
    paths = [place(name) for place, name in zip(places, names["png"], strict=True)]
    source = stoker.Files({"x": paths}, storage_options=http_server.storage_options)
    assert_images(epoch(source)["x"], [3, 1, 4, 0, 2])


def test_many_files_in_a_bucket_cost_one_listing(tmp_path, http_server):
    for k in range(70):
        (tmp_path / f"{k}.txt").write_text(str(k))
    urls = [http_server.s3_url(f"{k}.txt") for k in range(70)]
    source = stoker.Files({"x": urls}, storage_options=http_server.storage_options)
    assert [x.method for x in http_server.requests] == ["LIST"]
    assert source[69]["x"] == "69"


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_file_is_named_or_masked(tmp_path, names, http_server, kind, is_remote):
    names = {"first": [x.replace("0004", "0000") for x in names["png"]], "x": names[kind]}
    (tmp_path / f"data/0004.{kind}").unlink()
    place = http_server.url if is_remote else tmp_path.joinpath
    source = stoker.Files(at(place, names), storage_options=http_server.storage_options)
    with pytest.raises(stoker.DataError, match=rf"0004\.{kind}, field 'x'.*(No such|not exist)"):
        epoch(source)
    assert damaged(source) == [2]


def test_an_array_that_is_replaced_after_opening_is_not_misread(tmp_path, names):
    source = stoker.Files({"x": at(tmp_path.joinpath, names)["npy"]})
    np.save(tmp_path / "data/0004.npy", np.ones((9, 9)))
    with pytest.raises(stoker.DataError, match=r"0004\.npy.*after opening"):
        epoch(source)
    assert 2 in damaged(source)


def test_globs_and_folders_pair_in_natural_order(tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for k in (10, 9, 2):
            (tmp_path / folder / f"{k}.png").write_bytes(png(k))
    (tmp_path / "masks" / ".DS_Store").touch()
    fields = {"image": f"{tmp_path}/images/*", "mask": tmp_path / "masks"}
    got = epoch(stoker.Files(fields, mode={"mask": "GRAY"}))
    assert_images(got["image"], [2, 9, 10])
    assert got["mask"].shape == (3, 1, 8, 8)
    (tmp_path / "masks" / "2.png").rename(tmp_path / "masks" / "11.png")
    with pytest.warns(stoker.StokerWarning, match=r"sample 1 pairs .*9\.png with .*10\.png"):
        stoker.Files(fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (["a.png"], "takes a dict"),
        ({"x": []}, "no files"),
        ({"x": ["a.png"], "y": ["a.png", "b.png"]}, "'x' has 1, 'y' has 2"),
        ({"x": ["a.png"], "y": np.arange(1)}, r"stoker\.join"),
        ({"x": ["a.png", "b.npy"]}, "different kinds"),
    ],
)
def test_wrong_arguments_are_explained(fields, message):
    with pytest.raises(stoker.StokerError, match=message):
        stoker.Files(fields)


def test_folders_whose_names_differ_by_a_suffix_warn_if_out_of_step(tmp_path):
    for folder, suffix in [("image", ""), ("mask", "_mask")]:
        (tmp_path / folder).mkdir()
        for name in (f"a{suffix}.png", f"a_1{suffix}.png", f"b{suffix}.png", "Thumbs.db"):
            (tmp_path / folder / name).write_bytes(png(0))
    with pytest.warns(stoker.StokerWarning, match=r"a\.png with .*a_1_mask\.png, .*/a_mask\.png"):
        assert len(stoker.Files({x: tmp_path / x for x in ("image", "mask")})) == 3


def test_a_folder_of_scenes_may_have_other_files(tmp_path):
    for name in ("x/1.png", "x/1.png.aux.xml", "x/1.PGW", "x/2.png", "y/1.png", "y/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(png(0) if name.endswith("png") else b"text")
    folders = {"x": tmp_path / "x", "y": tmp_path / "y"}
    source = stoker.Files(folders)
    assert [source.name(k)[-7:] for k in range(len(source))] == ["x/1.png", "x/2.png"]
    (tmp_path / "x/README.md").touch()
    with pytest.raises(stoker.DataError, match=r"'x' has 3 \(2 .png, 1 .md\), 'y' has 2$"):
        stoker.Files(folders)
