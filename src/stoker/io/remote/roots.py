"""Splits a URL into what its requests share and the key of an object."""

import re
import urllib.parse
from dataclasses import dataclass

from stoker.errors import ConfigError

_SCHEMES = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss", "adl", "http", "https")
# A `Path` made of a URL has lost one of its slashes.
_URL = re.compile(rf"(?:({'|'.join(_SCHEMES)}):/|([a-z][a-z\d+]+)://(?=.))/?(.*)", re.I | re.S)
_URL_AFTER_TEXT = re.compile(rf"""(^[\s"']+|::)({"|".join(_SCHEMES)}):/""", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(\[[\w:.%]+]|[^\s:@\[\]]+)(:\d{1,5})?")
_TOKEN = re.compile(r"\?(.*&)?[\w-]*(sig|signature|token)=", re.IGNORECASE)
# What obstore leaves unescaped in a path.
_UNESCAPED = "/+=&,;:@$!'()*~[]|^"
# Spellings that obstore would change, and that servers tell from the changed ones.
_MEANINGFUL = re.compile("%2B|%2F|%3B|//", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Root:
    """A bucket, or a host with the login and query of a link. Only its `name` may be shown."""

    scheme: str
    host: str
    login: str = ""
    query: str = ""
    path: str = ""  # As the link spells it, if obstore would spell it otherwise.

    @property
    def name(self) -> str:
        return f"{self.scheme}://{self.host}"

    @property
    def is_http(self) -> bool:
        return self.scheme.startswith("http")

    def route(self, key: str) -> tuple[str, str]:
        """The URL of the store that reaches an object, and the object's key in that."""
        base, path = self.path and _key_of(self.path), ""
        if base and key == base:
            path, key = self.path, ""
        elif base and key.startswith(f"{base}/"):
            path, key = self.path.rstrip("/"), key[len(base) + 1 :]
        return f"{self.name}{path or '/' * self.is_http}{self.query and '?'}{self.query}", key


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text) or _URL_AFTER_TEXT.search(text))


def split_url(text: str) -> tuple[Root, str]:
    """Its refusals do not quote the URL, since they could not tell what in it is secret."""
    if not (match := _URL.fullmatch(text)):
        raise ConfigError(
            "a URL must start with its scheme: no space, no quote, and none of fsspec's prefixes, "
            'such as "simplecache::"'
        )
    if not match[1]:
        raise ConfigError(
            f"{match[2]}:// URLs cannot be read; give a path, or an s3://, gs://, az://, http:// "
            "or https:// URL"
        )
    scheme, (host, rest) = match[1].lower(), re.split("(?=[/?#]|$)", match[3], maxsplit=1)
    login, _, host = ("", "", host) if scheme.startswith("a") else host.rpartition("@")
    if not scheme.startswith("http"):
        if login or ":" in host or _TOKEN.search(rest):
            raise ConfigError(f"a {scheme}:// URL takes no keys or token; use storage_options")
        if not host:
            raise ConfigError(f"a {scheme}:// URL must start with the name of a bucket")
        return Root(scheme, host), rest
    if not _HOST_AND_PORT.fullmatch(host):
        raise ConfigError(
            f"an {scheme}:// URL has no valid host and port; in a login, write /, ? and # as "
            "%2F, %3F and %23"
        )
    path, _, query = rest.partition("#")[0].partition("?")
    key = _key_of(path)
    is_odd = bool(_MEANINGFUL.search(path))
    if query:  # A signature may cover each byte.
        spelled = urllib.parse.quote(f"/{key}", _UNESCAPED)
        is_odd |= urllib.parse.quote(path, f"{_UNESCAPED}%") != spelled
    return Root(scheme, host, login, query, path * is_odd), key


def _key_of(path: str) -> str:
    return urllib.parse.unquote(path).strip("/")
