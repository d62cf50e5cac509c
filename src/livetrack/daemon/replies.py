"""The replies to the commands that query a run."""

import math

import numpy as np

from livetrack.control.instrument import Instrument
from livetrack.daemon.components import RunComponents
from livetrack.errors import StateError
from livetrack.motility.grades import GRADES
from livetrack.motility.records import KINEMATIC_COLUMNS
from livetrack.pipeline.result import Result
from livetrack.rules.engine import RuleEngine
from livetrack.stream.commands import CellReply, DeviceState, RulesReply, RuleState, StatusReply
from livetrack.stream.converters import encode_field_stats


def build_status_reply(run: RunComponents) -> StatusReply:
    """Return the reply to `status`. A pause or halt takes precedence over any other state."""
    status = run.health.status
    hold = run.state.hold
    directory = run.run_sink.directory
    instrument = run.supervisor.instrument
    return StatusReply(
        state=hold or status.state,
        frames=run.health.frame_count,
        dropped=run.health.dropped_count,
        t_s=run.health.t_s,
        fps=None if hold else status.fps,
        fault=status.fault,
        stats=encode_field_stats(status.stats),
        dry_run=run.dispatcher.dry_run,
        recording=run.run_sink.is_recording,
        following=run.dispatcher.routines.followed_track_id,
        surveying=run.dispatcher.routines.is_surveying,
        out=str(directory.absolute()) if directory else None,
        preset=run.session.preset.model_dump(mode="json"),
        devices=_build_device_state(instrument) if instrument else None,
    )


def build_rules_reply(engine: RuleEngine) -> RulesReply:
    """Return the state of each active rule."""
    return RulesReply(
        rules=[
            RuleState(
                name=name,
                enabled=trigger.is_enabled,
                fired=trigger.fire_count,
                fault=trigger.fault,
                rule=trigger.rule.model_dump(mode="json", exclude_defaults=True),
            )
            for name, trigger in engine.triggers.items()
        ]
    )


def build_cell_reply(result: Result | None, track_id: int) -> CellReply:
    """Return the measurements of a cell in a result, or raise `StateError` if it is absent."""
    if result is None or track_id not in (cells := result.cells).id.tolist():
        raise StateError(f"There is no cell {track_id} in view; select a visible cell.")
    row = int(np.argmax(cells.id == track_id))
    x_um, y_um = result.tracks.xy_um[result.tracks.cell_mask][row].tolist()
    hyperactivated = _convert_nan_to_none(result.latest("hyperactivated")[row])
    return CellReply(
        id=track_id,
        frame=result.frame,
        t_s=result.t_s,
        x_px=float(cells.x_px[row]),
        y_px=float(cells.y_px[row]),
        x_um=x_um,
        y_um=y_um,
        grade=GRADES[cells.grade[row]],
        hyperactivated=None if hyperactivated is None else bool(hyperactivated),
        kinematics={
            name: _convert_nan_to_none(result.latest(name)[row]) for name in KINEMATIC_COLUMNS
        },
        intensities={
            name: _convert_nan_to_none(result.intensity(name)[row]) for name in result.intensities
        },
    )


def _build_device_state(instrument: Instrument) -> DeviceState:
    microscope = instrument.microscope
    return DeviceState(
        exposure_ms=microscope.capture.exposure_ms,
        roi_px=microscope.roi_px,
        binning=microscope.capture.binning,
        channel=microscope.channel,
        stage_um=instrument.stage.position if instrument.stage else None,
        light_on=microscope.shutter.is_open,
        dose_left_s=instrument.lights.get_remaining_doses_s(),
        limits=instrument.limits.model_dump(mode="json", exclude_defaults=True),
    )


def _convert_nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
