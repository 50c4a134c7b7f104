"""Which of a view's samples an epoch has, where that is drawn anew for each."""

from collections.abc import Sequence

from stoker.fields import Array


class Draw:
    """What `Source.sample` asks of each epoch."""

    def __len__(self) -> int:
        """The samples in one epoch."""
        raise NotImplementedError

    @classmethod
    def chained(cls, draws: Sequence["Draw | None"], counts: Sequence[int]) -> "Draw":
        """That of views of `counts` samples, one after the other. None takes each sample once."""
        raise NotImplementedError

    def for_children(self, firsts: Array | int) -> "Draw":
        """For samples that each become several, all of which are expected as often as it was.

        `firsts` is how many, or else the first child of each sample and then their number.
        """
        raise NotImplementedError
