"""The built-in detectors, by the names that detect.detector accepts."""

from collections.abc import Callable

from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.subtractor import BackgroundSubtractor
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.detect.mask_detectors import MotionDetector, OtsuDetector
from livetrack.detect.peak_detector import PeakDetector
from livetrack.detect.protocols import Detector
from livetrack.detect.region_detector import RegionDetector
from livetrack.detect.settings import DetectSettings


def create_joint_detector(
    settings: DetectSettings, executor: RangeExecutor, network: ScheduledNetwork | None = None
) -> PeakDetector:
    """Return the default detector, which uses appearance and motion together."""
    return PeakDetector(
        settings, executor, network, BackgroundSubtractor(settings.background, executor)
    )


DETECTOR_FACTORIES: dict[
    str, Callable[[DetectSettings, RangeExecutor, ScheduledNetwork | None], Detector]
] = {
    "joint": create_joint_detector,
    "dog": PeakDetector,
    "region": RegionDetector,
    "otsu": OtsuDetector,
    "motion": MotionDetector,
}
"""One entry for each of `BUILTIN_DETECTORS`."""
