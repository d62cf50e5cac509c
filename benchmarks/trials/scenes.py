"""Small simulated scenes, optional image artefacts, and their analysis into tables."""

import cv2
import numpy as np

from livetrack.core.frame import Frame
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.tables.tables import Tables


def make_small_scene(**scene_values):
    """Return a simulation with a quarter of the default area and the default density."""
    defaults = {"width_px": 320, "height_px": 240, "cells": 14, "debris": 10, "fps": 40}
    return Simulation(Scene(**defaults | scene_values))


def render_frames(simulation, duration_s=1.2, transform=None, **image_options):
    """Yield frames from `Simulation.image`. `transform` maps one float image to another."""
    for index, t_s in enumerate(simulation.iter_times(duration_s)):
        pixels = simulation.image(t_s, **image_options)
        if transform:
            pixels = transform(pixels.astype(np.float32)).round().clip(0, 255).astype(np.uint8)
        yield Frame.of(index, t_s, pixels, simulation.capture)


def analyse_frames(output_directory, frames, *assignments, preset="human", **table_options):
    """Write the tables of some frames. Return the summary and the last rolling statistics."""
    pipeline = Pipeline(load_preset(preset, assignments), threads=1)
    tables = Tables(output_directory, pipeline.preset, overwrite=True, **table_options)
    for frame in frames:
        tables.add(pipeline.step(frame))
    stats = pipeline.stats()
    return tables.close(pipeline.finish()), stats


def compute_makler_transmission(shape, contrast, width_um, angle_deg, halo=0.0, um_per_px=0.5):
    """Return the intensity factor of a grid with 100 µm spacing, doubled at the crossings."""
    y, x = np.indices(shape) * um_per_px
    rotated = (x + 1j * y) * np.exp(1j * np.radians(angle_deg))
    coverage = sum(
        (0.5 + (width_um / 2 - abs((coordinate + 15) % 100 - 50)) / um_per_px).clip(0, 1)
        for coordinate in (rotated.real, rotated.imag)
    )
    lines, halos = (
        cv2.GaussianBlur(coverage, (0, 0), sigma_um / um_per_px) for sigma_um in (0.4, 2.5)
    )
    return np.exp(contrast * (lines - halo * halos))
