"""Timestamps from the tags that the core and the adapters write."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from livetrack.acquire.micromanager.adapters import ADAPTERS, UNKNOWN_ADAPTER
from livetrack.acquire.micromanager.image_clock import ImageClock

ADAPTERS_BY_NAME = {adapter.name: adapter for adapter in (*ADAPTERS, UNKNOWN_ADAPTER)}
TIMES_S = 0.0123 + np.arange(200) / 400


def read_times(adapter_name, build_tags, times_s=TIMES_S, delays_s=0.0):
    """Return the timestamps and clock names of images with the core's whole-millisecond tag."""
    clock = ImageClock(ADAPTERS_BY_NAME[adapter_name])
    results = [
        clock.read_time(
            {"ElapsedTime-ms": str(int(1000 * t_s))} | build_tags(t_s),
            datetime(2030, 1, 1) + timedelta(seconds=received_s),
        )
        for t_s, received_s in zip(times_s, times_s + delays_s, strict=True)
    ]
    return np.array([result.timestamp_s for result in results]), results[-1].clock


def build_andor_tags(t_s, key="Zyla-ElapsedTime-ms"):
    return {key: f"{1000 * t_s:g} [{t_s:g} seconds]"}


@pytest.mark.parametrize("adapter_name", ["basler", "pvcam", "andor_sdk3", "unknown"])
def test_whole_milliseconds_are_refined_by_arrival_time(adapter_name):
    times_s, clock = read_times(adapter_name, lambda _: {})
    assert clock == "arrival"
    np.testing.assert_allclose(np.diff(times_s), 0.0025, atol=2e-6)


def test_wall_clock_jump_changes_time_by_under_one_millisecond():
    times_s, _ = read_times("basler", lambda _: {}, delays_s=np.where(TIMES_S > 0.2, -3600, 0))
    np.testing.assert_allclose(times_s, TIMES_S, atol=1e-3)


@pytest.mark.parametrize(
    ("adapter_name", "build_tags"),
    [
        ("pvcam", lambda t_s: {"PVCAM-FMD-TimestampEofNs": str(round(t_s * 1e9))}),
        ("pvcam", lambda t_s: {"PVCAM-TimeStamp": str(round(t_s * 1e4))}),
        ("andor_sdk3", build_andor_tags),
        ("andor_sdk3", lambda t_s: build_andor_tags(t_s, "ElapsedTime-ms")),
    ],
)
def test_hardware_time_is_independent_of_delivery(adapter_name, build_tags):
    delays_s = np.random.default_rng(0).uniform(0, 0.002, len(TIMES_S))
    times_s, clock = read_times(adapter_name, build_tags, delays_s=delays_s)
    assert clock == "camera"
    np.testing.assert_allclose(times_s, TIMES_S, atol=1e-6)


def test_rounded_andor_time_is_refined_in_long_sequence():
    true_times_s = np.concatenate([TIMES_S, 5000 + TIMES_S])
    times_s, clock = read_times("andor_sdk3", build_andor_tags, true_times_s)
    assert clock == "arrival"
    np.testing.assert_allclose(times_s, true_times_s, atol=1e-5)


def test_constant_hardware_time_is_ignored():
    times_s, clock = read_times("pvcam", lambda _: {"PVCAM-FMD-TimestampEofNs": "0"})
    assert clock == "arrival"
    np.testing.assert_allclose(np.diff(times_s[2:]), 0.0025, atol=1e-3)
