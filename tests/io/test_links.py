"""URLs and `storage_options` reach the server as they were meant, and leak no secret."""

import base64
import pickle
import sys
import traceback
from pathlib import Path

import pytest

import stoker
from stoker.io.storage import Storage, shown
from tests.io.support import opened, unseen, write

QUERY = "X-Amz-Credential=a%2Fb%2f&name=a+b%20c%3B(d)&empty=&X-Amz-Signature=hush%2B%3D"


def told(caught):
    """All that an error and its chain could show, without the lines of the test itself."""
    error, texts = caught.value, []
    while error:
        texts += [repr(error), repr(vars(error)), *traceback.format_exception_only(error)]
        error = error.__cause__ or error.__context__
    return "".join(texts)


@pytest.fixture
def seen(tamper):
    """The method and target of each request, as they came."""
    lines = []
    tamper(lambda handler, *rest: lines.append((handler.command, handler.path)) or rest)
    return lines


@pytest.mark.parametrize(
    ("key", "path"),
    [
        ("a.h5", "a.h5"),
        ("d=1/a+b,c.h5", "d%3D1/a%2Bb%2Cc.h5"),
        ("d=1/a+b,c.h5", "d=1/a+b,c.h5"),
        ("é [1]*%?#~.h5", "%c3%a9%20%5B1%5D%2A%25%3F%23%7E.h5"),
        ("d/a.h5", "d%2Fa.h5"),
        ("d/a.h5", "d//a.h5"),
        ("download", "download/"),
    ],
)
def test_a_signed_link_arrives_unchanged_and_only_as_get(http_server, seen, key, path):
    data = write(http_server.folder / key, 100)
    [url] = Storage(http_server.storage_options).expand(f"{http_server.endpoint}/{path}?{QUERY}")
    file = pickle.loads(pickle.dumps(url.file()))
    assert file.read(0, 3, 50) == data[3:53]
    file.start_check()[0].result()
    assert set(seen) == {("GET", f"/{path}?{QUERY}")}
    assert "hush" not in f"{url} {url!r} {file!r} {file.path} {vars(url.client)['_root']!r}"


def test_what_lies_in_a_linked_folder_gets_its_query_and_spelling(http_server, seen):
    data = write(http_server.folder / "a+b" / "c d", 100)
    folder = Storage().locate(f"{http_server.endpoint}/a%2Bb/?token=1")
    assert (folder / "c d").read_start(100) == data
    assert seen == [("GET", "/a%2Bb/c%20d?token=1")]


def test_a_login_is_sent_as_basic_authentication(http_server):
    write(http_server.folder / "a", 100)
    file = opened(http_server, http_server.url("a").replace("//", "//me:hu%2Fsh@2@"))
    expected = f"Basic {base64.b64encode(b'me:hu/sh@2').decode()}"
    assert http_server.requests[0].headers["authorization"] == expected
    assert file.path == http_server.url("a")


@pytest.mark.parametrize(
    "fault",
    [{"status": x, "code": "Code", "message": "hush"} for x in (400, 403, 404, 503)]
    + [{"token": "other"}, {"cut": True}, {"redirect": True}, {"ignore_range": True}, None],
)
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_no_error_shows_a_secret(http_server, scheme, fault):
    write(http_server.folder / "a", 100)
    options = {"access_key_id": "hush-id", "secret_access_key": "hush-key", "token": "hush-token"}
    options |= http_server.storage_options | {"skip_signature": False}
    link = http_server.url("a").replace("//", "//hush:hush@") + "?a='b')&sig=hush"
    file = Storage(options).locate(link if scheme == "http" else http_server.s3_url("a")).file()
    http_server.misbehave(**fault) if fault else http_server.stop()
    with pytest.raises(stoker.DataError) as caught:
        file.read(0, 5, 50)
    assert "hush" not in told(caught)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://id:hush@bucket/a", "use storage_options"),
        ("s3://id:hush/hush@bucket/a", "use storage_options"),
        ("az://bucket/a?sv=1&sig=hush", "use storage_options"),
        ("http://me:hush/hush@127.0.0.1/a", "no valid host"),
        ("http://me:hush#hush@127.0.0.1/a", "no valid host"),
        ("http://", "no valid host"),
        ("s3://", "name of a bucket"),
        ("ftp://me:hush@127.0.0.1/a", "ftp:// URLs cannot be read"),
        (" http://127.0.0.1/a?token=hush", "must start with its scheme"),
        ('"http://127.0.0.1/a?token=hush"', "must start with its scheme"),
        ("simplecache::http://127.0.0.1/a?token=hush", "fsspec's prefixes"),
    ],
)
def test_a_url_that_cannot_work_is_refused_without_its_secret(http_server, url, cause):
    with pytest.raises(stoker.ConfigError, match=cause) as caught:
        Storage(http_server.storage_options).locate(url)
    assert "hush" not in told(caught)


