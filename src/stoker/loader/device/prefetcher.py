"""Uploads jobs to the device as they are filled, ahead of the consumer."""

import functools
import itertools
import operator
import os
import time
from collections.abc import Iterator

import numpy as np

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.loader.device.batches import DeviceBatches
from stoker.loader.device.field_upload import JOBS_IN_FLIGHT
from stoker.loader.device.uploader import DeviceUploader
from stoker.loader.host.batches import FilledJob, HostBatches
from stoker.loader.host.prefetcher import HostPrefetcher
from stoker.loader.host.schedule import Schedule
from stoker.loader.report.stats import Counters
from stoker.prefetch.pool import Pool

_NEVER_STOPPING = np.zeros(1, np.int64)


class DevicePrefetcher:
    """One loop's thread that uploads what a `HostPrefetcher` fills, ahead of the consumer.

    Its threads stop when it is closed or garbage collected.
    """

    def __init__(
        self, uploader: DeviceUploader, jobs: Schedule, counters: Counters, masks_errors: bool
    ) -> None:
        self._uploader, self._counters = uploader, counters
        self._threads: tuple[HostPrefetcher, Pool] | None = None
        self._uploaded: Iterator[DeviceBatches | None]
        uploader.epoch = None
        if uploader.host:
            host, pool = HostPrefetcher(uploader.host, jobs, counters, masks_errors), Pool(1)
            self._threads = host, pool
            filled = iter(host.next_batches, None)
            upload = functools.partial(_upload_next, uploader, filled, pool.stopping)
            self._uploaded = pool.ordered(itertools.repeat(upload), ahead=JOBS_IN_FLIGHT)
        else:  # Resident data comes so fast that passing the GIL to and fro would halve its rate.
            empty = (HostBatches(job, {}, uploader.reports, masks_errors) for job in jobs)
            upload = functools.partial(_upload_next, uploader, empty, _NEVER_STOPPING)
            uploaded = itertools.pairwise(upload() for _ in itertools.count())
            self._uploaded = map(operator.itemgetter(0), uploaded)

    def next_batches(self) -> DeviceBatches | None:
        """Those of the next job, or None after the last."""
        asked, held_up = time.perf_counter(), self._uploader.held_up
        uploaded = next(self._uploaded)
        while held_up:  # By the consumer's own work, so it has not waited for the loader.
            start, end = held_up.popleft()
            self._counters.waited -= max(end - max(start, asked), 0)
        return uploaded

    def close(self) -> None:
        if self._threads:
            host, pool = self._threads
            pool.stopping[0] = 1
            host.cancel()
            pool.close()
            host.close()
        if self._uploader.pid == os.getpid():
            self._uploader.make_room(jobs=0)


def _upload_next(
    uploader: DeviceUploader, filled_jobs: Iterator[FilledJob], stopping: Array
) -> DeviceBatches | None:
    uploader.make_room()
    try:
        filled = next(filled_jobs, None)
    except StokerError as error:
        if not stopping[0]:
            raise
        error.__traceback__ = None  # Its cycle would keep the device's memory.
        return None
    return uploader.upload(filled) if filled and not stopping[0] else None
