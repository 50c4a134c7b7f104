"""A new draw of samples for each epoch."""

from typing import Any

from stoker.sources.model.view import View


def sample(view: View, size: int | None, weights: Any, balance: str | None) -> View:
    raise NotImplementedError


def first_draw(view: View) -> View:
    """The view's draw for seed 0 and epoch 0, as a plain subset. Without a draw, the view."""
    return view
