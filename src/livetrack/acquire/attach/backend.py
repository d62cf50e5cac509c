"""The back ends of a core that another program owns."""

from abc import abstractmethod
from dataclasses import replace
from typing import override

from livetrack.acquire.attach.sequences import SequenceListener, StageMatrix
from livetrack.acquire.micromanager.backends import ConfiguredBackend
from livetrack.acquire.micromanager.geometry import CameraGeometry
from livetrack.acquire.micromanager.image_format import ChannelList
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.acquire.settings import AttachSettings
from livetrack.core.frame import Capture
from livetrack.errors import ConfigurationError


class AttachedBackend(ConfiguredBackend):
    """A loaded core, which livetrack neither configures, reloads nor unloads.

    Attributes:
        sequences: The frames of the owner's sequences, if the owner reports them.
        poll_interval_s: Minimum time between two checks for a new image.
    """

    sequences: SequenceListener | None = None
    poll_interval_s = 0.0

    def __init__(self, settings: AttachSettings) -> None:
        super().__init__(settings, "The attached core", "attach")
        self.traits = replace(self.traits, can_reconnect=False)
        self.should_start_camera = settings.start_camera

    @override
    def configure_core(self, core: CMMCorePlus, geometry: CameraGeometry) -> None:
        if not core.getCameraDevice():
            raise ConfigurationError(
                "The attached core has no camera; load a configuration with one before attaching."
            )
        super().configure_core(core, geometry)

    @override
    def list_channels(self, core: CMMCorePlus) -> ChannelList:
        group = core.getChannelGroup()
        is_preset = group and self._settings.channel in core.getAvailableConfigs(group)
        return self._select_channel(core, None if is_preset else self._settings.channel)

    @abstractmethod
    def is_owner_acquiring(self) -> bool:
        """Return True while the owner runs a multi-dimensional acquisition."""

    def has_finite_sequence(self) -> bool:
        """Return True if the camera's latest sequence was started for a number of images."""
        return False

    @abstractmethod
    def cancel_owner_acquisition(self) -> None:
        """Cancel the owner's multi-dimensional acquisition, if there is one."""


class SharedCoreBackend(AttachedBackend):
    """A `CMMCorePlus` in this process.

    Args:
        core: A core with a configuration loaded.
        settings: The profile's `[attach]` section.
        stage_matrix: The profile's `stage.matrix`.
    """

    def __init__(
        self, core: CMMCorePlus, settings: AttachSettings, stage_matrix: StageMatrix | None
    ) -> None:
        super().__init__(settings)
        self._core = core
        self._stage_matrix = stage_matrix
        self._is_sequence_finite = False

    @override
    def load_core(self) -> CMMCorePlus:
        return self._core

    @override
    def configure_core(self, core: CMMCorePlus, geometry: CameraGeometry) -> None:
        super().configure_core(core, geometry)
        self.sequences = SequenceListener(
            core, self._read_calibrated_capture, self._settings.channel, self._stage_matrix
        )
        core.events.sequenceAcquisitionStarting.connect(self._record_finite_sequence)
        core.events.continuousSequenceAcquisitionStarting.connect(self._record_live_mode)

    @override
    def release_core(self, core: CMMCorePlus) -> None:
        if self.sequences is not None:
            self.sequences.close()
            core.events.sequenceAcquisitionStarting.disconnect(self._record_finite_sequence)
            core.events.continuousSequenceAcquisitionStarting.disconnect(self._record_live_mode)

    @override
    def is_owner_acquiring(self) -> bool:
        return self._core.mda.is_running()

    @override
    def has_finite_sequence(self) -> bool:
        return self._is_sequence_finite

    @override
    def cancel_owner_acquisition(self) -> None:
        if self.is_owner_acquiring():
            self._core.mda.cancel()

    def _read_calibrated_capture(self) -> Capture | None:
        capture = self.read_capture(self._core)
        return capture if self.is_calibrated else None

    def _record_finite_sequence(self, *_: object) -> None:
        self._is_sequence_finite = True

    def _record_live_mode(self, *_: object) -> None:
        self._is_sequence_finite = False
