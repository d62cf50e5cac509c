"""Checks that this computer can run a profile, before a sample is used."""

import os
import platform
import shutil
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from livetrack.acquire.micromanager.configuration import resolve_config_paths
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.mmcore import CMMCore
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.control.validation import check_configuration
from livetrack.core.frame import Frame
from livetrack.core.settings import validate_settings
from livetrack.daemon.doctor.exercise import exercise_microscope
from livetrack.daemon.doctor.quirks import describe_adapter
from livetrack.daemon.doctor.result import Check, CheckResult, run_check
from livetrack.daemon.metrics import serve_metrics
from livetrack.daemon.sources import open_source
from livetrack.daemon.state import Status
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import Preset
from livetrack.profile import Profile
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.stream.publisher import Publisher
from livetrack.stream.server import CommandServer

_BENCHMARK_BYTES = 64 * 2**20
_BENCHMARK_FRAME_COUNT = 150
_ANALYSIS_TIME_FRACTION = 0.7
"""Fraction of the frame interval for analysis. The rest is for the camera, stream and disk."""


def run_checks(
    profile: Profile,
    preset: Preset,
    output_directory: Path,
    threads: int | None = None,
    *,
    should_exercise: bool = False,
) -> Generator[CheckResult]:
    """Run every check, continuing after a failure. Closing the generator releases the devices.

    Args:
        profile: The devices and ports to check.
        preset: The analysis to time.
        output_directory: Its disk is timed. It need not exist.
        threads: As for `Pipeline`.
        should_exercise: Stream, and try each action that the limits permit. Otherwise no camera is
            started, no light is lit and nothing moves.
    """
    scene_overrides: dict[str, Any] = {}
    build_scene = partial(_build_benchmark_scene, profile, scene_overrides)
    checks: dict[str, Check] = {
        "versions": _check_versions,
        "devices": partial(
            _check_devices, profile, scene_overrides, should_exercise=should_exercise
        ),
        "ports": partial(_check_ports, profile),
        "GPU": _check_gpu,
        "disk": lambda: _check_disk(output_directory, build_scene()),
        "frame rate": lambda: _check_throughput(build_scene(), preset, threads, profile),
    }
    for subject, check in checks.items():
        yield from run_check(subject, check)


def _check_versions() -> Iterator[CheckResult]:
    packages = ("livetrack", "numba", "pymmcore-plus", "pymmcore")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    yield CheckResult("ok", "versions", f"{versions}, Python {platform.python_version()}")
    core = CMMCore()
    yield CheckResult("ok", "interface", f"{core.getVersionInfo()}, {core.getAPIVersionInfo()}")


def _check_devices(
    profile: Profile, scene_overrides: dict[str, Any], *, should_exercise: bool
) -> Iterator[CheckResult]:
    """Check the source, and add the format of its frames to `scene_overrides`."""
    if not profile.can_perform_actions:
        message = f"[{profile.source_section}] offers no hardware actions."
        yield CheckResult("ok", "actions", message)
    with closing(open_source(profile)) as source:
        if isinstance(source, MicroManagerSource):
            yield from _check_microscope(source.microscope, profile, scene_overrides)
            if should_exercise and profile.attach is not None:
                message = "Actions are tried only with a [camera] profile and Micro-Manager closed."
                yield CheckResult("warn", "actions", message)
            elif should_exercise:
                yield from exercise_microscope(source, profile)
            return
        yield CheckResult("ok", "devices", source.startup_message or "")
        if um_per_px := getattr(profile, profile.source_section).um_per_px:
            scene_overrides["um_per_px"] = um_per_px
            yield CheckResult("ok", "calibration", f"{um_per_px:g} µm per pixel, from the profile")
        else:
            yield CheckResult("warn", "calibration", "Not set, so each image must state it.")


def _check_microscope(
    microscope: Microscope, profile: Profile, scene_overrides: dict[str, Any]
) -> Iterator[CheckResult]:
    if profile.camera is not None:
        _, adapter_directory = resolve_config_paths(profile.camera)
        yield from _check_adapters(microscope, adapter_directory)
    yield describe_adapter(microscope)
    capture = microscope.capture
    image_format = microscope.image_format
    height, width = image_format.shape
    scene_overrides.update(
        width_px=width,
        height_px=height,
        um_per_px=capture.um_per_image_px,
        bit_depth=8 if image_format.dtype == np.uint8 else max(capture.bit_depth or 16, 9),
    )
    description = f"{width}×{height}, {image_format.dtype}, {len(image_format.channels)} channel(s)"
    if microscope.is_triggered:
        description += ", waiting for an external trigger"
    yield CheckResult("ok", "camera", description)
    scale = f"{capture.um_per_image_px:g} µm per image pixel"
    if capture.um_per_image_px == 1:
        message = f"{scale}, which is often a default; see livetrack calibrate."
        yield CheckResult("warn", "calibration", message)
    else:
        yield CheckResult("ok", "calibration", scale)
    if profile.camera or profile.attach:
        check_configuration(microscope.core, profile.limits, profile.camera_control)
    if profile.limits.stage is not None and profile.stage.matrix is None:
        message = "It cannot be moved without stage.matrix; run livetrack calibrate --stage."
        yield CheckResult("warn", "stage", message)


