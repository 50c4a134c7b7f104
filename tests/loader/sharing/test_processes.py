"""Ranks that are real processes: they meet, share out the work, and are killed."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import stoker
from stoker.io.sharing import segments
from stoker.sources.reading.structs import FREE
from tests.loader.sharing.support import (
    CHUNK_ROWS,
    IDS,
    KINDS,
    ROWS,
    epoch,
    kept_buffer,
    rank_of,
    segments_of,
    write,
)
from tests.loader.support import flat, run_python, write_counting

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs")
ROOT = Path(__file__).parents[3]


@contextlib.contextmanager
def running(code, *arguments):
    """A process that has printed its first line. It is killed at the end."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def seats_of(name):
    """The sockets at which a segment's users can be found."""
    return [x for x in Path("/proc/net/unix").read_text().splitlines() if name in x]


def test_a_process_with_other_hashes_finds_every_kind_of_data(tmp_path):
    paths = [write(tmp_path, kind) for kind in KINDS]
    loaders = [rank_of(path, rank) for path in paths for rank in range(2)]
    assert len(flat(map(epoch, loaders))) == ROWS * len(KINDS)
    code = """
        import sys, warnings
        from pathlib import Path
        from tests.loader.sharing.support import epoch, rank_of

        warnings.simplefilter("ignore")
        for name in sys.argv[1:]:
            epoch(loader := rank_of(Path(name), seed=1))
            print(loader.stats().decoded_chunks, loader.stats().shared_bytes)
    """
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    found = run_python(code, *paths, env=environment, cwd=ROOT)
    assert found.splitlines() == [f"0 {loader.stats().shared_bytes}" for loader in loaders[::2]]


def test_eight_ranks_that_start_at_once_decode_each_chunk_once(tmp_path, monkeypatch):
    paths = write_counting(tmp_path, [4000, 4000])
    code = """
        import json, multiprocessing, sys
        import stoker
        from tests.loader.support import checked_ids, flat

        def run(rank):
            source = stoker.HDF5(sys.argv[1:])
            loader = stoker.Loader(source, 20, shuffle=True, shard=(rank, 8), threads=3)
            together.wait()
            epochs = [flat(map(checked_ids, loader)) for _ in range(2)]
            together.wait()
            return epochs, loader.stats().decoded_chunks

        list(stoker.Loader(stoker.HDF5(sys.argv[1:]), 20, shuffle=True))  # Loads the kernels.
        context = multiprocessing.get_context("fork")
        together = context.Barrier(8)
        with context.Pool(8) as pool:
            print(json.dumps(pool.map(run, range(8), 1)))
    """
    orders, decoded = zip(*json.loads(run_python(code, *paths, cwd=ROOT)), strict=True)
    # On a crowded machine, a rank may lose a claim or two by being slow.
    assert 1000 <= sum(decoded) <= 1050
    monkeypatch.setenv("STOKER_SHARE_MEMORY", "0")
    for rank, order in enumerate(orders):
        alone = rank_of(stoker.HDF5(paths), rank, 8)
        assert order == [epoch(alone), epoch(alone)]


# The first rank to come. Each of its threads hangs in the midst of a piece that it has claimed.
HANGING = """
    import ctypes, sys, threading, time
    import stoker
    from stoker.sources.reading import fallback, fixed

    def keep(*arguments, keep=fixed.keep):
        kept.extend(buffers := keep(*arguments))
        for buffer in buffers:
            buffer.loads["kernel"][:] = ctypes.cast(ctypes.CDLL(None).pause, ctypes.c_void_p).value
        return buffers

    kept, fixed.keep, fallback._fill = [], keep, lambda *_: time.sleep(999)
    loader = stoker.Loader(stoker.open(sys.argv[1]), 20, shuffle=True, shard=(0, 2), threads=2)
    threading.Thread(target=list, args=[loader]).start()
    while not (kept and (kept[0].load_claims.any() or kept[0].region_claims.any())):
        time.sleep(0.01)
    print(flush=True)
"""


@pytest.mark.parametrize(("kind", "ending"), [("gzip", signal.SIGKILL), ("h5py", signal.SIGSTOP)])
def test_a_rank_that_dies_or_stops_with_claims_holds_nobody_up(tmp_path, kind, ending):
    path = write(tmp_path, kind)
    with running(HANGING, path) as first:
        name = segments_of(first.pid)[0].readlink().name.split(":")[1].split()[0]
        onlooker = segments.attach(*_key_and_size(name))
        first.send_signal(ending)
        assert onlooker.any()  # Nothing but claims has been written.
        loaders = [rank_of(path, rank) for rank in range(2)]
        assert sorted(flat(map(epoch, loaders))) == IDS.tolist()
        buffer = kept_buffer(loaders[0])
        assert (buffer.load_claims <= FREE).all() and (buffer.region_claims <= FREE).all()
        assert IDS[-1:].tobytes() in onlooker.tobytes()
        decoded = sum(loader.stats().decoded_chunks for loader in loaders)
        assert decoded == (ROWS // CHUNK_ROWS if kind == "gzip" else 0)
        assert len(seats_of(name)) >= 3
    del onlooker, buffer
    for loader in loaders:
        loader.close()
    assert not seats_of(name)


def _key_and_size(name):
    _, _, key, size = name.split("-")
    return key, int(size)


# It holds a segment as a rank would, with none of Stoker. As root, it first becomes another user.
STRANGER = """
    import ctypes, os, socket, sys, time
    libc, (name, ours) = ctypes.CDLL(None), sys.argv[1:]
    os.setuid(65534)
    descriptor = libc.memfd_create(name.encode(), 0)
    os.write(descriptor, b"x" * 64)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\\0{name}-0")
    listener.listen()
    try:
        os.open(ours, os.O_RDONLY)
    except PermissionError:
        print(flush=True)
        time.sleep(999)
"""


def test_only_the_same_user_meets():
    before, key = set(segments_of(os.getpid())), f"test{os.getpid()}"
    ours = segments.attach(f"{key}a", 64)
    link = min(set(segments_of(os.getpid())) - before)
    assert stat.S_IMODE(link.stat().st_mode) == 0o600
    if os.geteuid() == 0:  # Nobody else can start a process of another user.
        with running(STRANGER, f"stoker-0-{key}b-64", link):
            first, second = segments.attach(f"{key}b", 64), segments.attach(f"{key}b", 64)
            assert not first.any()
            first[0] = 7
            assert (second[0], ours[0]) == (7, 0)
