import tempfile
from pathlib import Path

import dask.array as da
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from matplotlib.figure import Figure

from livetrack import Analysis, analyze, analyze_array, load_results
from livetrack.acquire import arrays
from livetrack.errors import InputError
from tests.store.run.helpers import analyse_scene, write_run
from tests.support.clips import SCALE, snapshot_directory, write_clip

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("notebook") / "clip.tif")


@pytest.fixture(scope="module")
def stack(clip_path):
    return tifffile.imread(clip_path)[:60]


@pytest.fixture(scope="module")
def result(stack):
    return analyze_array(stack, threads=1, **SCALE)


def test_array_gives_results_of_its_file_and_writes_no_file(clip_path, tmp_path, monkeypatch):
    analyze(clip_path, tmp_path / "out", preset="boar", **SCALE)
    stored = load_results(tmp_path / "out")
    (directory := tmp_path / "empty").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setattr(tempfile, "tempdir", str(directory / "absent"))
    result = analyze_array(tifffile.imread(clip_path), preset="boar", **SCALE)
    assert not list(directory.iterdir())
    assert type(stored) is type(result) is Analysis
    fields = [field | {"recording": None} for field in stored.summary["fields"]]
    assert result.summary == stored.summary | {"recording": None, "fields": fields}
    pd.testing.assert_frame_equal(result.points, pd.read_csv(tmp_path / "out" / "points.csv"))
    pd.testing.assert_frame_equal(result.tracks, stored.tracks)


def label_axes(stack):
    coordinates = {
        "time": ("time", np.arange(len(stack)) / 60, {"units": "s"}),
        "x": ("x", 500.0 * np.arange(stack.shape[2]), {"units": "nm"}),
    }
    array = xr.DataArray(da.from_array(stack), dims=("time", "y", "x"), coords=coordinates)
    return array.expand_dims("z").transpose("x", "z", "time", "y")


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (list, SCALE),
        (lambda stack: da.from_array(stack, chunks=(7, 80, 200)).astype(np.float32), SCALE),
        (lambda stack: stack.astype(np.int64), SCALE),
        (lambda stack: np.stack([stack] * 3, axis=-1), SCALE),
        (lambda stack: stack.transpose(1, 2, 0), SCALE | {"axes": "yxt"}),
        (label_axes, {}),
        (np.asarray, {name: np.float32(value) for name, value in SCALE.items()}),
    ],
)
def test_other_containers_give_identical_points(stack, result, convert, options, monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 500_000)
    converted = analyze_array(convert(stack), threads=1, **options)
    pd.testing.assert_frame_equal(converted.points, result.points, atol=2e-3)


@pytest.mark.parametrize(("gain", "offset"), [(1 / 255, 0), (1e-5, 0), (1234.5, -20_000)])
def test_floats_of_any_range_give_same_motility(stack, result, gain, offset):
    summary = analyze_array(stack * gain + offset, threads=1, **SCALE).summary
    assert summary["cells_counted"] == pytest.approx(result.summary["cells_counted"], abs=0.3)
    assert summary["kinematics"]["vsl_um_s"] == pytest.approx(
        result.summary["kinematics"]["vsl_um_s"], rel=0.02
    )


def test_array_with_time_last_and_stationary_background_requires_axes(stack):
    background = np.random.default_rng(0).uniform(0, 40, stack.shape[1:])
    with pytest.raises(InputError, match="`axes`"):
        analyze_array((stack + background).transpose(1, 2, 0), **SCALE)


def test_range_that_would_erase_tracked_images_is_rejected(stack):
    with_outlier = stack / 255
    with_outlier[3, 5, 5] = 1e6
    channels = np.stack([stack / 255, stack * 200.0], axis=1)
    for array, options in (with_outlier, {}), (channels, {"channel": 0}):
        with pytest.raises(InputError, match="grey levels"):
            analyze_array(array, **SCALE, **options)
    assert len(analyze_array(channels[:20], channel=1, threads=1, **SCALE).tracks)


def test_time_deltas_give_frame_rate(stack):
    times = pd.to_timedelta(25 * np.arange(5), "ms")
    array = xr.DataArray(stack[:5], dims=tuple("tyx"), coords={"t": times})
    assert analyze_array(array, um_per_px=0.5, threads=1).summary["fps"] == pytest.approx(40)


def test_other_channels_are_measured_under_their_names(stack, result):
    channels = xr.DataArray(
        np.stack([stack // 2, stack]), dims=tuple("CTYX"), coords={"C": ["GFP", "Phase"]}
    )
    measured = analyze_array(channels, channel="Phase", threads=1, **SCALE)
    pd.testing.assert_frame_equal(measured.points, result.points)
    assert "GFP" in measured.summary["fluorescence"]
    assert len(measured.tables["fluorescence"])


@pytest.mark.parametrize(
    ("array", "options", "parameter"),
    [
        (np.zeros((5, 32, 32)), {"fps": 50}, "um_per_px"),
        (np.zeros((5, 32, 32)), {"um_per_px": 0.5, "fps": -1}, "fps"),
        (np.zeros((5, 2, 32, 32)), SCALE, "channel"),
        (np.zeros((5, 2, 32, 32)), SCALE | {"channel_names": ["GFP"]}, "channel_names"),
        (np.zeros((2, 5, 32, 32)), SCALE, "axes"),
        (np.zeros((32, 32)), SCALE, "axes"),
        (np.zeros((5, 3, 32, 32)), SCALE | {"axes": "TZYX"}, "stack"),
        (np.zeros((1, 32, 32)), SCALE, "stack"),
        (np.full((5, 32, 32), np.nan), SCALE, "stack"),
        (np.zeros((5, 32, 32), complex), SCALE, "stack"),
        ("clip.mp4", SCALE, "stack"),
        (xr.Dataset({"a": (tuple("tyx"), np.zeros((5, 32, 32)))}), SCALE, "stack"),
    ],
)
def test_invalid_array_error_names_parameter(array, options, parameter):
    with pytest.raises(InputError) as raised:
        analyze_array(array, **options)
    assert parameter in raised.value.parameters
    assert "--" not in str(raised.value)


def test_plot_draws_every_track_on_its_image(result):
    ax = result.plot(Figure().subplots())
    lines = [collection for collection in ax.collections if hasattr(collection, "get_segments")]
    assert sum(len(collection.get_segments()) for collection in lines) == len(result.tracks)
    assert ax.images[0].get_extent() == pytest.approx([-0.25, 99.75, 79.75, -0.25])
    with pytest.raises(InputError, match="`field`"):
        result.plot(ax, field=3)


def test_empty_result_displays_and_plots_with_escaped_text(tmp_path):
    (preset := tmp_path / "preset.toml").write_text('name = "<b>mine"')
    result = analyze_array(np.full((5, 32, 32), 80, np.uint8), preset=preset, **SCALE)
    assert "&lt;b&gt;mine" in result._repr_html_()
    assert "0 tracks" in repr(result)
    assert not result.plot(Figure().subplots()).collections


def test_run_without_tables_loads_and_is_not_modified(tmp_path):
    files = snapshot_directory(write_run(tmp_path / "run"))
    assert load_results(tmp_path / "run").summary["frames"] == len(analyse_scene().results)
    assert snapshot_directory(tmp_path / "run") == files
    with pytest.raises(InputError, match=r"summary\.json"):
        load_results(tmp_path)


def test_example_notebook_runs_and_displays_table_and_plot(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600, startup_timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    displayed = [output.get("data", {}) for output in outputs]
    assert any("Progressive" in data.get("text/html", "") for data in displayed)
    assert any("image/png" in data for data in displayed)
