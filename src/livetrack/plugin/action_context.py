"""What an action plugin receives: the cause of the action, and access to the microscope."""

from dataclasses import dataclass
from typing import Protocol

from livetrack.core.frame import Frame


@dataclass(frozen=True, slots=True)
class CellState:
    """One cell in one frame."""

    id: int
    t_s: float
    x_px: float
    """Horizontal position in sensor pixels."""
    y_px: float
    """Vertical position in sensor pixels."""
    xy_um: tuple[float, float]
    """Position on the sample."""
    grade: str | None
    measures: dict[str, float | None]
    """The measures that a cell condition can name, and `intensity_CHANNEL` for each channel."""


class ActionContext(Protocol):
    """The argument of `ContextAction.perform`. Its methods block, and raise `InputError`."""

    @property
    def cell(self) -> CellState | None:
        """The cell that triggered the rule, as it was then."""

    @property
    def frame(self) -> Frame:
        """A copy of the frame that triggered the rule, or of the first after a command."""

    def locate_cell(self) -> CellState | None:
        """Return `cell` as of the latest frame, or None if it is no longer detected."""

    def run_action(self, action: str, **settings: object) -> None:
        """Run a built-in action to its end, within the profile's limits."""

    def read_property(self, device: str, name: str) -> str:
        """Return the value of a device property."""

    def compute_stage_position(
        self, xy_um: tuple[float, float], at_px: tuple[float, float]
    ) -> tuple[float, float]:
        """Return the `to_um` of a `move_xy` that brings a point of the sample to a sensor pixel."""
