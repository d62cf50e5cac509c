"""The settings of an analysis, in a laboratory's terms."""

from livetrack.core.summary import Summary
from livetrack.motility.settings import MotilitySettings

ANIMAL_PRESET_NAMES = ("boar", "bull", "fish", "mouse", "stallion")
"""The shipped presets that are named after a species other than human."""

_SETTING_LABELS = {
    "detect.head_um": ("Head length", "µm"),
    "detect.reject_debris": ("Debris rejection", ""),
    "detect.detector": ("Detector", ""),
    "track.associator": ("Tracker", ""),
    "track.top_speed_um_s": ("Highest tracked speed", "µm/s"),
    "motility.scheme": ("Grading scheme", ""),
    "motility.window_s": ("Grading window", "s"),
    "motility.min_track_s": ("Shortest graded track", "s"),
    "motility.smoothing_s": ("Smoothing of the average path", "s"),
    "motility.max_beat_hz": ("Highest beat frequency", "Hz"),
    "motility.max_drift_um_s": ("Highest corrected drift", "µm/s"),
    "motility.immotile_range_um": ("Immotile: moves under", "µm"),
    "motility.progressive_um_s": ("Progressive from", "µm/s"),
    "motility.rapid_um_s": ("Rapid from", "µm/s"),
    "motility.elia_progressive_um_s": ("Progressive above VSL", "µm/s"),
    "motility.elia_rapid_um_s": ("Fast from VSL", "µm/s"),
    "motility.elia_lin_at_20_fps": ("Straight from LIN, at 20 fps", ""),
    "motility.two_interval_moving": ("Motile from relative speed", ""),
    "motility.two_interval_progressive": ("Progressive from relative speed", ""),
    "motility.hyperactive_vcl_um_s": ("Hyperactivated from VCL", "µm/s"),
    "motility.hyperactive_lin": ("Hyperactivated up to LIN", ""),
    "motility.hyperactive_alh_um": ("Hyperactivated from ALH", "µm"),
    "sample.reference": ("Reference limits", ""),
}
_SCHEME_NAMES = {
    "who2021": "WHO 2021",
    "three_class": "three classes",
    "elia": "Elia 2010",
    "two_interval": "the two-interval rule",
}
_SCHEME_KEYS = {
    "who2021": ("progressive_um_s", "rapid_um_s"),
    "three_class": ("progressive_um_s",),
    "elia": ("elia_progressive_um_s", "elia_rapid_um_s", "elia_lin_at_20_fps"),
    "two_interval": ("two_interval_moving", "two_interval_progressive"),
}
"""The thresholds that define each scheme. Their defaults are the published values."""


def describe_scheme(summary: Summary) -> str:
    """Name the grading scheme, or state its thresholds if they are not the published ones."""
    scheme, motility = summary["scheme"], summary["preset"]["motility"]
    keys = _SCHEME_KEYS[scheme]
    is_published = all(motility[key] == MotilitySettings.model_fields[key].default for key in keys)
    if is_published and scheme != "three_class":
        return _SCHEME_NAMES[scheme]
    settings = (_format_setting(f"motility.{key}", motility[key]) for key in keys)
    thresholds = "; ".join(f"{label[0].lower()}{label[1:]} {text}" for label, text in settings)
    names = {"who2021": "a to d", "elia": "five classes"}
    return f"{names.get(scheme, _SCHEME_NAMES[scheme])} ({thresholds})"


def list_method_settings(summary: Summary) -> list[tuple[str, str]]:
    """Return the label and the value of each main setting that affected the results."""
    preset = summary["preset"]
    unused_keys = {key for keys in _SCHEME_KEYS.values() for key in keys}
    unused_keys = (unused_keys - {*_SCHEME_KEYS[summary["scheme"]]}) | {"scheme", "reference"}
    is_graded = preset["motility"].get("enabled", True)
    settings = []
    for dotted_key in _SETTING_LABELS:
        section, key = dotted_key.split(".")
        value = preset[section].get(key)
        if value is not None and key not in unused_keys and (is_graded or section != "motility"):
            settings.append(_format_setting(dotted_key, value))
    plugins = summary.get("plugins", {})
    return settings + [(name.capitalize(), text) for name, text in plugins.items() if text]


def format_setting_change(key: str, old_value: object, new_value: object) -> str:
    """Describe the change of a setting with a dotted `key`, for a log."""
    label, old_text = _format_setting(key, old_value)
    return f"{label}: {old_text} to {_format_setting(key, new_value)[1]}"


def _format_setting(key: str, value: object) -> tuple[str, str]:
    default_label = key.rpartition(".")[2].replace("_", " ").capitalize()
    label, unit = _SETTING_LABELS.get(key, (default_label, ""))
    if isinstance(value, bool):
        return label, "on" if value else "off"
    if isinstance(value, float | int):
        return label, f"{value:.4g} {unit}".strip()
    return label, _SCHEME_NAMES.get(str(value), str(value))
