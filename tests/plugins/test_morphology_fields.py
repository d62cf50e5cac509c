"""Strict criteria on whole fields."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from typer.testing import CliRunner

from benchmarks import morphology_fields
from benchmarks.trials.smears import DEFECT_CHANGES, UM_PER_PX, render_defects, render_stained_field
from livetrack import lab
from livetrack.acquire.files.stills import StillImage, read_still_image
from livetrack.core.frame import convert_to_grey
from livetrack.errors import InputError
from livetrack.plugin.batch import create_image_analyser
from livetrack.plugin.corrections import BatchEditor
from livetrack.plugin.onnx import Model
from livetrack_morphology import WEIGHTS, part_network
from livetrack_morphology.channels import Channel
from livetrack_morphology.cli import app
from livetrack_morphology.head_parts import HeadMasks, measure_head
from livetrack_morphology.sample import summarise_sample
from livetrack_morphology.synthetic.anatomy import SpermAnatomy
from livetrack_morphology.synthetic.appearance import Appearance
from tests.support.datasets import read_csv_rows
from tests.support.samples import OPERATOR, capture_sample

THREE_CELLS = [None, "long", "short_tail"]


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.fixture(scope="module")
def analyser():
    return create_image_analyser("morphology", {})


def judge_image(analyser, image, um_per_px=UM_PER_PX):
    still = StillImage(
        Path(), convert_to_grey(image), image if image.ndim == 3 else None, um_per_px
    )
    return analyser.revise_rows(analyser.examine(still).rows)


@pytest.fixture(scope="module")
def field_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "field.png"
    Image.fromarray(render_defects(THREE_CELLS)).save(path)
    return path


@settings(max_examples=15)
@given(st.floats(3, 9), st.floats(1.2, 2.5), st.floats(0, np.pi), st.floats(-0.6, 0.6))
def test_measure_head_matches_geometry_of_ellipse(length_um, ratio, angle_rad, border):
    y_um, x_um = 0.04 * np.ogrid[-125:125][:, None], 0.04 * np.ogrid[-125:125]
    z = (x_um + 1j * y_um) * np.exp(-1j * angle_rad) * 2 / length_um
    head = np.hypot(z.real, z.imag * ratio) <= 1
    vacuole = abs(z + 0.75) * length_um / 2 < 0.25
    sizes, pose = measure_head(HeadMasks(head, head & (z.real > border), vacuole, -5 - 5j, 0.04))
    assert sizes[:2] == pytest.approx((length_um, length_um / ratio), abs=0.05)
    assert sizes.area_um2 == pytest.approx(np.pi * length_um**2 / ratio / 4, rel=0.02)
    segment = (np.arccos(border) - border * np.sqrt(1 - border**2)) / np.pi
    assert sizes.acrosome_pct == pytest.approx(100 * segment, abs=2)
    assert sizes.regularity_pct > 97
    assert (sizes.vacuole_count, sizes.posterior_vacuole_count) == (1, 1)
    assert abs(pose.centre_um) < 0.02
    assert abs((pose.axis * np.exp(-1j * angle_rad)).imag) < 0.03


def test_each_rendered_defect_is_listed_and_normal_cell_is_measured(analyser):
    rows = judge_image(analyser, render_defects(DEFECT_CHANGES))
    for row, defect in zip(rows, DEFECT_CHANGES, strict=True):
        assert defect in (row["defects"].split() if row["defects"] else [None])
        assert row["label"] == ("abnormal" if defect else "normal")
    expected = {"length_um": 4.4, "width_um": 2.85, "acrosome_pct": 52, "tail_length_um": 44.5}
    assert {key: rows[0][key] for key in expected} == pytest.approx(expected, rel=0.06)
    assert rows[0]["midpiece_length_um"] == pytest.approx(4.5, abs=1)
    assert rows[0]["midpiece_width_um"] == pytest.approx(0.7, abs=0.15)
    assert (rows[0]["x_px"], rows[0]["y_px"]) == pytest.approx((60, 70), abs=1)


def test_touching_heads_are_separated_and_crossing_tails_are_followed(analyser):
    cells = [
        SpermAnatomy(8 + 10j, 0.45, flagellum_length_um=22),
        SpermAnatomy(7 + 12.7j, 0.45, flagellum_length_um=30),
        SpermAnatomy(10 + 28j, -0.7, flagellum_length_um=36),
    ]
    rows = judge_image(analyser, render_stained_field(cells, (48, 36)))
    assert [row["width_um"] for row in rows] == pytest.approx([2.85] * 3, rel=0.1)
    lengths_um = [row["midpiece_length_um"] + row["tail_length_um"] for row in rows]
    assert lengths_um == pytest.approx([22, 30, 36], abs=1.5)


def test_tails_that_merge_have_no_length(analyser):
    cells = [
        SpermAnatomy(6 + 10j, flagellum_length_um=38),
        SpermAnatomy(6 + 18.2j, -0.5, curves=((12, 6, 0.5),), flagellum_length_um=32),
    ]
    rows = judge_image(analyser, render_stained_field(cells, (52, 28)))
    assert [row["tail_length_um"] for row in rows] == [None, None]
    assert [row["label"] for row in rows] == ["normal", "normal"]


def test_truncated_cells_and_free_heads_are_not_assessed(analyser):
    cells = [
        SpermAnatomy(0.5 + 5j),
        SpermAnatomy(35 + 13j),
        SpermAnatomy(10 + 21j, flagellum_length_um=0),
        SpermAnatomy(20 + 29j),
    ]
    *excluded, assessed = judge_image(analyser, render_stained_field(cells, (40, 35)))
    assert [row["reason"] for row in excluded] == 2 * ["cut by the image's edge"] + [
        "no tail was found"
    ]
    assert (assessed["label"], assessed["tail_length_um"]) == ("normal", None)
    assert assessed["tail_seen_um"] == pytest.approx(13, abs=2)


def test_tiles_give_same_maps_as_whole_field(monkeypatch):
    model, image = Model(WEIGHTS / part_network.PARTS_FILE_NAME), render_defects([None])
    whole = part_network.predict_parts(model, image, UM_PER_PX).probabilities
    monkeypatch.setattr(part_network, "_TILE_PX", 64)
    tiled = part_network.predict_parts(model, image, UM_PER_PX).probabilities
    for channel in Channel.HEAD, Channel.ORIENTATION:
        first, second = whole[channel] > 127, tiled[channel] > 127
        assert (first != second).sum() < 0.03 * first.sum()


@pytest.mark.parametrize(
    ("image", "um_per_px", "reason"),
    [
        (255 - render_defects([None, None]), UM_PER_PX, "fluorescence"),
        (
            render_defects([None, None], halo_um=5, acrosome_fraction=0, width_um=3.8),
            UM_PER_PX,
            "halo",
        ),
        (render_defects([None, None], Appearance(blur_um=0.45)), UM_PER_PX, "out of focus"),
        (render_defects([None, None]), 1.7 * UM_PER_PX, "not of human size"),
        (render_defects([None, None]), 0.5, "stronger objective"),
        (np.full((400, 9000), 200, np.uint8), 0.29, "check the pixel size"),
        (np.full((400, 400), 200, np.uint8), UM_PER_PX, "no head"),
    ],
)
def test_slide_out_of_scope_gets_no_label_and_no_percentage(analyser, image, um_per_px, reason):
    rows = judge_image(analyser, image, um_per_px)
    sample = summarise_sample(rows, None)
    assert not any(row["label"] for row in rows)
    assert sample["normal_pct"] is sample["counted_normal_pct"] is None
    assert reason in sample["reason"]


@pytest.mark.parametrize(("outlier_count", "label_count"), [(2, 5), (3, 0)])
@pytest.mark.parametrize("evidence", [{"domain_reason": "blur"}, {"classifier_label": "not_sperm"}])
def test_scope_is_decided_for_each_slide_as_whole(
    analyser, field_path, evidence, outlier_count, label_count
):
    row = analyser.examine(read_still_image(field_path, UM_PER_PX)).rows[0]
    outlier = row | evidence
    rows = [each | {"file": "a/1.png"} for each in ([outlier] * outlier_count + [row] * 5)[:5]]
    judged = analyser.revise_rows([*rows, row | {"file": "b/1.png"}])
    assert sum(bool(each["label"]) for each in judged[:5]) == label_count
    assert judged[5]["label"] == "normal"


def test_classifier_adds_defect_only_if_confident(analyser, field_path):
    row = analyser.examine(read_still_image(field_path, UM_PER_PX)).rows[0]
    row |= {"classifier_label": "abnormal", "shape": "pyriform"}
    rows = analyser.revise_rows([row | {"score": 0.6}, row | {"score": 0.95}])
    assert [each["defects"] for each in rows] == [None, "pyriform"]


def test_other_species_gets_measurements_bends_and_droplets_without_label():
    boar = SpermAnatomy(
        0, 0, 8.8, 4.6, squareness=0.15, midpiece_length_um=10, midpiece_width_um=0.85
    )
    changes = [
        {},
        {"droplet": (1.2, 2.2, 2)},
        {"droplet": (9, 2.2, 2)},
        {"curves": ((14, 0, 2.0),)},
    ]
    cells = [
        replace(boar, centre_um=complex(8, 6 + 9 * i), **each) for i, each in enumerate(changes)
    ]
    appearance = Appearance((0.75, 0.55, 0.03), (0.6, 0.42, 0), (0.8, 0.55, 0.08))
    analyser = create_image_analyser("morphology", {"species": "other"})
    rows = judge_image(analyser, render_stained_field(cells, (40, 44), appearance))
    assert [row["defects"] for row in rows] == [
        None,
        "proximal_droplet",
        "distal_droplet",
        "bent_tail",
    ]
    assert [row["length_um"] for row in rows] == pytest.approx([8.8] * 4, rel=0.06)
    sample = summarise_sample(rows, None)
    assert (sample["heads"], sample["normal_pct"], sample["labels"]["normal"]) == (4, None, 0)
    assert sample["defects"]["bent_tail"]["pct"] == 25


def test_real_boar_field_is_measured_by_default(analyser, data):
    image = read_still_image(data / "morphology" / "boar" / "1000_mag_testset_5.JPG").colour
    rows = judge_image(analyser, image)
    assert not any(row["label"] for row in rows)
    rows = [row for row in rows if row.get("species")]
    assert len(rows) == 4
    assert all(7 < row["length_um"] < 10.5 and row["tail_seen_um"] > 10 for row in rows)


@pytest.mark.usefixtures("data")
def test_real_development_fields_match_published_masks():
    whole, matches, _, extra_count, _ = morphology_fields.measure_fields([10, 14])
    assert len(matches) >= 0.95 * len(whole)
    assert extra_count <= 1
    assert np.mean([match.head_dice for match in matches]) > 0.9
    assert (
        np.mean([match.acrosome_dice or 0 for match in matches if match.acrosome_dice is not None])
        > 0.8
    )


def test_summary_matches_independent_statistics():
    defects = [None] * 20 + ["long wide"] * 200 + ["round bent_tail"] * 120
    defects += ["bent_neck short_tail excess_cytoplasm"] * 60
    rows = [
        {"file": f"{slide}/1.png", "method": "criteria", "defects": each}
        | {"label": "abnormal" if each else "normal"}
        for slide, each in zip("a" * 200 + "b" * 200, defects, strict=True)
    ]
    sample = summarise_sample(rows, None)
    interval = stats.binomtest(20, 400).proportion_ci(method="wilson")
    assert sample["normal_pct"] == 5
    assert (sample["normal_low_pct"], sample["normal_high_pct"]) == pytest.approx(
        np.multiply(interval, 100), abs=0.05
    )
    assert [part["pct"] for part in sample["parts"].values()] == [80, 15, 45, 15]
    counts = [1] * 200 + [2] * 120 + [3] * 60
    bootstrap = stats.bootstrap([counts], np.mean, n_resamples=2000, rng=0).confidence_interval
    assert sample["tzi"] == round(620 / 380, 2)
    assert (sample["tzi_low"], sample["tzi_high"]) == pytest.approx(tuple(bootstrap), abs=0.015)
    assert (sample["replicates"]["pct"], sample["replicates"]["agree"]) == ([10, 0], False)
    assert [warning[:24] for warning in sample["warnings"]] == ["The replicates differ by"]


def test_classify_command_asks_for_pixel_size_before_writing(field_path, tmp_path):
    with pytest.raises(InputError, match="`um_per_px`"):
        run_command("classify", field_path, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_classify_command_applies_edited_limits_of_its_stain(field_path, tmp_path):
    (limits := tmp_path / "limits.toml").write_text(
        "[papanicolaou]\nmin_tail_length_um = 10\n[diff-quik]\nmin_width_um = 3.4"
    )
    arguments = (
        "classify",
        field_path,
        "--um-per-px",
        UM_PER_PX,
        "--limits",
        limits,
        "--out",
        tmp_path,
    )
    assert "Normal forms: 2 of 3 cells, 66.7%" in run_command(*arguments, "--stain", "papanicolaou")
    assert "200 in each" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for text, message in ("min_length_um = 7", "above max_length_um"), ("size = 1", "unknown key"):
        limits.write_text(f"[diff-quik]\n{text}")
        with pytest.raises(InputError, match=message):
            run_command(*arguments)


def test_overrides_update_table_and_summary_and_can_be_removed(field_path, tmp_path):
    run_command("classify", field_path, "--um-per-px", UM_PER_PX, "--out", tmp_path)
    original = (tmp_path / "heads.csv").read_bytes()
    editor = BatchEditor(tmp_path)
    for row_index, key in (0, "X"), (1, "N"), (2, "H"), (2, "M"), (2, "H"):
        editor.override_label(row_index, key)
    assert "1 of 2 cells" in editor.save().text
    rows = read_csv_rows(tmp_path / "heads.csv")
    assert [row["label"] for row in rows] == ["not_sperm", "normal", "abnormal"]
    assert [row["defects"] for row in rows] == ["", "", "midpiece short_tail"]
    measurements = json.loads((tmp_path / "sample_results.json").read_bytes())["measurements"]
    assert [(each["key"], each["value"]) for each in measurements[:2]] == [
        ("normal_forms_pct", 50),
        ("tzi", 2),
    ]
    editor = BatchEditor(tmp_path)
    for row_index in range(3):
        editor.override_label(row_index, None)
    editor.save()
    assert (tmp_path / "heads.csv").read_bytes() == original


def test_results_join_record_and_report_of_sample(field_path, tmp_path):
    run_command("classify", field_path, "--um-per-px", UM_PER_PX, "--out", tmp_path / "smear")
    directory = capture_sample(tmp_path / "samples", [(5, 5)]).directory
    sample = lab.attach_results(directory, tmp_path / "smear", OPERATOR)
    assert sample.summary["reference"]["normal_forms_pct"]["value"] == 33.3
    report = sample.report_path.read_text("utf-8")
    assert all(text in report for text in ("Teratozoospermia index", "short tail", "200 in each"))
