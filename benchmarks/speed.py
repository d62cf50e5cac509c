"""The GMM, the pipeline and the tracker, each against its fastest peer on one thread.

The implementations alternate on the same pre-rendered frames, so that background load affects them
equally. Each time is the median, over the rounds, of the mean processor time per frame, which
includes the thread of the whole-cell network. The time with two threads is elapsed time.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import cv2
import numpy as np
import pandas as pd
import trackpy
import typer
from scipy.spatial import KDTree

from benchmarks.common import LOOPBACK_ENDPOINT
from benchmarks.tables import print_header, print_row
from benchmarks.trials.reference_gmm import compute_reference_masks
from benchmarks.trials.yolo_peer import ByteTrack, create_yolo_detector
from livetrack.core.detections import Detections
from livetrack.core.frame import Frame
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.gmm import GaussianMixture
from livetrack.detect.builtin import create_joint_detector
from livetrack.detect.parameters import SCHEDULE
from livetrack.detect.settings import DetectSettings
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.stream.publisher import Publisher
from livetrack.stream.settings import StreamSettings
from livetrack.track.field_monitor import FieldMonitor
from livetrack.track.settings import TrackSettings
from livetrack.track.tracker import Tracker

SCENES = {
    "640×480": Scene(width_px=640, height_px=480, cells=150, debris=38),
    "1024²": Scene(width_px=1024, height_px=1024, cells=500, debris=125),
    "2048²": Scene(width_px=2048, height_px=2048, cells=2000, debris=500),
}
"""Each has one piece of debris per four cells."""
FPS = 60
FRAMES_PER_ROUND = round(SCHEDULE.interval_s * FPS)
"""Each round includes one evaluation by the whole-cell network."""
WARM_UP_ROUND_COUNT = 3
TIMED_ROUND_COUNT = 5
WARM_UP_FRAME_COUNT = FRAMES_PER_ROUND * WARM_UP_ROUND_COUNT
FRAME_COUNT = FRAMES_PER_ROUND * (WARM_UP_ROUND_COUNT + TIMED_ROUND_COUNT)
STRUCTURING_ELEMENT = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
BOX_SIDE_PX = 18
NOISE_SD = 2.0
CHECKED_PIXEL_COUNT = 4000

type FrameStep = Callable[[int], object]
"""A function that processes the frame with a given index."""

app = typer.Typer(help=__doc__)


def print_scene_table(
    headings: Sequence[str], iter_rows: Callable[[list[Frame], Simulation], Iterator[Sequence[str]]]
) -> None:
    """Render each scene, and print the rows that `iter_rows` measures on its frames."""
    cv2.setNumThreads(1)
    trackpy.quiet()
    print_header(["Frame", "Cells", *headings])
    for name, scene in SCENES.items():
        simulation = Simulation(scene)
        for row in iter_rows(list(simulation.frames(FRAME_COUNT / FPS)), simulation):
            print_row([name, f"{scene.cells:,}", *row])


def time_interleaved(*steps: FrameStep, clock=time.process_time) -> list[float]:
    """Run `steps` in alternating rounds, and return the milliseconds per frame of each."""
    durations_by_step: list[list[float]] = [[] for _ in steps]
    for start in range(0, FRAME_COUNT, FRAMES_PER_ROUND):
        for step, durations_ms in zip(steps, durations_by_step, strict=True):
            start_s = clock()
            for index in range(start, start + FRAMES_PER_ROUND):
                step(index)
            durations_ms.append((clock() - start_s) / FRAMES_PER_ROUND * 1000)
    return [statistics.median(durations[WARM_UP_ROUND_COUNT:]) for durations in durations_by_step]


def create_mog2():
    """Return a function from an image to its foreground mask, by OpenCV's MOG2."""
    model = cv2.createBackgroundSubtractorMOG2(varThreshold=9, detectShadows=False)
    model.setNMixtures(3)
    return partial(model.apply, learningRate=0.01)


def detect_heads(frames: list[Frame]) -> list[Detections]:
    detector = create_joint_detector(DetectSettings(), RangeExecutor(1))
    return [detector.detect(frame) for frame in frames]


