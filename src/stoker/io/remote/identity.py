"""What tells a remote object from all others, whatever keys or token it is reached with."""

import posixpath
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

from stoker.io.remote.roots import Root
from stoker.io.remote.stores import settings_of

_PLACE_SETTINGS = re.compile(r"(?<!metadata_)(?<!sts_)(?<!msi_)endpoint|base_url|account_name|emul")
# Each way of signing a link, as the parameter with the signature, and all that go with it.
_SIGNATURES = {
    "x-amz-signature": "x-amz-(algorithm|credential|date|expires|sig.*|security-token)",
    "x-goog-signature": "x-goog-(algorithm|credential|date|expires|sig.*)",
    "signature": "signature|expires|policy|key-pair-id|keyname|(aws|google)access(key)?id|"
    "x-amz-security-token",
    "sig": "sig|s[eiprstv]|spr|sip|srt|sdd|ses|scid|s[au]oid|sk(oid|tid|[estv])",
}
_TOKENS = ("token", "access_token")
_PROGRAMS = ("", ".php", ".asp", ".aspx", ".jsp", ".cgi")


class Origin:
    """A bucket at its endpoint, or a host with a query. It is only ever stored as a hash."""

    def __init__(self, root: Root, options: Mapping[str, Any]) -> None:
        settings = settings_of(root, options)
        places = sorted((x, str(y)) for x, y in settings.items() if _PLACE_SETTINGS.search(x))
        user, has_password, _ = root.login.partition(":")
        self._place = (root.name, user if has_password else "", root.path, tuple(places))
        parameters = root.query.split("&")
        pairs = [(urllib.parse.unquote(x.partition("=")[0]).lower(), x) for x in parameters]
        signing = "|".join(_SIGNATURES[name] for name, _ in pairs if name in _SIGNATURES)
        self._query = [x for name, x in pairs if x and not (name and re.fullmatch(signing, name))]
        self._without_tokens = [x for x in self._query if x.partition("=")[0] not in _TOKENS]

    def identity(self, key: str) -> object:
        # Where the path names no file, as in /download?token=..., the token may choose one.
        names_file = posixpath.splitext(key)[1].lower() not in _PROGRAMS
        return self._place, key, *(self._without_tokens if names_file else self._query)
