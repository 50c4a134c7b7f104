"""Turns obstore's errors into causes that users can act on, with no secret left in them."""

import re
from collections.abc import Collection
from typing import NamedTuple

_STATUS = re.compile(r"status code: (\d{3})( [A-Za-z' -]+)?")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_QUERY_OR_LOGIN = re.compile(r"\?[^\s\"')]+|(?<=://)[^/\s@]+@")
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_REGION = 'the bucket is in another region; pass its own as storage_options={"region": ...}'
_ADVICE = {
    "SignatureDoesNotMatch": "the secret key is wrong",
    "InvalidAccessKeyId": "the access key is unknown",
    "ExpiredToken": "the session token has expired",
    "NoSuchBucket": "there is no such bucket",
    "ContainerNotFound": "there is no such container",
    "AuthorizationHeaderMalformed": _REGION,
    "IllegalLocationConstraintException": _REGION,
    "PermanentRedirect": _REGION,
}
_NO_ACCESS = (
    "check the keys or the link, and that they allow listing, without which a store refuses "
    "absent objects too"
)
_NO_RANGES = "the server ignores Range, so files cannot be read in place; download them first"


class Refusal(NamedTuple):
    """Why a request failed."""

    cause: str
    status: int = 0
    is_transient: bool = False
    is_absent: bool = False  # The store is there and says that it has no such object.
    is_about_range: bool = False  # An empty object has no range to give either.


def explain(error: Exception, secrets: Collection[str]) -> Refusal:
    """Of a server's answer only the status and the code are kept, since it may quote the keys."""
    text = str(error)
    if found := _STATUS.search(text):
        status, code = int(found[1]), next(iter(_CODE.findall(text)), "")
        cause = f"the server answers {status}{(found[2] or '').rstrip()}"
        if advice := _ADVICE.get(code, _NO_ACCESS if status in (401, 403) else code):
            cause += f" ({advice})"
        is_absent = status == 404 and code not in _ADVICE
        is_transient = status in _TRANSIENT_STATUSES or code == "RequestTimeout"
        return Refusal(cause, status, is_transient, is_absent, status == 416)
    if "RangeNotSupported" in text or "NotPartial" in text:
        return Refusal(_NO_RANGES, is_about_range=True)
    if "BareRedirect" in text:
        return Refusal(_REGION)
    if "TimedOut" in text or "kind: Timeout" in text:
        return Refusal("the server stalls", is_transient=True)
    if "ConnectionRefused" in text:
        return Refusal("the connection is refused", is_transient=True)
    if re.search(r"kind: (Body|Decode)|IncompleteBody|IncompleteMessage|ConnectionReset", text):
        return Refusal("the answer is cut off", is_transient=True)
    is_transient = bool(re.search(r"kind: (Connect|Request|Interrupted)", text))
    return Refusal(without_secrets(text.partition("\n")[0], secrets), is_transient=is_transient)


def without_secrets(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "...")
    return _QUERY_OR_LOGIN.sub("", text)
