"""The stored form of a loader's place. Every version that was released must stay readable."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from stoker.errors import ConfigError
from stoker.loader.order.cursor import Segment
from stoker.loader.order.digest import codecs_missing_for, digest
from stoker.loader.order.epoch import ENDINGS, LOOP, EpochConfig
from stoker.sources.model.view import View
from stoker.units import parse_count

FORMAT = "stoker.loader"
# Each later version only adds a key to a segment. A state has the first version that can hold it.
VERSIONS = (1, 2, 3)
_ADDED_IN = {"remote": 2, "bucket_by": 3}
MAX_WORLD_SIZE = 1 << 20


class Checkpoint(NamedTuple):
    """What `Loader.state_dict` stores."""

    data: str  # The view's digest.
    samples: int
    shuffle: bool
    seed: int
    epoch: int
    segments: list[Segment]

    def to_dict(self) -> dict[str, Any]:
        segments = [_stored(segment) for segment in self.segments]
        version = max((_ADDED_IN.get(key, 1) for x in segments for key in x), default=1)
        return {"format": FORMAT, "version": version, **self._asdict(), "segments": segments}

    @classmethod
    def from_dict(cls, state: Any) -> "Checkpoint":
        if not isinstance(state, Mapping) or state.get("format") != FORMAT:
            raise ConfigError("this is not a state that Loader.state_dict() gave")
        if state.get("version") not in VERSIONS:
            raise ConfigError(
                f"this state has format version {state.get('version')!r}, and this Stoker reads "
                f"up to {VERSIONS[-1]}; upgrade Stoker"
            )
        try:
            samples, seed, epoch = (
                parse_count(state[x], x, 0) for x in ("samples", "seed", "epoch")
            )
            segments = _parse_segments(state["segments"], samples)
            return cls(state["data"], samples, bool(state["shuffle"]), seed, epoch, segments)
        except (AttributeError, KeyError, TypeError, ConfigError) as error:
            raise ConfigError(f"this state is damaged: {error!r}") from error

    def match(self, view: View, shuffle: bool) -> frozenset[str]:
        """Refuse another loader's state. Returns what `codecs_missing_for` does."""
        samples = view.epoch_length
        missing = codecs_missing_for(view, self.data) if self.samples == samples else None
        if missing is None:
            raise ConfigError(
                f"this state is from other data: its source had {self.samples} samples and digest "
                f"{self.data}, and this one has {samples} and {digest(view)}"
            )
        if self.shuffle != shuffle:
            raise ConfigError(f"this state is from a loader with shuffle={self.shuffle}")
        return missing


def _stored(segment: Segment) -> dict[str, Any]:
    stored = {**segment.config._asdict(), "progress": segment.progress}
    remote, bucket_by = stored.pop("remote"), stored.pop("bucket_by")
    stored |= {"remote": list(remote)} if remote else {}
    return stored if bucket_by is None else stored | {"bucket_by": bucket_by}


def _parse_segments(stored: Any, count: int) -> list[Segment]:
    segments = []
    for entry in stored:
        config = EpochConfig(
            parse_count(entry["world_size"], "world_size"),
            parse_count(entry["batch_size"], "batch_size"),
            parse_count(entry["window"], "window", minimum=0),
            entry["last"],
            tuple(parse_count(x, "remote", minimum=0) for x in entry.get("remote", ())),
            entry.get("bucket_by"),
        )
        progress = parse_count(entry["progress"], "progress")
        known = config.last in (*ENDINGS, LOOP) and config.world_size <= MAX_WORLD_SIZE
        known = known and isinstance(config.bucket_by, str | None)
        if not known or progress > config.length(count):
            raise ConfigError(f"no loader can have reached {entry}")
        config.require_no_empty_batch(count)
        count = config.left(count, progress)
        segments.append(Segment(config, progress))
    return segments
