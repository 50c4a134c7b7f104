"""GluonTS's training loader, as its estimators build it, and its scaler."""

import numpy as np
import pandas as pd
import torch
from gluonts.dataset.loader import as_stacked_batches
from gluonts.itertools import Cyclic
from gluonts.torch.scaler import StdScaler
from gluonts.transform import ExpectedNumInstanceSampler, InstanceSplitter

from benchmarks.peers import workloads as w


def panel(setting: w.Setting) -> w.Epoch:
    start = pd.Period("2024-01-01", "h")
    data = [{"start": start, "target": row} for row in np.load(setting.data).astype(np.float32)]
    # By default it takes one window from each series, which is several times slower.
    sampler = ExpectedNumInstanceSampler(
        num_instances=w.WINDOWS_EACH, min_past=w.DEPTH, min_future=w.HORIZON
    )
    splitter = InstanceSplitter(
        "target", "is_pad", "start", "forecast_start", sampler, w.DEPTH, w.HORIZON
    )
    batches = as_stacked_batches(
        splitter.apply(Cyclic(data).stream(), is_train=True),
        batch_size=w.PANEL_BATCH,
        output_type=torch.from_numpy,
        num_batches_per_epoch=w.PANEL_BATCHES,
        field_names=["past_target", "future_target"],
    )
    scaler, observed = StdScaler(keepdim=True), torch.ones(w.PANEL_BATCH, w.DEPTH)
    return lambda: sum(len(scaler(batch["past_target"], observed)[0]) for batch in batches)
