"""Acquisition of single images while the stream is interrupted."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.assembler import SnapshotImage
from livetrack.acquire.micromanager.history import SettingChange
from livetrack.control.autofocus import run_autofocus
from livetrack.control.executor import DeviceContext
from livetrack.control.instrument import Instrument
from livetrack.control.parameters import ParameterWrite
from livetrack.core.frame import Frame
from livetrack.errors import StateError
from livetrack.rules.actions import RevertibleAction, RunAutofocus
from livetrack.rules.image_requests import ImageRequest

_MAX_DELAY_S = 86_400.0


def acquire_sequence(
    requests: Sequence[ImageRequest],
    resolve_write: Callable[[RevertibleAction, DeviceContext], ParameterWrite],
    context: DeviceContext,
    *,
    should_measure: bool,
    should_save: bool,
) -> SettingChange:
    """Acquire the images, then restore every setting and position and resume the stream.

    Timed settings revert on time meanwhile. An image is delayed if a revert is due during its
    exposure.

    Args:
        requests: The images, in order.
        resolve_write: Returns the write for one of a request's settings.
        context: The devices and the decision.
        should_measure: Attach each image to the next frame, so that its cells are measured.
        should_save: Save each image in the run directory.

    Returns:
        The interruption of the stream.
    """
    instrument = context.instrument
    # Resolve all writes first: relative moves then share one origin, and a target outside the
    # limits is rejected before any move.
    writes_per_image = [
        [resolve_write(setting, context) for setting in request.settings] for request in requests
    ]
    _check_doses(requests, instrument)
    writer = _SequenceWriter(context)
    with (
        context.reverts.observe_reverts(writer.handle_revert),
        instrument.source.interrupt_stream(),
        instrument.microscope.history.record_change(invalidates_frames=False) as change,
    ):
        try:
            for request, writes in zip(requests, writes_per_image, strict=True):
                _wait_until(change.start_s + request.min_start_time_s, context)
                if request.autofocus is not None:
                    writer.correct_focus(request.autofocus, writes, request.position_index)
                    continue
                writer.prepare_image(writer.shift_focus(writes, request.position_index))
                image = _acquire_image(instrument)
                if should_measure:
                    instrument.source.attach_snapshot(image)
                if should_save:
                    _save_image(image, request.name, context)
        finally:
            writer.restore_parameters()
    return change


class _SequenceWriter:
    """Applies the settings of each image and restores them, consistently with timed reverts."""

    def __init__(self, context: DeviceContext) -> None:
        self._context = context
        self._undo_log: list[ParameterWrite] = []
        self._reverted_names: set[str] = set()
        self._focus_corrections_um: dict[int, float] = {}

    def handle_revert(self, parameter_name: str) -> None:
        """Discard the saved values of a reverted parameter, which would restore its timed value."""
        self._reverted_names.add(parameter_name)
        self._undo_log[:] = [w for w in self._undo_log if w.parameter.name != parameter_name]

    def prepare_image(self, writes: list[ParameterWrite]) -> None:
        """Return once `writes` are in effect and no revert is due within one exposure.

        Args:
            writes: The image's settings. One that a revert overwrites is applied again.
        """
        context = self._context
        pending_writes = writes
        while True:
            self._reverted_names.clear()
            for write in pending_writes:
                _check_not_cancelled(context)
                if write.parameter.read_value() != write.value:
                    context.transaction.write_parameter(write, self._undo_log)
                context.on_poll()
            while context.reverts.next_deadline_s < time.perf_counter() + self._exposure_s:
                _wait_until(context.reverts.next_deadline_s, context)
            _check_not_cancelled(context)
            pending_writes = [w for w in writes if w.parameter.name in self._reverted_names]
            if not pending_writes:
                return

    def correct_focus(
        self, action: RunAutofocus, writes: list[ParameterWrite], position_index: int
    ) -> None:
        """Apply `writes`, run the autofocus, and keep its correction for a position."""
        focus = self._context.instrument.parameters.focus
        self.prepare_image(writes)
        start_um = focus.read_value()
        self._undo_log.append(ParameterWrite(focus, start_um, is_undo=True))
        run_autofocus(action, self._context)
        self._focus_corrections_um[position_index] = focus.read_value() - start_um

    def shift_focus(
        self, writes: list[ParameterWrite], position_index: int
    ) -> list[ParameterWrite]:
        """Return `writes` with the position's autofocus correction added to a focus move."""
        instrument = self._context.instrument
        correction_um = self._focus_corrections_um.get(position_index, 0.0)
        shifted_writes = []
        for write in writes:
            if write.parameter is instrument.parameters.focus:
                write = write._replace(value=write.value + correction_um)
                instrument.limits.check_range("z_um", write.value)
            shifted_writes.append(write)
        return shifted_writes

    def restore_parameters(self) -> None:
        """Restore the settings, and then the positions, during whose moves a setting may revert."""
        settings = [write for write in self._undo_log if not write.parameter.is_position]
        positions = [write for write in self._undo_log if write.parameter.is_position]
        try:
            self._context.transaction.restore_parameters(settings)
        finally:
            self._context.transaction.restore_parameters(positions)

    @property
    def _exposure_s(self) -> float:
        return (self._context.instrument.microscope.capture.exposure_ms or 0) / 1000


