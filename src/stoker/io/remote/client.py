"""Requests to one bucket or host."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from stoker.io.cache.folder import FolderCache
from stoker.io.objects import Traffic
from stoker.io.remote import refusals, threads
from stoker.io.remote.forks import require_no_fork
from stoker.io.remote.identity import Origin
from stoker.io.remote.patience import Patience
from stoker.io.remote.refusals import RefusedError as RefusedError
from stoker.io.remote.roots import Root
from stoker.io.remote.stores import check_options, secrets_in, store_for
from stoker.threads import ThreadEvent

Result = TypeVar("Result")
# A start and an end; or so many last bytes; or None for all.
ByteRange: TypeAlias = tuple[int, int] | int | None

# A server that has never answered is more likely misnamed than restarting.
_RETRIES_IF_NEVER_REACHED = 2
# obstore allocates what an answer claims to hold, and ends the process if it cannot.
_MOST_ANSWER_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# Each with the endings of the files that servers label so although they send them unchanged.
_ENCODINGS = {"gzip": (".gz", ".tgz"), "br": (".br",), "zstd": (".zst",), "deflate": ()}


class Status(NamedTuple):
    """What a store says of one object."""

    key: str
    size: int
    version: int  # Positive, and another one if the object is replaced.


class Reply(NamedTuple):
    """Some or all bytes of an object."""

    status: Status
    start: int
    data: memoryview
    written_at: float = 0.0  # In whole seconds, by the server's clock. 0 if unknown.


class Client:
    """One bucket or host, whose objects go by their keys.

    obstore neither counts its retries nor lets them be cancelled, so they are made here.
    """

    def __init__(
        self, root: Root, options: Mapping[str, Any], cache: FolderCache | None = None
    ) -> None:
        check_options(root, options)
        self._root, self._options = root, options
        self._patience = Patience.of(options.get("retry_config") or {})
        self._stores: dict[str, Any] = {}
        self._was_reached = False
        self._takes_head = not root.query  # A link allows only the method that it was signed for.
        self.cache, self.origin = cache, Origin(root, options)
        self.name, self.can_list = root.name, not root.is_http

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stores": {}}

    def __repr__(self) -> str:
        return f"<Client of {self.name}>"

    def without_cache(self) -> "Client":
        return Client(self._root, self._options)

    def get(
        self,
        key: str,
        span: ByteRange = None,
        traffic: Traffic | None = None,
        is_cancelled: Callable[[], bool] = bool,
    ) -> Reply:
        """A range that leads past the end comes back short, or empty."""
        options = (
            {} if span is None else {"range": span if isinstance(span, tuple) else {"suffix": span}}
        )
        traffic = traffic or Traffic()
        try:
            reply = self._ask(
                key, lambda x, y: _reply(key, x.get(y, options=options)), traffic, is_cancelled
            )
        except RefusedError as error:
            lacks_suffixes = error.refusal == refusals.NO_SUFFIXES
            if not (error.refusal.is_about_range or lacks_suffixes):
                raise
            traffic.requests -= lacks_suffixes
            status = self.head(key, traffic, is_cancelled)
            if status.size <= (span[0] if isinstance(span, tuple) else 0):
                return Reply(status, status.size, memoryview(b""))
            if not lacks_suffixes or isinstance(span, tuple | None):
                raise
            return self.get(key, (max(status.size - span, 0), status.size), traffic, is_cancelled)
        traffic.bytes += len(reply.data)
        return reply

    def head(
        self, key: str, traffic: Traffic | None = None, is_cancelled: Callable[[], bool] = bool
    ) -> Status:
        def ask(request: Callable[[Any, str], Mapping[str, Any]]) -> Status:
            return _status(key, self._ask(key, request, traffic or Traffic(), is_cancelled))

        if self._takes_head:
            try:
                return ask(lambda store, path: store.head(path))
            except RefusedError as error:
                # A server may have no HEAD. If it has, only the answer to a GET says what is wrong.
                if error.refusal.is_absent or error.refusal.is_transient:
                    raise
        try:
            status = ask(lambda store, path: store.get(path, options={"range": (0, 1)}).meta)
        except RefusedError as error:
            if not error.refusal.is_about_range:
                raise
            status = ask(lambda store, path: store.get(path).meta)  # Its body is never read.
        self._takes_head = False
        return status

    def list_all(self, folder: str) -> list[Status]:
        """Every object under a folder, at any depth. It needs `can_list`."""

        def request(store: Any, path: str) -> list[Status]:
            pages = store.list(path or None, chunk_size=1000)
            return [_status(x["path"], x) for page in pages for x in page]

        return self._ask(folder, request, Traffic(), bool)

    def list_level(self, folder: str) -> tuple[list[Status], list[str]]:
        """The objects directly in a folder, and the keys of its folders. It needs `can_list`."""
        found = self._ask(folder, lambda x, y: x.list_with_delimiter(y or None), Traffic(), bool)
        return [_status(x["path"], x) for x in found["objects"]], found["common_prefixes"]

    def _ask(
        self,
        key: str,
        request: Callable[[Any, str], Result],
        traffic: Traffic,
        is_cancelled: Callable[[], bool],
    ) -> Result:
        """`request` takes obstore's store, and the key as that knows it."""
        require_no_fork()
        if threading.current_thread() is not threading.main_thread():
            return self._insist(key, request, traffic, is_cancelled)
        has_left = ThreadEvent()  # Inside obstore, this thread would not notice a Ctrl-C.
        try:
            return threads.in_background(
                lambda: self._insist(
                    key, request, traffic, lambda: has_left.is_set() or is_cancelled()
                )
            ).result()
        finally:
            has_left.set()

    def _insist(
        self,
        key: str,
        request: Callable[[Any, str], Result],
        traffic: Traffic,
        is_cancelled: Callable[[], bool],
    ) -> Result:
        url, path = self._root.route(key)
        if url not in self._stores:
            self._stores[url] = store_for(self._root, url, self._options)
        patience, deadline, retries = self._patience, 0.0, 0
        while True:
            traffic.requests += 1
            try:
                result = request(self._stores[url], path)
            except BaseException as error:  # A panic in obstore is no `Exception`.
                # It may quote secrets, so it must not become the context of another error.
                refusal = refusals.explain(error, secrets_in(self._options))
            else:
                self._was_reached = True
                return result
            self._was_reached |= bool(refusal.status)
            most = patience.retries
            if refusal.is_unreachable and not self._was_reached:
                most = min(most, _RETRIES_IF_NEVER_REACHED)
            deadline = deadline or time.monotonic() + patience.seconds
            goes_on = refusal.is_transient and retries < most and time.monotonic() < deadline
            if goes_on and not is_cancelled():
                time.sleep(patience.pause(retries))
            if not goes_on or is_cancelled():
                tries = f", after {retries + 1} tries" * bool(retries)
                raise RefusedError(f"{self.name}/{key}: {refusal.cause}{tries}", refusal)
            retries += 1
            traffic.retries += 1


