"""Capture of one field: wait for a settled view, then record it for a fixed duration."""

from collections.abc import Collection
from typing import NamedTuple

from livetrack.errors import StateError
from livetrack.stream.commander import Commander
from livetrack.stream.commands import StatusReply
from livetrack.viewer.live.connection import FrameTime, StreamConnection
from livetrack.viewer.live.run_control import CommandQueue

CAPTURE_WINDOW_COUNT = 2
"""Duration of a capture, in grading windows of the preset."""

_SETTLING_DELAY_S = 0.5
"""The operator may still be touching the stage when the view first settles."""
_RECORDING_MARGIN_S = 0.2


class CapturedField(NamedTuple):
    """The recorded frames of one field."""

    frames: range
    field: int
    """The run's index of the field of view."""


class FieldCapture:
    """A capture that restarts until the view stays settled for its entire duration.

    With `accepts_same_view`, the operator has confirmed a move that the run did not detect.
    """

    def __init__(
        self,
        connection: StreamConnection,
        command_queue: CommandQueue,
        duration_s: float,
        *,
        accepts_same_view: bool = False,
    ) -> None:
        self._accepts_same_view = accepts_same_view
        self._connection = connection
        self._command_queue = command_queue
        self._duration_s = duration_s
        self._is_request_pending = False
        self._start: FrameTime | None = None
        self._error_message: str | None = None
        self.progress: float | None = None
        """Completed fraction; None while the view is unsettled."""

    def advance_capture(self, captured_field_indices: Collection[int]) -> CapturedField | None:
        """Advance to the newest frame, and return the field once it is complete.

        Raises:
            StateError: The field is one of `captured_field_indices`, or the run cannot record.
        """
        settled_since = self._connection.settled_since
        tracks = self._connection.tracks
        if self._error_message is not None:
            raise StateError(self._error_message)
        if tracks is None or self._is_request_pending:
            return None
        if (start := self._start) is None:
            self.progress = None
            if settled_since is not None and tracks.t_s >= settled_since.t_s + _SETTLING_DELAY_S:
                if tracks.field in captured_field_indices and not self._accepts_same_view:
                    raise StateError(
                        "This field is already in the sample, and its cells would count twice. "
                        "Move the stage to a new field."
                    )
                self._start_recording()
            return None
        if settled_since is None or settled_since.frame > start.frame:
            self._start = None
            return None
        self.progress = min(max(tracks.t_s - start.t_s, 0) / self._duration_s, 1)
        if self.progress < 1:
            return None
        self._start = None
        last_index = self._connection.find_last_frame_index(start.t_s + self._duration_s)
        if last_index is None or last_index <= start.frame:
            return None
        return CapturedField(range(start.frame, last_index + 1), tracks.field)

    def _start_recording(self) -> None:
        self._is_request_pending = True
        self._command_queue.send_command(
            self._request_recording, self._handle_recording_started, self._handle_recording_error
        )

    def _request_recording(self, commander: Commander) -> StatusReply:
        commander.record(for_s=self._duration_s + _RECORDING_MARGIN_S)
        state = commander.status()
        # The capture starts at this status, which may be delayed, so extend the recording from it.
        commander.record(for_s=self._duration_s + _RECORDING_MARGIN_S)
        return state

    def _handle_recording_started(self, state: StatusReply) -> None:
        self._is_request_pending = False
        self._start = FrameTime(frame=state.frames + state.dropped, t_s=state.t_s or 0.0)

    def _handle_recording_error(self, message: str) -> None:
        self._error_message = message
