"""Compares a source at a URL with its local copy."""

import pickle

import numpy as np

import stoker
from stoker.loader.order.digest import digest
from stoker.sources.source import view_of

BOTH_KINDS_OF_URL = ["url", "s3_url"]


def assert_same(remote, local, **options):
    """The same fields, classes, digest and values, also after pickling."""
    assert type(remote) is type(local)
    remote = pickle.loads(pickle.dumps(remote))
    assert (remote.fields, remote.classes, len(remote)) == (local.fields, local.classes, len(local))
    assert digest(view_of(remote)) == digest(view_of(local))
    ours, theirs = (_epoch(x, options) for x in (remote, local))
    for name in theirs:
        np.testing.assert_array_equal(ours[name], theirs[name], strict=True)


def _epoch(source, options):
    with stoker.Loader(source, 4, shuffle=True, ids=True, output="numpy", **options) as loader:
        batches = list(loader)
    order = np.concatenate([x["_id"] for x in batches]).argsort()
    return {name: np.concatenate([x[name] for x in batches])[order] for name in batches[0]}


def bytes_sent(server):
    return sum(x.sent for x in server.requests if x.method == "GET" and x.status < 300)