def _check_adapters(microscope: Microscope, directory: Path) -> Iterator[CheckResult]:
    core = microscope.core
    # The core would have rejected an adapter that was built for another interface version.
    message = f"The loaded adapters match the interface; from {directory}"
    yield CheckResult("ok", "adapters", message)
    for label in core.getLoadedDevices():
        if label != "Core":
            driver = f"{core.getDeviceLibrary(label)} {core.getDeviceName(label)}"
            yield CheckResult("ok", "device", f"{label}: {driver}")
    if not core.getShutterDevice():
        yield CheckResult("warn", "light", "There is no shutter, so livetrack cannot turn it off.")


def _check_ports(profile: Profile) -> Iterator[CheckResult]:
    with ExitStack() as stack:
        addresses = [stack.enter_context(Publisher(profile.stream)).endpoint]
        stack.enter_context(closing(CommandServer(profile.stream)))
        if (port := profile.stream.prometheus_port) is not None:
            addresses.append(stack.enter_context(serve_metrics(port, Status)))
    yield CheckResult("ok", "ports", f"Free: {', '.join(addresses)}")


def _check_gpu() -> Iterator[CheckResult]:
    if find_spec("onnxruntime") is None:
        yield CheckResult("ok", "GPU", "ONNX Runtime is not installed. Tracking does not need it.")
        return
    # The GPU build lists CUDA even where it is unavailable, so create a session to find out.
    runtime = import_module("onnxruntime")
    model = import_module("onnxruntime.datasets").get_example("sigmoid.onnx")
    providers = [name for name in runtime.get_available_providers() if "Azure" not in name]
    lists_cuda = "CUDAExecutionProvider" in providers
    if lists_cuda:
        runtime.preload_dlls()  # The gpu extra's CUDA libraries are not on the loader's path.
    provider = runtime.InferenceSession(model, providers=providers).get_providers()[0]
    is_fallback = lists_cuda and provider == "CPUExecutionProvider"
    yield CheckResult("warn" if is_fallback else "ok", "GPU", f"ONNX Runtime uses {provider}.")


def _build_benchmark_scene(profile: Profile, overrides: dict[str, Any]) -> Scene:
    values = (profile.simulation or Scene()).model_dump() | overrides
    values["um_per_px"] = min(max(values["um_per_px"], 0.1), 5)
    return validate_settings(Scene, values, "The benchmark scene")


def _check_disk(output_directory: Path, scene: Scene) -> Iterator[CheckResult]:
    absolute_path = output_directory.absolute()
    directory = next(path for path in (absolute_path, *absolute_path.parents) if path.exists())
    free_gb = shutil.disk_usage(directory).free / 1e9
    block = os.urandom(2**20)  # Incompressible, as some file systems compress.
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        start_s = time.perf_counter()
        byte_count = sum(file.write(block) for _ in range(_BENCHMARK_BYTES // len(block)))
        os.fsync(file.fileno())
        bytes_per_s = byte_count / (time.perf_counter() - start_s)
    bytes_per_px = (1 + scene.probe) * (1 if scene.bit_depth == 8 else 2)
    fps = bytes_per_s / (scene.width_px * scene.height_px * bytes_per_px)
    yield CheckResult(
        "ok" if free_gb > 1 else "warn",
        "disk",
        f"{directory}: {free_gb:,.1f} GB free, {bytes_per_s / 1e6:,.0f} MB/s, "
        f"enough to record {fps:,.0f} fps",
    )


def _check_throughput(
    scene: Scene, preset: Preset, threads: int | None, profile: Profile
) -> Iterator[CheckResult]:
    """Time the pipeline on a short simulated clip, played alternately forwards and backwards."""
    simulation = Simulation(scene)
    image_count = min(max(_BENCHMARK_BYTES // (scene.width_px * scene.height_px), 8), 40)
    images = [simulation.image(index / scene.fps) for index in range(image_count)]
    images += images[-2:0:-1]
    pipeline = Pipeline(preset, threads)
    durations_s = []
    try:
        pipeline.compile_kernels(images[0].dtype)
        for index in range(_BENCHMARK_FRAME_COUNT):
            image = images[index % len(images)]
            frame = Frame.of(index, index / scene.fps, image, simulation.capture)
            start_s = time.perf_counter()
            pipeline.step(frame)
            durations_s.append(time.perf_counter() - start_s)
    finally:
        pipeline.finish()
    mean_s = float(np.mean(durations_s[_BENCHMARK_FRAME_COUNT // 3 :]))
    fps = _ANALYSIS_TIME_FRACTION / mean_s
    message = (
        f"About {fps:,.0f} fps: {1000 * mean_s:.2f} ms to analyse {scene.width_px}×"
        f"{scene.height_px} with {scene.cells} simulated cells"
    )
    if profile.simulation is not None and fps < scene.fps:
        yield CheckResult("warn", "frame rate", f"{message}, below {scene.fps:g} fps; crop or bin.")
    else:
        yield CheckResult("ok", "frame rate", message)
