"""The flagella of a simulated sample in each output, offline and live."""

import csv
import json
import shutil
import subprocess
import sys
from contextlib import closing

import av
import numpy as np
import pytest

from benchmarks.trials.flagella import BeatingCell, render_cells
from livetrack import Client, InputError, Pipeline, analyze, load_preset
from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.core.frame import Capture, Frame
from livetrack.evaluate.flagella import measure_distances
from livetrack.flagellum.records import MEASURE_NAMES
from livetrack.report import write_report
from livetrack.rules.engine import RuleEngine
from livetrack.simulate.export import write_simulation
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.corrections import Corrections
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from tests.support.live import EXAMPLES, build_rules, load_example_rules, run_in_background
from tests.support.waiting import TIMEOUT_S

SCENE = Scene(
    **{"seed": 3, "cells": 4, "debris": 2, "mix": {"slp": 3, "immotile": 1}, "speed": 0.3},
    **{"width_px": 352, "height_px": 288, "fps": 80, "exposure_ms": 1, "wander": 0},
    **{"flat_tails": True, "depth_um": 1},
)
PRESET = load_preset("human", ["flagellum.enabled=true"])


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_flag_codes(directory):
    return {flag["code"] for flag in json.loads((directory / "summary.json").read_bytes())["flags"]}


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_simulation(SCENE, 1.5, tmp_path_factory.mktemp("truth"))


