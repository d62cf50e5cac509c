"""Users' masks, as regions in a preset, image files and arrays."""

import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from livetrack import Capture, Frame, InputError, Pipeline, analyze, apply_mask, load_preset
from livetrack.measure.mask import rasterize_mask, trace_mask
from livetrack.measure.settings import MaskSettings
from tests.motility.test_disturbances import render_frames

SHAPE = 192, 256
IS_RIGHT_HALF = np.indices(SHAPE)[1] >= 128


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "video.tif"
    tifffile.imwrite(path, np.stack([frame.pixels for frame in render_frames()]))
    return path


@pytest.mark.parametrize("seed", range(8))
def test_trace_mask_reproduces_nested_regions(seed):
    noise = np.random.default_rng(seed).normal(size=SHAPE)
    is_included = np.sin(60 * cv2.GaussianBlur(noise, (0, 0), 16) * 8) > 0
    is_excluded = rasterize_mask(trace_mask(is_included), SHAPE, Capture(1))
    assert np.mean(is_excluded == is_included) < 0.002


def test_rasterize_mask_follows_roi_and_binning():
    mask = MaskSettings(exclude=[(100, 40, 60, 20)])
    full = rasterize_mask(mask, SHAPE, Capture(1))
    assert np.argwhere(full)[[0, -1]].tolist() == [[40, 100], [59, 159]]
    cropped = rasterize_mask(mask, (40, 40), Capture(1, roi_px=(80, 20), binning=2))
    assert np.array_equal(cropped, full[20:100:2, 80:160:2])


@pytest.mark.parametrize(
    "save_mask",
    [
        lambda path: Image.fromarray(IS_RIGHT_HALF).save(path, "PNG"),
        lambda path: Image.fromarray(IS_RIGHT_HALF).convert("RGB").save(path, "JPEG"),
        lambda path: Image.fromarray(IS_RIGHT_HALF).convert("P").save(path, "BMP"),
        lambda path: tifffile.imwrite(path, IS_RIGHT_HALF.astype(np.uint16)),
    ],
)
def test_apply_mask_reads_images_as_programs_save_them(tmp_path, save_mask):
    save_mask(tmp_path / "mask")
    assert apply_mask(load_preset(), tmp_path / "mask") == apply_mask(load_preset(), IS_RIGHT_HALF)


def test_analyze_counts_only_unmasked_cells_and_area(tmp_path, video):
    preset = load_preset("human", ["chamber.name=leja20"])
    options = {"preset": preset, "fps": 50, "um_per_px": 0.5}
    analyze(video, tmp_path / "all", **options)
    summary = analyze(video, tmp_path / "half", mask=IS_RIGHT_HALF, **options)
    all_x, half_x = (
        np.genfromtxt(tmp_path / name / "points.csv", delimiter=",", names=True)["x_px"]
        for name in ("all", "half")
    )
    assert half_x.min() >= 127.5
    assert summary["cells_counted"] == pytest.approx(np.sum(all_x >= 127.5) / 150, rel=0.05)
    assert summary["excluded_area_pct"] == {"mask": 50}
    assert summary["fields"][0]["area_um2"] == 64 * 96
    assert "50.0% masked" in (tmp_path / "half" / "report.html").read_text()


def test_cli_applies_mask_file(tmp_path, video, cli):
    Image.fromarray(IS_RIGHT_HALF).save(tmp_path / "mask.png")
    options = "--out", "out", "--mask", "mask.png", "--fps", 50, "--um-per-px", 0.5
    result = cli("analyze", video, *options)
    assert "Excluded area: 50.0% masked" in result.stdout
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["preset"]["mask"]["size_px"] == [256, 192]


@pytest.mark.parametrize(
    ("create_preset", "message"),
    [
        (lambda: apply_mask(load_preset(), np.zeros(SHAPE)), "black everywhere"),
        (lambda: apply_mask(load_preset(), np.ones((3, *SHAPE))), "2-D array"),
        (
            lambda: apply_mask(load_preset(), np.ones((96, 128))),
            "128×96 pixels, but these have 256",
        ),
        (lambda: apply_mask(load_preset(), np.indices(SHAPE).prod(0) % 2), "exceeds the limit"),
        (lambda: load_preset("human", ["mask.include=[[900, 0, 50, 50]]"]), "excludes all"),
        (lambda: load_preset("human", ["mask.exclude=[[0, 0, 50]]"]), "region 1 must be"),
        (lambda: load_preset("human", ["mask.exclude=[[0, 0, -5, 5]]"]), "region 1 must be"),
    ],
)
def test_invalid_mask_names_cause(create_preset, message):
    frame = Frame.of(0, 0.0, np.zeros(SHAPE, np.uint8), Capture(0.5))
    with pytest.raises(InputError, match=message):
        Pipeline(create_preset()).step(frame)
