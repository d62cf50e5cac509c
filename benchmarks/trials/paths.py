"""Analytic trajectories, passed to motility analysis as an ideal tracker would pass them."""

import numpy as np

from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.motility.monitor import MotilityMonitor
from livetrack.motility.settings import MotilitySettings
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.pipeline.preset import load_preset
from livetrack.store.tables.tables import Tables

SETTLED_VIEW = View(field=0, settled=True, change=None, size_um=(320.0, 240.0))


def generate_path(
    t, speed=40.0, alh=4.0, beat_hz=12.0, heading=0.3, turn_rate=1e-9, phase=0.7, start=(0, 0)
):
    """Return the (len(t), 2) positions, in µm, of a sine about a circular arc.

    Args:
        t: Times in seconds.
        speed: Speed along the arc, in µm/s.
        alh: Peak-to-peak amplitude of the sine, in µm.
        beat_hz: Frequency of the sine.
        heading: Initial direction, in radians.
        turn_rate: Rate of turn, in rad/s.
        phase: Initial phase of the sine, in radians.
        start: Start of the arc, in µm.
    """
    direction = np.exp(1j * (heading + turn_rate * t))
    chord = speed * t * np.sinc(turn_rate * t / 2 / np.pi)
    centre = chord * np.exp(1j * (heading + turn_rate * t / 2))
    z = centre + 1j * direction * alh / 2 * np.sin(2 * np.pi * beat_hz * t + phase)
    return np.column_stack([z.real, z.imag]) + start


def build_tracks(t_s, xy, ids=None, slots=None, **flags):
    """Return measured, confirmed cells at `xy` (µm). `flags` override boolean columns."""
    count = len(xy)
    ids = np.arange(count) if ids is None else np.asarray(ids, np.int64)
    slots = ids if slots is None else np.asarray(slots, np.int64)
    flags = {"coasting": False, "confirmed": True, "is_cell": True, "visible": True} | flags
    flags.setdefault("measured", ~np.asarray(flags["coasting"]))
    return Tracks(
        id=ids,
        slot=slots,
        xy_um=np.array(xy, float).reshape(count, 2),
        t_s=np.full(count, float(t_s)),
        **{name: np.full(count, value) for name, value in flags.items()},
    )


def measure_paths(times_s, paths, measured=None, **settings):
    """Return the track records of (cells, frames, 2) paths, and the last rolling statistics."""
    monitor = MotilityMonitor(MotilitySettings(**settings))
    paths = np.asarray(paths)
    for index, t_s in enumerate(times_s):
        is_measured = True if measured is None else measured[index]
        tracks = build_tracks(t_s, paths[:, index], measured=is_measured)
        monitor.update_motility(t_s, tracks, SETTLED_VIEW)
    stats = monitor.get_field_statistics()
    return monitor.finish_tracks().ended_tracks, stats


def tabulate_tracks(output_directory, frames, *assignments, corrections=None, **close_options):
    """Write the tables of (t_s, tracks) or (t_s, tracks, view) frames, and return the summary."""
    preset = load_preset("human", assignments)
    stage = MotilityStage(preset.motility)
    tables = Tables(output_directory, preset, overwrite=True, corrections=corrections)
    for index, (t_s, tracks, *views) in enumerate(frames):
        view = views[0] if views else SETTLED_VIEW
        tables.add(stage.build_result(index, t_s, Capture(0.5), view, tracks))
    return tables.close(stage.finish_tracks(), **close_options)


class SlotAllocator:
    """Track ids and compact slots: one for each uninterrupted appearance of an object."""

    def __init__(self):
        self._ids_and_slots = {}
        self._free_slots = []
        self.track_count = 0

    def build_tracks(self, t_s, keys, xy, **flags):
        """Return the tracks of the objects that `keys` identify."""
        keys = keys.tolist()
        for key in sorted(self._ids_and_slots.keys() - set(keys)):
            self._free_slots.append(self._ids_and_slots.pop(key)[1])
        for key in keys:
            if key not in self._ids_and_slots:
                slot = self._free_slots.pop() if self._free_slots else len(self._ids_and_slots)
                self._ids_and_slots[key] = self.track_count, slot
                self.track_count += 1
        ids, slots = np.array([self._ids_and_slots[key] for key in keys]).reshape(-1, 2).T.copy()
        return build_tracks(t_s, xy, ids, slots, **flags)


def iter_true_tracks(simulation, duration_s):
    """Yield (t_s, tracks) from a simulation's true positions, with 0.05 µm of noise."""
    allocator = SlotAllocator()
    rng = np.random.default_rng(0)
    for t_s in simulation.iter_times(duration_s):
        cells, debris = simulation.truth(t_s), simulation.debris(t_s)
        true_um = np.vstack([cells.xy_px, debris.xy_px]) * simulation.scene.um_per_px
        keys = np.r_[cells.id, debris.id]
        is_cell = np.arange(len(keys)) < len(cells)
        yield t_s, allocator.build_tracks(t_s, keys, rng.normal(true_um, 0.05), is_cell=is_cell)
