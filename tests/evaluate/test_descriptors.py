import numpy as np
import pytest

from livetrack.errors import InputError
from livetrack.evaluate.descriptors import (
    DESCRIPTORS,
    RelativeError,
    descriptor_errors,
    measure_descriptors,
)
from livetrack.evaluate.points import Points
from livetrack.evaluate.tracking import Comparison

FRAME = np.arange(300)
T_S = FRAME / 100


def build_track(amplitude_um=2.0, track_id=0, rows=slice(None), **options):
    """Return a track at 40 µm/s with a 6 Hz beat, at 0.5 µm per pixel."""
    xy_px = 2 * np.column_stack([40 * T_S, amplitude_um * np.sin(2 * np.pi * 6 * T_S)])
    return Points.of(FRAME[rows], np.full(300, track_id)[rows], xy_px[rows], T_S[rows], **options)


@pytest.mark.parametrize("rows", [slice(None), (FRAME < 100) | (FRAME > 112)])
def test_measure_descriptors_matches_analytic_values_with_or_without_gap(rows):
    table = measure_descriptors(build_track(track_id=9, rows=rows), 0.5)
    assert list(table["track_id"]) == [9]
    for name, value in {"vsl_um_s": 40, "vap_um_s": 40, "alh_um": 4, "bcf_hz": 12}.items():
        assert table[name][0] == pytest.approx(value, rel=0.03)


def test_descriptor_errors_attribute_reduced_amplitude_to_alh():
    errors = descriptor_errors(Comparison(build_track(), build_track(1.5, track_id=3)), 0.5)
    assert errors["alh_um"].bias_pct == pytest.approx(-25, abs=0.5)
    assert errors["alh_um"].median_pct == pytest.approx(25, abs=0.5)
    assert errors["bcf_hz"].median_pct < 0.5


def test_descriptor_errors_match_reported_ids_and_skip_nan():
    reported = {name: np.array([1.0, np.nan]) for name in DESCRIPTORS}
    reported |= {"track_id": np.array([8, 3]), "vsl_um_s": np.array([1.0, 44.0])}
    errors = descriptor_errors(Comparison(build_track(), build_track(track_id=3)), 0.5, reported)
    assert errors["vsl_um_s"].bias_pct == pytest.approx(10, abs=0.1)
    assert errors["alh_um"] == RelativeError()


def test_descriptor_errors_omit_beat_descriptors_for_boxes():
    errors = descriptor_errors(Comparison(build_track(boxes=True), build_track()), 0.5)
    assert {name for name, error in errors.items() if error.tracks} == {
        "vsl_um_s",
        "vap_um_s",
        "str",
    }


def test_descriptor_errors_exclude_immotile_cells():
    stationary = Points.of(FRAME, 0 * FRAME, np.random.default_rng(0).normal(0, 0.2, (300, 2)), T_S)
    assert descriptor_errors(Comparison(stationary, stationary), 0.5)["vcl_um_s"] == RelativeError()


def test_measure_descriptors_rejects_repeated_times():
    with pytest.raises(InputError, match="do not increase"):
        measure_descriptors(Points.of([0, 1], [0, 0], [(0, 0), (1, 1)], [1, 1]), 0.5)
