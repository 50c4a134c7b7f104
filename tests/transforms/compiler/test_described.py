import copy
import pickle

import numpy as np
import pytest

from stoker import transforms as T


@pytest.mark.parametrize(
    "call",
    [
        "ChannelsFirst()",
        "RandomCrop(32, padding=4, padding_mode='reflect')",
        "RandomResizedCrop((3, 4), interpolation={'mask': 'nearest'})",
        "RandomApply([ColorJitter(0.4, hue=0.1), GaussianBlur(3)], p=0.8)",
        "Map(negative)",
        "MapBatch(dict)",
    ],
)
def test_a_repr_is_the_call(call):
    transform = eval(call, vars(T) | {"negative": np.negative})
    copies = copy.deepcopy(transform), pickle.loads(pickle.dumps(transform))
    assert {repr(x) for x in (transform, *copies)} == {call}


def test_a_subclass_shows_its_own_arguments():
    class Square(T.CenterCrop):
        def __init__(self, side):
            super().__init__((side, side))

    assert repr(Square(side=3)) == "Square(side=3)"


def test_large_arguments_are_cut_short():
    text = repr(T.Normalize(np.zeros((30, 30)), np.ones((30, 30)).tolist()[0]))
    assert len(text) < 250 and "\n" not in text