def create_trackpy_linker(detections: list[Detections]) -> FrameStep:
    """Return a step that links a whole round's detections at the round's first frame."""
    tables = [
        pd.concat(
            pd.DataFrame(detections[index].xy_um, columns=["x", "y"]).assign(frame=index)
            for index in range(start, start + FRAMES_PER_ROUND)
        ).reset_index(drop=True)
        for start in range(0, FRAME_COUNT, FRAMES_PER_ROUND)
    ]

    def link_round(index: int) -> None:
        if index % FRAMES_PER_ROUND == 0:
            trackpy.link(tables[index // FRAMES_PER_ROUND], search_range=5, memory=3)

    return link_round


def iter_background_rows(frames, _simulation):
    images = [frame.pixels for frame in frames]
    model = GaussianMixture(images[0], NOISE_SD)
    apply_mog2 = create_mog2()
    executor = RangeExecutor(1)
    mask = np.empty(images[0].shape, np.uint8)
    pixel_indices = np.sort(np.random.default_rng(0).integers(mask.size, size=CHECKED_PIXEL_COUNT))
    sampled_masks = []

    def apply_gmm(index: int) -> None:
        model.segment_foreground(images[index], 1.0, 1 / FPS, mask, executor)
        sampled_masks.append(mask.take(pixel_indices))

    gmm_ms, mog2_ms = time_interleaved(apply_gmm, lambda index: apply_mog2(images[index]))
    sampled_images = np.array([image.take(pixel_indices) for image in (images[0], *images)], float)
    masks = np.array([sampled_masks, compute_reference_masks(sampled_images, NOISE_SD)], bool)
    f_score = 2 * masks.all(axis=0).sum() / masks.sum()
    yield f"{gmm_ms:.2f}", f"{mog2_ms:.2f}", f"{mog2_ms / gmm_ms:.1f}×", f"{f_score:.3f}"


def compute_recall(results, simulation: Simulation) -> float:
    """Return the fraction of true cells that are within 5 px of a tracked cell."""
    is_detected = []
    for result in results:
        tree = KDTree(np.column_stack([result.cells.x_px, result.cells.y_px]))
        distances_px, _ = tree.query(simulation.truth(result.t_s).xy_px)
        is_detected.append(distances_px < 5)
    return np.concatenate(is_detected).mean()


def iter_pipeline_rows(frames, simulation):
    apply_mog2 = create_mog2()
    run_yolo = create_yolo_detector()
    detections = detect_heads(frames)
    results = {}

    def run_livetrack(pipeline: Pipeline, index: int) -> None:
        results[index] = pipeline.step(frames[index])
        publisher.send_tracks(results[index], dropped_count=0, arrival_time_s=0.0)
        if index % (FPS // 5) == 0:
            pipeline.stats()

    def run_opencv_chain(index: int) -> None:
        mask = apply_mog2(cv2.GaussianBlur(frames[index].pixels, (5, 5), 0))
        mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, STRUCTURING_ELEMENT)
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, STRUCTURING_ELEMENT)
        cv2.connectedComponentsWithStats(mask)

    def locate_with_trackpy(index: int) -> None:
        # `locate` is slow and stateless, so one frame per round is enough.
        if index % FRAMES_PER_ROUND == 0:
            trackpy.locate(frames[index].pixels, 9, minmass=500, characterize=False)

    def track_with_yolo(index: int) -> None:
        # Likewise. Random weights give no boxes, so the tracker receives livetrack's detections.
        if index % FRAMES_PER_ROUND == 0:
            run_yolo(frames[index].pixels)
            tracker = ByteTrack(BOX_SIDE_PX)
            for heads in detections[index : index + 2]:  # The first call only starts tracks.
                xy_px = frames[index].capture.sample_to_image(heads.xy_um)
                tracker.update_tracks(xy_px, np.ones(len(xy_px)))

    fastest_preset = load_preset("human", ["detect.reject_debris=false"])
    with Publisher(StreamSettings(endpoint=LOOPBACK_ENDPOINT)) as publisher:
        fastest_ms, one_thread_ms, opencv_ms, locate_ms, link_ms, yolo_ms = time_interleaved(
            partial(run_livetrack, Pipeline(fastest_preset, threads=1)),
            partial(run_livetrack, Pipeline(threads=1)),
            run_opencv_chain,
            locate_with_trackpy,
            create_trackpy_linker(detections),
            track_with_yolo,
        )
        (two_thread_ms,) = time_interleaved(
            partial(run_livetrack, Pipeline(threads=2)), clock=time.perf_counter
        )
    trackpy_ms = locate_ms * FRAMES_PER_ROUND + link_ms
    timed_results = itertools.islice(results.values(), WARM_UP_FRAME_COUNT, None)
    yield (
        f"{compute_recall(timed_results, simulation):.1%}",
        f"{one_thread_ms:.2f}",
        f"{two_thread_ms:.2f}",
        f"{fastest_ms:.2f}",
        *(
            f"{peer_ms:,.1f} ({peer_ms / one_thread_ms:.1f}×)"
            for peer_ms in (opencv_ms, trackpy_ms, yolo_ms * FRAMES_PER_ROUND)
        ),
    )


def iter_tracker_rows(frames, _simulation):
    detections = detect_heads(frames)
    tracker = Tracker(TrackSettings(), DetectSettings().head_um)
    field_monitor = FieldMonitor()

    def track_frame(index: int) -> None:
        frame = frames[index]
        tracking = tracker.update_tracks(detections[index], frame)
        field = field_monitor.update_field(frame, detections[index], tracking)
        tracker.export_tracks(frame, field)
        field_monitor.create_view(field, is_in_focus=True)

    tracker_ms, trackpy_ms = time_interleaved(track_frame, create_trackpy_linker(detections))
    yield f"{tracker_ms:.3f}", f"{trackpy_ms:.2f}", f"{trackpy_ms / tracker_ms:.1f}×"


@app.command("background")
def report_background() -> None:
    """Time background subtraction of every unbinned pixel, from 8 bits to the mask."""
    headings = "GMM, ms", "MOG2, ms", "Ratio", "F against the reference"
    print_scene_table(headings, iter_background_rows)


@app.command("pipeline")
def report_pipeline() -> None:
    """Time a frame until its message is sent, with statistics five times per second."""
    own_headings = "Pipeline, ms", "With two threads", "Without debris rejection"
    headings = "Recall", *own_headings, "OpenCV chain", "trackpy", "YOLOv8n and ByteTrack"
    print_scene_table(headings, iter_pipeline_rows)


@app.command("tracker")
def report_tracker() -> None:
    """Time the tracker and trackpy.link on the same detections."""
    print_scene_table(["Tracker, ms", "trackpy.link, ms", "Ratio"], iter_tracker_rows)


if __name__ == "__main__":
    app()
