"""Simulated cameras with the properties, tags and restrictions of vendors' adapters.

They imitate what `livetrack.acquire.micromanager.adapters` describes, without using its data, so
that a test compares two statements of each fact. Unlike `SimulatedCamera`, they run through the
code for a physical camera, which derives frame indices and times from the images' tags.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, override

from livetrack.acquire.micromanager.backends import AdapterBackend, PacedBackend
from livetrack.acquire.micromanager.cameras import BufferAllocator
from livetrack.acquire.micromanager.image_format import ImageFormat
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.acquire.settings import CameraSettings
from livetrack.core.frame import Capture, Frame
from livetrack.simulate.camera import SUPPORTED_BINNINGS, SimulatedCamera
from livetrack.simulate.scene import AdapterName, Scene

_TRIGGER_POLL_S = 0.005
_ANDOR_INTERNAL = "Internal (Recommended for fast acquisitions)"
_ANDOR_SOFTWARE = "Software (Recommended for Live Mode)"


class VendorCamera(SimulatedCamera):
    """Runs at the scene's rate unless a longer exposure or a rate property sets another."""

    library_name: ClassVar[str]
    trigger_property: ClassVar[str] = "TriggerMode"
    free_running_modes: ClassVar[tuple[str, ...]] = ("Off",)
    triggered_mode: ClassVar[str] = "On"
    """The value of `trigger_property` with which each image waits for `send_trigger`."""
    has_paired_binning: ClassVar[bool] = False
    """Whether binning is written as "2x2"."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._pending_triggers = threading.Semaphore(0)
        self._sequence_start_s = 0.0
        self._add_choice(self.trigger_property, (*self.free_running_modes, self.triggered_mode))
        if self.has_paired_binning:
            self.register_property(
                "Binning",
                property_type=str,
                allowed_values=[f"{factor}x{factor}" for factor in SUPPORTED_BINNINGS],
                getter=lambda _: f"{self._binning}x{self._binning}",
                setter=lambda _, text: self.set_binning(int(text[0])),
            )

    @classmethod
    @override
    def name(cls) -> str:
        return cls.library_name

    def send_trigger(self) -> None:
        """Start one exposure of a camera that waits for a trigger."""
        self._pending_triggers.release()

    def get_resulting_fps(self) -> float:
        """Return the rate at which the camera runs without a trigger."""
        return min(self._get_rate_limit_fps(), 1000 / self.get_exposure())

    @override
    def set_exposure(self, exposure: float) -> None:
        self._exposure_ms.set_value(exposure)

    @override
    def iter_frames(self) -> Iterator[Frame]:
        now_s = time.perf_counter()
        self.origin_s = min(self.origin_s, now_s)
        start_s = self._sequence_start_s = now_s - self.origin_s
        while True:
            if self.get_property_value(self.trigger_property) == self.triggered_mode:
                while not self._pending_triggers.acquire(timeout=_TRIGGER_POLL_S):
                    if self.is_halted:
                        return
                start_s = max(start_s, time.perf_counter() - self.origin_s)
            exposure_s = self.get_exposure() / 1000
            if not self.wait_until(start_s + exposure_s):
                return
            t_s = start_s + exposure_s / 2
            yield Frame(0, self._render_planes(t_s), (t_s,), self.first_frame.capture)
            start_s += 1 / self.get_resulting_fps()

    @override
    def _build_tags(self, frame: Frame, channel: int) -> Mapping[str, object]:
        return {}

    @override
    def _register_rate_properties(self) -> None:
        """Register none, as the exposure and the readout time determine the rate."""

    def _get_rate_limit_fps(self) -> float:
        return self._fps

    def _add_choice(self, name: str, values: Sequence[str]) -> None:
        self.register_property(name, default_value=values[0], allowed_values=values)

    def _add_rate(self, name: str, is_writable: Callable[[], bool] = lambda: True) -> None:
        def set_rate(_: Any, fps: float) -> None:
            if is_writable():  # Micro-Manager ignores a write to a read-only property.
                self._fps = float(fps)

        self.register_property(
            name, property_type=float, getter=lambda _: self._fps, setter=set_rate
        )


class BaslerCamera(VendorCamera):
    """Its rate needs a switch, and it clears the ROI to the size that it read at initialization."""

    library_name = "BaslerPylon"

    def __init__(self, scene: Scene, initial_binning: int = 1) -> None:
        super().__init__(scene)
        self._binning = initial_binning
        self._initial_size_px = self.get_roi()[2:]

    @override
    def set_binning(self, binning: int) -> None:
        self._check_stopped()
        self._binning = int(binning)

    @override
    def clear_roi(self) -> None:
        # The adapter does not catch the SDK's exception for a size out of range, and so aborts.
        self.set_roi(0, 0, *self._initial_size_px)

    @override
    def _register_rate_properties(self) -> None:
        self._add_choice("AcquisitionFramerateEnable", ("0", "1"))
        self._add_rate("AcquisitionFramerate")
        self.register_property(
            "ResultingFrameRate", property_type=float, getter=lambda _: self.get_resulting_fps()
        )

    @override
    def _get_rate_limit_fps(self) -> float:
        is_enabled = self.get_property_value("AcquisitionFramerateEnable") == "1"
        return self._fps if is_enabled else self.scene.fps


class SpinnakerCamera(VendorCamera):
    """Its rate is read-only without a switch, and binning fails while the ROI has an offset."""

    library_name = "SpinnakerCamera"
    trigger_property = "Trigger Mode"

    @override
    def set_binning(self, binning: int) -> None:
        if any(self._roi_px[:2]):
            raise RuntimeError("the maximum width does not fit at the current offset")
        super().set_binning(binning)

    @override
    def _register_rate_properties(self) -> None:
        self._add_choice("Frame Rate Control Enabled", ("0", "1"))
        self._add_rate("Frame Rate", self._is_rate_enabled)

    @override
    def _get_rate_limit_fps(self) -> float:
        return self._fps if self._is_rate_enabled() else self.scene.fps

    def _is_rate_enabled(self) -> bool:
        return bool(self.get_property_value("Frame Rate Control Enabled") == "1")


class IdsPeakCamera(VendorCamera):
    """It adds a new ROI's offset to the current one, and live mode turns its trigger off."""

    library_name = "IDSPeak"

    @override
    def set_roi(self, x: int, y: int, width: int, height: int) -> None:
        left, top, _, _ = self.get_roi()
        super().set_roi(left + x, top + y, width, height)

    @override
    def start_sequence(
        self, n: int | None, get_buffer: BufferAllocator
    ) -> Iterator[Mapping[str, object]]:
        if n is None:
            self.set_property_value(self.trigger_property, "Off")
        return super().start_sequence(n, get_buffer)

    @override
    def _register_rate_properties(self) -> None:
        self._add_rate("MDA framerate")


