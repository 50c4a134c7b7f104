"""`STOKER_CHECKED=1` ends a process at a bad access, and at no other."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

# For each access, what the message says of it and of the memory.
BAD = {
    "parameter": ("8 bytes", "has 80 bytes"),
    "before_the_start": ("8 bytes", ""),
    "pointer_in_a_helper": (r"4 bytes .* in _store \(accesses.py:\d+\)", "has 80 bytes"),
    "nth_record": ("8 bytes", "has 80 bytes"),
    "copy_from": ("81 bytes", "has 80 bytes"),
    "copy_to": ("81 bytes", "has 80 bytes"),
    "atomic_load": ("8 bytes", "has 80 bytes"),
    "atomic_store": ("8 bytes", "has 80 bytes"),
    "compare_and_swap": ("8 bytes", "has 80 bytes"),
    "memset": ("81 bytes", "has 80 bytes"),
    "pread": ("81 bytes", "has 80 bytes"),
    "vector": ("12 bytes", "has 80 bytes"),
    "own_allocation": ("1 bytes", "has 80 bytes"),
    "own_allocation_freed": ("1 bytes", "freed"),
    "after_an_inner_kernel": ("8 bytes", "has 80 bytes"),
    "array_of_another_thread": ("8 bytes", "has 80 bytes"),
    "freed_array": ("8 bytes", "freed"),
    "freed_large_array": ("8 bytes", "freed"),
    "returned_slot": ("8 bytes", "returned to its ring"),
    "returned_pair": ("8 bytes", "returned to its ring"),
}


def run(*arguments, checked="1"):
    command = [sys.executable, "-m", "tests.native.accesses", *arguments]
    environment = os.environ | {"STOKER_CHECKED": checked}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(run("bad"))


@pytest.mark.parametrize("name", BAD)
def test_a_bad_access_ends_the_process_and_is_named(outcomes, name):
    status, address, message = outcomes[name]
    access, memory = BAD[name]
    assert status == -signal.SIGABRT
    assert re.search(f"the kernel __main__.touch touched {access}.*, but .*{memory}", message)
    assert address is None or f" at {address:#x} " in message


def test_an_array_kernel_is_checked_too(outcomes):
    assert "the kernel __main__.last touched 8 bytes" in outcomes["array_kernel"][2]


def test_good_accesses_pass():
    assert run("good") == "passed\n"


def test_nothing_is_loaded_when_it_is_off():
    assert run("loaded", checked="0") == "['stoker.native.checked']\n"
