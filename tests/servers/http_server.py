"""A server for a folder, over HTTP and enough of S3, which logs requests and can misbehave.

```py
stoker.HDF5(server.url("a.h5"), storage_options=server.storage_options)
assert sum(x.sent for x in server.requests) < 10_000

server.misbehave("*.h5", status=503, code="SlowDown", times=2)

with server.round_trips() as trips:
    stoker.Zarr(server.s3_url("a.zarr"), storage_options=server.storage_options)
assert trips.count == 2
```
"""

import contextlib
import copy
import fnmatch
import http.server
import math
import os
import re
import socket
import socketserver
import sys
import threading
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from tests.servers import s3_documents
from tests.servers.round_trips import RoundTrips
from tests.servers.support import BACKLOG, BUCKET, HOST, QUICK_RETRIES, key_of

_LONGEST_STALL_SECONDS = 60


@dataclass
class Request:
    """It is logged as it comes, and complete before its answer's first byte is sent."""

    method: str  # GET, HEAD, or LIST for a page of a listing, whose key is the prefix.
    key: str
    range: str | None  # As "0-99" or "-16".
    query: dict
    headers: dict  # By names in lower case.
    status: int = 0
    sent: int = 0  # Bytes of the body.


@dataclass
class Fault:
    """What is wrong with the answers to the requests that `keys`, `method` and `when` choose."""

    keys: str = "*"  # A glob, whose stars match slashes too.
    method: str | None = None
    when: object = None  # A function of the `Request`.
    times: float = math.inf

    status: int | None = None
    code: str = ""  # S3's, such as SlowDown.
    message: str = ""
    cut: bool = False  # The connection is closed after half of the body.
    stall: str | None = None  # "headers" or "body": nothing more comes until `behave()`.
    ignore_range: bool = False
    redirect: bool = False  # A 301 without a location, as S3 gives for the wrong region.
    token: str | None = None  # A 403, unless the query has `token=` this.

    def chooses(self, request):
        is_chosen = fnmatch.fnmatchcase(request.key, self.keys) and self.times > 0
        is_chosen = is_chosen and self.method in (None, request.method)
        return is_chosen and (self.when is None or self.when(request))


class HttpServer:
    def __init__(self, folder, latency=0.0):
        self.folder = Path(folder)
        self.latency = latency  # Seconds before each answer.
        self.page_size = 1000  # Of listings.
        self.requests = []
        self.most_at_once = 0
        self._at_once = 0
        self._faults = []
        self._trips = None
        self._stalls_end = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self):
        self._listener = _Listener(self)
        self.port = self._listener.server_address[1]
        self.endpoint = f"http://{HOST}:{self.port}"
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        """From now on, connections are refused."""
        self._listener.stop()
        self.behave()
        # An answer that was held back must not go on while the next test runs.
        for thread in self._listener.handlers:
            thread.join(_LONGEST_STALL_SECONDS)

    @property
    def storage_options(self):
        """For both kinds of URL."""
        retries = copy.deepcopy(QUICK_RETRIES)
        return {"endpoint": self.endpoint, "skip_signature": True, "retry_config": retries}

    def url(self, path=""):
        return f"{self.endpoint}/{urllib.parse.quote(key_of(path, self.folder), safe='/*')}"

    def s3_url(self, path=""):
        return f"s3://{BUCKET}/{key_of(path, self.folder)}"

    def clear(self):
        """Forget the requests so far."""
        with self._lock:
            self.requests, self.most_at_once = [], 0

    def misbehave(self, keys="*", **how):
        """Add a `Fault`. Of those that choose a request, the oldest applies."""
        self._faults.append(fault := Fault(keys, **how))
        return fault

    def behave(self):
        """Drop all faults, and go on with the answers that stall."""
        with self._lock:
            self._faults = []
            self._stalls_end.set()
            self._stalls_end = threading.Event()

    @contextlib.contextmanager
    def round_trips(self, quiet_seconds=0.06):
        """Count the round trips that follow each other. A pause in the client adds none."""
        self._trips = RoundTrips(quiet_seconds)
        try:
            yield self._trips
        finally:
            self._trips = None

    def _admit(self, request):
        """Log it and let it wait its turn. This gives its fault, and what ends a stall."""
        with self._lock:
            self.requests.append(request)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            fault = next((x for x in self._faults if x.chooses(request)), Fault())
            fault.times -= 1
            stall_ends = self._stalls_end
        if trips := self._trips:
            trips.hold()
        if self.latency:
            time.sleep(self.latency)
        if fault.stall == "headers":
            stall_ends.wait(_LONGEST_STALL_SECONDS)
        with self._lock:
            self._at_once -= 1
        return fault, stall_ends


