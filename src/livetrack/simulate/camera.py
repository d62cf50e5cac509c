"""A Micro-Manager camera that images the simulated sample."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.acquire.micromanager.mmcore import Device, UniMMCore
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import MIN_SIDE_PX, Capture, Frame
from livetrack.simulate.devices import (
    CHANNELS,
    SimulatedFilterWheel,
    SimulatedFocusDrive,
    SimulatedLamp,
    SimulatedTtlOutput,
    SimulatedXYStage,
    ValueTimeline,
)
from livetrack.simulate.scene import RATE_PROPERTY, Scene
from livetrack.simulate.simulation import Simulation
from livetrack.simulate.wells import SimulatedPlate

SUPPORTED_BINNINGS = (1, 2, 4)


class SimulatedCamera(PacedCamera):
    """Renders frames indefinitely, with the stage, focus, lamp and filter of each frame's time.

    Like a physical camera, it accepts a new ROI, binning or rate only while it is stopped, and
    raises built-in exceptions as a driver does.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.simulation = Simulation(scene)
        self.stage = SimulatedXYStage(scene)
        self.focus = SimulatedFocusDrive(scene)
        self.lamp = SimulatedLamp()
        self.filter_wheel = SimulatedFilterWheel()
        self.trigger = SimulatedTtlOutput(self._add_drug)
        self.plate = SimulatedPlate(scene) if scene.plate else None
        self._exposure_ms = ValueTimeline(1000 * scene.effective_exposure_s)
        self._fps = scene.fps
        self._binning = 1
        self._roi_px = (0, 0, scene.width_px, scene.height_px)
        self._frame_indices = itertools.count()
        super().__init__(itertools.islice(self.simulation.frames(), 1))
        self._register_rate_properties()

    def install_devices(self, core: UniMMCore) -> None:
        """Load the other devices. A confocal scene has simultaneous channels, and no group."""
        devices: dict[str, Device] = {
            "XY": self.stage,
            "Z": self.focus,
            "Lamp": self.lamp,
            "Filter": self.filter_wheel,
            "TTL": self.trigger,
        }
        for label, device in devices.items():
            core.loadPyDevice(label, device)
            core.initializeDevice(label)
        core.setXYStageDevice("XY")
        core.setFocusDevice("Z")
        core.setShutterDevice("Lamp")
        if self.scene.optics != "confocal":
            for position, channel in enumerate(CHANNELS):
                core.defineConfig("Channel", channel, "Filter", "State", position)
            core.setChannelGroup("Channel")

    def get_capture(self) -> Capture:
        """Return the current settings."""
        return replace(
            self.first_frame.capture,
            roi_px=self._roi_px[:2],
            binning=self._binning,
            exposure_ms=self.get_exposure() or None,
            line_time_s=self.scene.line_time_s * self._binning,
        )

    def iter_frames(self) -> Iterator[Frame]:
        """Yield each frame at the end of its exposure. Simulated time also runs during a stop."""
        first_frame_s = time.perf_counter() + self.get_exposure() / 2000
        self.origin_s = min(self.origin_s, first_frame_s)
        start_s = first_frame_s - self.origin_s
        for elapsed_s in self.simulation.iter_times(fps=self._fps):
            t_s = start_s + elapsed_s
            if not self.wait_until(t_s + self.get_exposure() / 2000):
                return
            planes = self._render_planes(t_s)
            index = next(self._frame_indices)
            yield Frame(index, planes, (t_s,) * len(planes), self.first_frame.capture)

    def snap_image(self) -> GreyImage:
        """Return one image whose exposure starts now."""
        now_s = time.perf_counter()
        exposure_s = self.get_exposure() / 1000
        self.origin_s = min(self.origin_s, now_s)
        time.sleep(exposure_s)
        return self._render_planes(now_s + exposure_s / 2 - self.origin_s)[0]

    def shape(self) -> tuple[int, int]:
        """Return the image's height and width."""
        _, _, width, height = self.get_roi()
        return height, width

    def get_exposure(self) -> float:
        """Return the exposure in milliseconds."""
        return self._exposure_ms.latest_value

    def set_exposure(self, exposure: float) -> None:
        """Set the exposure in ms, up to the frame interval. It scales brightness and blur."""
        if not self.scene.effective_exposure_s:
            raise ValueError("this scene has no exposure")
        self._exposure_ms.set_value(min(exposure, 1000 / self._fps))

    def get_binning(self) -> int:
        """Return the binning factor."""
        return self._binning

    def set_binning(self, binning: int) -> None:
        """Set the binning factor, which averages pixels, and clear the ROI."""
        self._check_stopped()
        if int(binning) not in SUPPORTED_BINNINGS:
            raise ValueError(f"binning {binning} is not one of {SUPPORTED_BINNINGS}")
        self._binning = int(binning)
        self.clear_roi()

    def get_roi(self) -> tuple[int, int, int, int]:
        """Return left, top, width and height, in binned pixels as in Micro-Manager."""
        left, top, width, height = (value // self._binning for value in self._roi_px)
        return left, top, width, height

    def set_roi(self, x: int, y: int, width: int, height: int) -> None:
        """Set the ROI, in binned pixels."""
        self._check_stopped()
        x, y, width, height = (value * self._binning for value in (x, y, width, height))
        if not (
            0 <= x <= self.scene.width_px - width
            and 0 <= y <= self.scene.height_px - height
            and min(width, height) >= MIN_SIDE_PX
        ):
            raise ValueError("that region is not within the sensor")
        self._roi_px = (x, y, width, height)

    def clear_roi(self) -> None:
        """Set the ROI to the whole sensor."""
        self._check_stopped()
        self._roi_px = (0, 0, self.scene.width_px, self.scene.height_px)

    def _register_rate_properties(self) -> None:
        self.register_property(
            RATE_PROPERTY,
            default_value=float(self.scene.fps),
            limits=(0.1, 10_000),
            getter=lambda _: self._fps,
            setter=lambda _, fps: self._set_rate(float(fps)),
        )

    def _set_rate(self, fps: float) -> None:
        self._check_stopped()
        self._fps = fps
        self._exposure_ms.set_value(min(self.get_exposure(), 1000 / fps))

    def _check_stopped(self) -> None:
        if not self.is_halted:
            raise RuntimeError("the camera is streaming")

    @cached_property
    def _fluorescence_simulation(self) -> Simulation:
        return Simulation(self.scene.create_fluorescence_scene())

    def _add_drug(self) -> None:
        if self.plate is not None:
            now_s = time.perf_counter()
            self.plate.add_drug(self.stage.drive.get_position_um(now_s), now_s - self.origin_s)

    def _select_simulation(self, clock_s: float, *, is_fluorescence: bool) -> Simulation:
        if self.plate is not None:
            position_um = self.stage.drive.get_position_um(clock_s)
            return self.plate.get_simulations(position_um)[is_fluorescence]
        return self._fluorescence_simulation if is_fluorescence else self.simulation

    def _render_planes(self, t_s: float) -> tuple[GreyImage, ...]:
        clock_s = self.origin_s + t_s
        filter_position = self.filter_wheel.position.get_value(clock_s)
        exposure_s = self._exposure_ms.get_value(clock_s) / 1000
        stage_um = self.stage.get_view_origin_um(clock_s)
        defocus_um = self.focus.drive.get_position_um(clock_s).real
        is_lit = self.lamp.open_state.get_value(clock_s) and filter_position is not None
        light = self.lamp.intensity.get_value(clock_s) if is_lit else 0.0
        if self.scene.effective_exposure_s:
            light *= exposure_s / self.scene.effective_exposure_s
        is_fluorescence = bool(filter_position) and self.scene.optics != "confocal"
        simulation = self._select_simulation(clock_s, is_fluorescence=is_fluorescence)
        if is_fluorescence:
            image = simulation.image(t_s, stage_um, defocus_um, light, channel=1)
            return (self._crop_and_bin(image),)
        return tuple(
            self._crop_and_bin(
                simulation.image(t_s, stage_um, defocus_um, light, channel, exposure_s)
            )
            for channel in range(len(self.simulation.channels))
        )

    def _crop_and_bin(self, image: GreyImage) -> GreyImage:
        left, top, _, _ = self._roi_px
        height, width = self.shape()
        region = image[top : top + height * self._binning, left : left + width * self._binning]
        if self._binning == 1:
            return region
        return np.asarray(cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA))
