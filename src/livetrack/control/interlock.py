"""The flag that blocks every light and motor after a halt."""

from livetrack.errors import StateError


class Interlock:
    """The halt flag that the lights, the stage and the device thread share.

    It has no lock, so engaging it never waits for a thread that is blocked in a driver.
    """

    def __init__(self) -> None:
        self._is_engaged = False

    @property
    def is_engaged(self) -> bool:
        """Whether turning on a light and moving a motor are prohibited."""
        return self._is_engaged

    def engage_halt(self) -> None:
        """Prohibit turning on a light and moving a motor."""
        self._is_engaged = True

    def release_halt(self) -> None:
        """Permit them again."""
        self._is_engaged = False

    def check_released(self) -> None:
        """Raise `StateError` if the interlock is engaged."""
        if self._is_engaged:
            raise StateError("The microscope is halted; resume first.")
