"""Equal keys must mean equal descriptions."""

import functools
import threading
from dataclasses import dataclass

import numpy as np
import pytest

from stoker.io.file_list import FileList
from stoker.io.sharing.keys import Keys, UncertainError


@dataclass
class Setting:
    value: object

    @functools.cached_property
    def remembered(self):
        return threading.Lock()


def distinct():
    zeros = np.zeros(4, "<i4")
    return [
        *(None, 1, 1.0, True, "1", b"1", (1,), ((1,),), (1, 2), ("1,2",), ((1,), 2), (1, (2,))),
        *(range(3), slice(3), {1}, {1: 2}, {2: 1}, {(1, 2)}, np.dtype("<i4"), np.dtype(">i4")),
        *(zeros, zeros.view("<f4"), zeros.reshape(2, 2), zeros + 1, np.array([0] * 4, object)),
        *(np.eye(2)[::-1], np.eye(2), np.arange(4).reshape(2, 2), np.arange(4).reshape(2, 2).T),
        *(min, max, functools.partial(min, 1), functools.partial(min, 2), "a".join, "b".join),
        *(Setting(1), Setting(2), Setting("x" * 999), Setting("x" * 998 + "y"), Setting),
    ]


def test_only_equal_descriptions_have_one_key():
    keys = [Keys().of(x) for x in distinct()]
    assert len(set(keys)) == len(keys)
    assert keys == [*map(Keys().of, distinct())]


def test_what_differs_from_rank_to_rank_by_chance_does_not_count():
    used, frozen = Setting(1), np.frombuffer(bytes(8), np.int64)
    assert used.remembered
    first = used, {1: 2, 3: 4}, frozen, np.int64(7), [1]
    assert Keys().of(first) == Keys().of((Setting(1), {3: 4, 1: 2}, frozen.copy(), 7, (1,)))


def test_what_cannot_be_compared_has_no_key(tmp_path):
    endless = Setting(None)
    endless.value = endless
    for value in (lambda: tmp_path, threading.Lock(), FileList(tmp_path, ["a"]), endless):
        with pytest.raises(UncertainError):
            Keys().of(Setting(value))
