"""A server's faults are retried if they may pass, and are then named. None reads as absence."""

import gzip
import signal
import time

import numpy as np
import pytest

import stoker
from stoker.io.failures import ChangedError, MissingError
from stoker.io.objects import EXTENT, WHOLE, Traffic
from stoker.io.storage import Storage
from tests.io.support import check_fetch, contents, fetch, opened, start_python, unseen, write
from tests.servers import http_server as server_module

PASSING = {
    "503 Service Unavailable .SlowDown": {"status": 503, "code": "SlowDown"},
    "429": {"status": 429},
    "RequestTimeout": {"status": 400, "code": "RequestTimeout"},
    "cut off": {"cut": True},
    "stalls": {"stall": "headers"},
    "the server stalls": {"stall": "body"},
}
LASTING = {
    "403 Forbidden .check the keys": {"status": 403, "code": "AccessDenied"},
    "401": {"status": 401},
    "405": {"status": 405},
    "secret key": {"status": 403, "code": "SignatureDoesNotMatch"},
    "no such bucket": {"status": 404, "code": "NoSuchBucket"},
    "NoSuchVersion": {"status": 404, "code": "NoSuchVersion"},
    "another region": {"redirect": True},
    "region": {"status": 400, "code": "AuthorizationHeaderMalformed"},
    "ignores Range": {"ignore_range": True},
}


@pytest.fixture
def data(http_server):
    return write(http_server.folder / "a", 10_000)


@pytest.fixture(params=["url", "s3_url"])
def url(request, http_server, data):
    return getattr(http_server, request.param)("a")


@pytest.mark.usefixtures("no_earlier_garbage")
@pytest.mark.parametrize("cause", PASSING)
def test_what_may_pass_is_retried_and_counted_and_then_named(http_server, url, data, cause):
    options = http_server.storage_options
    if "stall" in cause:
        options["client_options"] = {"read_timeout": "250ms"}
    file = Storage(options).locate(url).file()
    http_server.clear()  # On a busy machine, opening too may have timed out once.
    http_server.misbehave(**PASSING[cause], method="GET", times=1)
    traffic = check_fetch(file, data, [(0, 10, 500)])
    assert traffic.bytes == 500
    assert traffic.requests - 1 == traffic.retries >= 1
    # A request that timed out may not have reached the server yet.
    assert "stall" in cause or traffic.requests == len(http_server.requests)

    http_server.misbehave(**PASSING[cause])
    fetched = fetch(file, [(0, 10, 500)])
    assert fetched.traffic == Traffic(0, 4, 3)
    with pytest.raises(stoker.DataError, match=f"^{url}: .*{cause}.*, after 4 tries$"):
        contents(fetched)


@pytest.mark.parametrize("cause", LASTING)
def test_what_lasts_is_named_at_once(http_server, url, cause):
    file = opened(http_server, url)
    http_server.misbehave(**LASTING[cause])
    fetched = fetch(file, [(0, 10, 500)])
    assert fetched.traffic.retries == 0
    with pytest.raises(stoker.DataError, match=f"^{url}: .*{cause}"):
        contents(fetched)


@pytest.mark.parametrize("cause", [x for x in LASTING if "Range" not in x])
def test_no_refusal_passes_for_absence(http_server, data, cause):
    http_server.misbehave(**LASTING[cause])
    objects = unseen(http_server, ["a"])
    for read in (lambda: contents(fetch(objects, [(0, 0, WHOLE)])), lambda: objects.read_end(0, 5)):
        with pytest.raises(stoker.DataError, match=cause):
            read()
    with pytest.raises(stoker.DataError, match=cause):
        Storage(http_server.storage_options).locate(http_server.s3_url("a")).read_bytes()


def test_a_key_that_reads_like_an_error_is_none(http_server):
    key = "Status { status: 404, } TimedOut TokenRequest"
    write(http_server.folder / key, 10)
    http_server.misbehave(ignore_range=True)
    with pytest.raises(stoker.DataError, match="ignores Range"):
        unseen(http_server, [key]).read(0, 2, 5)


