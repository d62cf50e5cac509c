"""Random simulations with the faults of a real bench, scored against their ground truth."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
import tifffile

from livetrack import Frame, analyze, load_preset, open_recording
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

DURATION_S = 3.0
CHAMBER_DEPTH_UM = 20
MAX_PERCENTAGE_ERROR = 5
MAX_CONCENTRATION_ERROR_PCT = 8
_TRUTH_TIMES_S = np.linspace(0, DURATION_S, 12, endpoint=False)


def _sample_flow(rng):
    velocity_um_s = rng.uniform(3, 35) * np.exp(2j * np.pi * rng.random())
    return {"drift_um_s": (velocity_um_s.real, velocity_um_s.imag), "flow_shear": rng.random()}


def _sample_interval(rng):
    start_s = rng.uniform(0, DURATION_S - 1)
    return start_s, start_s + rng.uniform(0.2, 1)


DISTURBANCES = {
    "vibration": lambda rng: {
        "vibration_um": rng.uniform(0.3, 3),
        "vibration_hz": rng.uniform(2, 15),
    },
    "flow": _sample_flow,
    "padding": lambda _rng: {"image_copies": 2},
    "freeze": lambda rng: {"freeze_s": _sample_interval(rng)},
    "field stop": lambda _rng: {"field_stop": True},
    "lamp off": lambda rng: {"lamp_off_s": _sample_interval(rng)},
    "stage bumps": lambda rng: {
        "bump_um": rng.uniform(5, 80),
        "bump_interval_s": rng.uniform(1, 2),
    },
    "captions": lambda rng: {"captions": int(rng.integers(1, 3))},
}
"""Functions from a random generator to the keys of a scene."""
EXPECTED_CAUSES = {
    "vibration": "motion",
    "flow": "motion",
    "stage bumps": "motion",
    "freeze": "frozen",
    "lamp off": "dark",
}
"""The cause of excluded time that may explain a missing result."""


class Outcome(NamedTuple):
    """The errors of one simulation, which are None if it has no result."""

    seed: int
    disturbances: list[str]
    motile_error: float | None
    progressive_error: float | None
    concentration_error_pct: float | None
    has_expected_cause: bool
    """Whether most of the excluded time is attributed to one of the disturbances."""

    @property
    def is_null(self):
        return self.motile_error is None

    @property
    def is_correct(self):
        return self.has_correct_motility and self.has_correct_concentration

    @property
    def has_correct_motility(self):
        if self.is_null:
            return self.has_expected_cause
        return max(abs(self.motile_error), abs(self.progressive_error)) <= MAX_PERCENTAGE_ERROR

    @property
    def has_correct_concentration(self):
        if self.concentration_error_pct is None:
            return self.has_expected_cause
        return abs(self.concentration_error_pct) <= MAX_CONCENTRATION_ERROR_PCT


def sample_scene(seed, disturbances=None):
    """Return a random scene and the names of its disturbances: those given, or one to three."""
    rng = np.random.default_rng([seed, 1])
    progressive = rng.uniform(0.1, 0.7)
    non_progressive = rng.uniform(0, 0.2)
    values = {
        "mix": Mix(
            slp=0.55 * progressive,
            ssp=0.25 * progressive,
            nsp=0.2 * progressive,
            np=0.7 * non_progressive,
            stuck=0.3 * non_progressive,
            immotile=1 - progressive - non_progressive,
        ),
        "cells": int(rng.integers(30, 61)),
        "debris": int(rng.integers(0, 41)),
        "fps": float(rng.choice([30, 50, 60])),
    }
    if disturbances is None:
        disturbances = rng.choice(list(DISTURBANCES), rng.integers(1, 4), replace=False).tolist()
    for name in disturbances:
        values |= DISTURBANCES[name](rng)
    return Scene(seed=seed, **values), disturbances


def run_disturbed_simulation(directory, seed, disturbances=None):
    """Write a random scene as a file, analyse it with the defaults, and return the `Outcome`."""
    scene, disturbances = sample_scene(seed, disturbances)
    simulation = Simulation(scene)
    path = directory / "disturbed.tif"
    tifffile.imwrite(path, np.array([frame.pixels for frame in simulation.frames(DURATION_S)]))
    summary = analyze(
        path,
        directory / "results",
        preset=load_preset("human", [f"chamber.depth_um={CHAMBER_DEPTH_UM}"]),
        um_per_px=scene.um_per_px,
        fps=scene.fps,
        overwrite=True,
    )
    grades, area_um2 = _get_visible_grades(simulation)
    concentration = len(grades) / len(_TRUTH_TIMES_S) * 1e6 / (area_um2 * CHAMBER_DEPTH_UM)
    truth = {
        "motile_pct": 100 * np.mean(grades != "d"),
        "progressive_pct": 100 * np.isin(grades, ["a", "b"]).mean(),
        "concentration_million_ml": concentration,
    }
    errors = [None if summary[key] is None else float(summary[key] - truth[key]) for key in truth]
    errors[-1] = errors[-1] and 100 * errors[-1] / concentration
    excluded_s = summary["excluded_s"]
    main_cause = max(excluded_s, key=excluded_s.get, default="")
    return Outcome(
        seed, disturbances, *errors, main_cause in map(EXPECTED_CAUSES.get, disturbances)
    )


def _get_visible_grades(simulation):
    """Return the true grades of the lit cells at each of `_TRUTH_TIMES_S`, and the lit area."""
    scene = simulation.scene
    size_px = np.array([scene.width_px, scene.height_px])
    radius_px = size_px.max() / 2 if scene.field_stop else np.inf

    def is_lit(xy_px):
        return np.linalg.norm(xy_px - size_px / 2, axis=-1) < radius_px

    truths = map(simulation.truth, _TRUTH_TIMES_S)
    grades = np.concatenate([truth.on_paper.grade[is_lit(truth.xy_px)] for truth in truths])
    return grades, is_lit(np.indices(size_px).T).sum() * scene.um_per_px**2


def shift_image(image, x_px, y_px, border=cv2.BORDER_REFLECT):
    """Return an image translated with cubic interpolation."""
    matrix = np.float32([[1, 0, x_px], [0, 1, y_px]])
    return cv2.warpAffine(
        image, matrix, image.shape[::-1], flags=cv2.INTER_CUBIC, borderMode=border
    )


def add_vibration(frames, amplitude_um, frequencies_hz):
    """Yield recorded frames that are shaken at one frequency along x and another along y."""
    for frame in frames:
        offset_um = amplitude_um * np.sin(2 * np.pi * frame.t_s * np.array(frequencies_hz))
        pixels = shift_image(frame.pixels, *offset_um / frame.capture.um_per_px)
        yield replace(frame, planes=(pixels,))


def render_layered_flow(stills, velocities_um_s, duration_s=2, fps=40):
    """Yield the sum of still frames that each move with one velocity, x + iy. No cell is motile."""
    rng = np.random.default_rng(0)
    capture = stills[0].capture
    layers = [np.float32(still.pixels) - cv2.medianBlur(still.pixels, 51) for still in stills]
    for index in range(round(duration_s * fps)):
        offsets_px = np.array(velocities_um_s, complex) * index / fps / capture.um_per_px
        image = 90 + 1.5 * rng.standard_normal(layers[0].shape, np.float32)
        for layer, offset_px in zip(layers, offsets_px, strict=True):
            image += shift_image(layer, offset_px.real, offset_px.imag, cv2.BORDER_WRAP)
        yield Frame.of(index, index / fps, image.clip(0, 255).astype(np.uint8), capture)


def read_frames(path, frame_count=None, um_per_px=0.5, fps=None):
    """Return the first frames of a recording."""
    with open_recording(path, um_per_px=um_per_px, fps=fps) as recording:
        return list(islice(recording.frames(), frame_count))
