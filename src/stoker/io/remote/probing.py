"""Finds objects by asking for their names, where nothing can be listed."""

from collections.abc import Sequence

from stoker.io.remote.client import RefusedError
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url

_FORBIDDEN = 403


def files_among(urls: Sequence[Url]) -> list[Url]:
    """Those that exist, in one round trip.

    A bucket that allows no listing forbids its absent objects, and a web server its folders. So
    that answer counts as "absent", unless it is the only kind that the server gives.
    """
    answers = in_parallel(_ask, urls)
    if urls and all(isinstance(x, RefusedError) for x in answers):
        raise answers[0]  # type: ignore[misc]
    return [url for url, answer in zip(urls, answers, strict=True) if answer is True]


def is_readable_file(url: Url) -> bool:
    """As `is_file`, for what may well be forbidden."""
    return _ask(url) is True


def _ask(url: Url) -> bool | RefusedError:
    try:
        return url.is_file()
    except RefusedError as error:
        if error.refusal.status != _FORBIDDEN:
            raise
        return error