def test_a_listing_is_retried(http_server, data):
    folder = Storage(http_server.storage_options).locate(http_server.s3_url())
    http_server.misbehave(method="LIST", cut=True, times=1)
    http_server.misbehave(method="LIST", status=503, times=1)
    assert [x.key for x in folder.list_all()] == ["a"]


@pytest.mark.parametrize("size", [10_000, 5, 0, 20_000])
def test_a_replaced_object_is_named(http_server, url, size):
    file = opened(http_server, url)
    write(http_server.folder / "a", size, seed=1)
    with pytest.raises(ChangedError, match=f"{url} was replaced"):
        contents(fetch(file, [(0, 10, 500)]))
    with pytest.raises(ChangedError):
        file.start_check()[0].result()


def test_a_deleted_object_is_not_absent(http_server, data):
    objects = unseen(http_server, ["a", "b"])
    assert contents(fetch(objects, [(0, 0, WHOLE), (1, 0, WHOLE)])) == [data, None]
    (http_server.folder / "a").unlink()
    with pytest.raises(stoker.DataError, match="was deleted"):
        contents(fetch(objects, [(0, 0, WHOLE)]))
    with pytest.raises(MissingError):
        objects.read(1, 0, 5)


def test_an_extent_past_the_end_fails_alone(http_server, url):
    fetched = fetch(opened(http_server, url), [(0, 9000, 500), (0, 9500, 501), (0, 90_000, 1)])
    assert {k: str(x) for k, x in fetched.errors.items()} == {
        1: f"{url} ends before byte 10,001",
        2: f"{url} ends before byte 90,001",
    }
    assert (fetched.addresses != 0).tolist() == [True, False, False]


def test_an_empty_object_is_empty(http_server):
    write(http_server.folder / "a", 0)
    objects = unseen(http_server, ["a"])
    assert (objects.read(0, 0, 5), objects.read_end(0, 5)) == (b"", (b"", 0))
    assert contents(fetch(objects, [(0, 0, WHOLE)])) == [b""]
    assert opened(http_server, http_server.url("a") + "?token=1").size == 0


def test_a_refused_connection_is_tried_less_if_the_server_never_answered(http_server, url):
    file = opened(http_server, url)
    http_server.stop()
    with pytest.raises(stoker.DataError, match="connection is refused, after 4 tries"):
        file.read(0, 0, 5)
    with pytest.raises(stoker.DataError, match="connection is refused, after 3 tries"):
        opened(http_server, url)


def test_a_cancelled_fetch_is_not_retried(http_server, url):
    file = opened(http_server, url)
    http_server.clear()
    http_server.misbehave(stall="headers", status=503)
    future = file.fetch(np.array([(0, 0, 5)], EXTENT))
    while not http_server.requests:
        time.sleep(0.001)
    assert future.cancel()
    http_server.behave()
    time.sleep(0.1)
    assert len(http_server.requests) == 1


@pytest.mark.parametrize(
    ("cause", "headers", "body"),
    [
        ("another range", {"Content-Range": "bytes 0-4/10000"}, b"12345"),
        ("another range", {"Content-Length": 7}, b"1234567"),
        ("cut off", {"Content-Length": 3}, b"123"),
        ("compresses", {"Content-Encoding": "gzip"}, b"12345"),
    ],
)
def test_a_wrong_answer_is_refused(http_server, url, tamper, cause, headers, body):
    file = opened(http_server, url)
    tamper(lambda _, status, right, __: (status, right | headers, body))
    with pytest.raises(stoker.DataError, match=cause):
        file.read(0, 10, 5)


def test_a_compressed_answer_is_refused_unless_the_file_is_compressed(http_server, data, tamper):
    (http_server.folder / "a.gz").write_bytes(packed := gzip.compress(data))
    headers = {"Content-Encoding": "gzip", "Content-Length": len(packed)}
    tamper(lambda _, status, right, __: (status, right | headers, packed))
    objects = unseen(http_server, ["a", "a.gz"])
    assert contents(fetch(objects, [(1, 0, WHOLE)])) == [packed]
    with pytest.raises(stoker.DataError, match="compresses"):
        contents(fetch(objects, [(0, 0, WHOLE)]))


