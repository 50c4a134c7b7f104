"""Makes obstore's store for a bucket or host from `storage_options`."""

import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from stoker.errors import ConfigError, StokerError, import_extra
from stoker.io.remote.refusals import without_secrets

# obstore's own limit is on a whole request, which a large object on a slow link would exceed.
_CLIENT_OPTIONS = {"timeout": "1h", "read_timeout": "20s", "connect_timeout": "10s"}
_VARIABLE_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")
_SECRET_WORDS = ("secret", "token", "key", "password", "sas", "auth", "cookie", "headers")
_SHORTEST_SECRET = 4
_MOST_STORES = 16

# A store takes 10 ms to make and holds its connections, so sources share them.
_stores: dict[str, Any] = {}
_lock = threading.Lock()
_first_user: int | None = None


def require_no_fork() -> None:
    """obstore hangs in a child that was forked after its first use, even with a new store."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise StokerError(
            "remote data cannot be read in a process that was forked after some was read; start "
            'processes with "spawn", or open all remote sources only after the fork'
        )


def store_for(root: str, options: Mapping[str, Any]) -> Any:
    """`root` is the URL of a bucket or host, with any login and query."""
    key = repr((root, options, _variables()))
    with _lock:
        if key not in _stores:
            if len(_stores) >= _MOST_STORES:
                del _stores[next(iter(_stores))]
            _stores[key] = _new_store(root, options)
        return _stores[key]


def secrets_in(options: Mapping[str, Any]) -> set[str]:
    """The values that no message may show, of the options and the environment."""

    def walk(values: Mapping[str, Any], is_secret: bool) -> Iterator[str]:
        for name, value in values.items():
            hidden = is_secret or any(word in str(name).lower() for word in _SECRET_WORDS)
            if isinstance(value, Mapping):
                yield from walk(value, hidden)
            elif hidden and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
                yield value

    return set(walk({**_variables(), **options}, False))


def settings_of(root: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """What the environment and the options say of a bucket, by names such as "endpoint"."""
    prefix = {"s": "aws_", "g": "google_"}.get(root[0], "azure_")
    variables = {x: y for x, y in _variables().items() if x.lower().startswith(prefix)}
    config = options.get("config")
    named = {**variables, **(config if isinstance(config, Mapping) else {}), **options}
    return {str(x).lower().removeprefix(prefix): y for x, y in named.items()}


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(_VARIABLE_PREFIXES)}


def _new_store(root: str, options: Mapping[str, Any]) -> Any:
    stores = import_extra("obstore.store", "remote", ConfigError)
    settings = dict(options) | {"retry_config": {"max_retries": 0}}
    try:
        # Whoever names a server without TLS means it.
        named = {**_variables(), **settings, **settings.get("config", {})}
        endpoints = [root, *(str(named[x]) for x in named if "endpoint" in x.lower())]
        is_plain = any(x.startswith("http://") for x in endpoints)
        client = _CLIENT_OPTIONS | {"allow_http": is_plain} | settings.pop("client_options", {})
        if root.startswith("http"):  # Even at a cloud's host name, lest a signed query be lost.
            retries = settings["retry_config"]
            return stores.HTTPStore(root, client_options=client, retry_config=retries)
        return stores.from_url(root, client_options=client, **settings)
    except Exception as error:  # obstore refuses options in many ways.
        cause = without_secrets(str(error).partition("\n")[0], secrets_in(options))
    hint = '; for public data, pass {"skip_signature": True}' * ("anon" in options)
    raise ConfigError(f"obstore refuses the URL or storage_options: {cause}{hint}")
