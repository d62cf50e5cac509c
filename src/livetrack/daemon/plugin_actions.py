"""The context through which an action plugin reaches the run, from the plugin's thread."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.control.instrument import Instrument
from livetrack.core.frame import Frame
from livetrack.daemon.session import SampleSession
from livetrack.errors import ConfigurationError
from livetrack.motility.grades import GRADES
from livetrack.pipeline.result import Result
from livetrack.plugin.action_context import CellState
from livetrack.rules.action_tables import parse_action
from livetrack.rules.actions import BuiltinAction
from livetrack.rules.cell_measures import CELL_MEASURES
from livetrack.rules.decisions import Decision, TargetCell


class RunActionContext:
    """The `ActionContext` of one decision. Create it on the analysis thread.

    Args:
        decision: The decision that contains the plugin's action.
        frame: The latest analysed frame, which is copied.
        session: Provides the latest result.
        instrument: The devices, if the source has any.
        submit_decision: Starts a decision from any thread, and returns its completion.
    """

    def __init__(
        self,
        decision: Decision,
        frame: Frame,
        session: SampleSession,
        instrument: Instrument | None,
        submit_decision: Callable[[Decision], Future[None]],
    ) -> None:
        self._decision = decision
        self._session = session
        self._instrument = instrument
        self._submit_decision = submit_decision
        self.frame = replace(frame, planes=tuple(plane.copy() for plane in frame.planes))
        self.cell = self.locate_cell()

    def locate_cell(self) -> CellState | None:
        """Return the decision's cell as of the latest frame, or None if it is not detected."""
        result, target = self._session.latest_result, self._decision.cell
        return None if result is None or target is None else _build_cell_state(result, target.id)

    def run_action(self, action: str, **settings: object) -> None:
        """Run a built-in action as a decision of the same rule, and wait for its end."""
        parsed_action = parse_action({"action": action, **settings})
        if not isinstance(parsed_action, BuiltinAction):
            raise ConfigurationError(f"A plugin can run only built-in actions, not {action!r}.")
        cause, cell = self._decision, self.locate_cell()
        decision = Decision(
            actions=(parsed_action,),
            rule_name=cause.rule_name,
            frame_index=cause.frame_index,
            t_s=cause.t_s,
            values={"requested_by": cause.id},
            cell=TargetCell(cell.id, cell.x_px, cell.y_px) if cell else cause.cell,
        )
        self._submit_decision(decision).result()

    def read_property(self, device: str, name: str) -> str:
        """Return the value of a device property."""
        core = self._get_instrument().microscope.core
        with wrap_device_errors(f"read {name} of {device}", "check both names in Micro-Manager"):
            return str(core.getProperty(device, name))

    def compute_stage_position(
        self, xy_um: tuple[float, float], at_px: tuple[float, float]
    ) -> tuple[float, float]:
        """Return the stage position at which the sample point `xy_um` is at the pixel `at_px`."""
        if (stage := self._get_instrument().stage) is None:
            raise ConfigurationError("The profile has no limits.stage or stage.matrix; add both.")
        return stage.view_to_stage(complex(*xy_um) - complex(*at_px) * self.frame.capture.um_per_px)

    def _get_instrument(self) -> Instrument:
        if self._instrument is None:
            raise ConfigurationError("This source provides only frames, and has no devices.")
        return self._instrument


def _build_cell_state(result: Result, track_id: int) -> CellState | None:
    cells = result.cells
    if not len(rows := np.flatnonzero((cells.id == track_id) & ~cells.coasting)):
        return None
    row = rows[0]
    columns = {name: get_column(result) for name, get_column in CELL_MEASURES.items()}
    columns |= {f"intensity_{channel}": result.intensity(channel) for channel in result.intensities}
    x_um, y_um = result.tracks.xy_um[result.tracks.cell_mask][row].tolist()
    return CellState(
        id=track_id,
        t_s=result.t_s,
        x_px=float(cells.x_px[row]),
        y_px=float(cells.y_px[row]),
        xy_um=(x_um, y_um),
        grade=GRADES[cells.grade[row]],
        measures={
            name: None if math.isnan(column[row]) else float(column[row])
            for name, column in columns.items()
        },
    )
