"""Parameter writes that are recorded in the settings history and can be rolled back."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.history import SettingChange
from livetrack.control.instrument import Instrument
from livetrack.control.parameters import ParameterWrite
from livetrack.errors import DeviceError, InputError

_READ_BACK_TIMEOUT_S = 0.3
"""Time for a device that never reports that it is busy to reach a value."""
_READ_BACK_INTERVAL_S = 0.02


class AppliedWrite(NamedTuple):
    """A write whose value has been read back from its device."""

    undo_write: ParameterWrite
    change: SettingChange


class SettingsTransaction:
    """Applies groups of writes atomically. Only the device thread uses it."""

    def __init__(self, instrument: Instrument) -> None:
        self._instrument = instrument
        self._original_values: dict[str, ParameterWrite] = {}

    def apply_writes(self, writes: Sequence[ParameterWrite]) -> list[AppliedWrite]:
        """Apply writes in order. If one fails, restore the previous values except positions."""
        stops_camera = any(write.parameter.stops_camera for write in writes)
        undo_log: list[ParameterWrite] = []
        # The outer rollback handles a camera that accepts a value and then fails to restart.
        with (
            self._roll_back_on_error(undo_log, stops_camera=stops_camera),
            self._suspend_camera_if(stops_camera),
            self._roll_back_on_error(undo_log, stops_camera=False),
        ):
            return [self.write_parameter(write, undo_log) for write in writes]

    def write_parameter(
        self, write: ParameterWrite, undo_log: list[ParameterWrite]
    ) -> AppliedWrite:
        """Apply one write, and raise `DeviceError` unless the read-back agrees.

        Args:
            write: If its parameter stops the camera, the caller must have stopped it.
            undo_log: The previous value is appended before the device is called.
        """
        parameter = write.parameter
        microscope = self._instrument.microscope
        if parameter.is_position:
            self._instrument.interlock.check_released()
        with (
            wrap_device_errors(f"set the {parameter.name}", "check it in Micro-Manager"),
            # A move can take minutes, and must not delay the response to an external change.
            nullcontext() if parameter.is_position else microscope.settings_lock,
        ):
            undo_write = ParameterWrite(parameter, parameter.read_value(), is_undo=True)
            undo_log.append(undo_write)
            self._original_values.setdefault(parameter.name, undo_write)
            with microscope.history.record_change(
                invalidates_frames=parameter.invalidates_frames
            ) as change:
                change.needs_uncertain_frame = parameter.is_unannounced
                mismatch = self._write_and_read_back(write)
                if not parameter.is_position:
                    change.new_settings = microscope.acquisition_settings
        if mismatch is not None:
            raise DeviceError(f"The {parameter.name} was not applied: {mismatch}.")
        return AppliedWrite(undo_write, change)

    def restore_parameters(self, undo_log: Sequence[ParameterWrite]) -> None:
        """Write each parameter's earliest value, in reverse order, continuing after a failure."""
        earliest_writes: dict[str, ParameterWrite] = {}
        for write in undo_log:
            earliest_writes.setdefault(write.parameter.name, write)
        faults = []
        for write in reversed(earliest_writes.values()):
            try:
                if not (write.parameter.is_position and self._instrument.interlock.is_engaged):
                    self.write_parameter(write, [])
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise DeviceError(" ".join(faults))

    def restore_original_values(self) -> None:
        """Restore every parameter except the positions to its value before the first action."""
        writes = [
            write for write in self._original_values.values() if not write.parameter.is_position
        ]
        stops_camera = any(write.parameter.stops_camera for write in writes)
        is_shared = self._instrument.microscope.is_shared
        with self._suspend_camera_if(stops_camera if is_shared else bool(writes)):
            self.restore_parameters(writes)
        self._original_values.clear()

    def _write_and_read_back(self, write: ParameterWrite) -> str | None:
        """Write a value, refresh the microscope's settings, and describe any mismatch."""
        parameter = write.parameter
        microscope = self._instrument.microscope
        parameter.write_value(write.value)
        if parameter.may_be_deferred and microscope.is_started and parameter.find_mismatch(write):
            with self._instrument.source.interrupt_stream():
                return self._write_and_read_back(write)
        deadline_s = time.perf_counter() + _READ_BACK_TIMEOUT_S
        while (mismatch := parameter.find_mismatch(write)) and time.perf_counter() < deadline_s:
            time.sleep(_READ_BACK_INTERVAL_S)
        if not parameter.is_position:
            microscope.refresh_settings(include_format=parameter.stops_camera)
        return mismatch

    @contextmanager
    def _roll_back_on_error(
        self, undo_log: list[ParameterWrite], *, stops_camera: bool
    ) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not undo_log:
                raise
            writes = [write for write in undo_log if not write.parameter.is_position]
            undo_log.clear()
            try:
                with self._suspend_camera_if(stops_camera):
                    self.restore_parameters(writes)
            except InputError as rollback_error:
                raise DeviceError(
                    f"{error} The previous setting was not restored: {rollback_error}"
                ) from error
            raise

    def _suspend_camera_if(self, should_stop: bool) -> AbstractContextManager[None]:
        return self._instrument.source.interrupt_stream() if should_stop else nullcontext()
