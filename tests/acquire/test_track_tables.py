import numpy as np
import pandas as pd
import pytest
import trackpy
from hypothesis import given
from hypothesis import strategies as st

from livetrack.acquire.track_tables import read_track_table
from livetrack.analysis import analyze
from livetrack.errors import InputError
from livetrack.pipeline.preset import load_preset
from tests.support.clips import SCALE, write_clip

SPEEDS_UM_S = [40.0, 15.0, 0.0, 0.0]
HEADERS = (
    "LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME\n"
    "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame\n"
    "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame\n"
)


def format_spots(space="micron", time="sec", unit_um=1.0, unit_s=1.0):
    """Return a TrackMate table of straight tracks at 50 fps, each in reverse order of time."""
    units = f",,,(quality),({space}),({space}),({space}),({time}),\n"
    rows = (
        f"ID0,0,{track},1.0,{(10 + speed * frame / 50) / unit_um},{50.0 * track / unit_um},0.0,"
        f"{frame / 50 / unit_s},{frame}\n"
        for track, speed in enumerate(SPEEDS_UM_S)
        for frame in range(99, -1, -1)
    )
    return HEADERS + units + "".join(rows) + "ID9,9,,1.0,5.0,5.0,0.0,0.0,0\n"


def measure_speeds(path, **options):
    summary = analyze(path, path.parent / "out", **options)
    assert (summary["cells_per_frame"], summary["progressive_pct"]) == pytest.approx((4, 50))
    return pd.read_csv(path.parent / "out/tracks.csv").vsl_um_s.tolist()


def read_error_message(path, text, **options):
    path.write_text(text)
    with pytest.raises(InputError) as error:
        read_track_table(path, **options)
    assert str(path) in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (format_spots().encode(), {}),
        (format_spots("µm").encode("cp1252"), {}),
        (format_spots("nm", "ms", 1e-3, 1e-3).encode(), {}),
        (format_spots("pixel", "frame", 0.5, 0.02).encode(), {"fps": 50, "um_per_px": 0.5}),
        (format_spots().encode(), {"um_per_px": 0.25}),
        (
            format_spots()
            .replace(",", ";")
            .replace(".", ",")
            .replace("\n", "\r\n")
            .encode("utf-8-sig"),
            {},
        ),
        (("Sample 7\n\n" + format_spots().replace(",", "\t") + "\t\t\n").encode(), {}),
    ],
    ids=["clean", "code page", "nm and ms", "uncalibrated", "pixel given", "German", "titled"],
)
def test_trackmate_spots_give_true_speeds_in_any_dialect(tmp_path, content, options):
    (tmp_path / "spots.csv").write_bytes(content)
    assert measure_speeds(tmp_path / "spots.csv", **options) == pytest.approx(SPEEDS_UM_S, abs=0.01)


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # Raised inside trackpy.
def test_trackpy_table_gives_true_speeds_across_gaps(tmp_path):
    detections = pd.DataFrame(
        {"frame": frame, "x": 20 + speed * frame / 25, "y": 100.0 * cell}
        for frame in range(100)
        for cell, speed in enumerate(SPEEDS_UM_S)
        if frame not in (30, 31) and (frame, cell) != (60, 0)
    )
    trackpy.quiet()
    trackpy.link(detections, 8, memory=3).sort_values("y").to_csv(path := tmp_path / "linked.csv")
    with pytest.raises(InputError, match="frame rate or pixel size"):
        read_track_table(path)
    preset = load_preset("human", ["chamber.name=makler"])
    assert sorted(measure_speeds(path, fps=50, um_per_px=0.5, preset=preset)) == pytest.approx(
        sorted(SPEEDS_UM_S), abs=0.01
    )
    assert '"concentration_million_ml": null' in (tmp_path / "out/summary.json").read_text()


def test_trackmate_exported_tracks_give_true_speeds(tmp_path):
    particles = "".join(
        "<particle>"
        + "".join(f'<detection t="{t}" x="{speed * t / 50}" y="{i}" z="0"/>' for t in range(100))
        + "</particle>"
        for i, speed in enumerate(SPEEDS_UM_S)
    )
    root = '<Tracks nTracks="4" spaceUnits="micron" frameInterval="20.0" timeUnits="ms">'
    (path := tmp_path / "tracks.xml").write_text(f"{root}{particles}</Tracks>")
    assert measure_speeds(path) == pytest.approx(SPEEDS_UM_S, abs=0.01)


