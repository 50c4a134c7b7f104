"""Money and percentages, which a spreadsheet saves as it shows them."""

from typing import Any

import numpy as np

from stoker.streams.feeds.cells import blank_out, is_text, matches, replace, require

_SIGN = r"[A-Z]{0,2}\p{Sc}|%"
_SPACES = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*"
_AMOUNT = r"[^\pL\p{Sc}%]*[\d-][^\pL\p{Sc}%]*"
_ONE_SIGN = rf"^(?:[-+(\pZ\x{{2212}}]*({_SIGN}){_AMOUNT}|{_AMOUNT}({_SIGN})[)\pZ]*)$"


def is_formatted(column: Any) -> bool:
    """Whether a sample of a column has money or percentages in it."""
    return is_text(column) and bool((matches(column, _ONE_SIGN) & matches(column, r"\d")).any())


class FormattedColumn:
    """Takes the currency or percent sign off the blocks of one column.

    The first value says which sign it has, if any. All others need the same, since 5 beside 5%, or
    dollars beside euros, are not on one scale.
    """

    def __init__(self, missing: tuple[list[float], list[str]]) -> None:
        numbers, words = missing
        self._blanks = [*words, *(f"{number:.15g}" for number in numbers)]  # They need no sign.
        self._sign: str | None = None

    @property
    def is_percent(self) -> bool:
        return self._sign == "%"

    def without_sign(self, column: Any) -> Any:
        if self._sign is None and not is_text(column) and column.null_count < len(column):
            self._sign = ""
        if self._sign == "" or column.null_count == len(column):
            return column
        text = blank_out(column, self._blanks)
        if self._sign is None and len(start := text.drop_null()[:1]):
            self._sign = _signs(start)[0].as_py() if matches(start, _ONE_SIGN)[0] else ""
        if not self._sign:
            return column
        is_alike = matches(text, _ONE_SIGN) & matches(_signs(text), rf"^\Q{self._sign}\E$")
        problem = f"is no number in {self._sign}, as the column's first is"
        require(is_alike | np.asarray(text.is_null()), text, problem)
        text = replace(text, f"{_SPACES}(?:{_SIGN}){_SPACES}", "")
        # Accountants put a loss in brackets, and write a dash for zero.
        text = replace(text, r"^\((.*)\)$", r"-\1")
        return text if self.is_percent else replace(text, "^-$", "0")


def _signs(text: Any) -> Any:
    return replace(text, _ONE_SIGN, r"\1\2")
