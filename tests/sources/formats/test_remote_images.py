"""Image folders under a prefix of an object store."""

import pickle
import warnings

import hypothesis
import hypothesis.strategies as st
import pytest

import stoker
from stoker import transforms as T
from stoker.loader.report.fallbacks import fallbacks_of_source
from stoker.sources.formats import progress
from stoker.sources.source import view_of
from tests.codecs.images.support import write
from tests.sources.formats.remote_copies import assert_same
from tests.sources.formats.test_image_folder import CLUTTER, FILES

JPEG = FILES["Zebra/b.JPG"]
CROP = {"image": T.RandomResizedCrop(16)}


def images(server, path=""):
    return stoker.ImageFolder(server.s3_url(path), storage_options=server.storage_options)


@pytest.mark.parametrize("folder", ["", "some/data"])
def test_a_prefix_is_as_its_local_copy(http_server, tmp_path, folder):
    root = write(tmp_path / folder, FILES | CLUTTER | {"ant/a b#%20?+[1]&.jpg": JPEG})
    http_server.page_size = 2
    remote, local = images(http_server, root), stoker.ImageFolder(root)
    assert_same(remote, local, transform=CROP)
    assert remote.name(1) == http_server.s3_url(root / "Zebra/sub/a.png")
    assert fallbacks_of_source(view_of(remote)) == fallbacks_of_source(view_of(local)) != ()


FOLDERS = st.lists(
    st.sampled_from(["a", "a b", "a-b", "a.b", "B", "é", ".x", "@eaDir"]), max_size=3
)
NAMES = st.sampled_from(["1.jpg", "10.PNG", "z.jpg", ".h.jpg", "bare", "NOTES", "x.gif", "y.txt"])


@hypothesis.given(st.lists(st.tuples(FOLDERS, NAMES), min_size=1, max_size=12))
def test_any_tree_gives_the_same_samples_and_warnings(http_server, tmp_path_factory, paths):
    files = {"/".join([*x, name]): b"notes" if name == "NOTES" else JPEG for x, name in paths}
    http_server.folder = root = write(tmp_path_factory.mktemp("tree"), files)

    def outcome(make, shown_root):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                source = make()
            except stoker.DataError as error:
                return str(error).replace(shown_root, "")
        names = [source.name(k).replace(shown_root, "") for k in range(len(source))]
        labels = source.classes and source.column("label").tolist()
        # Which file is the example of those in another format is up to the file system.
        said = [str(x.message).replace(shown_root, "").partition(" files such")[0] for x in caught]
        return names, source.classes, labels, said

    remote = outcome(lambda: images(http_server), http_server.s3_url().rstrip("/"))
    assert remote == outcome(lambda: stoker.ImageFolder(root), str(root))


def test_classes_are_listed_at_once_and_no_image_is_asked_for(http_server, tmp_path):
    write(tmp_path, {f"{k}/deep/{n}.jpg": JPEG for k in range(20) for n in range(2)})
    with http_server.round_trips() as trips:
        assert len(images(http_server)) == 40
    assert trips.sizes == [1, 20]
    assert {x.method for x in http_server.requests} == {"LIST"}


def test_a_name_costs_a_few_words(http_server, tmp_path):
    write(tmp_path / "few", {"a/0000.jpg": b""})
    write(tmp_path / "many", {f"a/{n:04}.jpg": b"" for n in range(501)})
    few, many = (len(pickle.dumps(images(http_server, x))) for x in ("few", "many"))
    assert many - few < 500 * 64


def test_a_long_listing_shows_progress(http_server, tmp_path, monkeypatch, capsys):
    write(tmp_path, FILES)
    monkeypatch.setenv("FORCE_COLOR", "1")  # As on a terminal.
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    images(http_server)
    assert "s3://bucket: 10 files" in " ".join(capsys.readouterr().err.split())


def test_what_cannot_be_listed_is_refused(http_server, tmp_path):
    write(tmp_path, FILES)
    with pytest.raises(stoker.DataError, match="cannot be listed over plain HTTP"):
        stoker.ImageFolder(http_server.url(), storage_options=http_server.storage_options)
    with pytest.raises(stoker.DataError, match="s3://bucket/missing holds no JPEG"):
        images(http_server, "missing")
    http_server.misbehave("ant/", status=403, code="AccessDenied")
    with pytest.raises(stoker.DataError, match=r"s3://bucket/ant.*403"):
        images(http_server)


def test_a_checkpoint_goes_on_in_the_other_copy(http_server, tmp_path):
    write(tmp_path, FILES)

    def loader(source):
        return stoker.Loader(source, 2, shuffle=True, ids=True, transform=CROP)

    with loader(stoker.ImageFolder(tmp_path)) as local, loader(images(http_server)) as remote:
        batches = iter(local)
        next(batches)
        remote.load_state_dict(local.state_dict())
        for ours, theirs in zip(remote, batches, strict=True):
            assert ours["_id"].tolist() == theirs["_id"].tolist()
            assert ours["image"].tolist() == theirs["image"].tolist()


def test_a_failed_request_gives_no_other_digest(http_server, tmp_path):
    source = images(http_server, write(tmp_path, FILES))
    http_server.misbehave("*.webp", status=503)
    with pytest.raises(stoker.DataError, match=r"10\.webp.*503"):
        _ = view_of(source).table.digest
    http_server.behave()
    assert view_of(source).table.digest == view_of(stoker.ImageFolder(tmp_path)).table.digest


def test_bad_images_are_named_or_masked(http_server, tmp_path):
    source = images(http_server, write(tmp_path, [JPEG, b"", JPEG, JPEG, JPEG]))
    (tmp_path / "002.jpg").unlink()
    (tmp_path / "003.jpg").write_bytes(JPEG + b"\0")
    for number, cause in {1: "empty", 2: "deleted", 3: "replaced"}.items():
        with pytest.raises(stoker.DataError, match=rf"s3://bucket/00{number}\.jpg.*{cause}"):
            source[number]
    with warnings.catch_warnings(action="ignore"):
        (batch,) = stoker.Loader(source, 5, transform=CROP, on_error="mask")
    assert batch["_valid"].tolist() == [True, False, False, False, True]