def tells_content(version: int) -> bool:
    """False if the server gave neither an ETag nor a time, so that it stands only for a size."""
    return bool(version & 1)


def _status(key: str, meta: Mapping[str, Any]) -> Status:
    # A listing may spell the same ETag without its quotes. An unknown time comes as 0.
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
    mark = tag or int(meta["last_modified"].timestamp())
    digest = hashlib.blake2b(f"{meta['size']} {mark}".encode(), digest_size=7).digest()
    return Status(key, meta["size"], (int.from_bytes(digest, "little") + 1) * 2 + bool(mark))


def _reply(key: str, answer: Any) -> Reply:
    """obstore checks an answer's headers against the request, but not its body against them."""
    status, (start, end) = _status(key, answer.meta), answer.range
    for encoding in answer.attributes.get("Content-Encoding", "").lower().split(","):
        endings = _ENCODINGS.get(encoding.strip().removeprefix("x-"))
        if endings is not None and not key.endswith(endings):
            raise RefusedError(key, refusals.COMPRESSED)
    if end - start > _MOST_ANSWER_BYTES:
        raise RefusedError(f"it claims {end - start:,} bytes, more than this machine's memory")
    data = memoryview(answer.bytes())
    if len(data) != end - start:
        raise RefusedError(
            key, refusals.CUT_OFF if len(data) < end - start else refusals.OTHER_RANGE
        )
    return Reply(status, start, data, answer.meta["last_modified"].timestamp())