def test_an_answer_without_a_size_or_with_an_absurd_one_is_refused(
    http_server, data, tamper, monkeypatch
):
    tamper(lambda _, status, headers, body: (status, headers | {"Content-Length": 10**17}, body))
    with pytest.raises(stoker.DataError, match="more than this machine's memory"):
        contents(fetch(unseen(http_server, ["a"]), [(0, 0, WHOLE)]))
    monkeypatch.setattr(server_module._Handler, "send_header", lambda *_: None)
    with pytest.raises(stoker.DataError, match="does not tell sizes"):
        opened(http_server, http_server.url("a"))


@pytest.mark.parametrize("status", [403, 405, 501])
def test_a_server_without_head_is_asked_for_a_byte(http_server, data, status):
    write(http_server.folder / "b", 7)
    http_server.misbehave(method="HEAD", status=status)
    storage = Storage(http_server.storage_options)
    assert [storage.locate(http_server.url(x)).file().size for x in "ab"] == [10_000, 7]
    assert [(x.method, x.sent) for x in http_server.requests] == [("HEAD", 0), *[("GET", 1)] * 2]


def test_a_head_that_finds_nothing_does_not_make_a_cached_object_absent(http_server, data):
    http_server.misbehave(method="HEAD", status=404)
    for _ in range(2):
        objects = unseen(http_server, ["a"], cache=http_server.folder / "cache")
        assert contents(fetch(objects, [(0, 0, WHOLE)])) == [data]


def test_what_has_neither_an_etag_nor_a_time_is_not_cached(http_server, tamper):
    tamper(lambda _, x, y, z: (x, {k: y[k] for k in y if k.startswith("Content")}, z))
    with pytest.warns(stoker.StokerWarning, match="neither ETags nor times"):
        for seed in range(2):
            data = write(http_server.folder / "a", 100, seed)
            file = opened(http_server, http_server.url("a"), cache=http_server.folder / "cache")
            assert file.read(0, 0, 100) == data


FORKS_AND_EXIT = """
import os, sys, threading, time
import numpy as np
import obstore.store
from stoker import StokerError
from stoker.io.objects import EXTENT
from stoker.io.storage import Storage

def in_child(work):
    if not (child := os.fork()):
        try:
            work()
        except StokerError as error:
            print(error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

root, cache = sys.argv[1:]
storage = Storage(cache=cache)
in_child(lambda: print(storage.locate(root + "a").file().size, flush=True))
obstore.store.HTTPStore(root, client_options={"allow_http": True}).head("a")
in_child(storage.locate(root + "a").file)
busy, stalled = storage.locate(root + "a").file(), storage.locate(root + "stalls").file()
in_child(lambda: busy.fetch(np.array([(0, 0, 5)], EXTENT)))

def keep_busy(offset):
    while True:
        busy.client.get("a", (offset, offset + 1))
        busy.read(0, offset, 1)

for offset in range(8):
    threading.Thread(target=keep_busy, args=[offset], daemon=True).start()
stalled.fetch(np.array([(0, 0, 5)], EXTENT))
try:
    stalled.read(0, 5, 5)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_forks_are_refused_and_a_stall_holds_up_neither_ctrl_c_nor_the_exit(http_server, data):
    write(http_server.folder / "stalls", 100)
    http_server.misbehave("stalls", method="GET", stall="headers")
    with start_python(FORKS_AND_EXIT, http_server.url(), http_server.folder / "cache") as process:
        while sum(x.key == "stalls" for x in http_server.requests) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=15)  # A stall would last for 20 s.
    size, *forks, end = output.splitlines()
    assert (size, end, process.returncode) == ("10000", "interrupted", 0)
    assert ["was forked" in x for x in forks] == [True, True]
    assert not [x for x in errors.splitlines() if "fork()" not in x]
