import csv
import shutil
from dataclasses import fields
from html import unescape
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from livetrack.acquire.files import read_image
from livetrack.acquire.micromanager.cameras import ReplayCamera
from livetrack.analysis import analyze
from livetrack.core.frame import Capture, Frame
from livetrack.errors import InputError
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import load_preset
from livetrack.plugin.findings import AnalyserInput
from livetrack.rules.schema import load_rules
from livetrack.stream.client import Client
from livetrack_embryo import WEIGHTS
from livetrack_embryo.cli import app
from livetrack_embryo.crop import CropWindow, compute_convex_hull_mask
from livetrack_embryo.ensemble import (
    EnsemblePrediction,
    SegmentationEnsemble,
    compute_jaccard_index,
)
from livetrack_embryo.evaluate import compute_overlap_metrics, evaluate_ensemble
from livetrack_embryo.labelled import LabelledImage, pair_images_with_masks, read_labelled_image
from livetrack_embryo.measure import EmbryoMeasurements, compute_angular_coverage
from livetrack_embryo.segment import segment_image
from livetrack_embryo.synthetic.ranges import TRAINING, UNSEEN
from livetrack_embryo.synthetic.scene import NEGATIVE_SUBJECTS, RegionLabel, generate_image
from tests.support.live import run_in_background
from tests.support.waiting import TIMEOUT_S

PRESET = load_preset("embryo")


def generate_labelled_image(seed, subject="blastocyst", ranges=TRAINING):
    image, parts = generate_image(np.random.default_rng([77, seed]), subject, ranges)
    return LabelledImage(image, parts == RegionLabel.TROPHECTODERM)


IMAGE, RING = generate_labelled_image(0)


@pytest.fixture(scope="module")
def ensemble():
    return SegmentationEnsemble(WEIGHTS)


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def draw_elliptical_ring(radius_px, thickness_px, elongation=1.0):
    y, x = np.ogrid[-250:250, -250:250]
    a, b = radius_px * elongation, radius_px
    return (np.hypot(x / a, y / b) <= 1) & (
        np.hypot(x / (a - thickness_px), y / (b - thickness_px)) > 1
    )


@given(st.floats(50, 180), st.floats(5, 30), st.floats(1, 1.3))
def test_measurements_match_geometry_of_elliptical_ring(radius_px, thickness_px, elongation):
    a, b = radius_px * elongation, radius_px
    sizes = EmbryoMeasurements.from_mask(draw_elliptical_ring(radius_px, thickness_px, elongation))
    assert sizes.area == pytest.approx(np.pi * thickness_px * (a + b - thickness_px), rel=0.02)
    assert sizes.thickness == pytest.approx(thickness_px, rel=0.03)
    assert sizes.diameter == pytest.approx(2 * np.sqrt(a * b), rel=0.01)


def test_angular_coverage_equals_fraction_of_ring_present():
    ring = draw_elliptical_ring(100, 10)
    assert compute_angular_coverage(ring) == 1
    ring[:250, 250:] = False
    assert compute_angular_coverage(ring) == pytest.approx(0.75, abs=0.04)


@given(st.floats(200, 300), st.floats(200, 300), st.floats(230, 400))
def test_paste_crop_inverts_crop_image(x_px, y_px, side_px):
    ring, window = draw_elliptical_ring(60, 15), CropWindow(x_px, y_px, side_px)
    back = window.paste_crop(window.crop_image(ring * np.uint8(255), 128), ring.shape) > 127
    assert compute_jaccard_index(back, ring) > 0.96


def test_overlap_metrics_match_definitions():
    result, truth = np.array([1, 1, 1, 0, 0], bool), np.array([0, 0, 1, 1, 0], bool)
    assert compute_overlap_metrics(result, truth) == pytest.approx(
        (1 / 4, 2 / 5, 1 / 3, 1 / 2, 2 / 5)
    )


def test_unseen_ranges_exclude_training_ranges():
    for name in (field.name for field in fields(TRAINING) if field.name != "size_px"):
        (low, high), (unseen_low, unseen_high) = getattr(TRAINING, name), getattr(UNSEEN, name)
        assert unseen_high <= low or high <= unseen_low


def test_ensemble_segments_only_blastocysts_with_unseen_parameters(ensemble):
    images = [generate_labelled_image(seed, ranges=UNSEEN) for seed in range(6)]
    images += [
        generate_labelled_image(seed, subject) for seed, subject in enumerate(NEGATIVE_SUBJECTS)
    ]
    noise = np.random.default_rng(0).integers(0, 256, (200, 300), np.uint8)
    images += [LabelledImage(each, each < 0) for each in (noise, 0 * noise, noise[:16])]
    scores = evaluate_ensemble(ensemble, images)
    assert (scores.blastocyst_count, scores.rejected_count, scores.false_positive_count) == (
        6,
        0,
        0,
    )
    assert scores.means_pct["Jaccard"] > 82


