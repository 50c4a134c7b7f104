"""Makes obstore's store for a bucket or host from `storage_options`."""

import base64
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

from stoker.errors import ConfigError, import_extra
from stoker.io.remote.refusals import without_secrets
from stoker.io.remote.roots import Root
from stoker.threads import Lock

# obstore's own limit is on a whole request, which a large object on a slow link would exceed.
_CLIENT_OPTIONS = {"timeout": "1h", "read_timeout": "20s", "connect_timeout": "10s"}
# Each signed link has a store of its own, so thousands of them must not each keep a socket.
_LINK_OPTIONS = {"pool_idle_timeout": "4s"}
_VARIABLE_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")
_SECRET_WORDS = ("secret", "token", "key", "password", "sas", "auth", "cookie", "headers")
_SHORTEST_SECRET = 4
_MOST_STORES = 16
_ENDPOINT = re.compile("endpoint(_url(_s3)?)?|storage_endpoint|base_url")
# These go into headers, where a line end makes obstore panic, or into signatures.
_ONE_LINE = re.compile("access_key_id|secret_access_key|(session_|bearer_)?token|(default_)?region")

_FSSPEC_OPTIONS = {
    "anon": '{"skip_signature": True}',
    "key": '"access_key_id"',
    "secret": '"secret_access_key"',
    "requester_pays": '"request_payer"',
    "client_kwargs": '"endpoint", "region" and "client_options"',
    "config_kwargs": '"client_options" and "retry_config"',
    "profile": 'a "credential_provider"',
    "connection_string": '"account_name" and "account_key"',
    "headers": '{"client_options": {"default_headers": ...}}',
    "project": "nothing",
}
_GCSFS_OPTIONS = {"token": '"service_account", or {"skip_signature": True} for public data'}

# A store takes 10 ms to make and holds its connections, so sources share them.
_stores: dict[str, Any] = {}
_lock = Lock()


def check_options(root: Root, options: Mapping[str, Any]) -> None:
    """Refuse what obstore would ignore, or refuse without a hint."""
    import_extra("obstore", "remote", ConfigError)
    foreign = _FSSPEC_OPTIONS | (_GCSFS_OPTIONS if root.scheme == "gs" else {})
    if hints := [f'for "{name}" pass {foreign[name]}' for name in options if name in foreign]:
        raise ConfigError(f"storage_options go to obstore, not to fsspec: {'; '.join(hints)}")
    for name in ("config", "client_options", "retry_config"):
        if not isinstance(options.get(name), Mapping | None):
            raise ConfigError(f'"{name}" in storage_options must be a dict')
    if not all(re.fullmatch(r"https?://[^\s/]\S*", x) for x in _endpoints(root, options)):
        raise ConfigError("an endpoint must be a URL that starts with http:// or https://")
    for name, value in settings_of(root, options).items():
        if _ONE_LINE.fullmatch(name) and isinstance(value, str) and not value.isprintable():
            raise ConfigError(
                f'"{name}" in storage_options or the environment has a line end or a tab; strip it'
            )


def store_for(root: Root, url: str, options: Mapping[str, Any]) -> Any:
    """`url` is one that `root.route` gave."""
    key = repr((url, root.login, options, _variables()))
    with _lock:
        if key not in _stores:
            if len(_stores) >= _MOST_STORES:
                del _stores[next(iter(_stores))]
            _stores[key] = _new_store(root, url, options)
        return _stores[key]


def secrets_in(options: Mapping[str, Any]) -> set[str]:
    """The values that no message may show, of the options and the environment."""

    def walk(values: Mapping[str, Any], is_secret: bool) -> Iterator[str]:
        for name, value in values.items():
            hidden = is_secret or any(word in str(name).lower() for word in _SECRET_WORDS)
            if isinstance(value, Mapping):
                yield from walk(value, hidden)
            elif hidden and isinstance(value, str | bytes):
                yield from os.fsdecode(value).splitlines()

    return {x for x in walk({**_variables(), **options}, False) if len(x) >= _SHORTEST_SECRET}


def settings_of(root: Root, options: Mapping[str, Any]) -> dict[str, Any]:
    """What the environment and the options say of a bucket, by names such as "endpoint"."""
    if root.is_http:
        return {}
    prefix = {"s": "aws_", "g": "google_"}.get(root.scheme[0], "azure_")
    variables = {x: y for x, y in _variables().items() if x.lower().startswith(prefix)}
    named = {**variables, **(options.get("config") or {}), **options}
    return {str(x).lower().removeprefix(prefix): y for x, y in named.items()}


def _endpoints(root: Root, options: Mapping[str, Any]) -> list[str]:
    return [str(y) for x, y in settings_of(root, options).items() if y and _ENDPOINT.fullmatch(x)]


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(_VARIABLE_PREFIXES)}


def _new_store(root: Root, url: str, options: Mapping[str, Any]) -> Any:
    stores = import_extra("obstore.store", "remote", ConfigError)
    settings: dict[str, Any] = dict(options) | {"retry_config": {"max_retries": 0}}
    # Whoever names a server without TLS means it.
    is_plain = any(x.startswith("http://") for x in [url, *_endpoints(root, options)])
    client: dict[str, Any] = {"allow_http": is_plain, **_CLIENT_OPTIONS}
    client |= _LINK_OPTIONS if root.query else {}
    client |= settings.pop("client_options", None) or {}
    try:
        if root.login:  # obstore would drop it.
            user, _, password = map(urllib.parse.unquote_to_bytes, root.login.partition(":"))
            header = {"Authorization": f"Basic {base64.b64encode(user + b':' + password).decode()}"}
            client["default_headers"] = header | client.get("default_headers", {})
        if root.is_http:  # Even at a cloud's host name, lest a signed query be lost.
            retries = settings["retry_config"]
            return stores.HTTPStore(url, client_options=client, retry_config=retries)
        return stores.from_url(url, client_options=client, **settings)
    except Exception as error:  # obstore refuses options in many ways, and may quote them.
        cause = without_secrets(str(error).partition("\n")[0], secrets_in(options))
    raise ConfigError(f"obstore refuses {root.name} or its storage_options: {cause}")
