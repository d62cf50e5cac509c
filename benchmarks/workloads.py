"""The workloads whose time and memory benchmarks.features measures, grouped into parts."""

import contextlib
import io
import os
import shlex
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, get_args

from benchmarks.common import LOOPBACK_ENDPOINT
from benchmarks.inputs import FPS, UM_PER_PX, InputCache, InputSize
from livetrack import Client, Daemon, Pipeline, open_recording
from livetrack.acquire.micromanager.cameras import ReplayCamera
from livetrack.analysis.datasets import ReviewDataset, compute_results
from livetrack.cli import app
from livetrack.cli.plugins import register_plugin_commands
from livetrack.detect.settings import BUILTIN_DETECTORS, BackgroundName
from livetrack.exports import write_exports
from livetrack.track.association import BUILTIN_ASSOCIATORS

CLIP_SIZE = InputSize(duration_s=2, cell_count=40)
SHORT_CLIP_SIZE = InputSize(duration_s=1, cell_count=40)
TABLE_SIZE = InputSize(duration_s=10, cell_count=40)
READER_SIZE = InputSize(duration_s=8, cell_count=10)
CALIBRATION_OPTIONS = f"--fps {FPS} --um-per-px {UM_PER_PX}"
RULES_PATH = Path(__file__).parents[1] / "examples" / "hyperactivation.toml"


class Workload(NamedTuple):
    name: str
    function: Callable[[InputCache, Path], object]
    """The work to measure, given the inputs and an empty output directory."""
    input_names: tuple[str, ...] = ("clip.ome.tif",)
    """The inputs to write before the measurement."""
    baseline_size: InputSize = CLIP_SIZE


def define_command(
    name: str, template: str, input_name: str | None, size: InputSize = CLIP_SIZE
) -> Workload:
    """Return a workload that runs a livetrack command in this process.

    Args:
        name: Name of the table row.
        template: Command line with the format fields `input`, `inputs`, `output` and `size`.
        input_name: The input that replaces `{input}`, if any.
        size: Baseline size of the input.
    """

    def run_command(inputs: InputCache, output_directory: Path) -> None:
        input_path = input_name and inputs[input_name]
        arguments = [
            token.format(input=input_path, inputs=inputs, output=output_directory, size=inputs.size)
            for token in shlex.split(template)
        ]
        register_plugin_commands(app, arguments)
        with contextlib.redirect_stdout(io.StringIO()):
            exit_code = app(arguments, standalone_mode=False)
        assert not exit_code, template

    return Workload(name, run_command, (input_name,) if input_name else (), size)


def define_analysis(
    name: str, options: str = "", input_name: str = "clip.ome.tif", size: InputSize = CLIP_SIZE
) -> Workload:
    return define_command(name, "analyze {input} --out {output} " + options, input_name, size)


def define_setting_variants(key: str, values: Iterable[str]) -> list[Workload]:
    return [define_analysis(f"`{key}={value}`", f"--set {key}={value}") for value in values]


def define_reader(name: str, input_name: str) -> Workload:
    def read_frames(inputs, _output_directory):
        with open_recording(inputs[input_name], fps=FPS, um_per_px=UM_PER_PX) as recording:
            assert sum(1 for _ in recording.frames()) == round(inputs.size.duration_s * FPS)

    return Workload(name, read_frames, (input_name,), READER_SIZE)


def define_export(format_name: str) -> Workload:
    def write_export(inputs, _output_directory):
        write_exports(inputs["results"], [format_name])

    return Workload(f"Export {format_name}", write_export, ("results",), TABLE_SIZE)


def run_pipeline(inputs, _output_directory):
    pipeline = Pipeline(threads=1)
    with open_recording(inputs["clip.ome.tif"]) as recording:
        for frame in recording.frames():
            _ = pipeline.step(frame).cells  # This property does work on each access.
            pipeline.stats()
    pipeline.finish()


@contextlib.contextmanager
def start_replay(inputs, **daemon_options):
    """Yield the endpoint and the future of a replay, which starts at its first subscriber."""
    camera = ReplayCamera(inputs["clip.ome.tif"])
    with Daemon(camera, endpoint=LOOPBACK_ENDPOINT, **daemon_options) as daemon:
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(daemon.run, wait_for_subscriber=True)
            yield daemon.endpoint, future
        future.result()


def run_with_subscriber(inputs, output_directory):
    with (
        start_replay(inputs, out=output_directory, record=True) as (endpoint, future),
        Client(endpoint, topics=("tracks", "stats", "event", "image")) as client,
    ):
        while not future.done():
            client.receive(0.05)


