"""Accuracy and speed of the flagellar analysis.

Parts: `simulator` and `independent` score rendered cells, `real` needs LIVETRACK_DATA, `speed`
compares the tracer with scikit-image, and `live` runs a daemon at 200 fps.
"""

import csv
import itertools
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import tifffile
from scipy.signal import find_peaks, welch

from benchmarks.common import LOOPBACK_ENDPOINT, cycle_ping_pong, get_data_path, run_parts
from benchmarks.tables import print_table
from benchmarks.trials.flagella import BeatingCell, compute_head_centres, render_cells
from livetrack import Client, Daemon, Pipeline, analyze, load_preset
from livetrack.acquire.files import open_recording
from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.core.frame import Frame
from livetrack.evaluate.flagella import measure_distances
from livetrack.evaluate.report import evaluate
from livetrack.flagellum.tracer import FlagellumTracer
from livetrack.simulate.export import write_simulation
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

ENABLED = "flagellum.enabled=true"
FPS = 150
UM_PER_PX = 0.5
ERROR_HEADER = [
    "Traced, %",
    "Centreline, µm",
    "Beats",
    "Frequency, %",
    "Wavelength, %",
    "Length, %",
]
RECORDINGS = {
    "flagellum_brightfield.avi": ("other_optics", 0.18, 150, []),
    "flagellum_rabbit.avi": ("other_optics", 0.35, 100, ["detect.head_um=8.5"]),
    "human_brightfield.avi": ("other_optics", 0.115, 60, []),
    "12.mp4": ("visem/clips", 0.5, 49, []),
}
"""Directory, pixel size, frame rate and settings of each real recording."""
SPEED_SCENE = Scene(cells=30, fps=200, exposure_ms=1, flat_tails=True)


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def score_simulator():
    """Print the median errors that `evaluate` reports, for slow and fast beats in each scene."""
    rows = []
    conditions = [
        ("Dark, free", {}),
        ("Dark, not advancing", {"speed": 0}),
        ("Bright, free", {"optics": "negative_phase"}),
        ("Bright, not advancing", {"optics": "negative_phase", "speed": 0}),
        ("Dark, free, faint and defocused", {"flat_tails": False, "depth_um": 6}),
    ]
    beats = ("5–12", 0.75), ("13–30", 1.87)
    for seed, ((name, values), (beat_range, beat)) in enumerate(
        itertools.product(conditions, beats)
    ):
        values = {"flat_tails": True, "depth_um": 1, "exposure_ms": 1, "mix": {"slp": 1}} | values
        scene = Scene(
            seed=seed,
            cells=10,
            debris=10,
            width_px=480,
            height_px=352,
            fps=FPS,
            beat=beat,
            **values,
        )
        with tempfile.TemporaryDirectory() as temporary:
            directory = Path(temporary)
            video_path = write_simulation(scene, 1.4, directory / "truth")
            analyze(
                video_path, directory / "out", preset=load_preset("human", [ENABLED]), threads=1
            )
            errors = evaluate(directory / "out", directory / "truth").flagella
        measures = errors.measures.values()
        rows.append(
            [
                *(name, beat_range, f"{errors.traced_pct:.0f}", f"{errors.median_distance_um:.2f}"),
                str(errors.measures["beat_hz"].tracks),
                *("" if each.median_pct is None else f"{each.median_pct:.1f}" for each in measures),
            ]
        )
    print_table(["Tails", "Hz", *ERROR_HEADER], rows)


