"""The kinds of appearance that a scene's cells can have, under their names in files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Appearance:
    """Grey `mixtures` or `colours`, and how many bits their files give each number."""

    name: str
    colour: bool
    bits: int

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    @property
    def counts(self) -> int:
        """How many counts a cell has. The last is 100 times the weight of what it has seen."""
        return 1 if self.colour else 4

    @property
    def counts_name(self) -> str:
        return "boxm2_num_obs_single" if self.colour else "boxm2_num_obs"

    @property
    def initial(self) -> int:
        """Each number of a new cell's record, in 16 bits."""
        return 128 * 257 if self.colour else 0

    @property
    def sums(self) -> int:
        """How many integers an update adds up for each cell."""
        return 1 + self.channels


GREY = Appearance("boxm2_mog3_grey16", False, 16)
GREY_BYTES = Appearance("boxm2_mog3_grey", False, 8)
COLOUR = Appearance("stoker_gauss_yuv16", True, 16)
COLOUR_BYTES = Appearance("boxm2_gauss_rgb", True, 8)

# Of a scene that lists several, the first of these is opened.
ALL = (GREY_BYTES, GREY, COLOUR, COLOUR_BYTES)
