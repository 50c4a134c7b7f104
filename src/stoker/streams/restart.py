"""`after=`: where serving goes on after a restart, and what it must read for that."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.streams.clock import DUSK, Instant
from stoker.streams.feeds.feed import Feed
from stoker.streams.feeds.ids import key_of
from stoker.streams.feeds.instants import parse_instant, warn_if_no_nanoseconds
from stoker.streams.feeds.start import After, Start
from stoker.streams.gaps import TELLING_STEPS, GapFinder
from stoker.streams.stages.chain import StageChain

GivenAfter: TypeAlias = Instant | Mapping[Hashable, Instant] | None


def parse_after(after: GivenAfter, feed: Feed) -> After:
    if isinstance(after, str) and after == "latest":
        return feed._latest()
    if hasattr(after, "items"):
        parsed = After(_times_by_key(after))
    else:
        parsed = After(others=parse_instant(after, "after"))
    if feed._ids.is_panel is False and parsed.times.keys() - {key_of(None)}:
        raise ConfigError(f"after= has times by id, so {feed._name} needs id=")
    warn_if_no_nanoseconds(np.array(parsed.named_times()[:1]), "after", "multiply it by {factor:_}")
    return parsed


def _times_by_key(after: Any) -> dict[str, int]:
    # Text is slow to parse, and many series share a time.
    parse_text = functools.cache(parse_instant)
    return {
        key_of(id): (parse_text if isinstance(time, str) else parse_instant)(time, "after")
        for id, time in after.items()
    }


def needed_start(
    after: After, chain: StageChain, inputs: list[int], max_gap: int | GapFinder | None
) -> Start:
    """What has to be read for the windows to be those of an unbroken run."""
    rows = chain.span + sum(fill._limit or 0 for fill in chain.fills)
    # Without a limit, a value may have been carried from any row.
    carried = {int(n) for fill in chain.fills if not fill._limit for n in fill._chosen}
    filled = tuple(inputs[field] for field in sorted(carried) if field < len(inputs))
    if isinstance(max_gap, GapFinder):
        return Start(after, max(rows, TELLING_STEPS + 1), DUSK, filled)
    # Filling goes on across a gap. For all else, older rows than these lie before one.
    reach = DUSK if chain.fills or max_gap is None else min(rows * max_gap, DUSK)
    return Start(after, rows, reach, filled)
