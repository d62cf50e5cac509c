import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from livetrack.acquire.clock import SteadyClock, Timestamp, fit_clock

PERIOD_S = 0.01


def run_clock(timestamps_s, max_held_frames=64):
    """Return the final ticks and times of all frames, and the clock."""
    clock = SteadyClock(max_held_frames)
    released = []
    for index, timestamp_s in enumerate(timestamps_s):
        released += clock.add_frame(index, float(timestamp_s), index)
    released += clock.flush_frames()
    assert [item for _, item in released] == list(range(len(timestamps_s)))
    ticks, times_s = np.array([timestamp for timestamp, _ in released]).T
    return ticks.astype(int), times_s, clock


def simulate_bursts(true_times_s, burst_interval_s):
    """Return the timestamps from a driver that delivers its queued frames periodically."""
    delivery_times_s = np.ceil(true_times_s / burst_interval_s + 1e-9) * burst_interval_s
    return np.sort(delivery_times_s + np.random.default_rng(0).uniform(0, 2e-4, len(true_times_s)))


def test_fit_clock_matches_linear_program():
    timestamps_s = simulate_bursts(np.arange(101) * PERIOD_S, 0.0156)
    fit = fit_clock([Timestamp(tick, t_s) for tick, t_s in enumerate(timestamps_s)])
    design = np.column_stack([np.ones(101), np.arange(101)])
    optimum = linprog(-design.sum(axis=0), A_ub=design, b_ub=timestamps_s, bounds=(None, None))
    assert [fit.predict_time_s(0), fit.period_s] == pytest.approx(optimum.x, abs=1e-7)


def test_clock_preserves_regular_timestamps():
    timestamps_s = np.arange(600) * PERIOD_S + np.random.default_rng(0).uniform(0, 1e-4, 600)
    ticks, times_s, clock = run_clock(timestamps_s)
    np.testing.assert_array_equal(ticks, np.arange(600))
    np.testing.assert_array_equal(times_s, timestamps_s)
    assert not clock.is_fitted


@pytest.mark.parametrize("burst_interval_s", [0.0156, 0.02, 0.0312, 0.04, 0.047, 0.08, 0.1])
def test_clock_fits_bursts_from_first_frame(burst_interval_s):
    ticks, times_s, clock = run_clock(simulate_bursts(np.arange(2000) * PERIOD_S, burst_interval_s))
    np.testing.assert_array_equal(ticks, np.arange(2000))
    assert clock.is_fitted
    assert np.abs(np.diff(times_s) / PERIOD_S - 1).max() < 0.05
    assert np.abs((times_s[100:] - times_s[:-100]) - 1).max() < 0.005


def test_clock_counts_no_loss_for_one_delayed_delivery():
    true_times_s = np.arange(300) * PERIOD_S
    timestamps_s = true_times_s.copy()
    timestamps_s[100:108] = true_times_s[107] + np.arange(8) * 1e-5
    ticks, times_s, _ = run_clock(timestamps_s)
    np.testing.assert_array_equal(ticks, np.arange(300))
    np.testing.assert_allclose(times_s, true_times_s, atol=1e-4)


@pytest.mark.parametrize("missing", [[100], [100, 101, 102], [100, 103, 200, 230, 400]])
def test_clock_detects_missing_frames_of_steady_camera(missing):
    delivered = np.delete(np.arange(500), missing)
    timestamps_s = delivered * PERIOD_S + np.random.default_rng(1).uniform(0, 5e-4, len(delivered))
    ticks, times_s, _ = run_clock(timestamps_s)
    np.testing.assert_array_equal(ticks, delivered)
    np.testing.assert_allclose(times_s, delivered * PERIOD_S, atol=1e-3)


def test_clock_detects_frame_missing_from_burst():
    delivered = np.delete(np.arange(800), [301])
    ticks, times_s, _ = run_clock(simulate_bursts(delivered * PERIOD_S, 0.04))
    assert ticks[-1] == 799
    assert times_s[-1] - times_s[0] == pytest.approx(7.99, abs=0.002)


@pytest.mark.parametrize("factor", [0.5, 0.8, 1.25, 2, 3.3])
@pytest.mark.parametrize("burst_interval_s", [1e-6, 0.08])
def test_clock_follows_rate_change(factor, burst_interval_s):
    true_times_s = np.cumsum(np.r_[np.full(400, PERIOD_S), np.full(900, factor * PERIOD_S)])
    ticks, times_s, _ = run_clock(simulate_bursts(true_times_s, burst_interval_s))
    assert ticks[-1] - 1299 <= (0 if burst_interval_s < 0.001 else 4)
    np.testing.assert_allclose(np.diff(times_s[-500:]), factor * PERIOD_S, rtol=0.25)


def test_clock_preserves_timestamps_of_randomly_triggered_camera():
    timestamps_s = np.cumsum(0.002 + np.random.default_rng(2).exponential(0.03, 1500))
    ticks, times_s, _ = run_clock(timestamps_s)
    np.testing.assert_array_equal(ticks, np.arange(1500))
    np.testing.assert_array_equal(times_s, timestamps_s)


def test_clock_preserves_bursts_with_one_held_frame():
    timestamps_s = simulate_bursts(np.arange(200) * PERIOD_S, 0.04)
    _, times_s, _ = run_clock(timestamps_s, max_held_frames=1)
    np.testing.assert_array_equal(times_s, timestamps_s)


@given(st.lists(st.sampled_from([0, 1e-5, 0.004, 0.01, 0.01, 0.02, 0.5]), min_size=2, max_size=300))
def test_clock_output_is_monotonic_for_any_intervals(intervals_s):
    ticks, times_s, _ = run_clock(np.cumsum(intervals_s), max_held_frames=16)
    assert (np.diff(ticks) > 0).all()
    assert (np.diff(times_s) > 0).all()
