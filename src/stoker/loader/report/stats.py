"""Where the time went, and what to change."""

import operator
from array import array
from dataclasses import dataclass

from stoker.native.program import Meter
from stoker.units import format_bytes

_STAGES = ("read", "decode", "transform", "transfer", "network")
_MOST_METERS = 2048
_NEGLIGIBLE_WAIT = 0.05
# Below this share of their time, more workers would only stand idle too.
_BUSY_WORKERS = 0.5
# A queue that works for this share of the time holds up the consumer's, unseen by the host.
_BUSY_QUEUE = 0.8
_DEVICE_REMEDIES = {
    "transform": "use fewer or cheaper transforms on the device",
    "transfer": "store the data in a narrower type",
}


@dataclass(frozen=True)
class Stats:
    """What `Loader.stats` gives: totals since the loader was made, and advice.

    Times are seconds. That of a stage is summed over the threads, so it may exceed `elapsed`.

    Attributes:
        batches: The batches delivered.
        elapsed: The time inside loops over the loader, with your own work.
        waited: The part of `elapsed` in which you waited for a batch.
        read: The time spent reading bytes and gathering samples.
        decode: The time spent decompressing chunks and decoding images.
        transform: The time spent in transforms, on the host and on a device.
        transfer: The time of the uploads to a device, by its own clock.
        decoded_chunks: How often a chunk was decompressed.
        decoded_bytes: The bytes that came of that.
        decoded_per_delivered: `decoded_bytes` for each byte delivered, before transforms. Far
            above 1, chunks are decoded again and again, or mostly for values that are not used.
        limit: What sets the pace: "consumer", "read", "decode", "transform", "transfer" or
            "network".
        advice: One sentence on what to change.
        fallbacks: A sentence for each slower route that the loader takes.
        network: The time that the threads waited for remote bytes.
        fetched_bytes: The bytes that came over the network for batches.
        requests: The requests for those, with the retries.
        retries: The requests that repeated a failed one.
        kept_images: The decoded images that are kept for later epochs.
        kept_image_bytes: The memory that they take.
        reused_images: How often a kept image has saved a decoding.
        shared_bytes: The room for kept data that the ranks of this machine share.
    """

    batches: int
    elapsed: float
    waited: float
    read: float
    decode: float
    transform: float
    transfer: float
    decoded_chunks: int
    decoded_bytes: int
    decoded_per_delivered: float
    limit: str
    advice: str
    fallbacks: tuple[str, ...] = ()
    network: float = 0.0
    fetched_bytes: int = 0
    requests: int = 0
    retries: int = 0
    kept_images: int = 0
    kept_image_bytes: int = 0
    reused_images: int = 0
    shared_bytes: int = 0

    def __str__(self) -> str:
        shown = _STAGES if self.requests else _STAGES[:-1]
        stages = ", ".join(f"{stage} {getattr(self, stage):.3f} s" for stage in shown)
        ratio = f"{self.decoded_per_delivered:.2f} bytes decoded per byte delivered\n"
        traffic = (
            f"{format_bytes(self.fetched_bytes)} fetched in {self.requests:,} requests, "
            f"{self.retries:,} of them retries\n"
        ) * bool(self.requests)
        kept = (
            f"{self.kept_images:,} decoded images kept in {format_bytes(self.kept_image_bytes)}, "
            f"and reused {self.reused_images:,} times\n"
        ) * bool(self.kept_images)
        if self.shared_bytes:
            kept += f"up to {format_bytes(self.shared_bytes)} kept in memory that ranks share\n"
        fallbacks = "".join(f"Fallback: {sentence}\n" for sentence in self.fallbacks)
        return (
            f"{self.batches:,} batches in {self.elapsed:.3f} s, of which the consumer waited "
            f"{self.waited:.3f} s\n{stages}\n"
            f"{ratio * bool(self.decoded_bytes)}{traffic}{kept}{fallbacks}{self.advice}"
        )


class Counters:
    """The running totals behind `Stats`. Each is added to by one thread only."""

    def __init__(self) -> None:
        self.batches = self.samples = 0
        self.elapsed = self.waited = 0.0
        self.on_device = dict.fromkeys(_DEVICE_REMEDIES, 0.0)
        self._meters = array("q")  # Of program after program, summed now and then.

    def add(self, meters: "array[int]") -> None:
        self._meters += meters
        if len(self._meters) > _MOST_METERS:
            self._meters = array("q", self._totals())

    def _totals(self) -> list[int]:
        meters = self._meters[:]
        return [sum(meters[meter :: len(Meter)]) for meter in Meter]

    def report(
        self,
        sample_bytes: float,
        threads: int,
        remedies: dict[str, str],
        fallbacks: tuple[str, ...],
        shared_bytes: int = 0,
    ) -> Stats:
        """`remedies` says, by stage, what would help beside more threads."""
        meters = self._totals()
        seconds = {stage: max(meters[Meter[stage.upper()]], 0) / 1e9 for stage in _STAGES}
        decoded = meters[Meter.DECODED_BYTES]
        limit, advice = self._advise(seconds, threads, remedies)
        return Stats(
            self.batches,
            self.elapsed,
            self.waited,
            **{stage: x + self.on_device.get(stage, 0) for stage, x in seconds.items()},
            decoded_chunks=meters[Meter.DECODED_CHUNKS],
            decoded_bytes=decoded,
            decoded_per_delivered=decoded / max(self.samples * sample_bytes, 1),
            limit=limit,
            advice=advice,
            fallbacks=fallbacks,
            fetched_bytes=meters[Meter.FETCHED_BYTES],
            requests=meters[Meter.REQUESTS],
            retries=meters[Meter.RETRIES],
            kept_images=meters[Meter.KEPT_IMAGES],
            kept_image_bytes=meters[Meter.KEPT_IMAGE_BYTES],
            reused_images=meters[Meter.REUSED_IMAGES],
            shared_bytes=shared_bytes,
        )

    def _advise(
        self, seconds: dict[str, float], threads: int, remedies: dict[str, str]
    ) -> tuple[str, str]:
        if not self.batches:
            return "consumer", "No batch has been taken yet."
        stage, busy = max(self.on_device.items(), key=operator.itemgetter(1))
        waits = self.waited >= _NEGLIGIBLE_WAIT * self.elapsed
        if busy > sum(seconds.values()) / threads and (waits or busy > _BUSY_QUEUE * self.elapsed):
            remedy = remedies.get(stage) if stage == "transfer" else None
            return stage, f"The {stage} stage is the limit: {remedy or _DEVICE_REMEDIES[stage]}."
        if not waits:
            return "consumer", "The consumer is the limit: the loader keeps up, so change nothing."
        stage = max(seconds, key=seconds.__getitem__)
        if stage == "network":
            return stage, f"The network is the limit: {remedies[stage]}."
        more = f"give it more cores than its {threads} thread{'s' * (threads > 1)}"
        if sum(seconds.values()) < _BUSY_WORKERS * threads * self.waited:
            more = "raise batch_size or prefetch, since the workers are often idle"
        remedy = ", or ".join(filter(None, (remedies.get(stage), more)))
        return stage, f"The {stage} stage is the limit: {remedy}."
