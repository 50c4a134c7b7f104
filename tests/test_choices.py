import pytest

import stoker
from stoker.choices import parse_choice


def test_letter_case_matters_unless_it_is_waived():
    assert parse_choice("SAME", ("same", "valid"), "padding", any_case=True) == "same"
    assert parse_choice("D", ("D", "ms"), "unit") == "D"
    for wrong in "Ms", None, ["ms"]:
        with pytest.raises(stoker.ConfigError, match="unit must be one of 'D', 'ms', not"):
            parse_choice(wrong, {"D": 0, "ms": 1}, "unit")
