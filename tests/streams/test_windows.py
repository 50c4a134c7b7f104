"""Training windows: that they equal the live ones, never look ahead, and split cleanly."""

import gc
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker import streams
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

NEGATE = """
FUNCTION real process(GLOBAL const real *values, int field, int column) {
    return -values[field * COLUMNS + column];
}
"""


def centred_sums(values):
    sums = values[:, 1:] + values[:, :-1]
    return sums - sums.mean(1, keepdims=True), sums.mean(1), np.ones(len(sums))


KINDS = {name: stage for name, (stage, _) in STAGES.items()} | {
    "calendar": streams.Calendar(tz="Europe/Rome"),
    "custom": streams.Custom(centred_sums, history=1, rescales=True),
    "fill": streams.Fill(limit=2),
    "append": streams.RollingMean(3, append=True),
}
chains = st.lists(st.sampled_from(list(KINDS)), max_size=4, unique=True)
seeds = st.integers(0, 1000)


def everything(source, batch_size=16, **options):
    with stoker.Loader(source, batch_size, **options) as loader:
        batches = list(loader)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def rough_series(seed, fields):
    """With missing values, a constant stretch, a tie and a gap."""
    times, values = walk(130, fields, seed)
    values[np.random.default_rng(seed).random(values.shape) < 0.01] = np.nan
    values[20:45, 0] = 7.1
    times[30] = times[29]
    times[65:] += 5 * HOUR
    return times, values


def counting(rows, **options):
    """Row n has the time n and the value n."""
    return streams.Windows(pushed(np.arange(rows)), **options)


def assert_equals_live(names, depth, block, seed, device, compare):
    times, values = rough_series(seed, fields=1 + seed % 3)
    stages = [KINDS[name] for name in names]
    source = streams.Windows(pushed(times, values), depth, stages=stages, max_gap="3h", nan="keep")
    samples = everything(source)
    options = {"block": min(block, depth), "device": device, "max_gap": "3h"}
    live = all_windows(pushed(times, values), depth, stages, **options)
    if block == 1:
        assert [window.time for window in live] == samples["time"].tolist()
    untied = [window for window in live if window.time != times[30]]
    assert len(untied) >= 2
    for window in untied:
        index = samples["time"].tolist().index(window.time)
        compare(on_host(window.values), samples["past"][index])
        assert (window.loc is not None) == ("loc" in samples)
        if window.loc is not None:
            compare(on_host(window.loc), samples["loc"][index])
            compare(on_host(window.scale), samples["scale"][index])


def same_bits(first, second):
    first, second = (np.where(np.isnan(x), np.nan, x).view(np.uint32) for x in (first, second))
    np.testing.assert_array_equal(first, second, strict=True)


@settings(max_examples=100)
@given(names=chains, depth=st.integers(1, 40), block=st.sampled_from([1, 1, 7]), seed=seeds)
def test_past_equals_the_preprocessor_bit_for_bit(names, depth, block, seed):
    assert_equals_live(names, depth, block, seed, "cpu", same_bits)


@settings(max_examples=15)
@given(names=chains, depth=st.integers(1, 40), seed=seeds)
def test_past_equals_a_devices_preprocessor_to_rounding(compute_device, names, depth, seed):
    def close(first, second):
        np.testing.assert_allclose(first, second, rtol=1e-5, atol=1e-6)

    assert_equals_live(names, depth, 7, seed, compute_device, close)


@given(names=chains, depth=st.integers(1, 20), cut=st.integers(45, 70), seed=seeds)
def test_changing_the_future_never_changes_the_past(names, depth, cut, seed):
    times, values = walk(80, 2, seed)
    changed = values.copy()
    changed[cut:] = [1e12, np.nan]
    stages = [KINDS[name] for name in names]
    before, after = (
        everything(streams.Windows(pushed(times, x), depth, 6, stages, nan="keep"))
        for x in (values, changed)
    )
    earlier = before["time"] < times[cut]
    for name in before.keys() - {"future"}:
        np.testing.assert_array_equal(before[name][earlier], after[name][earlier])
    assert (before["future"][earlier][-1] != after["future"][earlier][-1]).all()


def test_fields_against_pandas_through_a_shuffling_loader():
    times, values = walk(300, 3)
    names = ["logreturn", "zscore"]
    source = streams.Windows(pushed(times, values), 20, 19, [KINDS[n] for n in names], stride=3)
    assert source.past_fields == ("logreturn(f0)", "logreturn(f1)", "logreturn(f2)")
    assert {name: str(field) for name, field in source.fields.items()} == {
        "past": "float32 (3, 20)",
        "future": "float32 (3, 19)",
        "time": "int64 ()",
        "loc": "float32 (3,)",
        "scale": "float32 (3,)",
    }
    samples = everything(source, shuffle=True, threads=2)
    ends = times.searchsorted(samples["time"]) + 1
    assert sorted(ends) == list(range(21, 282, 3)) != ends.tolist()
    for end, past, future in zip(ends, samples["past"], samples["future"], strict=True):
        np.testing.assert_allclose(past, expected_window(values, end, 20, names), atol=1e-6)
        np.testing.assert_array_equal(future, values[end : end + 19].T.astype(np.float32))