def score_independent():
    """Print the median and the maximum errors of twelve cells from 5 to 30 Hz in each scene."""
    rows = []
    for seed, (contrast, is_free) in enumerate(itertools.product((-0.25, 0.25), (True, False))):
        rng = np.random.default_rng(seed)
        cells = [
            BeatingCell(
                neck_um=complex(60 + 85 * (index % 4), 50 + 70 * (index // 4)),
                tail_direction_rad=rng.uniform(0, 2 * np.pi),
                beat_hz=beat_hz,
                is_free=is_free,
                length_um=rng.uniform(38, 52),
                wavelength_um=rng.uniform(24, 40),
                curvature_per_um=rng.uniform(0.08, 0.15),
                mean_curvature_per_um=rng.uniform(-0.01, 0.01),
                second_harmonic=rng.uniform(0, 0.25),
            )
            for index, beat_hz in enumerate(rng.permutation(np.linspace(5, 30, 12)))
        ]
        images, lines_um = render_cells(cells, 180, (480, 752), contrast=contrast, seed=seed)
        name = f"{'Dark' if contrast < 0 else 'Bright'}, {'free' if is_free else 'stuck'}"
        rows.append([name, *score_cells(cells, images, lines_um)])
    print_table(["Tails", *ERROR_HEADER], rows)


def score_cells(cells, images, lines_um):
    """Analyse rendered images, and return the columns of `ERROR_HEADER`."""
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        tifffile.imwrite(directory / "video.tif", np.stack(images))
        options = {"preset": load_preset("human", [ENABLED]), "fps": FPS, "um_per_px": UM_PER_PX}
        analyze(directory / "video.tif", directory / "out", threads=1, **options)
        traces = np.load(directory / "out" / "centrelines.npy")
        tracks = read_rows(directory / "out" / "flagella.csv")
    necks_um = np.stack([lines[:, 0] for lines in lines_um], axis=1)[traces["frame"]]
    owners = np.abs(necks_um - (traces["xy_um"][:, :1] @ (1, 1j))).argmin(axis=1)
    distances_um, errors_pct, visible_count = [], [], 0
    for index, (cell, lines) in enumerate(zip(cells, lines_um, strict=True)):
        heads_px = compute_head_centres(lines) / UM_PER_PX
        height, width = images[0].shape
        visible_count += np.sum(
            (abs(heads_px.real - width / 2) < width / 2)
            & (abs(heads_px.imag - height / 2) < height / 2)
        )
        if not len(own := traces[owners == index]):
            continue
        true_um = lines[own["frame"]]
        distances_um += [*measure_distances(own["xy_um"], np.dstack([true_um.real, true_um.imag]))]
        track_id = str(np.bincount(own["track_id"]).argmax())
        row = next(row for row in tracks if row["track_id"] == track_id)
        names = "beat_hz", "wavelength_um", "length_um"
        errors_pct.append([100 * abs(float(row[n] or "nan") / getattr(cell, n) - 1) for n in names])
    errors_pct = np.array(errors_pct)
    return [
        f"{100 * len(distances_um) / visible_count:.0f}",
        f"{np.median(distances_um):.2f}",
        f"{np.isfinite(errors_pct[:, 0]).sum()} of {len(cells)}",
        *(f"{np.nanmedian(column):.1f} ({np.nanmax(column):.1f})" for column in errors_pct.T),
    ]


def measure_pixel_frequency(path, fps, um_per_px, points):
    """Return the peak of the intensity spectrum of pixels beside the tail, without any trace.

    The pixels move with the smoothed path of the head. They are the 5% with the highest variance
    from 12 to 35 µm behind it, which is where the tail passes.
    """
    frames, x_px, y_px = np.array(
        [[float(row[n]) for n in ("frame", "x_px", "y_px")] for row in points]
    ).T
    path_px = [np.polyval(np.polyfit(frames, values, 3), frames) for values in (x_px, y_px)]
    centres_px = dict(zip(frames.astype(int), zip(*path_px, strict=True), strict=True))
    side = 2 * round(35 / um_per_px) + 1
    with open_recording(path, fps=fps, um_per_px=um_per_px) as recording:
        patches = np.array(
            [
                cv2.getRectSubPix(frame.pixels, (side, side), centres_px[frame.index])
                for frame in recording.frames()
                if frame.index in centres_px
            ],
            np.float32,
        )
    radii_um = um_per_px * np.hypot(*(np.indices((side, side)) - side // 2))
    series = patches[:, (radii_um > 12) & (radii_um < 35)]
    series -= np.median(series, axis=1, keepdims=True)
    variances = series.var(axis=0)
    series = series[:, variances > np.quantile(variances, 0.95)]
    frequencies_hz, power = welch(series, fps, nperseg=len(series), nfft=8192, axis=0)
    is_periodic = frequencies_hz > 2.5 * fps / len(series)
    # Slow drift can exceed the beat at the lower limit of the range, but it forms no peak there.
    indices, properties = find_peaks(power.mean(axis=1)[is_periodic], prominence=0)
    return frequencies_hz[is_periodic][indices[properties["prominences"].argmax()]]


def score_real_recordings():
    rows = []
    for name, (subdirectory, um_per_px, fps, assignments) in RECORDINGS.items():
        path = get_data_path(subdirectory, name)
        preset = load_preset("human", [ENABLED, *assignments])
        with tempfile.TemporaryDirectory() as temporary:
            analyze(path, temporary, preset=preset, fps=fps, um_per_px=um_per_px, threads=1)
            points = read_rows(Path(temporary, "points.csv"))
            tracks = read_rows(Path(temporary, "flagella.csv"))
            traces = np.load(Path(temporary, "centrelines.npy"))
        statuses = Counter(row["status"] for row in tracks)
        row = [
            name,
            f"{100 * len(traces) / len(points):.0f}",
            f"{np.median(traces['length_um']):.0f}",
        ]
        row += [f"{statuses['ok']} of {len(tracks)}", "", ""]
        if name.startswith("flagellum"):
            track = max(tracks, key=lambda row: int(row["traced_frames"]))
            points = [point for point in points if point["track_id"] == track["track_id"]]
            row[-2:] = (
                track["beat_hz"],
                f"{measure_pixel_frequency(path, fps, um_per_px, points):.3f}",
            )
        rows.append(row)
    header = ["Recording", "Traced, %", "Median length, µm", "Tracks with a beat", "Beat, Hz"]
    print_table([*header, "Pixels, Hz"], rows)


def compare_speed():
    """Print the CPU time per frame of the tracer and of scikit-image, on the same frames."""
    from skimage.filters import sato, threshold_otsu
    from skimage.morphology import skeletonize

    def skeletonize_ridges(pixels):
        # At a σ of 1 or less, scikit-image uses a much longer kernel, which would favour us.
        ridges = sato(pixels.astype(np.float32), sigmas=[1.2], black_ridges=True)
        return skeletonize(ridges > threshold_otsu(ridges))

    cv2.setNumThreads(1)
    preset = load_preset("human", [ENABLED])
    pipeline = Pipeline(preset, threads=1)
    inputs = []
    runner = pipeline._flagellum_stage._runner
    process_frame = runner.process_frame
    runner.process_frame = lambda each: inputs.append(each) or process_frame(each)
    for frame in Simulation(SPEED_SCENE).frames(1.0):
        pipeline.step(frame)
    pipeline.finish()
    tracer = FlagellumTracer(preset.flagellum)
    tracer.trace_frame(inputs[99])
    skeletonize_ridges(inputs[99].pixels)
    totals_s, trace_count = np.zeros(2), 0
    for block in itertools.batched(inputs[100:], 10, strict=True):
        start_s = time.thread_time()
        trace_count += sum(len(tracer.trace_frame(each).id) for each in block)
        middle_s = time.thread_time()
        for each in block:
            skeletonize_ridges(each.pixels)
        totals_s += middle_s - start_s, time.thread_time() - middle_s
    own_ms, peer_ms = 1000 * totals_s / 100
    print(
        f"{trace_count / 100:.0f} flagella take {own_ms:.2f} ms per frame. scikit-image's Sato "
        f"filter at one scale, threshold and skeleton take {peer_ms:.1f} ms: "
        f"{peer_ms / own_ms:.0f} times as long."
    )


def measure_live_run(duration_s=15):
    """Print the losses of a stored live run that has a subscriber, at and beyond its capacity."""
    rows = []
    for cell_count in 30, 300:
        simulation = Simulation(SPEED_SCENE.model_copy(update={"cells": cell_count}))
        fps = SPEED_SCENE.fps
        images = [frame.pixels for frame in simulation.frames(1.5)]
        camera = PacedCamera(
            Frame.of(index, index / fps, image, simulation.capture)
            for index, image in zip(
                range(int(duration_s * fps)), cycle_ping_pong(images), strict=False
            )
        )
        counts = Counter()

        def count_traces(result, counts=counts):
            counts["cells"] += len(result.cells)
            for traces in result.flagella:
                counts.update(traced=len(traces.id), skipped=traces.skipped_count)

        preset = load_preset("human", [ENABLED])
        with (
            tempfile.TemporaryDirectory() as directory,
            Daemon(camera, preset, endpoint=LOOPBACK_ENDPOINT, out=directory) as daemon,
            Client(daemon.endpoint, ["flagellum"]) as client,
        ):
            subscriber = threading.Thread(target=lambda: sum(1 for _ in client))
            subscriber.start()
            status = daemon.run(wait_for_subscriber=True, on_result=count_traces)
            subscriber.join()
        shares = (f"{100 * counts[key] / counts['cells']:.0f}" for key in ("traced", "skipped"))
        rows.append([str(cell_count), f"{status.frames:,}", f"{status.dropped:,}", *shares])
    print_table(["Cells", "Frames", "Lost", "Traced, %", "Omitted, %"], rows)


if __name__ == "__main__":
    run_parts(
        {
            "simulator": score_simulator,
            "independent": score_independent,
            "real": score_real_recordings,
            "speed": compare_speed,
            "live": measure_live_run,
        }
    )
