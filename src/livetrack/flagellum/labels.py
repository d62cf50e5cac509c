"""The names of the measures and statuses, for the window and the report."""

from typing import NamedTuple


class MeasureLabel(NamedTuple):
    """How a measure is displayed."""

    name: str
    unit: str
    decimals: int

    @property
    def title(self) -> str:
        """The name with its unit."""
        return f"{self.name}, {self.unit}" if self.unit else self.name


MEASURE_LABELS = {
    "beat_hz": MeasureLabel("Beat frequency", "Hz", 1),
    "length_um": MeasureLabel("Visible length", "µm", 0),
    "wavelength_um": MeasureLabel("Wavelength", "µm", 0),
    "wave_speed_um_s": MeasureLabel("Wave speed", "µm/s", 0),
    "amplitude_um": MeasureLabel("Amplitude", "µm", 1),
    "asymmetry_rad": MeasureLabel("Asymmetry", "rad", 2),
    "curvature_per_um": MeasureLabel("Curvature", "1/µm", 3),
    "second_harmonic": MeasureLabel("Second harmonic", "", 2),
    "power_fw": MeasureLabel("Power", "fW", 2),
}

STATUS_LABELS = {
    "ok": "Beat measured",
    "untraced": "No flagellum visible",
    "too_brief": "Too few traces",
    "no_beat": "No regular wave",
    "low_frame_rate": "Frame rate too low",
    "aliased": "Beat aliased by the frame rate",
    "large_pixels": "Pixels too large",
}
"""By `WaveformStatus`."""
