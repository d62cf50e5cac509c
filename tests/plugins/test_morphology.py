import csv
import json
import shutil
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from benchmarks.trials.smears import (
    UM_PER_PX,
    render_crop,
    render_defects,
    render_six_heads,
    render_smear,
    write_labelled_crops,
)
from livetrack.acquire.files.stills import StillImage
from livetrack.acquire.micromanager.cameras import ReplayCamera
from livetrack.analysis import analyze
from livetrack.core.frame import Capture, Frame, convert_to_grey
from livetrack.errors import InputError
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import load_preset
from livetrack.plugin.findings import AnalyserInput
from livetrack.store.results import ResultsReader
from livetrack_morphology import WEIGHTS
from livetrack_morphology.cli import app
from livetrack_morphology.heads import segment_head
from livetrack_morphology.metadata import METADATA_FILE_NAME, ModelMetadata
from livetrack_morphology.network import NETWORK_FILE_NAME
from livetrack_morphology.prototypes import PROTOTYPES_FILE_NAME
from livetrack_morphology.scoring import is_correct
from tests.support.live import build_rules, run_in_background

SIX_LABELS = ["normal", "abnormal", "normal", "normal", "abnormal", "normal"]


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def read_table(directory):
    with (directory / "heads.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def create_analyser(*assignments):
    return create_component("analyser", "morphology", load_preset("human-smear", assignments))


def judge_image(analyser, image, um_per_px=None):
    colour = image if image.ndim == 3 else None
    still = StillImage(Path(), convert_to_grey(image), colour, um_per_px)
    return analyser.revise_rows(analyser.examine(still).rows)


@pytest.fixture(scope="module")
def examine():
    return partial(judge_image, create_analyser())


@settings(max_examples=20)
@given(st.floats(0, 6.3), st.floats(0.8, 3), st.floats(1.2, 2.2), st.floats(0.7, 2))
def test_segment_head_measures_and_orients_head_at_any_pose(angle, zoom, ellipticity, blur_px):
    length, width, side = 26 * zoom * ellipticity, 26 * zoom, round(140 * zoom)
    centre = side / 2 + 4, side / 2 - 3
    head = segment_head(
        render_smear([(*centre, angle, length, width)], (side, side), blur_px=blur_px)
    )
    assert (head.length_px, head.width_px) == pytest.approx((length, width), rel=0.06)
    assert head.area_px == pytest.approx(np.pi * length * width / 4, rel=0.08)
    assert head.centre_px == pytest.approx(centre, abs=1.5 * zoom)
    assert head.cutout[52, 48, 1] > head.cutout[76, 48, 1] + 30


@given(st.integers(1, 60), st.integers(1, 400), st.sampled_from([1, 2, 256]), st.integers(0, 9))
def test_examine_gives_label_or_reason_for_arbitrary_image(examine, rows, columns, levels, seed):
    image = np.random.default_rng(seed).integers(0, levels, (rows, columns), np.uint8)
    image = np.pad(image, ((15, 0), (15, 0)), constant_values=255 * (seed % 2))
    assert all(row.get("label") or row["reason"] for row in examine(image))


def test_own_model_finds_each_head_once_and_rejects_truncated_head(own_rates):
    heads, swollen_midpiece, at_edge = (
        render_six_heads()[1],
        (145, 95, 0, 40, 20),
        (4, 175, 0, 45, 29),
    )
    image = render_smear([*heads, swollen_midpiece, at_edge], (352, 480))
    image = image * np.linspace(0.7, 1, 480)[:, None]
    rows = judge_image(create_analyser(own_rates), image.astype(np.uint8), UM_PER_PX)
    truncated = rows.pop(3)
    rows.sort(key=lambda row: (row["y_px"] > 175, row["x_px"]))
    assert [row["label"] for row in rows] == SIX_LABELS
    measured = [[row[key] for key in ("x_px", "y_px", "length_um", "width_um")] for row in rows]
    assert measured / np.array([1, 1, 0.1, 0.1]) == pytest.approx(np.delete(heads, 2, 1), abs=2.5)
    assert (truncated["label"], truncated["reason"]) == (None, "cut by the image's edge")


@pytest.mark.parametrize(
    ("image", "um_per_px", "reason"),
    [
        (np.full((99, 99), 200, np.uint8), None, "no head"),
        (np.zeros((400, 400, 3), np.uint8), None, "no head"),
        (cv2.resize(render_crop(), (35, 35), interpolation=cv2.INTER_AREA), None, "too few pixels"),
        (render_crop(stain=(0.2, 0.2, 0.2)), None, "too pale"),
        (render_crop(stain=(0.3, 0.7, 0.95)), None, "another stain"),
        (convert_to_grey(render_crop(stain=(1, 1, 1), blur_px=8)), None, "out of focus"),
        (np.random.default_rng(0).integers(0, 256, (99, 99, 3), np.uint8), None, "grainy"),
        (render_crop(), 2 * UM_PER_PX, "species"),
    ],
)
def test_examine_gives_reason_for_image_outside_domain(examine, image, um_per_px, reason):
    (row,) = examine(image, um_per_px)
    assert row["label"] is None
    assert reason in row["reason"]


def test_examine_rejects_real_images_of_other_types(examine, data):
    paths = [min((data / "visem" / "stills").rglob("*.jpg")), data / "embryo" / "fig1_focus1.jpg"]
    for path, um_per_px in product(paths, [None, UM_PER_PX]):
        assert not any(row["label"] for row in examine(np.array(Image.open(path)), um_per_px))
    unstained = np.load(data / "morphology" / "mhsma" / "x_64_test.npy")[:50]
    assert sum(bool(examine(image)[0]["label"]) for image in unstained) <= 2


def test_classify_command_gives_same_label_for_any_file_format(tmp_path):
    (images := tmp_path / "slide").mkdir()
    Image.fromarray(render_crop()).save(images / "1.bmp")
    Image.fromarray(render_crop()).convert("RGBA").save(images / "2.png")
    Image.fromarray(render_crop()).resize((500, 500), Image.Resampling.BICUBIC).save(
        images / "3.jpg"
    )
    tifffile.imwrite(images / "4.tif", convert_to_grey(render_crop()).astype(np.uint16) * 16)
    Image.fromarray(render_crop("abnormal")).save(images / "5.png")
    output = run_command("classify", images, "--out", output_directory := tmp_path / "out")
    assert [row["label"] for row in read_table(output_directory)] == 4 * ["normal"] + ["abnormal"]
    assert [row["shape"] for row in read_table(output_directory)] == 4 * [""] + ["tapered"]
    assert {row["length_um"] for row in read_table(output_directory)} == {""}
    sample = json.loads((output_directory / "morphology.json").read_text())
    assert sample["normal_pct"] is sample["counted_normal_pct"] is None
    assert "a percentage needs whole fields" in output


def test_crop_with_pixel_size_must_also_have_normal_size(examine):
    (row,) = examine(render_crop(), 1.3 * UM_PER_PX)
    assert (row["classifier_label"], row["label"], row["defects"]) == (
        "normal",
        "abnormal",
        "long wide",
    )


@pytest.fixture(scope="module")
def own_rates(tmp_path_factory):
    """The setting for a copy of the shipped classifier, with error rates from the user's crops."""
    directory = tmp_path_factory.mktemp("own_rates")
    run_command("evaluate", write_labelled_crops(directory / "crops"), "--out", directory / "model")
    return f"plugins.morphology.model={directory / 'model'}"


def test_only_own_error_rates_correct_percentage(own_rates, tmp_path):
    for index, label in enumerate(SIX_LABELS[:4]):
        Image.fromarray(render_crop(label)).save(tmp_path / f"{index}.png")
    crops = sorted(tmp_path.glob("*.png"))
    output = run_command(
        "classify", *crops, "--model", own_rates.partition("=")[2], "--out", tmp_path / "a"
    )
    assert (
        "3 of 4 heads are labelled normal. Corrected for the model's errors, that is 75.0%"
        in output
    )
    copy = shutil.copytree(WEIGHTS, tmp_path / "copy")
    assert "No percentage" in run_command(
        "classify", *crops, "--model", copy, "--out", tmp_path / "b"
    )


def test_shipped_model_matches_its_stored_test(data, tmp_path):
    metadata = ModelMetadata.from_directory(WEIGHTS)
    for name, images, min_accuracy in ("hushem", 216, 0.92), ("smids", 2374, 0.91):
        test = [entry for entry in metadata.test if entry.images == name and entry.in_colour]
        assert sum(entry.count for entry in test) == images
        assert sum(t.count for t in test if is_correct(t, metadata.classes)) > min_accuracy * images
    paths = sorted((data / "morphology" / "hushem").glob("*/*"))[::6]
    run_command("classify", *paths, "--out", tmp_path)
    class_names = [row["shape"] or row["label"] for row in read_table(tmp_path)]
    assert np.mean(np.equal(class_names, [path.parent.name[3:].lower() for path in paths])) > 0.9


def test_analyser_classifies_track_from_sharpest_frames(own_rates):
    analyser, capture = create_analyser(own_rates), Capture(UM_PER_PX)
    blurred = render_crop("abnormal", blur_px=3)
    labels = []
    for index, image in enumerate(
        [blurred, blurred, render_crop(blur_px=1), blurred, blurred, blurred]
    ):
        frame = Frame.of(index, index / 2, image, capture)
        analyser_input = AnalyserInput(
            frame.t_s, capture, (14, 14), np.array([7]), np.array([[7, 6.8]]), None, frame
        )
        labels += analyser.analyse(analyser_input).cells["label"]
    assert labels == 2 * ["abnormal"] + 4 * ["normal"]


@pytest.mark.parametrize(("zoom", "output"), [(1, "1 of 2"), (0.25, "too few pixels")])
def test_report_has_section_for_recording(tmp_path, zoom, output):
    image = cv2.resize(
        render_defects([None, "long"]), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA
    )
    tifffile.imwrite(tmp_path / "smear.tif", np.array([convert_to_grey(image)] * 15))
    preset, um_per_px = load_preset("human-smear"), UM_PER_PX / zoom
    analyze(tmp_path / "smear.tif", tmp_path / "out", preset=preset, um_per_px=um_per_px, fps=10)
    assert output in create_analyser().report(ResultsReader(tmp_path / "out"), "morphology")


def test_live_rule_snapshot_gives_same_heads(tmp_path):
    image = convert_to_grey(render_defects([None, "long"]))
    tifffile.imwrite(tmp_path / "smear.tif", np.array([image] * 600))
    camera = ReplayCamera(tmp_path / "smear.tif", fps=5, um_per_px=UM_PER_PX)
    when = {"cell": {"finding": "morphology.label", "equals": "abnormal"}}
    rule_set = build_rules({"when": when, "do": [{"action": "snapshot"}], "max_fires": 1})
    with run_in_background(
        camera, rule_set, load_preset("human-smear"), out=tmp_path / "run"
    ) as live:
        live.wait_for_event("action_applied")
        live.wait_camera_time(0.5)
    run_command("classify", tmp_path / "run" / "snapshots", "--out", tmp_path / "out")
    tracks = list(ResultsReader(tmp_path / "run").read_table("findings_morphology_tracks.csv"))
    for rows in tracks, read_table(tmp_path / "out"):
        assert sorted(row["label"] for row in rows) == ["abnormal", "normal"]
        assert max(float(row["length_um"]) for row in rows) == pytest.approx(6.2, abs=0.25)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    crops = write_labelled_crops(directory / "crops")
    shutil.copy(crops / "normal" / "0.png", crops / "normal" / "copy.png")
    output = run_command(
        "train", crops, "--method", "grlvq", "--keep-pixels", 15, "--out", directory / "model"
    )
    return crops, directory / "model", output


def test_train_command_writes_usable_prototypes(trained, tmp_path):
    _, model, output = trained
    assert "crops, in colour: 100.0% of 16 are correct" in output
    Image.fromarray(render_six_heads()[0]).save(tmp_path / "field.png")
    run_command(
        "classify",
        tmp_path / "field.png",
        "--model",
        model,
        "--out",
        output_directory := tmp_path / "out",
    )
    assert sorted(row["label"] for row in read_table(output_directory)) == sorted(SIX_LABELS)
    report = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "8 prototypes of 15 pixels" in report
    assert report.count("Trained model") == 2


def test_evaluate_command_stores_error_rates(trained, tmp_path):
    crops = shutil.copytree(trained[0], tmp_path / "crops")
    (crops / "abnormal" / "1.png").rename(crops / "normal" / "thin.png")
    assert "normal: 8 normal, 1 tapered" in run_command(
        "evaluate", crops, "--out", tmp_path / "model"
    )
    confusion = ModelMetadata.from_directory(tmp_path / "model").build_confusion_matrix(
        in_colour=True
    )
    assert confusion.tolist() == [[8, 1, 0], [0, 7, 0], [0, 0, 0]]
    assert create_analyser(f"plugins.morphology.model={tmp_path / 'model'}").about.startswith(
        NETWORK_FILE_NAME
    )


def test_train_command_rejects_invalid_input_before_training(trained, tmp_path):
    crops, model, _ = trained
    Image.fromarray(render_crop()).save(tmp_path / "loose.png")
    for message, *arguments in [
        ("already holds", crops, "--out", model),
        ("Only 0 different images of abnormal", crops / "normal", "--out", tmp_path),
        ("at least 9", crops, "--folds", 9, "--out", tmp_path),
        ("not in a class directory", crops.parent, "--out", tmp_path),
        ("Only GRLVQ", crops, "--keep-pixels", 9, "--out", tmp_path),
    ]:
        with pytest.raises(InputError, match=message):
            run_command("train", "--method", "glvq", *arguments)


@pytest.mark.parametrize("name", [METADATA_FILE_NAME, NETWORK_FILE_NAME, PROTOTYPES_FILE_NAME])
@pytest.mark.parametrize("fault", ["text", "pickle", "absent"])
def test_analyser_rejects_invalid_model(trained, tmp_path, name, fault):
    directory = shutil.copytree(
        WEIGHTS if name == NETWORK_FILE_NAME else trained[1], tmp_path / "model"
    )
    (directory / name).unlink()
    if fault != "absent":
        with (directory / name).open("wb") as file:
            file.write(b"{}") if fault == "text" else np.savez(file, levels=np.array([{}]))
    with pytest.raises(InputError, match=name):
        create_analyser(f"plugins.morphology.model={directory}")
