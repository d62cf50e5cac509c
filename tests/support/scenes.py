"""Small synthetic images and detections, for tests that need exact ground truth."""

import numpy as np

from livetrack.core.detections import Detections
from livetrack.core.frame import Capture, Frame
from livetrack.track.field_monitor import FieldMonitor
from livetrack.track.settings import TrackSettings
from livetrack.track.tracker import Tracker

CAPTURE = Capture(0.5)


def render_spots(
    xy_px, contrast=100.0, seed=0, level=100.0, shape=(160, 240), sigma=2.6, noise=2.0
):
    """Return a float image of Gaussian heads on a noisy background."""
    y, x = np.indices(shape)
    image = np.random.default_rng(seed).normal(level, noise, shape)
    for (x_px, y_px), height in zip(xy_px, np.broadcast_to(contrast, len(xy_px)), strict=True):
        image += height * np.exp(-((x - x_px) ** 2 + (y - y_px) ** 2) / (2 * sigma**2))
    return image


def make_frame(index, image, fps=50, dtype=np.uint8, capture=CAPTURE):
    """Return a frame of a float image, rounded and clipped to `dtype`."""
    pixels = image.round().clip(0, np.iinfo(dtype).max).astype(dtype)
    return Frame.of(index, index / fps, pixels, capture)


def create_tracking_step(settings, associator=None):
    """Return a function from the detections and the frame to the tracks and the view."""
    tracker = Tracker(settings, head_um=4.5, associator=associator)
    field_monitor = FieldMonitor()

    def step_tracker(detections, frame):
        tracking = tracker.update_tracks(detections, frame)
        field = field_monitor.update_field(frame, detections, tracking)
        tracks, _ = tracker.export_tracks(frame, field)
        return tracks, field_monitor.create_view(field, is_in_focus=True)

    return step_tracker


def track_detections(positions_um, fps=50, side_um=400, **settings):
    """Return the tracks of each frame, given the positions of its detections."""
    step_tracker = create_tracking_step(TrackSettings(**settings))
    blank_image = np.zeros((100, 100), np.uint8)
    capture = Capture(side_um / 100)
    return [
        step_tracker(Detections.of(xy_um), Frame.of(index, index / fps, blank_image, capture))[0]
        for index, xy_um in enumerate(positions_um)
    ]


def find_track_id(tracks, xy_um):
    """Return the id of the track that is nearest to a position."""
    return tracks.id[np.linalg.norm(tracks.xy_um - xy_um, axis=1).argmin()]
