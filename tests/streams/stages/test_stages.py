"""Each built-in stage, on each device, against pandas."""

import numpy as np
import pandas as pd
import pytest

import stoker
from stoker import streams
from stoker.streams.stages import device as device_stages
from stoker.streams.stages import operations
from tests.streams.support import (
    HOUR,
    STAGES,
    all_windows,
    expected_window,
    ns,
    on_host,
    pushed,
    walk,
)

CHAINS = [[name] for name in STAGES] + [
    [],
    ["logreturn", "std", "zscore"],
    ["zscore", "diff"],
    ["diff", "minmax", "max", "zscore"],
]


@pytest.mark.parametrize("names", CHAINS, ids="-".join)
def test_stages_equal_pandas_with_missing_values(any_device, names):
    times, values = walk(130, 3)
    values[[40, 75], [0, 2]] = np.nan
    stages = [STAGES[name][0] for name in names]
    windows = all_windows(pushed(times, values), 37, stages, block=13, device=any_device)
    assert len(windows) >= 7
    for window in windows:
        end = np.searchsorted(times, window.time) + 1
        assert window.values.dtype == np.float32
        expected = expected_window(values, end, 37, names)
        np.testing.assert_allclose(on_host(window.values), expected, rtol=1e-6, atol=1e-7)


def test_a_window_longer_than_a_tile():
    times, values = walk(700, 2)
    names = ["std", "zscore", "mean"]
    window = all_windows(pushed(times, values), 600, [STAGES[n][0] for n in names], block=600)[-1]
    expected = expected_window(values, 700, 600, names)
    np.testing.assert_allclose(window.values, expected, rtol=1e-6, atol=1e-7)


def test_z_score_of_five_to_fourteen(any_device):
    window = all_windows(pushed(range(15)), 10, [streams.ZScore()], device=any_device)[-1]
    assert on_host(window.loc) == pytest.approx([9.5])
    assert on_host(window.scale) == pytest.approx([2.872281])
    assert on_host(window.values)[0, [0, -1]] == pytest.approx([-1.566699, 1.566699])


@pytest.mark.parametrize("name", ["zscore", "minmax", "diff", "logreturn", "std"])
def test_a_constant_field_gives_zero(any_device, name):
    values = np.tile([0.1, 0.0, -1e15 / 3], (60, 1))
    window = all_windows(pushed(range(60), values), 50, [STAGES[name][0]], device=any_device)[-1]
    assert not on_host(window.values).any()
    if window.scale is not None:
        assert on_host(window.scale).tolist() == [1, 1, 1]


def test_huge_values_leave_no_trace_once_they_have_passed(any_device):
    values = [1200, 1.3e17, 1.5e17, 1995, 1990]
    rolling = all_windows(pushed(range(5), values), 1, [streams.RollingStd(2)], device=any_device)
    whole = all_windows(pushed(range(5), values), 2, [streams.ZScore()], device=any_device)
    assert on_host(rolling[-1].values).item() == on_host(whole[-1].scale).item() == 2.5


def test_small_changes_of_a_large_value_survive(any_device):
    noise = np.random.default_rng(0).normal(size=64)
    (window,) = all_windows(
        pushed(range(64), 1e9 + noise), 64, [streams.ZScore()], device=any_device
    )
    expected = (noise - noise.mean()) / noise.std()
    np.testing.assert_allclose(on_host(window.values)[0], expected, atol=1e-6)


@pytest.mark.parametrize("stage", [streams.RollingMean(10), streams.EMA(3, history=9)])
def test_a_missing_value_affects_only_the_windows_that_contain_it(stage):
    times, values = walk(2000, 1)
    values[100] = np.nan
    windows = all_windows(pushed(times, values), 1, [stage])
    assert [w.time for w in windows if np.isnan(w.values).any()] == times[100:110].tolist()


@pytest.mark.parametrize("stage", [streams.ZScore(), streams.MinMax()])
def test_a_field_with_no_value_has_no_loc_or_scale(any_device, stage):
    (window,) = all_windows(pushed(range(20), [np.nan] * 20), 20, [stage], device=any_device)
    assert all(np.isnan(on_host(part)).all() for part in (window.values, window.loc, window.scale))


