"""NeuralForecast's loader of series, and its training step up to the model's input."""

import itertools

import numpy as np
import pandas as pd
import torch
from neuralforecast.models import MLP
from neuralforecast.tsdataset import TimeSeriesDataset, TimeSeriesLoader

from benchmarks.peers import workloads as w


def panel(setting: w.Setting) -> w.Epoch:
    values = np.load(setting.data)
    ids, times = np.indices(values.shape).reshape(2, -1)
    frame = pd.DataFrame({"unique_id": ids, "ds": times, "y": values.ravel()})
    dataset = TimeSeriesDataset.from_df(frame)[0]
    # Its defaults: 1,024 windows a step, from 32 series.
    loader = TimeSeriesLoader(dataset, batch_size=w.PANEL_BATCH // w.WINDOWS_EACH, shuffle=True)
    model = MLP(w.HORIZON, w.DEPTH, scaler_type="standard", windows_batch_size=w.PANEL_BATCH)

    def model_input(batch: dict) -> torch.Tensor:
        every, static, static_cols, usable, weights, cols = model._create_windows(batch, "train")
        windows = model._sample_windows(
            windows_temporal=every,
            static=static,
            static_cols=static_cols,
            temporal_cols=cols,
            w_idxs=torch.randperm(len(usable))[: w.PANEL_BATCH],
            final_condition=usable,
            sample_weight=weights,
        )
        return model._parse_windows(batch, model._normalization(windows, batch["y_idx"]))[0]

    return lambda: sum(len(model_input(x)) for x in itertools.islice(loader, w.PANEL_BATCHES))
