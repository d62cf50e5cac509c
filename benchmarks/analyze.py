"""The cost of motility analysis and of `analyze`: python -m benchmarks.analyze [VIDEO].

With --decoding, it only compares `analyze` with decoding alone.
VIDEO has 0.5 µm per pixel. The default is VISEM clip 12 in LIVETRACK_DATA.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil

from benchmarks.common import get_data_path
from benchmarks.tables import print_header, print_row, print_table
from benchmarks.trials.paths import SETTLED_VIEW, build_tracks, generate_path
from livetrack import Pipeline, analyze, open_recording
from livetrack.motility.monitor import MotilityMonitor
from livetrack.motility.settings import MotilitySettings

REPEAT_COUNTS = (1, 3, 30)
RUN_COUNT = 3
BASELINE_SCRIPT = """
import sys
from livetrack import Pipeline, open_recording
pipeline = Pipeline()
with open_recording(sys.argv[1], um_per_px=0.5) as recording:
    for frame in recording.frames():
        pipeline.step(frame)
pipeline.finish()
"""


def time_motility_update(cell_count, fps):
    """Return the mean and maximum time of `update_motility` in µs, with 2 of 3 cells motile."""
    rng = np.random.default_rng(0)
    times_s = np.arange(4 * fps) / fps
    paths = [
        generate_path(
            times_s,
            speed=rng.uniform(10, 80),
            alh=4,
            beat_hz=rng.uniform(8, 14),
            heading=rng.uniform(0, 6),
        )
        * (cell_index % 3 > 0)
        for cell_index in range(cell_count)
    ]
    positions_um = rng.normal(np.stack(paths, axis=1), 0.05)
    tracks_by_frame = list(map(build_tracks, times_s, positions_um, strict=True))
    monitor = MotilityMonitor(MotilitySettings())
    durations_us = []
    for t_s, tracks in zip(times_s, tracks_by_frame, strict=True):
        start_s = time.perf_counter()
        monitor.update_motility(t_s, tracks, SETTLED_VIEW)
        durations_us.append(1e6 * (time.perf_counter() - start_s))
    steady_state_us = durations_us[2 * fps :]
    return np.mean(steady_state_us), max(steady_state_us)


def time_baseline(video_path):
    """Return the seconds needed to decode and analyse sequentially, with no output."""
    pipeline = Pipeline()
    start_s = time.perf_counter()
    with open_recording(video_path, um_per_px=0.5) as recording:
        for frame in recording.frames():
            pipeline.step(frame)
    pipeline.finish()
    return time.perf_counter() - start_s


def time_analyze(video_path, output_directory):
    start_s = time.perf_counter()
    analyze(video_path, output_directory, um_per_px=0.5, overwrite=True)
    return time.perf_counter() - start_s


def decode_video(video_path):
    with open_recording(video_path, um_per_px=0.5) as recording:
        for _ in recording.frames():
            pass


def measure_call(function, *arguments):
    """Return the wall time and the CPU time of a call, in seconds."""
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    function(*arguments)
    return time.perf_counter() - start_s, time.process_time() - start_cpu_s


def iter_decoding_rows(video_path, directory):
    """Yield the best times of decoding on one thread and of `analyze`, and their ratio."""
    time_analyze(video_path, directory)  # Warm-up.
    runs = [
        (measure_call(decode_video, video_path), measure_call(time_analyze, video_path, directory))
        for _ in range(RUN_COUNT)
    ]
    for index, clock in enumerate(["Wall", "CPU"]):
        yield clock, *format_timings(np.array(runs)[:, :, index])


def time_process(command):
    start_s = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_s


def build_analyze_command(video_path, output_directory):
    options = ["--um-per-px=0.5", "--overwrite", "--out", output_directory]
    return [sys.executable, "-m", "livetrack", "analyze", video_path, *options]


def write_repeated_video(video_path, repeat_count, output_path):
    """Write `repeat_count` consecutive copies of a video, without re-encoding."""
    with av.open(output_path, "w") as output:
        for repeat_index in range(repeat_count):
            with av.open(video_path) as source:
                source_stream = source.streams.video[0]
                if repeat_index == 0:
                    output_stream = output.add_stream_from_template(source_stream)
                for packet in source.demux(source_stream):
                    if packet.size:
                        packet.pts += repeat_index * source_stream.duration
                        packet.dts += repeat_index * source_stream.duration
                        packet.stream = output_stream
                        output.mux(packet)


def measure_peak_memory_mb(command):
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.005)
    return peak_bytes / 1e6


def format_timings(runs):
    """Format the minimum baseline time, the minimum `analyze` time and their ratio."""
    baseline_s, analyze_s = np.min(runs, axis=0)
    return f"{baseline_s:.2f}", f"{analyze_s:.2f}", f"{analyze_s / baseline_s:.2f}"


def iter_analyze_rows(video_path, directory):
    time_analyze(video_path, directory)  # Warm-up.
    clip_path = directory / "clip.mp4"
    for repeat_count in REPEAT_COUNTS:
        write_repeated_video(video_path, repeat_count, clip_path)
        runs = [
            (time_baseline(clip_path), time_analyze(clip_path, directory)) for _ in range(RUN_COUNT)
        ]
        peak_mb = measure_peak_memory_mb(build_analyze_command(clip_path, directory))
        yield f"×{repeat_count}", *format_timings(runs), f"{peak_mb:.0f}"

    baseline_command = [sys.executable, "-c", BASELINE_SCRIPT, video_path]
    analyze_command = build_analyze_command(video_path, directory)
    runs = [
        (time_process(baseline_command), time_process(analyze_command)) for _ in range(RUN_COUNT)
    ]
    yield "×1, with Python's start and imports", *format_timings(runs), ""


def print_motility_table():
    print_header(["Tracks", "fps", "Mean, µs", "Max, µs"])
    for cell_count in (150, 2000):
        for fps in (6, 60, 500):
            mean_us, max_us = time_motility_update(cell_count, fps)
            print_row([f"{cell_count:,}", fps, f"{mean_us:.0f}", f"{max_us:.0f}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoding", action="store_true")
    parser.add_argument("video", nargs="?", type=Path)
    arguments = parser.parse_args()
    video_path = arguments.video or get_data_path()
    if video_path.is_dir():
        video_path /= "visem/clips/12.mp4"
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            ["Time", "Decode, s", "analyze, s", "Ratio"],
            iter_decoding_rows(video_path, Path(directory)),
        )
        if arguments.decoding:
            return
        print_motility_table()
        print_table(
            ["Length", "Decode + pipeline, s", "analyze, s", "Ratio", "Peak memory, MB"],
            iter_analyze_rows(video_path, Path(directory)),
        )


if __name__ == "__main__":
    main()
