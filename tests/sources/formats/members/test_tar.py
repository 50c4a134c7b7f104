import io
import json
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.io.versions import wait_until_settled
from stoker.sources.formats.members import tar_walk
from tests.sources.formats.members.support import (
    assert_images,
    damaged,
    epoch,
    npy,
    png,
    sample,
    samples,
    write_tar,
)

FIELDS = {"image": "jpg;png", "label": "cls"}


def test_what_webdataset_writes_is_what_it_reads(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    random = np.random.default_rng(0)
    with webdataset.ShardWriter(f"{tmp_path}/%03d.tar", maxcount=4, verbose=0) as writer:
        for k in range(10):
            images = random.integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
            values = {
                "cls": k,
                "txt": f"{k} \u732b",
                "json": {"a": [k]},
                "npy": random.random((2, 3)),
            }
            writer.write({"__key__": f"set/{k}", "jpg": images[0], "seg.png": images[1], **values})
    paths = f"{tmp_path}/{{000..002}}.tar"
    expected = list(webdataset.WebDataset(paths, shardshuffle=False).decode("rgb8"))
    source = stoker.open(paths)
    assert sorted(source.fields) == ["cls", "jpg", "json", "npy", "seg.png", "txt"]
    got = epoch(source, shuffle=True)
    assert sorted(got["_id"]) == list(range(10))
    for place, number in enumerate(got["_id"]):
        for name in source.fields:
            ours = got[name][place]
            ours = ours.transpose(1, 2, 0) if name.endswith("g") else ours
            np.testing.assert_equal(ours, expected[number][name])
    assert source.name(5) == f"{tmp_path}/001.tar, key set/5"
    assert source.group_ids().tolist() == [0] * 4 + [1] * 4 + [2] * 2


@pytest.mark.parametrize("pattern", ["clip_image*.tar", "webdataset_sample.tgz"])
def test_real_shards_equal_pillow(shared_data, pattern):
    source, expected = stoker.open(f"{shared_data}/shards/{pattern}"), []
    for path in sorted((shared_data / "shards").glob(pattern)):
        with tarfile.open(path) as tar:
            images = (tar.extractfile(x).read() for x in tar if x.name.endswith("g"))
            expected += [np.asarray(Image.open(io.BytesIO(x)).convert("RGB")) for x in images]
    assert isinstance(source, stoker.Tar) and len(source) == len(expected)
    for ours, theirs in zip(source, expected, strict=True):
        np.testing.assert_array_equal(ours.get("jpg", ours.get("png")), theirs.transpose(2, 0, 1))


def test_json_paths_give_numbers_lists_and_text(tmp_path):
    documents = [
        {"w": k or 0.5, "n": k, "ok": k > 0, "xy": [k, 1], "boxes": [[k] * 4] * k, "s": {"T": "1"}}
        for k in range(3)
    ]
    members = {f"{k}.meta.json": json.dumps(x).encode() for k, x in enumerate(documents)}
    paths = {x: f"meta.json.{x}" for x in ("w", "n", "ok", "xy", "xy.0", "boxes", "s.T")}
    source = stoker.Tar(write_tar(tmp_path / "a.tar", members), paths | {"key": "__key__"})
    got = epoch(source, transform={"boxes": T.PadTo("longest")})
    expected = {"w": [0.5, 1, 2], "n": [0, 1, 2], "ok": [False, True, True], "xy.0": [0, 1, 2]}
    expected |= {"xy": [[0, 1], [1, 1], [2, 1]]}
    expected["boxes"] = [[[0] * 4] * 2, [[1] * 4, [0] * 4], [[2] * 4] * 2]
    for name, values in expected.items():
        np.testing.assert_array_equal(got[name], np.array(values), name, strict=True)
    assert (got["s.T"].tolist(), got["key"].tolist()) == (["1"] * 3, ["0", "1", "2"])


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_arrays_in_any_order_and_of_any_length(tmp_path, mode):
    values = np.arange(60, dtype="f4").reshape(5, 3, 4)
    kinds = {"c": lambda x, _: x, "f": lambda x, _: x.T, "big": lambda x, _: x.astype(">f4")}
    kinds["ragged"] = lambda x, k: x[:, : k % 4 + 1].T
    members = {f"{k}.{x}.npy": npy(kinds[x](values[k], k)) for k in range(5) for x in kinds}
    source = stoker.Tar(
        write_tar(tmp_path / "a.tar", members, mode), {x: f"{x}.npy" for x in kinds}
    )
    got = epoch(source, 5, transform={"ragged": T.PadTo("longest")})
    for name, expected in (("c", values), ("f", values.swapaxes(1, 2)), ("big", values)):
        np.testing.assert_array_equal(got[name], expected, strict=True)
    kept = np.arange(4)[:, None] <= np.arange(5)[:, None, None] % 4
    np.testing.assert_array_equal(got["ragged"], values.swapaxes(1, 2) * kept)
    np.testing.assert_array_equal(source.slice({"c": np.s_[1, 2:]}).column("c"), values[:, 1, 2:])
    assert source.moments("c")[0] == pytest.approx(values.mean())


def test_a_tar_made_by_hand_gives_the_same_samples(tmp_path):
    members = {
        f"./data/{x}": y for x, y in sorted(samples(range(4)).items(), key=lambda x: x[0][5:])
    }
    members = {"README.md": b"#", "data/._0001.png": b"x", "__MACOSX/a.png": b"x"} | members
    members["./data/0002.PNG"] = members.pop("./data/0002.png")
    members["./data/0003.cls"] = b"\xef\xbb\xbf3\r\n"
    got = epoch(stoker.Tar(write_tar(tmp_path / "a.tar", members)))
    assert got["cls"].tolist() == [0, 1, 2, 3] and len(got) == 5
    assert_images(got["png"], range(4))


def test_the_first_extension_wins_and_a_repeated_key_is_a_new_sample(tmp_path):
    members = [("BZh.jpg", png(0)), ("BZh.png", png(1)), ("b.png", png(2)), ("b.jpg", png(3))]
    path = write_tar(tmp_path / "a.tar", [*members, ("c.png", png(4)), ("BZh.png", png(5))])
    assert_images(stoker.Tar(path, {"x": "jpg;png"}).column("x"), [0, 3, 4, 5])


def test_each_field_has_its_mode(tmp_path):
    Image.fromarray(depth := np.full((4, 4), 40_000, "u2")).save(stream := io.BytesIO(), "PNG")
    path = write_tar(tmp_path / "a.tar", {"0.png": png(0), "0.depth.png": stream.getvalue()})
    got = stoker.Tar(path, {"x": "png", "d": "depth.png"}, mode={"d": "STORED"})[0]
    assert_images([got["x"]], [0])
    np.testing.assert_array_equal(got["d"], depth[None], strict=True)


@pytest.mark.parametrize(
    ("extension", "data", "cause"),
    [
        ("png", None, "no member .png"),
        ("png", png(0)[:60], "truncated|damaged"),
        ("cls", None, "no member .cls"),
        ("cls", b"cat", "whole number"),
        ("txt", b"\xff", "UTF-8"),
        ("json", b"{", "not JSON"),
        ("json", b'{"size": {"w": null}, "url": "u"}', "null"),
        ("json", b'{"size": {"w": "wide"}, "url": "u"}', "neither a number"),
        ("json", b'{"size": {"w": 1}}', "no 'url'"),
        ("npy", npy(np.array([{}])), "none is unpickled"),
        ("npy", npy(np.zeros(2, "i1")), "type or its axes"),
        ("npy", npy(np.zeros(2))[:-1], "cut off"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_member_is_named_or_masked(tmp_path, extension, data, cause):
    members = samples(range(4)) | {f"{k:04}.npy": npy(np.zeros(2)) for k in range(4)}
    members[f"0002.{extension}"] = data
    path = write_tar(tmp_path / "a.tar", {x: y for x, y in members.items() if y is not None})
    source = stoker.Tar(path, ["png", "cls", "txt", "json.size.w", "json.url", "npy"])
    with pytest.raises(stoker.DataError, match=rf"a\.tar, key 0002, field '{extension}.*({cause})"):
        epoch(source)
    assert damaged(source) == [2]


def test_a_missing_label_stays_missing_through_every_method(tmp_path):
    members = samples(range(6))
    del members["0002.cls"]
    source = stoker.Tar(write_tar(tmp_path / "a.tar", members), {"label": "cls"})
    assert damaged(stoker.concat([source, source.subset([2, 3])])) == [2, 6]
    assert damaged(stoker.join([stoker.Arrays({"x": np.arange(6)}), source])) == [2]
    assert damaged(source.windows(2)) == [1, 2]
    assert damaged(pickle.loads(pickle.dumps(source))) == [2]
    for use in (source.column, source.moments, lambda x: source.sample(balance=x)):
        with pytest.raises(stoker.DataError, match="key 0002"):
            use("label")


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_no_cut_goes_unnoticed(tmp_path, mode):
    whole = write_tar(tmp_path / "whole.tar", samples(range(6), 64), mode).read_bytes()
    end = len(whole.rstrip(b"\0")) - 1
    for size in (end, end // 1024 * 512, end // 3, 2 * end // 3):
        (path := tmp_path / "cut.tar").write_bytes(whole[:size])
        with pytest.warns(stoker.StokerWarning, match="cut.tar is cut off"):
            source = stoker.Tar(path, FIELDS)
        last, got = len(source) - 1, epoch(source, on_error="mask")
        assert got["_valid"].tolist() == [True] * last + [False]
        assert_images(got["image"][:last], range(last), 64)
        with pytest.raises(stoker.DataError, match=rf"cut\.tar, key 000{last}.*cut off"):
            source[last]


def test_damage_that_tarfile_passes_over_is_named(tmp_path):
    whole = write_tar(tmp_path / "a.tar", samples(range(3))).read_bytes()
    for data in (whole.replace(b"0002.png", b"0002.pnh"), whole + whole):
        (tmp_path / "a.tar").write_bytes(data)
        with pytest.warns(stoker.StokerWarning, match="damaged"):
            source = stoker.Tar(tmp_path / "a.tar", FIELDS)
        assert damaged(source) == [len(source) - 1]
    packed = bytearray(write_tar(tmp_path / "a.tgz", samples(range(3)), "w:gz").read_bytes())
    packed[-6] ^= 1
    (tmp_path / "a.tgz").write_bytes(packed)
    with pytest.raises(stoker.DataError, match=r"a\.tgz is damaged"):
        stoker.Tar(tmp_path / "a.tgz", FIELDS)


def test_a_link_is_no_empty_member(tmp_path):
    with tarfile.open(write_tar(tmp_path / "a.tar", sample(0)), "a") as tar:
        link = tarfile.TarInfo("0001.txt")
        link.type, link.linkname = tarfile.LNKTYPE, "0000.txt"
        tar.addfile(link)
    with pytest.raises(stoker.DataError, match=r"key 0001.*link"):
        stoker.Tar(tmp_path / "a.tar", "txt")[1]


@pytest.mark.parametrize("mode", ["w:gz", "w:bz2", "w:xz"])
def test_a_compressed_tar_must_fit_memory(tmp_path, mode):
    members = samples(range(4)) | {"0001.bin": bytes(3_000_000)}
    source = stoker.Tar(write_tar(tmp_path / "a.tgz", members, mode), FIELDS)
    with pytest.raises(stoker.ConfigError, match="gunzip") as refusal:
        stoker.Loader(source, 2, memory="2MB")
    got = epoch(source, 2, shuffle=True, memory=str(refusal.value).split('"')[1])
    assert_images(got["image"], got["label"])


def test_inflation_is_limited(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "a.tgz", samples(range(4)) | {"9.png": bytes(5000)}, "w:gz")
    monkeypatch.setattr(tar_walk, "MAX_MEMBER_BYTES", 4999)
    with pytest.raises(stoker.DataError, match=r"a\.tgz, member 9\.png.*limit"):
        stoker.Tar(path, FIELDS)
    monkeypatch.setattr(tar_walk, "usable_memory", lambda: 10_000)
    with pytest.raises(stoker.DataError, match="gunzip"):
        stoker.Tar(path, FIELDS)


def test_the_cache_keeps_an_index_until_its_shard_changes(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "a.tar", samples(range(3)))
    wait_until_settled(path.stat().st_ctime_ns)
    options = {"fields": FIELDS, "cache": tmp_path / "cache"}
    stoker.Tar(path, **options)
    with monkeypatch.context() as patch:
        patch.setattr(tarfile, "TarFile", None)
        assert_images(stoker.Tar(path, **options).column("image"), range(3))
    write_tar(path, samples(range(9, 0, -1)))
    assert stoker.Tar(path, **options).column("label").tolist() == list(range(9, 0, -1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"fields": {"x": "wav"}},
            r"no member with any of the extensions \['wav'\]; it has \['png'",
        ),
        ({"fields": {"x": "png", "y": "wav"}}, r"no sample has a sound 'y'.*no member \.wav"),
        ({"fields": {"x": "png;cls"}}, "one kind"),
        ({"fields": {"x": 1}}, "must name extensions"),
        ({"mode": {"cls": "GRAY"}}, "mode names 'cls'"),
    ],
)
def test_wrong_arguments_are_explained(tmp_path, arguments, message):
    with pytest.raises(stoker.StokerError, match=message):
        stoker.Tar(write_tar(tmp_path / "a.tar", sample(0)), **arguments)


@pytest.mark.parametrize("data", [b"", b"<html>" * 200, b"\x1f\x8b\x08"])
def test_what_is_no_tar_is_named(tmp_path, data):
    (tmp_path / "a.tar").write_bytes(data)
    with pytest.raises(stoker.DataError, match=r"a\.tar is no tar file"):
        stoker.open(tmp_path / "a.tar")


@pytest.mark.parametrize("stray", ["b.v2.png", "b.PNG.png", "b.jpeg", "b.v2.cls"])
def test_samples_that_fields_miss_are_not_lost_silently(tmp_path, stray):
    members = {"a.png": png(0), "a.cls": b"0", stray: png(1), "README.txt": b""}
    with pytest.warns(stoker.StokerWarning, match=rf"a\.tar: members such as '{stray.lower()}'"):
        assert len(stoker.Tar(write_tar(tmp_path / "a.tar", members), FIELDS)) == 1


def test_default_fields_tell_of_members_that_come_late(tmp_path):
    members = {f"{k}.{kind}": b"1" for kind in ("cls", "txt") for k in range(40)}
    with pytest.warns(stoker.StokerWarning, match=r"extensions \['txt'\]"):
        stoker.Tar(write_tar(tmp_path / "a.tar", members))


def test_a_sample_does_not_take_the_label_of_a_later_one_with_its_key(tmp_path):
    members = [("a.png", png(0)), ("b.cls", b"1"), ("b.png", png(1))]
    members += [("a.cls", b"2"), ("a.png", png(2)), ("b.cls", b"3"), ("b.png", png(3))]
    assert damaged(stoker.Tar(write_tar(tmp_path / "a.tar", members), FIELDS)) == [0, 2]


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    "values", [[2**53 + 1, 0.5], [[1, 2], [0.5, -(2**62) - 1]], [[1, 2], [-1, 2**63 + 1]]]
)
def test_large_integers_in_json_are_not_rounded(tmp_path, values, shards):
    members = [(f"{k}.json", json.dumps({"a": x}).encode()) for k, x in enumerate(values)]
    paths = [write_tar(tmp_path / f"{k}.tar", dict(members[k::shards])) for k in range(shards)]
    assert stoker.Tar(paths, {"a": "json.a"}).column("a").tolist() == values


@pytest.mark.parametrize(
    "values", [["a cat", 1984, "a dog"], [[[1, 2]], [[1, 2, 3]], [[1], [2, 3]]], [[[]], ["a"], []]]
)
def test_json_values_that_mostly_make_no_array_are_objects(tmp_path, values):
    members = {f"{k}.json": json.dumps({"a": x}).encode() for k, x in enumerate(values)}
    source = stoker.Tar(write_tar(tmp_path / "a.tar", members), {"a": "json.a"})
    assert epoch(source)["a"].tolist() == values


@pytest.mark.parametrize("pad", [None, "edge", "zero"])
def test_windows_of_images_are_frames(tmp_path, pad):
    source = stoker.Tar(write_tar(tmp_path / "a.tar", samples(range(4))), FIELDS)
    frames = source.column("image")
    padding = {None: frames[:0], "edge": frames[-1:], "zero": 0 * frames[-1:]}[pad]
    frames = np.concatenate([frames, padding])
    expected, clips = np.stack([frames[:-1], frames[1:]], axis=1), source.windows(2, pad=pad)
    assert clips.fields["image"].shape == (2, 3, -1, -1)
    np.testing.assert_array_equal(clips.column("image"), expected, strict=True)
    np.testing.assert_array_equal(epoch(clips)["image"], expected, strict=True)
    np.testing.assert_allclose(clips.moments("image", 1)[0], expected.mean(axis=(0, 1, 3, 4)))


def test_a_damaged_frame_is_named_and_masks_its_windows(tmp_path):
    members = samples(range(5)) | {"0002.png": png(2)[:60]}
    clips = stoker.Tar(write_tar(tmp_path / "a.tar", members), FIELDS).windows(2)
    assert damaged(clips) == [1, 2]
    for read in (lambda: clips[1], lambda: epoch(clips)):
        with pytest.raises(stoker.DataError, match=r"a\.tar, key 0001, field 'image': frame 1"):
            read()


def test_braces_name_shards_as_in_webdataset(tmp_path):
    for number, name in enumerate(["a-08", "a-09", "b-08", "b-09", "c-08"]):
        write_tar(tmp_path / f"{name}.tar", [("x.cls", str(number).encode())])
    assert stoker.open(f"{tmp_path}/{{b,a}}-{{08..09}}.tar").column("cls").tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("shards", ["*.tar", "{0..1}.tar"])
def test_a_folder_may_have_braces_in_its_name(tmp_path, shards):
    folder = tmp_path / "seeds{1,2}"
    folder.mkdir()
    for number in range(2):
        write_tar(folder / f"{number}.tar", [("x.cls", str(number).encode())])
    assert stoker.open(folder / shards).column("cls").tolist() == [0, 1]


def test_cifar_is_recognised_in_a_folder_with_braces(tmp_path):
    path = tmp_path / "seeds{1,2}" / "cifar-10-binary.tar.gz"
    path.parent.mkdir()
    write_tar(path, [(f"data_batch_{k}.bin", bytes([k]) * 3073) for k in range(1, 6)])
    assert stoker.open(path).column("label").tolist() == [1, 2, 3, 4, 5]


def test_a_pipe_is_refused_without_showing_its_command():
    with pytest.raises(stoker.ConfigError, match="give their URLs") as refusal:
        stoker.Tar("pipe:fetch --token secret a-{0..1}.tar")
    assert "secret" not in str(refusal.value)
