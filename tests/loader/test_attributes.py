import inspect
import pickle

import pytest

import stoker
from tests.loader.support import counting, order_of


def test_a_loader_tells_its_source_and_batch_size():
    source = counting(10)
    loader = stoker.Loader(source, 4)
    assert (loader.source, loader.batch_size) == (source, 4)
    assert pickle.loads(pickle.dumps(loader)).batch_size == 4


@pytest.mark.parametrize("name", inspect.signature(stoker.Loader).parameters)
def test_assigning_to_an_argument_warns_and_changes_nothing(name):
    loader = stoker.Loader(counting(6), 4)
    with pytest.warns(
        stoker.StokerWarning, match=rf"{name} changes nothing.*replace\({name}="
    ) as seen:
        setattr(loader, name, 1)
    assert seen[0].filename == __file__
    assert getattr(loader, name) == 1
    assert order_of(loader) == [[0, 1, 2, 3], [4, 5]]


def test_a_subclass_may_keep_attributes_of_its_own():
    class Named(stoker.Loader):
        def __init__(self, seed):
            self.seed = seed
            super().__init__(counting(6), 4, seed=seed)
            self.title = "train"

    assert (Named(3).seed, Named(3).title) == (3, "train")


def test_keywords_of_dataloader_are_refused_with_what_to_write():
    with pytest.raises(TypeError, match=r'num_workers: .*threads=\n  drop_last: last="drop"'):
        stoker.Loader(counting(6), 4, shuffle=True, num_workers=4, drop_last=True)
    for name in "pin_memory", "collate_fn", "sampler", "prefetch_factor", "persistent_workers":
        with pytest.raises(TypeError, match=f"of DataLoader:\n  {name}: "):
            stoker.Loader(counting(6), 4, **{name: None})
    with pytest.raises(TypeError, match="unexpected keyword argument 'shufle'"):
        stoker.Loader(counting(6), 4, shufle=True)
