"""The input and output of the part network, shared by training and inference."""

from enum import IntEnum

WORKING_UM_PER_PX = 0.12
"""Pixel size of the network's input and output."""
ORIENTATION_COUNT = 8
"""Number of orientation channels, which divide 180° equally."""


class Channel(IntEnum):
    """Index of each probability map in the network's output."""

    HEAD = 0
    CORE = 1
    """The head without its rim, so that touching heads are separate components."""
    ACROSOME = 2
    """Defined only within a head, as is `VACUOLE`."""
    VACUOLE = 3
    MIDPIECE = 4
    TAIL = 5
    CYTOPLASM = 6
    """Residual cytoplasm or a droplet."""
    HALO = 7
    """Dispersed chromatin around a head, as in a DNA fragmentation assay."""
    NECK = 8
    """The point where the midpiece joins its head."""
    KINK = 9
    """A sharp angle of a flagellum."""
    END = 10
    """The distal end of a flagellum."""
    ORIENTATION = 11
    """The first map of flagella by orientation. Crossing flagella are in different maps."""


CHANNEL_COUNT = Channel.ORIENTATION + ORIENTATION_COUNT