def test_segmentation_gives_closed_ring_only_for_real_blastocysts(ensemble, data):
    for name in "fig1_focus1", "fig3_sample3_focus1":
        result = segment_image(ensemble, read_image(data / "embryo" / f"{name}.jpg"))
        _, thickness, diameter = EmbryoMeasurements.from_mask(result.ring)
        assert compute_angular_coverage(result.ring) == 1
        assert 0.03 < thickness / diameter < 0.1
    assert (
        segment_image(ensemble, read_image(next(data.glob("visem/**/*.mp4")))).blastocyst_count == 0
    )


def test_segmentation_selects_most_central_of_several_blastocysts(ensemble):
    field = cv2.copyMakeBorder(IMAGE, 300, 244, 400, 544, cv2.BORDER_REPLICATE)
    field[20:276, 900:1156] = IMAGE
    result = segment_image(ensemble, field)
    assert result.blastocyst_count == 2
    assert compute_jaccard_index(result.ring, np.pad(RING, ((300, 244), (400, 544)))) > 0.8


def test_segmentation_rejects_cropped_or_tiny_embryo(ensemble):
    left = np.flatnonzero(RING.any(axis=0))[0]
    assert "edge" in segment_image(ensemble, IMAGE[:, left + 16 :].copy()).reason
    tiny = segment_image(ensemble, cv2.resize(IMAGE, (100, 100), interpolation=cv2.INTER_AREA))
    assert "pixels across" in tiny.reason
    assert not tiny.ring.any()


def test_segmentation_rejects_image_with_low_agreement():
    class DisagreeingEnsemble(SegmentationEnsemble):
        def predict_mask(self, image, window):
            return EnsemblePrediction(super().predict_mask(image, window).ring, 0.6)

    assert "disagree" in segment_image(DisagreeingEnsemble(WEIGHTS), IMAGE).reason


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_segmentation_is_invariant_to_inversion(ensemble, dtype):
    inverted = np.iinfo(dtype).max - IMAGE.astype(dtype)
    rings = (segment_image(ensemble, image).ring for image in (IMAGE, inverted))
    assert compute_jaccard_index(*rings) > 0.99


@pytest.mark.parametrize("has_cavity", [True, False])
def test_segmentation_rejects_solid_disc_even_if_networks_agree(has_cavity):
    """The mask is a ring that the image does not show, or a disc."""
    disc = compute_convex_hull_mask(RING)

    class ConfidentEnsemble(SegmentationEnsemble):
        def predict_mask(self, image, window):
            mask = RING if has_cavity else disc
            return EnsemblePrediction(window.crop_image(mask.view(np.uint8), 256), 0.95)

    with patch(
        "livetrack_embryo.segment.find_blastocysts", return_value=[CropWindow.from_mask(disc)]
    ):
        image = np.where(disc, 90, 180).astype(np.uint8) if has_cavity else IMAGE
        assert "solid" in segment_image(ConfidentEnsemble(WEIGHTS), image).reason


def test_default_mask_is_finest_network_and_ensemble_is_available(ensemble):
    window = CropWindow.from_mask(RING)
    expected = cv2.resize(
        ensemble.members[-1].predict_rotations(IMAGE, window)[:, 0].mean(0),
        (256, 256),
        interpolation=cv2.INTER_CUBIC,
    )
    finest, mean = (
        compute_jaccard_index(each.predict_mask(IMAGE, window).ring > 0.5, expected > 0.5)
        for each in (ensemble, SegmentationEnsemble(WEIGHTS, mask_source="ensemble"))
    )
    assert 0.85 < mean < 0.99 < finest


