"""Requests to one bucket or host."""

import hashlib
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from stoker.errors import ConfigError, DataError
from stoker.io.cache.folder import FolderCache
from stoker.io.objects import Traffic
from stoker.io.remote.identity import Origin
from stoker.io.remote.refusals import Refusal, explain, without_secrets
from stoker.io.remote.stores import require_no_fork, secrets_in, store_for

Result = TypeVar("Result")


class RefusedError(DataError):
    """A request failed for good."""

    def __init__(self, message: str, refusal: Refusal | None = None) -> None:
        super().__init__(message)
        self.refusal = refusal or Refusal(message)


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


@dataclass(frozen=True)
class _Patience:
    """How often, and after which pauses, a request is made again."""

    retries: int = 8
    seconds: float = 120
    first_pause: float = 0.1
    longest_pause: float = 5
    base: float = 2

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "_Patience":
        """From obstore's `retry_config`."""
        try:
            given = {**config, **config.get("backoff", {})}
            names = ("max_retries", "retry_timeout", "init_backoff", "max_backoff", "base")
            values = (given.get(x, y) for x, y in zip(names, vars(cls()).values(), strict=True))
            retries, *times = (x.total_seconds() if isinstance(x, timedelta) else x for x in values)
            return cls(int(retries), *map(float, times))
        except (AttributeError, TypeError, ValueError) as error:
            raise ConfigError(f"retry_config is not as obstore describes it: {error}") from error

    def pause(self, retry: int) -> float:
        longest = min(self.first_pause * self.base ** min(retry, 32), self.longest_pause)
        return longest * _JITTER.uniform(0.5, 1)


_JITTER = random.SystemRandom()  # It leaves the state of the user's `random` alone.


class Client:
    """One bucket or host, whose objects go by their keys.

    obstore neither counts its retries nor lets them be cancelled, so they are made here.
    """

    def __init__(
        self, root: str, options: Mapping[str, Any], cache: FolderCache | None = None
    ) -> None:
        """`root` may have a login and a query, which only requests show."""
        self._root, self._options = root, options
        self._patience = _Patience.of(options.get("retry_config") or {})
        self._store: Any = None
        self.cache, self.origin = cache, Origin(root, options)
        self.name = without_secrets(root, ()).rstrip("/")
        self.can_list = not root.startswith("http")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_store": None}

    def __repr__(self) -> str:
        return f"<Client of {self.name}>"

    def get(
        self,
        key: str,
        span: tuple[int, int] | int | None = None,
        traffic: Traffic | None = None,
        is_cancelled: Callable[[], bool] = bool,
    ) -> Reply:
        """The bytes from a start to an end, or so many last ones, or all.

        A range past the end comes back short.
        """
        options = {} if span is None else {"range": {"suffix": span} if type(span) is int else span}

        def request(store: Any) -> Reply:
            answer = store.get(key, options=options)
            return Reply(_status(key, answer.meta), answer.range[0], memoryview(answer.bytes()))

        traffic = traffic or Traffic()
        try:
            reply = self._ask(key, request, traffic, is_cancelled)
        except RefusedError as error:
            if not error.refusal.is_about_range or (status := self.head(key)).size:
                raise
            return Reply(status, 0, memoryview(b""))
        traffic.bytes += len(reply.data)
        return reply

    def head(
        self, key: str, traffic: Traffic | None = None, is_cancelled: Callable[[], bool] = bool
    ) -> Status:
        def request(store: Any) -> Status:
            if "?" in self._root:  # A signed link allows only the method that it was signed for.
                try:
                    return _status(key, store.get(key, options={"range": (0, 1)}).meta)
                except Exception as error:
                    if not explain(error, ()).is_about_range:
                        raise
                return _status(key, store.get(key).meta)
            return _status(key, store.head(key))

        return self._ask(key, request, traffic or Traffic(), is_cancelled)

    def list_all(self, folder: str) -> list[Status]:
        """Every object under a folder, at any depth. It needs `can_list`."""

        def request(store: Any) -> list[Status]:
            pages = store.list(folder or None, chunk_size=1000)
            return [_status(x["path"], x) for page in pages for x in page]

        return self._ask(folder, request, Traffic(), bool)

    def list_level(self, folder: str) -> tuple[list[Status], list[str]]:
        """The objects directly in a folder, and the keys of its folders. It needs `can_list`."""
        found = self._ask(folder, lambda x: x.list_with_delimiter(folder or None), Traffic(), bool)
        return [_status(x["path"], x) for x in found["objects"]], found["common_prefixes"]

    def _ask(
        self,
        key: str,
        request: Callable[[Any], Result],
        traffic: Traffic,
        is_cancelled: Callable[[], bool],
    ) -> Result:
        require_no_fork()
        self._store = self._store or store_for(self._root, self._options)
        patience, start, retries = self._patience, time.monotonic(), 0
        while True:
            traffic.requests += 1
            try:
                return request(self._store)
            except Exception as error:  # It may quote secrets, so it must not become a context.
                refusal = explain(error, secrets_in(self._options))
            goes_on = retries < patience.retries and time.monotonic() - start < patience.seconds
            if not (refusal.is_transient and goes_on) or is_cancelled():
                tries = f", after {retries + 1} tries" * bool(retries)
                raise RefusedError(f"{self.name}/{key}: {refusal.cause}{tries}", refusal)
            time.sleep(patience.pause(retries))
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
