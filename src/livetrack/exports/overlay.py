"""Export of a video in which each cell has its id, and a circle and trail in its grade's colour."""

import math
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import FloatArray, IntArray, UInt8Array
from livetrack.core.frame import Frame
from livetrack.errors import ConfigurationError
from livetrack.motility.grades import GRADES
from livetrack.palette import FLAGELLUM_COLOUR, GRADE_COLOURS, GRADE_LABELS
from livetrack.report.labels import fit_scale_bar
from livetrack.store.centrelines import CentrelineReader
from livetrack.store.files import open_atomic
from livetrack.store.results import POINT_RECORD, ResultsReader

_TRAJECTORY_DURATION_S = 1.0
_PLAYBACK_FPS_RANGE = (5, 60)
"""No frame is dropped, so a faster recording plays in slow motion."""
_VIDEO_SIDE_RANGE_PX = (640, 1920)
_CAPTION_HEIGHT_PX = 44
_MIN_CIRCLE_RADIUS_PX = 4
_SUBPIXEL_BITS = 4
"""Number of fractional bits in the fixed-point coordinates that OpenCV draws."""
_GRADE_RGB = [tuple(bytes.fromhex(GRADE_COLOURS[grade][1:])) for grade in GRADES]
_FLAGELLUM_RGB = tuple(bytes.fromhex(FLAGELLUM_COLOUR[1:]))
_WHITE = (255, 255, 255)


class FrameSequence(Protocol):
    """The frames from which results were computed, such as an open `Recording`."""

    @property
    def fps(self) -> float:
        """Mean frame rate."""

    @property
    def trailing_repeat_count(self) -> int:
        """Number of repeated images after the last new frame, once that has been read."""

    def iter_new_frames(self) -> Iterator[Frame]:
        """Iterate in order over the frames that are not repeated images."""


def write_overlay(results: ResultsReader, recording: FrameSequence, path: Path) -> None:
    """Write an H.264 MP4 of the frames, with the tracks, a legend, the time and a scale bar."""
    frames = recording.iter_new_frames()
    if (first_frame := next(frames, None)) is None:
        raise ConfigurationError(
            f"{results.directory} has no frames to draw on; remove overlay from `export`."
        )
    renderer = _OverlayRenderer(first_frame, results)
    point_reader = _PointReader(results)
    fps = Fraction(float(np.clip(recording.fps, *_PLAYBACK_FPS_RANGE))).limit_denominator(1001)
    with open_atomic(path) as file, av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("libx264", fps, {"crf": "20", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = renderer.shape

        def encode_image(image: UInt8Array, count: int) -> None:
            for _ in range(count):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))

        # A repeated image has no points, so the rendering of its original is repeated instead.
        image = renderer.render_frame(
            first_frame, point_reader.read_frame_points(first_frame.index)
        )
        encode_image(image, 1 + first_frame.repeat_count)
        for frame in frames:
            encode_image(image, frame.repeat_count)
            image = renderer.render_frame(frame, point_reader.read_frame_points(frame.index))
            encode_image(image, 1)
        encode_image(image, recording.trailing_repeat_count)
        video.mux(stream.encode())


class _PointReader:
    """Sequential access to the rows of points.csv by frame."""

    def __init__(self, results: ResultsReader) -> None:
        self._blocks = results.read_points()
        self._rows = np.empty(0, POINT_RECORD)

    def read_frame_points(self, frame_index: int) -> NDArray[Any]:
        """Return the rows of one frame. `frame_index` must increase from call to call."""
        while not len(self._rows) or self._rows["frame"][-1] <= frame_index:
            if (block := next(self._blocks, None)) is None:
                break
            self._rows = np.concatenate([self._rows[self._rows["frame"] >= frame_index], block])
        return self._rows.compress(self._rows["frame"] == frame_index)


class _FrameSegments(NamedTuple):
    """The displacements of the tracks from one frame to the next."""

    t_s: float
    segments_um: FloatArray
    """(n, 2, 2) start and end of each segment, in sample coordinates."""
    grade_codes: IntArray


