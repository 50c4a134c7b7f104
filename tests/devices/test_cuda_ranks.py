"""A process that works on another GPU than the first. It needs two GPUs, or the simulator."""

import pytest

import stoker
from stoker import volume
from stoker.errors import StokerWarning
from tests.devices.stand_ins import stand_in
from tests.devices.support import run_python
from tests.loader.device.on_device import AUGMENT, assert_same, fetch, pictures
from tests.volume.support import still_life_scene

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("compute_device", ["cuda"], indirect=True)]


@pytest.fixture(autouse=True)
def cupy(compute_device, monkeypatch):
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    return cupy


@pytest.fixture(params=["PyTorch's current device", "CuPy's current device", "the local rank"])
def sign(request, cupy, monkeypatch):
    """Each way in which a process can say that it works on GPU 1."""
    if request.param.startswith("PyTorch"):
        torch = stand_in("torch", monkeypatch)
        torch.is_initialized, torch.device_index = True, 1
    if request.param == "the local rank":
        monkeypatch.setenv("LOCAL_RANK", "1")
    with cupy.cuda.Device(int(request.param.startswith("CuPy"))):
        yield request.param


def test_a_plain_cuda_warns_and_stays_the_first_gpu(sign):
    with pytest.warns(StokerWarning, match=f'but {sign} is 1; pass "cuda:1"') as caught:
        assert stoker.device("cuda").name == "cuda:0"
    assert [warning.filename for warning in caught] == [__file__]


def test_an_index_is_taken_at_its_word(sign, recwarn):
    assert [stoker.device(name).name for name in ("cuda:0", "cuda:1")] == ["cuda:0", "cuda:1"]
    assert not recwarn


@pytest.mark.parametrize("rank", [None, "0", "", "first"])
def test_the_first_rank_gets_no_warning(rank, monkeypatch, recwarn):
    if rank is not None:
        monkeypatch.setenv("LOCAL_RANK", rank)
    stoker.device("cuda")
    assert not recwarn


def test_a_rank_that_sees_only_its_own_gpu_gets_no_warning(cupy, monkeypatch, recwarn):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setenv("LOCAL_RANK", "3")
    stoker.device("cuda")
    assert not recwarn


USERS = {
    "loader": lambda: stoker.Loader(pictures(), 16, device="cuda"),
    "volume": lambda: volume.Tracer(still_life_scene((1, 1, 1)), "cuda"),
}


@pytest.mark.parametrize("user", USERS)
def test_what_takes_a_device_warns_once(user, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.warns(StokerWarning, match="local rank") as caught, USERS[user]():
        assert len(caught) == 1


@pytest.mark.parametrize("device_memory", [None, "1MB"])
def test_batches_reach_a_gpu_that_is_not_the_current_one(cupy, device_memory):
    options = {"shuffle": True, "transform": {"image": AUGMENT}}
    loader = stoker.Loader(pictures(), 16, device="cuda:1", device_memory=device_memory, **options)
    batches = list(loader)
    assert {batch["image"].device.id for batch in batches} == {1}
    assert cupy.cuda.runtime.getDevice() == 0
    assert_same(fetch(batches), fetch(stoker.Loader(pictures(), 16, **options)))


def test_a_rank_leaves_the_first_gpu_without_a_context():
    """A context takes some hundreds of MB, and eight ranks would each make one there."""
    printed = run_python("""
import cupy, stoker
from cuda.bindings import driver
from stoker import volume
from tests.loader.device.on_device import fetch, pictures
from tests.volume.support import still_life_scene, still_life_views

def report():
    print(*(driver.cuDevicePrimaryCtxGetState(index)[2] for index in range(2)))

cupy.cuda.Device(1).use()
with stoker.Loader(pictures(), 16, device="cuda:1") as loader:
    fetch(loader)
report()
with volume.Tracer(still_life_scene((2, 1, 1)), "cuda:1") as tracer:
    tracer.render(still_life_views(1)[0].camera)
report()
""")
    assert printed.splitlines() == ["0 1"] * 2