@pytest.fixture(scope="module")
def results(video_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    when = {"cell": {"measure": "flagellum.beat_hz", "above": 5}}
    rules = build_rules({"when": when, "do": [{"action": "mark", "text": "beating"}]})
    analyze(video_path, directory, preset=PRESET, rules=rules, export=["napari", "overlay"])
    return directory


def test_true_centrelines_lie_on_rendered_tails():
    simulation = Simulation(SCENE)
    mask = simulation.render_tail_mask(0.3)
    points_px = simulation.compute_flagella(0.3).xy_um.reshape(-1, 2) / SCENE.um_per_px
    x, y = (
        np.rint(points_px[((points_px > 0) & (points_px < (351, 287))).all(axis=1)]).astype(int).T
    )
    assert len(x) > 100
    assert np.median(mask[y, x]) > 0.9
    assert mask[y, x].min() > 0.2


def test_evaluate_reports_small_flagellar_errors(results, video_path, cli):
    errors = json.loads(cli("evaluate", results, video_path.parent, "--json").stdout)["flagella"]
    assert errors["traced_pct"] > 70
    assert errors["median_distance_um"] < 0.5
    for name, max_error_pct in ("beat_hz", 3), ("wavelength_um", 10), ("length_um", 10):
        assert errors["measures"][name]["tracks"] >= 2
        assert errors["measures"][name]["median_pct"] < max_error_pct
    assert "Tail wavelength" in cli("evaluate", results, video_path.parent).stdout


def test_measure_distances_uses_segments_and_ignores_padding():
    true_um = np.array([[[0, 0], [10, 0], [10, 10], [np.nan, np.nan]]])
    traced_um = np.array([[[4, 1], [12, 5], [13, 14], [np.nan, np.nan]]])
    assert measure_distances(traced_um, true_um) == pytest.approx([(1 + 2 + 5) / 3])


def test_tables_have_row_per_track_and_trace(results):
    rows, tracks = read_rows(results / "flagella.csv"), read_rows(results / "tracks.csv")
    assert [row["track_id"] for row in rows] == sorted((t["track_id"] for t in tracks), key=int)
    assert {*MEASURE_NAMES, "status", "confidence", "example_start_s"} < rows[0].keys()
    (immotile_id,) = (track["track_id"] for track in tracks if track["grade"] == "d")
    (immotile,) = (row for row in rows if row["track_id"] == immotile_id)
    assert (immotile["status"], immotile["beat_hz"], immotile["asymmetry_rad"]) == (
        "no_beat",
        "",
        "",
    )
    traces = np.load(results / "centrelines.npy")
    assert len(traces) == sum(int(row["traced_frames"]) for row in rows)
    point_counts = np.isfinite(traces["xy_um"][..., 0]).sum(axis=1)
    np.testing.assert_allclose(point_counts - 0.5, traces["length_um"], atol=0.51)


def test_rule_fires_for_beating_cells_only(results):
    decisions = read_rows(results / "decisions.csv")
    beat_hz = {row["track_id"]: row["beat_hz"] for row in read_rows(results / "flagella.csv")}
    assert decisions
    for decision in decisions:
        value = json.loads(decision["values"])["cell_flagellum.beat_hz"]
        assert value == pytest.approx(float(beat_hz[decision["cell"]]), rel=0.05)


def test_flagellum_rule_is_refused_unless_tracing_is_enabled(video_path, tmp_path):
    with pytest.raises(InputError, match=r"flagellum\.enabled=true"):
        analyze(video_path, tmp_path, rules=EXAMPLES / "asymmetric_beat.toml")


def test_exports_show_each_trace(results):
    traces = np.load(results / "centrelines.npy")
    vertices = read_rows(results / "napari_flagella.csv")
    assert int(vertices[-1]["index"]) == len(traces) - 1
    actual = [float(vertices[0][f"axis-{axis}"]) for axis in (0, 2, 1)]
    assert actual == pytest.approx([traces["frame"][0], *traces["xy_um"][0, 0] / 0.5], abs=0.01)
    trace = traces[traces["length_um"].argmax()]
    with av.open(results / "overlay.mp4") as video:
        image = list(video.decode(video=0))[trace["frame"]].to_ndarray(format="rgb24")
    x, y = ((trace["xy_um"][10:30] / 0.5 + 0.5) * 640 / 352).astype(int).T
    red, _, blue = np.median(image[y, x], axis=0)
    assert blue - red > 20  # The image is grey, and the thin blue line has subsampled chroma.


def test_report_shows_distributions_and_selected_cell(results, tmp_path):
    html = (results / "report.html").read_text("utf-8")
    for text in "% of tracks by Beat frequency", "Across, µm by", "From the neck, µm by Time":
        assert text in html
    directory = shutil.copytree(results, tmp_path / "copy")
    summary = json.loads((directory / "summary.json").read_bytes())
    row = next(row for row in read_rows(directory / "flagella.csv") if row["status"] == "no_beat")
    summary["preset"]["flagellum"]["report_track"] = int(row["track_id"])
    (directory / "summary.json").write_text(json.dumps(summary))
    assert f"Flagellum of cell {row['track_id']}<" in write_report(directory).read_text("utf-8")
    (directory / "centrelines.npy").write_bytes((results / "centrelines.npy").read_bytes()[:900])
    with pytest.raises(InputError, match=r"centrelines\.npy is missing or damaged"):
        write_report(directory)


def test_source_without_usable_images_is_flagged(results, video_path, tmp_path):
    options = {"preset": PRESET, "export": ["napari"]}
    analyze(results / "points.csv", tmp_path / "table", um_per_px=0.5, **options)
    assert "flagellum_unavailable" in read_flag_codes(tmp_path / "table")
    preset = load_preset("human", ["flagellum.enabled=true", "detect.head_um=13.5"])
    analyze(video_path, tmp_path / "coarse", preset=preset, um_per_px=1.5)
    assert "flagellum_pixel_size" in read_flag_codes(tmp_path / "coarse")
    statuses = {row["status"] for row in read_rows(tmp_path / "coarse" / "flagella.csv")}
    assert statuses == {"large_pixels"}


def test_live_run_streams_and_stores_same_traces_as_offline(tmp_path):
    simulation = Simulation(SCENE)
    frames = list(simulation.frames(2.0))
    pipeline = Pipeline(PRESET, threads=1)
    expected = {frame.index: pipeline.step(frame).flagella[0] for frame in frames}
    pipeline.finish()
    with (
        run_in_background(PacedCamera(iter(frames)), preset=PRESET, out=tmp_path / "run") as live,
        Client(live.daemon.endpoint, ["flagellum"]) as client,
    ):
        message = next(each for each in client if "ok" in each.status)
        live.run_future.result(5 * TIMEOUT_S)
    with Run(tmp_path / "run") as run:
        stored = {each.frame: each for result in run.results() for each in result.flagella}
    traces, row = stored[message.frame], message.status.index("ok")
    assert message.id == traces.id.tolist()
    points_um = np.column_stack([message.x_px[row], message.y_px[row]]) * message.um_per_px
    np.testing.assert_allclose(points_um, traces.xy_um[row, : len(points_um)])
    assert message.measures["beat_hz"][row] > 5
    assert message.measures["power_fw"][row] is None
    offline = expected[message.frame]
    distances_um = measure_distances(traces.xy_um[[row] * len(offline.id)], offline.xy_um)
    assert distances_um.min() < 0.3

    track_id = message.id[row]
    export_run(tmp_path / "run", tmp_path / "viscous", assignments=["flagellum.viscosity_mpa_s=2"])
    rows = read_rows(tmp_path / "viscous" / "flagella.csv")
    assert float(next(row for row in rows if row["track_id"] == str(track_id))["power_fw"]) > 0
    export_run(tmp_path / "run", tmp_path / "fixed", corrections=Corrections(excluded={track_id}))
    assert track_id not in np.load(tmp_path / "fixed" / "centrelines.npy")["track_id"]


def test_disabled_flagellum_imports_no_analysis_module():
    script = (
        "import sys, livetrack.analysis.recording, livetrack.daemon.daemon\n"
        "livetrack.Pipeline().finish()\n"
        "print(*sorted(name for name in sys.modules if name.startswith('livetrack.flagellum.')))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["livetrack.flagellum.records", "livetrack.flagellum.settings"]


def test_example_rule_fires_when_beat_turns_asymmetric():
    symmetric = BeatingCell(25 + 40j, 0, beat_hz=10)
    images = []
    for cycle in range(40):
        cell = symmetric._replace(mean_curvature_per_um=np.interp(cycle, (15, 20), (0, 0.03)))
        images += render_cells([cell], 7, (160, 160), fps=70, seed=cycle)[0]
    pipeline = Pipeline(PRESET, threads=1)
    decisions = []
    rules = load_example_rules("asymmetric_beat.toml")
    with closing(RuleEngine(rules, pytest.fail, is_blocking=True)) as engine:
        for index, image in enumerate(images):
            result = pipeline.step(Frame.of(index, index / 70, image, Capture(0.5)))
            decisions += engine.evaluate_rules(result, pipeline.get_field_statistics, 0)
    pipeline.finish()
    (decision,) = decisions
    assert 2.1 < decision.t_s < 4
    assert decision.values["cell_flagellum.asymmetry_rad"] == pytest.approx(0.03 * 44, abs=0.25)
    assert [each.action for each in decision.actions] == ["set_roi", "set_frame_rate", "record"]
