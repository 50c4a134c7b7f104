import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stoker.codecs.chunks import new_codec_state
from stoker.native.program import Meter, Program
from tests.codecs.chunks.support import PLUGINS, decoder_for, sample, write

EVERY_FILTER = [
    (1, (4,)),
    (2, (4,)),
    (3, ()),
    (32000, ()),
    (32001, (2, 2, 4, 400, 5, 1, 1)),
    (32004, (0,)),
    (32008, (0, 4, 4, 0, 2)),
    (32015, (3,)),
    (32026, (1, 0, 4, 400, 5, 1, 1, 2, 10, 10)),
]


def run_python(script, **environment):
    path = os.pathsep.join(sys.path)
    environment = {**os.environ, "PYTHONPATH": path, **environment}
    command = [sys.executable, "-c", script]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize("name", ["gzip", "zstd", "blosc zstd", "blosc2 zstd", "bitshuffle zstd"])
def test_threads_share_a_decoder(name):
    options = PLUGINS.get(name, {"compression": name})
    arrays = [sample("i4", (201, 301), seed) for seed in range(4)]
    chunks = [write(values, **options) for values in arrays]
    decoder = decoder_for(*chunks[0][0][0])

    def decode_many(values, chunk):
        stored, state, program = np.frombuffer(chunk[1], np.uint8), new_codec_state(), Program()
        targets = np.zeros((20, *values.shape), values.dtype)
        for target in targets:
            source = np.resize(stored, values.nbytes)
            arguments = (
                source,
                len(stored),
                target,
                values.nbytes,
                decoder.parameters,
                state,
            )
            program.add(Meter.DECODE, decoder.kernel, *arguments)
        program.run()
        return (targets == values).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(decode_many, arrays, chunks))


def test_contexts_are_freed_with_the_last_reference_to_their_words():
    freed = []
    destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(freed.append)
    words = new_codec_state()
    assert not words.any()
    words[2:4] = 1234, ctypes.cast(destructor, ctypes.c_void_p).value
    assert freed == []
    del words
    assert freed == [1234]


def test_lookups_are_cached():
    for stored_filter in EVERY_FILTER:
        assert decoder_for(*stored_filter) is decoder_for(*stored_filter) is not None


def test_a_second_process_compiles_nothing():
    for stored_filter in EVERY_FILTER:
        assert decoder_for(*stored_filter).kernel.address
    script = f"""
from numba.core import event
from tests.codecs.chunks.support import decoder_for
with event.install_recorder("numba:run_pass") as passes:
    for stored_filter in {EVERY_FILTER}:
        decoder_for(*stored_filter).kernel.address
print(len(passes.buffer))
"""
    assert run_python(script) == "0\n"


def test_no_decoder_when_symbols_are_missing_or_misbehave():
    script = """
import ctypes
from stoker.codecs.chunks import symbols
from tests.codecs.chunks.support import decoder_for
addresses = symbols.addresses
symbols.addresses = lambda codec, *names: addresses(codec, "no_such_function")
print(decoder_for(1, (4,)))
decode_nothing = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
symbols.addresses = lambda *names: [ctypes.cast(decode_nothing, ctypes.c_void_p).value]
print(decoder_for(32004, (0,)))
"""
    assert run_python(script).split() == ["None", "None"]
