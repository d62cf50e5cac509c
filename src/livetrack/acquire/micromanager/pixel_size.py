"""The pixel size of the objective in use."""

from livetrack.acquire.micromanager.geometry import read_binning
from livetrack.acquire.micromanager.mmcore import CMMCorePlus


class PixelSizeReader:
    """Combines the configuration's calibration with the profile's, which is for one objective.

    Args:
        core: A configured core.
        profile_um_per_px: Size of an unbinned pixel with the objective that is now in use.
    """

    def __init__(self, core: CMMCorePlus, profile_um_per_px: float | None) -> None:
        self._core = core
        self._profile_um_per_px = profile_um_per_px
        self._nosepiece_labels = core.guessObjectiveDevices()
        self._initial_objective = self._read_objective()
        self._initial_um_per_px = self._read_configured_um_per_px()

    def read_um_per_px(self) -> float | None:
        """Return the size of an unbinned pixel, or None if the objective has no calibration."""
        configured_um_per_px = self._read_configured_um_per_px()
        if self._profile_um_per_px is None:
            return configured_um_per_px or None
        if self._initial_um_per_px:
            return (
                self._profile_um_per_px * (configured_um_per_px / self._initial_um_per_px) or None
            )
        if configured_um_per_px:
            return configured_um_per_px
        is_initial_objective = self._read_objective() == self._initial_objective
        return self._profile_um_per_px if is_initial_objective else None

    def _read_configured_um_per_px(self) -> float:
        # The core's size is that of a binned pixel, and 0 without a calibration.
        return self._core.getPixelSizeUm() / read_binning(self._core)

    def _read_objective(self) -> list[int]:
        return [self._core.getState(label) for label in self._nosepiece_labels]