def test_it_composes_like_any_source():
    source = counting(20, depth=3, horizon=2)
    assert list(source.fields) == ["past", "future", "time"]
    assert source[-1]["future"].tolist() == [[18, 19]]
    assert source.name(1) == "Push, window at 1970-01-01T00:00:00.000000003Z"
    chosen = source.subset([4, 0]).select({"x": "past"})
    assert everything(chosen)["x"].tolist() == [[[4, 5, 6]], [[0, 1, 2]]]


@pytest.mark.parametrize(
    "fields",
    [
        {name: name for name in ("past", "future", "time", "loc", "scale")},
        {"future": "past", "past": "future"},
        {"s": "scale"},
        {"a": "past", "b": "past"},
        {"both": ["loc", "scale"]},
    ],
)
def test_every_selection_is_right_in_every_epoch_of_a_repeated_program(fields):
    times, values = walk(400, 19)
    source = streams.Windows(pushed(times, values), 21, 9, [streams.ZScore()])
    spans = np.lib.stride_tricks.sliding_window_view(values, 30, axis=0)
    past = spans[..., :21]
    expected = {"future": spans[..., 21:], "time": times[20:-9]}
    expected |= {"loc": past.mean(2), "scale": past.std(2)}
    expected["past"] = (past - past.mean(2, keepdims=True)) / past.std(2, keepdims=True)
    chosen = source.subset(slice(3, None)).select(fields)
    with stoker.Loader(chosen, 8, shuffle=True, ids=True, threads=2) as loader:
        batches = [*loader, *loader]
    ids = np.concatenate([batch["_id"] for batch in batches]) + 3
    for name, stored in fields.items():
        stacked = isinstance(stored, list)
        wanted = np.stack([expected[x] for x in stored], 1) if stacked else expected[stored]
        given = np.concatenate([batch[name] for batch in batches])
        np.testing.assert_allclose(given, wanted[ids], rtol=0 if name == "time" else 1e-6)


@pytest.mark.parametrize("depth", [96, 100])
def test_batches_too_large_for_the_cache_equal_the_preprocessor(depth):
    rows, stages = walk(500, 20), [streams.ZScore()]
    past = everything(streams.Windows(pushed(*rows), depth, 0, stages), 400)["past"]
    same_bits(past, np.stack([x.values for x in all_windows(pushed(*rows), depth, stages)]))


def test_a_subset_or_selection_is_still_split_by_time():
    source = counting(60, depth=3, horizon=4).subset(slice(50, None, -1)).select({"y": "future"})
    early, late = (everything(part)["y"] for part in source.split([0.5, 0.5]))
    assert early.max() + 1 == late.min() and len(early) + len(late) == 51 - 3


