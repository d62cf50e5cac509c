"""Execution of the commands that arrive on the command socket."""

from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from livetrack.core.settings import validate_settings
from livetrack.core.threads import create_completed_future, run_in_daemon_thread
from livetrack.daemon.components import RunComponents
from livetrack.daemon.remote import check_remote_actions, check_remote_preset, merge_remote_rules
from livetrack.daemon.replies import build_cell_reply, build_rules_reply, build_status_reply
from livetrack.daemon.state import RunPhase
from livetrack.daemon.tasks import Coroutine, await_future
from livetrack.errors import ConfigurationError, LimitError, StateError
from livetrack.motility.settings import SampleSettings
from livetrack.pipeline.preset import Preset, list_preset_names, load_preset
from livetrack.rules.action_tables import parse_action
from livetrack.rules.actions import MAX_ACTIONS, needs_cell
from livetrack.rules.decisions import Decision
from livetrack.rules.schema import load_rules
from livetrack.stream import commands

_PRESET_SAMPLE_KEYS = {"reference", "seen"}
"""The keys of `[sample]` that belong to a preset, and not to one sample."""


class CommandHandler:
    """Receives commands on the socket's thread, and executes them on the analysis thread.

    An emergency stop is executed on the socket's thread, so that it waits for nothing.

    Args:
        components: The run.
        rules_path: The file that `reload_rules` reads, if any.
    """

    def __init__(self, components: RunComponents, rules_path: Path | None) -> None:
        self._run = components
        self._rule_engine = components.rule_sink.engine
        self._rules_path = rules_path
        self._initial_preset = components.session.preset

    def submit_command(self, command: commands.Command) -> Future[Any]:
        """Accept a command from any thread, and return the future of its reply."""
        run = self._run
        if isinstance(command, commands.EmergencyStop):
            run.events.emit_event("halted", "Emergency stop. Resume to continue.")
            run.supervisor.halt_run()
            return create_completed_future()
        if run.state.phase == RunPhase.STARTING:
            if not isinstance(command, commands.GetStatus):
                raise StateError(commands.STARTING_ERROR)
            reply: Future[commands.StatusReply] = Future()
            reply.set_result(build_status_reply(run))
            return reply
        if not run.state.is_accepting_commands:
            raise StateError("The run has ended; send the command while it runs.")
        return run.scheduler.submit_task(self._execute_command(command, run.state.generation))

    def _execute_command(self, command: commands.Command, generation: int) -> Coroutine[object]:
        """Execute a command that was received at `generation`, and return its reply."""
        run = self._run
        match command:
            case commands.GetStatus():
                return build_status_reply(run)
            case commands.GetCell():
                return build_cell_reply(run.session.latest_result, command.id)
            case commands.ListRules():
                return build_rules_reply(self._rule_engine)
            case commands.PauseRun():
                yield from await_future(run.supervisor.pause_run())
                run.events.emit_event("paused", "Paused, with the light off.")
            case commands.ResumeRun():
                yield from self._resume_run(generation)
            case commands.RunActions():
                run.state.check_generation(generation)
                decision = self._build_decision(command)
                completion = run.dispatcher.dispatch_decision(decision)
                while not (completion.done() or decision.is_waiting):
                    yield None
                if completion.done():
                    completion.result()
                return commands.ActReply(decision=decision.id)
            case commands.SetPreset():
                preset = yield from self._resolve_preset(command.preset)
                yield from self._start_sample(preset)
                return build_status_reply(run)
            case commands.SetSample():
                yield from self._set_sample(command)
                return build_status_reply(run)
            case commands.SwitchRule():
                self._rule_engine.set_rule_enabled(command.name, command.enabled)
                return self._report_rule_change()
            case commands.SetRules():
                rules = merge_remote_rules(self._rule_engine.get_active_rules(), command.rules)
                check_remote_actions(rules.actions, self._rule_engine.rules.actions)
                run.rule_sink.set_rules(rules)
                return self._report_rule_change()
            case commands.ReloadRules():
                if self._rules_path is None:
                    raise StateError("This run has no rules file; start it with `rules`.")
                run.rule_sink.set_rules(load_rules(self._rules_path), restart_python=True)
                return self._report_rule_change()
        return None

    def _resume_run(self, generation: int) -> Coroutine[None]:
        was_held = self._run.state.hold is not None
        camera_started = self._run.supervisor.resume_run(generation)
        if was_held:
            self._rule_engine.restart_warm_up()
        yield from await_future(camera_started)
        self._run.events.emit_event("resumed", "Resumed.")

    def _build_decision(self, command: commands.RunActions) -> Decision:
        if not 0 < len(command.do) <= MAX_ACTIONS:
            raise LimitError(
                f"A command must have from 1 to {MAX_ACTIONS} actions, not {len(command.do)}."
            )
        actions = tuple(map(parse_action, command.do))
        if action := next(filter(needs_cell, actions), None):
            raise ConfigurationError(
                f"{action.action} has no cell to act on; specify a cell or a region."
            )
        check_remote_actions(actions, self._rule_engine.rules.actions)
        return Decision(actions, frame_index=self._run.health.frame_index, t_s=self._run.health.t_s)

    def _resolve_preset(self, requested: str | commands.TomlTable) -> Coroutine[Preset]:
        if isinstance(requested, str):
            preset = self._load_shipped_preset(requested)
        else:
            preset = validate_settings(Preset, requested, "Preset")
        # The check imports the preset's plugins, which is too slow for this thread.
        check = partial(check_remote_preset, preset, self._run.session.preset)
        yield from await_future(run_in_daemon_thread(check))
        return preset

    def _load_shipped_preset(self, name: str) -> Preset:
        """Return a shipped preset, with the details of the current sample and chamber."""
        if name not in (names := list_preset_names()):
            raise ConfigurationError(
                f"There is no preset {name!r:.60}; specify one of: {', '.join(names)}."
            )
        preset = load_preset(name)
        current = self._run.session.preset
        details = current.sample.model_dump(exclude=_PRESET_SAMPLE_KEYS)
        sample = preset.sample.model_copy(update=details)
        return preset.model_copy(update={"sample": sample, "chamber": current.chamber})

    def _set_sample(self, command: commands.SetSample) -> Coroutine[None]:
        current = self._run.session.preset
        if command.new:
            current = yield from self._build_new_sample_preset(command.preset)
        elif command.preset is not None:
            raise ConfigurationError("A change of `preset` needs a new sample.")
        # A chamber's name implies its depth, so a new name discards the previous values.
        chamber = {} if "name" in command.chamber else current.chamber.model_dump()
        changes = {
            "sample": current.sample.model_dump() | command.sample,
            "chamber": chamber | command.chamber,
        }
        preset = validate_settings(Preset, dict(current) | changes, "Sample")
        if command.new:
            yield from self._start_sample(preset)
        elif preset.sample.seen != current.sample.seen:
            raise StateError("sample.seen changes what is measured; set it with a new sample.")
        else:
            self._run.session.update_metadata(preset)

    def _build_new_sample_preset(
        self, requested: str | commands.TomlTable | None
    ) -> Coroutine[Preset]:
        """Return a preset that has no detail of the previous sample, except for the operator."""
        initial = self._initial_preset
        preset = current = self._run.session.preset
        if requested is None and current.name != initial.name:
            raise StateError(
                f"The run started with the preset {initial.name}, and the previous sample had "
                f"{current.name}. Specify the new sample's `preset`."
            )
        if requested is not None and requested != current.name:
            preset = yield from self._resolve_preset(requested)
        if isinstance(requested, dict):  # The tables state the details.
            return preset
        sample = SampleSettings(
            operator=current.sample.operator,
            replicates=initial.sample.replicates,
            **preset.sample.model_dump(include=_PRESET_SAMPLE_KEYS),
        )
        return preset.model_copy(update={"sample": sample, "chamber": initial.chamber})

    def _start_sample(self, preset: Preset) -> Coroutine[None]:
        run = self._run
        sample = yield from await_future(run.session.prepare_sample(preset))
        run.dispatcher.routines.stop_routine("The sample or its preset changed.")
        run.stream_sink.publish_events()  # Store them in the run directory of the ending sample.
        run.session.start_sample(sample)
        self._rule_engine.restart_warm_up()
        run.events.emit_event(
            "sample_started", f"Started a new sample with the preset {preset.name}."
        )

    def _report_rule_change(self) -> commands.RulesReply:
        rules = self._rule_engine.get_active_rules().model_dump(mode="json", exclude_defaults=True)
        self._run.events.emit_event("rules_changed", "The rules were changed.", rules)
        return build_rules_reply(self._rule_engine)
