"""Routines, which control the stage over many frames: following a cell, and a survey."""

from collections.abc import Callable
from concurrent.futures import Future

from livetrack.control.follow import FollowRoutine, find_fastest_cell
from livetrack.control.stage import StageController
from livetrack.control.survey import SurveyRoutine
from livetrack.core.events import EventKind, EventQueue
from livetrack.daemon.session import SampleSession
from livetrack.daemon.telemetry import StreamSink
from livetrack.errors import InputError, StateError
from livetrack.pipeline.result import Result
from livetrack.rules import actions
from livetrack.rules.decisions import Decision

SURVEY_DECISION_KEY = "surveying"
"""Key in `Decision.values` that marks the decisions of a survey."""


class RoutineRunner:
    """Runs at most one routine at a time, on the analysis thread.

    The future of a routine completes at its end, or fails with `StateError` if it is stopped.
    """

    def __init__(
        self,
        stage: StageController | None,
        session: SampleSession,
        events: EventQueue,
        stream_sink: StreamSink,
        dispatch_decision: Callable[[Decision], Future[None]],
    ) -> None:
        self.active_routine: FollowRoutine | SurveyRoutine | None = None
        self._completion: Future[None] = Future()
        self._stage = stage
        self._session = session
        self._events = events
        self._stream_sink = stream_sink
        self._dispatch_decision = dispatch_decision

    @property
    def followed_track_id(self) -> int | None:
        """The cell that is being followed, if any."""
        routine = self.active_routine
        return routine.track_id if isinstance(routine, FollowRoutine) else None

    @property
    def is_surveying(self) -> bool:
        """Whether a survey is active."""
        return isinstance(self.active_routine, SurveyRoutine)

    def start_following(self, action: actions.FollowCell, decision: Decision) -> Future[None]:
        """Follow the action's cell, or else the decision's, in place of the active routine."""
        assert self._stage is not None
        result = self._get_latest_result()
        cell = decision.cell.id if decision.cell and action.cell is None else action.cell
        track_id = cell if isinstance(cell, int) else find_fastest_cell(result)
        routine = FollowRoutine(self._stage, track_id, result, action.for_s)
        self.stop_routine("Another routine replaced it.")
        self._events.emit_event("follow_started", "Started to follow.", routine.build_details())
        return self._activate_routine(routine)

    def start_survey(self, action: actions.SurveyFields, decision: Decision) -> Future[None]:
        """Start a survey in place of the active routine. Its moves carry the decision's rule."""
        result = self._get_latest_result()
        routine = SurveyRoutine(
            action,
            self._session.preset.motility.min_track_s,
            lambda: self._dispatch_action(actions.MoveToNextField(), decision.rule_name),
        )
        self.stop_routine("Another routine replaced it.")
        if self._session.first_field not in (None, result.view.field):
            self._session.restart_sample()  # Exclude the earlier fields from the survey's results.
        self._events.emit_event("survey_started", "Started a survey.", routine.build_details())
        return self._activate_routine(routine)

    def process_result(self, result: Result) -> None:
        """Pass a frame's result to the active routine, and end the routine if it has finished."""
        if (routine := self.active_routine) is None:
            return
        try:
            end_reason = routine.process_result(result)
        except InputError as error:
            end_reason = str(error)
        if end_reason is not None:
            self._completion.set_result(None)
            self.stop_routine(end_reason)
            if isinstance(routine, SurveyRoutine):
                self._finish_survey(routine)

    def stop_routine(self, reason: str) -> None:
        """End the active routine, if there is one."""
        if (routine := self.active_routine) is None or self._stage is None:
            return
        kind: EventKind = "survey_ended" if self.is_surveying else "follow_ended"
        self.active_routine = None
        self._stage.cancel_move()
        self._events.emit_event(kind, reason, routine.build_details())
        if not self._completion.done():
            self._completion.set_exception(StateError(reason))

    def _activate_routine(self, routine: FollowRoutine | SurveyRoutine) -> Future[None]:
        self.active_routine = routine
        self._completion = Future()
        return self._completion

    def _finish_survey(self, survey: SurveyRoutine) -> None:
        """Record the survey's replicates, and close its results."""
        preset = self._session.preset
        field_counts = tuple(map(len, survey.replicates))
        if all(field_counts):
            sample = preset.sample.model_copy(update={"replicates": field_counts})
            self._session.update_metadata(preset.model_copy(update={"sample": sample}))
        if survey.action.then_stop:
            self._dispatch_action(actions.StopRun(), rule_name=None)
            return
        self._stream_sink.publish_events()  # Store `survey_ended` in the survey's run directory.
        try:
            self._session.restart_sample(preset)
        except InputError as error:
            self._events.emit_event("fault", str(error))

    def _dispatch_action(self, action: actions.AnyAction, rule_name: str | None) -> Future[None]:
        result = self._get_latest_result()
        decision = Decision(
            actions=(action,),
            rule_name=rule_name,
            frame_index=result.frame,
            t_s=result.t_s,
            values={SURVEY_DECISION_KEY: True},
        )
        return self._dispatch_decision(decision)

    def _get_latest_result(self) -> Result:
        if self._session.latest_result is None:
            raise StateError("No frame has been analysed yet; try again in a second.")
        return self._session.latest_result
