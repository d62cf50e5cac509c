"""Errors of traced flagella against the true ones of a simulation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.errors import FileFormatError
from livetrack.evaluate.descriptors import RelativeError, summarise_errors
from livetrack.evaluate.tracking import Comparison
from livetrack.store.centrelines import (
    FLAGELLA_FILE_NAME,
    TRUE_CENTRELINES_FILE_NAME,
    TRUE_FLAGELLA_FILE_NAME,
    CentrelineReader,
)
from livetrack.store.csv_io import open_table

COMPARED_MEASURES = ("beat_hz", "wavelength_um", "length_um")


@dataclass(frozen=True, slots=True)
class FlagellumErrors:
    """The errors of the flagella of the matched tracks."""

    traced_pct: float | None
    """Percentage of all true cell-frames that have a trace."""
    median_distance_um: float | None
    """Median over the traces of their mean distance from the true centreline."""
    p95_distance_um: float | None
    """The 95th percentile of the same distances."""
    measures: dict[str, RelativeError]
    """By the names in `COMPARED_MEASURES`, for the cells that beat."""


def compute_flagellum_errors(
    comparison: Comparison, results_directory: Path, truth_directory: Path
) -> FlagellumErrors | None:
    """Score the flagella, or return None unless both directories have centrelines."""
    traced_reader = CentrelineReader(results_directory)
    true_reader = CentrelineReader(truth_directory, TRUE_CENTRELINES_FILE_NAME)
    if not (traced_reader.exists and true_reader.exists and comparison.has_tracks):
        return None
    true_tracks, predicted_tracks = comparison.matched_tracks
    true_ids = comparison.truth.index_tracks()[0][true_tracks].tolist()
    predicted_ids = comparison.predicted.index_tracks()[0][predicted_tracks].tolist()
    true_ids_by_predicted = dict(zip(predicted_ids, true_ids, strict=True))
    distances_um: list[float] = []
    for frame_index in np.unique(comparison.truth.frame).tolist():
        traced, truth = traced_reader.read_frame(frame_index), true_reader.read_frame(frame_index)
        # The ids of points are text.
        ids = [true_ids_by_predicted.get(str(each), "") for each in traced["track_id"].tolist()]
        _, rows, true_rows = np.intersect1d(
            np.array(ids, str), truth["track_id"].astype(str), return_indices=True
        )
        if len(rows) and truth["xy_um"].shape[1] > 1:
            distances_um += measure_distances(
                traced["xy_um"][rows], truth["xy_um"][true_rows]
            ).tolist()

    measured = _read_measures(results_directory / FLAGELLA_FILE_NAME, predicted_ids)
    expected = _read_measures(truth_directory / TRUE_FLAGELLA_FILE_NAME, true_ids)
    is_beating = expected[:, COMPARED_MEASURES.index("beat_hz")] > 0
    return FlagellumErrors(
        traced_pct=100 * len(distances_um) / len(comparison.truth)
        if len(comparison.truth)
        else None,
        median_distance_um=float(np.median(distances_um)) if distances_um else None,
        p95_distance_um=float(np.percentile(distances_um, 95)) if distances_um else None,
        measures={
            name: summarise_errors(measured[is_beating, column], expected[is_beating, column])
            for column, name in enumerate(COMPARED_MEASURES)
        },
    )


def measure_distances(traced_um: Float32Array, true_um: Float32Array) -> FloatArray:
    """Return the mean distance of the points of each trace from its true polyline.

    Both arguments have the shape (n, points, 2), with NaN beyond the end of a line.
    """
    points = (traced_um @ (1, 1j))[:, :, None]
    vertices = (true_um @ (1, 1j))[:, None]
    starts, segments = vertices[..., :-1], np.diff(vertices)
    projections = ((points - starts) * segments.conj()).real / np.abs(segments) ** 2
    distances_um = np.abs(points - starts - projections.clip(0, 1) * segments)
    return np.asarray(np.nanmean(np.fmin.reduce(distances_um, axis=2), axis=1))


def _read_measures(path: Path, track_ids: list[str]) -> FloatArray:
    """Return the (tracks, measures) values of `COMPARED_MEASURES`, with NaN for unknown ones."""
    try:
        with open_table(path) as table:
            values = {
                row["track_id"]: [float(row[name] or "nan") for name in COMPARED_MEASURES]
                for row in table.iter_records()
            }
    except (OSError, ValueError, LookupError) as error:
        raise FileFormatError(f"{path} is missing or damaged; create it again.") from error
    unknown = [np.nan] * len(COMPARED_MEASURES)
    rows = [values.get(track_id, unknown) for track_id in track_ids]
    return np.reshape(rows, (-1, len(COMPARED_MEASURES)))
