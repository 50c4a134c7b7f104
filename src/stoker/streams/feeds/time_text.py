"""Rewrites the times that pandas would misread or refuse into forms that it reads rightly."""

from typing import Any

from stoker.streams.clock import both_seasons
from stoker.streams.feeds.cells import matches, replace, require

_DATE = r"\d{1,4}[./-]\d\d?[./-]\d{1,4}"
# Each is a pattern and its replacement, in the order in which they apply.
_REWRITES = [
    # An interval stands for its start, as a period does in pandas.
    (rf"^({_DATE}([ T][\d:.]+(Z|[+-][\d:]+)?)?)(/| - ){_DATE}.*", r"\1"),
    (r"([ T]\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),
    (r"(?i)^Q([1-4])[ /-]?(\d{4})$", r"\2Q\1"),
    *((rf"(?i)^(\d{{4}})[ /-]?Q{n + 1}$", rf"\1-{3 * n + 1:02}-01") for n in range(4)),
    # Java and JavaScript name the zone after its offset.
    (r"(Z|[+-]\d\d:?\d\d)(\[.*\]| \(.*\))$", r"\1"),
    # The parser would take GMT+1 for an hour behind, as POSIX does.
    (r"(GMT|UTC) ?([+-])(\d)\b", r"\20\3"),
    (r"(GMT|UTC) ?([+-]\d)", r"\2"),
]
_PLAIN = r"^\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+(Z|[+-][\d:]+)?)?$"
_CLOCK_END = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?)"


def plainly(text: Any, tz: str) -> Any:
    """An Arrow array of times as text. Short names of zones have to be those of `tz`."""
    if matches(text, _PLAIN).all():
        return text
    spelled = text
    for pattern, replacement in _REWRITES:
        spelled = replace(spelled, pattern, replacement)
    for name, offset in _short_names(tz).items():
        spelled = replace(spelled, rf"{_CLOCK_END} {name}\b", rf"\1{offset}")
    # Such a name alone settles nothing: three zones are called CST.
    is_named = matches(spelled, rf"{_CLOCK_END} [A-Z]{{2,3}}T\b") & ~matches(spelled, " GMT")
    require(~is_named, text, 'has the short name of a zone; say which, as in tz="America/Chicago"')
    return spelled


def with_a_weekday(text: Any, form: str) -> tuple[Any, str]:
    """If the format counts weeks and names no day, each week stands for its first."""
    has_day = any(day in form for day in ("%a", "%A", "%u", "%w", "%d", "%j"))
    if has_day or not any(week in form for week in ("%V", "%W", "%U")):
        return text, form
    return replace(text, "(.)$", r"\1 0" if "%U" in form else r"\1 1"), f"{form} %w"


def _short_names(tz: str) -> dict[str, str]:
    """What to write for each. A zone's only name says no more than the zone does."""
    names = {f"{date:%Z}": f" {date:%z}" for date in both_seasons(tz)}
    if len(names) == 1:
        names = dict.fromkeys(names, "")
    return {name: x for name, x in names.items() if name.isalpha() and name not in ("UTC", "GMT")}
