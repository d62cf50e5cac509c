"""Reading of the short loop in which an operator judges one candidate."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from livetrack import lab
from livetrack.analysis.datasets import ReviewDataset
from livetrack.core.arrays import FloatArray
from livetrack.store.results import ResultsReader
from livetrack.viewer.display_frame import CellPositions, DisplayFrame, ImageLayer, SensorRegion
from livetrack.viewer.review.frame_provider import FrameProvider
from livetrack.viewer.review.track_table import read_track_rows

LOOP_SIZE_UM = 120.0
"""Side of the displayed square, which contains the whole flagellum of a human cell."""
_MAX_LOOP_DURATION_S = 2.0
_MAX_LOOP_FRAMES = 120
_MAX_OFFSET_FRACTION = 0.3
"""The square is recentred when the object is further than this fraction of it from its centre."""


def read_sighting_loop(dataset: ReviewDataset, sighting: lab.Sighting) -> list[DisplayFrame]:
    """Return cropped frames in which only the sighting is marked. Call this off the GUI thread."""
    loop: list[DisplayFrame] = []
    position_px = centre_px = np.array([sighting.x_px, sighting.y_px])
    with closing(FrameProvider(dataset)) as provider:
        provider.set_results(
            read_track_rows(dataset.directory), ResultsReader(dataset.directory).summary
        )
        for index in provider.find_indices(sighting.frames)[:_MAX_LOOP_FRAMES]:
            frame = provider.read_display_frame(index, None, lambda: True)
            if loop and frame.cells.t_s > loop[0].cells.t_s + _MAX_LOOP_DURATION_S:
                break
            for positions in filter(None, (frame.cells, frame.candidates, frame.debris)):
                if (row := positions.find_row(sighting.track_id)) is not None:
                    position_px = positions.xy_px[row]
            size_px = LOOP_SIZE_UM / frame.um_per_px
            if np.abs(position_px - centre_px).max() > _MAX_OFFSET_FRACTION * size_px:
                centre_px = position_px
            box_px = _position_square(frame.box_px, centre_px, size_px)
            marker = replace(
                frame.cells,
                id=np.array([sighting.track_id]),
                xy_px=position_px[None],
                grade=np.zeros(1, np.uint8),
            )
            image = frame.image and _crop_layer(frame.image, box_px)
            history = (_remove_rows(marker),)
            loop.append(DisplayFrame(history, frame.um_per_px, box_px, image, candidates=marker))
    return loop


def _position_square(
    image_box: SensorRegion, centre_px: FloatArray, size_px: float
) -> SensorRegion:
    """Return a square near `centre_px`, shifted and cut so that it is inside `image_box`."""
    origin_px, image_size_px = np.reshape(image_box, (2, 2))
    sides_px = np.minimum(image_size_px, size_px)
    corner_px = np.clip(centre_px - sides_px / 2, origin_px, origin_px + image_size_px - sides_px)
    return SensorRegion(*corner_px.tolist(), *sides_px.tolist())


def _remove_rows(positions: CellPositions) -> CellPositions:
    return replace(
        positions, id=positions.id[:0], xy_px=positions.xy_px[:0], grade=positions.grade[:0]
    )


def _crop_layer(layer: ImageLayer, box_px: SensorRegion) -> ImageLayer:
    """Return a copy of the part of a layer that is inside `box_px`."""
    binning = layer.box_px.width / layer.pixels.shape[1]
    left = max(round((box_px.left - layer.box_px.left) / binning), 0)
    top = max(round((box_px.top - layer.box_px.top) / binning), 0)
    right = round((box_px.left + box_px.width - layer.box_px.left) / binning)
    bottom = round((box_px.top + box_px.height - layer.box_px.top) / binning)
    pixels = layer.pixels[top:bottom, left:right].copy()
    region = SensorRegion(
        layer.box_px.left + left * binning,
        layer.box_px.top + top * binning,
        pixels.shape[1] * binning,
        pixels.shape[0] * binning,
    )
    return ImageLayer(pixels, region)
