import numpy as np
import pytest

from livetrack import Capture, Frame, Pipeline, Tables, load_preset
from livetrack.errors import ConfigurationError
from tests.support.swimmers import STILL_COUNT, SWIMMER_COUNT, render_swimmers


def create_pipeline(length_um):
    return Pipeline(load_preset("objects", [f"detect.head_um={length_um}"]), threads=1)


@pytest.mark.parametrize(
    ("length_um", "speed_lengths_s", "sign"), [(1, 8, 1), (10, 4, -1), (45, 1.5, 1), (300, 3, -1)]
)
def test_swimmers_of_any_size_have_true_count_and_speed(tmp_path, length_um, speed_lengths_s, sign):
    pipeline = create_pipeline(length_um)
    tables = Tables(tmp_path, pipeline.preset)
    for frame in render_swimmers(length_um, speed_lengths_s, sign=sign, seed=length_um):
        tables.add(pipeline.step(frame))
    summary = tables.close(pipeline.finish())
    count = SWIMMER_COUNT + STILL_COUNT
    assert summary["cells_counted"] == pytest.approx(count, abs=0.1)
    assert summary["motile_pct"] == pytest.approx(100 * SWIMMER_COUNT / count, abs=1)
    assert summary["kinematics"]["vcl_um_s"] == pytest.approx(length_um * speed_lengths_s, rel=0.03)
    assert summary["fields"][0]["area_um2"] == pytest.approx(
        frame.pixels.size * frame.capture.um_per_px**2
    )


def test_noise_and_uneven_light_give_no_object():
    pipeline = create_pipeline(20)
    rng = np.random.default_rng(0)
    for index in range(10):
        image = (80 + np.arange(320) / 4 + rng.normal(0, 4, (240, 320))).astype(np.uint8)
        assert not len(pipeline.step(Frame.of(index, index / 25, image, Capture(1))).tracks)


def test_missing_or_unresolved_length_is_requested():
    with pytest.raises(ConfigurationError, match=r"set detect\.head_um"):
        Pipeline("objects")
    with pytest.raises(ConfigurationError, match="pixels long"):
        create_pipeline(1).step(Frame.of(0, 0, np.zeros((32, 32), np.uint8), Capture(2)))


def test_immotile_range_follows_length_unless_it_is_set():
    preset = load_preset("objects", ["detect.head_um=300"])
    assert preset.motility.immotile_range_um == 30
    assignments = ["detect.head_um=300", "motility.immotile_range_um=5"]
    assert load_preset("objects", assignments).motility.immotile_range_um == 5