def test_segment_command_writes_row_and_mask_per_image_without_guessing_scale(tmp_path):
    (directory := tmp_path / "in").mkdir()
    Image.fromarray(IMAGE).convert("RGBA").save(directory / "&é.png")
    tifffile.imwrite(
        directory / "&é.tif",
        IMAGE * np.uint16(16),
        resolution=(2e4, 2e4),
        resolutionunit="CENTIMETER",
    )
    Image.new("L", (90, 60)).save(directory / "blank.bmp")
    (directory / "cut.png").write_bytes((directory / "&é.png").read_bytes()[:900])
    with pytest.raises(InputError, match=r"cut\.png is cut off"):
        run_command("segment", directory, "--out", output_directory := directory / "results")
    unscaled, scaled, blank, truncated = read_table(output_directory / "embryos.csv")
    mask = read_image(output_directory / "&é_te.png") > 0
    assert compute_jaccard_index(mask, RING) > 0.8
    assert int(unscaled["te_area_px"]) == mask.sum()
    assert unscaled["te_area_um2"] == unscaled["diameter_um"] == unscaled["reason"] == ""
    assert float(scaled["te_area_um2"]) == pytest.approx(mask.sum() / 4, rel=0.01)
    assert float(scaled["diameter_um"]) == pytest.approx(
        EmbryoMeasurements.from_mask(RING).diameter / 2, rel=0.02
    )
    assert unscaled["validation"] == "unvalidated on real embryos"
    assert (blank["reason"], blank["te_area_px"]) == ("no blastocyst was found", "")
    assert not read_image(output_directory / "blank_te.png").any()
    assert "damaged" in truncated["reason"]
    assert (output_directory / "&é (2)_overlay.png").exists()
    report = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "Unvalidated on real embryos" in report
    assert "&é" not in report
    assert "&é" in unescape(report)
    with pytest.raises(InputError, match="already holds"):
        run_command("segment", directory, "--out", output_directory)
    with pytest.raises(InputError, match="holds the images themselves"):
        run_command("segment", directory, "--out", directory)


@pytest.fixture
def time_lapse_path(tmp_path):
    """An embryo that grows by 8% every ten minutes."""
    frames = [CropWindow(128, 128, 300 / 1.08**step).crop_image(IMAGE, 256) for step in range(3)]
    metadata = {"axes": "TYX", "unit": "um", "finterval": 600}
    path = tmp_path / "lapse.tif"
    tifffile.imwrite(path, np.uint8(frames), imagej=True, resolution=(2, 2), metadata=metadata)
    return path


@pytest.mark.parametrize("name", ["embryos.csv", "findings_embryo.csv"])
def test_time_lapse_reports_growth(time_lapse_path, tmp_path, name):
    if name == "embryos.csv":
        run_command("segment", time_lapse_path, "--out", tmp_path / "out")
    else:
        analyze(time_lapse_path, tmp_path / "out", preset=PRESET)
    rows = read_table(tmp_path / "out" / name)
    assert [float(row["t_s"]) for row in rows] == pytest.approx([0, 600, 1200])
    diameters_um = np.array([float(row["diameter_um"]) for row in rows])
    assert diameters_um[1:] / diameters_um[:-1] == pytest.approx(1.08, abs=0.02)
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Time, min" in report
    assert "motil" not in report.partition("<body>")[2].lower()


def test_rule_fires_when_diameter_exceeds_threshold(time_lapse_path, tmp_path):
    analyze(time_lapse_path, tmp_path / "plain", preset=PRESET)
    second_um = float(read_table(tmp_path / "plain/findings_embryo.csv")[1]["diameter_um"])
    (rules := tmp_path / "rules.toml").write_text(
        '[[rule]]\nname = "grown"\n'
        f'when = {{ stat = "embryo.diameter_um", above = {second_um + 1} }}'
        '\ndo = [{ action = "snapshot" }]'
    )
    analyze(time_lapse_path, tmp_path / "out", preset=PRESET, rules=load_rules(rules))
    assert [row["cause_frame"] for row in read_table(tmp_path / "out/decisions.csv")] == ["2"]


def test_segment_command_times_each_directory_separately(tmp_path):
    for name in "A/t2.png", "A/t10.png", "B/t1.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(IMAGE).save(tmp_path / name)
    run_command("segment", tmp_path, "--interval-min", 5, "--out", tmp_path / "out")
    assert [row["t_s"] for row in read_table(tmp_path / "out" / "embryos.csv")] == ["0", "300", "0"]


def test_analyser_uses_sensor_pixels_with_binning():
    capture = Capture(0.5, roi_px=(100, 40), binning=2, stage_um=(900, 70))
    analyser_input = AnalyserInput(
        0, capture, (256, 256), None, None, None, Frame.of(0, 0, IMAGE, capture)
    )
    result = create_component("analyser", "embryo", PRESET).analyse(analyser_input)
    assert result.values["diameter_um"] == pytest.approx(
        EmbryoMeasurements.from_mask(RING).diameter, rel=0.02
    )
    corner = np.argwhere(RING).min(axis=0)[::-1] * 2 + (100, 40)
    assert np.concatenate(result.outlines_px).min(axis=0) == pytest.approx(corner, abs=5)


