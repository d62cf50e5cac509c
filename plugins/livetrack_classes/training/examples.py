"""Labelled training segments, from tables of tracks and from simulation."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livetrack.errors import ConfigurationError, FileFormatError
from livetrack.evaluate.points import Points
from livetrack.evaluate.readers import read_labels, read_points, read_summary
from livetrack.plugin import FloatArray, MotilitySettings, check_calibration
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation
from livetrack_classes.model import LabelArray
from livetrack_classes.segments import IMMOTILE, SEGMENT_DURATION_S, TrackSegment, split_track

BALANCED_MIX = Mix(slp=1, ssp=1, nsp=1, np=1)
"""Equal numbers of cells in Elia's four classes."""

_DEFAULT_THRESHOLDS = MotilitySettings()
_CELLS_PER_SCENE = 40


class LabelledSegment(NamedTuple):
    """A segment of a motile cell, with its class."""

    segment: TrackSegment
    label: str
    source: str
    """Path of its file; empty for a simulated segment."""
    track_id: str


def read_examples(
    path: Path, *, elia: bool, fps: float | None = None, um_per_px: float | None = None
) -> list[LabelledSegment]:
    """Read the labelled motile segments of a table of tracks.

    Args:
        path: A results directory, or a CSV file of points.
        elia: If True, label by Elia's thresholds; otherwise by the `label` column.
        fps: Frame rate; overrides the table's times.
        um_per_px: Pixel size; overrides that of a results directory.
    """
    check_calibration(fps, um_per_px)
    points = read_points(path / "points.csv" if path.is_dir() else path)
    if path.is_dir():
        um_per_px = um_per_px or read_summary(path / "summary.json").um_per_px
    t_s = points.frame / fps if fps else points.t_s
    if np.isnan(t_s).any():
        raise ConfigurationError(f"{path} does not state its frame rate. Specify `fps`.")
    if um_per_px is None:
        raise ConfigurationError(f"{path} does not state its pixel size. Specify `um_per_px`.")
    labels = None if elia else read_labels(path / "tracks.csv" if path.is_dir() else path)
    examples = []
    for track_id, segment in _iter_segments(points, t_s, um_per_px):
        threshold_class = segment.classify_by_thresholds(_DEFAULT_THRESHOLDS)
        label = threshold_class if labels is None else labels.get(track_id)
        if label and IMMOTILE not in (threshold_class, label.lower()):
            examples.append(LabelledSegment(segment, label, str(path), track_id))
    return examples


def simulate_examples(count: int, seed: int) -> list[LabelledSegment]:
    """Simulate motile segments with random speed, beat, frame rate and noise.

    Their labels come from Elia's thresholds.
    """
    rng = np.random.default_rng(seed)
    examples: list[LabelledSegment] = []
    while len(examples) < count:
        factors = np.exp(rng.normal(0, 0.3, 4).clip(-1, 1))
        scene = Scene(
            **dict(zip(("speed", "beat", "amplitude", "wander"), factors, strict=True)),
            seed=int(rng.integers(10**6, 2**32)),
            cells=_CELLS_PER_SCENE,
            debris=0,
            mix=BALANCED_MIX.model_copy(update={"hyperactivated": 0.2}),
            fps=rng.choice([15, 20, 25, 30, 50, 60, 60, 100, 200]),
        )
        for segment in simulate_segments(scene, rng.exponential(0.1), rng):
            if (label := segment.classify_by_thresholds(_DEFAULT_THRESHOLDS)) != IMMOTILE:
                examples.append(
                    LabelledSegment(segment, label, source="", track_id=str(len(examples)))
                )
    return examples[:count]


def simulate_segments(
    scene: Scene, noise_um: float, rng: np.random.Generator
) -> Iterator[TrackSegment]:
    """Yield the first second of each simulated cell that remains in the field of view.

    Args:
        scene: The scene to simulate.
        noise_um: Standard deviation of the added localisation noise, per axis.
        rng: Source of that noise.
    """
    truths = list(Simulation(scene).truths(SEGMENT_DURATION_S))
    points = Points.stack((truth.id, truth.xy_px, truth.t_s) for truth in truths)
    for _, segment in _iter_segments(points, points.t_s, scene.um_per_px):
        if len(segment.t_s) == len(truths):
            noise = rng.normal(0, noise_um, (len(truths), 2)) @ (1, 1j)
            yield TrackSegment(segment.t_s, segment.position_um + noise)


def get_labels(examples: Sequence[LabelledSegment]) -> LabelArray:
    """Return the labels of the examples as an array."""
    return np.array([example.label for example in examples], np.str_)


def _iter_segments(
    points: Points, t_s: FloatArray, um_per_px: float
) -> Iterator[tuple[str, TrackSegment]]:
    """Yield each classifiable segment of the sperm tracks, with its track ID."""
    if not points.has_tracks:
        raise FileFormatError("The points have no track IDs; add a unique track_id per cell.")
    track_ids, track_indices = points.index_tracks()
    rows = np.flatnonzero(points.is_sperm)
    if not len(rows):
        return
    rows = rows[track_indices[rows].argsort(kind="stable")]
    for track_rows in np.split(rows, np.flatnonzero(np.diff(track_indices[rows])) + 1):
        track_id = str(track_ids[track_indices[track_rows[0]]])
        if not (np.diff(t_s[track_rows]) > 0).all():
            raise FileFormatError(f"The times of track {track_id} do not increase. Specify `fps`.")
        for segment in split_track(t_s[track_rows], points.xy_px[track_rows] * um_per_px):
            yield track_id, segment
