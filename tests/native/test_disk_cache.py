"""The kernel cache never runs stale, another's or damaged code, and otherwise saves compiling."""

import importlib
import os
import pkgutil
import shutil
import textwrap

import numba
import numpy as np
import pytest

import stoker
from stoker.native.compile import Kernel
from stoker.native.fingerprint import fingerprint
from tests.loader.support import run_python

# Modules that count as Stoker's own. `toy` reaches each of the others in another way.
MODULES = {
    "toy": """
        from stoker import toy_constants
        from stoker.native.compile import Kernel, helper, jit
        from stoker.toy_intrinsic import emitted, never_inline
        from stoker.toy_stub import overloaded

        def total(x: int) -> int:
            return x * toy_constants.FACTOR + emitted() + overloaded()

        def last(values, index):
            return values[index] if values.size else 0

        # No part of `last`, though it names an attribute like this.
        size = __import__("os").getpid()

        def scaler(factor):
            @helper
            def scale(x):
                never_inline()
                return factor * x

            def scaled(x: int) -> int:
                return scale(x)

            return Kernel(scaled)

        total, last = Kernel(total), jit(last)
    """,
    "toy_constants": """
        import os

        FACTOR = int(os.environ.get("FACTOR", 2))
    """,
    "toy_intrinsic": """
        from numba import types
        from stoker.native.memory import WORD, intrinsic
        from stoker.toy_method import TABLE

        @intrinsic
        def emitted(typing):
            return types.int64(), lambda *_: WORD(TABLE["source"].number)

        @intrinsic
        def never_inline(typing):
            return types.void(), lambda _, builder, *__: builder.function.attributes.add("noinline")
    """,
    "toy_method": """
        from stoker.toy_base import Base

        class Source(Base):
            pass

        TABLE = {"source": Source()}
    """,
    "toy_base": """
        class Base:
            @property
            def number(self):
                return 10
    """,
    "toy_stub": """
        from numba.extending import overload
        from stoker.toy_overload import implement

        def overloaded():
            raise NotImplementedError

        overload(overloaded)(implement)
    """,
    "toy_overload": """
        def implement():
            return lambda: 100
    """,
}
BOTH_KINDS = "print(toy.total(1), toy.last(np.arange(5), 4))"


class Project:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        for name, source in MODULES.items():
            (folder / f"{name}.py").write_text(textwrap.dedent(source))

    def run(self, code, **variables):
        start = f"import numpy as np, stoker\nstoker.__path__.append({str(self.folder)!r})\n"
        variables |= {"NUMBA_CACHE_DIR": str(self.cache), "PYTHONDONTWRITEBYTECODE": "1"}
        code = f"{start}from stoker import toy\n{textwrap.dedent(code)}"
        return run_python(code, env=os.environ | variables).split()

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))

    def entries(self):
        return {path: path.stat().st_ino for path in sorted(self.cache.rglob("*.nbc"))}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_change_in_anything_that_a_kernel_reaches_is_noticed(project):
    assert project.run("print(toy.total(1))") == ["112"]
    assert project.run("print(toy.total(1))", FACTOR="3") == ["113"]
    project.edit("toy_base", "10", "20")
    assert project.run("print(toy.total(1))") == ["122"]
    project.edit("toy_overload", "100", "200")
    assert project.run("print(toy.total(1))") == ["222"]
    assert len(project.entries()) == 4


def test_a_fingerprint_does_not_depend_on_where_stoker_is_installed(project, tmp_path_factory):
    code = "from stoker.native.fingerprint import fingerprint; print(fingerprint(toy.last))"
    (here,) = project.run(code)
    assert here != "None"
    assert Project(tmp_path_factory.mktemp("elsewhere")).run(code) == [here]


def test_an_upgrade_beside_a_running_job_does_not_spoil_the_cache(project):
    upgrade = f"""
        import pathlib
        path = pathlib.Path({str(project.folder / "toy_overload.py")!r})
        path.write_text(path.read_text().replace("100", "200"))
        print(toy.total(1))
    """
    assert project.run(upgrade) == ["112"]
    assert project.run("print(toy.total(1))") == ["212"]


def test_helpers_that_two_processes_specialised_stay_apart(project):
    assert project.run("print(toy.scaler(2)(1))") == ["2"]
    assert project.run("print(toy.scaler(3)(1))") == ["3"]
    entries = project.entries()
    assert project.run("print(toy.scaler(2)(1), toy.scaler(3)(1))") == ["2", "3"]
    assert project.entries() == entries and len(entries) == 2


