"""Analysis of tailless heads on analytic paths, rendered independently of the simulator."""

import numpy as np
import pytest
import tifffile

from livetrack import analyze, load_preset

LANE_UM = 16
COUNT_ALL_OBJECTS = "detect.reject_debris=false"
"""For scenes without a certain swimmer, in which a tailless head is only a candidate."""


def render_heads(speeds_um_s, fps=30, frame_count=36, contrasts=170, column_count=1):
    """Return images at 0.5 µm per pixel of one head per speed, all moving along +x."""
    rng = np.random.default_rng(0)
    rows, columns = np.divmod(np.arange(len(speeds_um_s)), column_count)
    start_x_um, y_um = rng.normal(LANE_UM * (1 + np.stack([columns, rows])), 1)
    t_s = np.arange(frame_count)[:, None] / fps
    x_um = start_x_um + t_s * speeds_um_s
    pixel_x_um = np.arange(0, x_um.max() + LANE_UM, 0.5)
    pixel_y_um = np.arange(0, y_um.max() + LANE_UM, 0.5)
    y_profiles = np.exp(-((pixel_y_um[:, None] - y_um) ** 2) / 3) * contrasts
    images = y_profiles @ np.exp(-((pixel_x_um - x_um[..., None]) ** 2) / 3)
    return rng.normal(images + (30 if np.mean(contrasts) > 0 else 200), 2).round()


@pytest.fixture
def analyse_images(tmp_path):
    def analyse_as_tiff(images, *assignments, fps=30, dtype=np.uint8):
        path = tmp_path / "heads.tif"
        tifffile.imwrite(path, images.astype(dtype), photometric=1)
        preset = load_preset("human", assignments)
        return analyze(
            path, tmp_path / "out", preset=preset, fps=fps, um_per_px=0.5, overwrite=True
        )

    return analyse_as_tiff


def count_grades(summary):
    cell_count = summary["cells_per_frame"]
    return {
        name: round(pct * cell_count / 100) for name, pct in summary["grade_pct"].items() if pct
    }


def get_flag_messages(summary):
    return {flag["code"]: flag["message"] for flag in summary["flags"]}


@pytest.mark.parametrize("contrast", [170, -140])
def test_analyze_counts_stationary_heads_only_without_debris_rejection(analyse_images, contrast):
    images = render_heads([0] * 6, contrasts=contrast)
    assert analyse_images(images)["cells_per_frame"] == 0
    assert count_grades(analyse_images(images, COUNT_ALL_OBJECTS)) == {"d": 6}


def test_analyze_reports_stationary_heads_as_candidates(analyse_images):
    assert analyse_images(render_heads([0] * 6))["candidate_count"] == 6


def test_analyze_rejects_stationary_objects_of_varied_contrast_as_debris(analyse_images):
    summary = analyse_images(render_heads([0] * 8, contrasts=np.linspace(-50, -150, 8)))
    assert "rejected as debris" in get_flag_messages(summary)["no_cells"]


@pytest.mark.parametrize(
    ("speeds_um_s", "expected"),
    [
        ([0, 30] * 6, {"a": 6, "d": 6}),
        ([0, 50, 50] * 4, {"a": 8, "d": 4}),
        ([30, 31, 32, 33, 45, 50, 55, 60], {"a": 8}),
    ],
)
def test_analyze_distinguishes_parallel_swimming_from_flow(analyse_images, speeds_um_s, expected):
    assert count_grades(analyse_images(render_heads(speeds_um_s), COUNT_ALL_OBJECTS)) == expected


def test_analyze_subtracts_fast_flow_of_all_objects(analyse_images):
    summary = analyse_images(render_heads([30] * 6), COUNT_ALL_OBJECTS)
    assert count_grades(summary) == {"d": 6}
    assert "drift" in get_flag_messages(summary)


@pytest.mark.parametrize("fps", [2, 4])
def test_analyze_does_not_link_different_stationary_cells_at_low_frame_rate(analyse_images, fps):
    images = render_heads([0] * 64, fps, frame_count=12, column_count=8)
    assert count_grades(analyse_images(images, COUNT_ALL_OBJECTS, fps=fps)) == {"d": 64}


def test_analyze_reports_flag_and_no_counts_when_frame_rate_is_too_low(analyse_images):
    summary = analyse_images(render_heads([0, 0, 30], fps=1, frame_count=6), fps=1)
    assert (summary["frames"], summary["fps"]) == (6, 1)
    assert (summary["cells_per_frame"], summary["motile_pct"]) == (None, None)
    assert "slow_frame_rate" in get_flag_messages(summary)


def test_analyze_reports_no_counts_for_two_frames(analyse_images):
    summary = analyse_images(render_heads([0, 30], frame_count=2))
    assert (summary["cells_per_frame"], summary["motile_pct"]) == (None, None)
    assert "no_field" in get_flag_messages(summary)


def test_analyze_counts_no_cells_when_head_size_matches_no_object(analyse_images):
    images = np.pad(render_heads([0, 50]), ((0, 0), (100, 100), (100, 100)), constant_values=30)
    summary = analyse_images(images, "detect.head_um=40")
    assert (summary["cells_per_frame"], summary["motile_pct"]) == (0, None)
    assert "objects a frame were rejected" in get_flag_messages(summary)["no_cells"]


def test_analyze_counts_cells_in_signed_pixels_around_zero(analyse_images):
    summary = analyse_images(render_heads([0, 0, 50]) - 30, dtype=np.int16)
    assert count_grades(summary) == {"a": 1, "d": 2}