class PvcamCamera(VendorCamera):
    """It sends hardware timestamps, and defers an exposure to the start of the next sequence."""

    library_name = "PVCAM"
    free_running_modes = ("Internal Trigger",)
    triggered_mode = "Edge Trigger"
    has_paired_binning = True
    _deferred_exposure_ms: float | None = None

    @override
    def set_exposure(self, exposure: float) -> None:
        self._deferred_exposure_ms = None if self.is_halted else exposure
        if self.is_halted:
            super().set_exposure(exposure)

    @override
    def start_sequence(
        self, n: int | None, get_buffer: BufferAllocator
    ) -> Iterator[Mapping[str, object]]:
        if self._deferred_exposure_ms is not None:
            self.set_exposure(self._deferred_exposure_ms)
        return super().start_sequence(n, get_buffer)

    @override
    def _build_tags(self, frame: Frame, channel: int) -> Mapping[str, object]:
        end_s = frame.t_s + self.get_exposure() / 2000 - self._sequence_start_s
        return {
            "PVCAM-TimeStamp": round(end_s * 1e4),
            "PVCAM-FMD-TimestampEofPs": round(end_s * 1e12),
        }


class AndorSdk3Camera(VendorCamera):
    """It sends rounded hardware timestamps, and reports the origin as -1 when it is binned."""

    library_name = "AndorSDK3"
    free_running_modes = (_ANDOR_SOFTWARE, _ANDOR_INTERNAL)
    triggered_mode = "External"
    has_paired_binning = True

    @override
    def get_roi(self) -> tuple[int, int, int, int]:
        left, top, width, height = super().get_roi()
        origin = 1 // self._binning - 1
        return left or origin, top or origin, width, height

    @override
    def _build_tags(self, frame: Frame, channel: int) -> Mapping[str, object]:
        t_s = frame.t_s - self._sequence_start_s
        return {"Zyla 4.2-ElapsedTime-ms": f"{1000 * t_s:g} [{t_s:g} seconds]"}

    @override
    def _register_rate_properties(self) -> None:
        self._add_rate("FrameRate")

    @override
    def _get_rate_limit_fps(self) -> float:
        is_internal = self.get_property_value(self.trigger_property) == _ANDOR_INTERNAL
        return self._fps if is_internal else self.scene.fps


class ThorlabsTsiCamera(VendorCamera):
    """Its trigger modes do not contain the word "external"."""

    library_name = "TSI"
    free_running_modes = ("Software",)
    triggered_mode = "HardwareStandard"


class HamamatsuCamera(VendorCamera):
    """Its trigger source, and not its trigger mode, determines whether it waits."""

    library_name = "HamamatsuHam"
    trigger_property = "TRIGGER SOURCE"
    free_running_modes = ("INTERNAL",)
    triggered_mode = "EXTERNAL"
    has_paired_binning = True


VENDOR_CAMERAS: Mapping[AdapterName, type[VendorCamera]] = {
    "basler": BaslerCamera,
    "spinnaker": SpinnakerCamera,
    "ids_peak": IdsPeakCamera,
    "pvcam": PvcamCamera,
    "andor_sdk3": AndorSdk3Camera,
    "thorlabs_tsi": ThorlabsTsiCamera,
    "hamamatsu": HamamatsuCamera,
}


class VendorCameraBackend(AdapterBackend):
    """A `VendorCamera` and the other simulated devices, in place of a configuration file.

    Args:
        camera: The camera.
        **settings: Keys of a profile's `[camera]` section, except `config` and `um_per_px`.
    """

    def __init__(self, camera: VendorCamera, **settings: Any) -> None:
        um_per_px = camera.scene.um_per_px
        super().__init__(CameraSettings(config=Path("simulation"), um_per_px=um_per_px, **settings))
        self.camera = camera

    @override
    def load_core(self) -> CMMCorePlus:
        return PacedBackend(self.camera).load_core()

    @override
    def read_capture(self, core: CMMCorePlus) -> Capture:
        # The core derives a Python camera's bit depth from its pixel type.
        return replace(super().read_capture(core), bit_depth=self.camera.scene.bit_depth)

    @override
    def reload_driver(self, core: CMMCorePlus, capture: Capture, image_format: ImageFormat) -> None:
        """Do nothing, as the camera has no driver and retains its settings."""

    @override
    def prepare_stop(self) -> None:
        self.camera.halt_sequence()

    @override
    def check_sequence_end(self) -> bool:
        if self.camera.error is not None:
            raise self.camera.error
        return False
