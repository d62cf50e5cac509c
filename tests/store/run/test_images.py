from dataclasses import replace

import numpy as np
import pytest
import tifffile
import yaozarrs
import zarr

from livetrack import Capture, Daemon, Frame, open_recording
from livetrack.acquire.files import list_positions, list_recordings, read_image
from livetrack.errors import StorageError
from livetrack.store.ome import OME_SUFFIXES, write_ome
from livetrack.store.run.images import export_images, list_run_images
from livetrack.store.run.reader import Run
from livetrack.store.run.settings import StoreSettings
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.store.run.helpers import analyse_scene, create_writer
from tests.support.live import make_small_profile, run_in_background

CAPTURE = Capture(0.5, exposure_ms=4)
PIXELS = np.random.default_rng(0).integers(0, 4096, (40, 2, 24, 32), np.uint16)
TIMES_S = np.arange(40) / 40 + np.tile([0, 0.004], 20)


def write_frames(directory, frames, snapshots=()):
    writer, _ = create_writer(directory)
    writer.add_result(analyse_scene().results[0])
    writer.recorder.start()
    for frame in frames:
        writer.recorder.submit_frame(frame)
    for name, frame in snapshots:
        writer.recorder.snapshot(frame, name)
    writer.close()
    return directory


def build_frame(index, capture=CAPTURE, channels=("Phase", "GFP & <b>")):
    planes = tuple(PIXELS[index, : len(channels)])
    return Frame(index, planes, (TIMES_S[index],) * len(planes), capture, channels=channels)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A run of two fields, and a sequence of 2 positions, 2 channels and 3 depths."""
    second_field = replace(CAPTURE, stage_um=(300.0, -20.0))
    frames = [build_frame(index, second_field if index >= 20 else CAPTURE) for index in range(40)]
    snapshots = [
        (f"decision7_p{p}_c{c}_z{z}", build_frame(6 * p + 3 * c + z, channels=(f"dye{c}",)))
        for p, c, z in np.ndindex(2, 2, 3)
    ]
    return write_frames(tmp_path_factory.mktemp("images") / "run", frames, snapshots)


@pytest.mark.parametrize("image_format", OME_SUFFIXES)
def test_exported_recording_reads_back_with_pixels_times_and_scale(run_directory, image_format):
    path = export_images(run_directory, image_format)
    assert set(list_positions(path)) == {"field0", "field1", "decision7_p0", "decision7_p1"}
    with open_recording(path, position="field1", channel="GFP & <b>") as recording:
        frames = list(recording.frames())
    np.testing.assert_array_equal([frame.planes for frame in frames], PIXELS[20:])
    np.testing.assert_allclose([frame.t_s for frame in frames], TIMES_S[20:] - TIMES_S[20])
    assert frames[0].capture.um_per_px == 0.5


def test_ome_zarr_is_valid_and_orders_sequence_axes(run_directory, tmp_path):
    path = export_images(run_directory, "ome-zarr", tmp_path)
    yaozarrs.validate_zarr_store(str(path))
    root = zarr.open_group(path, mode="r")
    expected = PIXELS[6:12, 0].reshape(1, 2, 3, 24, 32)
    np.testing.assert_array_equal(root["decision7_p1/0"][:], expected)
    dataset = root["field1"].attrs["ome"]["multiscales"][0]["datasets"][0]
    assert dataset["coordinateTransformations"][1]["translation"][-2:] == [-20, 300]
    assert list_recordings(tmp_path) == [path]


def test_ome_tiff_has_positions_and_channels_in_ome_xml(run_directory, tmp_path):
    path = export_images(run_directory, "ome-tiff", tmp_path)
    metadata = tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]
    images = {image["Name"]: image["Pixels"] for image in metadata["Image"]}
    assert [channel["Name"] for channel in images["decision7_p1"]["Channel"]] == ["dye0", "dye1"]
    plane = images["field1"]["Plane"][0]
    assert (plane["PositionX"], plane["PositionY"], plane["ExposureTime"]) == (300, -20, 0.004)
    expected = PIXELS[6:12, 0].reshape(2, 3, 24, 32)
    np.testing.assert_array_equal(tifffile.imread(path, series=3), expected)


def test_occasional_channel_becomes_separate_image_without_blank_planes(tmp_path):
    frames = [
        build_frame(index, channels=("Phase", "GFP")[: 1 + (index % 10 == 0)])
        for index in range(30)
    ]
    with Run(write_frames(tmp_path / "run", frames)) as run:
        shapes = {image.channels: image.shape[:3] for image in list_run_images(run)}
    assert shapes == {("Phase",): (30, 1, 1), ("GFP",): (3, 1, 1)}


def test_images_with_wells_form_valid_plate(run_directory, tmp_path):
    with Run(run_directory) as run:
        first, second, *_ = list_run_images(run)
        images = [first._replace(well="A1"), second._replace(well="B3")]
        write_ome(path := tmp_path / "plate.ome.zarr", images)
    yaozarrs.validate_zarr_store(str(path))
    assert list_positions(path) == ("A/1/0", "B/3/0")


def test_sequence_on_plate_is_exported_with_wells_and_z_step(tmp_path):
    plate = {"rows": 2, "columns": 2, "well_spacing": 0.1, "well_size": 0.05}
    positions = {"plate": plate, "a1_center_xy": [0, 0], "selected_wells": [[0, 1], [1, 0]]}
    sequence = {"stage_positions": positions, "z_plan": {"range": 5, "step": 2.5}}
    with run_in_background(make_small_profile(), out=tmp_path / "run") as live:
        live.commander.act("sequence", sequence=sequence)
        live.wait_for_event("snapshot", 6)
    path = export_images(tmp_path / "run", "ome-zarr")
    yaozarrs.validate_zarr_store(str(path))
    assert list_positions(path) == ("A/2/0", "B/1/0")
    multiscale = zarr.open_group(path / "A/2/0", mode="r").attrs["ome"]["multiscales"][0]
    assert multiscale["axes"][2]["unit"] == "micrometer"
    assert multiscale["datasets"][0]["coordinateTransformations"][0]["scale"][2] == 2.5
    metadata = tifffile.xml2dict(tifffile.tiffcomment(export_images(tmp_path / "run", "ome-tiff")))
    assert [image["Pixels"]["PhysicalSizeZ"] for image in metadata["OME"]["Image"]] == [2.5] * 2


def test_export_without_disk_space_preserves_previous_file(run_directory, tmp_path):
    content = export_images(run_directory, "ome-tiff", tmp_path).read_bytes()
    with pytest.raises(StorageError, match="needs"):
        export_images(run_directory, "ome-tiff", tmp_path, keep_free_bytes=1e18)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_export_command_writes_images_or_states_that_there_are_none(cli, run_directory, tmp_path):
    assert not cli("export", run_directory, "--out", "out", "--images", "ome-zarr").returncode
    assert len(list_positions(tmp_path / "out" / "images.ome.zarr")) == 4
    empty_run = write_frames(tmp_path / "empty", [])
    assert "no saved images" in cli("export", empty_run, "--images", "ome-tiff").stderr


def test_profile_setting_writes_images_at_end_of_run(tmp_path):
    store = StoreSettings(images="ome-tiff", keep_free_mb=0)
    profile = make_small_profile().model_copy(update={"store": store})
    with Daemon(profile, endpoint=EPHEMERAL_ENDPOINT, out=tmp_path, record=True) as daemon:
        frame_count = daemon.run(0.2).frames
    assert tifffile.imread(tmp_path / "images.ome.tif").shape == (frame_count, 192, 256)


@pytest.mark.parametrize("image_format", OME_SUFFIXES)
def test_snapshot_and_interrupted_sequence_are_exported(tmp_path, image_format):
    names = "", "decision1_t0_c0", "decision1_t0_c1", "decision1_t1_c0"
    snapshots = [
        (name, build_frame(index, channels=(name[-2:] or "Phase",)))
        for index, name in enumerate(names)
    ]
    path = export_images(write_frames(tmp_path / "run", [], snapshots), image_format)
    np.testing.assert_array_equal(read_image(path, position="snapshot_0000000000"), PIXELS[0, 0])
    np.testing.assert_array_equal(
        read_image(path, position="decision1", channel="c1"), PIXELS[2, 0]
    )
