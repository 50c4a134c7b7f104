import weakref

import numpy as np
import pytest

from stoker.native.compile import Kernel
from stoker.native.memory import Int64s, call, member_address, nth_record, pointer, record
from stoker.native.records import Record, address, entry_addresses, struct

NODE = struct("count", "values", "next", "kernel")


@Kernel
def double(value: int) -> int:
    return 2 * value


@Kernel
def walk(at: int) -> int:
    total = 0
    while at:
        node = record(at, NODE)
        for i in range(node.count):
            total += call(node.kernel, (pointer(node.values, np.int64)[i],))
        at = node.next
    return total


@Kernel
def look_up(table: int, index: int, found: Int64s) -> None:
    node = nth_record(table, NODE, index)
    found[0], found[1] = node.count, member_address(node, "next")


def test_the_address_is_the_one_that_numpy_tells(tmp_path):
    values = np.arange(24).reshape(4, 6)
    mapped = np.memmap(tmp_path / "file", np.uint8, "w+", shape=9)
    unwritable, scalar = np.frombuffer(b"abcd", np.uint8), np.array((1, 2, 3, 4), NODE)
    for array in values, values[2:, 1:], values[::-1], values[:0], mapped[3:], unwritable, scalar:
        assert address(array) == array.ctypes.data
    with pytest.raises(TypeError, match="not bytes"):
        address(b"abcd")


def test_a_kernel_reads_by_name_what_was_filled_by_name():
    last = Record(NODE, kernel=double, values=np.arange(4), count=np.int32(4))
    first = Record(NODE, next=last, count=2, values=np.array([10, 20]), kernel=double)
    assert walk(first) == 2 * (30 + 6)
    assert walk(Record(NODE)) == 0


def test_a_table_is_indexed_alike_by_python_and_by_kernels():
    table, found = Record(NODE, 3), np.zeros(2, np.int64)
    table["count"][:] = [5, 6, 7]
    table.set(1, count=9)
    for index, count in enumerate([5, 9, 7]):
        look_up(table, index, found)
        assert found.tolist() == [count, table["next"][index:].ctypes.data]
    assert len(table) == 3


def test_members_can_point_at_chosen_entries():
    rows, table, picks = np.arange(12).reshape(4, 3), Record(NODE, 2), np.array([3, 1])
    table.point("values", rows, picks)
    assert table["values"].tolist() == [rows[3].ctypes.data, rows[1].ctypes.data]
    assert entry_addresses(table, np.array([1])) == table.array[1:].ctypes.data


def test_a_record_keeps_alive_just_what_it_points_at():
    table, arrays = Record(NODE, 2), [np.zeros(2, np.int64) for _ in range(4)]
    table.set(0, values=arrays[0])
    table.set(1, values=arrays[1])
    table.point("next", arrays[2], np.arange(2))
    table.keep(arrays[3])
    references = [weakref.ref(array) for array in arrays]
    del arrays
    table.set(0, values=0)
    assert [reference() is None for reference in references] == [True, False, False, False]
    del table
    assert all(reference() is None for reference in references)


def test_a_strided_array_or_an_unknown_member_is_refused():
    with pytest.raises(TypeError, match="'values' cannot point at a strided array"):
        Record(NODE, values=np.arange(4)[::2])
    with pytest.raises(KeyError, match="size"):
        Record(NODE, size=1)