def _wait_until(end_s: float, context: DeviceContext) -> None:
    """Wait for a value of `time.perf_counter`, and apply each revert that is due by then."""
    while True:
        _check_not_cancelled(context)
        has_ended = time.perf_counter() >= end_s
        context.reverts.revert_expired_writes()
        if has_ended:
            return
        delay_s = min(end_s, context.reverts.next_deadline_s) - time.perf_counter()
        context.cancel_event.wait(min(max(delay_s, 0), _MAX_DELAY_S))


def _check_not_cancelled(context: DeviceContext) -> None:
    if context.cancel_event.is_set() or context.instrument.interlock.is_engaged:
        raise StateError("The run was paused or stopped before the last image.")


def _check_doses(requests: Sequence[ImageRequest], instrument: Instrument) -> None:
    channel = instrument.microscope.channel
    exposure_ms = instrument.microscope.capture.exposure_ms or 0
    required_doses_s: defaultdict[str | None, float] = defaultdict(float)
    for request in requests:
        channel = request.channel or channel
        exposure_ms = request.exposure_ms or exposure_ms
        required_doses_s[channel] += 0 if request.autofocus else exposure_ms / 1000
    for channel, required_s in required_doses_s.items():
        instrument.lights.check_dose(f"channels.{channel}", required_s)


def _acquire_image(instrument: Instrument) -> SnapshotImage:
    microscope = instrument.microscope
    exposure_s = (microscope.capture.exposure_ms or 0) / 1000
    instrument.lights.check_dose(f"channels.{microscope.channel}", exposure_s)
    use_light = microscope.shutter.is_requested or microscope.channel in instrument.limits.channels
    with wrap_device_errors("acquire an image", "check the camera in Micro-Manager"):
        pixels, acquired_s = microscope.snap_image(use_light=use_light)
    image_format = microscope.image_format
    channel = microscope.channel or image_format.channels[image_format.tracked_channel]
    return SnapshotImage(pixels, channel, acquired_s)


def _save_image(image: SnapshotImage, name: str, context: DeviceContext) -> None:
    decision = context.decision
    capture = context.instrument.microscope.capture
    if (stage := context.instrument.stage) is not None:
        view_um = stage.stage_to_view(stage.position)
        capture = replace(capture, stage_um=(view_um.real, view_um.imag))
    frame = Frame(
        index=decision.frame_index or 0,
        planes=(image.pixels,),
        times_s=((decision.t_s or 0) + image.acquired_s - decision.decided_s,),
        capture=capture,
        channels=(image.channel,),
    )
    future = context.save_image(frame, f"decision{decision.id}_{name}")
    if future.done():  # Raise an immediate refusal, but do not wait for the disk.
        future.result()
