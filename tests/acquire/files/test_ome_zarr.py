import time

import numpy as np
import pytest
import useq
import zarr

from livetrack import open_recording
from livetrack.acquire.files import list_positions, list_recordings
from livetrack.acquire.micromanager.configuration import load_core, release_core
from livetrack.acquire.settings import CameraSettings
from livetrack.errors import ConfigurationError, FileFormatError


def test_reads_cancelled_acquisition_as_pymmcore_plus_writes_it(tmp_path):
    core = load_core(CameraSettings(config="demo"))
    core.setProperty("Objective", "Label", "Nikon 20X Plan Fluor ELWD")
    core.setROI(0, 0, 64, 48)
    acquired = []

    def record_image(image, event, metadata):
        acquired.append((image.copy(), event.index, metadata["runner_time_ms"] / 1000))
        if len(acquired) == 18:
            core.mda.cancel()

    core.mda.events.frameReady.connect(record_image)
    sequence = useq.MDASequence(
        time_plan={"interval": 0, "loops": 10},
        stage_positions=[useq.Position(x=0, y=0, name="left"), useq.Position(x=9, name="right")],
        channels=["DAPI", "FITC"],
    )
    try:
        core.mda.run(sequence, output=tmp_path / "mda.ome.zarr")
    finally:
        time.sleep(0.1)
        release_core(core)
    assert list_positions(tmp_path / "mda.ome.zarr") == ("left", "right")
    with open_recording(tmp_path / "mda.ome.zarr", position="right", channel="FITC") as recording:
        frames = list(recording.frames())
    images, _, times_s = zip(
        *(entry for entry in acquired if entry[1]["p"] == entry[1]["c"] == 1), strict=True
    )
    np.testing.assert_array_equal([frame.pixels for frame in frames], images)
    np.testing.assert_allclose([frame.t_s for frame in frames], np.subtract(times_s, times_s[0]))
    assert frames[0].capture.um_per_px == 0.5


def test_pixel_size_of_one_is_read_only_if_core_was_calibrated(tmp_path):
    core = load_core(CameraSettings(config="demo"))
    core.setROI(0, 0, 64, 48)
    sequence = useq.MDASequence(time_plan={"interval": 0, "loops": 3})
    try:
        core.mda.run(sequence, output=tmp_path / "calibrated.ome.zarr")
        core.deletePixelSizeConfig(core.getCurrentPixelSizeConfig())
        core.mda.run(sequence, output=tmp_path / "uncalibrated.ome.zarr")
    finally:
        time.sleep(0.1)
        release_core(core)
    with open_recording(tmp_path / "calibrated.ome.zarr") as recording:
        assert recording.capture.um_per_px == 1
    with pytest.raises(ConfigurationError, match="pixel size"):
        open_recording(tmp_path / "uncalibrated.ome.zarr")


def write_version_0_4(path, pixels, axes, scale):
    group = zarr.create_group(path, zarr_format=2)
    group.create_array("s0", data=pixels, chunks=pixels.shape)
    dataset = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [dataset]}]
    return path


def build_axes(first_axis):
    return [first_axis, *({"name": name, "type": "space", "unit": "nanometer"} for name in "yx")]


def test_reads_version_0_4_with_its_units(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (5, 20, 30), np.uint8)
    axes = build_axes({"name": "t", "type": "time", "unit": "millisecond"})
    with open_recording(write_version_0_4(tmp_path / "a", pixels, axes, [20, 325, 325])) as movie:
        assert (movie.fps, movie.capture.um_per_px) == pytest.approx((50, 0.325))
        np.testing.assert_array_equal([frame.pixels for frame in movie.frames()], pixels)
    with pytest.raises(ConfigurationError, match="frame rate or pixel size"):
        open_recording(write_version_0_4(tmp_path / "b", pixels, axes, [1, 1, 1]))


def test_rejects_depth_stack_and_zarr_without_axes(tmp_path):
    pixels = np.zeros((5, 20, 30), np.uint8)
    axes = build_axes({"name": "z", "type": "space"})
    with pytest.raises(FileFormatError, match="depth 5"):
        open_recording(write_version_0_4(tmp_path / "stack", pixels, axes, [1, 325, 325]))
    zarr.create_array(tmp_path / "plain", data=pixels)
    with pytest.raises(FileFormatError, match="without OME metadata"):
        open_recording(tmp_path / "plain")
    assert list_recordings(tmp_path) == [tmp_path / "stack"]
