"""The images of the sequences that a pymmcore-plus core runs for its owner, as frames."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from useq import MDAEvent

from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Capture, Frame, convert_to_grey

type StageMatrix = tuple[tuple[float, float], tuple[float, float]]

_MAX_QUEUED_BYTES = 256 * 2**20


class SequenceFrame(NamedTuple):
    """One time point of a sequence, at one position."""

    frame: Frame
    """Its index and times continue only within one series."""
    series_index: int
    """It increases with each sequence, and with each change of position."""
    arrived_s: float
    is_streamed: bool
    """Whether the camera timed the exposures, and not the computer."""


class _Plane(NamedTuple):
    pixels: GreyImage
    t_s: float
    capture: Capture | None


class SequenceListener:
    """Groups the channels of each time point. Of a Z stack, it uses only the middle plane.

    The callbacks run on the sequence's thread, or in a Qt application on its main thread. If frames
    are not read, the oldest are dropped, which leaves a gap in their indices.

    Args:
        core: The core whose `mda` runs the sequences.
        read_capture: Returns the current settings, or None if the pixel size is unknown.
        channel: The preset or camera to track; None for the first of each sequence.
        stage_matrix: As `stage.matrix`; None for a stage whose axes are those of the image.
    """

    def __init__(
        self,
        core: CMMCorePlus,
        read_capture: Callable[[], Capture | None],
        channel: str | None,
        stage_matrix: StageMatrix | None,
    ) -> None:
        self._read_capture = read_capture
        self._requested_channel = channel
        self._matrix = np.array(stage_matrix or np.eye(2))
        self._origin_um = core.getXYPosition() if core.getXYStageDevice() else (0.0, 0.0)
        self._camera_count = core.getNumberOfCameraChannels()
        self._lock = threading.Lock()
        self._frames: deque[SequenceFrame] = deque()
        self._planes: dict[str, _Plane] = {}
        self._time_point: object = None
        self._series_index = self._frame_index = 0
        self._arrived_s = 0.0
        self._is_streamed = False
        self._stage_um = (0.0, 0.0)
        self._tracked_channel: str | None = None
        self._last_capture: Capture | None = None
        self._signals = core.mda.events
        self._signals.frameReady.connect(self._add_image)
        self._signals.sequenceFinished.connect(self._finish_sequence)

    @property
    def frame_count(self) -> int:
        """Number of queued frames. Only `pop_frame` reduces it."""
        with self._lock:
            return len(self._frames)

    def pop_frame(self) -> SequenceFrame:
        """Remove and return the oldest frame."""
        with self._lock:
            return self._frames.popleft()

    def close(self) -> None:
        """Disconnect from the core."""
        self._signals.frameReady.disconnect(self._add_image)
        self._signals.sequenceFinished.disconnect(self._finish_sequence)

    def _add_image(self, image: GreyImage, event: MDAEvent, metadata: Mapping[str, Any]) -> None:
        sequence = event.sequence
        z_plan = sequence and sequence.z_plan
        if z_plan and "z" in event.index and event.index["z"] != z_plan.num_positions() // 2:
            return
        camera = metadata["camera_device"]
        names = [event.channel.config] if event.channel else []
        names += [camera] if self._camera_count > 1 or not names else []
        name = " ".join(names)
        time_point = [event.index.get(axis) for axis in "tpg"]
        if time_point != self._time_point or name in self._planes:
            self._complete_frame()
        self._time_point = time_point
        self._update_position(event, metadata)
        if self._tracked_channel is None:
            presets = [channel.config for channel in sequence.channels] if sequence else []
            is_available = self._requested_channel in presets or self._camera_count > 1
            if self._requested_channel in (None, *names) or not is_available:
                self._tracked_channel = name
        capture = self._read_capture() if name == self._tracked_channel else None
        self._planes[name] = _Plane(
            convert_to_grey(image), metadata["runner_time_ms"] / 1000, capture
        )
        self._arrived_s = time.perf_counter()
        self._is_streamed = metadata.get("hardware_triggered", False)
        if sequence and len(self._planes) == max(len(sequence.channels), 1) * self._camera_count:
            self._complete_frame()

    def _update_position(self, event: MDAEvent, metadata: Mapping[str, Any]) -> None:
        measured = metadata.get("position", {})
        x_um = measured.get("x") if event.x_pos is None else event.x_pos
        y_um = measured.get("y") if event.y_pos is None else event.y_pos
        if x_um is None or y_um is None or (event.x_pos is None and event.y_pos is None):
            return
        x_um, y_um = (self._matrix @ np.subtract((x_um, y_um), self._origin_um)).tolist()
        if (x_um, y_um) != self._stage_um:
            self._stage_um = x_um, y_um
            self._series_index += 1

    def _complete_frame(self) -> None:
        planes, self._planes = self._planes, {}
        if (tracked := planes.get(self._tracked_channel or "")) is None:
            return
        self._last_capture = tracked.capture or self._last_capture
        if self._last_capture is None:
            return
        planes = {
            name: plane
            for name, plane in planes.items()
            if (plane.pixels.shape, plane.pixels.dtype)
            == (tracked.pixels.shape, tracked.pixels.dtype)
        }
        frame = Frame(
            index=self._frame_index,
            planes=tuple(plane.pixels for plane in planes.values()),
            times_s=tuple(plane.t_s for plane in planes.values()),
            capture=replace(self._last_capture, stage_um=self._stage_um),
            tracked=[*planes].index(self._tracked_channel or ""),
            channels=tuple(planes),
            uncertain=tracked.capture is None,
        )
        self._frame_index += 1
        with self._lock:
            self._frames.append(
                SequenceFrame(frame, self._series_index, self._arrived_s, self._is_streamed)
            )
            if (len(self._frames) - 1) * len(planes) * tracked.pixels.nbytes > _MAX_QUEUED_BYTES:
                self._frames.popleft()

    def _finish_sequence(self, _: object) -> None:
        self._complete_frame()
        self._series_index += 1
        self._tracked_channel = None