class _OverlayRenderer:
    """Draws consecutive frames, with a size and a contrast that are set from the first."""

    def __init__(self, first_frame: Frame, results: ResultsReader) -> None:
        self._grade_codes = {
            track_id: GRADES.index(grade) for track_id, grade in results.read_grades().items()
        }
        reader = CentrelineReader(results.directory)
        self._centreline_reader = reader if reader.exists else None
        self._grades = list(results.summary["grade_pct"])
        self._head_um = results.summary["preset"]["detect"]["head_um"]
        pixels = first_frame.pixels
        zoom = float(np.clip(max(pixels.shape), *_VIDEO_SIDE_RANGE_PX)) / max(pixels.shape)
        # H.264 with chroma subsampling requires even dimensions.
        self._height, width = (2 * math.ceil(length * zoom / 2) for length in pixels.shape)
        self._width = max(width, _VIDEO_SIDE_RANGE_PX[0])
        self._ui_scale = self._width // _VIDEO_SIDE_RANGE_PX[0]
        self.shape = self._height + _CAPTION_HEIGHT_PX * self._ui_scale, self._width
        self._display_range = np.percentile(pixels, [0.01, 99.99]).tolist()
        self._font = cv2.FontFace("sans")
        self._history: deque[_FrameSegments] = deque()
        self._previous_track_ids: IntArray = np.empty(0, np.int64)
        self._previous_xy_um: FloatArray = np.empty((0, 2))

    def render_frame(self, frame: Frame, points: NDArray[Any]) -> UInt8Array:
        """Return the next RGB video frame, given the frame's `POINT_RECORD`s."""
        capture = frame.capture
        height, width = frame.pixels.shape
        zoom = min(self._height / height, self._width / width)
        image = np.zeros((*self.shape, 3), np.uint8)
        canvas = image[: self._height]
        grey = self._scale_image(frame, zoom)
        canvas[: len(grey), : grey.shape[1]] = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)

        def convert_to_fixed_point(xy_um: FloatArray) -> Any:
            xy_px = (capture.sample_to_image(xy_um) + 0.5) * zoom - 0.5
            return np.round(xy_px * 2**_SUBPIXEL_BITS).astype(np.int32)

        xy_um = np.column_stack([points["x_px"], points["y_px"]]) * capture.um_per_px
        xy_um += capture.stage_um
        track_ids = points["track_id"]
        codes = np.array(
            [self._grade_codes.get(track_id, 0) for track_id in track_ids.tolist()], np.int64
        )
        segments_um, segment_codes = self._update_trajectories(frame.t_s, track_ids, xy_um, codes)
        line_style = self._ui_scale, cv2.LINE_AA, _SUBPIXEL_BITS
        for code in np.unique(segment_codes).tolist():
            lines = convert_to_fixed_point(segments_um[segment_codes == code])
            cv2.polylines(canvas, lines, False, _GRADE_RGB[code], *line_style)
        if self._centreline_reader is not None:
            flagella = [
                convert_to_fixed_point(line_um[~np.isnan(line_um[:, 0])])
                for line_um in self._centreline_reader.read_frame(frame.index)["xy_um"]
            ]
            cv2.polylines(canvas, flagella, False, _FLAGELLUM_RGB, *line_style)
        px_per_um = zoom / capture.um_per_image_px
        radius = round(max(self._head_um * px_per_um, _MIN_CIRCLE_RADIUS_PX) * 2**_SUBPIXEL_BITS)
        centres = convert_to_fixed_point(xy_um).tolist()
        for centre, code in zip(centres, codes.tolist(), strict=True):
            cv2.circle(canvas, centre, radius, _GRADE_RGB[code], *line_style)
        for (x, y), track_id in zip(centres, track_ids.tolist(), strict=True):
            origin = (x + radius) >> _SUBPIXEL_BITS, (y - radius) >> _SUBPIXEL_BITS
            cv2.putText(canvas, str(track_id), origin, _WHITE, self._font, 10 * self._ui_scale)
        self._draw_caption(image[self._height :], frame.t_s, px_per_um)
        return image

    def _scale_image(self, frame: Frame, zoom: float) -> Any:
        size = [max(round(length * zoom), 1) for length in frame.pixels.shape[::-1]]
        interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        low, high = self._display_range
        pixels = np.maximum(cv2.resize(frame.pixels, size, interpolation=interpolation), int(low))
        gain = 255 / max(high - low, 1)
        return cv2.convertScaleAbs(pixels, alpha=gain, beta=-gain * int(low))

    def _update_trajectories(
        self, t_s: float, track_ids: IntArray, xy_um: FloatArray, grade_codes: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Add a frame's positions, and return all recent segments with their grade codes."""
        _, previous_rows, rows = np.intersect1d(
            self._previous_track_ids, track_ids, return_indices=True
        )
        segments_um = np.stack([self._previous_xy_um[previous_rows], xy_um[rows]], axis=1)
        self._history.append(_FrameSegments(t_s, segments_um, grade_codes[rows]))
        self._previous_track_ids = track_ids
        self._previous_xy_um = xy_um
        while self._history[0].t_s < t_s - _TRAJECTORY_DURATION_S:
            self._history.popleft()
        return (
            np.concatenate([entry.segments_um for entry in self._history]),
            np.concatenate([entry.grade_codes for entry in self._history]),
        )

    def _draw_caption(self, caption: UInt8Array, t_s: float, px_per_um: float) -> None:
        """Draw the legend on the first line, and the time and the scale bar on the second."""
        scale = self._ui_scale

        def draw_text(text: str, x: int, line_index: int) -> int:
            origin = x, (17 + 19 * line_index) * scale
            end, _ = cv2.putText(caption, text, origin, _WHITE, self._font, 11 * scale)
            return int(end[0])

        x = 8 * scale
        for grade in self._grades:
            caption[8 * scale : 18 * scale, x : x + 10 * scale] = _GRADE_RGB[GRADES.index(grade)]
            x = draw_text(GRADE_LABELS[grade], x + 14 * scale, line_index=0) + 12 * scale
        draw_text(f"{t_s:.2f} s", 8 * scale, line_index=1)
        bar = fit_scale_bar(self._width / 4 / px_per_um, um_per_px=1 / px_per_um)
        bar_end = self._width - 70 * scale
        caption[30 * scale : 34 * scale, bar_end - round(bar.length_px) : bar_end] = _WHITE
        draw_text(bar.label, bar_end + 6 * scale, line_index=1)
