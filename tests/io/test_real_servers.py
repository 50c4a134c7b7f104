"""What our own server could get wrong together with the client, against nginx and SeaweedFS."""

from datetime import timedelta

import numpy as np
import obstore
import pytest

import stoker
from stoker.io.failures import ChangedError
from stoker.io.objects import WHOLE, Traffic
from stoker.io.remote.objects import RemoteObjects
from stoker.io.storage import Storage
from tests.io.support import check_fetch, contents, fetch, opened, unseen, write

ODD_KEYS = ["a b", "a+b", "a%20b", "a=b&c", "é#?", "[1]*", "a'(b);c,d@e:f~"]


def test_nginx_gives_ranges_ends_and_odd_keys_and_its_versions_hold(nginx, tmp_path):
    keys = [*ODD_KEYS, "empty"]
    blobs = [write(tmp_path / key, 100 * (key != "empty"), k) for k, key in enumerate(keys)]
    for run in range(2):
        nginx.clear()
        objects = unseen(nginx, [*keys, "absent"], cache=tmp_path / "cache")
        for number, data in enumerate(blobs):
            assert objects.read_end(number, 10) == (data[-10:], len(data))
            assert objects.read_end(number, 1000) == (data, len(data))
            assert objects.read(number, 90, 50) == data[90:]
        assert contents(fetch(objects, [(k, 0, WHOLE) for k in range(9)])) == [*blobs, None]
        assert bool(sum(x.sent for x in nginx.requests if x.key in ODD_KEYS)) == (run == 0)
    assert objects.read(0, 200, 5) == b""


def test_nginx_shows_a_replaced_and_a_deleted_file(nginx, tmp_path):
    write(tmp_path / "a", 1000)
    file = opened(nginx, nginx.url("a"))
    write(tmp_path / "a", 1000, seed=1)
    with pytest.raises(ChangedError):
        file.read(0, 5, 5)
    (tmp_path / "a").unlink()
    with pytest.raises(stoker.DataError, match="was deleted"):
        file.read(0, 5, 5)


def test_s3_lists_odd_keys_with_the_versions_that_requests_give(seaweedfs, tmp_path):
    blobs = {key: write(tmp_path / "d" / key, 100, k) for k, key in enumerate(ODD_KEYS)}
    blobs |= {
        "empty": write(tmp_path / "d/empty", 0),
        "large": write(tmp_path / "d/large", 9 << 20),
    }
    root = seaweedfs.upload(tmp_path / "d")
    storage = Storage(seaweedfs.storage_options, cache=tmp_path / "cache")
    listed = storage.expand(f"{root}/*")
    assert {x.name: x.read_bytes() for x in listed} == blobs
    for url in listed:
        file, data = storage.locate(str(url)).file(), blobs[url.name]
        assert file.status == url.file().status
        assert check_fetch(file, data, [(0, 0, len(data))]) == Traffic()
        assert opened(seaweedfs, str(url)).read_end(0, 200) == (data[-200:], len(data))


def test_s3_lists_more_than_a_page(seaweedfs, tmp_path):
    for k in range(1010):
        (tmp_path / f"{k}").write_bytes(b"%d" % k)
    folder = Storage(seaweedfs.storage_options).locate(seaweedfs.upload(tmp_path))
    assert sorted(int(x.name) for x in folder.iterdir()) == list(range(1010))
    keys, _, versions = zip(*folder.list_all(), strict=True)
    assert len(set(keys)) == 1010
    objects = RemoteObjects(folder.client, "", keys, np.array(versions))
    assert contents(fetch(objects, [(1009, 0, WHOLE)])) == [b"999"]


@pytest.mark.parametrize("size", [1000, 3])
def test_s3_shows_a_replaced_object(seaweedfs, tmp_path, size):
    write(tmp_path / "a", 1000)
    file = opened(seaweedfs, seaweedfs.upload(tmp_path / "a"))
    write(tmp_path / "a", size, seed=1)
    seaweedfs.upload(tmp_path / "a")
    with pytest.raises(ChangedError, match="was replaced"):
        file.read(0, 500, 5)


@pytest.mark.parametrize(
    ("options", "bucket", "cause"),
    [
        ({"secret_access_key": "hush-wrong"}, "bucket", "secret key or the link is wrong"),
        ({"access_key_id": "hush-wrong"}, "bucket", "access key is unknown"),
        ({"skip_signature": True}, "bucket", "403 Forbidden .check the keys"),
        ({}, "other", "no such bucket"),
    ],
)
def test_s3_names_wrong_keys_and_buckets(seaweedfs, options, bucket, cause):
    url = Storage(seaweedfs.storage_options | options).locate(f"s3://{bucket}/a")
    for ask in (url.exists, url.list_all, lambda: (url / "b").read_start(5), url.file):
        with pytest.raises(stoker.DataError, match=cause) as caught:
            ask()
        assert "hush" not in str(caught.value)


def test_s3_takes_a_signed_link_to_an_odd_key(seaweedfs, tmp_path):
    key = "signed/a+b c=d,é.bin"
    data = write(tmp_path / "a", 1000)
    seaweedfs.upload(tmp_path / "a", key)
    for minutes, requests in [(5, 1), (6, 0)]:
        link = obstore.sign(seaweedfs._store(), "GET", key, timedelta(minutes=minutes))
        file = Storage(cache=tmp_path / "cache").locate(link).file()
        assert check_fetch(file, data, [(0, 5, 500)]).requests == requests
