"""Tells those who pass a keyword of PyTorch's DataLoader what Stoker has in its place."""

import functools
from collections.abc import Callable
from typing import ParamSpec

_Arguments = ParamSpec("_Arguments")

_INSTEAD = {
    "batch_sampler": "use bucket_by= or source.sample(weights=...)",
    "collate_fn": 'put MapBatch(fn) in transform=, or PadTo("longest") to pad',
    "drop_last": 'last="drop" leaves out a partial batch',
    "generator": "pass seed=",
    "num_workers": "leave it out, since threads use all cores, or limit those with threads=",
    "persistent_workers": "leave it out, since there are no worker processes",
    "pin_memory": 'leave it out; device="cuda:0" delivers batches on the GPU',
    "prefetch_factor": "leave it out, or give the batches under way with prefetch=",
    "sampler": 'use shuffle=True, shard="auto", source.subset or source.sample(weights=...)',
    "worker_init_fn": "leave it out, since seed= decides each sample's draws",
}


def refusing_dataloader_keywords(init: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """`init` with the same signature, and a `TypeError` that says what to write."""

    @functools.wraps(init)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> None:
        if advice := [f"\n  {name}: {_INSTEAD[name]}" for name in keywords if name in _INSTEAD]:
            raise TypeError(f"Loader does not take these keywords of DataLoader:{''.join(advice)}")
        init(*arguments, **keywords)

    return checked
