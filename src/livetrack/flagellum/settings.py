"""The `[flagellum]` section of a preset."""

from pydantic import Field

from livetrack.core.settings import Settings


class FlagellumSettings(Settings):
    """The `[flagellum]` section of a preset."""

    enabled: bool = False
    """Trace the flagellum of each cell in each frame, and measure its waveform."""
    max_length_um: int = Field(80, ge=20, le=250)
    """Length at which a trace ends. Increase it for rodents."""
    max_beat_hz: float = Field(35.0, gt=0, le=500)
    """Highest expected beat frequency. It determines the frame rate that rules out aliasing."""
    window_s: float = Field(1.0, ge=0.2, le=10)
    """Duration of the recent traces from which the stream and the rules get their measures."""
    report_track: int | None = Field(None, ge=0)
    """Id of the track whose waveform the report shows. The default is the best-traced one."""
    viscosity_mpa_s: float | None = Field(None, gt=0, le=100_000)
    """Viscosity of the medium, which is required for the power. Water at 37 °C has 0.7."""
