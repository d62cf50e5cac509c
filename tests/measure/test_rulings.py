import pytest

from benchmarks.trials.scenes import (
    analyse_frames,
    compute_makler_transmission,
    make_small_scene,
    render_frames,
)

RULINGS = [(0.5, 2, 0), (-0.5, 2, 0), (0.6, 3, 7, 0.8), (-0.7, 3, 30, 0.8), (-0.3, 1, 2)]
"""Contrast, width in µm, angle in degrees, and the halo of phase contrast."""


@pytest.mark.parametrize("cells", [0, 14])
@pytest.mark.parametrize("optics", ["phase_contrast", "bright_field"])
@pytest.mark.parametrize("ruling", RULINGS)
def test_makler_grid_causes_no_false_cells(tmp_path, ruling, optics, cells):
    simulation = make_small_scene(optics=optics, cells=cells, debris=0, width_px=480, height_px=320)
    grid = compute_makler_transmission(simulation.shape, *ruling)
    summary, _ = analyse_frames(
        tmp_path, render_frames(simulation, 0.8, lambda image: image * grid)
    )
    # A head is undetected while it is on a line of higher contrast.
    assert 0.85 * cells <= summary["cells_per_frame"] <= 1.03 * cells
    assert not {"head_size", "poor_focus", "clumps"} & {flag["code"] for flag in summary["flags"]}
