"""The snapshot through which the frame source and the assembler observe a microscope."""

from typing import NamedTuple

from livetrack.acquire.micromanager.backends import CameraTraits
from livetrack.acquire.micromanager.history import StagePositionLog
from livetrack.acquire.micromanager.image_format import ImageFormat
from livetrack.core.frame import Capture


class CameraState(NamedTuple):
    """The state of a `Microscope` at one moment. See its attributes of the same names."""

    traits: CameraTraits
    image_format: ImageFormat
    capture: Capture
    buffer_frames: int
    """Capacity of the core's buffer."""
    is_started: bool
    is_triggered: bool
    rate_changed_s: float
    """The `time.perf_counter` of the last possible change of rate; infinite during one."""
    stage_position_log: StagePositionLog | None

    @property
    def exposure_s(self) -> float:
        """Duration of the exposure, or 0 if it is unknown."""
        return (self.capture.exposure_ms or 0) / 1000
