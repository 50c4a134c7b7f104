"""Users' own stages: functions, Numba, kernel source, and the whole life cycle."""

import numba
import numpy as np
import pytest

import stoker
from stoker import streams
from stoker.streams.stages import device as device_stages
from stoker.streams.stages.chain import StageChain
from tests.streams.support import all_windows, expected_window, on_host, pushed, walk

SPREAD = """
FUNCTION real process(GLOBAL const real *values, int field, int column) {
    return values[column] - values[COLUMNS + column - 1];
}
"""

RELATIVE = """
FUNCTION real loc(GLOBAL const real *values, int field) {
    return values[field * COLUMNS + COLUMNS - 1];
}
FUNCTION real scale(GLOBAL const real *values, int field) { return 2; }
FUNCTION real process(GLOBAL const real *values, int field, int column) {
    return (values[field * COLUMNS + column] - loc(values, field)) / 2;
}
"""


def spread(values):
    return values[:1, 1:] - values[1:2, :-1]


def relative(values):
    return (values - values[:, -1:]) / 2, values[:, -1], np.full(len(values), 2)


class Diary(streams.Stage):
    history = 1

    def __init__(self):
        self.calls = []

    def setup(self, fields):
        self.calls.append(("setup", fields))
        self.seen = []
        return ["total"]

    def add(self, values, times):
        self.calls.append(("add", times.tolist()))
        self.seen += values[0].tolist()

    def process(self, values, times):
        self.calls.append(("process", times.tolist()))
        assert self.seen[-len(times) :] == values[0].tolist()
        return values[:, 1:] + values[:, :-1]

    def clear(self):
        self.calls.append(("clear",))
        self.seen = []

    def close(self):
        self.calls.append(("close",))


@pytest.mark.parametrize("kind", ["numpy", "numba", "kernel"])
def test_a_stage_between_built_in_ones(any_device, kind):
    times, values = walk(40, 2)
    function = numba.njit(spread) if kind == "numba" else spread
    kernel = SPREAD if kind == "kernel" else None
    own = streams.Custom(function, kernel=kernel, history=1, outputs="spread")
    stages = [streams.Diff(), own, streams.ZScore(), streams.Calendar("hour", cyclic=False)]
    with streams.Preprocessor(pushed(times, values), 20, stages, device=any_device) as p:
        assert p.fields == ("spread", "hour")
        result = on_host(list(p)[-1].values)
    spreads = spread(np.diff(values.T)).T
    np.testing.assert_allclose(result[:1], expected_window(spreads, 38, 20, ["zscore"]), rtol=1e-6)
    assert result[1].tolist() == [hour % 24 for hour in range(20, 40)]


@pytest.mark.parametrize("kernel", [None, RELATIVE])
def test_a_stage_that_rescales(any_device, kernel):
    times, values = walk(12, 2)
    stages = [streams.ZScore(), streams.Custom(relative, kernel=kernel, rescales=True)]
    (window,) = all_windows(pushed(times, values), 12, stages, device=any_device)
    np.testing.assert_allclose(on_host(window.loc), values[-1], rtol=1e-6)
    np.testing.assert_allclose(on_host(window.scale), 2 * values.std(0), rtol=1e-6)
    assert not on_host(window.values)[:, -1].any()


def test_a_kernel_alone_runs_on_a_device_and_is_refused_on_the_host(compute_device, tmp_path):
    (tmp_path / "spread.cl").write_text(SPREAD)
    stages = [streams.Custom(kernel=tmp_path / "spread.cl", history=1, outputs="spread")]
    times, values = walk(21, 2)
    (window,) = all_windows(pushed(times, values), 20, stages, device=compute_device)
    np.testing.assert_allclose(window.values.get(), spread(values.T), rtol=1e-6)
    with pytest.raises(stoker.ConfigError, match='device="opencl"'):
        streams.Preprocessor(pushed(times, values), 20, stages)


def test_a_kernel_that_does_not_compile_shows_the_log(compute_device):
    stages = [streams.Custom(kernel=SPREAD.replace("COLUMNS", "COLUMMS"))]
    with pytest.raises(stoker.DeviceError, match="COLUMMS"):
        streams.Preprocessor(pushed([1]), 4, stages, device=compute_device)


def test_a_users_kernel_compiles_as_cuda(compile_as_cuda):
    (step,) = StageChain([streams.Custom(kernel=RELATIVE, rescales=True)], ("a",), 8).steps
    defines = {"real": "double", **device_stages.custom_defines(step)}
    assert "run_stage" in str(compile_as_cuda((RELATIVE, device_stages.CUSTOM_SOURCE), defines))


def test_the_life_cycle(any_device):
    diary = Diary()
    with streams.Preprocessor(pushed(range(20)), 2, [diary], block=2, device=any_device) as p:
        p.step()
        assert on_host(p.step().values).tolist() == [[5, 7]]
        p.reset()
    p.close()
    assert diary.calls == [
        ("setup", ("f0",)),
        ("clear",),
        ("add", [0, 1, 2]),
        ("process", [0, 1, 2]),
        ("add", [3, 4]),
        ("process", [2, 3, 4]),
        ("clear",),
        ("close",),
    ]


def test_after_a_rescaling_every_column_is_new():
    diary = Diary()
    all_windows(pushed(range(4), [1, 5, 2, 9]), 2, [streams.ZScore(), diary])
    assert [call[1] for call in diary.calls if call[0] == "add"] == [[0, 1, 2], [1, 2, 3]]


def test_one_stage_in_two_preprocessors_shares_no_state():
    stages = [Diary()]
    low = streams.Preprocessor(pushed(range(9)), 3, stages)
    high = streams.Preprocessor(pushed(range(100, 109)), 3, stages)
    with low, high:
        differences = [(b.values - a.values).tolist() for a, b in zip(low, high, strict=True)]
    assert differences == [[[200] * 3]] * 6
    assert not hasattr(stages[0], "seen")


def test_a_function_that_writes_to_its_input_harms_no_later_window():
    def double_in_place(values):
        values *= 2
        return values

    assert all_windows(pushed(range(5)), 3, [double_in_place])[-1].values.tolist() == [[4, 6, 8]]


def test_stages_are_closed_when_a_later_one_is_refused():
    diary = Diary()
    with pytest.raises(stoker.ConfigError):
        streams.Preprocessor(pushed([1]), 4, [diary, streams.Diff(fields="f0")])
    assert diary.calls[-1] == ("close",)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (streams.Custom(np.negative, history=1), r"values of shape \(1, 4\), not \(1, 3\)"),
        (streams.Custom(np.negative, rescales=True), r"must return \(values, loc, scale\)"),
        (streams.Custom(lambda values: values["a"]), r"Custom\(<lambda>\) failed: IndexError"),
    ],
)
def test_a_faulty_function_is_named(stage, message):
    with pytest.raises(stoker.DataError, match=message):
        all_windows(pushed(range(9)), 3, [stage])
