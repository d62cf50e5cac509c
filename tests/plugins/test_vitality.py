import json

import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from benchmarks.trials.smears import render_defects, render_vitality_field
from livetrack.errors import InputError
from livetrack.plugin.corrections import BatchEditor
from livetrack_morphology.cli import app
from livetrack_morphology.vitality import find_stained_heads
from tests.support.datasets import read_csv_rows


def count_cells(image, directory, *arguments):
    Image.fromarray(image).save(directory / "field.png")
    arguments = "vitality", directory / "field.png", "--out", directory / "out", *arguments
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.parametrize("assay", ["eosin-nigrosin", "fluorescence"])
def test_vitality_command_labels_each_rendered_head(tmp_path, assay):
    image, centres_px = render_vitality_field(assay, 30, 10, np.random.default_rng(0))
    output = count_cells(image, tmp_path, "--um-per-px", 0.3, "--assay", assay)
    assert "Live: 30 of 40 cells, 75.0%" in output
    assert "only on rendered fields" in output
    for row in read_csv_rows(tmp_path / "out" / "vitality.csv"):
        distances_px = np.hypot(*(centres_px - [float(row["x_px"]), float(row["y_px"])]).T)
        assert distances_px.min() < 4
        assert row["label"] == ("live" if distances_px.argmin() < 30 else "dead")
    editor = BatchEditor(tmp_path / "out")
    editor.override_label([row["label"] for row in editor.get_rows()].index("live"), "D")
    editor.save()
    (entry,) = json.loads((tmp_path / "out" / "sample_results.json").read_bytes())["measurements"]
    assert (entry["key"], entry["value"], entry["cell_count"]) == ("vitality_pct", 72.5, 40)


def test_touching_heads_of_different_colours_are_separated():
    image = np.full((120, 120, 3), (105, 80, 115), np.uint8)
    for y_px, colour in (50, (225, 210, 220)), (61, (190, 75, 125)):
        cv2.ellipse(image, ((60, y_px), (18, 12), 0), colour, -1)
    live, dead = find_stained_heads(image, "eosin-nigrosin", 18)
    assert live.red_ratio < 1.2 < 2 < dead.red_ratio


@pytest.mark.parametrize(
    ("image", "assay", "reason"),
    [
        (
            render_vitality_field("fluorescence", 5, 5, np.random.default_rng(0))[0],
            "eosin-nigrosin",
            "is black",
        ),
        (
            render_vitality_field("eosin-nigrosin", 5, 5, np.random.default_rng(0))[0],
            "fluorescence",
            "too bright",
        ),
        (render_defects([None])[::3, ::3], "eosin-nigrosin", "too bright"),
        (np.full((99, 99), 90, np.uint8), "eosin-nigrosin", "grey"),
    ],
)
def test_vitality_command_gives_no_percentage_for_other_images(tmp_path, image, assay, reason):
    output = count_cells(image, tmp_path, "--um-per-px", 0.3, "--assay", assay)
    assert output.startswith("No head was counted")
    assert reason in output


def test_vitality_command_asks_for_pixel_size(tmp_path):
    with pytest.raises(InputError, match="`um_per_px`"):
        count_cells(render_defects([None]), tmp_path)
