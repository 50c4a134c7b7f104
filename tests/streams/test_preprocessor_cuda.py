"""Windows in CUDA memory. It needs a GPU, or the simulator."""

import pytest

from stoker import streams
from tests.devices.stand_ins import stand_in
from tests.devices.support import queued_copy
from tests.streams.support import pushed

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("compute_device", ["cuda"], indirect=True)]


@pytest.mark.parametrize("reader", ["cupy", "torch"])
def test_either_librarys_stream_sees_each_window_of_a_feed(compute_device, monkeypatch, reader):
    torch = stand_in("torch", monkeypatch)
    torch.cuda.init()
    clone = torch.clone if reader == "torch" else queued_copy
    with streams.Preprocessor(pushed(range(12)), 3, device=compute_device) as preprocessor:
        copies = [clone(window.values) for window in preprocessor]
    stream = torch.stream if reader == "torch" else None
    assert [x.get(stream).tolist() for x in copies] == [[[n, n + 1, n + 2]] for n in range(10)]