class _Listener(socketserver.ThreadingTCPServer):
    request_queue_size = BACKLOG

    def __init__(self, owner):
        super().__init__((HOST, 0), _Handler)
        self.owner, self._connections, self._is_stopped = owner, set(), False
        self.handlers = []
        self._thread = threading.Thread(target=self._accept, name="test-server", daemon=True)
        self._thread.start()

    def stop(self):
        """Unlike `shutdown`, this does not wait for a poll."""
        if self._is_stopped:
            return
        self._is_stopped = True
        with contextlib.suppress(OSError):
            socket.create_connection(self.server_address).close()
        self._thread.join()
        self.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while not self._is_stopped:
            self.handle_request()

    def process_request(self, request, client_address):
        self._connections.add(request)
        work, arguments = self.process_request_thread, (request, client_address)
        self.handlers.append(threading.Thread(target=work, args=arguments, daemon=True))
        self.handlers[-1].start()

    def shutdown_request(self, request):
        self._connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        request, bucket = self._parse()
        fault, stall_ends = self.server.owner._admit(request)
        request.status, headers, body = self._answer(request, bucket, fault)
        headers.setdefault("Content-Length", len(body))
        body = b"" if self.command == "HEAD" else body
        first = len(body) // 2 if fault.cut or fault.stall == "body" else len(body)
        request.sent = first if fault.cut else len(body)
        self.send_response(request.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:first])
        if fault.cut:
            self.close_connection = True
        elif first < len(body):
            stall_ends.wait(_LONGEST_STALL_SECONDS)
            self.wfile.write(body[first:])

    do_HEAD = do_GET

    def _parse(self):
        """The request, and the bucket that its path starts with."""
        path, _, query = self.path.partition("?")
        key, query = urllib.parse.unquote(path).lstrip("/"), dict(urllib.parse.parse_qsl(query))
        method, (bucket, _, rest) = self.command, key.partition("/")
        if "list-type" in query:
            method, key = "LIST", query.get("prefix", "")
        elif bucket == BUCKET:
            key = rest
        span = self.headers.get("Range", "").removeprefix("bytes=") or None
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(method, key, span, query, headers), bucket

    def _answer(self, request, bucket, fault):
        """The status, the headers and the body."""
        owner = self.server.owner
        if fault.status:
            return _refusal(fault.status, fault.code, fault.message)
        if fault.redirect:
            return _refusal(301, "PermanentRedirect")
        if fault.token and request.query.get("token") != fault.token:
            return _refusal(403, "AccessDenied", f"{self.path} lacks the token")
        if ".." in request.key.split("/") or request.key.startswith("/"):
            return _refusal(400, "InvalidURI")
        if request.method == "LIST":
            if bucket != BUCKET:
                return _refusal(404, "NoSuchBucket")
            return 200, {}, s3_documents.listing(owner.folder, request.query, owner.page_size)
        try:
            with (owner.folder / request.key).open("rb") as file:
                return self._object(file, None if fault.ignore_range else request.range)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return _refusal(404, "NoSuchKey")

    def _object(self, file, span):
        status = os.fstat(file.fileno())
        size, etag = status.st_size, s3_documents.etag(status)
        if self.headers.get("If-Match", etag) != etag:
            return _refusal(412, "PreconditionFailed")
        headers = {"ETag": etag, "Last-Modified": self.date_time_string(status.st_mtime)}
        start, end = 0, size
        if span:
            first, last = re.fullmatch(r"(\d*)-(\d*)", span).groups()
            start = int(first) if first else max(size - int(last), 0)
            end = min(int(last) + 1, size) if first and last else size
            if start >= end:
                return _refusal(416, "InvalidRange")
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        headers["Content-Length"] = end - start
        file.seek(start)
        return 206 if span else 200, headers, file.read(end - start if self.command == "GET" else 0)


def _refusal(status, code, message=""):
    return status, {}, s3_documents.error(code, message) if code else b""