def test_live_analysis_on_request_matches_snapshot(tmp_path):
    tifffile.imwrite(tmp_path / "still.tif", np.array([IMAGE] * 600))
    camera = ReplayCamera(tmp_path / "still.tif", fps=4, um_per_px=0.5)
    preset = load_preset("embryo", ["plugins.embryo.every_s=0"])
    with (
        run_in_background(camera, preset=preset, out=tmp_path / "run") as live,
        Client(live.daemon.endpoint, ["finding", "status"]) as client,
    ):
        assert client.receive(TIMEOUT_S)
        live.commander.act("analyse", analyser="embryo")
        while getattr(result := client.receive(TIMEOUT_S), "analyser", None) != "embryo":
            assert result
        live.commander.act("snapshot")
        live.wait_camera_time(0.5)
    assert result.values["diameter_um"] == pytest.approx(
        EmbryoMeasurements.from_mask(RING).diameter / 2, rel=0.02
    )
    run_command("segment", tmp_path / "run" / "snapshots", "--out", tmp_path / "out")
    (snapshot,) = read_table(tmp_path / "out" / "embryos.csv")
    assert float(snapshot["diameter_um"]) == pytest.approx(result.values["diameter_um"], rel=1e-4)
    assert len(result.outlines_px) >= 2
    assert len(read_table(tmp_path / "run" / "findings_embryo.csv")) == 1


def test_evaluate_command_scores_simulated_files(tmp_path):
    run_command("simulate", "--out", tmp_path, "--count", 2, "--look", "hoffman")
    assert set(np.unique(read_image(tmp_path / "parts" / "embryo_0.png"))) == set(RegionLabel)
    output = run_command("evaluate", tmp_path / "images", tmp_path / "masks")
    assert float(output.partition("Jaccard")[2].split()[0]) > 75
    (tmp_path / "masks" / "embryo_1_te.png").unlink()
    with pytest.raises(InputError, match=r"embryo_1\.png has no mask"):
        run_command("evaluate", tmp_path / "images", tmp_path / "masks")


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("A_mask.png", RING * np.uint8(1)),
        ("a TE_Mask.tif", ~RING),
        ("a_te.jpg", RING * np.uint8(255)),
        ("a_mask.jpg", RING[..., None] * np.uint8([255, 0, 0])),
        ("a_te.png", RING[..., None] * np.uint8([0, 0, 0, 255])),
        ("a-te.png", RING[..., None] * np.uint8([0, 0, 0, 255]) | np.uint8([255, 255, 255, 0])),
    ],
)
def test_mask_reader_accepts_common_encodings(tmp_path, name, mask):
    Image.fromarray(IMAGE).save(tmp_path / "a.bmp")
    Image.fromarray(mask).save(tmp_path / name)
    (pair,) = pair_images_with_masks(tmp_path, tmp_path)
    assert compute_jaccard_index(read_labelled_image(*pair).ring, RING) > 0.99


def test_pairing_accepts_single_image_and_mask(tmp_path):
    for path in (pair := (tmp_path / "a.png", tmp_path / "a_te.png")):
        path.touch()
    assert pair_images_with_masks(*pair) == [pair]


def test_mask_reader_rejects_multiple_labels_solid_disc_or_wrong_size(tmp_path):
    Image.fromarray(IMAGE).save(image := tmp_path / "a.png")
    for message, mask in {
        "several parts": generate_image(np.random.default_rng(0)).parts,
        "save both at the same size": RING[1:],
        "solid shape": compute_convex_hull_mask(RING),
        "without its cavity": np.hypot(*np.ogrid[-128:128, -128:128]) < 120,
    }.items():
        Image.fromarray(mask).save(tmp_path / "mask.png")
        with pytest.raises(InputError, match=message):
            read_labelled_image(image, tmp_path / "mask.png")


def test_ensemble_rejects_directory_of_other_networks(tmp_path):
    with pytest.raises(InputError, match="holds no networks"):
        SegmentationEnsemble(tmp_path)
    shutil.copy(
        WEIGHTS.parents[1] / "livetrack_classes/weights/encoder.onnx", tmp_path / "unet_9.onnx"
    )
    with pytest.raises(InputError, match="does not fit"):
        SegmentationEnsemble(tmp_path)


def test_train_command_writes_model_that_segment_accepts(tmp_path):
    pytest.importorskip("torch")
    run_command("simulate", "--out", tmp_path, "--count", 2)
    quick = "--synthetic", 2, "--size", 96, "--steps", 2
    run_command(
        "train", tmp_path / "images", tmp_path / "masks", "--out", tmp_path / "model", *quick
    )
    run_command(
        "segment", tmp_path / "images", "--out", tmp_path / "out", "--model", tmp_path / "model"
    )
    assert all(
        row["validation"].startswith("own") for row in read_table(tmp_path / "out/embryos.csv")
    )