@pytest.mark.parametrize("wrap", [str, Path, str.encode, lambda x: [x, 1], lambda x: {x: x}])
def test_an_argument_is_shown_without_its_secrets(wrap):
    given = wrap("http://me:hush@hush@127.0.0.1/a.h5?x=(1)'&sig=hush")
    assert "hush" not in shown(given)
    assert "/127.0.0.1/a.h5" in shown(given)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"anon": True}, 'not to fsspec: for "anon" pass {"skip_signature": True}'),
        ({"key": "hush", "secret": "hush"}, '"access_key_id".*"secret_access_key"'),
        ({"client_kwargs": {"region_name": "x"}}, '"endpoint", "region"'),
        ({"endpoint": "127.0.0.1:9"}, "starts with http://"),
        ({"session_token": "hush\n"}, '"session_token" .* has a line end'),
        ({"config": {"aws_access_key_id": "hush\r\n"}}, '"access_key_id" .* has a line end'),
        ({"regoin": "x"}, "regoin"),
        ({"secret_access_key": ["hush"]}, "obstore refuses"),
        ({"client_options": {"timeuot": "1s"}}, "timeuot"),
        ({"client_options": "hush"}, "must be a dict"),
        ({"retry_config": {"retries": 1}}, "'retries' is unknown"),
        ({"retry_config": {"max_retries": -1}}, "negative"),
    ],
)
def test_options_that_cannot_work_are_refused_with_a_hint(http_server, options, hint):
    with pytest.raises(stoker.ConfigError, match=hint) as caught:
        Storage(http_server.storage_options | options).locate(http_server.s3_url("a")).exists()
    assert "hush" not in told(caught)
    assert not http_server.requests


def test_the_environment_may_give_the_keys(http_server, monkeypatch):
    write(http_server.folder / "a", 100)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-key")
    url = Storage({"endpoint": http_server.endpoint}).locate(http_server.s3_url("a"))
    assert url.file().size == 100
    assert "dummy-id" in http_server.requests[0].headers["authorization"]


def test_without_obstore_the_error_says_how_to_install_it(http_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(stoker.ConfigError, match=r'^obstore cannot .*pip install ".\[remote\]"$'):
        unseen(http_server, ["a"])


@pytest.mark.parametrize("root", ["gs://bucket", "az://bucket", "abfs://bucket"])
def test_google_and_azure_are_read_at_an_endpoint(http_server, root):
    data = write(http_server.folder / "d" / "a b", 100)
    options = {"skip_signature": True, "retry_config": {"max_retries": 0}}
    if root.startswith("gs"):
        options |= {"base_url": http_server.endpoint}
    else:
        options |= {"endpoint": http_server.endpoint, "account_name": "account"}
    storage = Storage(options)
    file = storage.locate(f"{root}/d/a b").file()
    assert file.read(0, 5, 10) == data[5:15]
    assert file.read_end(0, 30) == (data[-30:], 100)  # Azure has no ranges from the end.
    assert not storage.locate(f"{root}/absent").is_file()
    if root.startswith("gs"):
        assert [x.file().status for x in storage.expand(f"{root}/d/*")] == [file.status]
    assert not [x for x in http_server.requests if "authorization" in x.headers]