def test_livetrack_tables_reproduce_original_results(tmp_path):
    preset = load_preset("human", ["chamber.name=makler"])
    first = analyze(
        write_clip(tmp_path / "a.tif"), tmp_path / "a", preset=preset, export=["trackmate"], **SCALE
    )
    repeated = analyze(tmp_path / "a/points.csv", tmp_path / "b", preset=preset)
    for name in "fps", "um_per_px", "size_px", "progressive_pct", "concentration_million_ml":
        assert repeated[name] == pytest.approx(first[name], rel=0.02)
    assert repeated["kinematics"]["vcl_um_s"] == pytest.approx(
        first["kinematics"]["vcl_um_s"], rel=0.02
    )
    analyze(tmp_path / "a/trackmate.xml", tmp_path / "c")
    original, imported = (pd.read_csv(tmp_path / name / "points.csv").iloc[:, :5] for name in "ac")
    order = ["frame", "track_id"]
    np.testing.assert_allclose(imported.sort_values(order), original.sort_values(order), atol=0.002)
    with pytest.raises(InputError, match="would overwrite"):
        analyze(tmp_path / "a/points.csv", tmp_path / "a", overwrite=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_spots("pixel"), "does not state its pixel size"),
        (format_spots(time="frame", unit_s=0.02), "does not state its frame rate;"),
        (format_spots(unit_s=0.02), "does not state its frame rate;"),
        (format_spots("inch"), "that of a print"),
        (
            format_spots()
            .replace("(micron)", "")
            .replace("(sec)", "")
            .replace(",,,(quality),,,,,\n", ""),
            "rate or pixel",
        ),
        (format_spots() + "ID1,1,2,1.0,5.0,5.0,0.0,0.2,10\n", "track 2 has two spots in frame 10"),
        (format_spots() + "ID1,1,7,1.0,5.0,5.0,3.0,0.2,10\n", "several depths"),
        (
            format_spots() + "ID1,1,7,1.0,five,5.0,0.0,0.2,10\n",
            "line 406 has 'five' in column position_x",
        ),
        (format_spots() + 'ID1,1,7,1.0,"1,234",5.0,0.0,0.2,10\n', "both commas and points"),
        (format_spots() + "ID1,1,7,1.0,5.0", "line 406 has 5 values"),
        (format_spots() + "ID1,1,7,1.0,5.0,5.0,0.0,1800000.0,90000000\n", "most of them empty"),
        (HEADERS, "no tracks through time"),
        ("x,y,frame\n1,2,3\n", "no line names the columns"),
    ],
    ids=lambda value: value if len(value) < 50 and "\n" not in value else "",
)
def test_read_track_table_names_missing_or_invalid_value(tmp_path, text, message):
    assert message in read_error_message(tmp_path / "spots.csv", text)


def test_read_track_table_rejects_truncated_or_foreign_xml(tmp_path):
    assert "cut off" in read_error_message(tmp_path / "a.xml", "<TrackMate><Model>")
    assert "not TrackMate's" in read_error_message(tmp_path / "a.xml", "<html/>")


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 12))))
def test_replayed_track_keeps_unique_slot_from_first_to_last_spot(tmp_path_factory, spots):
    spots |= {(9, 0), (9, 1)}
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text("particle,frame,x,y\n" + "".join(f"{i},{f},{f},{i}\n" for i, f in spots))
    slots = {}
    for frame, _, tracks, _ in read_track_table(path, fps=10, um_per_px=1).iter_frame_tracks():
        live_ids = {i for i, f in spots if f <= frame} & {i for i, f in spots if f >= frame}
        assert set(tracks.id) == live_ids
        assert len(set(tracks.slot)) == len(live_ids)
        assert tracks.xy_um[tracks.measured].tolist() == sorted(
            [f, i] for i, f in spots if f == frame
        )
        assert all(slots.setdefault(i, s) == s for i, s in zip(tracks.id, tracks.slot, strict=True))


@pytest.mark.parametrize("um_per_px", [None, 0.25])
def test_micrometre_table_reports_pixel_size_only_if_specified(tmp_path, um_per_px):
    (path := tmp_path / "spots.csv").write_text(format_spots())
    summary = analyze(path, tmp_path / "out", um_per_px=um_per_px, export=["trackmate"])
    assert summary["um_per_px"] == um_per_px
    assert 'POSITION_X="10.0"' in (tmp_path / "out/trackmate.xml").read_text()
