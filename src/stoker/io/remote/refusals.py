"""Turns obstore's errors into causes that users can act on, with no secret left in them."""

import re
from collections.abc import Collection
from typing import NamedTuple

from stoker.errors import DataError

# obstore says what went wrong only in text: a sentence, and then the structure of its Rust error.
_DETAILS_MARK = "\n\nDebug source:\n"
_KEYS_AND_URLS = re.compile(r'"(\\.|[^"\\])*"|\S+://\S+')
_STATUS = re.compile(r"Status \{\s+status: (\d{3})")
_REASON = re.compile(r"status code: \d{3}( [A-Za-z' -]+):")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_SYSTEM_MESSAGE = re.compile(r'(?:message|error): "([^"]+)"')
_PREAMBLE = re.compile(r"^Generic \w+ error: |Error performing \w+ \S+ in \S+ - ")
_QUERY_OR_LOGIN = re.compile(r"""\?\S*?(?=["'][]),:}]*(\s|$)|\s|$)|(?<=/)[^/\s?]+@""")

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_ABSENT_CODES = ("", "NoSuchKey", "NotFound", "BlobNotFound", "PathNotFound")
_REGION = 'the bucket is in another region; pass its own as storage_options={"region": ...}'
_ADVICE = {
    "SignatureDoesNotMatch": "the signature does not match, so the secret key or the link is wrong",
    "InvalidAccessKeyId": "the access key is unknown",
    "ExpiredToken": "the session token has expired",
    "RequestTimeTooSkewed": "this machine's clock is wrong",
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
_NO_KEYS = (
    "no keys were found or accepted; give them in storage_options or the environment, or pass "
    '{"skip_signature": True} for public data'
)
_DOWNLOAD = "so files cannot be read in place; download them first"


class Refusal(NamedTuple):
    """Why a request failed."""

    cause: str
    status: int = 0
    is_transient: bool = False
    is_absent: bool = False  # The store is there and says that it has no such object.
    is_about_range: bool = False  # An empty object has no range to give either.
    is_unreachable: bool = False


class RefusedError(DataError):
    """A request failed for good."""

    def __init__(self, message: str, refusal: Refusal | None = None) -> None:
        super().__init__(message)
        self.refusal = refusal or Refusal(message)


CUT_OFF = Refusal("the answer is cut off", is_transient=True)
OTHER_RANGE = Refusal(f"the server answers with another range than was asked for, {_DOWNLOAD}")
COMPRESSED = Refusal(f"the server compresses its answers, {_DOWNLOAD}")
NO_SIZE = Refusal(f"the server does not tell sizes, perhaps as it compresses, {_DOWNLOAD}")
NO_SUFFIXES = Refusal("the store takes no ranges from the end")

# The first whose pattern is among the details applies.
_BY_DETAILS = {
    "RangeNotSupported|NotPartial": Refusal(
        f"the server ignores Range, {_DOWNLOAD}", is_about_range=True
    ),
    "UnexpectedRange|NoContentRange|ParseContentRange": OTHER_RANGE._replace(is_about_range=True),
    "MissingContentLength": NO_SIZE,
    "BareRedirect": Refusal(_REGION),
    "TooManyRedirects": Refusal("the server redirects without end"),
    "InvalidCertificate": Refusal("the server's certificate is not trusted"),
    "InvalidMessage": Refusal("the server does not speak TLS; try http:// for https://"),
    "ConnectionRefused": Refusal(
        "the connection is refused", is_transient=True, is_unreachable=True
    ),
    "TimedOut|kind: Timeout": Refusal("the server stalls", is_transient=True),
    r"Parse\(\s+(Version|Status|Header)": Refusal("the server does not speak HTTP"),
    "kind: (Body|Decode|Interrupted)|IncompleteMessage": CUT_OFF,
}


def explain(error: BaseException, secrets: Collection[str]) -> Refusal:
    """Of a server's answer only the status and the code are kept, since it may quote the keys."""
    if isinstance(error, RefusedError):
        return error.refusal
    text = str(error)
    sentence, _, details = text.rpartition(_DETAILS_MARK)
    sentence, structure = sentence or text, _KEYS_AND_URLS.sub("", details if sentence else "")
    if re.search("TokenRequest|Credential|credential", structure) or "/latest/api/token" in text:
        return Refusal(_NO_KEYS, is_transient=True, is_unreachable=True)
    if found := _STATUS.search(structure):
        return _answered(int(found[1]), sentence, isinstance(error, FileNotFoundError))
    if "suffix range" in sentence:
        return NO_SUFFIXES
    for pattern, refusal in _BY_DETAILS.items():
        if re.search(pattern, structure):
            return refusal
    cause = _PREAMBLE.sub("", sentence.partition("\n")[0]) or type(error).__name__
    is_unreachable = "kind: Connect" in structure
    if is_unreachable:
        cause = ": ".join(["the server cannot be reached", *_SYSTEM_MESSAGE.findall(details)[-1:]])
    is_transient = is_unreachable or "kind: Request" in structure
    cause = without_secrets(cause, secrets)
    return Refusal(cause, is_transient=is_transient, is_unreachable=is_unreachable)


def _answered(status: int, sentence: str, is_about_object: bool) -> Refusal:
    code, reason = (next(iter(x.findall(sentence)), "") for x in (_CODE, _REASON))
    cause = f"the server answers {status}{reason}"
    if advice := _ADVICE.get(code, _NO_ACCESS if status in (401, 403) else code):
        cause += f" ({advice})"
    is_transient = status in _TRANSIENT_STATUSES or code == "RequestTimeout"
    is_absent = is_about_object and status == 404 and code in _ABSENT_CODES  # obstore counts 405.
    return Refusal(cause, status, is_transient, is_absent, is_about_range=status == 416)


def without_secrets(text: str, secrets: Collection[str]) -> str:
    """Without those values, and without the logins and queries of URLs."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "...")
    return _QUERY_OR_LOGIN.sub("", text)
