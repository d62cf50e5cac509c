"""Minimal plugins for tests, some deliberately faulty."""

import os
import time
from pathlib import Path

import numpy as np

from livetrack.plugin import (
    Action,
    Analyser,
    AnalyserOptions,
    Associator,
    ContextAction,
    Detections,
    Detector,
    Finding,
)
from livetrack.track.association.jpdaf import associate_jpdaf


class SpotDetector(Detector):
    """Stationary objects of high and low confidence, and a moving one of low confidence."""

    def detect(self, frame):
        return Detections.of([(20, 20), (20, 60), (40 + 30 * frame.t_s, 40)], [0.9, 0.4, 0.4])


class InvalidOutputDetector(Detector):
    def detect(self, frame):
        return Detections(np.full((2, 2), np.nan), np.zeros((1, 3)))


class JpdafAssociator(Associator):
    def associate(self, pairs, tracks, detections, frame):
        return associate_jpdaf(pairs)


class WrongLengthAssociator(Associator):
    def associate(self, pairs, tracks, detections, frame):
        return pairs.odds[1:]


class CountingAnalyser(Analyser):
    """Counts the cells."""

    values = ("cells", "unknown", "text")
    columns = ("points",)
    trail_s = 0.5
    about = "no model"

    def analyse(self, analyser_input):
        point_counts = {
            track_id: len(t_s) for track_id, t_s, _ in analyser_input.trails.iter_tracks()
        }
        return Finding(
            values={"cells": np.int64(len(analyser_input.id)), "unknown": np.nan, "text": "=µ"},
            id=list(point_counts),
            cells={"points": np.array([*point_counts.values()])},
            outlines_px=np.ones((1, 3, 2)),
        )

    @classmethod
    def report(cls, results, name):
        raise ZeroDivisionError("<no section>")


class SlowAnalyser(Analyser):
    values = ("sum",)
    needs_image = True

    def analyse(self, analyser_input):
        time.sleep(0.5)
        return Finding(values={"sum": analyser_input.frame.pixels.sum()})


class RaisingAnalyser(Analyser):
    def analyse(self, analyser_input):
        raise ValueError("two\nlines")


class ExitingAnalyser(Analyser):
    def analyse(self, analyser_input):
        os._exit(3)


class HangingAnalyser(Analyser):
    def analyse(self, analyser_input):
        time.sleep(600)


class UndeclaredKeyAnalyser(Analyser):
    def analyse(self, analyser_input):
        return Finding(values={"undeclared": 1})


class PathOptionsAnalyser(Analyser):
    class Options(AnalyserOptions):
        targets: dict[str, list[Path]] | None = None

    def analyse(self, analyser_input):
        return Finding()


class TouchAction(Action):
    target: Path

    def perform(self):
        self.target.touch()


class AimAction(ContextAction):
    """Bring the cell to a pixel, pulse a light, and record what the context gave."""

    needs_cell = True
    at_px: tuple[float, float]
    pulse_ms: float = 5

    def perform(self, context):
        cell = context.cell
        head_level = context.frame.pixels[round(cell.y_px), round(cell.x_px)]
        to_um = context.compute_stage_position(cell.xy_um, self.at_px)
        context.run_action("move_xy", to_um=to_um)
        context.run_action("pulse", light="TTL", ms=self.pulse_ms)
        intensity = context.read_property("Lamp", "Intensity")
        text = f"{context.frame.index} {cell.id} {cell.grade} {head_level} {intensity}"
        context.run_action("mark", text=text)


class FailingAction(Action):
    def perform(self):
        raise OSError("the pump is jammed")
