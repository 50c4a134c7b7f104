"""Other tests rely on what these servers count, and on their faults."""

import http.client
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from obstore.store import S3Store

from tests.servers.nginx import Nginx
from tests.servers.support import BUCKET, HOST

DATA = bytes(range(100))


@pytest.fixture(autouse=True)
def one_file(tmp_path):
    (tmp_path / "a").write_bytes(DATA)


def get(server, path="/a", span=None):
    connection = http.client.HTTPConnection(HOST, server.port)
    try:
        connection.request("GET", path, headers={"Range": f"bytes={span}"} if span else {})
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


def test_ranges_are_served_and_logged_as_by_nginx(http_server, nginx, tmp_path):
    spans = [None, "0-0", "10-19", "90-200", "95-", "-7", "-200"]
    with Nginx(tmp_path, delay=0.001, log=True) as delayed:
        for span in spans:
            assert get(http_server, span=span) == get(nginx, span=span) == get(delayed, span=span)
        logs = [
            [(x.method, x.key, x.range, x.status, x.sent) for x in server.requests]
            for server in (http_server, nginx, delayed)
        ]
    assert logs[0] == logs[1] == logs[2]
    assert len(logs[0]) == len(spans)
    assert get(http_server, span="100-")[0] == get(nginx, span="100-")[0] == 416


def test_listings_come_in_pages(http_server, tmp_path):
    keys = ["x/a & b", "x/c/1", "x/c/2", "x/d/e/3", "x/f", "xy"]
    for key in keys:
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).touch()
    (tmp_path / "x/empty").mkdir()
    http_server.page_size = 2
    store = S3Store(BUCKET, client_options={"allow_http": True}, **http_server.storage_options)
    assert [x["path"] for x in store.list("x").collect()] == keys[:-1]
    assert [x.method for x in http_server.requests] == ["LIST"] * 3
    level = store.list_with_delimiter("x")
    assert [x["path"] for x in level["objects"]] == ["x/a & b", "x/f"]
    assert level["common_prefixes"] == ["x/c", "x/d"]


def test_requests_at_once_are_one_round_trip(http_server):
    with http_server.round_trips() as trips, ThreadPoolExecutor(5) as threads:
        get(http_server)
        list(threads.map(get, [http_server] * 5))
    assert trips.sizes == [1, 5]
    assert http_server.most_at_once == 5


def test_faults_come_in_turn(http_server):
    http_server.misbehave("b", status=500)
    http_server.misbehave(status=503, code="SlowDown", times=2)
    http_server.misbehave(redirect=True, times=1)
    http_server.misbehave(ignore_range=True, times=1)
    http_server.misbehave(token="t", times=2)
    http_server.misbehave(cut=True, times=1)
    assert [get(http_server, span="0-1")[0] for _ in range(5)] == [503, 503, 301, 200, 403]
    assert get(http_server, "/a?token=t") == (200, DATA)
    with pytest.raises(http.client.IncompleteRead):
        get(http_server)
    assert get(http_server) == (200, DATA)


@pytest.mark.parametrize("where", ["headers", "body"])
def test_a_stall_lasts_until_the_server_behaves(http_server, where):
    has_come = threading.Event()
    http_server.misbehave(stall=where, when=lambda request: not has_come.set())
    with ThreadPoolExecutor(1) as threads:
        answer = threads.submit(get, http_server)
        has_come.wait()
        with pytest.raises(TimeoutError):
            answer.result(0.05)
        http_server.behave()
        assert answer.result() == (200, DATA)


def test_no_answer_goes_on_after_the_server_has_stopped(http_server):
    has_come, handlers = threading.Event(), []

    def note(request):
        handlers.append(threading.current_thread())
        has_come.set()
        return True

    http_server.misbehave(stall="headers", when=note)
    http_server.latency = 0.1
    with ThreadPoolExecutor(1) as threads:
        threads.submit(get, http_server)
        has_come.wait()
        http_server.stop()
        assert [thread.is_alive() for thread in handlers] == [False]


def test_seaweedfs_gives_back_what_it_was_given(seaweedfs, tmp_path):
    key = seaweedfs.upload(tmp_path).removeprefix(seaweedfs.s3_url())
    store = S3Store(BUCKET, client_options={"allow_http": True}, **seaweedfs.storage_options)
    assert store.get(f"{key}/a").bytes() == DATA
