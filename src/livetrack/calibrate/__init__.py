"""Calibration of the pixel size from a stage micrometer, and of the stage's matrix."""

from livetrack.calibrate.ruling import Ruling, find_ruling

__all__ = ["Ruling", "find_ruling"]