def test_bounds_are_checked_on_a_warm_cache(project):
    code = """
        try:
            print(toy.last(np.arange(5)[:3], 4))
        except IndexError:
            print("refused")
    """
    assert project.run(code) == ["4"]
    assert project.run(code, NUMBA_BOUNDSCHECK="1") == ["refused"]
    assert len(project.entries()) == 2


def test_a_damaged_or_misplaced_entry_is_replaced(project):
    assert project.run(BOTH_KINDS) == ["112", "4"]
    first, second = project.entries()
    whole = first.read_bytes()
    shutil.copy(first, second)
    first.write_bytes(whole[:200] + bytes(1024) + whole[1224:])
    assert project.run(BOTH_KINDS) == ["112", "4"]
    os.truncate(first, 0)
    os.truncate(second, 100)
    assert project.run(BOTH_KINDS) == ["112", "4"]
    mended = project.entries()
    assert all(path.stat().st_size > 100 for path in mended)
    assert project.run(BOTH_KINDS) == ["112", "4"]
    assert project.entries() == mended


def test_a_full_disk_costs_only_time(project):
    code = f"""
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        {BOTH_KINDS}
    """
    assert project.run(code) == ["112", "4"]
    assert not [path for path in project.cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "change",
    [
        ("numba.__version__", "0.1"),
        ("llvmlite.__version__", "0.1"),
        ("numpy.__version__", "0.1"),
        ("sys.version", "3.0"),
        ("numba.core.config.CPU_NAME", "generic"),
        ("numba.core.config.CPU_FEATURES", "+sse2"),
        ("numba.core.config.LOOP_VECTORIZE", False),
        ("stoker.native.fingerprint._processor", lambda: "another machine"),
    ],
    ids=lambda change: change[0],
)
def test_other_machines_and_versions_get_entries_of_their_own(monkeypatch, change):
    function = stoker.native.hashing.draw
    before = fingerprint(function)
    assert before == fingerprint(function)
    monkeypatch.setattr(*change)
    assert fingerprint(function) not in (before, None)


# The user's module is named like one of Python's own, which must not make it trusted.
_USERS_MODULE = """
import numba, settings
from stoker import transforms as T

class Gain(T.KernelTransform):
    @staticmethod
    def kernel(sample, parameters, key, scratch):
        sample[0, 0, 0, 0] = settings.shift(sample[0, 0, 0, 0] * settings.GAIN)

class Negate(T.KernelTransform):
    @staticmethod
    @numba.njit
    def kernel(sample, parameters, key, scratch):
        sample[0, 0, 0, 0] *= -settings.GAIN
"""


def test_a_users_kernel_is_never_taken_from_the_cache(tmp_path):
    code = f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import numpy as np, wave
        from tests.transforms.support import apply
        print(*(apply(kind(), np.ones(1, "f4"))[0] for kind in (wave.Gain, wave.Negate)))
    """
    (tmp_path / "wave.py").write_text(_USERS_MODULE)
    for gain, shift in [(2, 10), (3, 500)]:
        settings = f"import numba\nGAIN = {gain}\nshift = numba.njit(lambda x: x + {shift})\n"
        (tmp_path / "settings.py").write_text(settings)
        assert np.float32(run_python(code).split()).tolist() == [gain + shift, -gain]


def test_all_of_stokers_own_kernels_can_be_cached():
    functions = []
    for found in pkgutil.walk_packages(stoker.__path__, "stoker."):
        if found.name.endswith("__main__"):
            continue
        try:
            members = vars(importlib.import_module(found.name)).values()
        except ImportError:  # It needs an extra, such as CuPy.
            continue
        functions += [each._function for each in members if isinstance(each, Kernel)]
        functions += [x.py_func for x in members if isinstance(x, numba.core.dispatcher.Dispatcher)]
    assert len(functions) > 40
    assert [function for function in functions if fingerprint(function) is None] == []


def test_a_second_process_compiles_nothing():
    code = """
        import imagecodecs, numpy as np, stoker
        from numba.core import event
        from stoker import transforms as T

        jpegs = np.array([bytes(imagecodecs.jpeg8_encode(np.ones((9, 9, 3), "u1")))] * 8, object)
        source = stoker.Arrays({"x": np.ones((8, 3, 9, 9), "u1"), "y": jpegs})
        steps = [T.Resize(6), T.RandomHorizontalFlip(), T.RandomErasing()]
        with event.install_recorder("numba:run_pass") as passes:
            list(stoker.Loader(source, 4, transform={"x": steps, "y": [T.Decode(), *steps]}))
        print(len(passes.buffer))
    """
    run_python(code)
    assert run_python(code) == "0\n"
