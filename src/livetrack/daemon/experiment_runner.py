"""The task that takes the wells of an experiment through its phases, on the analysis thread."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future

from livetrack.control.survey import SETTLE_TIMEOUT_S
from livetrack.core.events import RunEvent
from livetrack.core.threads import create_completed_future
from livetrack.daemon.components import RunComponents
from livetrack.daemon.experiment_store import ExperimentStore
from livetrack.daemon.tasks import Coroutine, await_future
from livetrack.errors import DeviceError, InputError, StorageError
from livetrack.experiment.plan import ExperimentPlan, Step
from livetrack.experiment.progress import WHOLE_PLATE, Measurement, format_key, get_run_directory
from livetrack.experiment.schema import Experiment
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.rules.actions import AnyAction, SetShutter, Wait
from livetrack.rules.decisions import Decision

MAX_CONSECUTIVE_FAILURES = 3
"""After this number of failed wells, the cause is unlikely to be the well."""
_MIN_SETTLED_FRACTION = 0.5
_MIN_DARK_WAIT_S = 10.0
"""The shutter is closed during a longer wait for a time point, if the limits permit it."""
_MAX_LATENESS_FRACTION = 0.1
_MAX_LATENESS_S = 10.0
"""A time point that an interruption delays by more than both limits is not comparable."""


class ExperimentRunner:
    """Runs the pending steps of a plan. A pause ends the current visit, which then resumes.

    Args:
        components: A run without a run directory.
        experiment: The phases and their actions.
        plan: The fields and the steps.
        preset: The settings of the analysis.
        store: The progress so far.

    Attributes:
        has_failed: Whether `run_visits` has raised an error, as opposed to being cancelled.
    """

    def __init__(
        self,
        components: RunComponents,
        experiment: Experiment,
        plan: ExperimentPlan,
        preset: Preset,
        store: ExperimentStore,
    ) -> None:
        self.has_failed = False
        self._run = components
        self._waits = components.dispatcher.waits
        self._experiment = experiment
        self._plan = plan
        self._preset = preset
        self._store = store
        self._progress = store.progress
        self._generation = components.state.generation
        self._outage = (store.previous_update_at or math.inf, time.time())
        """Unix times of the start and the end of the latest interruption."""
        self._export_future = create_completed_future()
        self._is_shutter_closed = False
        components.stream_sink.event_listeners.append(self._log_event)

    def run_visits(self) -> Coroutine[None]:
        """Visit each well that has pending steps. A well that fails is recorded and skipped."""
        try:
            failure_count = 0
            for steps in self._plan.list_visits():
                if not any(map(self._is_pending, steps)):
                    continue
                error = yield from self._complete_visit(steps)
                failure_count = 0 if error is None else failure_count + 1
                if failure_count == MAX_CONSECUTIVE_FAILURES:
                    raise DeviceError(
                        f"{failure_count} wells in a row have failed; correct the cause, and use "
                        f"`resume`. {error}"
                    )
        except Exception:
            self.has_failed = True
            raise

    def _is_pending(self, step: Step) -> bool:
        return self._progress.is_pending(step, self._experiment)

    def _complete_visit(self, steps: list[Step]) -> Coroutine[InputError | None]:
        """Run a visit, again after each pause, and return the error that ended it, if any."""
        state = self._run.state
        while step := next(filter(self._is_pending, steps), None):
            if not state.is_generation_current(self._generation) or state.hold:
                paused_at = time.time()
                while state.hold:
                    yield None
                self._generation = state.generation
                self._outage = paused_at, time.time()
            try:
                yield from self._run_visit(steps[steps.index(step) :])
            except StorageError:
                raise
            except InputError as error:
                if state.is_generation_current(self._generation):
                    step = next(filter(self._is_pending, steps), step)
                    self._progress.failures[format_key(step)] = str(error)
                    self._report_progress(step, f"failed. {error}")
                    self._close_run(steps)
                    yield from await_future(self._store.save_progress())
                    return error
            if state.is_accepting_commands and not state.is_stop_requested:
                self._close_run(steps)
        return None

    def _run_visit(self, steps: list[Step]) -> Coroutine[None]:
        well = steps[0].well
        fields = self._plan.fields[well]
        yield from self._wait_for_time_point(steps[0])
        yield from self._run_actions(fields[0])
        # An export competes with the analysis, so it overlaps only with the move.
        yield from self._waits.wait_until(self._export_future.done, self._generation)
        self._export_future.result()
        yield from self._waits.wait_for_fresh_frame(self._generation)
        yield from self._open_run(well)
        yield from self._wait_for_camera_time(self._experiment.settle_s)
        for index, step in enumerate(steps):
            if index and len(fields) > 1:
                yield from self._move_to_field(fields[0])
            yield from self._run_step(step)

    def _run_step(self, step: Step) -> Coroutine[None]:
        phase = self._experiment.phases[step.phase_index]
        interruption = self._find_delay(step)
        yield from self._run_unrepeatable(WHOLE_PLATE, step.phase_index, phase.do_once)
        self._run.events.emit_event("phase_started", phase.name, {"well": step.well})
        well_actions = self._experiment.list_well_actions(step.well, phase)
        yield from self._run_unrepeatable(step.well, step.phase_index, well_actions)
        if self._progress.has_unfinished_action(step):
            interruption = "An action was cut short, so the treatment may be incomplete."
        yield from self._waits.wait_for_fresh_frame(self._generation)
        measurement = Measurement(self._progress.run_count, [], time.time(), interruption)
        for index, field_actions in enumerate(self._plan.fields[step.well]):
            if index:
                yield from self._move_to_field(field_actions)
            yield from self._measure_field(phase.duration_s, measurement)
        yield from self._wait_until_saved()
        self._progress.measurements[format_key(step)] = measurement
        yield from await_future(self._store.save_progress())
        self._report_progress(step, "measured.")

    def _find_delay(self, step: Step) -> str | None:
        """Return a message if an interruption has delayed a measurement after its treatment."""
        if not step.time_index:
            was_treated = self._progress.get_actions(step.well, step.phase_index).started_count
            return "It was measured late, after an interruption." if was_treated else None
        lateness_s = self._outage[1] - max(self._outage[0], self._compute_due_time(step))
        delay_s = self._plan.delays_s[step.time_index]
        if lateness_s > max(_MAX_LATENESS_S, _MAX_LATENESS_FRACTION * delay_s):
            return f"It was measured {lateness_s:,.0f} s late, after an interruption."
        return None

    def _compute_due_time(self, step: Step) -> float:
        first = self._progress.get_measurement(step._replace(time_index=0))
        assert first is not None
        return first.started_at + self._plan.delays_s[step.time_index]

    def _wait_for_time_point(self, step: Step) -> Coroutine[None]:
        if step.time_index:
            arrive_at = self._compute_due_time(step) - self._experiment.settle_s
            instrument = self._run.supervisor.instrument
            if (
                instrument
                and instrument.limits.shutter
                and arrive_at > time.time() + _MIN_DARK_WAIT_S
            ):
                self._is_shutter_closed = True
                yield from self._run_actions([SetShutter(open=False)])
            yield from self._waits.wait_until(lambda: time.time() >= arrive_at, self._generation)
        if self._is_shutter_closed:
            yield from self._run_actions([SetShutter(open=True)])
            self._is_shutter_closed = False

    def _run_unrepeatable(
        self, well: str, phase_index: int, actions: Sequence[AnyAction]
    ) -> Coroutine[None]:
        """Run the actions that have not been requested before, so that no dose is added twice."""
        counts = self._progress.get_actions(well, phase_index)
        for action in actions[counts.started_count :]:
            self._waits.check_not_interrupted(self._generation)
            is_repeatable = isinstance(action, Wait)
            if not is_repeatable:
                counts.started_count += 1
                yield from await_future(self._store.save_progress())
            yield from self._run_actions([action])
            yield from self._run.dispatcher.wait_for_pulse(action, self._generation)
            counts.started_count += is_repeatable
            counts.finished_count += 1
            yield from await_future(self._store.save_progress())

    def _run_actions(self, actions: Sequence[AnyAction]) -> Coroutine[None]:
        yield from await_future(self._dispatch_actions(actions))

    def _dispatch_actions(self, actions: Sequence[AnyAction]) -> Future[None]:
        self._waits.check_not_interrupted(self._generation)
        health = self._run.health
        decision = Decision(tuple(actions), frame_index=health.frame_index, t_s=health.t_s)
        return self._run.dispatcher.dispatch_decision(decision)

    def _move_to_field(self, field_actions: Sequence[AnyAction]) -> Coroutine[None]:
        yield from self._run_actions(field_actions)
        yield from self._waits.wait_for_fresh_frame(self._generation)
        yield from self._wait_for_camera_time(self._experiment.settle_s)

    def _measure_field(self, duration_s: float, measurement: Measurement) -> Coroutine[None]:
        """Observe the field for `duration_s` of settled frames, and add them to `measurement`."""
        first = previous = self._get_result()
        deadline_s = first.t_s + duration_s + SETTLE_TIMEOUT_S
        interval_s = min(self._experiment.channel_interval_s, duration_s)
        snapshot_s = interval_s / 2
        snapshots = create_completed_future()
        settled_s = 0.0
        while settled_s < duration_s and previous.t_s < deadline_s:
            if self._plan.snapshots and settled_s >= snapshot_s and snapshots.done():
                snapshots.result()
                snapshots = self._dispatch_actions(self._plan.snapshots)
                snapshot_s += interval_s
            yield None
            self._waits.check_not_interrupted(self._generation)
            result = self._get_result()
            if previous.view.settled and result.view.settled:
                settled_s += result.t_s - previous.t_s
            previous = result
        yield from await_future(snapshots)
        measurement.frame_ranges.append((first.frame + 1, self._get_result().frame + 1))
        if settled_s < _MIN_SETTLED_FRACTION * duration_s and self._preset.motility.enabled:
            measurement.interruption = f"A field was settled for only {settled_s:.1f} s."

    def _wait_for_camera_time(self, duration_s: float) -> Coroutine[None]:
        end_s = self._get_result().t_s + duration_s
        yield from self._waits.wait_until(lambda: self._get_result().t_s >= end_s, self._generation)

    def _wait_until_saved(self) -> Coroutine[None]:
        """Wait until the results so far would survive the end of the process."""
        writer = self._run.run_sink.writer
        assert writer is not None
        frame_index = self._get_result().frame
        while not writer.has_saved_frame(frame_index):
            yield None

    def _get_result(self) -> Result:
        assert self._run.session.latest_result is not None
        return self._run.session.latest_result

    def _open_run(self, well: str) -> Coroutine[None]:
        self._progress.run_count += 1
        yield from await_future(self._store.save_progress())
        sample = self._preset.sample.model_copy(update={"name": well})
        preset = self._preset.model_copy(update={"sample": sample})
        self._run.stream_sink.publish_events()
        directory = get_run_directory(self._store.directory, self._progress.run_count, well)
        self._run.run_sink.switch_run(directory, preset)
        self._run.session.restart_sample(preset)
        self._run.rule_sink.engine.restart_warm_up()

    def _close_run(self, steps: list[Step]) -> None:
        run = self._run
        if run.run_sink.writer is None:
            return
        run.events.emit_event("phase_ended", "", {"well": steps[0].well})
        run.stream_sink.publish_events()
        run_closed = run.run_sink.switch_run(None, self._preset)
        self._export_future = self._store.export_steps(run_closed, steps)

    def _report_progress(self, step: Step, outcome: str) -> None:
        phase = self._experiment.phases[step.phase_index].name
        counts = {"measured": len(self._progress.measurements), "total": len(self._plan.steps)}
        self._run.events.emit_event(
            "experiment_progress",
            f"Well {step.well}, {phase}: {outcome} {counts['measured']} of {counts['total']} done.",
            {"well": step.well, "phase": phase, "time_index": step.time_index, **counts},
        )

    def _log_event(self, event: RunEvent) -> None:
        if self._run.run_sink.writer is None or event.kind == "experiment_progress":
            self._store.append_event(event)
