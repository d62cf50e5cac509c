import json

import pandas as pd
import pytest

from livetrack.errors import InputError
from livetrack.pipeline.preset import Preset
from livetrack.store.corrections import Corrections
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from livetrack.store.tables.tables import Tables
from tests.store.run.helpers import analyse_scene, create_writer, write_run
from tests.support.waiting import wait_until


def get_flag_codes(summary):
    return {flag["code"] for flag in summary["flags"]}


def test_export_is_byte_identical_to_direct_analysis(tmp_path):
    _, results, final_update = analyse_scene()
    tables = Tables(tmp_path / "direct", Preset())
    for result in results:
        tables.add(result)
    tables.close(final_update)
    export_run(write_run(tmp_path / "run"))
    direct = list((tmp_path / "direct").iterdir())
    assert {"fluorescence.csv", "field_0.png", "tracks.csv"} <= {path.name for path in direct}
    for path in direct:
        assert (tmp_path / "run" / path.name).read_bytes() == path.read_bytes(), path.name


def test_export_of_unfinished_run_is_updated_by_report(tmp_path, cli):
    writer, _ = create_writer(tmp_path / "run")
    results = analyse_scene().results
    for result in results[:60]:
        writer.add_result(result)
    with Run(writer.directory) as run:
        wait_until(lambda: run.refresh() or len(run.frames) == 60)
    process = cli("export", "run", "--export", "napari")
    assert (process.returncode, process.stdout.splitlines()[0]) == (0, "run: 60 frames, 0 lost")
    assert "still in progress" in process.stdout
    assert "still in progress" in (writer.directory / "report.html").read_text(encoding="utf-8")
    assert pd.read_csv(writer.directory / "tracks.csv").vcl_um_s.notna().sum() > 3
    assert (writer.directory / "napari_points.csv").exists()
    for result in results[60:]:
        writer.add_result(result)
    writer.close()
    assert cli("report", "run").returncode == 0
    assert json.loads((writer.directory / "summary.json").read_text())["frames"] == 120
    assert "still in progress" not in (writer.directory / "report.html").read_text(encoding="utf-8")


def test_selected_frame_ranges_become_separate_fields(tmp_path):
    run = write_run(tmp_path / "run")
    frame_ranges = [range(70, 120), range(10, 50)]
    both = export_run(run, tmp_path / "both", frames=frame_ranges, assignments=["sample.name=B"])
    assert (both["frames"], both["lost_frames"], both["preset"]["sample"]["name"]) == (90, 0, "B")
    assert [(field["field"], field["frames"]) for field in both["fields"]] == [(0, 40), (1, 50)]
    points = pd.read_csv(tmp_path / "both/points.csv")
    for index, frame_range in enumerate(reversed(frame_ranges)):
        single = export_run(run, tmp_path / str(index), frames=[frame_range])
        assert single["fields"][0]["cells"] == pytest.approx(both["fields"][index]["cells"], 0.05)
        range_points = points[points.frame.isin(frame_range)].reset_index(drop=True)
        pd.testing.assert_frame_equal(range_points, pd.read_csv(tmp_path / f"{index}/points.csv"))
    assert pd.read_csv(tmp_path / "both/tracks.csv").duration_s.max() < 50 / 30


def test_export_counts_lost_frames_with_and_without_footer(tmp_path):
    writer, _ = create_writer(tmp_path)
    for result in analyse_scene().results[:50] + analyse_scene().results[55:]:
        writer.add_result(result)
    writer.close(lost_count=8)
    assert export_run(tmp_path)["lost_frames"] == 8
    (tmp_path / "end.json").unlink()
    killed = export_run(tmp_path)
    assert (killed["lost_frames"], killed["complete"]) == (5, False)
    assert "unfinished_run" in get_flag_codes(killed)


def test_export_discards_corrections_only_with_overwrite(tmp_path):
    export_run(write_run(tmp_path), corrections=Corrections(excluded={1}))
    with pytest.raises(InputError, match="corrections"):
        export_run(tmp_path)
    assert not export_run(tmp_path, overwrite=True)["corrections"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nowhere",), "is not a run"),
        (("run", "--frames", "0-9"), "Specify --out"),
        (("run", "--set", "sample.name=B"), "Specify --out"),
        (("run", "--out", "existing"), "--overwrite"),
        (("run", "--out", "new", "--frames", "ten"), "like 100-399"),
        (("run", "--out", "new", "--frames", "9-3"), "choose from 0-119"),
        (("run", "--out", "new", "--frames", "100-120"), "choose from 0-119"),
        (("run", "--out", "new", "--frames", "0-9", "--frames", "9-20"), "count twice"),
        (("run", "--out", "new", "--set", "detect.head_um=9"), "livetrack analyze"),
        (("run", "--export", "overlay"), "no images"),
    ],
)
def test_cli_reports_invalid_export_arguments_in_one_line(tmp_path, cli, arguments, message):
    write_run(tmp_path / "run")
    (tmp_path / "existing").mkdir()
    (tmp_path / "existing/tracks.csv").write_text("earlier")
    process = cli("export", *arguments)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1)
    assert message in process.stderr
    assert not list(tmp_path.glob("*/summary.json"))
