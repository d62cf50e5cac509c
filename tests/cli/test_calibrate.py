import cv2
import pytest

from benchmarks.trials.micrometer import render_micrometer


def test_calibrate_prints_pixel_size_option_last(cli, tmp_path):
    cv2.imwrite(str(path := tmp_path / "scale.png"), render_micrometer(20.4, 17))
    *_, option, value = cli("calibrate", path, "--division-um", 10).stdout.split()
    assert (option, float(value)) == ("--um-per-px", pytest.approx(10 / 20.4, rel=0.002))


@pytest.mark.parametrize("division", [[], ["--division-um", "0.01"]])
def test_calibrate_requires_division_in_micrometres(cli, division):
    completed = cli("calibrate", "scale.png", *division)
    assert completed.returncode == 1
    assert len(completed.stderr.splitlines()) == 1
    assert "--division-um" in completed.stderr
