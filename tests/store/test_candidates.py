from dataclasses import replace

import numpy as np
import pytest

from benchmarks.trials.paths import SETTLED_VIEW, build_tracks, tabulate_tracks
from livetrack.cli.analyze import _print_summary
from livetrack.pipeline.preset import Preset
from livetrack.report import write_report
from livetrack.store.corrections import AddedCell, Corrections
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from livetrack.store.summary import pool
from livetrack.store.tables import candidates
from tests.store.run.helpers import assert_identical
from tests.support.candidates import (
    CANDIDATE_POSITIONS_PX,
    build_candidate_results,
    write_candidate_run,
)
from tests.support.datasets import read_csv_rows


def build_frame(index, ids, candidate_ids, cell_ids=(), view=SETTLED_VIEW):
    """Return (t_s, tracks, view), with each object at (id, id) µm."""
    ids = np.array(ids)
    tracks = build_tracks(index / 20, np.column_stack([ids, ids]), ids)
    is_candidate = np.isin(ids, candidate_ids) if candidate_ids else None
    tracks = replace(tracks, is_cell=np.isin(ids, cell_ids), is_candidate=is_candidate)
    return index / 20, tracks, view


def list_candidate_ids(summary):
    return [entry["track_id"] for entry in summary["candidates"]]


@pytest.mark.parametrize("last_candidate_ids", [[3], []])
def test_tables_list_tracks_that_end_as_candidates(tmp_path, last_candidate_ids):
    # Track 0 ends as a candidate, 1 becomes a cell, and 2 becomes debris.
    frames = [build_frame(index, [0, 1, 2, 3], [0, 1, 2]) for index in range(20)]
    frames += [build_frame(index, [1, 2, 3], last_candidate_ids, [1]) for index in range(20, 40)]
    summary = tabulate_tracks(tmp_path, frames)
    assert list_candidate_ids(summary) == [0, *last_candidate_ids]
    assert summary["candidate_count"] == 1 + len(last_candidate_ids)
    assert summary["cells_counted"] == pytest.approx(1)


def test_tables_omit_candidates_of_uncounted_fields(tmp_path):
    frames = [build_frame(index, [0], [0]) for index in range(2)]
    next_view = replace(SETTLED_VIEW, field=1)
    frames += [build_frame(index, [1], [1], view=next_view) for index in range(2, 30)]
    summary = tabulate_tracks(tmp_path, frames)
    assert (summary["candidate_count"], list_candidate_ids(summary)) == (1, [1])


def test_tables_count_candidates_beyond_list_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "MAX_LISTED_CANDIDATES", 2)
    summary = tabulate_tracks(tmp_path, [build_frame(i, [0, 1, 2], [0, 1, 2]) for i in range(20)])
    assert (summary["candidate_count"], list_candidate_ids(summary)) == (3, [0, 1])


def test_run_stores_candidates_and_head_length(tmp_path):
    with Run(write_candidate_run(tmp_path)) as run:
        assert_identical(list(run.results()), build_candidate_results())


def test_export_reports_candidates_apart_from_count(tmp_path, capsys):
    summary = export_run(write_candidate_run(tmp_path))
    assert summary["cells_counted"] == 0
    assert "unconfirmed_candidates" in [flag["code"] for flag in summary["flags"]]
    expected = [
        {"track_id": track_id, "field": 0, "frame": 5, "t_s": 0.25, "x_px": x_px, "y_px": y_px}
        for track_id, (x_px, y_px) in CANDIDATE_POSITIONS_PX.items()
    ]
    assert summary["candidates"] == expected
    rows = read_csv_rows(tmp_path / "candidates.csv")
    assert [{key: float(text) for key, text in row.items()} for row in rows] == expected
    html = write_report(tmp_path).read_text("utf-8")
    assert "<h2>Unconfirmed candidates</h2>" in html
    for x_px, y_px in CANDIDATE_POSITIONS_PX.values():
        assert f'class="candidate" transform="translate({x_px} {y_px})"' in html
    pooled = pool([summary, summary], Preset())
    assert pooled["candidate_count"] == 4
    _print_summary(summary, tmp_path, include_flags=False)
    assert "0 cells, 2 unconfirmed candidates" in "".join(capsys.readouterr())


def test_corrections_confirm_and_reject_candidates(tmp_path):
    export_run(write_candidate_run(tmp_path))
    corrections = Corrections(restored=[1], added=[AddedCell(0, 100, 100)])
    summary = export_run(tmp_path, corrections=corrections)
    assert (summary["cells_counted"], list_candidate_ids(summary)) == (pytest.approx(2), [3])
    summary = export_run(tmp_path, corrections=Corrections(restored=[1], excluded=[3]))
    assert (summary["cells_counted"], summary["candidate_count"]) == (pytest.approx(1), 0)
    assert summary["immotile_pct"] == 100
    assert not (tmp_path / "candidates.csv").exists()
