"""Tracking of objects of any size, in a unit of length that is proportional to that size.

The constants of the tracker and of the field monitor are in micrometres, for a sperm's head. These
subclasses convert their input so that an object has the size of that head, and their output back.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import override

from livetrack.core.arrays import BoolArray, FloatArray
from livetrack.core.detections import Detections
from livetrack.core.frame import Frame
from livetrack.core.tracks import TrackFeatures, Tracks
from livetrack.errors import ConfigurationError
from livetrack.track.association.protocol import ExternalAssociator
from livetrack.track.field_monitor import FieldMonitor, FieldState, TrackingUpdate
from livetrack.track.settings import TrackSettings
from livetrack.track.tracker import Tracker

_REFERENCE_HEAD_UM = 4.5
_TURNING_NOISE_GAIN = 2.0
"""Bacteria tumble and ciliates reverse, so their direction is less predictable than a sperm's."""


def create_tracking_stages(
    settings: TrackSettings,
    head_um: float,
    associator: ExternalAssociator | None,
    max_frame_interval_s: float,
) -> tuple[Tracker, FieldMonitor]:
    """Return a tracker and its field monitor. The arguments are those of their constructors."""
    if not settings.scale_with_size:
        return Tracker(settings, head_um, associator), FieldMonitor(max_frame_interval_s)
    if associator is not None:
        raise ConfigurationError(
            "track.scale_with_size requires a built-in track.associator; change one of them."
        )
    unit_um = head_um / _REFERENCE_HEAD_UM
    return _ScaledTracker(settings, unit_um), _ScaledFieldMonitor(max_frame_interval_s, unit_um)


class _ScaledTracker(Tracker):
    def __init__(self, settings: TrackSettings, unit_um: float) -> None:
        top_speed = {"top_speed_um_s": settings.top_speed_um_s / unit_um}
        super().__init__(settings.model_copy(update=top_speed), _REFERENCE_HEAD_UM)
        self._motion_model = self._motion_model._replace(turning_noise_gain=_TURNING_NOISE_GAIN)
        self._unit_um = unit_um

    @override
    def update_tracks(self, detections: Detections, frame: Frame) -> TrackingUpdate:
        scaled = Detections(detections.xy_um / self._unit_um, detections.features)
        return super().update_tracks(scaled, _scale_frame(frame, self._unit_um))

    @override
    def delete_hidden_tracks(self, is_hidden: Callable[[FloatArray], BoolArray]) -> None:
        super().delete_hidden_tracks(lambda xy: is_hidden(xy * self._unit_um))

    @override
    def export_tracks(self, frame: Frame, field: FieldState) -> tuple[Tracks, TrackFeatures]:
        unit_um = self._unit_um
        tracks, features = super().export_tracks(_scale_frame(frame, unit_um), field)
        return (
            replace(tracks, xy_um=tracks.xy_um * unit_um),
            replace(features, swimming_velocity_um_s=features.swimming_velocity_um_s * unit_um),
        )


class _ScaledFieldMonitor(FieldMonitor):
    def __init__(self, max_frame_interval_s: float, unit_um: float) -> None:
        super().__init__(max_frame_interval_s)
        self._unit_um = unit_um

    @override
    def update_field(
        self, frame: Frame, detections: Detections, tracking: TrackingUpdate
    ) -> FieldState:
        unit_um = self._unit_um
        scaled = replace(detections, xy_um=detections.xy_um / unit_um)
        state = super().update_field(_scale_frame(frame, unit_um), scaled, tracking)
        width, height = state.size_um
        return state._replace(size_um=(width * unit_um, height * unit_um))


def _scale_frame(frame: Frame, unit_um: float) -> Frame:
    capture = frame.capture
    stage = capture.stage_um[0] / unit_um, capture.stage_um[1] / unit_um
    return replace(
        frame, capture=replace(capture, um_per_px=capture.um_per_px / unit_um, stage_um=stage)
    )
