"""The positions of a sample's captured fields, so that an area that several show counts once."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from livetrack.errors import FileFormatError
from livetrack.motility.overlap import Footprint, OverlapEstimator
from livetrack.store.files import open_atomic, wrap_write_errors
from livetrack.store.run.reader import Run

_FILE_NAME = "footprints.json"

type _Point = tuple[float, float]


class _StoredFootprint(msgspec.Struct, frozen=True):
    """A value of footprints.json, whose keys are field numbers."""

    landmarks_um: list[_Point]
    is_cell: list[bool]
    size_um: _Point
    reported_origin_um: _Point
    group: int
    origin_um: _Point


def register_field(directory: Path, number: int, run_directory: Path, frames: range) -> None:
    """Locate a new field among the sample's earlier ones, and store its footprint."""
    earlier = {key: each for key, each in _read_footprints(directory).items() if key < number}
    estimator = OverlapEstimator(earlier)
    with Run(run_directory) as run:
        for result in run.results(frames.start, frames.stop):
            view = replace(result.view, field=number)
            estimator.add_frame(result.t_s, result.capture, view, result.tracks)
    stored = {
        key: _StoredFootprint(
            landmarks_um=list(map(_encode_point, footprint.landmarks_um.tolist())),
            is_cell=footprint.is_cell.tolist(),
            size_um=_encode_point(footprint.size_um),
            reported_origin_um=_encode_point(footprint.reported_origin_um),
            group=footprint.group,
            origin_um=_encode_point(footprint.origin_um),
        )
        for key, footprint in estimator.footprints.items()
    }
    with wrap_write_errors(directory), open_atomic(directory / _FILE_NAME) as file:
        file.write(msgspec.json.encode(stored))


def compute_field_weights(directory: Path, numbers: Iterable[int]) -> dict[int, float]:
    """Return each captured field's share of its area, of which the others may show a part."""
    return OverlapEstimator(_read_footprints(directory)).compute_weights(list(numbers))


def _read_footprints(directory: Path) -> dict[int, Footprint]:
    if not (path := directory / _FILE_NAME).exists():
        return {}
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=dict[int, _StoredFootprint])
    except (OSError, msgspec.DecodeError) as error:
        raise FileFormatError(f"Cannot read {path} ({error}). Restore it from a copy.") from error
    return {
        number: Footprint(
            landmarks_um=np.array([complex(*point) for point in each.landmarks_um], np.complex128),
            is_cell=np.array(each.is_cell, np.bool_),
            size_um=complex(*each.size_um),
            reported_origin_um=complex(*each.reported_origin_um),
            group=each.group,
            origin_um=complex(*each.origin_um),
        )
        for number, each in stored.items()
    }


def _encode_point(point: complex) -> _Point:
    return round(point.real, 2), round(point.imag, 2)