@contextlib.contextmanager
def open_window(preferences_directory):
    """Yield an offscreen main window, and a function that processes events until a condition."""
    from PySide6.QtWidgets import QApplication

    from livetrack.viewer.main_window import MainWindow
    from livetrack.viewer.preferences import Preferences
    from livetrack.viewer.worker import AnalysisWorker

    os.environ["QT_LOGGING_RULES"] = "default.warning=false"  # The offscreen platform's warnings.
    application = QApplication.instance() or QApplication(["livetrack", "-platform", "offscreen"])

    def wait_until(predicate):
        application.processEvents()
        while not predicate():
            time.sleep(0.002)
            application.processEvents()

    with contextlib.closing(AnalysisWorker()) as worker:
        window = MainWindow(Preferences(preferences_directory / "viewer.ini"), worker)
        window.resize(1366, 768)
        window.show()
        yield window, wait_until
        window.close()


def run_with_window(inputs, output_directory):
    with (
        open_window(output_directory) as (window, wait_until),
        start_replay(inputs) as (endpoint, future),
    ):
        window.connect_to_daemon(endpoint)
        wait_until(future.done)


def review_dataset(inputs, output_directory):
    with open_window(output_directory) as (window, wait_until):
        window.open_path(inputs["dataset"])
        wait_until(lambda: hasattr(window.page_stack.top_page, "player"))
        player = window.page_stack.top_page.player
        for index in range(0, player.slider.maximum(), 5):
            player.slider.setValue(index)
            wait_until(lambda: player.is_up_to_date)


def recompute_dataset(inputs, _output_directory):
    compute_results(ReviewDataset.from_directory(inputs["dataset"]))


WORKLOADS = {
    "analyze": [
        define_analysis("8-bit TIFF"),
        define_analysis("16-bit TIFF, dark heads", input_name="dark.ome.tif"),
        define_analysis(
            "16-bit TIFF, 1400×1100",
            input_name="large.ome.tif",
            size=InputSize(duration_s=0.3, cell_count=200),
        ),
        define_analysis("MP4", CALIBRATION_OPTIONS, "clip.mp4"),
        define_analysis("RGB AVI", CALIBRATION_OPTIONS, "rgb.avi"),
        define_analysis(
            "Confocal, two channels", "--preset confocal_midpiece --channel 0", "confocal.ome.tif"
        ),
        define_analysis("With rules", f"--rules {shlex.quote(str(RULES_PATH))}"),
        define_analysis("With the overlay video", "--export overlay", size=SHORT_CLIP_SIZE),
        Workload("`Pipeline.step` and `stats` in Python", run_pipeline),
    ],
    # The defaults are omitted, because the analyze part measures them.
    "methods": [
        *define_setting_variants("detect.background", get_args(BackgroundName)[1:]),
        *define_setting_variants("detect.detector", BUILTIN_DETECTORS[1:]),
        *define_setting_variants(
            "track.associator", [name for name in BUILTIN_ASSOCIATORS if name != "jpdaf"]
        ),
    ],
    "plugins": [
        define_analysis("Neural detector", "--set detect.detector=neural", size=SHORT_CLIP_SIZE),
        define_analysis("StrongSORT", "--set track.associator=strongsort", size=SHORT_CLIP_SIZE),
        define_analysis(
            "Track classes",
            f"{CALIBRATION_OPTIONS} --set analysers=classes",
            "truth.csv",
            TABLE_SIZE,
        ),
        define_command(
            "`classes cluster`", "classes cluster {input} --out {output}", "classified", TABLE_SIZE
        ),
    ],
    "readers": [
        define_reader("MP4", "small.mp4"),
        define_reader("Motion JPEG AVI", "small.avi"),
        define_reader("OME-TIFF, 16-bit", "small.ome.tif"),
        define_reader("ImageJ TIFF", "imagej.tif"),
        define_reader("RGB TIFF", "rgb.tif"),
        define_reader("LZW TIFF", "lzw.tif"),
        define_reader("CZI", "small.czi"),
        define_reader("Directory of PNG", "pngs"),
        define_reader("Directory of JPEG", "jpegs"),
        define_reader("Directory of TIFF", "tiffs"),
        define_reader("Recorded run", "run"),
    ],
    "tables": [
        define_analysis("Track table, CSV", CALIBRATION_OPTIONS, "truth.csv", TABLE_SIZE),
        define_command(
            "Track table, TrackMate",
            "analyze {input}/trackmate.xml --out {output}",
            "trackmate",
            TABLE_SIZE,
        ),
        *map(define_export, ("trackmate", "geff", "napari")),
        define_command("`report`", "report {input}", "results", TABLE_SIZE),
        define_command("`evaluate`", "evaluate {input} {inputs[truth.csv]}", "results", TABLE_SIZE),
        define_command("`export`", "export {input} --out {output}", "dataset"),
        define_command(
            "`simulate`",
            "simulate --duration {size.duration_s} --cells {size.cell_count} --out {output}",
            input_name=None,
            size=SHORT_CLIP_SIZE,
        ),
    ],
    "live": [
        Workload(
            "Run, recording and subscriber", run_with_subscriber, baseline_size=SHORT_CLIP_SIZE
        ),
        Workload("Run and window", run_with_window, baseline_size=SHORT_CLIP_SIZE),
        Workload("Review, every fifth frame", review_dataset, ("dataset",)),
        Workload("Correction", recompute_dataset, ("dataset",)),
    ],
}
