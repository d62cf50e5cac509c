import gc
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.trials.paths import SETTLED_VIEW, build_tracks, generate_path, iter_true_tracks
from livetrack.motility.grades import GRADES
from livetrack.motility.monitor import MotilityMonitor
from livetrack.motility.records import FieldStats
from livetrack.motility.settings import MotilitySettings
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

T = np.arange(240) / 60


@pytest.fixture
def monitor():
    return MotilityMonitor(MotilitySettings())


def test_statistics_have_no_percentages_without_cells(monitor):
    assert monitor.get_field_statistics() == FieldStats()
    for t in T:
        monitor.update_motility(t, build_tracks(t, [(5, 5)], is_cell=False), SETTLED_VIEW)
    assert monitor.get_field_statistics() == FieldStats(cells=0, drift_um_s=0)


def test_cell_is_graded_within_600_ms(monitor):
    for t, xy in zip(T[:36], generate_path(T), strict=False):
        update = monitor.update_motility(t, build_tracks(t, [xy]), SETTLED_VIEW)
        assert t >= 0.4 or (update.grade[0], monitor.get_field_statistics().motile_pct) == (0, None)
    assert (GRADES[update.grade[0]], monitor.get_field_statistics().motile_pct) == ("a", 100)
    assert monitor.get_latest_windows()["vap_um_s"] == pytest.approx([40], rel=0.02)


def test_rolling_percentage_is_unbiased_by_late_entries(monitor):
    scene = Scene(mix=Mix(slp=1, immotile=1), width_px=200, height_px=200, debris=0, fps=20)
    immotile_pcts = []
    for t, tracks in iter_true_tracks(Simulation(scene), 10):
        monitor.update_motility(t, tracks, SETTLED_VIEW)
        immotile_pcts.append(monitor.get_field_statistics().immotile_pct)
    assert immotile_pcts[30:] == pytest.approx([50] * 170, abs=1.5)


def test_slots_can_be_reused_and_sparse(monitor):
    ended = []
    for t, xy in zip(T, generate_path(T), strict=True):
        tracks = (
            build_tracks(t, [xy], [7], [3])
            if t < 2
            else build_tracks(t, [(0, 0), xy], [8, 9], [3, 900])
        )
        update = monitor.update_motility(t, tracks, SETTLED_VIEW)
        ended += list(update.ended_tracks)
        assert t != 2 or not update.grade.any()
    ended += list(monitor.finish_tracks().ended_tracks)
    actual = [(track["id"], track["frames"], GRADES[track["grade"]]) for track in ended]
    assert actual == [(7, 120, "a"), (8, 120, "d"), (9, 120, "a")]


def test_unsettled_frames_are_neither_counted_nor_measured(monitor):
    for t in T:
        is_moving = 1.5 <= t < 2
        view = replace(SETTLED_VIEW, settled=not is_moving)
        monitor.update_motility(t, build_tracks(t, [(60 * np.clip(t - 1.5, 0, 0.5), 0)]), view)
        assert not is_moving or monitor.get_field_statistics() == FieldStats()
    (track,) = monitor.finish_tracks().ended_tracks
    assert track["frames_by_grade"][GRADES.index("d")] == track["frames"] == 210
    assert track["vcl_um_s"] == 0


def test_windows_are_staggered_and_memory_is_bounded(monitor):
    window_counts, memory_bytes = [], []
    tracemalloc.start()
    for t in np.arange(1800) / 60:
        tracks = build_tracks(t, np.tile(generate_path(np.array([t])), (200, 1)))
        window_counts.append(len(monitor.update_motility(t, tracks, SETTLED_VIEW).windows))
        if t in (3, 29):
            gc.collect()  # This also empties the interpreter's free lists.
            memory_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(window_counts) <= 12
    assert sum(window_counts) == pytest.approx(200 * 29, rel=0.03)
    # Python's cache of attribute names may grow by 250 kB. Retained windows would use 900 kB.
    assert memory_bytes[1] - memory_bytes[0] < 300_000


@pytest.mark.parametrize(
    ("next_field", "expected"), [(0, [(0, "d", 40)]), (1, [(0, None, 10), (1, "d", 30)])]
)
def test_frames_before_interruption_get_first_grade_in_same_field(monitor, next_field, expected):
    updates = []
    for index, t in enumerate(T[:60]):
        view = replace(SETTLED_VIEW, settled=not 10 <= index < 30, field=next_field * (index >= 20))
        updates.append(monitor.update_motility(t, build_tracks(t, [(5, 5)]), view))
    windows = np.concatenate([update.windows for update in [*updates, monitor.finish_tracks()]])
    assert [(w["field"], GRADES[w["grade"]], w["frames"]) for w in windows] == expected


def test_interruption_grades_all_tracks_that_are_long_enough(monitor):
    for t in T[:27]:
        monitor.update_motility(t, build_tracks(t, np.zeros((10, 2))), SETTLED_VIEW)
    view = replace(SETTLED_VIEW, settled=False)
    update = monitor.update_motility(T[27], build_tracks(T[27], np.zeros((10, 2))), view)
    assert [GRADES[code] for code in update.windows["grade"]] == ["d"] * 10