def test_no_window_reaches_across_an_evident_gap():
    hours = np.r_[0:30, 31:35, 40:70]
    with pytest.warns(stoker.StokerWarning, match="1 of 3 .* too short.*1970-01-02T07:00:00Z"):
        source = streams.Windows(pushed(hours * HOUR, hours), 3, 2, [streams.Diff()])
    samples = everything(source)
    assert source.max_gap == 1.5 * HOUR
    assert (samples["time"] // HOUR).tolist() == [*range(3, 28), *range(43, 68)]
    assert (samples["past"] == 1).all()
    assert len(streams.Windows(pushed(hours * HOUR), 3, 2, max_gap=None)) == len(hours) - 4


def test_weekends_are_no_gaps_unless_asked():
    days = pd.bdate_range("2024-01-01", periods=50, unit="ns").asi8
    assert len(streams.Windows(pushed(days), 5)) == 46
    assert len(streams.Windows(pushed(days), 5, max_gap="1D")) == 10


def test_no_window_reaches_across_moments_that_align_dropped():
    feed = streams.align([pushed(np.arange(9)), pushed([0, 1, 2, 3, 5, 6, 7, 8])], tolerance=0)
    assert everything(streams.Windows(feed, 3, max_gap=None))["time"].tolist() == [2, 3, 7, 8]


@given(horizon=st.integers(0, 9), stride=st.integers(1, 4), first=st.integers(20, 50))
def test_parts_share_no_target_rows_and_lose_only_those_that_would(horizon, stride, first):
    source = counting(200, depth=4, horizon=horizon, stride=stride)
    parts = source.split([first / 100, 0.3, 0.7 - first / 100])
    targets = [everything(part)["future" if horizon else "time"] for part in parts]
    assert targets[0].max() < targets[1].min() and targets[1].max() < targets[2].min()
    lost = max(horizon - 1, 0) // stride
    assert sum(map(len, parts)) == len(source) - 2 * lost
    assert abs(len(parts[0]) + lost - len(source) * first / 100) <= 1


def test_a_split_at_dates_and_a_split_of_a_part():
    times, values = walk(100, 1)
    source = streams.Windows(pushed(times, values), 10, 6)
    early, late = source.split_at("2024-03-03")
    assert early[-1]["time"] == ns("2024-03-02 17:00")
    assert late[0]["time"] == ns("2024-03-02 23:00")
    assert [len(part) for part in late.split([27, 20])] == [22, 20]
    assert (len(source), late.past_fields) == (85, ("f0",))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda w: w.split([0.5, 0.5], shuffle=True), "never shuffled"),
        (lambda w: w.split([0.5, 0.4]), "sum to 1"),
        (lambda w: w.split([0.5, 0.05, 0.45]), "part 2 of 3 empty"),
        (lambda w: w.split_at(30, 20), "times that rise"),
        (lambda w: w.split_at("2024-01-01"), "part 2 of 2 empty"),
    ],
)
def test_bad_splits_are_refused(split, message):
    with pytest.raises(stoker.ConfigError, match=message):
        split(counting(50, depth=3, horizon=5))


def test_a_stage_that_has_only_a_kernel_trains_too(compute_device):
    stages = [streams.Diff(), streams.Custom(kernel=NEGATE), streams.MinMax()]
    feed = pushed(np.arange(30), np.arange(30) ** 2)
    samples = everything(streams.Windows(feed, 3, 1, stages, device=compute_device), 4, threads=2)
    assert samples["past"].tolist() == [[[1, 0.5, 0]]] * 26
    assert samples["loc"][:, 0].tolist() == list(range(-5, -57, -2))


def test_each_thread_has_its_own_stage_and_all_are_closed():
    both_inside, opened = threading.Barrier(2), set()

    class Meeting(streams.Stage):
        def setup(self, fields):
            opened.add(id(self))
            return fields

        def process(self, values, times):
            both_inside.wait(30)
            return values

        def close(self):
            opened.remove(id(self))

    source = counting(9, depth=2, stages=[Meeting()])
    other = threading.Thread(target=source.__getitem__, args=[0])
    other.start()
    assert source[1]["past"].tolist() == [[1, 2]]
    other.join()
    assert len(opened) == 2
    del source
    gc.collect()
    assert not opened


def test_a_pickled_source_gives_the_same_samples():
    source = streams.Windows(pushed(*walk(50, 2)), 8, 2, list(KINDS.values())[:3])
    np.testing.assert_equal(everything(pickle.loads(pickle.dumps(source))), everything(source))


def test_a_checkpoint_resumes_on_the_same_rows_only():
    def loader(seed):
        return stoker.Loader(streams.Windows(pushed(*walk(50, 2, seed)), 8), 4, shuffle=True)

    with loader(0) as first, loader(0) as same, loader(1) as other:
        batches = iter(first)
        next(batches)
        state = first.state_dict()
        same.load_state_dict(state)
        np.testing.assert_equal(list(same), list(batches))
        with pytest.raises(stoker.StokerError):
            other.load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 0}, "depth must be"),
        ({"depth": 10**12}, "over the limit"),
        ({"depth": 2, "horizon": -1}, "horizon must be"),
        ({"depth": 2, "stages": "zscore"}, "stages must be a list"),
        ({"depth": 2, "stride": 0}, "stride must be"),
        ({"depth": 2, "max_gap": "soon"}, "max_gap must be"),
        ({"depth": 2, "stages": [streams.Diff(fields="x")]}, "no field 'x'"),
        ({"depth": 2, "stages": [streams.Custom(kernel=NEGATE)]}, "no function"),
    ],
)
def test_bad_arguments_are_refused_before_a_push_is_emptied(options, message):
    feed = pushed(np.arange(5))
    with pytest.raises(stoker.ConfigError, match=message):
        streams.Windows(feed, **options)
    assert len(feed.load()[0]) == 5


@pytest.mark.parametrize("rows", [0, 5])
def test_too_few_rows_are_refused(rows):
    with pytest.raises(stoker.ConfigError, match=f"window of 6 rows .* has {rows} rows"):
        counting(rows, depth=3, horizon=2, stages=[streams.Diff()])
