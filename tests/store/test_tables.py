import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.trials.paths import (
    SETTLED_VIEW,
    SlotAllocator,
    build_tracks,
    generate_path,
    tabulate_tracks,
)
from livetrack.errors import StorageError
from livetrack.motility import time_course
from livetrack.pipeline.preset import Preset
from livetrack.store.summary import pool
from livetrack.store.tables import points, tables
from livetrack.store.tables.tables import RESULT_FILE_NAMES, Tables


def generate_frames(
    duration_s, fps=20, start_s=0, view=SETTLED_VIEW, motile_count=1, immotile_count=1
):
    """Yield (t_s, tracks, view) for a field with a constant population."""
    for t_s in start_s + np.arange(duration_s * fps) / fps:
        xy = [
            *(generate_path(np.array([t_s]), heading=index)[0] for index in range(motile_count)),
            *[(9, 9)] * immotile_count,
        ]
        slots = np.arange(len(xy))
        yield t_s, build_tracks(t_s, xy, slots + 100 * view.field, slots), view


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.integers(0, 2**32))
def test_points_match_pandas_interpolation_of_final_cells(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(points, "_BLOCK_ROWS", 20)
    monkeypatch.setattr(tables, "_BLOCK_BYTES", 500)
    rng = np.random.default_rng(seed)
    slots = SlotAllocator()
    frames, rows = [], []
    for frame, t_s in enumerate(rng.uniform(0.01, 0.1, 80).cumsum()):
        keys = rng.permutation(np.flatnonzero(rng.random(6) < 0.93))
        next_id = slots.track_count
        coasting, merged, unconfirmed, debris = rng.random((4, len(keys))) < 0.3
        tracks = slots.build_tracks(t_s, keys, rng.normal(0, 50, (len(keys), 2)))
        coasting &= tracks.id < next_id
        flags = {"measured": ~coasting & ~merged, "confirmed": ~unconfirmed, "is_cell": ~debris}
        frames.append((t_s, replace(tracks, coasting=coasting, **flags)))
        x, y = np.where(coasting, np.nan, 2 * tracks.xy_um.T)
        columns = {"frame": frame, "t_s": t_s, "track_id": tracks.id, "x_px": x, "y_px": y}
        rows.append(pd.DataFrame(columns | flags | {"x_um": x / 2, "y_um": y / 2}))
    expected = pd.concat(
        track.set_index("t_s", drop=False).astype(float).interpolate("index", limit_area="inside")
        for _, track in pd.concat(rows).groupby("track_id")
        if track.confirmed.iloc[-1] and track.is_cell.iloc[-1]
    ).dropna()

    summary = tabulate_tracks(tmp_path, frames)
    point_table = pd.read_csv(tmp_path / "points.csv")
    tracks = pd.read_csv(tmp_path / "tracks.csv")
    assert point_table.frame.is_monotonic_increasing
    actual, expected = (
        table.sort_values(["frame", "track_id"]) for table in (point_table, expected)
    )
    np.testing.assert_allclose(actual, expected[actual.columns], atol=5.1e-4)
    assert summary["cells_per_frame"] == pytest.approx(len(point_table) / 80)
    assert dict(zip(tracks.track_id, tracks.frames, strict=True)) == dict(
        point_table.track_id.value_counts()
    )
    cells_by_second = (
        point_table.groupby(point_table.t_s // 1).size()
        / pd.Series([t_s // 1 for t_s, _ in frames]).value_counts()
    )
    cell_counts = pd.read_csv(tmp_path / "time_course.csv").cells_per_frame
    np.testing.assert_allclose(cell_counts, cells_by_second.fillna(0).sort_index(), atol=5.1e-4)


def test_summary_sums_field_means_and_ignores_unsettled_frames(tmp_path):
    frames = [
        *generate_frames(8, motile_count=3, immotile_count=1),
        *generate_frames(1, start_s=8, view=replace(SETTLED_VIEW, settled=False), motile_count=9),
        *generate_frames(
            2, start_s=9, view=replace(SETTLED_VIEW, field=1), motile_count=1, immotile_count=5
        ),
    ]
    summary = tabulate_tracks(tmp_path, frames)
    assert [field["cells"] for field in summary["fields"]] == [4, 6]
    assert (summary["cells_counted"], summary["motile_pct"]) == (10, 40)
    assert not pd.read_csv(tmp_path / "points.csv").t_s.between(8, 8.99).any()
    assert pd.read_csv(tmp_path / "tracks.csv").field.tolist() == [0] * 4 + [1] * 6
    assert summary == json.loads((tmp_path / "summary.json").read_text())


@pytest.mark.parametrize("settled", [True, False])
def test_summary_counts_track_in_each_field_that_it_spans(tmp_path, settled):
    views = [replace(SETTLED_VIEW, settled=settled)] * 20 + [replace(SETTLED_VIEW, field=1)] * 60
    frames = [
        (t_s, tracks, view)
        for (t_s, tracks, _), view in zip(generate_frames(4), views, strict=True)
    ]
    fields = tabulate_tracks(tmp_path, frames)["fields"]
    assert [field["by_grade"] for field in fields] == [{"a": 1, "d": 1}] * (1 + settled)


def test_pool_combines_counts_and_flags_of_recordings(tmp_path):
    summaries = [
        tabulate_tracks(
            tmp_path, generate_frames(2, motile_count=120, immotile_count=30), lost_count=9
        ),
        tabulate_tracks(tmp_path, generate_frames(1, fps=60, motile_count=30, immotile_count=120)),
    ]
    sample = pool(json.loads(json.dumps(summaries)), Preset())
    assert (sample["cells_counted"], sample["motile_pct"], sample["fps"]) == (300, 50, None)
    assert [flag["code"] for flag in sample["flags"]] == ["lost_frames", "slow_frame_rate"]


def test_time_course_widens_bins_beyond_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(time_course, "_MAX_TIME_BINS", 40)
    stop_times_s = np.arange(20) * 3 + 1.5
    frames = (
        (t_s, build_tracks(t_s, generate_path(np.minimum(t_s, stop_times_s))))
        for t_s in np.arange(600) / 10
    )
    summary = tabulate_tracks(tmp_path, frames)
    table = pd.read_csv(tmp_path / "time_course.csv")
    assert table.t_s.tolist() == list(range(0, 60, 2))
    assert table.motile_pct.tolist() == pytest.approx(100 - (table.t_s + 1) / 0.6, abs=5)
    assert summary["change_per_minute"]["motile_pct"] == pytest.approx(-100, abs=2)


def test_summary_flags_rejected_objects_without_cells(tmp_path):
    debris = (
        (t_s, build_tracks(t_s, [(1, 1), (9, 9)], is_cell=False)) for t_s in np.arange(60) / 60
    )
    summary = tabulate_tracks(tmp_path, debris)
    assert (summary["cells_per_frame"], summary["motile_pct"]) == (0, None)
    assert "2.0 objects a frame were rejected" in summary["flags"][0]["message"]


@pytest.mark.parametrize("frames", [0, 1])
def test_tables_reports_unknown_values_with_too_few_frames(tmp_path, frames):
    summary = tabulate_tracks(tmp_path, list(generate_frames(1))[:frames])
    assert (summary["frames"], summary["fps"], summary["motile_pct"]) == (frames, None, None)
    assert [flag["code"] for flag in summary["flags"]] == ["no_field"]
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(RESULT_FILE_NAMES)
    assert "nan" not in (tmp_path / "tracks.csv").read_text()


def test_tables_replaces_results_only_with_overwrite_on_close(tmp_path):
    (tmp_path / "tracks.csv").write_text("existing")
    with pytest.raises(StorageError, match="`overwrite`"):
        Tables(tmp_path, Preset())
    Tables(tmp_path, Preset(), overwrite=True).discard_results()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]
    with pytest.raises(StorageError, match="Cannot write"):
        Tables(tmp_path / "tracks.csv", Preset())
