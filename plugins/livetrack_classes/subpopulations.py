"""Unsupervised clustering of tracks by their embeddings."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from livetrack.errors import FileFormatError, LimitError
from livetrack.plugin import (
    FloatArray,
    IntArray,
    ResultsReader,
    check_outputs_absent,
    escape_formula,
    format_csv_header,
    format_csv_row,
    open_atomic,
    wrap_write_errors,
)
from livetrack_classes.model import EMBEDDING_COLUMNS
from livetrack_classes.segments import IMMOTILE

MIN_TRACKS_PER_GROUP = 10

_MAX_AUTOMATIC_GROUP_COUNT = 6
_MIN_VARIANCE = 0.02
"""Covariance regularisation, so that a few tracks that coincide by chance do not form a group."""
_AVERAGED_COLUMNS = ("vsl_um_s", "vcl_um_s", *EMBEDDING_COLUMNS)
_TABLE_FILE_NAME = "subpopulations.csv"
_TABLE_COLUMNS = (
    "results",
    "track_id",
    "subpopulation",
    "class",
    "vsl_um_s",
    "vcl_um_s",
    "pc1",
    "pc2",
    "pc3",
)


class TrackEmbedding(NamedTuple):
    """Mean speeds and mean embedding of the motile segments of one track."""

    id: int
    modal_class: str
    """Most frequent class of its segments."""
    vsl_um_s: float
    vcl_um_s: float
    embedding: FloatArray
    weight_by_class: dict[str, float]
    """Sum of the weights of its segments in each class; see `TrackSegment.compute_weight`."""


class Clustering(NamedTuple):
    """Principal components and subpopulations of tracks."""

    components: FloatArray
    """(n, 3) first principal components of each track."""
    explained_variance_ratios: FloatArray
    group: IntArray
    """Subpopulation of each track, numbered from 1 by descending mean VSL."""


def read_motile_tracks(
    results: ResultsReader, analyser_name: str
) -> tuple[list[TrackEmbedding], Counter[tuple[str, str]]]:
    """Aggregate the analyser's findings by track, without the immotile segments.

    Returns:
        The tracks in order of ID, and the number of segments for each pair of a threshold class
        and a predicted class.
    """
    table_name = f"findings_{analyser_name}_cells.csv"
    if not (results.directory / table_name).exists():
        raise FileFormatError(
            f"{results.directory} has no track classes; analyse the recording with the setting "
            f"analysers={analyser_name}."
        )
    sums = defaultdict[int, FloatArray](lambda: np.zeros(len(_AVERAGED_COLUMNS)))
    class_counts = defaultdict[int, Counter[str]](Counter)
    class_weights = defaultdict[int, dict[str, float]](lambda: defaultdict(float))
    confusion_counts = Counter[tuple[str, str]]()
    with results.wrap_read_errors():
        for row in results.read_table(table_name):
            if row["class"] != IMMOTILE:
                track_id = int(row["track_id"])
                sums[track_id] += [float(row[key]) for key in _AVERAGED_COLUMNS]
                class_counts[track_id][row["class"]] += 1
                class_weights[track_id][row["class"]] += float(row["weight"])
                confusion_counts[row["by_thresholds"], row["class"]] += 1
    tracks = []
    for track_id in sorted(sums):
        means = sums[track_id] / class_counts[track_id].total()
        tracks.append(
            TrackEmbedding(
                id=track_id,
                modal_class=class_counts[track_id].most_common(1)[0][0],
                vsl_um_s=means[0],
                vcl_um_s=means[1],
                embedding=means[2:],
                weight_by_class=class_weights[track_id],
            )
        )
    return tracks, confusion_counts


def cluster_tracks(tracks: Sequence[TrackEmbedding], group_count: int | None = None) -> Clustering:
    """Fit a Gaussian mixture to the first three principal components of the embeddings.

    Args:
        tracks: At least `MIN_TRACKS_PER_GROUP` tracks per group.
        group_count: Number of mixture components; None selects it by BIC.
    """
    min_track_count = MIN_TRACKS_PER_GROUP * (group_count or 1)
    if len(tracks) < min_track_count:
        raise LimitError(
            f"Clustering requires {min_track_count} motile tracks, but there are {len(tracks)}; "
            "add recordings."
        )
    max_group_count = min(len(tracks) // MIN_TRACKS_PER_GROUP, _MAX_AUTOMATIC_GROUP_COUNT)
    candidate_counts = [group_count] if group_count else range(1, max_group_count + 1)
    # Identical tracks cause warnings, but give one group, which is correct.
    with warnings.catch_warnings(action="ignore"):
        pca = PCA(3, svd_solver="full")
        points = pca.fit_transform(np.stack([track.embedding for track in tracks]))
        mixtures = (
            GaussianMixture(count, reg_covar=_MIN_VARIANCE, n_init=3, random_state=0).fit(points)
            for count in candidate_counts
        )
        labels = min(mixtures, key=lambda mixture: mixture.bic(points)).predict(points)
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    mean_vsl_um_s = np.bincount(labels, [track.vsl_um_s for track in tracks]) / sizes
    return Clustering(
        components=points,
        explained_variance_ratios=np.nan_to_num(pca.explained_variance_ratio_),
        group=1 + (-mean_vsl_um_s).argsort().argsort()[labels],
    )


def write_subpopulations(
    results_directories: Sequence[Path],
    output_directory: Path,
    group_count: int | None,
    *,
    overwrite: bool,
) -> Path:
    """Cluster the tracks of several samples jointly, and write a table with a row per track.

    Args:
        results_directories: Results that contain findings of the `classes` analyser.
        output_directory: Destination of subpopulations.csv.
        group_count: Number of subpopulations; None selects it by BIC.
        overwrite: Whether to replace an existing table.

    Returns:
        The path of the table.
    """
    if not overwrite:
        check_outputs_absent(output_directory, [_TABLE_FILE_NAME])
    sourced_tracks = [
        (directory, track)
        for directory in results_directories
        for track in read_motile_tracks(ResultsReader(directory), "classes")[0]
    ]
    clustering = cluster_tracks([track for _, track in sourced_tracks], group_count)
    rows = [
        [
            escape_formula(str(directory)),
            str(track.id),
            str(group),
            escape_formula(track.modal_class),
            *(f"{value:.3f}" for value in (track.vsl_um_s, track.vcl_um_s, *components)),
        ]
        for (directory, track), group, components in zip(
            sourced_tracks, clustering.group, clustering.components, strict=True
        )
    ]
    path = output_directory / _TABLE_FILE_NAME
    with wrap_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            file.write(format_csv_header(_TABLE_COLUMNS, (text for row in rows for text in row)))
            file.writelines(map(format_csv_row, rows))
    return path
