"""Calls of kernels, at once and through programs."""

import gc
import weakref
from struct import error as StructError

import numpy as np
import pytest

from stoker.native.compile import Kernel
from stoker.native.memory import Address, Float32s, Int64s, pointer
from stoker.native.program import Meter, Program, ProgramArgument
from stoker.native.records import Record, struct

PAIR = struct("first", "second")


@Kernel
def add_up(out: Int64s, values: Float32s, raw: Address, count: int) -> int:
    for i in range(count):
        out[0] += int(values[i]) + pointer(raw, np.uint8)[i]
    return count


@Kernel
def store(out: Int64s, value: int) -> None:
    out[0] = value


@Kernel
def ten(out: Int64s, a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int) -> int:
    for place, value in enumerate((a, b, c, d, e, f, g, h, i)):
        out[place] = value
    return 0


@Kernel
def eleven(
    a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int, j: int, k: int
) -> int:
    return k


def through_a_program(kernel, *arguments):
    program = Program()
    program.add(Meter.READ, kernel, *arguments)
    program.run()


@pytest.fixture(params=[Kernel.__call__, Kernel.without_gil, through_a_program])
def run(request):
    return request.param


def good_arguments():
    values, raw = np.float32([1, 2, 3]), np.uint8([10, 20, 30])
    return {"out": np.zeros(1, np.int64), "values": values, "raw": raw, "count": 3}


def test_arrays_addresses_and_numpy_integers_are_taken(run):
    out, values, raw, _ = good_arguments().values()
    run(add_up, out, values, raw.view("S3"), np.int32(3))
    run(add_up, out.ctypes.data, values.ctypes.data, np.uint64(raw.ctypes.data), ProgramArgument(2))
    assert out[0] == 66 + 33


def test_a_record_is_an_address_and_an_array_of_int64(run):
    pair, other = Record(PAIR), Record(PAIR, first=7)
    run(store, pair, other)
    assert pair["first"] == other.address
    run(add_up, other, np.float32([1]), other, 1)
    assert other["first"] == 7 + 1 + 7


@pytest.mark.parametrize(
    ("name", "value", "given"),
    [
        ("out", np.zeros(2, np.int32), "an array of int32"),
        ("out", np.zeros(2, np.uint64), "an array of uint64"),
        ("out", np.zeros(2, ">i8"), "an array of >i8"),
        ("out", np.zeros(4, np.int64)[::2], "a strided array of int64"),
        ("out", [0], "list"),
        ("values", Record(PAIR), "Record"),
        ("raw", np.zeros((3, 3), np.uint8).T, "a strided array of uint8"),
        ("raw", b"abc", "bytes"),
        ("raw", None, "NoneType"),
        ("count", np.int64([3]), "an array of int64"),
        ("count", 3.0, "float"),
    ],
)
def test_a_wrong_argument_is_named(run, name, value, given):
    arguments = good_arguments() | {name: value}
    with pytest.raises(TypeError, match=f"'{name}' of the kernel .*add_up takes .*, not {given}$"):
        run(add_up, *arguments.values())


@pytest.mark.parametrize("count", [0, 1, 3, 11])
def test_a_wrong_number_of_arguments_is_refused(run, count):
    with pytest.raises(TypeError, match=rf"store takes 2 arguments \(out, value\), not {count}"):
        run(store, *[0] * count)


def test_a_parameter_needs_an_annotation():
    def vague(a: int, b) -> None:
        pass

    with pytest.raises(TypeError, match="vague needs an annotation"):
        Kernel(vague)


def test_a_step_holds_ten_arguments_and_a_refused_one_leaves_no_trace():
    program, out = Program(), np.zeros(9, np.int64)
    with pytest.raises(TypeError, match=r"eleven has 11 parameters.*at most 10"):
        program.add(Meter.READ, eleven, *range(11))
    with pytest.raises(StructError):
        program.add(Meter.READ, store, out, 2**64)
    program.add(Meter.READ, ten, out, *range(1, 10))
    program.run()
    assert out.tolist() == list(range(1, 10))
    assert eleven(*range(11)) == 10


def test_a_program_runs_once_unless_it_repeats():
    for repeats, expected in [(False, 66), (True, 132)]:
        program, arguments = Program(repeats), good_arguments()
        program.add(Meter.DECODE, add_up, *arguments.values())
        program.run()
        program.run()
        assert arguments["out"] == expected
        assert program.meters[Meter.DECODE] > 0 == program.meters[Meter.READ]


def test_a_variable_changes_wherever_it_was_given():
    program, out, value = Program(repeats=True), np.zeros(3, np.int64), ProgramArgument(5)
    for place, given in enumerate([value, 5, value]):
        program.add(Meter.READ, store, out[place:], given)
    program.run()
    assert out.tolist() == [5, 5, 5]
    program.assign(value, 8)
    program.run()
    assert out.tolist() == [8, 5, 8]


def test_a_program_keeps_its_arguments_and_what_it_holds_alive():
    program, memory = Program(), [np.zeros(1, np.int64), Record(PAIR), np.zeros(1)]
    program.add(Meter.READ, store, *memory[:2])
    program.hold(memory[2])
    references = [weakref.ref(each) for each in memory]
    del memory
    gc.collect()
    assert all(reference() is not None for reference in references)
    del program
    assert all(reference() is None for reference in references)