def test_log_return_is_missing_across_zero(any_device):
    feed = pushed(range(6), [1, 0, 2, -2, -4, -4])
    (window,) = all_windows(feed, 5, [streams.LogReturn()], device=any_device)
    np.testing.assert_allclose(on_host(window.values)[0], [*[np.nan] * 3, np.log(2), 0], rtol=1e-6)


def test_the_default_ema_is_close_to_an_endless_one():
    times, values = walk(400, 1)
    window = all_windows(pushed(times, values), 50, [streams.EMA(12)])[-1]
    endless = pd.Series(values[:, 0]).ewm(span=12).mean()[-50:]
    np.testing.assert_allclose(window.values[0], endless, rtol=1e-4)


def test_stages_choose_append_and_name_their_fields(any_device):
    times, values = walk(30, 2)
    stages = [
        streams.RollingMean(3, fields="b", append=True),
        streams.Diff(fields=["a"]),
        streams.ZScore(fields="mean3(b)"),
    ]
    with streams.Preprocessor(
        pushed(times, values, ["a", "b"]), 27, stages, device=any_device
    ) as p:
        assert (p.fields, p.history) == (("diff(a)", "b", "mean3(b)"), 3)
        window = p.step()
    mean = pd.Series(values[:, 1]).rolling(3).mean()[3:]
    expected = [np.diff(values[2:, 0]), values[3:, 1], (mean - mean.mean()) / mean.std(ddof=0)]
    np.testing.assert_allclose(on_host(window.values), expected, rtol=1e-6)
    np.testing.assert_allclose(on_host(window.loc), [0, 0, mean.mean()], rtol=1e-6)


def test_loc_and_scale_undo_several_rescalings(any_device):
    times, values = walk(40, 2)
    stages = [streams.ZScore(), streams.Calendar("hour"), streams.RollingMax(1), streams.MinMax()]
    (window,) = all_windows(pushed(times, values), 40, stages, device=any_device)
    undone = on_host(window.values) * on_host(window.scale)[:, None] + on_host(window.loc)[:, None]
    np.testing.assert_allclose(undone[:2], values.T, rtol=1e-6)
    np.testing.assert_allclose(undone[2], np.sin(np.arange(40) * np.pi / 12), atol=1e-6)


def test_calendar_follows_the_zone_through_a_clock_change(any_device):
    times = ns("2024-03-10 05:00") + HOUR * np.arange(4)
    features = ["hour", "weekday", "day", "yearday", "month", "minute", "second"]
    stages = [streams.Diff(), streams.Calendar(features, tz="America/New_York", cyclic=False)]
    with streams.Preprocessor(pushed(times), 3, stages, device=any_device) as preprocessor:
        assert preprocessor.fields == ("diff(f0)", *features)
        values = on_host(preprocessor.step().values)
    assert values[1].tolist() == [1, 3, 4]
    assert values[2:, 0].tolist() == [6, 10, 70, 3, 0, 0]


def test_a_device_without_float64_warns_and_still_works(opencl_device, monkeypatch):
    times, values = walk(40, 2)
    monkeypatch.setattr(opencl_device, "has_double", False)
    stages = [streams.RollingMean(5), streams.ZScore()]
    with pytest.warns(stoker.StokerWarning, match="no float64"):
        (window,) = all_windows(pushed(times, values), 36, stages, device=opencl_device)
    expected = expected_window(values, 40, 36, ["mean", "zscore"])
    np.testing.assert_allclose(window.values.get(), expected, atol=1e-4)


def test_the_kernels_compile_as_cuda(compile_as_cuda):
    ptx = compile_as_cuda(device_stages.BUILTIN_SOURCE, {"real": "double", **operations.DEFINES})
    assert "rescale" in str(ptx)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [streams.ZScore], r"list such as \[ZScore\(\)\]"),
        (lambda: ["zscore"], "must be a list"),
        (lambda: [streams.Diff(fields="price")], "no field 'price', only f0"),
        (lambda: [streams.Diff(append=True)] * 2, r"'diff\(f0\)' appears more than once"),
        (lambda: [streams.RollingMean(0)], "size must be"),
        (lambda: [streams.RollingMean(10**12)], "may look back"),
        (lambda: [streams.Calendar("week")], "one of 'second'"),
        (lambda: [streams.Calendar(tz="Mars/Olympus")], "tz must be"),
    ],
)
def test_bad_stages_are_refused(make, message):
    with pytest.raises(stoker.ConfigError, match=message):
        streams.Preprocessor(pushed([1]), 4, make())
