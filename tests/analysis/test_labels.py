from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from livetrack import analyze
from livetrack.analysis import labels
from livetrack.analysis.datasets import DatasetManifest, ReviewDataset, compute_results
from livetrack.analysis.labels import read_reviewed_frames
from livetrack.core.frame import Capture, Frame
from livetrack.errors import FileFormatError
from livetrack.pipeline.preset import Preset
from livetrack.simulate.simulation import Simulation
from livetrack.store.corrections import AddedCell, Corrections
from livetrack.store.run.export import export_run
from livetrack.store.run.writer import RunWriter
from tests.support.candidates import build_candidate_results, write_candidate_run
from tests.support.clips import SCALE, write_clip
from tests.support.datasets import SMALL_SCENE, write_run


def write_recorded_candidate_run(directory, capture):
    """Write the candidates' run with frames whose grey level is their index."""
    writer = RunWriter(directory, Preset(), print)
    writer.recorder.start()
    for result in build_candidate_results():
        writer.add_result(replace(result, capture=capture))
        pixels = np.full((60, 80), result.frame, np.uint8)
        writer.recorder.submit_frame(Frame.of(result.frame, result.t_s, pixels, capture))
    writer.close()
    return directory


def list_positions(frame, *, is_sperm):
    return frame.xy_px[frame.is_sperm == is_sperm].tolist()


def test_corrections_become_labels_in_image_pixels(tmp_path):
    write_recorded_candidate_run(tmp_path, Capture(0.5, roi_px=(8, 4), binning=2))
    export_run(tmp_path, corrections=Corrections(restored=[1], added=[AddedCell(0, 100, 50)]))
    frames = read_reviewed_frames(tmp_path)
    assert [frame.pixels[0, 0] for frame in frames] == list(range(0, 40, 4))
    for frame in frames:
        assert frame.head_length_px == 4.5
        assert list_positions(frame, is_sperm=True) == [[15.75, 27.75], [45.75, 22.75]]
        assert list_positions(frame, is_sperm=False) == [[55.75, 7.75]]

    export_run(tmp_path, corrections=Corrections(excluded=[1, 3]))
    assert [len(frame.id) for frame in read_reviewed_frames(tmp_path)] == [0] * 10


def test_frame_count_is_limited_with_even_spacing(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MAX_FRAME_COUNT", 4)
    export_run(write_recorded_candidate_run(tmp_path, Capture(0.5)))
    assert [frame.pixels[0, 0] for frame in read_reviewed_frames(tmp_path)] == [0, 16, 32]


def test_sample_labels_match_simulated_cells_in_each_field(tmp_path):
    scene = SMALL_SCENE.model_copy(update={"debris": 0})
    write_run(tmp_path / "run", scene, 2.5, record=True)
    manifest = DatasetManifest(run="../run", frames=((20, 50), (60, 90)))
    (tmp_path / "sample").mkdir()
    compute_results(ReviewDataset(tmp_path / "sample", manifest))
    frames = read_reviewed_frames(tmp_path / "sample")
    assert {frame.field for frame in frames} == {0, 1}
    simulation = Simulation(scene)
    times_by_image = {frame.pixels.tobytes(): frame.t_s for frame in simulation.frames(2.5)}
    for frame in frames:
        truth = simulation.truth(times_by_image[frame.pixels.tobytes()])
        assert np.median(cdist(truth.xy_px, frame.xy_px).min(axis=1)) < 2


def test_analyze_results_omit_excluded_track(tmp_path):
    path = write_clip(tmp_path / "clip.tif")
    analyze(path, tmp_path / "original", **SCALE)
    original = read_reviewed_frames(tmp_path / "original")
    excluded_id = int(original[5].id[0])
    analyze(path, tmp_path / "corrected", corrections=Corrections(excluded=[excluded_id]), **SCALE)
    corrected = read_reviewed_frames(tmp_path / "corrected")
    for before, after in zip(original, corrected, strict=True):
        assert set(after.id) == set(before.id) - {excluded_id}

    path.unlink()
    with pytest.raises(FileFormatError, match=r"clip\.tif"):
        read_reviewed_frames(tmp_path / "original")


def test_run_without_pixels_is_rejected(tmp_path):
    export_run(write_candidate_run(tmp_path))
    with pytest.raises(FileFormatError, match="no image of a counted field"):
        read_reviewed_frames(tmp_path)
